package lower_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestSearchesAmongInfinities(t *testing.T) {
	for op, name := range map[string]string{"ArgMax": "ArgMax of infinities", "ArgMin": "ArgMax of infinities", "TopK": "TopK of infinities"} {
		checkRewrite(t, line8, name, func(s *sample) {
			shape, inf := s.shape(1, 3), float32(math.Inf(1))
			values := make([]float32, tensor.Shape(shape).Len())
			for i := range values {
				values[i] = pick(s, -inf, -inf, inf, -math.MaxFloat32, math.MaxFloat32, 1, 2)
			}
			s.feed("x", tensor.Of(values, shape...), anyAxis...)
			along := s.between(0, int64(len(shape)-1))
			if op == "TopK" {
				s.Init("k", ints(s.between(1, shape[along]))).Node(op, "x k", "best y", attr("axis", along), attr("largest", s.between(0, 1)))
				s.result(tensor.TypeFloat32, "best")
			} else {
				s.Node(op, "x", "y", attr("axis", along), attr("keepdims", s.between(0, 1)), attr("select_last_index", s.between(0, 1)))
			}
			s.result(tensor.TypeInt64, "y")
		})
	}
}

func TestLargeAngles(t *testing.T) {
	checkRewrite(t, line8, "angle reduced", func(s *sample) {
		most := pick(s, 7, 1e5, 1e9)
		s.feed("x", s.random(tensor.TypeFloat32, -most, most, s.shape(1, 2)...), anyAxis...)
		s.Node(pick(s, "Sin", "Cos"), "x", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestTheResultsOfLayersAreTakenToBeModerate(t *testing.T) {
	for _, op := range []string{"ArgMax", "Sin"} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Node("MatMul", "x x", "logits").Node(op, "logits", "y")
		assertUntouched(t, g.Output("y", tensor.TypeUndefined, nil), line8)
	}
}

func TestGuardMod(t *testing.T) {
	checkGuard(t, line8, func(s *sample) {
		s.integers("x", s.shape(1, 2)...)
		s.Init("divisor", ints(pick[int64](s, 7, -3, 9973))).Node("Mod", "x divisor", "y")
		s.result(tensor.TypeInt64, "y")
	}, func(s *sample, r guardedRun) { assert.Zero(s.t, r.Model.OpCounts()["Mod"]) })
}

func TestPowOfAnIntegerExponent(t *testing.T) {
	checkRewrite(t, line8, "integer exponent", func(s *sample) {
		s.feed("x", s.floats(3))
		s.feed("n", s.random(pick(s, tensor.TypeInt32, tensor.TypeInt64), 0, 5, 3))
		s.Node("Pow", "x n", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestGridSamplesOfOneGrid(t *testing.T) {
	checkRewrite(t, line8, "GridSample by gathering", func(s *sample) {
		s.feed("x", s.floats(1, 2, 3, 4), anyAxis...)
		s.feed("grid", s.floats(1, 3, 2, 2), 1, 2)
		s.Node("GridSample", "x grid", "y", attr("padding_mode", "border")).Node("GridSample", "x grid", "z", attr("mode", pick(s, "bilinear", "nearest")))
		s.result(tensor.TypeFloat32, "y", "z")
	})
}
