package modelfile

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

const (
	unpack      = ": unpack it and give the model inside"
	fromPyTorch = ": export the model to ONNX with torch.onnx.export (for YOLO, `yolo export format=onnx`)"
	fromKeras   = ": convert the model to ONNX with tf2onnx or Keras' model.export"
	asInput     = ": it may be an input, so check the order of the arguments"
	fromWeights = ", which has weights but no graph: get the model's ONNX export, or make one with `optimum-cli export onnx`"
	redownload  = ", probably from a failed download: fetch the file itself (on Hugging Face a /resolve/ link, on GitHub a /raw/ one), signed in if it is private"
)

var signatures = []struct {
	offset      int
	magic, what string
}{
	{0, "\x1f\x8b", "a gzip archive" + unpack},
	{0, "\xfd7zXZ\x00", "an xz archive" + unpack},
	{0, "\x28\xb5\x2f\xfd", "a Zstandard archive" + unpack},
	{0, "BZh", "a bzip2 archive" + unpack},
	{0, "7z\xbc\xaf\x27\x1c", "a 7-Zip archive" + unpack},
	{0, "Rar!\x1a\x07", "a RAR archive" + unpack},
	{257, "ustar\x00", "a tar archive" + unpack},
	{257, "ustar  \x00", "a tar archive" + unpack},
	{0, "GGUF", "a GGUF file for llama.cpp: get the model's ONNX export instead"},
	{4, "TFL3", "a TensorFlow Lite model: convert it to ONNX with `python -m tf2onnx.convert --tflite`"},
	{4, "ORTM", "a model in ONNX Runtime's own .ort format: give the .onnx file that it was made from"},
	{4, "ET12", "an ExecuTorch program" + fromPyTorch},
	{0, "\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras saves" + fromKeras},
	{0, "\x93NUMPY", "a NumPy array" + asInput},
	{0, "\x89PNG", "a PNG image" + asInput},
	{0, "\xff\xd8\xff", "a JPEG image" + asInput},
	{0, "\x7fELF", "a program or shared library: if it is a plugin, give it as a plugin library, beside the model"},
	{0, "MZ\x90\x00", "a Windows program or DLL: if it is a plugin, give it as a plugin library, beside the model"},
	{0, "\x00\x05\x16\x07", "the \"._\" companion that macOS writes beside a file: give the file without that prefix"},
	{0, "\xff\xfe", "UTF-16 text, which PowerShell's > also makes of a binary file: download it again with -OutFile or curl -o"},
	{8, `{"`, "a safetensors file" + fromWeights},
}

// foreign returns what a recognised file of another kind is and what to do about
// it, or "".
func foreign(head []byte) string {
	head = head[:min(len(head), headSize)]
	if isText(head) {
		return foreignText(string(head))
	}
	for _, s := range signatures {
		if len(head) <= s.offset || !bytes.HasPrefix(head[s.offset:], []byte(s.magic)) {
			continue
		}
		// Safetensors has only a 64-bit length before its JSON.
		if s.offset != 8 || string(head[4:8]) == "\x00\x00\x00\x00" {
			return s.what
		}
	}
	if bytes.HasPrefix(head, []byte("PK\x03\x04")) || bytes.HasPrefix(head, []byte("PK\x05\x06")) {
		return foreignZip(string(head))
	}
	if len(head) > 1 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 {
		return "a Python pickle, such as an old PyTorch checkpoint" + fromPyTorch
	}
	if head[0] == '\n' {
		return "perhaps a TensorFlow graph or a Caffe model: convert it to ONNX (tf2onnx does TensorFlow)"
	}
	return ""
}

// foreignZip goes by the names of the first entries.
func foreignZip(head string) string {
	switch {
	case containsAny(head, "/data.pkl", "/data/", "/.data/", "/.format_version") && !strings.Contains(head, ".onnx"):
		return "a PyTorch checkpoint or TorchScript archive" + fromPyTorch
	case strings.Contains(head, "keras_version"):
		return "a Keras archive" + fromKeras
	case strings.Contains(head, ".npy"):
		return "a NumPy .npz archive" + asInput
	}
	return "a zip archive" + unpack
}

func isText(head []byte) bool {
	return !slices.ContainsFunc(head, func(c byte) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' })
}

func foreignText(text string) string {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	lower := strings.ToLower(text)
	switch {
	case hasAnyPrefix(text, "version https://git-lfs.", "version https://hawser."):
		return "a Git LFS pointer to the real file: run `git lfs pull` in its repository"
	case strings.Contains(text, "annex/objects/"):
		return "a git-annex pointer to the real file: run `git annex get` in its repository"
	case strings.HasPrefix(text, "outs:"):
		return "a DVC pointer to the real file: run `dvc pull` and give the file that it names"
	case strings.HasPrefix(text, "<") && containsAny(lower, "<net ", "<net>"):
		return "an OpenVINO model: give the ONNX model that it was converted from"
	case strings.HasPrefix(text, "<?xml") && !strings.Contains(lower, "<html"):
		return "an XML document" + redownload
	case strings.HasPrefix(text, "<") && !strings.Contains(text, "ir_version"):
		return "an HTML page" + redownload
	case hasAnyPrefix(text, "{", "["):
		return fmt.Sprintf("JSON (%.60q), either a model's configuration or a server's error from a failed download: give or fetch the .onnx file itself", text)
	case strings.Contains(text, "ir_version"):
		return "an ONNX model in text form: load it with Python's onnx.load and save it as .onnx"
	case strings.HasPrefix(text, "TRT-"):
		return "an INT8 calibration table: give it as the calibration table, beside the model"
	}
	return fmt.Sprintf("text (%.60q): check the path, and that the download did not fail", text)
}

func containsAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(p string) bool { return strings.Contains(s, p) })
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(s, p) })
}
