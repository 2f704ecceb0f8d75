package gpu_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

// fromXToY starts a model whose input "x" is like the given tensor, and whose output "y" has its type.
func fromXToY(x tensor.Tensor) *onnxtest.Graph {
	return onnxtest.New().Input("x", x.DataType(), x.Shape()).Output("y", x.DataType(), nil)
}

func TestLoweredArithmeticIsExact(t *testing.T) {
	harness.RealOnly(t)
	attr, inf, turn := onnxtest.Attr, float32(math.Inf(1)), float32(2*math.Pi)
	phases, masked := tensor.Of([]float32{5e7, -3e30, 7}, 3), tensor.Of([]float32{-inf, 1, -inf, 2}, 2, 2)
	hashes, logits := tensor.Of([]int32{18542495, math.MaxInt32, -18542495}, 3), tensor.Of([]float32{200, 0}, 2)
	var remainders []float64
	for _, x := range harness.Floats(t, phases) {
		remainders = append(remainders, math.Mod(x, float64(turn)))
	}
	fmod := fromXToY(phases).Init("turn", tensor.Of([]float32{turn})).Node("Mod", "x turn", "y", attr("fmod", 1))
	cycles, periods := tensor.Of([]float32{5e7, -1e8, 7, 3e8}, 2, 2), []float32{turn, 0.3}
	several := fromXToY(cycles).Init("periods", tensor.Of(periods, 2)).Node("Mod", "x periods", "y", attr("fmod", 1))
	var cycleRemainders []float64
	for i, x := range harness.Floats(t, cycles) {
		cycleRemainders = append(cycleRemainders, math.Mod(x, float64(periods[i%2])))
	}
	cases := map[string]struct {
		graph   *onnxtest.Graph
		x       tensor.Tensor
		want    []float64
		options []string
	}{
		"Mod of floats":         {fmod, phases, remainders, nil},
		"Mod of floats in FP16": {fmod, phases, remainders, []string{"trt_fp16_enable=1"}},
		"Mod by several":        {several, cycles, cycleRemainders, nil},
		"Mod of integers":       {fromXToY(hashes).Init("n", tensor.Of([]int32{32})).Node("Mod", "x n", "y"), hashes, []float64{31, 31, 1}, nil},
		"LogSoftmax":            {fromXToY(logits).Node("LogSoftmax", "x", "y"), logits, []float64{0, -200}, nil},
		"Trilu":                 {fromXToY(masked).Node("Trilu", "x", "y"), masked, []float64{math.Inf(-1), 1, 0, 2}, nil},
		"CumSum": {
			fromXToY(masked).Init("axis", tensor.Of([]int64{0})).Node("CumSum", "x axis", "y"), masked, []float64{math.Inf(-1), 1, math.Inf(-1), 3}, nil,
		},
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				s := harness.Open(session.OpenBytes(t.Context(), c.graph.Bytes(), partitionOptions(t, g, append(c.options, "fallback=0")...)))(t)
				assert.Equal(t, c.want, harness.Floats(t, harness.Must(s.Run(t.Context(), tensor.Map{"x": c.x}))(t)["y"]))
			})
		}
	})
}

func TestSpecialFloatsAreExact(t *testing.T) {
	harness.RealOnly(t)
	attr, inf, nan, f32 := onnxtest.Attr, math.Inf(1), math.NaN(), tensor.TypeFloat32
	to := func(dt tensor.DataType) *onnx.AttributeProto { return attr("to", int64(dt)) }
	cases := map[string]struct {
		add     func(g *onnxtest.Graph)
		x, want []float64 // x is a row
	}{
		"a mask of -Inf": {
			func(g *onnxtest.Graph) { g.Node("Greater", "x zero", "keep").Node("Where", "keep x masked", "y") },
			[]float64{1, -1}, []float64{1, -inf},
		},
		"a comparison with -Inf": {
			func(g *onnxtest.Graph) { g.Node("Equal", "x masked", "a").Node("Cast", "a", "y", to(f32)) },
			[]float64{-inf, -1e38}, []float64{1, 0},
		},
		"a gathered infinity": {
			func(g *onnxtest.Graph) {
				g.Init("table", tensor.Of([]float32{float32(-inf)}, 1)).Node("Cast", "x", "i", to(tensor.TypeInt32)).Node("Gather", "table i", "y")
			},
			[]float64{0, 0}, []float64{-inf, -inf},
		},
		"casts to float16 and back": {
			func(g *onnxtest.Graph) {
				g.Node("Cast", "x", "a", to(tensor.TypeFloat16)).Node("Cast", "a", "y", to(f32))
			},
			[]float64{2049, 2051, 65520, 2e-8}, []float64{2048, 2052, inf, 0},
		},
		"the sine of a product": {
			func(g *onnxtest.Graph) { g.Node("MatMul", "one x", "a").Node("Sin", "a", "y") },
			[]float64{1000003, -0x1p30}, []float64{math.Sin(1000003), math.Sin(-0x1p30)},
		},
		"the cosine of an input": {func(g *onnxtest.Graph) { g.Node("Cos", "x", "y") }, []float64{0x1p30}, []float64{math.Cos(0x1p30)}},
		"NaN in Relu and Clip": {
			func(g *onnxtest.Graph) { g.Node("Relu", "x", "a").Node("Clip", "a zero six", "y") },
			[]float64{nan, -1, 7}, []float64{nan, 0, 6},
		},
		"NaN in ReduceMax": {func(g *onnxtest.Graph) { g.Node("ReduceMax", "x", "y") }, []float64{1, nan}, []float64{nan}},
		"ArgMax of a Softmax of nothing": {
			func(g *onnxtest.Graph) {
				g.Node("Softmax", "x", "a").Node("ArgMax", "a", "i", attr("axis", int64(1))).Node("Cast", "i", "y", to(f32))
			},
			[]float64{-inf, -inf}, []float64{0},
		},
		"a subnormal epsilon": {
			func(g *onnxtest.Graph) { g.Node("Add", "x epsilon", "a").Node("Log", "a", "y") },
			[]float64{0, 1}, []float64{math.Log(0x1p-140), 0},
		},
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				x := tensor.Zeros(f32, 1, int64(len(c.x)))
				require.NoError(t, tensor.Convert(x, tensor.Of(c.x, x.Shape()...)))
				graph := fromXToY(x).Init("one", tensor.Of([]float32{1}, 1, 1)).Init("masked", tensor.Of([]float32{float32(-inf)})).
					Init("zero", tensor.Of([]float32{0})).Init("six", tensor.Of([]float32{6})).Init("epsilon", tensor.Of([]float32{0x1p-140}))
				c.add(graph)
				same := func(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) || math.Abs(a-b) < 1e-4 }
				levels := []string{"0"}
				if strings.Contains(name, "sine") { // A higher level could reorder the terms that reduce an angle.
					levels = append(levels, "3")
				}
				for _, level := range levels {
					options := partitionOptions(t, g, "fallback=0", "trt_builder_optimization_level="+level)
					s := harness.Open(session.OpenBytes(t.Context(), graph.Bytes(), options))(t)
					got := harness.Floats(t, harness.Must(s.Run(t.Context(), tensor.Map{"x": x}))(t)["y"])
					assert.True(t, slices.EqualFunc(got, c.want, same), "level %s: got %v, want %v", level, got, c.want)
				}
			})
		}
	})
}

func TestAnAngleBeyondTheLimit(t *testing.T) {
	harness.RealOnly(t)
	in := tensor.Map{"x": tensor.Of([]float32{1, 0x1p100}, 2)}
	model := fromXToY(in["x"]).Node("Sin", "x", "y").Bytes()
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		s := harness.Open(session.OpenBytes(t.Context(), model, partitionOptions(t, g)))(t)
		assert.InDeltaSlice(t, []float64{math.Sin(1), math.Sin(0x1p100)}, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]), 1e-4)
	})
}

func TestSuppressionOfManyBoxes(t *testing.T) {
	harness.RealOnly(t)
	// All boxes are the same but the last, which has the lowest score, a negative one.
	const count = 5100
	boxes, scores := slices.Repeat([]float32{0, 0, 1, 1}, count), make([]float32, count)
	copy(boxes[4*(count-1):], []float32{5, 5, 6, 6})
	for i := range scores {
		scores[i] = float32(10 - i)
	}
	model := onnxtest.New().Input("boxes", tensor.TypeFloat32, 1, "N", 4).Input("scores", tensor.TypeFloat32, 1, 1, "N").
		Init("limit", tensor.Of([]int64{10}, 1)).Init("overlap", tensor.Of([]float32{0.5}, 1)).
		Node("NonMaxSuppression", "boxes scores limit overlap", "y").Output("y", tensor.TypeInt64, nil).Bytes()
	last := func(n int64) tensor.Map {
		return tensor.Map{"boxes": tensor.Of(boxes[4*(count-n):], 1, n, 4), "scores": tensor.Of(scores[count-n:], 1, 1, n)}
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		if g.Lib.Version().Line == abi.LineRTX {
			t.Skip("RTX has no NMS")
		}
		const profile = "profile_axes=N:1..5100"
		s := harness.Open(session.OpenBytes(t.Context(), model, partitionOptions(t, g, "fallback=0", profile)))(t)
		assert.Equal(t, []float64{0, 0, 0, 0, 0, 4999}, harness.Floats(t, harness.Must(s.Run(t.Context(), last(5000)))(t)["y"]))
		_, err := s.Run(t.Context(), last(count))
		require.ErrorIs(t, err, trt.ErrInput)
		assert.ErrorContains(t, err, "5000 boxes")

		s = harness.Open(session.OpenBytes(t.Context(), model, partitionOptions(t, g, profile)))(t)
		assert.Equal(t, []float64{0, 0, 0, 0, 0, count - 1}, harness.Floats(t, harness.Must(s.Run(t.Context(), last(count)))(t)["y"]))
	})
}
