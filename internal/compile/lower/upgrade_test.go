package lower_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

// oldLayers gives "b" by the two operators that opset 9 spells differently.
func oldLayers(g *onnxtest.Graph, opset int64) *onnxtest.Graph {
	return g.Opset("", opset).Init("ones", tensor.Of([]float32{1, 1}, 2)).
		Node("BatchNormalization", "x ones ones ones ones", "a", attr("spatial", int64(1))).Node("Upsample", "a", "b", attr("scales", []float32{1, 1, 2, 2}))
}

func TestANaNIsKeptBeforeOpset9(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", s.floats(1, 2, 2, 2), 0)
		oldLayers(s.Graph, s.between(7, 8)).Node("Sqrt", "b", "c").Node("Relu", "c", "y")
		s.result(tensor.TypeFloat32, "y")
	}, func(s *sample, m *onnx.Model, counts map[string]int) {
		require.Equal(s.t, map[string]int{"NaN kept": 1}, counts)
		require.EqualValues(s.t, 9, m.Opset(""))
	})
}

func TestANormalizationOfEachElementIsRaisedToOpset9(t *testing.T) {
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		s.feed("x", s.floats(2, 2, 3), 0)
		s.Opset("", s.between(7, 8)).Init("scale", s.floats(2, 3)).Init("bias", s.floats(2, 3)).Init("mean", s.floats(2, 3))
		s.Init("variance", s.random(tensor.TypeFloat32, 0.5, 2, 2, 3))
		s.Node("BatchNormalization", "x scale bias mean variance", "a", attr("spatial", int64(0))).Node("Sqrt", "a", "b").Node("Relu", "b", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

// MXNet's exporter writes spatial=0 beside a parameter for each channel.
func TestANormalizationOfEachChannelOnlyLosesItsAttribute(t *testing.T) {
	g := onnxtest.New().Opset("", 7).Input("x", tensor.TypeFloat32, 1, 2, 3, 3).Init("ones", tensor.Of([]float32{1, 1}, 2)).Output("y", tensor.TypeFloat32, nil)
	g.Node("BatchNormalization", "x ones ones ones ones", "a", attr("spatial", int64(0))).Node("Sqrt", "a", "b").Node("Relu", "b", "y")
	m, _, err := lowerModel(g.Model(), line8)
	require.NoError(t, err)
	require.True(t, m.HasNode(func(n *onnx.NodeProto) bool { return n.Op() == "BatchNormalization" && n.Attr("spatial") == nil }))
}

func TestWhereANaNCannotBeKeptTheNodeIsRefused(t *testing.T) {
	start := func() *onnxtest.Graph {
		return onnxtest.New().Opset("", 6).Input("x", tensor.TypeFloat32, 1, 2).Output("y", tensor.TypeFloat32, 1, 2)
	}
	for _, nodes := range []string{"Sqrt x a; Relu a y", "Mul x huge a; Sub a a b; Relu b y"} {
		refusesLast(t, refusal{addNodes(start(), nodes), "export the model at a later opset"}, line8, line10)
	}
	require.Empty(t, lower.Refusals(addNodes(start(), "Tanh x a"+layerAndRelu).Model(), line8))
}

func TestBFloat16IsRaisedToTheOpsetWhoseWhereTakesIt(t *testing.T) {
	g := onnxtest.New().Opset("", 14).Input("x", tensor.TypeBFloat16, 2).Output("y", tensor.TypeBool, 2)
	m, counts, err := lowerModel(g.Node("Relu", "x", "a").Node("IsNaN", "a", "y").Model(), line10)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"NaN kept": 1}, counts)
	require.EqualValues(t, 16, m.Opset(""))
}

func TestAnOldModelThatNeedsNoRewriteKeepsItsOpset(t *testing.T) {
	g := oldLayers(onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2, 2, 2), 7).Node("Relu", "b", "y").Output("y", tensor.TypeFloat32, nil)
	assertUntouched(t, g, line8)
}
