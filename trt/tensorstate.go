package trt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var contextSetAddress = native.Method2[bool, string, native.Ptr]("VExecutionContext", "setTensorAddress")

// stagingLimit caps what is set aside for a profile's largest shape before that shape is seen.
const stagingLimit = 256 << 20

// mappedOutputLimit is the size up to which a staged output is written in place,
// in mapped host memory, which costs less than a copy after the last kernel.
// Inputs gain nothing from that: kernels would wait on the bus to read them.
const mappedOutputLimit = 128 << 10

// region is memory that the bindings keep alive, even if its Memory is closed.
type region struct {
	memory *cuda.Memory
	handle *native.Handle
	owned  bool
	host   []byte // of pinned memory
	inCell bool   // see [packing]
}

func ownRegion(m *cuda.Memory, err error) (region, error) {
	if err != nil {
		return region{}, err
	}
	r := region{memory: m, handle: native.HandleOf(m), owned: true, host: m.Host()}
	r.handle.Retain()
	return r, nil
}

func (r *region) holds(size int64) bool { return r.memory != nil && r.memory.Len() >= size }

func (r *region) capacity() int64 {
	if r.memory == nil {
		return 0
	}
	return r.memory.Len()
}

func (r *region) hostAddress() native.Ptr { return native.Ptr(native.Data(r.host)) }

func (r *region) release() (err error) {
	if r.owned {
		err = r.memory.Close()
	}
	err = errors.Join(err, r.handle.Release())
	*r = region{}
	return err
}

// tensorState is the state of one input or output.
type tensorState struct {
	TensorBinding
	layout
	attachment
	details details
	// returnedDims is the copy of dims that Bindings.Shape returns, so that the caller's edits do no harm.
	returnedDims native.Dims

	host, device region
	// staged says that each run moves the tensor between host and GPU.
	staged bool
	// explicit says that the device memory is from Allocate or Use. The caller has its address, so it never moves.
	explicit bool
	// address is what the context was last given.
	address native.Ptr
	// updatedBy is the output that TensorRT aliases to this input. Both are bound to the output's
	// memory, and each run first copies the input there, so that the input's own memory is never changed.
	updatedBy *tensorState

	// filled says that a staged input has data for its shape.
	filled bool
	// viewed says that the caller has the pinned memory, and may change it at any time between runs.
	viewed bool
	// sent is how many bytes of a large input have been uploaded ahead of the run.
	sent int64
	// uploading says that such an upload may still be in flight.
	uploading bool
	// values are those of a shape tensor, as TensorRT last saw them.
	values []byte

	// dataDependent says that each run decides the output's shape. allocator, where one can be used, serves it.
	dataDependent bool
	allocator     *native.Object

	// scratch and formatted are room for a change of type and of layout.
	scratch   tensor.Tensor
	formatted []byte
}

// readOnHost says that TensorRT accesses the tensor from the CPU.
func (s *tensorState) readOnHost() bool { return s.OnHost || s.ShapeTensor }

// inPlace says that TensorRT is given the tensor's host memory, and nothing is copied.
func (b *bindings) inPlace(s *tensorState) bool {
	switch {
	case s.readOnHost():
		return true
	case !s.staged || s.explicit || s.dataDependent:
		return false
	}
	return b.maps(s)
}

// maps says that the GPU uses the tensor's pinned memory directly, if it is staged.
func (b *bindings) maps(s *tensorState) bool {
	return b.mapsAll || b.mapsOutputs && !s.Input && s.AliasedInput == "" && s.size <= mappedOutputLimit
}

// target returns the address that the context needs for the tensor, or 0 if it has no memory yet.
func (b *bindings) target(s *tensorState) native.Ptr {
	if s.updatedBy != nil {
		return b.location(s.updatedBy)
	}
	return b.location(s)
}

// location returns the address of the tensor's own memory, as the GPU or TensorRT sees it, or 0 if it has none yet.
func (b *bindings) location(s *tensorState) native.Ptr {
	if s.direct != nil {
		return s.direct.Ptr
	}
	r := &s.device
	if b.inPlace(s) {
		r = &s.host
	}
	switch {
	case r.memory == nil || s.allocator != nil:
		return 0
	case s.readOnHost():
		return r.hostAddress()
	}
	return r.handle.Ptr
}

// stage makes each run move the tensor, and gives it memory for its shape if that is known.
func (b *bindings) stage(s *tensorState) error {
	b.detach(s)
	if !s.staged {
		s.staged, s.filled = true, false
		b.invalidateSteps()
		b.ran = b.ran && s.Input
	}
	if !s.known() {
		return nil
	}
	if err := b.reserve(s, &s.host, s.size); err != nil || s.explicit || b.inPlace(s) {
		return err
	}
	return b.reserve(s, &s.device, s.size)
}

// reserve makes one of the tensor's regions hold size bytes.
func (b *bindings) reserve(s *tensorState, r *region, size int64) error {
	if r.holds(size) {
		return nil
	}
	// Doubling keeps the moves few while shapes grow. An empty tensor still needs an address.
	capacity := max(size, min(2*r.capacity(), size+stagingLimit), 1)
	if s.Shapes != nil && s.Format == formatLinear {
		if most, err := tensor.ByteSize(s.DataType, s.Shapes.Max); err == nil {
			capacity = min(capacity, max(most, 1))
			if !b.options.Grow && most <= stagingLimit {
				capacity = max(most, 1)
			}
		}
	}
	if err := b.waitIdle(); err != nil {
		return err
	}
	grown, err := b.newRegion(s, r == &s.host, capacity)
	if err != nil {
		return fmt.Errorf("memory for %q: %w", s.Name, err)
	}
	if r == &s.host {
		clear(grown.host[copy(grown.host, r.host):])
	}
	return b.replace(r, grown)
}

// replace swaps a region, which no work may be using, for another.
func (b *bindings) replace(r *region, with region) error {
	b.invalidateSteps()
	err := r.release()
	*r = with
	return err
}

// bind gives the context the tensor's address, if that has changed.
func (b *bindings) bind(c *native.Call, s *tensorState) error {
	if address := b.target(s); address != s.address {
		return b.setAddress(c, s, address)
	}
	return nil
}

func (b *bindings) setAddress(c *native.Call, s *tensorState, address native.Ptr) error {
	if err := b.waitEnqueued(); err != nil {
		return err
	}
	b.invalidateSteps()
	if err := c.Check(contextSetAddress.Call(c, b.context.Ptr, s.Name, address)); err != nil {
		return err
	}
	s.address = address
	return nil
}

// releaseTensor unbinds a tensor, so that the context can take other bindings, and frees its memory.
func (b *bindings) releaseTensor(s *tensorState) error {
	c := b.context.Scope.Begin("unbind").Quiet()
	defer c.End()
	if s.address != 0 {
		contextSetAddress.Call(c, b.context.Ptr, s.Name, 0)
	}
	if s.allocator != nil {
		contextSetOutputAllocator.Call(c, b.context.Ptr, s.Name, 0)
		c.Lib().Free(s.allocator)
	}
	return errors.Join(s.host.release(), s.device.release())
}

var contextStrides = native.Method1[native.Dims, string]("VExecutionContext", "getTensorStrides")

// layout is a tensor's present shape and how it lies in memory.
type layout struct {
	dims native.Dims // rank -1 while unknown
	// strides, in vectors, are set for formats other than row-major.
	strides native.Dims
	size    int64 // in bytes, with padding
}

func (l *layout) known() bool { return l.dims.Rank >= 0 }

func (l *layout) shape() tensor.Shape { return l.dims.Shape() }

// measure records the shape that the context has for the tensor, and works out its size.
func (b *bindings) measure(c *native.Call, s *tensorState, dims native.Dims) (err error) {
	s.dims = dims
	s.size, err = tensor.ByteSize(s.DataType, s.shape())
	if err == nil && s.size > 0 && s.Format != formatLinear {
		err = s.measureStrided(contextStrides.Call(c, b.context.Ptr, s.Name))
	}
	if err != nil {
		s.dims.Rank = -1
		return c.Fail(fmt.Errorf("tensor %q: %w", s.Name, err))
	}
	return nil
}

func (s *tensorState) measureStrided(strides native.Dims) error {
	if strides.Rank != s.dims.Rank || slices.Min(strides.Shape()) < 0 {
		return fmt.Errorf("TensorRT gives no strides for format %s", s.Format)
	}
	s.strides = strides
	var vectors int64
	for axis, n := range s.shape() {
		if axis == s.VectorizedDim {
			n = (n + int64(s.ComponentsPerElement) - 1) / int64(s.ComponentsPerElement)
		}
		vectors = max(vectors, n*strides.D[axis])
	}
	s.size = (vectors*int64(s.ComponentsPerElement*s.DataType.Bits()) + 7) / 8
	return nil
}

// reorder copies between row-major data and the tensor's own format.
func (s *tensorState) reorder(formatted, linear []byte, toFormat bool) error {
	width := int64(s.DataType.Bits() / 8)
	if width == 0 {
		return fmt.Errorf("reordering %s to format %s: %w; pass its bytes as they are", s.DataType, s.Format, errors.ErrUnsupported)
	}
	if toFormat {
		// Kernels compute with the padding, so it must be zero.
		clear(formatted)
	}
	lanes := int64(s.ComponentsPerElement)
	var index [native.MaxRank]int64
	for ; len(linear) > 0; linear = linear[width:] {
		var at int64
		for axis, stride := range s.strides.Shape() {
			if i := index[axis]; axis == s.VectorizedDim {
				at += i/lanes*stride*lanes + i%lanes
			} else {
				at += i * stride * lanes
			}
		}
		if element := formatted[at*width:][:width]; toFormat {
			copy(element, linear)
		} else {
			copy(linear, element)
		}
		for axis := s.dims.Rank - 1; axis >= 0; axis-- {
			index[axis]++
			if index[axis] < s.dims.D[axis] {
				break
			}
			index[axis] = 0
		}
	}
	return nil
}
