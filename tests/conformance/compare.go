package main

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// The tolerances of ONNX's own runner, with an absolute one that ONNX Runtime meets.
const relative, absolute = 1e-3, 1e-5

// compare says how many elements differ, and where the first few are.
func compare(got, want tensor.Tensor) error {
	if got.DataType() != want.DataType() || !got.Shape().Equal(want.Shape()) {
		return fmt.Errorf("got %s, want %s", got, want)
	}
	switch {
	case bytes.Equal(got.Bytes(), want.Bytes()):
		return nil
	case want.DataType() == onnx.TypeFloat8E5M2:
		return compare(asFloat16(got), asFloat16(want))
	case strings.Contains(want.DataType().String(), "float"):
		return compareAs(got, want, func(a, b float64) bool {
			return a == b || math.IsNaN(a) && math.IsNaN(b) || !math.IsInf(b, 0) && math.Abs(a-b) <= absolute+relative*math.Abs(b)
		})
	case want.DataType() == tensor.TypeUint64:
		return compareAs(got, want, func(a, b uint64) bool { return a == b })
	}
	return compareAs(got, want, func(a, b int64) bool { return a == b })
}

// asFloat16 widens float8e5m2, which is the high byte of a float16 and has several NaNs.
func asFloat16(t tensor.Tensor) tensor.Tensor {
	wide := make([]tensor.Float16, len(t.Bytes()))
	for i, b := range t.Bytes() {
		wide[i] = tensor.Float16(b) << 8
	}
	return tensor.Of(wide, t.Shape()...)
}

func compareAs[T int64 | uint64 | float64](got, want tensor.Tensor, same func(a, b T) bool) error {
	a, b := make([]T, want.Shape().Len()), make([]T, want.Shape().Len())
	if err := errors.Join(tensor.Convert(tensor.Of(a, int64(len(a))), got), tensor.Convert(tensor.Of(b, int64(len(b))), want)); err != nil {
		return fmt.Errorf("the bytes differ: %w", err)
	}
	var count int
	var most float64
	var first []string
	for i := range b {
		if same(a[i], b[i]) {
			continue
		}
		count, most = count+1, max(most, math.Abs(float64(a[i])-float64(b[i])))
		if count <= 4 {
			first = append(first, fmt.Sprintf("%v is %v, want %v", position(int64(i), want.Shape()), a[i], b[i]))
		}
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("%d of the %d elements of %s differ, by up to %.3g: %s", count, len(b), want, most, strings.Join(first, "; "))
}

func position(i int64, shape tensor.Shape) []int64 {
	at := make([]int64, len(shape))
	for axis, size := range slices.Backward(shape) {
		at[axis], i = i%size, i/size
	}
	return at
}
