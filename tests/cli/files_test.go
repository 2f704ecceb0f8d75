package cli_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func (m *machine) link(target, name string) string {
	m.t.Helper()
	require.NoError(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o777))
	harness.Symlink(m.t, target, m.path(name))
	return name
}

func (m *machine) find(pattern string) string {
	m.t.Helper()
	found := harness.Must(filepath.Glob(m.path(pattern)))(m.t)
	require.Len(m.t, found, 1)
	return harness.Must(filepath.Rel(m.dir, found[0]))(m.t)
}

func gzipped(t *testing.T, data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	harness.Must(w.Write(data))(t)
	require.NoError(t, w.Close())
	return b.Bytes()
}

func TestFilesThatAreNoModel(t *testing.T) {
	m := onFake(t, "10")
	m.ok("build", "mlp.onnx", "--shapes", "x:1x64", "-o", "m.plan")
	model, plan := m.read("mlp.onnx"), m.read("m.plan")
	for file, want := range map[string]string{
		m.write("empty.onnx", nil):                                      "download",
		m.write("half.onnx", model[:len(model)/2]):                      "cut short",
		m.write("half.plan", plan[:len(plan)/2]):                        "cut short",
		m.write("page.onnx", []byte("<!DOCTYPE html>\f<html>")):         "/resolve/",
		m.write("m.onnx.gz", gzipped(t, model)):                         "unpack",
		m.write("edited.onnx", append([]byte("\ufeff"), model...)):      "saved as text",
		m.write("m.json", []byte(`{"ir_version": "8", "graph": {}}`)):   "onnx.load",
		m.write("link.onnx", []byte("../models/mlp.onnx")):              "symbolic link",
		m.write("photo.onnx", []byte("RIFF\x24\x00\x00\x00WEBP")):       "WebP",
		m.write("big.onnx_data", tensor.Of([]float32{1, 2}, 2).Bytes()): "give big.onnx,",
		m.link("../blobs/abc", "dangling.onnx"):                         "link to ../blobs/abc",
		m.find("缓存/engines/*.engine"):                                   "puretrt build -o",
	} {
		for _, command := range [][]string{{"run", "-i", "mlp-x.npy"}, {"inspect"}} {
			m.run(append(command, file)...).fails(1, file, want)
		}
	}
}

func TestFilesOfOtherReleases(t *testing.T) {
	m := onFake(t, "10")
	m.ok("build", "mlp.onnx", "--shapes", "x:1x64", "-o", "m.plan")
	plan := m.read("m.plan")
	for version, want := range map[[2]byte]string{{10, 3}: "PURETRT_LIB_PATH", {11, 0}: "PURETRT_LINE=11", {9, 3}: "no TensorRT 9", {12, 0}: "no TensorRT 12"} {
		file := m.write("other.plan", slices.Concat(plan[:24], version[:], plan[26:]))
		m.run("run", file, "-i", "mlp-x.npy").fails(1, file, "10.16.1", want, "puretrt build")
	}

	const metadata = `{"names": {"0": "人", "1": "\u001b[2J"}}`
	file := m.write("yolo.engine", slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(metadata))), []byte(metadata), plan))
	m.ok("inspect", file).prints("人")
	m.ok("run", file, "-i", m.saveArray("x.npy", tensor.Zeros(tensor.TypeFloat32, 1, 64))).prints("float32[1 10]")
}

func TestFilesOfWeights(t *testing.T) {
	m := onFake(t, "10")
	weights, x := tensor.Of([]float32{2, 3}, 2), m.saveArray("x.npy", tensor.Of([]float32{1, 1}, 2))
	model := func(location string) string {
		return m.write("v1/m.onnx", onnxtest.New().Input("x", tensor.TypeFloat32, 2).External("w", weights, location).
			Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 2).Bytes())
	}
	m.write("v1/w.bin", weights.Bytes())
	m.write("v1/pointer.bin", m.read("lfs-pointer.onnx"))
	m.write("v1/page.bin", []byte("<html><body>Sign in"))
	m.link("gone", "v1/dangling.bin")
	for location, want := range map[string]string{
		"pointer.bin": "git lfs pull", "page.bin": "failed download", "dangling.bin": "leads nowhere",
		"absent.bin": "copy it there", `.\w.bin`: "Windows path", "W.bin": `rename "w.bin"`,
	} {
		m.run("run", model(location), "-i", x).fails(1, "v1/m.onnx", strings.TrimPrefix(location, `.\`), want)
	}
	m.ok("run", model("w.bin"), "-i", x).prints("[2 3]")
	m.run("run", m.link("v1/m.onnx", "current.onnx"), "-i", x).fails(1, "w.bin", "the model is a link")
}

func TestFilesOfAContextModel(t *testing.T) {
	m := onFake(t, "10")
	m.ok("run", "mlp.onnx", "-i", "mlp-x.npy", "--set", "trt_dump_ep_context_model=1", "--set", "trt_ep_context_file_path=ctx",
		"--set", "trt_weight_stripped_engine_enable=1")
	engine := m.find("ctx/*.engine")
	plan := m.read(engine)

	// Hugging Face's cache holds links to files with other names.
	for blob, file := range map[string]string{"a": "ctx/mlp_ctx.onnx", "b": engine, "c": "mlp.onnx"} {
		m.write("hub/blobs/"+blob, m.read(file))
		m.link("../../blobs/"+blob, "hub/snapshots/main/"+filepath.Base(file))
	}
	m.ok("run", "hub/snapshots/main/mlp_ctx.onnx", "-i", "mlp-x.npy", "--set", "trt_onnx_model_folder_path=hub/snapshots/main", "--output-dir", "out")
	m.holdsMLPResult("out/y.npy")

	for want, data := range map[string][]byte{"git lfs pull": m.read("lfs-pointer.onnx"), "cut short": plan[:len(plan)/2], "empty": nil} {
		m.write(engine, data)
		m.run("run", "ctx/mlp_ctx.onnx", "-i", "mlp-x.npy").fails(1, filepath.Base(engine), want)
	}
	require.NoError(t, os.Remove(m.path(engine)))
	m.run("run", "ctx/mlp_ctx.onnx", "-i", "mlp-x.npy").fails(1, filepath.Base(engine), "is missing", "copy it")
}

func TestFilesThatAreNoTensor(t *testing.T) {
	m := onFake(t, "10")
	model, array := m.negation("N"), m.read(m.saveArray("x.npy", tensor.Of([]float32{1, 2}, 2)))
	// Each has a size that raw data could have.
	padded := func(name string, data []byte) string {
		return m.write(name, append(data, "    "[len(data)%4:]...))
	}
	pointer := m.read("lfs-pointer.onnx")
	for file, want := range map[string]string{
		padded("pointer.bin", pointer):                        "git lfs pull",
		padded("pointer.npz", pointer):                        "git lfs pull",
		padded("pointer.pb", pointer):                         "git lfs pull",
		padded("page.npy", []byte("<!DOCTYPE html>")):         "failed download",
		padded("x.npy.gz", gzipped(t, array)):                 "gzip",
		padded("x.pkl", []byte("\x80\x04\x95\x00\x00")):       "pickle",
		padded("x.dat", []byte("1.0e+00\r\n-2.5e+00\r\n")):    "numbers written as text",
		m.write("wide.dat", utf16LE("1.0\r\n-2.5\r\n")):       "numbers written as text",
		padded("photo", []byte("RIFF\x24\x00\x00\x00WEBP")):   "WebP",
		padded("model", m.read("mlp.onnx")):                   "ONNX model",
		m.write("array.npz", array):                           "as .npy",
		m.write("empty.pb", nil):                              "it is empty",
		m.saveArray("double.npy", tensor.Of([]float64{1}, 1)): "astype",
	} {
		m.run("run", model, "-i", file).fails(1, file, want)
	}
	m.ok("run", model, "-i", m.write("photo.bin", m.read("photo"))).prints("float32[4]")
}

func TestFilesThatAreNoTable(t *testing.T) {
	_, err := os.Open("absent.json")
	var notFound *os.PathError // in the words of this system
	require.ErrorAs(t, err, &notFound)
	m := onFake(t, "10")
	for file, want := range map[string]string{
		"mlp.onnx": "an ONNX model", "mlp-8.6.0-sm90.plan": "a TensorRT plan", "mlp-x.npy": "a NumPy array",
		"lfs-pointer.onnx": "git lfs pull", ".": "folder", "absent.json": notFound.Err.Error(),
	} {
		m.run("build", "mlp.onnx", "--int8", "--calibration", file, "-o", "p").fails(1, "calibration table "+file, want)
	}
}

// utf16LE encodes text as Notepad's "Unicode" and PowerShell's > do.
func utf16LE(text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return data
}

func TestTablesAsEditorsSaveThem(t *testing.T) {
	m := onFake(t, "11")
	// The model that the parser gets holds the scales, and so shows what was read.
	quantized := func(table []byte) []byte {
		m.ok("build", "mlp.onnx", "-o", "p", "--int8", "--calibration", m.write("table", table),
			"--set", "trt_engine_cache_enable=0", "--set", "trt_dump_subgraphs=1", "--set", "dump_dir=dump")
		dump := m.find("dump/*")
		require.Positive(t, m.inspect(dump).Operators["QuantizeLinear"])
		model := m.read(dump)
		require.NoError(t, os.Remove(m.path(dump)))
		return model
	}
	for _, format := range []string{"native", "cache", "json"} {
		m.ok("calibrate", "mlp.onnx", "mlp-x.npy", "-o", "clean", "--format", format)
		clean := string(m.read("clean"))
		want, crlf := quantized([]byte(clean)), strings.ReplaceAll(clean, "\n", "\r\n")
		for name, table := range map[string][]byte{
			"BOM and CRLF": []byte("\ufeff" + crlf), "CR": []byte(strings.ReplaceAll(clean, "\n", "\r")), "UTF-16": utf16LE(crlf),
		} {
			assert.True(t, bytes.Equal(want, quantized(table)), "%s with %s", format, name)
		}
	}
}

func TestOptionValuesAsTheyArePasted(t *testing.T) {
	m := onFake(t, "10")
	for i, setting := range []string{"trt_engine_cache_path=~/c 0", "trt_engine_cache_path=“c 1”", "\ufefftrt_engine_cache_path = 'c 2'\u200b\r"} {
		m.ok("run", "mlp.onnx", "-i", "mlp-x.npy", "--set", setting, "--set", "trt_fp16_enable=\ufeff“True”")
		assert.Contains(t, m.find("c "+string(rune('0'+i))+"/*.engine"), "_fp16")
	}
	assert.NoDirExists(t, m.path("~"))
	m.run("run", "mlp.onnx", "--set", "trt_op_types_to_exclude=Relu;Gemm").fails(2, "separated by commas")
}
