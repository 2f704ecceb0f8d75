package onnx

import (
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// MaxElements is the most elements of a tensor that [Value.Elements] follows.
const MaxElements = 64

// Rank returns the number of v's axes, or -1 if that is unknown. v may be nil.
func (v *Value) Rank() int {
	if v == nil || v.Dims == nil {
		return -1
	}
	return len(v.Dims)
}

// Dim returns the size of an axis, which counts from the end if it is negative. It is unknown if there is none. v may be nil.
func (v *Value) Dim(axis int) Dim { return at(valueDims(v), normalAxis(int64(axis), v.Rank()), Dim{}) }

// Folded returns v's data if that is the same in every run: a constant of any size, or what
// follows from constants and fixed shapes, within limits on its size. It is for reading only. v may be nil.
func (v *Value) Folded() (tensor.Tensor, bool) {
	if t := v.Data(); t != nil {
		data, err := v.graph.Model.Tensor(t)
		return data, err == nil
	}
	numbers := v.evaluate()
	if numbers == nil || slices.ContainsFunc(numbers, func(x number) bool { return !x.fixed() }) {
		return tensor.Tensor{}, false
	}
	wide := tensor.Of(each(numbers, func(x number) int64 { return x.n }), v.Type.Shape...)
	if IsFloat(v.Type.Elem) {
		wide = tensor.Of(each(numbers, func(x number) float64 { return x.float }), v.Type.Shape...)
	}
	data := tensor.Zeros(v.Type.Elem, v.Type.Shape...)
	return data, tensor.Convert(data, wide) == nil
}

// MayFold reports at no cost whether v depends only on constants and shapes, as far as inference can tell. v may be nil.
func (v *Value) MayFold() bool { return v != nil && v.evaluable }

// Elements returns the elements of an integer or bool tensor with a fixed shape and at most
// [MaxElements] of them, or else nil. Those that depend on data are unknown. v may be nil.
func (v *Value) Elements() []Dim {
	if v.Rank() < 0 || !isWhole(v.Type.Elem) || v.Type.Shape.Len() < 0 || v.Type.Shape.Len() > MaxElements {
		return nil
	}
	dims := make([]Dim, v.Type.Shape.Len())
	for i, x := range v.evaluate() {
		dims[i] = x.Dim
	}
	return dims
}

// Ints is [Value.Folded] for an integer or bool tensor.
func (v *Value) Ints() ([]int64, bool) {
	if v == nil || !isWhole(v.Type.Elem) {
		return nil, false
	}
	data, ok := v.Folded()
	if !ok {
		return nil, false
	}
	return widen[int64](data)
}

func widen[T int64 | float64](data tensor.Tensor) ([]T, bool) {
	wide := make([]T, data.Shape().Len())
	if tensor.Convert(tensor.Of(wide, int64(len(wide))), data) != nil {
		return nil, false
	}
	return wide, true
}
