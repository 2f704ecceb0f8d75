package server_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestConfigsAreCompletedAsInTriton(t *testing.T) {
	total := onnxtest.New().Input("x", tensor.TypeFloat32, "N", 2).Init("axis", tensor.Of([]int64{1}, 1)).
		Node("ReduceSum", "x axis", "y", onnxtest.Attr("keepdims", 0)).Output("y", tensor.TypeFloat32, "N").Bytes()
	scalar := scale(2, []any{}...)
	// Each model is sent the numbers 1 and 2, or 1 if that fills the shape.
	cases := map[string]struct {
		model                         []byte
		config, served, shape, answer string
	}{
		"onlyInputs":  {scale(2), `input { name: "x" data_type: TYPE_FP32 dims: 2 }`, `"max_batch_size":32`, "[1,2]", `[1,2],"data":[2,4]`},
		"onlyOutputs": {scale(2), `max_batch_size: 0 output { name: "y" dims: 2 } dynamic_batching {}`, `"dynamic_batching":{`, "[1,2]", `[1,2],"data":[2,4]`},
		"onlyNames":   {scale(2), `output { name: "y" }`, `"max_batch_size":32`, "[1,2]", `[1,2],"data":[2,4]`},
		"wholeShape":  {scale(2), `input { name: "x" dims: [-1, 2] } dynamic_batching {}`, `"max_batch_size":0`, "[1,2]", `[1,2],"data":[2,4]`},
		"defaults":    {scale(2), `backend: "onnxruntime"`, `"version_policy":{"latest":{"num_versions":1}}`, "[1,2]", `[1,2],"data":[2,4]`},
		"noBatches":   {scale(2, 2), `dynamic_batching {}`, `"max_batch_size":0`, "[2]", `[2],"data":[2,4]`},
		"label":       {total, `max_batch_size: 4`, `"reshape":{"shape":[]}`, "[1,2]", `[1,1],"data":[3]`},
		"scalar":      {scalar, `input { name: "x" dims: 1 }`, `"dims":[1]`, "[1]", `[1],"data":[2]`},
		"ownShape":    {scalar, `backend: "onnxruntime"`, `"dims":[1]`, "[]", `[1],"data":[2]`},
		"rowsOfOne": {scale(2, "N"), `max_batch_size: 4 dynamic_batching {} input { name: "x" dims: 1 reshape: { shape: [ ] } } output { name: "y" dims: [1, 1] reshape {} }`,
			`"dims":[1,1]`, "[2,1]", `[2,1,1],"data":[2,4]`},
		"noBatchAxis": {scale(2, 1, 2, 1, 1), `input { name: "x" dims: 2 reshape { shape: [1, 2, 1, 1] } } output { name: "y" dims: 2 reshape { shape: [1, 2, 1, 1] } }`,
			`"max_batch_size":0`, "[2]", `[2],"data":[2,4]`},
		"dynamicAxis": {scale(2, "N", 1, "L"), `max_batch_size: 2 input { name: "x" dims: [-1, 1] reshape { shape: [1, -1] } }`, `"reshape":{"shape":[1,-1]}`, "[1,2,1]", `[1,1,2],"data":[2,4]`},
		"tuned": {scale(2), `max_batch_size: 8
			model_metrics { metric_control: [{ metric_identifier: { family: "nv_inference_first_response_histogram_ms" } histogram_options: { buckets: [1, 2.5] } }] }
			instance_group [{ count: 2 kind: KIND_MODEL rate_limiter { resources [{ name: "R" global: True count: 4 }] priority: 2 } }, { kind: KIND_CPU }, { gpus: 1 }]
			optimization { graph { level: 1 } execution_accelerators { gpu_execution_accelerator: [{ name: "cuda" parameters { key: "use_tf32" value: "0" } }] } }
			parameters { key: "intra_op_thread_count" value: { string_value: "0" } }`, `"count":3,"gpus":[0,1]`, "[1,2]", `[1,2],"data":[2,4]`},
	}
	refusals := map[string]string{
		`input { name: "x" dims: 3 reshape { shape: 2 } }`:                 `its dims [3] cannot be reshaped to [2]`,
		`input { name: "x" dims: [2, -1] reshape { shape: [-1, 2] } }`:     `cannot be reshaped`,
		`input { name: "x" dims: 4 reshape { shape: [1, 4] } }`:            `in the model it is float32[-1 2]`,
		`input { name: "x" reshape { shape: 2 } }`:                         `its reshape needs dims`,
		`input [{ name: "x" }, { name: "x" }]`:                             `listed twice`,
		`input { name: "x" data_type: TYPE_STRING }`:                       `in the model it is float32`,
		`parameters { key: "use_tf32" value { string_value: "perhaps" } }`: `option tf32=`,
	}
	repository := files{}
	for name, c := range cases {
		repository[name+"/1/model.onnx"], repository[name+"/config.pbtxt"] = c.model, []byte(c.config)
	}
	var causes []string
	for config, cause := range refusals {
		name := fmt.Sprint("bad", len(causes))
		repository[name+"/1/model.onnx"], repository[name+"/config.pbtxt"], causes = scale(2), []byte(config), append(causes, cause)
	}
	m := mount(t, repository.write(t, ""), controlled, true)
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			config := m.expect(t, 200, c.served, "GET /v2/models/"+name+"/config", "")
			if name != "onlyOutputs" && name != "rowsOfOne" {
				assert.NotContains(t, config, "dynamic_batching")
			}
			data := "[1,2]"
			if c.shape == "[1]" || c.shape == "[]" {
				data = "[1]"
			}
			m.expect(t, 200, `"shape":`+c.answer, "POST /v2/models/"+name+"/infer", fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":%s,"data":%s}]}`, c.shape, data))
		})
	}
	for i, cause := range causes {
		m.expect(t, 503, cause, fmt.Sprintf("GET /v2/models/bad%d/ready", i), "")
	}
	m.expect(t, 400, "takes the shape [-1 1]", "POST /v2/models/rowsOfOne/infer", `{"inputs":[{"name":"x","datatype":"FP32","shape":[2],"data":[1,2]}]}`)
}
