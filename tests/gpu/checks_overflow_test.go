package gpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

func TestChecksFindAnInputThatWouldOverflow(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		s := partitionOpen(t, g, layerAndRelu(rowsOfTwo(1), "x").File(t), "fallback=0")
		assert.Empty(t, s.Report().Lowered)
		for way, run := range checksRunners(t, s) {
			assert.Equal(t, []float64{0x1p80, 0x1p80}, harness.Floats(t, harness.Must(run(row(0x1p80, 0)))(t)), way)
			for _, x := range []float32{3e38, -3e38} {
				_, err := run(row(x, x))
				assert.ErrorIs(t, err, trt.ErrInput, way)
				assert.ErrorContains(t, err, `"x" holds an infinity or a magnitude of`, way)
			}
		}
	})
}

// floatsOf makes a tensor of any float type from its values.
func floatsOf(t *testing.T, dt tensor.DataType, values []float32, shape ...int64) tensor.Tensor {
	x := tensor.Zeros(dt, shape...)
	require.NoError(t, tensor.Convert(x, tensor.Of(values, shape...)))
	return x
}

// overflowing gives "b" by two convolutions of a picture with two channels. A pixel of (200, 0) becomes (+Inf, -Inf), and then NaN in both channels.
func overflowing(t *testing.T, dt tensor.DataType, gain float32) (g *onnxtest.Graph, ordinary, large tensor.Map) {
	of := func(values []float32, shape ...int64) tensor.Tensor { return floatsOf(t, dt, values, shape...) }
	g = onnxtest.New().Input("x", dt, 1, 2, 1, 2).Init("large", of([]float32{gain, 0, -gain, gain}, 2, 2, 1, 1)).Init("w", of([]float32{1, 1, 1, 0.5}, 2, 2, 1, 1))
	g.Node("Conv", "x large", "a").Node("Conv", "a w", "b")
	return g, tensor.Map{"x": of([]float32{1, -1, 0, 0}, 1, 2, 1, 2)}, tensor.Map{"x": of([]float32{200, 0, 0, 0}, 1, 2, 1, 2)}
}

func TestChecksFindAnOverflowInTheGraph(t *testing.T) {
	harness.RealOnly(t)
	cases := map[string]exactCase{}
	for dt, gain := range map[tensor.DataType]float32{tensor.TypeFloat32: 0x1p123, tensor.TypeFloat16: 1024} {
		g, ordinary, large := overflowing(t, dt, gain)
		path := g.Node("Relu", "b", "y").Output("y", dt, nil).File(t)
		partitionEach(t, func(t *testing.T, g *harness.Target) {
			s := partitionOpen(t, g, path, "fallback=0")
			assert.Equal(t, []float64{0, 0, float64(gain) / 2, 0}, harness.Floats(t, harness.Must(s.Run(t.Context(), ordinary))(t)["y"]), dt)
			y := harness.Floats(t, harness.Must(s.Run(t.Context(), large))(t)["y"])
			// Float16 gives the second if the first layer's result stays in float32.
			assert.Contains(t, []string{"[NaN 0 NaN 0]", "[0 0 NaN 0]"}, fmt.Sprint(y), dt)
		})

		g, _, _ = overflowing(t, dt, gain)
		if dt == tensor.TypeFloat16 {
			g.Node("MaxPool", "b", "y", onnxtest.Attr("kernel_shape", []int64{1, 2}))
		} else { // In float32 a MaxPool keeps the NaN.
			g.Node("GlobalMaxPool", "b", "y")
		}
		cases["a pool of "+dt.String()] = exactCase{graph: g.Output("y", dt, nil), right: ordinary, fail: large, text: "finds a NaN"}
		g, _, _ = overflowing(t, dt, gain)
		g.Node("ArgMax", "b", "y", onnxtest.Attr("axis", 1)).Output("y", tensor.TypeInt64, nil)
		cases["ArgMax of "+dt.String()] = exactCase{graph: g, right: ordinary, fail: large, text: "finds a NaN"}
	}
	x := func(a, b float32) tensor.Map { return tensor.Map{"x": row(a, b)} }
	const inGraph = `computed from "x"`
	cases["TopK of a root"] = exactCase{
		graph: rowsOfTwo(1).Init("k", int64s(1)).Node("Sqrt", "x", "a").Node("TopK", "a k", "y i").Output("y", tensor.TypeFloat32, nil).Output("i", tensor.TypeInt64, nil),
		right: x(4, 9), fail: x(4, -1), text: inGraph,
	}
	cases["a huge power"] = exactCase{graph: layerAndRelu(rowsOfTwo(1).Node("Exp", "x", "a"), "a"), right: x(0, 0), fail: x(88.5, 88.5), text: inGraph}
	cases["a logarithm of an underflow"] = exactCase{
		graph: layerAndRelu(rowsOfTwo(1).Node("Sigmoid", "x", "p").Node("Log", "p", "a"), "a"), right: x(0, 0), fail: x(-200, -200), text: inGraph,
	}
	runExactCases(t, 1e-6, cases)
}

func TestAMaskInALayerIsNoOverflow(t *testing.T) {
	harness.RealOnly(t)
	const least = -math.MaxFloat32
	for name, c := range map[string]struct {
		op      string
		weights tensor.Tensor
		mask    float32
	}{
		"Conv":          {"Conv", tensor.Of([]float32{1e37, 1e37}, 2, 1, 1, 1), least},
		"ConvTranspose": {"ConvTranspose", tensor.Of([]float32{1e37, 1e37}, 1, 2, 1, 1), least},
		"Gemm":          {"Gemm", tensor.Of([]float32{1e37, 1e37}, 1, 2), least},
		"in weights":    {"Gemm", tensor.Of([]float32{1e37, least}, 1, 2), 0},
	} {
		shape := slices.Repeat([]int64{1}, len(c.weights.Shape()))
		graph := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Init("shape", int64s(shape...)).Init("w", c.weights).Init("mask", tensor.Of([]float32{1, c.mask}, 2))
		path := graph.Node("Reshape", "x shape", "a").Node(c.op, "a w mask", "b").Node("Sigmoid", "b", "y").Output("y", tensor.TypeFloat32, nil).File(t)
		partitionEach(t, func(t *testing.T, g *harness.Target) {
			s := partitionOpen(t, g, path, "fallback=0")
			y := func(x float32) string {
				return fmt.Sprint(harness.Floats(t, harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{x}, 1)}))(t)["y"]))
			}
			assert.Equal(t, "[1 0]", y(1), name)
			assert.Equal(t, "[NaN NaN]", y(-1000), name)
		})
	}
}

func TestASmallFloat16LayerKeepsItsOverflow(t *testing.T) {
	harness.RealOnly(t)
	const f16 = tensor.TypeFloat16
	dense := func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("MatMul", "x w", "a") }
	for name, graph := range map[string]*onnxtest.Graph{
		"weights that make a mask": dense(onnxtest.New().Init("w", floatsOf(t, f16, []float32{8192, -65504}, 1, 2))),
		"transposed weights":       dense(onnxtest.New().Init("v", floatsOf(t, f16, []float32{8192, -8192}, 2, 1)).Node("Transpose", "v", "w")),
		"a Conv with cast weights": onnxtest.New().Init("v", tensor.Of([]float32{8192, -8192}, 2, 1, 1, 1)).Node("Cast", "v", "w", onnxtest.Attr("to", int64(f16))).
			Init("shape", int64s(-1, 1, 1, 1)).Node("Reshape", "x shape", "pixel").Node("Conv", "pixel w", "a"),
		"a mask of a dynamic shape": onnxtest.New().Init("w", floatsOf(t, f16, []float32{8192, -8192}, 1, 2)).Init("mask", floatsOf(t, f16, []float32{0, -65504}, 1, 2)).
			Node("Shape", "x", "size").Node("Expand", "mask size", "rows").Node("Neg", "rows", "far").Node("Neg", "far", "bias").Node("Gemm", "x w bias", "a"),
	} {
		path := graph.Input("x", f16, "batch", 1).Node("Sigmoid", "a", "y").Output("y", f16, nil).File(t)
		partitionEach(t, func(t *testing.T, g *harness.Target) {
			s := partitionOpen(t, g, path, "fallback=0")
			for x, want := range map[float32]string{1: "[1 0]", 200: "[NaN NaN]", -200: "[NaN NaN]"} {
				y := harness.Must(s.Run(t.Context(), tensor.Map{"x": floatsOf(t, f16, []float32{x}, 1, 1)}))(t)["y"]
				assert.Equal(t, want, fmt.Sprint(harness.Floats(t, y)), name)
			}
		})
	}
}

// Each of 18 layers multiplies a pixel of alternating signs by 256, although its weights are only 1 and -1. A pixel of ones gives 0.
func TestAnOverflowInADeepNetworkReachesTheOutput(t *testing.T) {
	harness.RealOnly(t)
	const channels, side = 256, 4
	aligned, signs := make([]float32, channels*channels), make([]float32, channels*side*side)
	for i := range aligned {
		aligned[i] = float32(1 - (i/channels+i)%2*2)
	}
	for i := range signs {
		signs[i] = float32(1 - i/(side*side)%2*2)
	}
	filled := func(value float32, shape ...int64) tensor.Tensor {
		return tensor.Of(slices.Repeat([]float32{value}, int(tensor.Shape(shape).Len())), shape...)
	}
	graph := onnxtest.New().Input("x", tensor.TypeFloat32, 1, channels, side, side).Init("aligned", tensor.Of(aligned, channels, channels, 1, 1)).
		Init("mean", filled(1./channels, channels, channels, 1, 1)).Init("bias", filled(0.5, channels)).Init("depthwise", filled(1, channels, 1, 3, 3)).
		Init("dense", filled(1./channels, channels, channels)).Init("zero", filled(0)).Init("six", filled(6))
	last := "x"
	for range 18 {
		graph.Node("Conv", last+" aligned", last+"x")
		last += "x"
	}
	pads := onnxtest.Attr("pads", []int64{1, 1, 1, 1})
	graph.Node("Conv", last+" mean bias", "a").Node("Relu", "a", "relu").
		Node("Conv", "relu mean bias", "b").Node("Add", "b relu", "c").Node("Relu", "c", "residual").
		Node("Conv", "residual mean bias", "d").Node("Clip", "d zero six", "clip").
		Node("MaxPool", "clip", "pool", onnxtest.Attr("kernel_shape", []int64{3, 3}), pads).
		Node("Conv", "pool depthwise bias", "e", onnxtest.Attr("group", channels), pads).Node("Relu", "e", "grouped").
		Node("Conv", "grouped mean", "f").Node("HardSigmoid", "f", "hard", onnxtest.Attr("alpha", float32(0.01))).
		Node("Conv", "hard mean", "g").Node("Sigmoid", "g", "sigmoid").
		Node("GlobalAveragePool", "sigmoid", "h").Node("Flatten", "h", "i").Node("MatMul", "i dense", "j").Node("Tanh", "j", "y")
	path := graph.Output("y", tensor.TypeFloat32, nil).File(t)
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for _, level := range []string{"0", "2"} {
			s := partitionOpen(t, g, path, "fallback=0", "trt_builder_optimization_level="+level)
			partitionCompare(t, s, path, tensor.Map{"x": filled(1, 1, channels, side, side)}, 1e-3)
			y := harness.Floats(t, harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of(signs, 1, channels, side, side)}))(t)["y"])
			assert.False(t, slices.ContainsFunc(y, func(x float64) bool { return !math.IsNaN(x) }), "at level %s: %v", level, y[:4])
		}
	})
}

func TestChecksCoverTheKernelsThatClamp(t *testing.T) {
	harness.RealOnly(t)
	filled := func(dt tensor.DataType, value float32, shape ...int64) tensor.Tensor {
		return floatsOf(t, dt, slices.Repeat([]float32{value}, int(tensor.Shape(shape).Len())), shape...)
	}
	layers := map[string]func(g *onnxtest.Graph, dt tensor.DataType) *onnxtest.Graph{
		"depthwise": func(g *onnxtest.Graph, dt tensor.DataType) *onnxtest.Graph {
			return g.Init("w", filled(dt, 4, 2, 1, 3, 3)).Node("Conv", "a w", "b", onnxtest.Attr("group", 2))
		},
		"transposed": func(g *onnxtest.Graph, dt tensor.DataType) *onnxtest.Graph {
			return g.Init("w", filled(dt, 4, 2, 2, 2, 2)).Node("ConvTranspose", "a w", "b", onnxtest.Attr("strides", []int{2, 2}))
		},
		"small": func(g *onnxtest.Graph, dt tensor.DataType) *onnxtest.Graph {
			return g.Init("w", filled(dt, 4, 2, 2, 1, 1)).Node("Conv", "a w", "b")
		},
	}
	graph := func(first, layer string, dt tensor.DataType) *onnxtest.Graph {
		return layers[layer](onnxtest.New().Input("x", dt, 3, 2, 4, 4).Node(first, "x", "a"), dt).Node("Sigmoid", "b", "y").Output("y", dt, nil)
	}
	x := func(dt tensor.DataType, value float32) tensor.Map {
		return tensor.Map{"x": filled(dt, value, 3, 2, 4, 4)}
	}
	const f16, f32 = tensor.TypeFloat16, tensor.TypeFloat32
	runExactCases(t, 1e-3, map[string]exactCase{
		"a NaN in an input":   {graph: graph("Neg", "depthwise", f32), right: x(f32, 0.01), fail: x(f32, nan32), text: `"x" holds a NaN`},
		"a NaN from a root":   {graph: graph("Sqrt", "transposed", f32), right: x(f32, 0.01), fail: x(f32, -1), text: `computed from "x"`},
		"a NaN before a Conv": {graph: graph("Sqrt", "small", f32), right: x(f32, 0.01), fail: x(f32, -1), text: `computed from "x"`},
	})
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for _, layer := range []string{"depthwise", "transposed", "small"} {
			s := partitionOpen(t, g, graph("Sqrt", layer, f16).File(t), "fallback=0")
			assert.InDelta(t, 0.5, harness.Floats(t, harness.Must(s.Run(t.Context(), x(f16, 0)))(t)["y"])[0], 1e-3, layer)
			assert.True(t, math.IsNaN(harness.Floats(t, harness.Must(s.Run(t.Context(), x(f16, -1)))(t)["y"])[0]), layer)
		}
		s := partitionOpen(t, g, graph("Neg", "small", f16).File(t), "fallback=0")
		y := harness.Floats(t, harness.Must(s.Run(t.Context(), x(f16, 60000)))(t)["y"])
		assert.Contains(t, []string{"NaN", "0"}, fmt.Sprint(y[0]), "an overflow downwards")
	})
}
