package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tests/harness"
)

// TestGPU is one test so that MiniLM builds while tritonclient runs.
func TestGPU(t *testing.T) {
	var sentences *process
	path := sentenceModel(t)
	if path != "" {
		sentences = serveSentences(t, path)
	}
	t.Run("tritonclient", tritonClientOnGPU)
	if path == "" {
		harness.Model(t, "minilm") // It skips, and says how to get the model.
	}
	sentences.loaded(t).expect(t, 200, "", "GET /v2/models/minilm/ready", "")
	t.Run("perf_analyzer", func(t *testing.T) {
		var shapes []string
		for _, name := range sentenceInputs {
			shapes = append(shapes, "--shape", fmt.Sprint(name, ":", tokens))
		}
		checkPerfAnalyzer(t, sentences, "minilm", shapes...)
	})
	t.Run("callers", func(t *testing.T) {
		l := newLoad(t, sentences, path)
		for _, kind := range l.kinds {
			l.run(t, kind, 100*time.Millisecond)
		}
		assert.Positive(t, sentences.metric(t, `puretrt_gpu_memory_bytes{model="minilm",version="1"}`))
	})
}

func TestFallbackOnTheGPU(t *testing.T) {
	if _, err := session.FallbackGPUVersion(); err != nil || !harness.Real() {
		t.Skip("SKIPPED: the CUDA provider needs a real GPU:", err)
	}
	dir := files{
		"double/1/model.onnx": scale(2), "whole/1/model.onnx": scale(2), "e/config.pbtxt": ensemble(rowsOfTwo, "double x=x > y=a", "whole x=a > y=y"),
		"whole/config.pbtxt": []byte(`parameters [{ key: "build_in_background" value { string_value: "0" } }, { key: "trt_op_types_to_exclude" value { string_value: "Mul" } }]`),
	}.write(t, "")
	settings := map[string]string{"trt_builder_optimization_level": "0", "trt_engine_cache_path": t.TempDir()}
	p := onGPU(t, dir, server.Options{FallbackGPU: true, BuildInBackground: true, Settings: settings}).loaded(t)
	const labels = `{model="double",version="1"}`
	ask := func() { p.expect(t, 200, `"data":[12,4]`, "POST /v2/models/e/infer", rowJSON(3)) }
	ask()
	for p.metric(t, "puretrt_engines_building"+labels) > 0 {
		ask()
	}
	before := p.metric(t, "puretrt_fallback_batches_total"+labels)
	ask()
	assert.Equal(t, before, p.metric(t, "puretrt_fallback_batches_total"+labels))
	assert.Zero(t, p.metric(t, "puretrt_engines_failed"+labels))
	p.expect(t, 200, "KIND_GPU", "GET /v2/models/whole/config", "")
}

func tritonClientOnGPU(t *testing.T) {
	const native, converted, other = "BOOL INT32 INT64 FP16 FP32", "UINT8 FP64", "UINT16 UINT32 UINT64 INT8 INT16 BF16"
	dir := files{
		"native/1/model.onnx": echo(native), "converted/1/model.onnx": echo(converted), "other/1/model.onnx": echo(other),
		"other/config.pbtxt": []byte(`instance_group { kind: KIND_CPU } parameters { key: "fallback" value { string_value: "1" } }`),
	}.write(t, "")
	p := onGPU(t, dir, server.Options{Settings: map[string]string{"trt_builder_optimization_level": "0", "allow_float64_as_float32": "1"}}).loaded(t)
	for model, names := range map[string]string{"native": native, "converted": converted} {
		t.Run(model, func(t *testing.T) {
			p.expect(t, 200, "", "GET /v2/models/"+model+"/ready", "")
			assert.Contains(t, p.log.await(t, `"msg":"loaded"`, `"model":"`+model)["on"], "TensorRT")
			checkTypes(t, p, model, names, "--narrow")
		})
	}
	t.Run("other", func(t *testing.T) { // Not every line has these types, so they run beside it.
		needFallback(t)
		checkTypes(t, p, "other", other)
	})
}
