package trt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var contextMaxOutputSize = native.Method1[int64, string]("VExecutionContext", "getMaxOutputSize")

// Buffer describes the memory of one tensor.
type Buffer struct {
	// Info has the present shape, which is nil while it is unknown.
	tensor.Info
	// Memory is what Allocate made or Use was given. It is nil for a tensor that is only staged.
	Memory *cuda.Memory `json:"-"`
	// Size is the bytes that the shape needs, and Capacity the bytes that there are.
	Size     int64 `json:"size"`
	Capacity int64 `json:"capacity"`
	// Owned says that the bindings free the memory, when they are closed or it is replaced.
	Owned bool `json:"owned"`
	// Staged says that each run moves the tensor between host and GPU.
	Staged bool `json:"staged"`
	// Bound says that the execution context has the address.
	Bound bool `json:"bound"`
}

// BufferOptions size the memory of [Bindings.Allocate].
type BufferOptions struct {
	// Shape becomes an input's shape. For an output it only gives a size to make room for.
	Shape tensor.Shape
	// Size is the bytes to allocate, if more than the shape needs.
	Size int64
}

// Allocate gives a tensor device memory that the bindings own, in place of any
// that it had. The memory never moves, so another engine can use it too. opts may be nil.
//
// Without a shape or size in opts, the size is that of the present shape. An input
// that has none takes the profile's optimal shape, and an output whose shape
// depends on the data gets TensorRT's upper bound.
func (b *Bindings) Allocate(name string, opts *BufferOptions) (buffer Buffer, err error) {
	o := *cmp.Or(opts, &BufferOptions{})
	err = b.withDeviceTensor("allocate a buffer", name, func(c *native.Call, s *tensorState) error {
		need, err := b.sizeFor(c, s, o)
		if err != nil {
			return err
		}
		if o.Size < 0 || o.Size > 0 && o.Size < need {
			return fmt.Errorf("%q needs %d bytes, which is more than the size given, %d", name, need, o.Size)
		}
		r, err := ownRegion(b.engine.Device().Allocate(max(need, o.Size)))
		if err != nil {
			return err
		}
		buffer, err = b.attach(s, r)
		return err
	})
	return buffer, err
}

// sizeFor returns the bytes that Allocate must provide, or 0 if only opts can tell.
func (b *bindings) sizeFor(c *native.Call, s *tensorState, o BufferOptions) (int64, error) {
	if s.Input {
		if o.Shape == nil && !s.known() && o.Size == 0 && s.Shapes != nil {
			o.Shape = s.Shapes.Opt
		}
		if o.Shape != nil {
			if err := b.setShape(c, s, o.Shape); err != nil {
				return 0, err
			}
		}
		return s.size, nil
	}
	if o.Shape == nil && s.Shape.Len() >= 0 {
		o.Shape = s.Shape
	}
	switch {
	case o.Shape != nil:
		padded := slices.Clone(o.Shape)
		if lanes := int64(s.ComponentsPerElement); s.VectorizedDim >= 0 && s.VectorizedDim < len(padded) {
			padded[s.VectorizedDim] = (padded[s.VectorizedDim] + lanes - 1) / lanes * lanes
		}
		return tensor.ByteSize(s.DataType, padded)
	case o.Size != 0:
		return 0, nil
	}
	if problems := b.shapeProblems(); problems != nil {
		return 0, fmt.Errorf("the size of output %q is unknown, so give one: %w", s.Name, notReady(problems))
	}
	if err := b.inferOutputs(c, true); err != nil || !s.dataDependent {
		return s.size, err
	}
	most := contextMaxOutputSize.Call(c, b.context.Ptr, s.Name)
	return most, c.Check(most >= 0)
}

// Use gives a tensor the caller's device memory, in place of any that it had. The
// memory stays alive while the bindings use it, and the caller still closes it.
// For an input, dims, if given, become its shape.
func (b *Bindings) Use(name string, m *cuda.Memory, dims ...int64) (buffer Buffer, err error) {
	err = b.withDeviceTensor("use a buffer", name, func(c *native.Call, s *tensorState) error {
		h, err := b.engine.borrowMemory(m)
		if err != nil {
			return fmt.Errorf("buffer for %q: %w", name, err)
		}
		// A size of 1 stands for "given", so that nothing is guessed.
		need, err := b.sizeFor(c, s, BufferOptions{Shape: dims, Size: 1})
		if err == nil && m.Len() < need {
			err = fmt.Errorf("%q needs %d bytes, and the buffer has %d", name, need, m.Len())
		}
		if err != nil {
			return errors.Join(err, h.Release())
		}
		// Memory from Allocate that is given back stays owned.
		owned := s.device.owned && s.device.memory == m
		if owned {
			s.device.owned = false // so that replacing the region does not close it
		}
		buffer, err = b.attach(s, region{memory: m, handle: h, owned: owned})
		return err
	})
	return buffer, err
}

func (b *Bindings) withDeviceTensor(op, name string, fn func(c *native.Call, s *tensorState) error) error {
	return b.with(op, anyTensor, name, func(c *native.Call, s *tensorState) error {
		if s.readOnHost() {
			return fmt.Errorf("%q lives in host memory, so it takes no device buffer: use Write or Read", name)
		}
		if err := b.waitIdle(); err != nil {
			return err
		}
		return fn(c, s)
	})
}

func (b *bindings) attach(s *tensorState, r region) (Buffer, error) {
	b.detach(s)
	s.explicit, s.staged, s.viewed, s.sent = true, false, false, 0
	b.ran = b.ran && s.Input
	err := b.replace(&s.device, r)
	return b.buffer(s), err
}

// hasBuffer says that the tensor has memory, or that TensorRT asks for it when it is needed.
func (s *tensorState) hasBuffer() bool { return s.explicit || s.staged || s.attached }

// room returns the bytes that the GPU may use for the tensor.
func (b *bindings) room(s *tensorState) int64 {
	if s.direct != nil {
		return s.direct.Size
	}
	if b.inPlace(s) {
		return s.host.capacity()
	}
	return s.device.capacity()
}

func (b *bindings) bound(s *tensorState) bool {
	return s.dataDependent || s.address != 0 && s.address == b.target(s)
}

func (b *bindings) buffer(s *tensorState) Buffer {
	buffer := Buffer{
		Info: tensor.Info{Name: s.Name, DataType: s.DataType, Shape: slices.Clone(s.shape())},
		Size: s.size, Capacity: b.room(s), Owned: !s.explicit || s.device.owned, Staged: s.staged, Bound: b.bound(s),
	}
	if s.explicit {
		buffer.Memory = s.device.memory
	}
	return buffer
}

// Buffers describes the tensors that have memory, by name.
func (b *Bindings) Buffers() (buffers map[string]Buffer, err error) {
	err = b.do("list buffers", func(*native.Call) error {
		buffers = map[string]Buffer{}
		for _, s := range b.tensors {
			if s.hasBuffer() {
				buffers[s.Name] = b.buffer(s)
			}
		}
		return nil
	})
	return buffers, err
}

// Bind gives the execution context the address of one tensor's memory. Run and
// Enqueue do that themselves, so it matters only to [Bindings.Readiness].
func (b *Bindings) Bind(name string) error {
	return b.with("bind a tensor", anyTensor, name, func(c *native.Call, s *tensorState) error {
		if !s.hasBuffer() {
			return fmt.Errorf("%w: %q has no buffer", ErrNotReady, name)
		}
		return b.bind(c, s)
	})
}

// BindAll is [Bindings.Bind] for every tensor that has memory.
func (b *Bindings) BindAll() error { return b.do("bind tensors", b.bindAll) }

func (b *bindings) bindAll(c *native.Call) error {
	for _, s := range b.tensors {
		if err := b.bind(c, s); err != nil {
			return err
		}
	}
	return nil
}
