package ort

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// guardedForGPU returns a model with the guards for the CUDA provider, and a session that runs it on the CPU.
func guardedForGPU(t *testing.T, g *onnxtest.Graph) (*onnx.Model, *Session) {
	t.Helper()
	l, err := load()
	if err != nil {
		t.Skip("SKIPPED:", err)
	}
	model := g.Model()
	require.NoError(t, l.guard(t.Context(), model, true))
	s, err := NewSession(t.Context(), model)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return model, s
}

func TestReductionOverNoAxesIsSpeltOut(t *testing.T) {
	for op, want := range map[string]float32{"ReduceL1": 3, "ReduceL2": 3, "ReduceSumSquare": 9} {
		for _, inputs := range []string{"x", "x none"} {
			model, s := guardedForGPU(t, onnxtest.New().Opset("", 18).Input("x", tensor.TypeFloat32, 1).Init("none", tensor.Zeros(tensor.TypeInt64, 0)).
				Node(op, inputs, "y", onnxtest.Attr("noop_with_empty_axes", 1)).Output("y", tensor.TypeFloat32, 1))
			assert.Zero(t, model.OpCounts()[op], inputs)
			out, err := s.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{-3}, 1)})
			require.NoError(t, err)
			assert.Equal(t, tensor.Of([]float32{want}, 1).Bytes(), out["y"].Bytes())
		}
	}
}

func TestDivisionGuardForTheGPUKeepsTheQuotient(t *testing.T) {
	_, s := guardedForGPU(t, onnxtest.New().Input("a", tensor.TypeInt64, 2).Input("b", tensor.TypeInt64, 2).Node("Div", "a b", "y").Output("y", tensor.TypeInt64, 2))
	in := tensor.Map{"a": tensor.Of([]int64{7, math.MinInt64}, 2), "b": tensor.Of([]int64{2, -1}, 2)}
	out, err := s.Run(t.Context(), in)
	require.NoError(t, err)
	assert.Equal(t, tensor.Of([]int64{3, math.MinInt64}, 2).Bytes(), out["y"].Bytes())
	in["b"] = tensor.Of([]int64{2, 0}, 2)
	_, err = s.Run(t.Context(), in)
	want := "integer division by zero"
	if !harness.Unix { // Either guard can fail first, and on Windows the Reshape's error lacks the node's name.
		want += "|cannot be reshaped"
	}
	assert.Regexp(t, want, err)
}
