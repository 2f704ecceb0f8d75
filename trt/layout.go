package trt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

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
func (b *bindings) measure(c *native.Call, s *slot, dims native.Dims) (err error) {
	s.dims = dims
	if s.size, err = tensor.ByteSize(s.DataType, s.shape()); err == nil && s.size > 0 && s.Format != formatLinear {
		err = s.measureStrided(contextStrides.Call(c, b.context.Ptr, s.Name))
	}
	if err != nil {
		s.dims.Rank = -1
		return c.Fail(fmt.Errorf("tensor %q: %w", s.Name, err))
	}
	return nil
}

func (s *slot) measureStrided(strides native.Dims) error {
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
func (s *slot) reorder(formatted, linear []byte, toFormat bool) error {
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
			if index[axis]++; index[axis] < s.dims.D[axis] {
				break
			}
			index[axis] = 0
		}
	}
	return nil
}
