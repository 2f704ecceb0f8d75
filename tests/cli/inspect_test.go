package cli_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

type inspection struct {
	Kind, Line, Version, Incomplete string
	Size                            int
	Inputs, Outputs                 []tensor.Info
	Operators                       map[string]int
	Snapshot                        *trt.EngineSnapshot
	Layers                          []any
	Partitions                      []struct {
		Backend string
		Nodes   []struct{ Name, Reason string }
	}
}

func (m *machine) inspect(file string) (found inspection) {
	m.ok("inspect", file, "--json").decode(&found)
	return found
}

func TestInspectWithNothingInstalled(t *testing.T) {
	m := bare(t)
	const name = "mlp-8.6.0-sm90.plan"
	plan := m.inspect(name)
	assert.Equal(t, []any{"plan", "8", "8.6.0", len(m.read(name))}, []any{plan.Kind, plan.Line, plan.Version, plan.Size})
	assert.Nil(t, plan.Snapshot)
	assert.Contains(t, plan.Incomplete, "puretrt install")
	m.ok("inspect", name).prints("TensorRT 8.6.0", "GPU")

	model := m.inspect("colon-names.onnx")
	assert.Equal(t, "onnx", model.Kind)
	assert.Equal(t, map[string]int{"Sub": 1}, model.Operators)
	require.Len(t, model.Inputs, 2)
	assert.Equal(t, "input:0", model.Inputs[0].Name)
	m.ok("inspect", "colon-names.onnx").prints("input:1", "scores/out:0", "float32", "Sub")

	metadata := `{"names": {"0": "person"}}`
	m.write("yolo.engine", slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(metadata))), []byte(metadata), m.read(name)))
	m.ok("inspect", "yolo.engine").prints("8.6.0", "person")

	m.run("inspect", m.write("cut.plan", m.read(name)[:1000])).fails(1, "cut.plan", "incomplete or corrupt")
	m.run("inspect", m.write("empty.onnx", nil)).fails(1, "empty")
	m.run("inspect", "mlp-x.npy").fails(1, "mlp-x.npy")
}

func TestInspectAPlan(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, line string) {
		m.ok("build", m.negation("N", 2), "-o", "p", "--shapes", "x:4x2", "--min-shapes", "x:1x2")
		plan := m.inspect("p")
		assert.Equal(t, line, plan.Line)
		assert.Empty(t, plan.Incomplete)
		assert.NotEmpty(t, plan.Layers)
		require.NotNil(t, plan.Snapshot)
		assert.Equal(t, []int64{4, 2}, plan.Snapshot.Tensors[0].Shapes.Max)
		m.ok("inspect", "p").prints("from [1 2] to [4 2]", "device memory", "Neg")
		m.run("inspect", "p", "--profile", "1").fails(1, "profile")
	})
}

func TestInspectAForeignPlanShowsItsHeader(t *testing.T) {
	onFake(t, "11").run("inspect", "mlp-8.6.0-sm90.plan").fails(1, "TensorRT 11").prints("TensorRT 8.6.0")
}

func TestInspectPartitionsOnRealRTX(t *testing.T) {
	m := bare(t, realLibrary(t, loader.TensorRT, "rtx"), realLibrary(t, loader.ONNXRuntime, ""))
	parts := m.inspect("unsupported-det.onnx").Partitions
	require.Len(t, parts, 3)
	assert.Equal(t, []string{"tensorrt", "onnxruntime", "tensorrt"}, []string{parts[0].Backend, parts[1].Backend, parts[2].Backend})
	assert.Equal(t, "det", parts[1].Nodes[0].Name)
	m.ok("inspect", "unsupported-det.onnx").prints("Partitions", parts[1].Nodes[0].Reason)
}
