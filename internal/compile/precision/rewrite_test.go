package precision_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

const f32 = tensor.TypeFloat32

var (
	fp16   = precision.Options{Precision: precision.FP16}
	attr   = onnxtest.Attr
	scalar = precisiontest.Scalar
)

func marshal(t *testing.T, m *onnx.Model) []byte {
	t.Helper()
	data, err := m.Marshal()
	require.NoError(t, err)
	return data
}

// apply rewrites m and checks what holds for every rewrite.
func apply(t *testing.T, m *onnx.Model, o precision.Options) (*onnx.Model, precision.Stats) {
	t.Helper()
	before := marshal(t, m)
	got, stats, err := precision.Apply(m, o)
	require.NoError(t, err)
	again, _, err := precision.Apply(m, o)
	require.NoError(t, err)
	require.Equal(t, before, marshal(t, m), "the input changed")
	require.Equal(t, marshal(t, got), marshal(t, again), "not deterministic")
	require.NoError(t, got.Check())
	require.Equal(t, m.Inputs(), got.Inputs())
	require.Equal(t, m.Outputs(), got.Outputs())
	return got, stats
}

func flatTable(m *onnx.Model) map[string]float32 {
	names, _ := precision.Activations(m)
	ranges := map[string]float32{}
	for _, name := range names {
		ranges[name] = 4
	}
	return ranges
}

func kept(stats precision.Stats, node string) bool {
	return slices.Contains(stats.Kept, node)
}

func TestVersionFollowsTheOutput(t *testing.T) {
	hash := sha256.New()
	for _, c := range precisiontest.Cases() {
		// The case's weights may differ in the last bit where multiply and add fuse.
		m := c.Graph.Model()
		for _, p := range []precision.Precision{precision.FP16, precision.BF16} {
			o := precision.Options{Precision: p}
			if c.INT8 && p == precision.FP16 {
				o.Ranges = flatTable(m)
			}
			got, _ := apply(t, m, o)
			for _, w := range got.AllTensors() {
				w.RawData = nil
			}
			hash.Write(marshal(t, got))
		}
	}
	assert.Equal(t, "1 fc9f993cbdbdc432", fmt.Sprintf("%d %x", precision.Version, hash.Sum(nil)[:8]),
		"if the rewrites changed, raise Version so that cached engines are rebuilt")
}

func TestCastsOnlyAtTheEdges(t *testing.T) {
	m, stats := apply(t, precisiontest.ConvNet().Graph.Model(), fp16)
	assert.Equal(t, precision.Stats{Converted: 7, Casts: 2, Weights: 4}, stats)
	assert.Equal(t, 2, m.OpCounts()["Cast"])
	for _, w := range m.Graph.Initializer {
		assert.Equal(t, tensor.TypeFloat16, w.Info().DataType)
	}
}

func TestAttentionStaysIn16Bits(t *testing.T) {
	for _, masked := range []float32{-math.MaxFloat32, -1e9, -1e4} {
		m, stats := apply(t, precisiontest.Attention(masked).Graph.Model(), fp16)
		assert.Equal(t, 1, stats.Masks)
		for _, n := range m.IndexTypes().Nodes {
			if op := n.GetOpType(); op == "MatMul" || op == "Add" || op == "Softmax" {
				assert.Equal(t, tensor.TypeFloat16, n.Out[0].Type.Elem, n.GetName())
			}
		}
	}
	names, err := precision.Activations(precisiontest.Attention(-math.MaxFloat32).Graph.Model())
	require.NoError(t, err)
	assert.Equal(t, []string{"x", "q", "k", "s", "scores", "p", "y"}, names)
}

func TestLayerNormOptionAddsScaleAndShift(t *testing.T) {
	m := precisiontest.LayerNorm().Graph.Model()
	_, plain := apply(t, m, fp16)
	_, pinned := apply(t, m, precision.Options{Precision: precision.FP16, LayerNormFP32: true})
	assert.False(t, kept(plain, "scale"))
	assert.True(t, kept(pinned, "scale"))
	assert.True(t, kept(pinned, "residual"))
	assert.Len(t, pinned.Kept, len(plain.Kept)+3)
}

func TestBodiesAreConverted(t *testing.T) {
	m, _ := apply(t, precisiontest.ControlFlow().Graph.Model(), fp16)
	products := 0
	for n := range m.Graph.AllNodes() {
		if n.GetOpType() == "MatMul" {
			products++
			assert.Equal(t, "w_fp16", n.Input[1])
		}
	}
	assert.Equal(t, 2, products)
}

func TestUnknownTypesStayFP32(t *testing.T) {
	m, stats := apply(t, onnxtest.New().Input("x", f32, 2).Node("Relu", "x", "a").
		Node("trt.plugins.Mine", "a", "b").Named("plugin").Node("Add", "b a", "y").Named("after").Output("y", f32, 2).Model(), fp16)
	assert.Equal(t, 1, stats.Converted)
	assert.True(t, kept(stats, "plugin") && kept(stats, "after"))
	g := m.IndexTypes()
	assert.Equal(t, f32, g.Lookup("a").Type.Elem)
	assert.False(t, g.Lookup("b").Type.Known())
}

func TestTinyBiasCostsNoSpeed(t *testing.T) {
	_, stats := apply(t, onnxtest.New().Input("x", f32, 2).Init("b", tensor.Of([]float32{1e-9, -1e-9}, 2)).
		Node("Add", "x b", "y").Output("y", f32, 2).Model(), fp16)
	assert.Empty(t, stats.Kept)
}

// withFunction calls y = x + LeakyRelu(x) twice, once with the default slope.
func withFunction() *onnx.Model {
	slope := &onnx.AttributeProto{Name: new("alpha"), RefAttrName: new("slope"), Type: onnx.AttributeProto_FLOAT.Enum()}
	m := onnxtest.New().Input("x", f32, 8).
		Node("local.Block", "x", "t", attr("slope", 0.5)).Node("local.Block", "t", "y").Output("y", f32, 8).Model()
	m.IrVersion = new(int64(9))
	m.Functions = []*onnx.FunctionProto{{
		Domain: new("local"), Name: new("Block"), Input: []string{"in"}, Output: []string{"out"},
		AttributeProto: []*onnx.AttributeProto{attr("slope", 0.25)}, OpsetImport: m.OpsetImport,
		Node: onnxtest.New().Node("LeakyRelu", "in", "t", slope).Node("Add", "in t", "out").Proto().Node,
	}}
	return m
}

func TestInferTypes(t *testing.T) {
	inlined, _, err := precision.Expose(withFunction(), nil)
	require.NoError(t, err)
	assert.Equal(t, f32, inlined.IndexTypes().Lookup("t").Type.Elem)

	branch := onnxtest.New().Node("Cast", "x", "r", attr("to", 6)).Proto()
	branch.Output = []*onnx.ValueInfoProto{{Name: new("r")}}
	g := onnxtest.New().Input("x", f32, 2).Init("i", tensor.Of([]int64{0})).
		Node("Less", "x x", "c").Node("Where", "c x x", "w").Node("MaxPool", "w", "p at", attr("kernel_shape", []int{1})).
		Node("If", "c", "picked", onnx.GraphAttr("then_branch", branch), onnx.GraphAttr("else_branch", branch)).
		Node("SequenceConstruct", "picked", "list").Node("SequenceAt", "list i", "item").Output("p", f32, 2).Model().IndexTypes()
	for name, want := range map[string]tensor.DataType{
		"x": f32, "i": tensor.TypeInt64, "c": tensor.TypeBool, "w": f32, "p": f32, "at": tensor.TypeInt64,
		"picked": tensor.TypeInt32, "item": tensor.TypeInt32, "list": tensor.TypeUndefined,
	} {
		assert.Equal(t, want, g.Lookup(name).Type.DataType(), name)
	}
}

func TestQuantize(t *testing.T) {
	m := onnxtest.New().Input("x", f32, 1, 2).Init("w", tensor.Of([]float32{1, -254, -127, 2}, 2, 2)).
		Node("MatMul", "x w", "a").Node("Gemm", "x w", "b", attr("transB", 1)).Node("MatMul", "a w", "c").
		Node("Add", "b c", "y").Output("y", f32, 1, 2).Model()
	got, stats := apply(t, m, precision.Options{Ranges: map[string]float32{"x": 63.5, "other": 1}})
	assert.Equal(t, precision.Stats{Quantized: 2, Unlisted: 1}, stats)
	scales := map[string][]float32{}
	for _, w := range got.Graph.Initializer {
		if data, err := w.Tensor(); err == nil && data.DataType() == f32 && w.GetName() != "w" {
			scales[w.GetName()] = floats(t, data)
		}
	}
	assert.Equal(t, map[string][]float32{"x_scale": {0.5}, "w_scale": {1, 2}, "w_scale_1": {2, 1}}, scales)
	assert.True(t, precision.HasQDQ(got))
	assert.False(t, precision.HasQDQ(m))

	_, _, err := precision.Apply(got, precision.Options{Ranges: map[string]float32{"x": 1}})
	assert.ErrorIs(t, err, precision.ErrHasQDQ)
	for _, table := range []map[string]float32{{}, {"other": 1}, {"x": 0}} {
		_, _, err = precision.Apply(m, precision.Options{Ranges: table})
		assert.ErrorIs(t, err, precision.ErrNoMatch)
	}
	for _, r := range []float64{-1, math.Inf(1), math.NaN()} {
		_, _, err = precision.Apply(m, precision.Options{Ranges: map[string]float32{"x": float32(r)}})
		assert.ErrorContains(t, err, `gives "x" the range`)
	}
}

func TestAQuantizedConvolutionStatesItsKernel(t *testing.T) {
	for _, op := range []string{"Conv", "ConvTranspose"} {
		m := onnxtest.New().Input("x", f32, 1, 2, 5, 5).Init("w", tensor.Zeros(f32, 2, 2, 3, 1)).Node(op, "x w", "y").Output("y", f32, nil).Model()
		got, _ := apply(t, m, precision.Options{Ranges: map[string]float32{"x": 1}})
		i := slices.IndexFunc(got.Graph.Node, func(n *onnx.NodeProto) bool { return n.GetOpType() == op })
		assert.Equal(t, []int64{3, 1}, got.Graph.Node[i].AttrInts("kernel_shape"), op)
	}
}

func TestUnsafeOpsetIsRefused(t *testing.T) {
	m := onnxtest.New().Opset("", 10).Input("x", f32, 2, 2).Init("s", tensor.Of([]float32{1, 0.5}, 2)).
		Node("MatMul", "x x", "a").Node("Resize", "a s", "y").Named("shrink").Output("y", f32, 2, 1).Model()
	_, _, err := precision.Apply(m, precision.Options{Ranges: flatTable(m)})
	assert.ErrorContains(t, err, `"shrink"`)
	assert.ErrorContains(t, err, "opset 13")
}

func TestExternalWeightsOver2GiB(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: reads a sparse file of over 2 GiB")
	}
	const rows, columns = 1 << 14, 1<<15 + 1
	m := onnxtest.New().Input("x", f32, 1, rows).Node("MatMul", "x w", "a").Node("Add", "a b", "y").Output("y", f32, 1, columns).Model()
	m.Dir = t.TempDir()
	for name, dims := range map[string][]int64{"w": {rows, columns}, "b": {1}} {
		w := &onnx.TensorProto{Name: new(name), DataType: new(int32(f32)), Dims: dims}
		w.SetExternal(onnx.External{Location: "weights"})
		m.Graph.Initializer = append(m.Graph.Initializer, w)
	}
	file := filepath.Join(m.Dir, "weights")
	require.NoError(t, os.WriteFile(file, scalar(1).Bytes(), 0o644))
	require.NoError(t, os.Truncate(file, 4*rows*columns))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, stats, err := precision.Apply(m, fp16)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
	assert.Equal(t, precision.Stats{Converted: 2, Casts: 3, Weights: 1}, stats)
	assert.NoError(t, got.Check())
	assert.Less(t, len(marshal(t, got)), 1<<10)

	require.NoError(t, os.Truncate(file, 100))
	_, _, err = precision.Apply(m, fp16)
	assert.ErrorContains(t, err, "incomplete")
}

func FuzzApply(f *testing.F) {
	for _, c := range precisiontest.Cases() {
		f.Add(c.Graph.Bytes())
	}
	seed, err := withFunction().Marshal()
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := onnx.Parse(data, "")
		if err != nil {
			return
		}
		before := marshal(t, m)
		for _, o := range []precision.Options{fp16, {Precision: precision.BF16, LayerNormFP32: true, Ranges: flatTable(m)}} {
			if got, _, err := precision.Apply(m, o); err == nil {
				require.NoError(t, got.CheckStructure())
			}
		}
		require.Equal(t, before, marshal(t, m))
	})
}
