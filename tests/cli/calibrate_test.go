package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

func (m *machine) table(name string, format session.TableFormat) session.CalibrationTable {
	m.t.Helper()
	table, got, err := session.ReadCalibrationTable(m.path(name))
	require.NoError(m.t, err)
	assert.Equal(m.t, format, got)
	return table
}

func TestCalibrateReadsEveryKindOfSample(t *testing.T) {
	m := bare(t, realLibrary(t, loader.ONNXRuntime, ""))
	model := m.negation("N", 1)
	row := func(v float32) tensor.Tensor { return tensor.Of([]float32{v}, 1, 1) }
	m.saveArray("samples/a.npy", row(1))
	m.saveArchive("samples/b.npz", tensor.Map{"x": row(2)})
	m.saveProto("samples/c.pb", "x", row(3))
	m.saveProto("samples/test_data_set_0/input_0.pb", "", row(-4))
	m.saveProto("samples/test_data_set_0/output_0.pb", "y", row(99))
	m.write("samples/README.txt", []byte("Samples"))
	m.write("samples/._a.npy", []byte("what macOS adds to a copy"))

	m.ok("calibrate", model, "samples", "-o", "table.json", "--fallback").prints("4 samples")
	assert.InDelta(t, 4, m.table("table.json", session.TableJSON)["x"], 1e-6)
	m.ok("calibrate", model, "samples/test_data_set_0", m.saveArray("more.npy", row(5)), "-o", "t", "--format", "native", "--fallback").prints("2 samples")
	assert.InDelta(t, 5, m.table("t", session.TableNative)["x"], 1e-5)

	m.write("samples/cut.npy", m.read("more.npy")[:20])
	m.run("calibrate", model, "samples", "-o", "bad", "--fallback").fails(1, "cut.npy")
	m.write("empty/note.txt", nil)
	m.run("calibrate", model, "empty", "-o", "bad", "--fallback").fails(1, "no samples")
	m.run("calibrate", "mlp-8.6.0-sm90.plan", "samples", "-o", "bad").fails(1, "plan")
	assert.NoFileExists(t, m.path("bad"))
}

func TestCalibrateThenBuildINT8(t *testing.T) {
	m := onFake(t, "10")
	m.ok("calibrate", "mlp.onnx", "mlp-x.npy", "-o", "tables/mlp")
	assert.Contains(t, m.table("tables/mlp", session.TableFlatBuffers), "x")
	m.run("build", "mlp.onnx", "-o", "p", "--int8").fails(1, "calibration")
	m.run("build", "mlp.onnx", "-o", "p", "--int8", "--calibration", "missing").fails(1, "missing")
	m.ok("build", "mlp.onnx", "-o", "p", "--int8", "--calibration", "tables/mlp")
}

func TestRealRTXBuildsINT8FromTheFallbacksTable(t *testing.T) {
	m := bare(t, realLibrary(t, loader.TensorRT, "rtx"), realLibrary(t, loader.ONNXRuntime, ""))
	m.ok("calibrate", "mlp.onnx", "mlp-x.npy", "-o", "table", "--fallback")
	m.ok("build", "mlp.onnx", "-o", "p", "--int8", "--calibration", "table", "--level", "0")
}
