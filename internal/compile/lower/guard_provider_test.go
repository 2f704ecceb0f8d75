package lower_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// A guarded GatherND or scatter stays inside its tensor, so the CPU can stand in for the CUDA provider here.
func TestProviderGuardFlagsIndicesAndKeepsThemInside(t *testing.T) {
	orttest.Require(t)
	for _, c := range []struct {
		op, inputs string
		at, want   []float32
		failed     []program.CheckKind
	}{
		{"GatherND", "table i", []float32{2, -3}, []float32{30, 10}, nil},
		{"GatherND", "table i", []float32{2, 1e6}, []float32{30, 10}, []program.CheckKind{program.CheckIndex}},
		{"ScatterND", "table i at", []float32{2, -3}, []float32{-3, 20, 2}, nil},
		{"ScatterND", "table i at", []float32{1, 3}, []float32{3, 1, 30}, []program.CheckKind{program.CheckIndex}},
		{"ScatterND", "table i at", []float32{1, 1.5}, []float32{10, 1.5, 30}, []program.CheckKind{program.CheckLimit}},
	} {
		guarded, err := lower.GuardIndices(onnxtest.New().Input("at", tensor.TypeFloat32, "n").
			Init("table", tensor.Of([]float32{10, 20, 30}, 3)).Init("last", tensor.Of([]int64{1}, 1)).
			Node("Cast", "at", "flat", onnxtest.Attr("to", int(tensor.TypeInt64))).Node("Unsqueeze", "flat last", "i").
			Node(c.op, c.inputs, "y").Output("y", tensor.TypeFloat32, "m").Model())
		require.NoError(t, err)
		s := harness.Open(ort.NewSession(t.Context(), guarded.Model))(t)
		out := harness.Must(s.Run(t.Context(), tensor.Map{"at": tensor.Of(c.at, 2)}))(t)
		var failed []program.CheckKind
		for name, flag := range out {
			if kind, _, ok := program.ParseFlag(name); ok && harness.Floats(t, flag)[0] > 0 {
				failed = append(failed, kind)
			}
		}
		assert.Equal(t, c.failed, failed, c)
		assert.Equal(t, c.want, harness.Must(tensor.Data[float32](out["y"]))(t), c)
	}
}

func TestProviderGuardChecksInputsOnTheHost(t *testing.T) {
	m := onnxtest.New().Input("i", tensor.TypeInt64, "n").Init("table", tensor.Zeros(tensor.TypeFloat32, 3)).
		Node("Gather", "table i", "y").Output("y", tensor.TypeFloat32, "n").Model()
	guarded, err := lower.GuardIndices(m)
	require.NoError(t, err)
	assert.Same(t, m, guarded.Model)
	assert.Len(t, guarded.Checks, 1)
}
