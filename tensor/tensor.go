// Package tensor holds the data that goes into and comes out of a model: typed,
// row-major arrays in host memory. It needs no GPU and no native library.
//
// A [Tensor] is not generic, because a model mixes element types and a server
// learns them at run time. [Of] wraps a Go slice and [Data] gives one back, both
// without copying.
package tensor

import (
	"errors"
	"fmt"
	"unsafe"
)

// Tensor is an element type, a shape and row-major, little-endian data. Like a
// slice, it is a small value whose copies share memory.
//
// Making a Tensor never fails. Whatever takes one calls [Tensor.Validate], and
// so can name the input that is wrong.
type Tensor struct {
	data  []byte
	shape Shape
	dtype DataType
	// device is set, and nothing else, if the tensor is from OnDevice.
	device DeviceData
}

// Map holds a model's inputs or outputs by name.
type Map map[string]Tensor

// Info describes one of a model's inputs or outputs.
type Info struct {
	Name     string   `json:"name"`
	DataType DataType `json:"data_type"`
	// Shape has -1 for each dynamic dimension. It is nil if even the rank is
	// unknown, and empty for a scalar.
	Shape Shape `json:"shape"`
}

var errZero = errors.New("the tensor is unset: if it came from a tensor.Map, check the name against the model's")

// Of wraps data, without copying it, as a tensor with the given dimensions.
// With no dimensions it is a scalar, and data must have one element.
func Of[T Element](data []T, dims ...int64) Tensor {
	var zero T
	b := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(zero)))
	return FromBytes(TypeOf[T](), b, dims...)
}

// FromBytes wraps little-endian data of any type without copying it.
func FromBytes(dt DataType, data []byte, dims ...int64) Tensor {
	// The capacity is cut so that Resize never grows into the caller's other data.
	return Tensor{data: data[:len(data):len(data)], shape: append(Shape{}, dims...), dtype: dt}
}

// Zeros allocates a tensor filled with zeros. If the type and dimensions give
// no size, the tensor has no data and Validate says why.
func Zeros(dt DataType, dims ...int64) Tensor { return Tensor{}.Resize(dt, dims) }

// Data returns the elements of t, which must be of type T. The slice shares t's
// memory, unless t wraps bytes that are not aligned for T: then it is a copy.
func Data[T Element](t Tensor) ([]T, error) {
	if t.isZero() {
		return nil, t.Validate()
	}
	if want := TypeOf[T](); t.dtype != want {
		return nil, fmt.Errorf("the tensor holds %s, not %s: ask for that type or use tensor.Convert", t.dtype, want)
	}
	if len(t.data)%(t.dtype.Bits()/8) != 0 {
		return nil, t.Validate()
	}
	if len(t.data) == 0 {
		return []T{}, nil
	}
	if !aligned(t.data, t.dtype) {
		b := alloc(int64(len(t.data)))
		copy(b, t.data)
		return view[T](b), nil
	}
	return view[T](t.data), nil
}

// DataType returns the type of the elements.
func (t Tensor) DataType() DataType {
	if t.device != nil {
		return t.device.DataType()
	}
	return t.dtype
}

// Shape returns the dimensions. The slice is the tensor's own: do not change it.
func (t Tensor) Shape() Shape {
	if t.device != nil {
		return t.device.Shape()
	}
	return t.shape
}

// Bytes returns the tensor's memory, not a copy.
func (t Tensor) Bytes() []byte { return t.data[:len(t.data):len(t.data)] }

// Validate checks that the tensor has, in host memory, exactly the data that its shape needs.
func (t Tensor) Validate() error {
	if t.device != nil {
		return errOnDevice
	}
	if t.isZero() {
		return errZero
	}
	if t.dtype == TypeString {
		return t.validateStrings()
	}
	want, err := ByteSize(t.dtype, t.shape)
	have, size := int64(len(t.data)), int64(t.dtype.Bits()/8)
	switch {
	case err != nil || have == want:
		return err
	case size == 0 || have%size != 0:
		return fmt.Errorf("%s needs %d bytes, but the data has %d", t, want, have)
	case len(t.shape) == 0:
		return fmt.Errorf("a tensor with no dimensions is a scalar, but the data has %d elements: give its dimensions", have/size)
	}
	return fmt.Errorf("%s needs %d elements, but the data has %d", t, want/size, have/size)
}

// String gives the type and shape, like "float32[1 3 224 224]".
func (t Tensor) String() string { return t.DataType().String() + t.Shape().String() }

// Resize returns a host tensor of the given type and shape, whose contents are
// unspecified. It takes over t's memory where that is large enough, and then
// allocates nothing, so use it like append and do not use t or its copies again:
//
//	t = t.Resize(tensor.TypeFloat32, shape)
//
// t may be the zero Tensor. If the type and shape give no size, the result has no
// data and Validate says why.
func (t Tensor) Resize(dt DataType, shape Shape) Tensor {
	t.dtype, t.device = dt, nil
	t.shape = append(t.shape[:0], shape...)
	if t.shape == nil {
		t.shape = Shape{}
	}
	switch n, err := ByteSize(dt, t.shape); {
	case err != nil:
		t.data = t.data[:0]
	case n <= int64(cap(t.data)) && aligned(t.data, dt):
		t.data = t.data[:n]
	default:
		t.data = alloc(n)
	}
	return t
}

func (t Tensor) isZero() bool { return t.dtype == TypeUndefined && t.shape == nil }

// alloc returns n zero bytes that are aligned for every element type.
func alloc(n int64) []byte {
	words := make([]uint64, (uint64(n)+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), n)
}

func aligned(b []byte, dt DataType) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%uintptr(min(max(dt.Bits()/8, 1), 8)) == 0
}

func view[T Element](b []byte) []T {
	var zero T
	n := len(b) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}
