package lower_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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

func TestAnOldModelThatNeedsNoRewriteKeepsItsOpset(t *testing.T) {
	g := oldLayers(onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2, 2, 2), 7).Node("Relu", "b", "y").Output("y", tensor.TypeFloat32, nil)
	assertUntouched(t, g, line8)
}
