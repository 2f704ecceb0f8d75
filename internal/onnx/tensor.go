package onnx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// NewTensor stores t as raw data, which shares t's memory.
func NewTensor(name string, t tensor.Tensor) *TensorProto {
	raw := t.Bytes()
	if raw == nil {
		raw = []byte{}
	}
	return &TensorProto{Name: &name, DataType: new(int32(t.DataType())), Dims: slices.Clone(t.Shape()), RawData: raw}
}

// ParseTensor decodes a TensorProto file, such as the input_0.pb of a model's
// test data, and returns the name in it too. The result may point into data.
func ParseTensor(data []byte) (string, tensor.Tensor, error) {
	var p TensorProto
	if err := decode(data, &p); err != nil {
		return "", tensor.Tensor{}, fmt.Errorf("not an ONNX TensorProto: %w", err)
	}
	t, err := p.Tensor()
	return p.GetName(), t, err
}

// Info returns the tensor's name, type and shape.
func (t *TensorProto) Info() tensor.Info {
	return tensor.Info{Name: t.GetName(), DataType: dataType(t.GetDataType()), Shape: append(tensor.Shape{}, t.GetDims()...)}
}

// Tensor returns the data, from whichever field holds it. The result may share
// t's memory and is for reading only. For external data use [Model.Tensor].
func (t *TensorProto) Tensor() (tensor.Tensor, error) { return (&Model{}).Tensor(t) }

// Tensor is like [TensorProto.Tensor], and also reads external data.
func (m *Model) Tensor(t *TensorProto) (tensor.Tensor, error) {
	dt := dataType(t.GetDataType())
	err := t.check()
	if err == nil && dt.Bits() == 0 {
		err = fmt.Errorf("its type, %s, is not supported: only numbers and bools are", dt)
	}
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("tensor %q: %w", t.GetName(), err)
	}
	if t.IsExternal() {
		return m.readExternal(t)
	}
	if len(t.RawData) > 0 {
		return tensor.FromBytes(dt, t.RawData, t.Dims...), nil
	}
	list, width := t.typedData()
	if stride := list.DataType().Bits() / 8; stride != width {
		// Each number holds a narrower element, or a byte of packed ones, in its low bytes.
		out := tensor.Zeros(dt, t.Dims...)
		dst, src := out.Bytes(), list.Bytes()
		for i := range len(dst) / width {
			copy(dst[i*width:][:width], src[i*stride:])
		}
		return out, nil
	}
	return tensor.FromBytes(dt, list.Bytes(), t.Dims...), nil
}

// The types of ONNX that the code names and that package tensor has no constant for.
const (
	typeComplex64  tensor.DataType = 14
	typeComplex128 tensor.DataType = 15
	TypeFloat8E5M2 tensor.DataType = 19
	TypeUint4      tensor.DataType = 21
)

// typedData returns the list that ONNX assigns to t's type, and how many bytes
// of data each of its numbers holds.
func (t *TensorProto) typedData() (list tensor.Tensor, width int) {
	dt := dataType(t.GetDataType())
	switch dt {
	case tensor.TypeFloat32, typeComplex64:
		return flat(t.FloatData), 4
	case tensor.TypeFloat64, typeComplex128:
		return flat(t.DoubleData), 8
	case tensor.TypeInt64:
		return flat(t.Int64Data), 8
	case tensor.TypeUint64:
		return flat(t.Uint64Data), 8
	case tensor.TypeUint32:
		return flat(t.Uint64Data), 4
	}
	return flat(t.Int32Data), max(dt.Bits()/8, 1)
}

func flat[T tensor.Element](list []T) tensor.Tensor { return tensor.Of(list, int64(len(list))) }

// check compares the amount of data with the type and dimensions.
func (t *TensorProto) check() error {
	dt, shape := dataType(t.GetDataType()), tensor.Shape(t.GetDims())
	switch {
	case dt == tensor.TypeUndefined:
		return errors.New("it has no valid data type")
	case len(shape) > MaxRank:
		return fmt.Errorf("it has %d dimensions, and the limit is %d", len(shape), MaxRank)
	case shape.Len() < 0:
		return fmt.Errorf("its shape %s is negative or too large", shape)
	case dt == tensor.TypeString && shape.Len() != int64(len(t.StringData)):
		return fmt.Errorf("%s%s needs %d strings, but it has %d", dt, shape, shape.Len(), len(t.StringData))
	case t.IsExternal():
		_, err := t.External()
		return err
	case dt.Bits() == 0:
		return nil // strings, or a type from a later ONNX
	}
	want, err := tensor.ByteSize(dt, shape)
	if err != nil {
		return err
	}
	list, width := t.typedData()
	listed, have := list.Shape().Len()*int64(width), int64(len(t.RawData))
	if have == 0 {
		have = listed
	} else if listed != 0 && listed != want {
		have = listed // NVIDIA's parser prefers the list for some types
	}
	if have != want {
		return fmt.Errorf("%s%s needs %d bytes of data, but it has %d", dt, shape, want, have)
	}
	return nil
}
