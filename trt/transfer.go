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
	return b.with("write an input", inputTensor, name, func(c *native.Call, s *tensorState) error {
		if err := t.Validate(); err != nil {
			return fmt.Errorf("%w: %q: %w", ErrInput, name, err)
		}
		if t.DataType() != s.DataType && !s.narrows(t) {
			return fmt.Errorf("%w: %q takes %s, and was given %s", ErrInput, name, s.DataType, t.DataType())
		}
		if err := b.setShape(c, s, t.Shape()); err != nil {
			return err
		}
		if s.narrows(t) {
			s.scratch = s.scratch.Resize(s.DataType, t.Shape())
			if err := tensor.Convert(s.scratch, t); err != nil {
				s.filled = false
				return fmt.Errorf("%w: %q is %s in this engine: %w", ErrInput, s.Name, s.DataType, err)
			}
			t = s.scratch
		}
		if s.Format == formatLinear {
			return b.write(c, s, t.Bytes())
		}
		if err := s.reorder(s.formattedRoom(), t.Bytes(), true); err != nil {
			return err
		}
		return b.write(c, s, s.formatted)
	})
}

// narrows reports whether t is int64 data for an int32 input.
func (s *tensorState) narrows(t tensor.Tensor) bool {
	return t.DataType() == tensor.TypeInt64 && s.DataType == tensor.TypeInt32
}

func (s *tensorState) formattedRoom() []byte {
	s.formatted = append(s.formatted[:0], make([]byte, s.size)...)
	return s.formatted
}

// WriteBytes sets an input's data as it lies in memory, in the input's own type
// and format. It must have exactly the size of the present shape.
func (b *Bindings) WriteBytes(name string, data []byte) error {
	return b.with("write an input", inputTensor, name, func(c *native.Call, s *tensorState) error {
		if err := b.checkReadable(s); err != nil {
			return err
		}
		if int64(len(data)) != s.size {
			return fmt.Errorf("%w: %q as %s%v has %d bytes, and was given %d", ErrInput, name, s.DataType, s.shape(), s.size, len(data))
		}
		return b.write(c, s, data)
	})
}

func (b *bindings) write(c *native.Call, s *tensorState, data []byte) error {
	if s.explicit && !s.staged {
		return b.copyNow(c, s, data, true)
	}
	if err := b.openHost(s); err != nil {
		return err
	}
	if s.readOnHost() && !bytes.Equal(data, s.values) {
		b.outdateCaptures()
	}
	s.sent = 0
	if s.viewed || !b.uploadsInChunks(s) {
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
func (b *bindings) openHost(s *tensorState) error {
	waitIdle := b.waitEnqueued
	if s.uploading {
		waitIdle = b.waitIdle
	}
	if err := waitIdle(); err != nil {
		return err
	}
	return b.stage(s)
}

// copyNow copies between Go memory and a tensor's device memory, and waits.
func (b *bindings) copyNow(c *native.Call, s *tensorState, data []byte, toDevice bool) error {
	if !s.device.holds(s.size) {
		return notReady([]string{b.tooSmall(s)})
	}
	if err := b.waitEnqueued(); err != nil || len(data) == 0 {
		return err
	}
	native.Transfer(c, b.stream.Ptr, data, s.device.handle.Ptr, toDevice)
	return c.Err()
}

// Read returns a copy of an output of the last run, in row-major order.
func (b *Bindings) Read(name string) (tensor.Tensor, error) { return b.ReadInto(name, tensor.Tensor{}) }

// ReadInto is Read into the memory of dst, if that is large enough, as in [tensor.Tensor.Resize].
func (b *Bindings) ReadInto(name string, dst tensor.Tensor) (tensor.Tensor, error) {
	err := b.with("read an output", outputTensor, name, func(c *native.Call, s *tensorState) error {
		if err := b.checkReadable(s); err != nil {
			return err
		}
		dst = dst.Resize(s.DataType, s.shape())
		if s.Format == formatLinear {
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
	err = b.with("read an output", outputTensor, name, func(c *native.Call, s *tensorState) error {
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

func (b *bindings) read(c *native.Call, s *tensorState, into []byte) error {
	if !s.staged {
		return b.copyNow(c, s, into, false)
	}
	err := b.waitEnqueued()
	copy(into, s.host.host)
	return err
}

// Host returns a tensor's pinned memory, in its own type and format: an input's
// at its present shape, to be filled in place, or an output's from the last run.
// The slice is valid until the next run, change of that input's shape, or Close.
// [Input] and [Output] are its typed forms.
func (b *Bindings) Host(name string) (data []byte, err error) {
	err = b.with("view a tensor", anyTensor, name, func(_ *native.Call, s *tensorState) error {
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
func (b *bindings) view(s *tensorState) error {
	s.viewed, s.sent = true, 0
	return b.openHost(s)
}

// An input of several chunks is sent chunk by chunk as it is written, so that
// the bus works while the CPU copies.
const uploadChunk = 1 << 20

// SendAhead starts to upload the first n bytes of an input that is being filled in place
// (see [Bindings.Host]), so that the bus works while the caller fills the rest. Those bytes must
// not change before the next run. It reports whether the input is large enough to be uploaded in
// pieces; if not, the call does nothing. The run uploads whatever is left, and reports any failure.
func (b *Bindings) SendAhead(name string, n int64) (sent bool) {
	err := b.with("upload an input", inputTensor, name, func(c *native.Call, s *tensorState) error {
		sent = s.viewed && b.uploadsInChunks(s)
		if sent {
			b.sendAhead(c, s, min(n, s.size))
		}
		return nil
	})
	return sent && err == nil
}

// uploadsInChunks reports whether an input is large enough to be uploaded in chunks. That upload
// is left out of the bindings' graph, since how much of it remains varies from run to run.
func (b *bindings) uploadsInChunks(s *tensorState) bool {
	return s.Input && s.staged && s.size >= 2*uploadChunk && !s.explicit && !b.inPlace(s)
}

// upload returns the step that copies the unsent part of an input's first n bytes.
func (s *tensorState) upload(c *native.Call, n int64, stream native.Ptr) native.Step {
	at := uintptr(s.sent)
	return native.MemcpyAsync.Step(c, s.device.handle.Ptr+at, s.host.hostAddress()+at, uintptr(n-s.sent), native.CopyToDevice, stream)
}

// sendAhead starts to send the first n bytes of an input, which must stay as they are until the run.
func (b *bindings) sendAhead(c *native.Call, s *tensorState, n int64) {
	if n <= s.sent {
		return
	}
	s.uploading = true
	b.steps.whole = append(b.steps.whole[:0], s.upload(c, n, b.stream.Ptr))
	if c.Run(b.steps.whole) == nil {
		s.sent = n
	}
}

// afterUploads returns steps, preceded by the uploads of what remains of the large inputs.
func (b *bindings) afterUploads(c *native.Call, steps []native.Step, stream native.Ptr) []native.Step {
	whole := b.steps.whole[:0]
	for _, s := range b.tensors {
		if b.uploadsInChunks(s) && s.sent < s.size {
			whole = append(whole, s.upload(c, s.size, stream))
		}
		if s.viewed {
			s.sent = 0 // The caller may change it in place before the next run.
		}
	}
	if len(whole) == 0 {
		return steps
	}
	b.steps.whole = append(whole, steps...)
	return b.steps.whole
}
