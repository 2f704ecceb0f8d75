package lower_test

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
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
		most, first := pick(s, 7, 1e5, 1e9), pick(s, "Identity", "MatMul")
		if first == "Identity" {
			most = pick(s, most, 1e15, 1e25, math.MaxFloat32)
		}
		s.feed("x", s.random(tensor.TypeFloat32, -most, most, s.between(1, 5), 2), 0)
		s.Init("unit", tensor.Of([]float32{1, 0, 0, 1}, 2, 2)).Node(first, map[string]string{"Identity": "x", "MatMul": "x unit"}[first], "a")
		op := pick(s, "Sin", "Cos")
		s.Node(op, "a", "y")
		s.result(tensor.TypeFloat32, "y")
		var want []float32
		for _, x := range s.values(s.inputs["x"]) {
			want = append(want, float32(map[string]func(float64) float64{"Sin": math.Sin, "Cos": math.Cos}[op](x)))
		}
		s.want, s.tolerance = tensor.Map{"y": tensor.Of(want, s.inputs["x"].Shape()...)}, 1e-4
	})
}

func TestTheResultOfALayerMayBeExtreme(t *testing.T) {
	reduced := line8
	reduced.ReducedPrecision = true
	for op, want := range map[string]map[string]int{"ArgMax": {"ArgMax of infinities": 1}, "Sin": {"angle reduced": 1, "constant hidden": 1}} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Node("MatMul", "x x", "a").Node(op, "a", "y").Output("y", tensor.TypeUndefined, nil)
		lowered(t, g, line8, want)
		assertUntouched(t, g, reduced)
	}
}

func TestAnExportersDocStringHidesNoNode(t *testing.T) {
	m := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("Sin", "x", "y").Output("y", tensor.TypeFloat32, 2).Model()
	m.Graph.Node[0].DocString = new("model.py(12): forward")
	_, counts, err := lowerModel(m, line8)
	require.NoError(t, err)
	assert.Equal(t, 1, counts["angle reduced"])
}

func TestAnInputsAngleIsChecked(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", tensor.Of([]float32{1, pick(s, 0x1p30, -0x1p34, float32(math.Inf(1)))}, 2, 1), 0)
		s.Init("one", tensor.Of([]float32{1}, 1, 1)).Node("MatMul", "x one", "a").Node("Sin", pick(s, "x", "a"), "y")
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		outputs := s.run(lower.Guard(m, line8).Model)
		delete(outputs, "y")
		require.Len(s.t, outputs, 1)
		for _, flag := range outputs {
			assert.Equal(s.t, s.values(s.inputs["x"])[1] == -0x1p34, s.values(flag)[0] > 0)
		}
	})
}

func TestAnAngleOfIntegersIsCheckedIfItCanBeLarge(t *testing.T) {
	for frequency, checks := range map[float32]int{1: 0, 1000: 1} {
		g := onnxtest.New().Input("positions", tensor.TypeInt64, 2, 1).Init("frequency", tensor.Of([]float32{frequency}, 1, 1)).
			Node("Cast", "positions", "a", attr("to", int64(tensor.TypeFloat32))).Node("MatMul", "a frequency", "b").Node("Cos", "b", "y")
		m, _, err := lowerModel(g.Output("y", tensor.TypeFloat32, 2, 1).Model(), line8)
		require.NoError(t, err)
		assert.Len(t, lower.Guard(m, line8).Model.Outputs(), 1+checks)
	}
}

func TestAnglesOfARotaryEmbedding(t *testing.T) {
	checkRewrite(t, line8, "angle reduced", func(s *sample) {
		s.feed("positions", s.random(tensor.TypeFloat32, 0, 1e6, s.between(1, 3), 1, s.between(1, 5)), anyAxis...)
		s.Init("frequencies", s.floats(pick(s, []int64{1, 4, 1}, []int64{3, 1})...)).Node("MatMul", "frequencies positions", "a")
		s.Node("Transpose", "a", "b").Node(pick(s, "Sin", "Cos"), "b", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

// special draws a float32 tensor of NaN, infinities, the extreme floats and ordinary ones.
func (s *sample) special(shape ...int64) tensor.Tensor {
	values, inf := make([]float32, tensor.Shape(shape).Len()), float32(math.Inf(1))
	for i := range values {
		values[i] = pick(s, float32(math.NaN()), -inf, inf, -math.MaxFloat32, math.MaxFloat32, -1, 0, 0.5, 7)
	}
	return tensor.Of(values, shape...)
}

func TestNaNIsKept(t *testing.T) {
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		s.feed("x", s.special(s.between(1, 4), 3), 0)
		s.feed("other", s.special(3))
		s.Init("low", tensor.Of([]float32{0})).Init("high", tensor.Of([]float32{6})).Node(pick(s, "Identity", "Sqrt", "Neg"), "x", "a")
		op := pick(s, "Clip", "HardSigmoid", "Max", "Min", "Relu")
		s.Node(op, cmp.Or(map[string]string{"Clip": "a low high", "Max": "other a", "Min": "a high other"}[op], "a"), "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestAnActivationAfterALayerStaysUnlessNaNIsTestedFor(t *testing.T) {
	before := func(op string) *onnxtest.Graph {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Node("MatMul", "x x", "a").Node("Relu", "a", "b")
		return g.Node(op, "b", "y").Output("y", tensor.TypeUndefined, nil)
	}
	assertUntouched(t, before("Neg"), line8)
	lowered(t, before("IsNaN"), line8, map[string]int{"NaN kept": 1})
}

func TestMaxPoolOfInfinities(t *testing.T) {
	checkRewrite(t, line8, "MaxPool of infinities", func(s *sample) {
		values, want := make([]float32, 2*s.between(1, 4)), []float32{}
		for i := range values {
			values[i] = pick(s, float32(math.Inf(-1)), float32(math.Inf(1)), -math.MaxFloat32, -1)
		}
		for pair := range slices.Chunk(values, 2) {
			want = append(want, slices.Max(pair))
		}
		s.feed("x", tensor.Of(values, 1, 1, int64(len(values))), 0, 2)
		s.Node("MaxPool", "x", "y", attr("kernel_shape", []int64{2}), attr("strides", []int64{2}))
		s.result(tensor.TypeFloat32, "y")
		s.want = tensor.Map{"y": tensor.Of(want, 1, 1, int64(len(want)))}
	})
}

// ONNX Runtime's CPU provider may leave out the two casts as well, so the rounding is checked against package tensor's.
func TestRoundingToFloat16(t *testing.T) {
	checkRewrite(t, line8, "rounding to float16", func(s *sample) {
		values, want := make([]float32, 8), make([]float32, 8)
		for i := range values {
			values[i] = float32(math.Ldexp(float64(s.between(-8200, 8200)), int(s.between(-40, 6))))
			values[i] = pick(s, values[i], values[i], 65519, -65520, float32(math.Inf(1)), float32(math.NaN()))
			want[i] = tensor.NewFloat16(values[i]).Float32()
		}
		s.feed("x", tensor.Of(values, 8), anyAxis...)
		s.Node("Cast", "x", "half", attr("to", int64(tensor.TypeFloat16))).Node(pick(s, "Identity", "Transpose"), "half", "moved")
		s.Node("Cast", "moved", "y", attr("to", int64(tensor.TypeFloat32)))
		s.result(tensor.TypeFloat32, "y")
		s.want, s.tolerance = tensor.Map{"y": tensor.Of(want, 8)}, 0
	})
}

func TestRoundingOfIntegersToFloat32(t *testing.T) {
	checkRewrite(t, line8, "rounding to float32", func(s *sample) {
		dt := pick(s, tensor.TypeInt32, tensor.TypeInt64)
		s.feed("x", s.random(dt, -1e9, 1e9, s.shape(1, 2)...), anyAxis...)
		s.Node("Cast", "x", "a", attr("to", int64(tensor.TypeFloat32))).Node("Cast", "a", "y", attr("to", int64(dt)))
		s.result(dt, "y")
	})
}

func TestNaNIsKeptInReductions(t *testing.T) {
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		x, op := s.special(s.between(1, 4), 3), pick(s, "ReduceMax", "ReduceMin")
		s.feed("x", x, 0)
		s.Node(op, "x", "y", attr("axes", []int64{1}), attr("keepdims", int64(0)))
		s.result(tensor.TypeFloat32, "y")
		var want []float32 // ONNX Runtime keeps only a NaN that comes first.
		for row := range slices.Chunk(s.values(x), 3) {
			want = append(want, float32(map[string]float64{"ReduceMax": slices.Max(row), "ReduceMin": slices.Min(row)}[op]))
		}
		s.want = tensor.Map{"y": tensor.Of(want, int64(len(want)))}
	})
}

func TestHiddenConstants(t *testing.T) {
	checkRewrite(t, line8, "constant hidden", func(s *sample) {
		inf, op := pick(s, float32(math.Inf(1)), float32(math.Inf(-1))), pick(s, "Where", "Equal", "Add", "Mul", "ConstantOfShape")
		s.feed("x", s.special(s.shape(1, 2)...), anyAxis...)
		s.Init("inf", tensor.Of([]float32{inf}, pick(s, nil, []int64{1}, []int64{1, 1, 1})...)).Init("zero", tensor.Of([]float32{0}))
		switch op {
		case "ConstantOfShape":
			s.Node("Shape", "x", "shape").Node(op, "shape", "a", onnx.TensorAttr("value", onnx.NewTensor("", tensor.Of([]float32{inf}, 1))))
		default:
			s.Node("Less", "x zero", "mask").Node(op, map[string]string{"Where": "mask x inf", "Equal": "x inf", "Add": "inf x", "Mul": "x zero"}[op], "a")
		}
		s.Node("Cast", "a", "y", attr("to", int64(tensor.TypeFloat32)))
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestAnInfinityInFloat64(t *testing.T) {
	g := vector(17).Init("wide", tensor.Of([]float64{math.Inf(-1)})).Node("Cast", "wide", "masked", attr("to", int64(tensor.TypeFloat32)))
	m := lowered(t, g.Node("Add", "x masked", "y"), rtx17, map[string]int{"node folded": 1})
	assertGives(t, m, tensor.Map{"x": floats(1, 2)}, math.Inf(-1), math.Inf(-1))
}

func TestANaNThatHasNoResultIsNotKept(t *testing.T) {
	for op, operands := range map[string]string{"Cast": "a", "QuantizeLinear": "a scale zero"} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Init("scale", tensor.Of([]float32{1})).Init("zero", tensor.Of([]int8{0}))
		attrs := map[string][]*onnx.AttributeProto{"Cast": {attr("to", int64(tensor.TypeInt32))}}[op]
		_, counts, err := lowerModel(g.Node("Relu", "x", "a").Node(op, operands, "y", attrs...).Output("y", tensor.TypeUndefined, nil).Model(), line8)
		require.NoError(t, err)
		assert.Zero(t, counts["NaN kept"], op)
	}
}

// A Where there changes how line 8 fuses the division, and so which way a tie is rounded.
func TestANaNIsNotKeptBeforeALoweredQuantizer(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Init("scale", tensor.Of([]float32{1})).Init("zero", tensor.Of([]uint8{3})).
		Node("Relu", "x", "a").Node("QuantizeLinear", "a scale zero", "y").Output("y", tensor.TypeUint8, 2)
	_, counts, err := lowerModel(g.Model(), line8)
	require.NoError(t, err)
	assert.Equal(t, 1, counts["QuantizeLinear"])
	assert.Zero(t, counts["NaN kept"])
}

func TestASubnormalEpsilon(t *testing.T) {
	checkRewrite(t, line8, "subnormal scaled", func(s *sample) {
		s.feed("x", tensor.Of([]float32{0, 1e-42, 1e-38, pick[float32](s, 1, 1e30, -3)}, 4), 0)
		op := pick(s, "Log", "Div", "Reciprocal")
		s.Init("epsilon", tensor.Of([]float32{pick[float32](s, 1e-38, 1e-40, 1e-45)})).Node(pick(s, "Add", "Max"), "x epsilon", "a")
		s.Node(op, cmp.Or(map[string]string{"Div": "x a"}[op], "a"), "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestClipWithCrossedBounds(t *testing.T) {
	checkRewrite(t, line8, "crossed bounds", func(s *sample) {
		s.feed("x", s.special(s.shape(1, 2)...), anyAxis...)
		s.Init("low", s.random(tensor.TypeFloat32, 1, 9)).Init("high", s.random(tensor.TypeFloat32, -9, 0)).Node("Clip", "x low high", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestGemmWithABetaOfZero(t *testing.T) {
	checkRewrite(t, line8, "unused addend", func(s *sample) {
		s.feed("x", s.floats(3, 3))
		s.feed("c", s.special(3))
		s.Node("Gemm", "x x c", "y", attr("beta", 0.0), attr("alpha", pick(s, 1.0, 0.5)), attr("transB", s.between(0, 1)))
		s.result(tensor.TypeFloat32, "y")
	})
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
