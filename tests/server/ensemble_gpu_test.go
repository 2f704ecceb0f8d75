package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// TestEnsembleOnGPU passes a square, far larger than any request or response, from one model to another.
func TestEnsembleOnGPU(t *testing.T) {
	needFallback(t)
	side := int64(1024)
	if harness.Real() {
		side = 4096
	}
	ramp := make([]float32, side)
	for i := range ramp {
		ramp[i] = float32(i)
	}
	const f32 = tensor.TypeFloat32
	// Element (i, j) of the square is x × i + j, and shrink gives each row's greatest.
	grow := onnxtest.New().Input("x", f32, "N", 1, 1).Init("i", tensor.Of(ramp, 1, side, 1)).Init("j", tensor.Of(ramp, 1, 1, side)).
		Node("Mul", "x i", "rows").Node("Add", "rows j", "y").Output("y", f32, "N", int(side), int(side)).Bytes()
	shrink := onnxtest.New().Opset("", 17).Input("x", f32, "N", int(side), int(side)).
		Node("ReduceMax", "x", "y", onnxtest.Attr("axes", []int{2}), onnxtest.Attr("keepdims", 0)).Output("y", f32, "N", int(side)).Bytes()
	head := fmt.Sprintf(`max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: [1, 1] } output { name: "y" data_type: TYPE_FP32 dims: %d }`, side)
	const large, small = "max_batch_size: 2 dynamic_batching {} instance_group { count: 1 gpus: 0 }", "max_batch_size: 16 dynamic_batching {} instance_group { count: 2 }"
	p := onGPU(t, files{
		"grow/1/model.onnx": grow, "grow/config.pbtxt": []byte(large), "shrink/1/model.onnx": shrink, "shrink/config.pbtxt": []byte(large),
		"shrinkOnCPU/1/model.onnx": shrink, "shrinkOnCPU/config.pbtxt": []byte("instance_group { kind: KIND_CPU }"),
		"inner/config.pbtxt":   ensemble(strings.Replace(head, "dims: [1, 1]", fmt.Sprintf("dims: [%d, %[1]d]", side), 1), "shrink x=x > y=y"),
		"direct/config.pbtxt":  ensemble(head, "grow x=x > y=square", "shrink x=square > y=y"),
		"nested/config.pbtxt":  ensemble(head, "grow x=x > y=square", "inner x=square > y=y"),
		"viaHost/config.pbtxt": ensemble(head, "grow x=x > y=square", "shrinkOnCPU x=square > y=y"),

		"two/1/model.onnx": scale(2), "two/config.pbtxt": []byte(small), "sum/1/model.onnx": sum("N", 2), "sum/config.pbtxt": []byte(small),
		"three/1/model.onnx":   scale(3, "N", 2, 1),
		"three/config.pbtxt":   []byte(small + `input { name: "x" dims: 2 reshape { shape: [2, 1] } } output { name: "y" dims: 2 reshape { shape: [2, 1] } }`),
		"diamond/config.pbtxt": ensemble(rowsOfTwo, "two x=x > y=top", "two x=top > y=left", "three x=top > y=right", "sum a=left b=right > y=y"),
	}.write(t, ""), server.Options{Fallback: true, Settings: map[string]string{"trt_builder_optimization_level": "0"}}).loaded(t)
	for _, model := range []string{"grow", "shrink", "two", "three", "sum"} {
		assert.Contains(t, p.log.await(t, `"msg":"loaded"`, `"model":"`+model+`"`)["on"], "TensorRT", model)
	}
	result := func(t *testing.T, r *inference.ModelInferRequest) []float32 {
		response, err := p.ModelInfer(t.Context(), r)
		if !assert.NoError(t, err) {
			return nil
		}
		values, err := tensor.Data[float32](tensor.FromBytes(f32, response.GetRawOutputContents()[0]))
		assert.NoError(t, err)
		return values
	}

	// A square that went through the host would show in what the server allocates, as it does for viaHost.
	for _, model := range []string{"direct", "nested", "viaHost"} {
		t.Run(model, func(t *testing.T) {
			const allocated = "go_memstats_alloc_bytes_total"
			before, fastest := p.metric(t, allocated), time.Hour
			for x := float32(0); x < 3; x++ {
				began := time.Now()
				got := result(t, request(model, "x", "FP32", tensor.Of([]float32{x, x + 9}, 2, 1, 1)))
				fastest = min(fastest, time.Since(began))
				require.Len(t, got, 2*len(ramp))
				for i, v := range ramp {
					require.Equal(t, [2]float32{x*v + ramp[side-1], (x+9)*v + ramp[side-1]}, [2]float32{got[i], got[len(ramp)+i]}, "row %d", i)
				}
			}
			bytes, squares := p.metric(t, allocated)-before, float64(2*4*side*side)
			t.Logf("%s: the tensor between the steps has %.0f MiB; 3 requests allocated %.1f MiB, and the fastest took %v", model, squares/(1<<20), bytes/(1<<20), fastest)
			assert.Equal(t, model == "viaHost", bytes >= squares)
		})
	}
	t.Run("diamond", func(t *testing.T) {
		each, began := 10, time.Now()
		if harness.Real() {
			each = 300
		}
		var callers sync.WaitGroup
		for caller := range 32 {
			callers.Go(func() {
				for i := range each {
					var x, want []float32
					for n := range 2 * (1 + (caller+i)%3) {
						v := float32(caller*10000 + i*10 + n)
						x, want = append(x, v), append(want, 10*v)
					}
					if !assert.Equal(t, want, result(t, request("diamond", "x", "FP32", tensor.Of(x, int64(len(x)/2), 2)))) {
						return
					}
				}
			})
		}
		callers.Wait()
		last := p.statistics(t, "sum")
		t.Logf("%d requests in %v; the last step ran %d batches", 32*each, time.Since(began), last.GetExecutionCount())
		assert.EqualValues(t, 32*each, last.GetInferenceStats().GetSuccess().GetCount())
	})
}
