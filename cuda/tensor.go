package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Tensor is an element type, a shape and row-major data in a GPU's memory. [Tensor.Ref] puts it
// among a session's inputs or outputs.
//
// A tensor remembers the work that is queued on it. Each use waits, on the GPU, for the last
// write, and a write waits for the reads too. So it can be passed on, reused or closed at any
// time, from any goroutine. Only its type and shape must not be read while another goroutine changes them.
type Tensor struct {
	owned
	sharedTensor

	mu     sync.Mutex
	memory *Memory // the state's memory, as Read and Write last gave it out
	stream *Stream // for uploads and downloads, from the first one on
}

type sharedTensor = native.Shared[*native.DeviceTensor]

func (t *Tensor) state() *native.DeviceTensor {
	if native.HandleOf(t) == nil {
		return &noTensor
	}
	return native.SharedBy[*native.DeviceTensor](t)
}

// noTensor gives a nil Tensor no type and no shape.
var noTensor native.DeviceTensor

// newTensor takes over state, and gives it its first type and shape.
func newTensor(state *native.DeviceTensor, dt tensor.DataType, shape tensor.Shape) (*Tensor, error) {
	t := native.Own(&Tensor{sharedTensor: native.Share(state)}, native.NewHandle("device tensor", 0, state.Scope, state.Destroy))
	if err := t.Resize(dt, shape...); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// NewTensor allocates a tensor, whose contents are undefined. As an output it takes the type and
// shape of each result and grows to fit, so any will do at first.
func (d Device) NewTensor(dt tensor.DataType, dims ...int64) (*Tensor, error) {
	scope, err := native.DeviceScope(int(d))
	if err != nil {
		return nil, err
	}
	return newTensor(native.NewDeviceTensor(scope), dt, dims)
}

// Upload returns a new tensor with a copy of src.
func (d Device) Upload(src tensor.Tensor) (*Tensor, error) {
	if err := src.Validate(); err != nil {
		return nil, err
	}
	t, err := d.NewTensor(src.DataType(), src.Shape()...)
	if err != nil {
		return nil, err
	}
	if err := t.Upload(src); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// WrapTensor returns a tensor in m, which is usually another library's, from [Device.WrapMemory].
// It cannot grow beyond m, and keeps m and s alive until it is closed.
//
// s is the stream on which other code uses the memory, or nil if none does. Each use of the
// tensor follows the work queued on s before it, and work queued on s afterwards follows that use.
func WrapTensor(m *Memory, s *Stream, dt tensor.DataType, dims ...int64) (*Tensor, error) {
	memory := native.HandleOf(m)
	err := memory.Do("wrap a tensor", func(c *native.Call) error {
		if err := checkReachable(c, memory); err != nil {
			return c.Fail(err)
		}
		if s != nil {
			if err := native.HandleOf(s).Borrow(); err != nil {
				return c.Fail(err)
			}
			if err := s.sameDevice("memory", memory); err != nil {
				return errors.Join(c.Fail(err), native.HandleOf(s).Release())
			}
		}
		memory.Retain()
		return nil
	})
	if err != nil {
		return nil, err
	}
	state := native.NewDeviceTensor(memory.Scope)
	state.Memory, state.Wrapped, state.Home = memory, true, native.HandleOf(s)
	return newTensor(state, dt, dims)
}

// checkReachable asks CUDA whether both ends of a block are memory that its GPU can use.
func checkReachable(c *native.Call, m *native.Handle) error {
	var a native.PointerAttributes
	for _, offset := range []int64{0, max(m.Size-1, 0)} {
		a.Read(c, m.Ptr+uintptr(offset))
		switch {
		case c.Failed():
			return errors.New("CUDA does not know the address")
		case a.OnHost() && !a.Pinned():
			return fmt.Errorf("byte %d of the %d at %#x is not in a GPU's memory", offset, m.Size, m.Ptr)
		case !a.Pinned() && a.Device() != m.Scope.Device:
			return fmt.Errorf("the memory is on GPU %d, not GPU %d", a.Device(), m.Scope.Device)
		}
	}
	return nil
}

// Ref returns t as a value for a [tensor.Map]. It follows t's type and shape, and stays valid until Close.
func (t *Tensor) Ref() tensor.Tensor { return tensor.OnDevice(t) }

// DataType returns the type of the elements.
func (t *Tensor) DataType() tensor.DataType { return t.state().Type }

// Shape returns the dimensions. The slice is the tensor's own, and changes with it.
func (t *Tensor) Shape() tensor.Shape { return t.state().Shape }

// Device returns the tensor's GPU.
func (t *Tensor) Device() Device { return deviceOf(native.HandleOf(t)) }

// String gives the type and shape, like "float32[1 3 224 224]".
func (t *Tensor) String() string { return t.Ref().String() }

// use runs one operation under the tensor's lock.
func (t *Tensor) use(op string, write bool, fn func(c *native.Call, state *native.DeviceTensor) error) error {
	return native.HandleOf(t).Do(op, func(c *native.Call) error {
		state := t.state()
		if err := state.Lock(write); err != nil {
			return c.Fail(err)
		}
		defer state.Unlock(write)
		return fn(c, state)
	})
}

// Resize sets the type and shape. The bytes stay as they are if the memory has room, and
// otherwise they are undefined. The memory never shrinks.
func (t *Tensor) Resize(dt tensor.DataType, dims ...int64) error {
	return t.use("size a device tensor", true, func(c *native.Call, state *native.DeviceTensor) error {
		return state.Resize(c, dt, dims)
	})
}

// Read calls queue, which queues work on s that reads the tensor's memory. The memory may be larger
// than the shape needs, and is valid for that work only. queue must not use t itself.
func (t *Tensor) Read(s *Stream, queue func(*Memory) error) error {
	return t.access("read a device tensor", s, false, queue)
}

// Write is [Tensor.Read] for work that changes the memory.
func (t *Tensor) Write(s *Stream, queue func(*Memory) error) error {
	return t.access("write a device tensor", s, true, queue)
}

func (t *Tensor) access(op string, s *Stream, write bool, queue func(*Memory) error) error {
	return t.use(op, write, func(c *native.Call, state *native.DeviceTensor) error {
		stream := native.HandleOf(s)
		if err := stream.Enter(); err != nil {
			return c.Fail(err)
		}
		defer stream.Leave()
		if err := s.sameDevice("tensor", state.Memory); err != nil {
			return c.Fail(err)
		}
		state.Await(c, stream, write)
		if c.Failed() {
			return nil
		}
		// Even a queue that fails may have queued something.
		defer state.Mark(c, stream, write)
		return queue(t.memoryOf(state))
	})
}

// memoryOf returns the tensor's present memory under a handle of its own, so that no Close by the caller frees it.
func (t *Tensor) memoryOf(state *native.DeviceTensor) *Memory {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.memory == nil || t.memory.Pointer() != state.Memory.Ptr || native.HandleOf(t.memory).Closed() {
		_ = t.memory.Close() // At worst the old block is lost.
		h := state.Memory
		t.memory = newMemory(native.NewHandle("memory slice", h.Ptr, h.Scope, nil, h), h.Size, h.Host)
	}
	return t.memory
}

// CopyRows fills the tensor, on s, from rows of width bytes that start pitch bytes apart in src.
func (t *Tensor) CopyRows(s *Stream, src *Memory, pitch, width int64) error {
	return t.Write(s, func(dst *Memory) error {
		size := t.state().Size
		if width <= 0 || size%width != 0 {
			return fmt.Errorf("the %d bytes of %s are not whole rows of %d", size, t, width)
		}
		return s.CopyRows(dst, width, src, pitch, width, size/width)
	})
}

// Upload gives the tensor the type, shape and data of src, and waits for the copy.
func (t *Tensor) Upload(src tensor.Tensor) error {
	if err := src.Validate(); err != nil {
		return err
	}
	return t.use("upload a tensor", true, func(c *native.Call, state *native.DeviceTensor) error {
		if err := state.Resize(c, src.DataType(), src.Shape()); err != nil {
			return err
		}
		return t.transfer(c, src.Bytes(), true)
	})
}

// Download waits for the last write, and returns a copy in Go memory.
func (t *Tensor) Download() (tensor.Tensor, error) { return t.DownloadInto(tensor.Tensor{}) }

// DownloadInto is Download into the memory of dst, if that is large enough, as in [tensor.Tensor.Resize].
func (t *Tensor) DownloadInto(dst tensor.Tensor) (tensor.Tensor, error) {
	err := t.use("download a tensor", false, func(c *native.Call, state *native.DeviceTensor) error {
		dst = dst.Resize(state.Type, state.Shape)
		return t.transfer(c, dst.Bytes(), false)
	})
	if err != nil {
		return tensor.Tensor{}, err
	}
	return dst, nil
}

// transfer copies between data and the locked tensor, and waits.
func (t *Tensor) transfer(c *native.Call, data []byte, upload bool) (err error) {
	if len(data) == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stream == nil {
		t.stream, err = t.Device().NewStream()
		if err != nil {
			return err
		}
	}
	state, stream := t.state(), native.HandleOf(t.stream)
	state.Await(c, stream, upload)
	native.Transfer(c, stream.Ptr, data, state.Memory.Ptr, upload)
	if upload && !c.Failed() {
		state.Written()
	}
	return c.Err()
}

// Close waits for the work queued on the tensor, and frees it. Wrapped memory is then its owner's to reuse.
func (t *Tensor) Close() error {
	if t == nil {
		return nil
	}
	err := native.HandleOf(t).Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(err, t.memory.Close(), t.stream.Close())
}
