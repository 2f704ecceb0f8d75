package precision_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
)

func runAll(t *testing.T, m *onnx.Model, in tensor.Map) tensor.Map {
	t.Helper()
	orttest.Require(t)
	s, err := ort.NewSession(t.Context(), m)
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	out, err := s.Run(t.Context(), in)
	require.NoError(t, err)
	return out
}

func floats(t *testing.T, x tensor.Tensor) []float32 {
	t.Helper()
	data, err := tensor.Data[float32](x)
	require.NoError(t, err)
	return data
}

func run(t *testing.T, m *onnx.Model, in tensor.Map) []float32 {
	t.Helper()
	return floats(t, runAll(t, m, in)["y"])
}

// distance is the largest difference, relative to the largest wanted magnitude.
func distance(want, got []float32) float64 {
	if len(want) != len(got) {
		return math.Inf(1)
	}
	var diff, peak float64
	for i := range want {
		diff, peak = max(diff, math.Abs(float64(want[i]-got[i]))), max(peak, math.Abs(float64(want[i])))
	}
	return diff / peak
}

// emulate returns an FP32 model that rounds each 16-bit value of the main graph
// as a GPU would. ONNX Runtime's CPU kernels would instead skip the rounding
// between nodes, which hides overflow, and have no BF16.
func emulate(t *testing.T, m *onnx.Model) *onnx.Model {
	t.Helper()
	index := m.IndexTypes()
	is16 := func(dt tensor.DataType) bool { return dt == tensor.TypeFloat16 || dt == tensor.TypeBFloat16 }
	m = m.Clone()
	for _, w := range m.AllTensors() {
		if info := w.Info(); is16(info.DataType) {
			narrow, err := w.Tensor()
			require.NoError(t, err)
			wide := tensor.Zeros(f32, info.Shape...)
			require.NoError(t, tensor.Convert(wide, narrow))
			w.DataType, w.RawData = new(int32(f32)), wide.Bytes()
		}
	}
	for n := range m.Graph.AllNodes() {
		if n.GetOpType() == "Cast" && is16(tensor.DataType(n.AttrInt("to", 0))) {
			n.SetAttr(onnx.IntAttr("to", int64(f32)))
		}
	}
	var nodes []*onnx.NodeProto
	add := func(op, out string, in []string, attrs ...*onnx.AttributeProto) {
		nodes = append(nodes, onnx.NewNode(op, "emulate "+out, in, []string{out}, attrs...))
	}
	for _, n := range m.Graph.Node {
		nodes = append(nodes, n)
		for i, name := range n.Output {
			v := index.Lookup(name)
			if v == nil || !is16(v.Type.DataType()) || n.GetOpType() == "Constant" {
				continue
			}
			n.Output[i] = name + " exact"
			add("Cast", name+" narrow", n.Output[i:i+1], onnx.IntAttr("to", int64(v.Type.Elem)))
			// Without a node between them the two Casts would cancel.
			add("Concat", name+" fenced", []string{name + " flat"}, onnx.IntAttr("axis", 0))
			add("Flatten", name+" flat", []string{name + " narrow"}, onnx.IntAttr("axis", 0))
			add("Shape", name+" shape", n.Output[i:i+1])
			add("Cast", name+" wide", []string{name + " fenced"}, onnx.IntAttr("to", int64(f32)))
			add("Reshape", name, []string{name + " wide", name + " shape"})
		}
	}
	m.Graph.Node = nodes
	require.NoError(t, m.Graph.Sort())
	return m
}

// unfused keeps ONNX Runtime from its integer kernels, which saturate on x86
// processors without VNNI, by negating each dequantized value twice.
func unfused(m *onnx.Model) *onnx.Model {
	m = m.Clone()
	var nodes []*onnx.NodeProto
	for _, n := range m.Graph.Node {
		nodes = append(nodes, n)
		if name := n.Output[0]; n.GetOpType() == "DequantizeLinear" {
			n.Output[0] = name + " plain"
			nodes = append(nodes,
				onnx.NewNode("Neg", "", n.Output, []string{name + " negated"}),
				onnx.NewNode("Neg", "", []string{name + " negated"}, []string{name}))
		}
	}
	m.Graph.Node = nodes
	return m
}

func calibrate(t *testing.T, m *onnx.Model, in tensor.Map) map[string]float32 {
	t.Helper()
	names, err := precision.Activations(m)
	require.NoError(t, err)
	probe, outputs, err := precision.ExposeMaxAbs(m, names)
	require.NoError(t, err)
	out, ranges := runAll(t, probe, in), map[string]float32{}
	for i, name := range names {
		ranges[name] = floats(t, out[outputs[i]])[0]
	}
	return ranges
}

func TestRewritesAgreeWithTheOriginal(t *testing.T) {
	for _, c := range precisiontest.Cases() {
		t.Run(c.Name, func(t *testing.T) {
			m := c.Graph.Model()
			want := run(t, m, c.Inputs)
			near := func(what string, got *onnx.Model, tolerance float64) {
				d := distance(want, run(t, got, c.Inputs))
				assert.True(t, d > 0 && d < tolerance, "%s: the distance %g should be above 0 and below %g", what, d, tolerance)
			}
			half, _ := apply(t, m, fp16)
			assert.Less(t, distance(want, run(t, half, c.Inputs)), 3e-3)
			pinned, _ := apply(t, m, precision.Options{Precision: precision.FP16, LayerNormFP32: true})
			assert.Less(t, distance(want, run(t, pinned, c.Inputs)), 3e-3)
			near("fp16", emulate(t, half), 3e-3)
			if m.Opset("") >= 13 {
				brain, _ := apply(t, m, precision.Options{Precision: precision.BF16})
				near("bf16", emulate(t, brain), 3e-2)
			}
			if c.INT8 {
				ranges := calibrate(t, m, c.Inputs)
				for _, p := range []precision.Precision{precision.FP32, precision.FP16} {
					quantized, _ := apply(t, m, precision.Options{Ranges: ranges, Precision: p})
					near("int8 with "+p.String(), unfused(quantized), 5e-2)
				}
			}
		})
	}
}

// This holds the other tests to account: they mean nothing if emulate hides overflow.
func TestEmulationOverflows(t *testing.T) {
	m, _ := apply(t, onnxtest.New().Input("x", f32, 1).Init("k", scalar(300)).
		Node("Mul", "x k", "a").Node("Div", "a k", "y").Output("y", f32, 1).Model(), fp16)
	in := tensor.Map{"x": tensor.Of([]float32{300}, 1)}
	assert.True(t, math.IsInf(float64(run(t, emulate(t, m), in)[0]), 1))
}

func TestBF16KeepsLargeValues(t *testing.T) {
	m, _ := apply(t, onnxtest.New().Input("x", f32, 1).Init("k", scalar(512)).
		Node("Mul", "x k", "y").Output("y", f32, 1).Model(), precision.Options{Precision: precision.BF16})
	assert.Equal(t, []float32{1 << 18}, run(t, emulate(t, m), tensor.Map{"x": tensor.Of([]float32{512}, 1)}))
}

func TestFullyMaskedRowIsFinite(t *testing.T) {
	c := precisiontest.Attention(-math.MaxFloat32)
	c.Inputs["mask"] = tensor.Zeros(tensor.TypeInt32, 2, 1, 4)
	for _, p := range []precision.Precision{precision.FP16, precision.BF16} {
		m, _ := apply(t, c.Graph.Model(), precision.Options{Precision: p})
		assert.Less(t, distance(run(t, c.Graph.Model(), c.Inputs), run(t, emulate(t, m), c.Inputs)), 1e-2)
	}
}

func TestHazardsStayRight(t *testing.T) {
	start := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", f32, 2, 40000).Output("y", f32, nil).
			Init("huge", scalar(1e7)).Init("tiny", scalar(1e-12)).Init("two", scalar(2)).Init("k", scalar(300)).
			Init("one", tensor.Of([]int64{1}, 1)).Node("Relu", "x", "h")
	}
	toFloat, toInt, last := attr("to", 1), attr("to", 7), attr("axes", []int{-1})
	size := func() *onnxtest.Graph { return start().Node("Size", "h", "n").Node("Cast", "n", "count", toFloat) }
	count := onnxtest.New().Input("i", tensor.TypeInt64).Input("go", tensor.TypeBool).Input("n", f32).
		Node("Add", "n two", "next").Node("Identity", "go", "again").Output("again", tensor.TypeBool).Output("next", f32)
	for name, g := range map[string]*onnxtest.Graph{
		"scaled up and down": start().Node("Mul", "h huge", "a").Node("Add", "a h", "b").Node("Div", "b huge", "y"),
		"scaled down and up": start().Node("Mul", "h tiny", "a").Node("Relu", "a", "b").Node("Div", "b tiny", "y"),
		"computed constant":  start().Node("Mul", "k k", "a").Node("Div", "h a", "b").Node("Mul", "b a", "y"),
		"guarded division":   start().Node("Add", "h tiny", "a").Node("Transpose", "a", "b").Node("Transpose", "b", "c").Node("Div", "h c", "y"),
		"unit length": start().Node("ReduceL2", "h", "a", attr("axes", []int{0})).Node("Clip", "a tiny", "b").
			Node("Div", "h b", "y"),
		"layer norm of an input": start().Init("gamma", precisiontest.Random(2, 1, 40000)).
			Node("ReduceMean", "x", "m", last).Node("Sub", "x m", "d").Node("Pow", "d two", "sq").Node("ReduceMean", "sq", "v", last).
			Node("Add", "v tiny", "e").Node("Sqrt", "e", "sd").Node("Div", "d sd", "u").Node("Mul", "u gamma", "a").Node("Add", "a gamma", "y"),
		"mean by hand":       size().Node("ReduceSum", "h", "sum").Node("Div", "sum count", "a").Node("Add", "a h", "y"),
		"softmax by hand":    start().Node("Mul", "h two", "a").Node("Exp", "a", "e").Node("ReduceMax", "e", "s").Node("Div", "e s", "y"),
		"sharp softmax":      start().Node("Mul", "h huge", "a").Node("Softmax", "a", "b", attr("axis", 0)).Node("ReduceMax", "b", "y"),
		"variance by moment": start().Node("Mul", "h k", "a").Node("Mul", "a a", "sq").Node("ReduceMean", "sq", "m2").Node("ReduceMean", "a", "m").Node("Mul", "m m", "mm").Node("Sub", "m2 mm", "v").Node("Sqrt", "v", "y"),
		"size to shape": size().Node("Div", "count two", "a").Node("Cast", "a", "b", toInt).Node("Unsqueeze", "b zero", "c").
			Init("zero", tensor.Of([]int64{0}, 1)).Init("rest", tensor.Of([]int64{-1}, 1)).
			Node("Concat", "c rest", "shape", attr("axis", 0)).Node("Reshape", "h shape", "y"),
		"loop counter": start().Init("trips", tensor.Of([]int64{5000})).Init("true", tensor.Of([]bool{true})).
			Node("Loop", "trips true two", "y", attr("body", count)),
	} {
		t.Run(name, func(t *testing.T) {
			in := tensor.Map{"x": precisiontest.Random(1, 8, 2, 40000)}
			m, _ := apply(t, g.Model(), fp16)
			want := run(t, g.Model(), in)
			assert.Less(t, distance(want, run(t, m, in)), 1e-2)
			assert.Less(t, distance(want, run(t, emulate(t, m), in)), 1e-2)
		})
	}
}

func TestSmallRangesClip(t *testing.T) {
	c := precisiontest.ConvNet()
	ranges := calibrate(t, c.Graph.Model(), c.Inputs)
	for name := range ranges {
		ranges[name] /= 10
	}
	m, _ := apply(t, c.Graph.Model(), precision.Options{Ranges: ranges})
	assert.Greater(t, distance(run(t, c.Graph.Model(), c.Inputs), run(t, m, c.Inputs)), 0.5)
}

func TestExistingQDQStaysValid(t *testing.T) {
	c := precisiontest.Attention(-10000)
	quantized, _ := apply(t, c.Graph.Model(), precision.Options{Ranges: calibrate(t, c.Graph.Model(), c.Inputs)})
	m, stats := apply(t, quantized, fp16)
	assert.Positive(t, stats.Converted)
	assert.Less(t, distance(run(t, quantized, c.Inputs), run(t, m, c.Inputs)), 2e-2)
}

func TestFunctionsAreInlined(t *testing.T) {
	m := withFunction()
	in := tensor.Map{"x": precisiontest.Random(1, 2, 8)}
	half, stats := apply(t, m, fp16)
	assert.Empty(t, half.Functions)
	assert.Equal(t, 4, stats.Converted)
	assert.Less(t, distance(run(t, m, in), run(t, emulate(t, half), in)), 3e-3)
}

func TestExposeGivesInnerTensors(t *testing.T) {
	m := onnxtest.New().Input("x", f32, 2).Node("Neg", "x", "a").Node("Shape", "a", "s").Node("Relu", "a", "y").Output("y", f32, 2).Model()
	in := tensor.Map{"x": tensor.Of([]float32{-1, 3}, 2)}
	exposed, outputs, err := precision.Expose(m, []string{"x", "a", "s", "y", "a"})
	require.NoError(t, err)
	assert.Equal(t, []string{"x_exposed", "a", "s", "y", "a"}, outputs)
	out := runAll(t, exposed, in)
	assert.Len(t, out, 4)
	assert.Equal(t, []float32{1, -3}, floats(t, out["a"]))
	assert.Equal(t, tensor.TypeInt64, out["s"].DataType())
	assert.Equal(t, map[string]float32{"x": 3, "a": 3, "y": 1}, calibrate(t, m, in))
	_, _, err = precision.Expose(m, []string{"nope"})
	assert.ErrorContains(t, err, `"nope"`)
}
