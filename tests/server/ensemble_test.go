package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

// rowsOfTwo is the head of an ensemble that takes and gives what a model of [scale] does.
const rowsOfTwo = `max_batch_size: 8 input { name: "x" data_type: TYPE_FP32 dims: 2 } output { name: "y" data_type: TYPE_FP32 dims: 2 }`

// ensemble returns a config. A step is like "model@2 x=in > y=out": a model, perhaps its version, its input_map and its output_map.
func ensemble(head string, steps ...string) []byte {
	text := `platform: "ensemble" ` + head + " ensemble_scheduling {"
	for _, step := range steps {
		words, field := strings.Fields(step), "input_map"
		model, version, pinned := strings.Cut(words[0], "@")
		if !pinned {
			version = "-1"
		}
		text += fmt.Sprintf("\nstep { model_name: %q model_version: %s", model, version)
		for _, word := range words[1:] {
			if key, value, ok := strings.Cut(word, "="); ok {
				text += fmt.Sprintf(" %s { key: %q value: %q }", field, key, value)
			} else {
				field = "output_map"
			}
		}
		text += " }"
	}
	return []byte(text + "}")
}

// sum is y = a + b.
func sum(dims ...any) []byte {
	return onnxtest.New().Input("a", tensor.TypeFloat32, dims...).Input("b", tensor.TypeFloat32, dims...).
		Node("Add", "a b", "y").Output("y", tensor.TypeFloat32, dims...).Bytes()
}

func (c *client) statistics(t *testing.T, model string) *inference.ModelStatistics {
	t.Helper()
	return harness.Must(c.ModelStatistics(t.Context(), &inference.ModelStatisticsRequest{Name: model}))(t).GetModelStats()[0]
}

var controlled = server.Options{BuildInProcess: true, Control: true, Poll: -1}

func TestEnsembleBranchesNestsAndBatches(t *testing.T) {
	const batches = "max_batch_size: 8 dynamic_batching {} instance_group { count: 1 }"
	m := mount(t, files{
		"two/1/model.onnx": scale(2), "two/2/model.onnx": scale(1000), "two/config.pbtxt": []byte(batches + " version_policy { all {} }"),
		"three/1/model.onnx": scale(3), "three/config.pbtxt": []byte(batches),
		"five/1/model.onnx": scale(5), "five/config.pbtxt": []byte("instance_group { gpus: 1 }"),
		"sum/1/model.onnx": sum("N", 2), "sum/config.pbtxt": []byte(batches),
		"inner/config.pbtxt": ensemble(rowsOfTwo, "sum a=left b=right > y=y", "three x=x > y=left", "five x=x > y=right"),
		"all/config.pbtxt": ensemble(rowsOfTwo+` output { name: "half" data_type: TYPE_FP32 dims: 2 }`,
			"two@1 x=x > y=half", "inner x=half > y=eight", "three x=eight > y=y"),
	}.write(t, ""), controlled, true)
	require.NoError(t, m.WaitReady(t.Context()))
	assert.Zero(t, m.metric(t, `puretrt_load_failures_total{model="all"}`), "to wait for a member is no failure")
	m.expect(t, 200, `"platform":"ensemble"`, "GET /v2/models/all", "")
	m.expect(t, 200, `"model_name":"inner"`, "GET /v2/models/all/config", "")
	m.expect(t, 200, `"data":[144,48]},{"name":"half","datatype":"FP32","shape":[1,2],"data":[6,2]`, "POST /v2/models/all/infer", rowJSON(3))
	m.expect(t, 200, `"outputs":[{"name":"half"`, "POST /v2/models/all/infer", strings.Replace(rowJSON(3), "{", `{"outputs":[{"name":"half"}],`, 1))
	assert.EqualValues(t, 1, m.statistics(t, "sum").GetInferenceCount(), "a step that no requested output needs does not run")

	fake.SetKernelDelay(2 * time.Millisecond)
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range 8 {
				x := float32(100*caller + i)
				y, _, err := m.ask(t.Context(), caller%2 == 0, "all", x)
				assert.NoError(t, err)
				assert.Equal(t, 48*x, y)
			}
		})
	}
	callers.Wait()
	all, three := m.statistics(t, "all"), m.statistics(t, "three")
	assert.EqualValues(t, 130, all.GetExecutionCount())
	assert.EqualValues(t, 2*129, three.GetInferenceCount())
	assert.Less(t, three.GetExecutionCount(), three.GetInferenceCount(), "steps are joined into batches")
	assert.Greater(t, all.GetInferenceStats().GetComputeInfer().GetNs(), three.GetInferenceStats().GetComputeInfer().GetNs())

	for body, cause := range map[string]string{
		`{"inputs":[]}`: `input \"x\" is missing`, strings.Replace(rowJSON(1), `"x"`, `"z"`, 1): `no input \"z\"`,
		strings.Replace(rowJSON(1), "FP32", "INT32", 1): "takes float32", strings.Replace(rowJSON(1), "[1,2]", "[2,1]", 1): "takes the shape",
	} {
		m.expect(t, 400, cause, "POST /v2/models/all/infer", body)
	}

	var canceled sync.WaitGroup
	for i := range 32 {
		canceled.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*400*time.Microsecond)
			defer cancel()
			if y, _, err := m.ask(ctx, true, "all", 1); err == nil {
				assert.EqualValues(t, 48, y)
			}
			m.expect(t, 200, `"data":[96,48]`, "POST /v2/models/all/infer", rowJSON(2))
		})
	}
	canceled.Wait()
}

func TestEnsembleFailsAtLoadByName(t *testing.T) {
	cases := map[string]struct {
		config []byte
		cause  string
	}{
		"missing":   {ensemble(rowsOfTwo, "nobody x=x > y=y"), `step 1, model "nobody": the member does not serve: there is no model "nobody"`},
		"failed":    {ensemble(rowsOfTwo, "python x=x > y=y"), `does not support the platform or backend "python"`},
		"version":   {ensemble(rowsOfTwo, "m@7 x=x > y=y"), `no version "7"`},
		"loop":      {ensemble(rowsOfTwo, "m x=b > y=a", "m x=a > y=b", "m x=b > y=y"), `the steps form a cycle: step 2, model "m", reads the tensor "a"`},
		"self":      {ensemble(rowsOfTwo, "self x=x > y=y"), "cycle: self contains self"},
		"ping":      {ensemble(rowsOfTwo, "pong x=x > y=y"), "cycle: ping contains pong contains ping"},
		"pong":      {ensemble(rowsOfTwo, "ping x=x > y=y"), "cycle: pong contains ping contains pong"},
		"outside":   {ensemble(rowsOfTwo, "ping x=x > y=y"), `model "ping" is not ready`},
		"type":      {ensemble(strings.Replace(rowsOfTwo, "FP32", "INT32", 1), "m x=x > y=y"), `the tensor "x" is int32[-1 2] as "x" of the ensemble, which does not fit float32[-1 2] as "x" of model "m"`},
		"shape":     {ensemble(rowsOfTwo, "m x=x > y=t", "wide x=t > y=y"), `the tensor "t" is float32[-1 2] as "y" of model "m", which does not fit float32[-1 3]`},
		"result":    {ensemble(strings.Replace(rowsOfTwo, "dims: 2 }", "dims: 3 }", 1), "wide x=x > y=y"), `does not fit float32[-1 2] as "y" of the ensemble`},
		"rows":      {ensemble(strings.Replace(rowsOfTwo, "8", "64", 1), "m x=x > y=y"), "its max_batch_size is 32, and the ensemble's is 64"},
		"key":       {ensemble(rowsOfTwo, "m in=x > y=y"), `input_map has the key "in"`},
		"unmapped":  {ensemble(rowsOfTwo, "m > y=y"), `input_map lacks the model's input "x"`},
		"outputKey": {ensemble(rowsOfTwo, "m x=x > out=y"), `output_map has the key "out"`},
		"unwritten": {ensemble(rowsOfTwo, "m x=x > y=t"), `no step writes the output "y"`},
		"twice":     {ensemble(rowsOfTwo, "m x=x > y=y", "m x=x > y=y"), `step 2, model "m", writes the tensor "y"`},
		"dangling":  {ensemble(rowsOfTwo, "m x=t > y=y"), `reads the tensor "t", which is no input`},
		"untyped":   {ensemble(`output { name: "y" }`, "m x=x > y=y"), "needs a data_type and dims"},
		"stepless":  {[]byte(`platform: "ensemble"`), "has ensemble_scheduling"},
	}
	repository := files{
		"m/1/model.onnx": scale(2), "wide/1/model.onnx": scale(2, "N", 3), "good/config.pbtxt": ensemble(rowsOfTwo, "m x=x > y=y"),
		"python/1/model.py": nil, "python/config.pbtxt": []byte(`backend: "python"`),
	}
	for name, c := range cases {
		repository[name+"/1/empty"], repository[name+"/config.pbtxt"] = nil, c.config
	}
	m := mount(t, repository.write(t, ""), controlled, true)
	for name, c := range cases {
		var answer struct{ Error string }
		require.NoError(t, json.Unmarshal([]byte(m.expect(t, 503, name, "GET /v2/models/"+name+"/ready", "")), &answer))
		assert.Contains(t, answer.Error, c.cause, name)
		assert.ErrorContains(t, m.WaitReady(t.Context()), fmt.Sprintf("model %q", name))
	}
	assert.NotContains(t, m.expect(t, 200, "", "POST /v2/repository/index", ""), "LOADING")
	m.expect(t, 200, `"data":[2,2]`, "POST /v2/models/good/infer", rowJSON(1))
}

func TestEnsembleFollowsItsMembers(t *testing.T) {
	dir := files{
		"m/1/model.onnx": scale(2), "one/1/model.onnx": scale(1),
		"inner/config.pbtxt": ensemble(rowsOfTwo, "one x=x > y=t", "m x=t > y=y"), "outer/config.pbtxt": ensemble(rowsOfTwo, "inner x=x > y=t", "one x=t > y=y"),
	}.write(t, "")
	m := mount(t, dir, controlled, true)
	const infer = "POST /v2/models/outer/infer"

	var stop atomic.Bool
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			for !stop.Load() {
				if y, _, err := m.ask(t.Context(), i%2 == 0, "outer", 1); !assert.NoError(t, err) || !assert.Contains(t, []float32{2, 3, 9}, y) {
					return
				}
			}
		})
	}
	files{"m/2/model.onnx": scale(3)}.write(t, dir)
	assert.NoError(t, m.Load(t.Context(), "m"))
	m.expect(t, 200, `"data":[3,3]`, infer, rowJSON(1))
	files{"inner/config.pbtxt": ensemble(rowsOfTwo, "m x=x > y=t", "m x=t > y=y")}.write(t, dir)
	assert.NoError(t, m.Load(t.Context(), "inner"))
	// A new config that cannot be served leaves the old one serving.
	files{"inner/config.pbtxt": ensemble(rowsOfTwo, "outer x=x > y=y")}.write(t, dir)
	assert.ErrorContains(t, m.Load(t.Context(), "inner"), "cycle")
	stop.Store(true)
	callers.Wait()
	m.expect(t, 200, `"data":[9,9]`, infer, rowJSON(1))

	files{"inner/config.pbtxt": ensemble(rowsOfTwo, "m x=x > y=y")}.write(t, dir)
	require.NoError(t, m.Load(t.Context(), "inner"))
	require.NoError(t, m.Unload(t.Context(), "m"))
	m.expect(t, 503, `model \"m\" is not ready: unloaded`, "GET /v2/models/outer/ready", "")
	require.NoError(t, m.Load(t.Context(), "outer"), "it loads the members")
	m.expect(t, 200, `"data":[3,3]`, infer, rowJSON(1))

	files{"m/3/model.onnx": scale(4, "N", 3)}.write(t, dir)
	require.NoError(t, m.Load(t.Context(), "m"))
	m.expect(t, 503, "does not fit", infer, rowJSON(1))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "m/3")))
	require.NoError(t, m.Load(t.Context(), "m"))
	m.expect(t, 200, `"data":[3,3]`, infer, rowJSON(1))

	require.NoError(t, m.Unload(t.Context(), "outer"))
	require.NoError(t, m.Load(t.Context(), "one"))
	m.expect(t, 503, "unloaded", infer, rowJSON(1))
}

func TestPollFindsAMissingMember(t *testing.T) {
	dir := files{"e/config.pbtxt": ensemble(rowsOfTwo, "m x=x > y=y")}.write(t, "")
	m := mount(t, dir, server.Options{BuildInProcess: true, Poll: 10 * time.Millisecond}, true)
	files{"m/1/model.onnx": scale(2)}.write(t, dir)
	m.log.await(t, `"msg":"loaded"`, `"model":"e"`)
	require.Eventually(t, func() bool { y, _, _ := m.ask(t.Context(), true, "e", 4); return y == 8 }, patience, time.Millisecond)
}

func TestEnsembleReshapesAndCrossesTheCPU(t *testing.T) {
	needFallback(t)
	o := controlled
	o.Fallback = true
	m := mount(t, files{
		"gpu/1/model.onnx": scale(2), "cpu/1/model.onnx": scale(3), "cpu/config.pbtxt": []byte("instance_group { kind: KIND_CPU }"),
		"deep/1/model.onnx": scale(5, "N", 2, 1),
		"deep/config.pbtxt": []byte(`input { name: "x" dims: 2 reshape { shape: [2, 1] } } output { name: "y" dims: 2 reshape { shape: [2, 1] } }`),
		"row/1/model.onnx":  scale(7, 2), "sum/1/model.onnx": sum("N", 2),
		"e/config.pbtxt": ensemble(`max_batch_size: 8 input { name: "x" data_type: TYPE_FP32 dims: [1, 2] reshape { shape: 2 } }
			output { name: "y" data_type: TYPE_FP32 dims: [2, 1] reshape { shape: 2 } }`,
			"gpu x=x > y=a", "deep x=a > y=b", "cpu x=b > y=c", "row x=b > y=d", "sum a=c b=d > y=y"),
	}.write(t, ""), o, true)
	require.NoError(t, m.WaitReady(t.Context()))
	const infer, body = "POST /v2/models/e/infer", `{"inputs":[{"name":"x","datatype":"FP32","shape":[%d,1,2],"data":[%s]}]}`
	m.expect(t, 200, `"shape":[1,2,1],"data":[100,300]`, infer, fmt.Sprintf(body, 1, "1,3"))
	m.expect(t, 400, `step 4, model \"row\": input \"x\" takes the shape [2]`, infer, fmt.Sprintf(body, 2, "1,2,3,4"))
}
