package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

type diagnosis struct {
	Line, Version, Error        string
	Features                    []string
	TensorRT, CUDA, ONNXRuntime struct {
		Version, Error string
		Tried          []string
		Found          []struct{ Path, Error string }
	}
	GPUs []struct{ Name string }
}

func TestDoctorOnEachLine(t *testing.T) {
	eachLine(t, func(t *testing.T, m *machine, line string) {
		var d diagnosis
		m.ok("doctor", "--json").decode(&d)
		assert.Equal(t, line, d.Line)
		for _, v := range fake.Versions() {
			if string(v.Line) == line {
				assert.Equal(t, v.String(), d.Version)
			}
		}
		assert.Equal(t, line == "rtx", strings.Contains(strings.Join(d.Features, ","), "building without a GPU"))
		assert.GreaterOrEqual(t, len(d.TensorRT.Found), len(lines))
		assert.Len(t, d.GPUs, 2)
		assert.NotEmpty(t, d.CUDA.Version)
		m.ok("doctor").prints(d.Version, "Fake GPU", "模型 é")
	})
}

func TestDoctorWithNothingInstalled(t *testing.T) {
	m := bare(t)
	var d diagnosis
	m.run("doctor", "--json").fails(1, "puretrt install").decode(&d)
	assert.Empty(t, d.Line)
	assert.NotEmpty(t, d.Error)
	assert.Contains(t, d.CUDA.Error, "puretrt install cuda")
	assert.Contains(t, d.ONNXRuntime.Error, "puretrt install onnxruntime")
	require.NotEmpty(t, d.TensorRT.Tried)
	m.run("doctor", "--verbose").fails(1).prints(d.TensorRT.Tried...)
}

func TestDoctorSaysWhyALibraryIsUnusable(t *testing.T) {
	m := bare(t)
	name := sharedlib.Name("nvinfer", "10")
	m.write("lib/"+name, []byte(strings.Repeat("not a library\n", 20)))
	var d diagnosis
	m.with("PURETRT_LIB_PATH="+m.path("lib")).run("doctor", "--json").fails(1, name).decode(&d)
	require.Len(t, d.TensorRT.Found, 1)
	assert.NotEmpty(t, d.TensorRT.Found[0].Error)
}

func TestDoctorOnRealLibraries(t *testing.T) {
	m := bare(t, realLibrary(t, loader.TensorRT, "rtx"), realLibrary(t, loader.ONNXRuntime, ""))
	var d diagnosis
	m.ok("doctor", "--json").decode(&d)
	assert.Equal(t, "rtx", d.Line)
	assert.Regexp(t, `^1\.\d+\.\d+$`, d.Version)
	assert.Regexp(t, `^1\.\d+`, d.ONNXRuntime.Version)
	m.with("PURETRT_LINE=10").run("doctor").fails(1, "line 10")
	m.with("PURETRT_LINE=ten").run("doctor").fails(1, "PURETRT_LINE")
}

func TestWrongUsage(t *testing.T) {
	m := newMachine(t)
	for line, want := range map[string]string{
		"biuld":                                 "build",
		"doctor extra":                          "extra",
		"doctor --jsn":                          "--jsn",
		"install nonesuch":                      "nonesuch",
		"install --cuda 7":                      "12 or 13",
		"build":                                 "one argument",
		"build mlp.onnx":                        "-o PLAN",
		"build mlp.onnx -o mlp.onnx":            "overwrite",
		"build mlp.onnx -o .":                   "folder",
		"build mlp.onnx -o p --level 9":         "5",
		"build mlp.onnx -o p --set fp16=1":      "trt_fp16_enable",
		"build mlp.onnx -o p --set tf32":        "KEY=VALUE",
		"build mlp.onnx -o p --shapes x:1xN":    "--shapes",
		"run mlp.onnx mlp-x.npy":                "one argument",
		"run mlp.onnx --input-shapes x":         "--input-shapes",
		"inspect":                               "one argument",
		"calibrate mlp.onnx -o t":               "samples",
		"calibrate mlp.onnx . -o t --method kl": "entropy",
		"cache":                                 "list",
		"cache clear":                           "clear",
		"cache prune --max-size 20":             "unit",
		"cache prune --older-than 1m":           "unit",
		"cache prune --older-than -3d":          "positive",
	} {
		assert.Empty(t, m.run(strings.Fields(line)...).fails(2, want, "--help").stdout, line)
	}
}

func TestHelpAndVersion(t *testing.T) {
	m := newMachine(t)
	m.ok("--help").prints("install", "doctor", "build", "run", "inspect", "cache", "calibrate")
	m.ok("help", "keys").prints("trt_fp16_enable", "allow_host_code")
	assert.Equal(t, m.ok("--version").stdout, m.ok("version").prints("puretrt version").stdout)
}

func TestInstallWithoutPip(t *testing.T) {
	newMachine(t).run("install", "cuda").fails(1, "pip")
}
