package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/compare"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// compareModel computes a = 2x, b = 300a, c = relu(b) and y = c / 100. Its first weights are external.
func (m *machine) compareModel() string {
	m.write("nets/.keep", nil)
	times := func(f float32) tensor.Tensor { return tensor.Of([]float32{f, 0, 0, f}, 2, 2) }
	onnxtest.New().Input("x", tensor.TypeFloat32, "N", 2).External("u", times(2), "u.bin").Init("v", times(300)).Init("w", times(0.01)).
		Node("MatMul", "x u", "a").Node("MatMul", "a v", "b").Named("grow\x1b").Node("Relu", "b", "c").Node("MatMul", "c w", "y").
		Output("y", tensor.TypeFloat32, "N", 2).Save(m.t, m.path("nets/m.onnx"))
	return "nets/m.onnx"
}

func TestCompareWithONNXRuntime(t *testing.T) {
	m := onFake(t, "11", realLibrary(t, loader.ONNXRuntime, ""))
	model, large := m.compareModel(), m.saveArray("large.npy", tensor.Of([]float32{300, 1}, 1, 2))
	m.ok("compare", model, "-i", large, "--locate").prints("TensorRT 11", "ONNX Runtime", "from a file", "1.000000", "ok")
	m.run("compare", model, "-i", large, "--fp16", "--locate").fails(1, "tolerance").
		prints("NaN in 1 of 2", `First wrong tensor: b, from the MatMul node grow\x1b`, "180000", "in 1 pass", "fuses")

	var r compare.Report
	m.run("compare", model, "-i", large, "--fp16", "--locate-memory", "8B", "--json").fails(1).decode(&r)
	require.NotNil(t, r.Location)
	assert.Equal(t, "b", r.Location.FirstNonFinite.Name)
	assert.Equal(t, []int{2, 2, 4}, []int{r.Location.Passes, r.Location.Checked, r.Location.Tensors})
	assert.Empty(t, r.Location.Vanished)

	require.NoError(t, session.CalibrationTable{"x": 300, "a": 100}.Save(m.path("nets/t.json"), ""))
	m.run("compare", model, "-i", large, "--int8", "--set", "trt_int8_calibration_table_name=t.json", "--locate", "--atol", "5").
		fails(1).prints("First wrong tensor: b")
}

func TestCompareTwoSetsOfOptions(t *testing.T) {
	m := onFake(t, "rtx")
	args := []string{"compare", m.compareModel(), "--fp16", "--against", "tensorrt", "--input-shapes", "x:8x2"}
	first := m.ok(args...).prints("float32[8 2], generated").stdout
	assert.Equal(t, first, m.ok(args...).stdout)
	assert.NotEqual(t, first, m.ok(append(args, "--seed", "7")...).stdout)
	exact := append(args, "--atol", "0", "--rtol", "0")
	m.run(exact...).fails(1, "tolerance").prints("beyond the tolerance")
	m.ok(append(exact, "--against-set", "trt_fp16_enable=1", "--min-cosine", "1")...)
	m.ok("compare", args[1], "--against", "tensorrt", "--shapes", "x:3x2").prints("float32[3 2]")
	m.run("compare", args[1], "-i", m.saveArray("large.npy", tensor.Of([]float32{300, 1}, 1, 2)), "--fp16", "--against", "tensorrt", "--locate").
		fails(1).prints("First wrong tensor: b")
}

func TestCompareSaysWhenTensorRTDidNotRun(t *testing.T) {
	bare(t, realLibrary(t, loader.ONNXRuntime, "")).ok("compare", "mlp.onnx", "-i", "mlp-x.npy", "--fallback").prints("says nothing about TensorRT")
}

func TestCompareRefuses(t *testing.T) {
	m := bare(t)
	model := m.compareModel()
	m.run("compare", model).fails(1, `"x"`, "--input-shapes")
	m.run("compare", model, "--input-shapes", "x:1x2").fails(1, "the reference", "puretrt install")
	m.run("compare", "mlp-8.6.0-sm90.plan").fails(1, "is a plan")
	m.run("compare", model, "--atol", "NaN").fails(2, "--atol")
	m.run("compare", model, "--min-cosine", "2").fails(2, "--min-cosine")
	m.run("compare", model, "--against-set", "fp16=1").fails(2, "trt_fp16_enable")
	m.run("compare", model, "--against", "onnxruntime", "--against-set", "tf32=0").fails(2, "--against")
}
