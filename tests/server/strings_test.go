package server_test

import (
	_ "embed"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/tensor"
)

//go:embed check_ensemble.py
var ensembleScript []byte

// TestStringsThroughAnEnsemble goes from words to numbers on the CPU, doubles them, and goes back to words.
func TestStringsThroughAnEnsemble(t *testing.T) {
	needFallback(t)
	words, numbers := []string{"one", "två", "four"}, []float32{1, 2, 4}
	encoder := func(from, to tensor.DataType, keys, values string, k, v any) []byte {
		return onnxtest.New().Opset("ai.onnx.ml", 2).Input("x", from, "N", 2).Output("y", to, "N", 2).
			Node("ai.onnx.ml.LabelEncoder", "x", "y", onnxtest.Attr(keys, k), onnxtest.Attr(values, v)).Bytes()
	}
	const text, batches = tensor.TypeString, "max_batch_size: 8 dynamic_batching {} "
	dir := files{
		"tokenize/1/model.onnx": encoder(text, tensor.TypeFloat32, "keys_strings", "values_floats", words, numbers), "tokenize/config.pbtxt": []byte(batches),
		"label/1/model.onnx": encoder(tensor.TypeFloat32, text, "keys_floats", "values_strings", numbers, words), "label/config.pbtxt": []byte(batches),
		"double/1/model.onnx": scale(2), "double/config.pbtxt": []byte(batches + `output { name: "y" label_filename: "labels.txt" }`),
		"double/labels.txt": []byte("first\nsecond\n"),
		"echo/1/model.onnx": onnxtest.New().Input("x", text, "N").Node("Identity", "x", "y").Output("y", text, "N").Bytes(),
		"words/config.pbtxt": ensemble(`max_batch_size: 8 input { name: "x" data_type: TYPE_STRING dims: 2 }
			output [{ name: "y" data_type: TYPE_STRING dims: 2 }, { name: "scores" data_type: TYPE_FP32 dims: 2 }]`,
			"tokenize x=x > y=numbers", "double x=numbers > y=scores", "label x=scores > y=y"),
	}.write(t, "")
	check := func(t *testing.T, p *process) {
		p.expect(t, 200, `"datatype":"BYTES","shape":[1,2],"data":["four","två"]`, "POST /v2/models/words/infer",
			`{"inputs":[{"name":"x","datatype":"BYTES","shape":[1,2],"data":[["två","one"]]}]}`)
		assert.Equal(t, "http passed\ngrpc passed\n", runPython(t, ensembleScript, p.httpAddress, p.grpcAddress))
	}
	t.Run("CPU", func(t *testing.T) { check(t, onCPU(t, dir)) })
	t.Run("GPU", func(t *testing.T) {
		check(t, onGPU(t, dir, server.Options{Fallback: true, Settings: map[string]string{"trt_builder_optimization_level": "0"}}).loaded(t))
	})
}
