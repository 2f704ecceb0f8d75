package lower_test

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func TestTheNaNOfAnOverflowIsKept(t *testing.T) {
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		s.feed("x", tensor.Of([]float32{pick[float32](s, 200, 0), pick[float32](s, -200, 0)}, 1, 2), 0)
		addNodes(s.Graph, pick(s, "MatMul x huge a", "MatMul x broken a", "MatMul x overflowed a", "Tanh x t; Gemm t huge p; MatMul p huge a")+layerAndRelu)
		s.result(tensor.TypeFloat32, "b", "y")
		// An infinity may stand for a NaN that a kernel has clamped.
		b, y := s.values(s.run(s.Model())["b"]), make([]float32, 2)
		for i := range y {
			y[i] = float32(max(b[i], 0) + 0*b[i])
		}
		s.want = tensor.Map{"y": tensor.Of(y, 1, 2)}
	})
}

func TestAMaskIsNotTakenForAnOverflow(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		dt := pick(s, tensor.TypeFloat16, tensor.TypeFloat32)
		mask := s.of(dt, []float64{0, pick(s, -65504, math.Inf(-1))}, 2)
		s.tolerance = 1e-2
		s.feed("x", s.random(dt, -1, 1, 1, 2), 0)
		s.Init("mask", mask).Init("v", s.random(dt, -1, 1, 2, 2))
		s.Node("Tan", "x", "t") // It has no bound.
		addNodes(s.Graph, pick(s, "Gemm t v mask a", "MatMul t v p; Add p mask a")+pick(s, "; Relu a y", "; Softmax a y", "; Max a x y"))
		s.result(dt, "y")
	}, func(*sample, *onnx.Model, map[string]int) {})
}

// The weights are ordinary in size, but each layer's line up with its operand.
func TestWeightsThatLineUpCannotOverflowUnseen(t *testing.T) {
	const width = 256
	aligned, signs := make([]float32, width*width), make([]float32, width)
	for i := range aligned {
		signs[i%width], aligned[i] = float32(1-i%2*2), float32(1-(i/width+i)%2*2)
	}
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		op, axes := "MatMul", []int64{}
		if s.flip() {
			op, axes = "Conv", []int64{1, 1}
		}
		shape := append([]int64{width, width}, axes...)
		s.Init("aligned", tensor.Of(aligned, shape...)).Init("mean", tensor.Of(slices.Repeat([]float32{1. / width}, width*width), shape...))
		s.feed("x", tensor.Of(signs, append([]int64{1, width}, axes...)...), 0)
		last := "x"
		for range s.between(17, 19) {
			s.Node(op, last+" aligned", last+"x")
			last += "x"
		}
		s.Node(op, last+" mean", "b").Node(pick(s, "Relu", "HardSigmoid"), "b", "y")
		s.result(tensor.TypeFloat32, "y")
		require.True(s.t, math.IsNaN(s.values(s.run(s.Model())["y"])[0]))
	})
}

func TestAMaxPoolKeepsTheNaNOfAnOverflow(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		x := s.floats(1, 1, 2, 2)
		window := []*onnx.AttributeProto{attr("kernel_shape", []int64{2, 2}), pick(s, attr("pads", []int64{0, 1, 0, 1}), attr("auto_pad", "SAME_UPPER"))}
		if s.flip() {
			x, window = s.random(tensor.TypeFloat32, 100, 200, 1, 1, 2, 2), window[:1]
			s.want = tensor.Map{"y": s.random(tensor.TypeFloat32, math.NaN(), 0, 1, 1, 1, 1)}
		}
		s.feed("x", x, 0)
		addNodes(s.Graph, "MatMul x huge p; Sub p p zeros; Tanh x t; Add zeros t a").Node("MaxPool", "a", "y", window...)
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, _ *onnx.Model, counts map[string]int) {
		require.Equal(s.t, map[string]int{"NaN kept": 1}, counts, "it takes no check, and so no output")
	})
}

func TestAllowingOverflowLeavesOnlyBrokenWeightsWatched(t *testing.T) {
	start := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2).Output("y", tensor.TypeFloat32, 1, 2)
	}
	allowed := line8
	allowed.AllowOverflow = true
	huge := addNodes(start(), "MatMul x huge a"+layerAndRelu)
	assertUntouched(t, huge, allowed)
	checks, err := lower.FloatChecks(huge.Model(), allowed)
	require.NoError(t, err)
	require.Len(t, checks, 1)
	assert.Zero(t, checks[0].Limit)

	for _, weights := range []string{"broken", "overflowed"} {
		_, counts, err := lowerModel(addNodes(start(), "MatMul x "+weights+" a"+layerAndRelu).Model(), allowed)
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"NaN kept": 1, "overflow kept": 1}, counts, weights)
	}
}

func TestFloat16KeepsItsNaNsUnlessItIsAskedFor(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeFloat16, 2, 2).Input("w", tensor.TypeFloat16, 2, 2).Output("y", tensor.TypeFloat16, 2, 2)
	g.Node("MatMul", "x w", "a").Node("Relu", "a", "y")
	_, counts, err := lowerModel(g.Model(), line8)
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"NaN kept": 1}, counts)

	asked := line8
	asked.ReducedPrecision = true
	assertUntouched(t, g, asked)
}

func TestAConvolutionThatOverflowsFloat16GivesNaN(t *testing.T) {
	checkRewrite(t, line8, "overflow kept", func(s *sample) {
		x, w := s.random(tensor.TypeFloat16, -1, 1, 1, 1, 1, 2), s.random(tensor.TypeFloat16, 100, 200, 1, 1, 1, 1)
		if s.flip() {
			x, s.want = s.random(tensor.TypeFloat16, 1000, 2000, 1, 1, 1, 2), tensor.Map{"y": s.random(tensor.TypeFloat16, math.NaN(), 0, 1, 1, 1, 2)}
		}
		s.tolerance = 1e-2
		s.feed("x", x, 0)
		s.Init("w", w).Node("ConvTranspose", "x w", "a").Node("Sigmoid", "a", "y")
		s.result(tensor.TypeFloat16, "y")
	})
}

func TestASmallFloat16LayerIsWidened(t *testing.T) {
	checkRewrite(t, line8, "small float16 layer", func(s *sample) {
		op, from, to := pick(s, "Conv", "Gemm", "MatMul"), s.between(1, 7), s.between(1, 9)
		x, w, operands := []int64{2, from}, []int64{from, to}, "x w"
		if op == "Conv" {
			x, w = []int64{2, from, 3, 3}, []int64{to, from, 2, 2}
		}
		if op != "MatMul" && s.flip() {
			s.Init("bias", s.random(tensor.TypeFloat16, -1, 1, to))
			operands += " bias"
		}
		s.tolerance = 1e-2
		s.feed("x", s.random(tensor.TypeFloat16, -1, 1, x...), 0)
		if s.flip() {
			s.Init("w", s.random(tensor.TypeFloat16, -1, 1, w...))
		} else { // as an export under autocast has them
			s.Init("v", s.random(tensor.TypeFloat32, -1, 1, w...)).Node("Cast", "v", "w", attr("to", int64(tensor.TypeFloat16)))
		}
		s.Node(op, operands, "y")
		s.result(tensor.TypeFloat16, "y")
	})
}

func TestANaNThatASearchWouldPassOverFailsTheRun(t *testing.T) {
	checkSamples(t, rtx17, func(s *sample) {
		s.feed("x", tensor.Of([]float32{pick[float32](s, 200, 0, -200), pick[float32](s, 200, 0, -200)}, 1, 2), 0)
		addNodes(s.Graph, pick(s, "Sqrt x a", "Div x x a", "MatMul x huge p; MatMul p w a", "Less x zero c; Where c masked x m; Softmax m a")+"; ArgMax a y")
		s.result(tensor.TypeFloat32, "a")
		s.result(tensor.TypeInt64, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		outputs := s.run(lower.Guard(m, rtx17).Model)
		require.Equal(s.t, slices.ContainsFunc(s.values(outputs["a"]), math.IsNaN), s.failsACheck(outputs))
	})
}

func TestMasksAreNoOverflow(t *testing.T) {
	start := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Input("mask", tensor.TypeFloat32, 2, 2).Input("keep", tensor.TypeBool, 2, 2).
			Init("far", tensor.Of([]float32{-1e30})).Node("Cast", "keep", "kept", attr("to", int64(tensor.TypeFloat32))).Output("y", tensor.TypeFloat32, 2, 2)
	}
	const scores, rest = "MatMul x w q; MatMul q q s;", "; Add s m t; Softmax t p; Add p q a" + layerAndRelu
	assertUntouched(t, addNodes(start(), scores+"Where keep zero far m"+rest), line8)

	checks, err := lower.FloatChecks(addNodes(start(), scores+"Mul mask kept m"+rest).Model(), line8)
	require.NoError(t, err)
	require.Len(t, checks, 2)
	assert.Positive(t, checks[0].Limit)
	assert.Zero(t, checks[1].Limit, "a mask may hold the least float")
}

func TestWhatCannotOverflowPassesTheChecks(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", tensor.Of([]float32{60, -1}, 1, 2), 0)
		s.feed("temperature", tensor.Of([]float32{0.7}))
		addNodes(s.Graph, pick(s, "Less x zero c; Where c masked x m; Div m temperature a", "Exp x e; ReduceSum e d; Div e d a")+"; ArgMax a y")
		s.result(tensor.TypeInt64, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		require.False(s.t, s.failsACheck(s.run(lower.Guard(m, line8).Model)))
	})
}

// Unless the graph keeps a NaN or checks for it, no input below the limit overflows.
func TestInputsBelowTheLimitDoNotOverflow(t *testing.T) {
	layers := []string{"MatMul $ v", "MatMul $ w", "Mul $ $", "Add $ $", "Mul $ factor", "Div $ epsilon", "Pow $ three", "Tanh $", "Abs $", "Relu $", "Neg $", "Exp $", "Div x $", "Max $ x", "Mul $ x"}
	orttest.Require(t)
	harness.Property(t, 200, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New(), t: rt}
		scale := float32(math.Ldexp(1, int(s.between(-10, 30))))
		s.Init("v", tensor.Of([]float32{scale, scale, scale, -scale}, 2, 2)).Init("factor", tensor.Of([]float32{scale})).Init("three", tensor.Of([]float32{3}))
		nodes, last := "", "x"
		for range s.between(1, 6) {
			nodes, last = nodes+strings.ReplaceAll(pick(s, layers...), "$", last)+" "+last+"x;", last+"x"
		}
		addNodes(s.Input("x", tensor.TypeFloat32, 1, 2), nodes+"Identity "+last+" a"+layerAndRelu)
		s.result(tensor.TypeFloat32, "b", "y")
		m, counts, err := lowerModel(s.Model(), line8)
		require.NoError(rt, err)
		if counts["NaN kept"] > 0 {
			return
		}
		checks, err := lower.FloatChecks(s.Model(), line8)
		require.NoError(rt, err)
		limit := 128
		for _, check := range checks {
			limit = cmp.Or(check.Limit, limit)
		}
		x := float32(math.Ldexp(0.999, limit))
		require.Greater(rt, x, float32(1e6), "ordinary inputs pass")
		s.inputs = tensor.Map{"x": tensor.Of([]float32{pick(s, x, -x), pick(s, x, 0, -x)}, 1, 2)}
		outputs := s.run(lower.Guard(m, line8).Model)
		require.True(rt, s.failsACheck(outputs) || !slices.ContainsFunc(s.values(outputs["b"]), math.IsNaN), "%s with %g and %v", nodes, scale, checks)
	})
}

func TestADenseLayerMayAddAMask(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", tensor.Of([]float32{1, 0}, 1, 2), 0)
		s.Init("far", tensor.Of([]float32{-1e30})).Init("least", tensor.Of([]float32{0, -math.MaxFloat32, 0, 0}, 2, 2))
		s.Node("Tan", "x", "t") // It has no bound.
		addNodes(s.Graph, "Greater x zero c;"+pick(s, "Where c zero masked m; Gemm t w m a", "Where c zero far m; Gemm t w m a", "MatMul t least a")+"; Softmax a y")
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		require.False(s.t, s.failsACheck(s.run(lower.Guard(m, line8).Model)))
	})
}

func TestALayerThatAddsAMaskKeepsItsOwnOverflow(t *testing.T) {
	checkRewrite(t, line8, "overflow kept", func(s *sample) {
		op, axes := pick(s, "Conv", "ConvTranspose", "Gemm"), []int64{1, 1}
		var attributes []*onnx.AttributeProto
		if op == "Gemm" {
			axes, attributes = nil, append(attributes, attr("beta", pick[float32](s, 1, 0.5)))
		}
		channels := []int64{1, 2}
		if op == "Conv" {
			channels = []int64{2, 1}
		}
		x := pick[float32](s, 0, 200)
		s.Opset("", pick[int64](s, 9, 17)).Init("w", tensor.Of([]float32{1e37, 1e37}, append(channels, axes...)...))
		s.feed("x", tensor.Of([]float32{x}, append([]int64{1, 1}, axes...)...))
		s.feed("mask", tensor.Of([]float32{1, -math.MaxFloat32}, 2))
		s.Node(op, "x w mask", "a", attributes...).Node(pick(s, "Relu", "Sigmoid"), "a", "y")
		s.result(tensor.TypeFloat32, "y")
		if x > 0 {
			s.want = tensor.Map{"y": s.random(tensor.TypeFloat32, math.NaN(), 0, append([]int64{1, 2}, axes...)...)}
		}
	})
}

func TestADenseLayerThatMakesAMaskKeepsItsOwnOverflow(t *testing.T) {
	for dt, least := range map[tensor.DataType]float64{tensor.TypeFloat16: -65504, tensor.TypeFloat32: -math.MaxFloat32} {
		checkRewrite(t, line8, "overflow kept", func(s *sample) {
			if dt == tensor.TypeFloat16 {
				s.tolerance = 1e-3
			}
			x := pick[float64](s, 0, 1, 2, 200) // The second gives the least float, and the third -Inf.
			s.Opset("", pick[int64](s, 9, 17)).Init("least", s.of(dt, []float64{least, 0.01, 1e-4}, 1, 3)).Init("bias", s.of(dt, []float64{1, 2, 3}, 3))
			s.feed("x", s.of(dt, []float64{x}, 1, 1))
			addNodes(s.Graph, pick(s, "MatMul x least a", "Gemm x least bias a")+"; Softmax a y")
			s.result(dt, "y")
			if x == 200 {
				s.want = tensor.Map{"y": s.random(dt, math.NaN(), 0, 1, 3)}
			}
		})
	}
}

func TestAMaskInComputedWeightsIsNoOverflow(t *testing.T) {
	checkRewrite(t, line8, "overflow kept", func(s *sample) {
		rows := pick[int64](s, 1, 1<<18) // Weights of the second size are too large to fold.
		weights, x := make([]float64, 2*rows), make([]float64, rows)
		x[0] = pick[float64](s, 1, -1)
		weights[0] = -65504 * x[0]
		s.tolerance = 1e-3
		s.feed("x", s.of(tensor.TypeFloat16, x, 1, rows))
		s.Init("v", s.of(tensor.TypeFloat16, weights, 2, rows)).Init("u", s.of(tensor.TypeFloat16, weights, rows, 2, 1))
		addNodes(s.Graph, pick(s, "Transpose v m", "Flatten u m", "Flatten u f; Neg f g; Neg g m")+"; MatMul x m a; Softmax a y")
		s.result(tensor.TypeFloat16, "y")
	})
}

func TestAMaskOfADynamicShapeIsNoOverflow(t *testing.T) {
	checkRewrite(t, line8, "overflow kept", func(s *sample) {
		s.tolerance = 1e-2
		s.feed("x", s.random(tensor.TypeFloat16, -1, 1, s.between(1, 8), 8), 0)
		s.Init("v", s.random(tensor.TypeFloat16, -1, 1, 8, 8)).Init("least", s.of(tensor.TypeFloat16, []float64{-65504})).Init("diagonal", tensor.Of([]int64{1}))
		s.Node("Shape", "x", "size").Node("Expand", "least size", "full").Node("Trilu", "full diagonal", "causal", attr("upper", 1))
		s.Node("Gemm", "x v causal", "a").Node("Softmax", "a", "y")
		s.result(tensor.TypeFloat16, "y")
	})
}

func TestASmallFloat16LayerIsWidenedWhereItsWeightsFold(t *testing.T) {
	checkRewrite(t, line8, "small float16 layer", func(s *sample) {
		s.tolerance = 1e-2
		s.feed("x", s.random(tensor.TypeFloat16, 0, 1, 1, 2), 0)
		s.Init("v", s.random(tensor.TypeFloat16, -1, 1, 2, 2)).Init("least", s.of(tensor.TypeFloat16, []float64{-65504, 1, 0, 1}, 2, 2))
		// The rewrite for overflow scales the weights that make a mask.
		addNodes(s.Graph, pick(s, "Transpose v u; MatMul x u a", "MatMul x least a")+"; Softmax a y")
		s.result(tensor.TypeFloat16, "y")
	})
}

func TestAFiniteMaskIsNotTakenForAnInfinity(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", tensor.Of([]float32{1, 0}, 1, 2), 0)
		s.feed("mask", tensor.Of([]float32{0, -1e30}, 1, 2), 0)
		s.Init("far", tensor.Of([]float32{-1e30}))
		addNodes(s.Graph, "Add x mask m;"+pick(s, "Max m m a", "Greater m zero c; Where c x far a")+layerAndRelu)
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		require.False(s.t, s.failsACheck(s.run(lower.Guard(m, line8).Model)))
	})
}

func TestAFusedLayerTakesNoInputThatItOverflowsOn(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2, 1).Init("w", tensor.Of([]float32{8, -8}, 1, 2, 1)).Output("y", tensor.TypeFloat32, nil)
	checks, err := lower.FloatChecks(g.Node("com.microsoft.FusedConv", "x w", "y", attr("activation", "Relu")).Model(), line8)
	require.NoError(t, err)
	require.Len(t, checks, 1)
	assert.Equal(t, program.NonFinite, checks[0].Refused)
	assert.Positive(t, checks[0].Limit)
}

func TestAFusedLayerKeepsTheNaNOfAnOverflowWithoutACheck(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", s.floats(1, 2), 0)
		addNodes(s.Graph, "Sinh x t") // It has no bound.
		s.contrib("FusedGemm", "y", []string{"t", "w"}, attr("activation", "Relu"))
	}, func(s *sample, _ *onnx.Model, counts map[string]int) {
		require.Equal(s.t, map[string]int{"fused activation": 1, "NaN kept": 1, "overflow kept": 1}, counts)
	})
}
