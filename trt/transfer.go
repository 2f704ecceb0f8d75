package trt

import (
	"bytes"
	"fmt"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Write sets an input's shape and data, which it copies. The type must be the
// input's own, except that an int32 input takes int64 data whose values fit.
// Row-major data is reordered for an input in another format.
func (b *Bindings) Write(name string, t tensor.Tensor) error {
	return b.with("write an input", inputTensor, name, func(c *native.Call, s *slot) error {
		if err := t.Validate(); err != nil {
			return fmt.Errorf("%w: %q: %w", ErrInput, name, err)
		}
		narrow := t.DataType() == tensor.TypeInt64 && s.DataType == tensor.TypeInt32
		if t.DataType() != s.DataType && !narrow {
			return fmt.Errorf("%w: %q takes %s, and was given %s", ErrInput, name, s.DataType, t.DataType())
		}
		if err := b.setShape(c, s, t.Shape()); err != nil {
			return err
		}
		if !narrow && s.Format == formatLinear {
			return b.write(c, s, t.Bytes())
		}
		return b.writeConverted(c, s, t)
	})
}

func (b *bindings) writeConverted(c *native.Call, s *slot, t tensor.Tensor) error {
	if t.DataType() != s.DataType {
		s.scratch = s.scratch.Resize(s.DataType, t.Shape())
		if err := tensor.Convert(s.scratch, t); err != nil {
			s.filled = false
			return fmt.Errorf("%w: %q is %s in this engine: %w", ErrInput, s.Name, s.DataType, err)
		}
		if t = s.scratch; s.Format == formatLinear {
			return b.write(c, s, t.Bytes())
		}
	}
	formatted := s.formattedRoom()
	if err := s.reorder(formatted, t.Bytes(), true); err != nil {
		return err
	}
	return b.write(c, s, formatted)
}

func (s *slot) formattedRoom() []byte {
	s.formatted = append(s.formatted[:0], make([]byte, s.size)...)
	return s.formatted
}

// WriteBytes sets an input's data as it lies in memory, in the input's own type
// and format. It must have exactly the size of the present shape.
func (b *Bindings) WriteBytes(name string, data []byte) error {
	return b.with("write an input", inputTensor, name, func(c *native.Call, s *slot) error {
		if err := b.checkReadable(s); err != nil {
			return err
		}
		if int64(len(data)) != s.size {
			return fmt.Errorf("%w: %q as %s%v has %d bytes, and was given %d", ErrInput, name, s.DataType, s.shape(), s.size, len(data))
		}
		return b.write(c, s, data)
	})
}

func (b *bindings) write(c *native.Call, s *slot, data []byte) error {
	if s.explicit && !s.staged {
		return b.copyNow(c, s, data, true)
	}
	if err := b.openHost(s); err != nil {
		return err
	}
	if s.readOnHost() && !bytes.Equal(data, s.values) {
		b.outdateCaptures()
	}
	if s.sent = 0; s.viewed || !b.sendsApart(s) {
		copy(s.host.host, data)
	} else {
		for at := int64(0); at < s.size; at += uploadChunk {
			end := min(at+uploadChunk, s.size)
			copy(s.host.host[at:], data[at:end])
			b.sendAhead(c, s, end)
		}
	}
	s.filled = !c.Failed()
	return nil
}

// openHost stages a tensor and waits until the GPU is done with its host memory.
func (b *bindings) openHost(s *slot) error {
	settle := b.settleRun
	if s.uploading {
		settle = b.settle
	}
	if err := settle(); err != nil {
		return err
	}
	return b.stage(s)
}

// copyNow copies between Go memory and a tensor's device memory, and waits.
func (b *bindings) copyNow(c *native.Call, s *slot, data []byte, toDevice bool) error {
	if !s.device.holds(s.size) {
		return notReady([]string{b.tooSmall(s)})
	}
	if err := b.settleRun(); err != nil || len(data) == 0 {
		return err
	}
	defer native.Pin(&data[0])()
	to, from := uintptr(native.Data(data)), s.device.handle.Ptr
	if toDevice {
		to, from = from, to
	}
	native.MemcpyAsync.Call(c, to, from, uintptr(len(data)), native.CopyDefault, b.stream.Ptr)
	native.StreamSynchronize.Call(c, b.stream.Ptr)
	return c.Err()
}

// Read returns a copy of an output of the last run, in row-major order.
func (b *Bindings) Read(name string) (tensor.Tensor, error) { return b.ReadInto(name, tensor.Tensor{}) }

// ReadInto is Read into the memory of dst, if that is large enough, as in [tensor.Tensor.Resize].
func (b *Bindings) ReadInto(name string, dst tensor.Tensor) (tensor.Tensor, error) {
	err := b.with("read an output", outputTensor, name, func(c *native.Call, s *slot) error {
		if err := b.checkReadable(s); err != nil {
			return err
		}
		if dst = dst.Resize(s.DataType, s.shape()); s.Format == formatLinear {
			return b.read(c, s, dst.Bytes())
		}
		formatted := s.formattedRoom()
		if err := b.read(c, s, formatted); err != nil {
			return err
		}
		return s.reorder(formatted, dst.Bytes(), false)
	})
	if err != nil {
		return tensor.Tensor{}, err
	}
	return dst, nil
}

// ReadBytes returns a copy of an output of the last run as it lies in memory, in its own format.
func (b *Bindings) ReadBytes(name string) (data []byte, err error) {
	err = b.with("read an output", outputTensor, name, func(c *native.Call, s *slot) error {
		if err := b.checkReadable(s); err != nil {
			return err
		}
		data = make([]byte, s.size)
		return b.read(c, s, data)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func (b *bindings) read(c *native.Call, s *slot, into []byte) error {
	if !s.staged {
		return b.copyNow(c, s, into, false)
	}
	err := b.settleRun()
	copy(into, s.host.host)
	return err
}

// Host returns a tensor's pinned memory, in its own type and format: an input's
// at its present shape, to be filled in place, or an output's from the last run.
// The slice is valid until the next run, change of that input's shape, or Close.
// [Input] and [Output] are its typed forms.
func (b *Bindings) Host(name string) (data []byte, err error) {
	err = b.with("view a tensor", anyTensor, name, func(_ *native.Call, s *slot) error {
		if err := b.view(s); err != nil {
			return err
		}
		if err := b.checkReadable(s); err != nil {
			return err
		}
		data, s.filled = s.host.host[:s.size:s.size], true
		return nil
	})
	return data, err
}

// view stages a tensor for access in place.
func (b *bindings) view(s *slot) error {
	s.viewed, s.sent = true, 0
	return b.openHost(s)
}
