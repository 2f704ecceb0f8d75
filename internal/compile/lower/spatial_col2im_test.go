package lower_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

// scattered computes a Col2Im as ONNX defines it.
func (s *sample) scattered(x tensor.Tensor, image, kernel, blocks, strides, dilations, pads []int64) tensor.Tensor {
	shape := append(tensor.Shape{x.Shape()[0], x.Shape()[1] / tensor.Shape(kernel).Len()}, image...)
	sums := make([]float32, shape.Len())
	for i, term := range s.values(x) {
		block, position := int64(i)%x.Shape()[2], int64(i)/x.Shape()[2]
		index, size, inside := int64(0), int64(1), true
		for a := range slices.Backward(image) {
			p := block%blocks[a]*strides[a] + position%kernel[a]*dilations[a] - pads[a]
			index, size, inside = index+p*size, size*image[a], inside && p >= 0 && p < image[a]
			block, position = block/blocks[a], position/kernel[a]
		}
		if inside {
			sums[position*size+index] += float32(term)
		}
	}
	return tensor.Of(sums, shape...)
}

func TestCol2Im(t *testing.T) {
	for _, target := range []lower.Target{line8, rtx17} {
		checkRewrite(t, target, "Col2Im", func(s *sample) {
			rank, plain := s.between(1, 3), s.between(0, 3) == 3
			image, kernel, blocks := make([]int64, rank), make([]int64, rank), make([]int64, rank)
			strides, dilations, pads := make([]int64, rank), make([]int64, rank), make([]int64, 2*rank)
			for i := range rank {
				kernel[i], strides[i], dilations[i] = s.between(1, 3), 1, 1
				if !plain {
					strides[i], dilations[i], pads[i], pads[rank+i] = s.between(1, 4), s.between(1, 3), s.between(0, 3), s.between(0, 3)
				}
				least := (kernel[i]-1)*dilations[i] + 1 - pads[i] - pads[rank+i]
				image[i] = max(least, 1) + s.between(0, 5)
				blocks[i] = (image[i]-least)/strides[i] + 1
			}
			var attrs []*onnx.AttributeProto
			if !plain {
				attrs = append(attrs, attr("strides", strides), attr("dilations", dilations), attr("pads", pads))
			}
			x := s.floats(s.between(1, 2), s.between(1, 3)*tensor.Shape(kernel).Len(), tensor.Shape(blocks).Len())
			data, err := tensor.Data[float32](x)
			require.NoError(s.t, err)
			data[s.between(0, int64(len(data)-1))] = float32(pick(s, 0, math.NaN(), math.Inf(1), math.Inf(-1)))
			s.feed("x", x, anyAxis...)
			if s.flip() {
				s.Init("image", ints(image...))
			} else {
				s.feed("like", s.floats(image...), anyAxis...)
				s.Node("Shape", "like", "image")
			}
			s.Opset("", 18).Init("kernel", ints(kernel...)).Node("Col2Im", "x image kernel", "y", attrs...)
			s.result(tensor.TypeFloat32, "y")
			if rank != 2 && slices.Max(dilations) > 1 { // ONNX Runtime dilates only images rightly.
				s.want = tensor.Map{"y": s.scattered(x, image, kernel, blocks, strides, dilations, pads)}
			}
			m, _, err := lowerModel(s.Model(), target)
			require.NoError(s.t, err)
			require.Equal(s.t, lower.Result{Model: m, Counts: map[string]int{}}, lower.Guard(m, target))
		})
	}
}

func TestCol2ImThatStays(t *testing.T) {
	fold := func(rank int, attrs ...*onnx.AttributeProto) *onnxtest.Graph {
		return onnxtest.New().Opset("", 18).Input("x", tensor.TypeFloat32, 1, "C", "L").Input("image", tensor.TypeInt64, rank).
			Node("Col2Im", "x image kernel", "y", attrs...).Output("y", tensor.TypeFloat32, nil)
	}
	assertUntouched(t, fold(1).Input("kernel", tensor.TypeInt64, 1), line8)
	assertUntouched(t, fold(4).Init("kernel", ints(1, 1, 1, 1)), line8)
	assertUntouched(t, fold(1).Init("kernel", ints(0)), line8)
	assertUntouched(t, fold(1, attr("strides", []int64{0})).Init("kernel", ints(2)), line8)
}
