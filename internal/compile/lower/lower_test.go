package lower_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// lowered lowers a model that needs it, and checks that the original is untouched and the result valid.
func lowered(t *testing.T, g *onnxtest.Graph, target lower.Target, want map[string]int) *onnx.Model {
	t.Helper()
	original := g.Model()
	m, counts, err := lowerModel(original, target)
	require.NoError(t, err)
	assert.Equal(t, want, counts)
	assert.Equal(t, g.Bytes(), harness.Must(original.Marshal())(t))
	require.NoError(t, m.CheckStructure())
	return m
}

func assertUntouched(t *testing.T, g *onnxtest.Graph, target lower.Target) {
	t.Helper()
	original := g.Model()
	m, counts, err := lowerModel(original, target)
	require.NoError(t, err)
	assert.Same(t, original, m)
	assert.Empty(t, counts)
}

// assertGives runs a model on ONNX Runtime, and compares its output "y".
func assertGives(t *testing.T, m *onnx.Model, in tensor.Map, want ...float64) {
	t.Helper()
	orttest.Require(t)
	s := harness.Open(ort.NewSession(t.Context(), m))(t)
	assert.InDeltaSlice(t, want, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]), 1e-5)
}

// vector starts a model from "x" to "y".
func vector(opset int64) *onnxtest.Graph {
	return onnxtest.New().Opset("", opset).Input("x", tensor.TypeFloat32, 2).Output("y", tensor.TypeFloat32, 2)
}

func TestGridSampleLinearBecomesTheDefault(t *testing.T) {
	sample := func(mode string) *onnxtest.Graph {
		return onnxtest.New().Opset("", 20).Input("x", tensor.TypeFloat32, 1, 1, 1, 2).Init("grid", tensor.Of([]float32{-0.5, 0}, 1, 1, 1, 2)).
			Node("GridSample", "x grid", "y", attr("mode", mode), attr("align_corners", 1)).Output("y", tensor.TypeFloat32, 1, 1, 1, 1)
	}
	assertUntouched(t, sample("linear"), rtx17)
	assertUntouched(t, sample("nearest"), rtx14)
	var m *onnx.Model
	for _, target := range []lower.Target{line8, line10, line11, rtx14} {
		m = lowered(t, sample("linear"), target, map[string]int{"GridSample mode": 1})
		assert.Nil(t, m.Graph.Node[0].Attr("mode"))
		assert.Empty(t, lower.Refusals(m, target))
	}
	assertGives(t, m, tensor.Map{"x": tensor.Of([]float32{0, 8}, 1, 1, 1, 2)}, 2)
}

func TestReductionOverNoAxes(t *testing.T) {
	noop := attr("noop_with_empty_axes", 1)
	for _, c := range []struct {
		op   string
		x    float32
		want float64
	}{{"ReduceSumSquare", -3, 9}, {"ReduceL1", -3, 3}, {"ReduceL2", -3, 3}, {"ReduceLogSum", 3, math.Log(3)}} {
		t.Run(c.op, func(t *testing.T) {
			assertUntouched(t, vector(18).Node(c.op, "x", "y"), rtx17)
			assertUntouched(t, vector(18).Init("axes", ints()).Node(c.op, "x axes", "y", noop), rtx17)
			var m *onnx.Model
			for _, target := range []lower.Target{line8, line10, line11, rtx17} {
				want := map[string]int{"reduction over no axes": 1}
				if c.op == "ReduceLogSum" && target.Version == line8.Version {
					want["subnormal scaled"] = 1
				}
				m = lowered(t, vector(18).Node(c.op, "x", "y", noop), target, want)
				assert.Zero(t, m.OpCounts()[c.op])
				assert.Empty(t, lower.Refusals(m, target))
			}
			assertGives(t, m, tensor.Map{"x": floats(c.x, c.x)}, c.want, c.want)
		})
	}
}

func TestPerChannelAxisBehindAnIdentity(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeInt8, 2, 2).Init("shared", floats(1, 10)).Node("Identity", "shared", "scale").
		Node("DequantizeLinear", "x scale", "y").Output("y", tensor.TypeFloat32, 2, 2)
	m := lowered(t, g, line10, map[string]int{"per-channel axis": 1})
	assert.EqualValues(t, 1, m.Graph.Node[1].AttrInt("axis", 0))
	assertGives(t, m, tensor.Map{"x": tensor.Of([]int8{1, 2, 3, 4}, 2, 2)}, 1, 20, 3, 40)
}

func TestBodiesAreLowered(t *testing.T) {
	branch := func(op string) *onnxtest.Graph {
		return onnxtest.New().Node(op, "x", "r", attr("noop_with_empty_axes", 1)).Output("r", tensor.TypeFloat32, 2)
	}
	g := vector(18).Input("flag", tensor.TypeBool).Node("If", "flag", "y", attr("then_branch", branch("ReduceSumSquare")), attr("else_branch", branch("ReduceSum")))
	m := lowered(t, g, rtx17, map[string]int{"reduction over no axes": 1})
	assert.Equal(t, map[string]int{"If": 1, "Mul": 1, "ReduceSum": 1}, m.OpCounts())
	assertGives(t, m, tensor.Map{"x": floats(2, -3), "flag": tensor.Of([]bool{true})}, 4, 9)
}

// calling is a model whose own function of that name squares and negates.
func calling(name string) *onnxtest.Graph {
	return vector(17).Node("local."+name, "x", "y").Function("local."+name, "a", "b", onnxtest.New().Node("Mul", "a a", "s").Node("Neg", "s", "b"))
}

func TestFunctionsAreInlined(t *testing.T) {
	var m *onnx.Model
	for _, name := range []string{"Gelu", "Mish", "Swish", "RMSNormalization", "Attention", "Relu", "ScaledTanh", "Block"} {
		for _, target := range []lower.Target{line8, line10, rtx17} {
			m = lowered(t, calling(name), target, map[string]int{lower.Inlined: 1})
			assert.Equal(t, map[string]int{"Mul": 1, "Neg": 1}, m.OpCounts())
			assert.Empty(t, m.Functions)
			assert.Empty(t, lower.Refusals(m, target))
		}
	}
	assertUntouched(t, vector(17).Node("Relu", "x", "y").Function("local.Unused", "a", "b", onnxtest.New().Node("Neg", "a", "b")), rtx17)
	assertGives(t, m, tensor.Map{"x": floats(2, -3)}, -4, -9)
}

func TestInliningFirstLeavesThePrecisionRewriteAsItWas(t *testing.T) {
	half := func(m *onnx.Model) []byte {
		m, _, err := precision.Apply(m, precision.Options{Precision: precision.FP16})
		require.NoError(t, err)
		return harness.Must(m.Marshal())(t)
	}
	g := calling("Block")
	assert.Equal(t, half(g.Model()), half(lowered(t, g, rtx17, map[string]int{lower.Inlined: 1})))
}

func TestFunctionBodies(t *testing.T) {
	with := func(op string, attrs ...*onnx.AttributeProto) *onnxtest.Graph {
		return vector(18).Node("local.F", "x", "y").Named("call").Function("local.F", "a", "b", onnxtest.New().Opset("", 18).Node(op, "a", "b", attrs...))
	}
	m := lowered(t, with("RandomNormalLike", attr("seed", 1.0)), line11, map[string]int{lower.Inlined: 1})
	refused := lower.Refusals(m, line11)
	require.Len(t, refused, 1)
	assert.Equal(t, "call/RandomNormalLike", m.Graph.Node[refused[0].Index].GetName())

	lowered(t, with("ReduceL1", attr("noop_with_empty_axes", 1)), line11, map[string]int{lower.Inlined: 1, "reduction over no axes": 1})
	m = lowered(t, with("Trilu"), line11, map[string]int{lower.Inlined: 1, "node of a function repaired": 1, "Trilu": 1})
	assert.Empty(t, lower.Refusals(m, line11))
}

func TestAPluginStandsInForAFunctionWhereTheParserPrefersIt(t *testing.T) {
	withPlugins := func(target lower.Target) lower.Target {
		target.Plugins = []string{"Fused", "Gelu"}
		return target
	}
	assertUntouched(t, calling("Fused"), withPlugins(line8))
	assertUntouched(t, calling("Fused"), withPlugins(line10))
	lowered(t, calling("Fused"), withPlugins(earlyLine10), map[string]int{lower.Inlined: 1})
	lowered(t, calling("Gelu"), withPlugins(line10), map[string]int{lower.Inlined: 1})
}

func TestExcludedOperatorsAreLeftAlone(t *testing.T) {
	target := rtx17
	target.ExcludeOps = []string{"Block", "ReduceL1"}
	assertUntouched(t, calling("Block"), target)
	assertUntouched(t, vector(18).Node("ReduceL1", "x", "y", attr("noop_with_empty_axes", 1)), target)
}

// Exporters put custom operators in the default domain, under names that later opsets have taken.
func TestACustomOperatorWithAStandardNameIsNotRewritten(t *testing.T) {
	with := func(target lower.Target, plugin string) lower.Target {
		target.Plugins = []string{plugin}
		return target
	}
	swish := vector(13).Node("Swish", "x", "y", attr("beta", 2.0))
	for _, c := range []struct {
		name    string
		graph   *onnxtest.Graph
		target  lower.Target
		refused bool
	}{
		{"its plugin runs", swish, with(line8, "Swish"), false},
		{"the parser misses its plugin", swish, line8, false},
		{"a plugin for an operator that the parser lacks", vector(20).Node("Gelu", "x", "y"), with(line8, "Gelu"), false},
		{"the parser would pass over its plugin", swish, with(line10, "Swish"), true},
		{"the parser would take it for ONNX's", swish, rtx17, true},
		{"more operands", vector(13).Node("Gelu", "x x", "y"), line10, true},
		{"fewer operands", onnxtest.New().Opset("", 13).Input("x", tensor.TypeFloat32, 1, 2, 3).Node("AffineGrid", "x", "y").Output("y", tensor.TypeFloat32, nil), rtx17, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			assertUntouched(t, c.graph, c.target)
			assert.Equal(t, c.refused, lower.Refusals(c.graph.Model(), c.target) != nil)
		})
	}
	// ONNX Runtime's optimizer writes this one at older opsets, with the standard meaning.
	assert.Empty(t, lower.Refusals(vector(11).Node("LayerNormalization", "x x", "y").Model(), with(line8, "LayerNormalization")))
}

func lowerModel(m *onnx.Model, t lower.Target) (*onnx.Model, map[string]int, error) {
	lowered, err := lower.Model(m, t)
	return lowered.Model, lowered.Counts, err
}
