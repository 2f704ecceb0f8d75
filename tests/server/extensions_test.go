package server_test

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

const jsonSize = "Inference-Header-Content-Length"

// classifier is a model that doubles four scores, with a label file.
func classifier(name string, labels []byte) files {
	config := `max_batch_size: 4 output { name: "y" data_type: TYPE_FP32 dims: 4 label_filename: "labels.txt" }`
	return files{name + "/1/model.onnx": scale(2, "N", 4), name + "/config.pbtxt": []byte(config), name + "/labels.txt": labels}
}

const topTwo = `{"inputs":[{"name":"x","datatype":"FP32","shape":[2,4],"data":[1,5,0.25,2, 9,0,10,3]}],"outputs":[{"name":"y","parameters":{"classification":2}}]}`

func TestClassification(t *testing.T) {
	const labels = "größe \nb: \"c\"\n\n"
	const want = `"datatype":"BYTES","shape":[2,2],"data":["10.000000:1:b: \"c\"","4.000000:3","20.000000:2","18.000000:0:größe"]`
	dir := classifier("m", []byte(labels)).write(t, "")
	for name, save := range savedAs {
		classifier(strings.ReplaceAll(name, " ", ""), save(labels)).write(t, dir)
	}
	classifier("latin", []byte("a\ngr\xf6\xdfe\n")).write(t, dir)
	for name, path := range map[string]string{"outside": "../m/labels.txt", "absent": "other.txt"} {
		f := classifier(name, nil)
		f[name+"/config.pbtxt"] = bytes.Replace(f[name+"/config.pbtxt"], []byte("labels.txt"), []byte(path), 1)
		f.write(t, dir)
	}
	p := onCPU(t, dir, "--poll", "20ms")
	p.expect(t, 200, want, inferM, topTwo)
	for name := range savedAs {
		p.expect(t, 200, want, "POST /v2/models/"+strings.ReplaceAll(name, " ", "")+"/infer", topTwo)
	}
	p.expect(t, 503, "line 2 of the label file labels.txt", "GET /v2/models/latin/ready", "")
	p.expect(t, 503, "outside the model's folder", "GET /v2/models/outside/ready", "")
	p.expect(t, 503, "other.txt", "GET /v2/models/absent/ready", "")
	p.expect(t, 200, `"label_filename":"labels.txt"`, "GET /v2/models/m/config", "")
	p.expect(t, 400, "positive integer", inferM, strings.Replace(topTwo, `":2}`, `":-2}`, 1))
	p.expect(t, 200, `"data":[2,10,`, inferM, strings.Replace(topTwo, `"classification":2`, "", 1))

	r := request("m", "x", "FP32", tensor.Of([]float32{3, 1, 2, 0}, 1, 4))
	r.Outputs = []*inference.ModelInferRequest_InferRequestedOutputTensor{{Name: "y", Parameters: map[string]*inference.InferParameter{
		"classification": {ParameterChoice: &inference.InferParameter_Int64Param{Int64Param: 1}},
	}}}
	response := harness.Must(p.ModelInfer(t.Context(), r))(t)
	assert.Equal(t, []int64{1, 1}, response.GetOutputs()[0].GetShape())
	assert.Equal(t, tensor.AppendString(nil, "6.000000:0:größe"), response.GetRawOutputContents()[0])

	files{"m/labels.txt": []byte("first\nsecond")}.write(t, dir)
	assert.Eventually(t, func() bool {
		_, answer := p.do(inferM, topTwo)
		return strings.Contains(answer, `"10.000000:1:second"`)
	}, patience, 10*time.Millisecond)
}

func TestRawBinaryRequest(t *testing.T) {
	dir := files{"lengths/1/model.onnx": scale(2, "N", "L", 2), "images/1/model.onnx": scale(2, "N", "H", "W")}.write(t, oneModel(t))
	m := mount(t, dir, server.Options{}, true)
	data := func(x ...float32) string { return string(tensor.Of(x, int64(len(x))).Bytes()) }
	m.expect(t, 200, `"shape":[1,2],"parameters":{"binary_data_size":8}}]}`+data(6, 8), inferM, data(3, 4), jsonSize, "0")
	m.expect(t, 200, `"shape":[1,2,2],"parameters":{"binary_data_size":16}}]}`+data(2, 4, 6, 8), "POST /v2/models/lengths/infer", data(1, 2, 3, 4), jsonSize, "0")
	m.expect(t, 400, "takes 8 bytes", inferM, data(1, 2, 3, 4), jsonSize, "0")
	m.expect(t, 400, "more than one dynamic axis", "POST /v2/models/images/infer", data(1, 2), jsonSize, "0")
}

func deflated(t *testing.T, data []byte) []byte {
	var b bytes.Buffer
	z := zlib.NewWriter(&b)
	harness.Must(z.Write(data))(t)
	require.NoError(t, z.Close())
	return b.Bytes()
}

// deflating sends gRPC messages in the encoding "deflate".
type deflating struct{ t *testing.T }

func (deflating) Type() string { return "deflate" }

func (d deflating) Do(w io.Writer, message []byte) error {
	_, err := w.Write(deflated(d.t, message))
	return err
}

// The answers to deflated gRPC calls are checked with tritonclient.
func TestDeflateHasTheLimitsOfGzip(t *testing.T) {
	p := onCPU(t, oneModel(t), "--max-body-bytes", "4096")
	p.expect(t, 200, `"data":[2,2]`, inferM, string(deflated(t, []byte(rowJSON(1)))), "Content-Encoding", "Deflate")
	p.expect(t, 413, "4096", inferM, string(deflated(t, make([]byte, 1<<20))), "Content-Encoding", "deflate")
	p.expect(t, 400, "zlib", inferM, rowJSON(1), "Content-Encoding", "deflate")
	conn := p.connect(t, grpc.WithCompressor(deflating{t})) //nolint:staticcheck // Its replacement is a registry for the whole process.
	_, err := inference.NewGRPCInferenceServiceClient(conn).ModelInfer(t.Context(), request("m", "x", "FP32", tensor.Zeros(tensor.TypeFloat32, 1<<17, 2)))
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.ErrorContains(t, err, "4096")
}

func TestStatistics(t *testing.T) {
	dir := files{
		"m/config.pbtxt": []byte(`version_policy { all {} } metric_tags { key: "team" value: "a\"b" }`), "m/2/model.onnx": scale(3),
		"joined/1/model.onnx": scale(2), "joined/config.pbtxt": []byte("max_batch_size: 8 dynamic_batching {} instance_group { count: 1 gpus: 0 }"),
	}.write(t, oneModel(t))
	m := mount(t, dir, server.Options{}, true)
	stats := func(name, number string) []*inference.ModelStatistics {
		return harness.Must(m.ModelStatistics(t.Context(), &inference.ModelStatisticsRequest{Name: name, Version: number}))(t).GetModelStats()
	}
	send := func(model string, rows int64) error {
		_, err := m.ModelInfer(t.Context(), request(model, "x", "FP32", tensor.Zeros(tensor.TypeFloat32, rows, 2)))
		return err
	}
	began := time.Now()
	require.NoError(t, send("m", 8))
	m.expect(t, 200, "", inferM, rowJSON(1))
	require.Error(t, send("m", 33))

	assert.Len(t, stats("", ""), 3)
	assert.Len(t, stats("m", ""), 2)
	assert.Zero(t, stats("m", "1")[0].GetLastInference(), "warming up is not counted")
	s := stats("m", "2")[0]
	times := s.GetInferenceStats()
	assert.Equal(t, []uint64{9, 2, 2, 1}, []uint64{s.GetInferenceCount(), s.GetExecutionCount(), times.GetSuccess().GetCount(), times.GetFail().GetCount()})
	assert.Equal(t, []uint64{1, 8}, []uint64{s.GetBatchStats()[0].GetBatchSize(), s.GetBatchStats()[1].GetBatchSize()})
	assert.GreaterOrEqual(t, int64(s.GetLastInference()), began.UnixMilli())
	assert.GreaterOrEqual(t, times.GetSuccess().GetNs(), times.GetQueue().GetNs()+times.GetComputeInput().GetNs()+times.GetComputeInfer().GetNs()+times.GetComputeOutput().GetNs())

	var overHTTP inference.ModelStatisticsResponse
	require.NoError(t, protojson.Unmarshal([]byte(m.expect(t, 200, `"inference_count":9`, "GET /v2/models/m/versions/2/stats", "")), &overHTTP))
	assert.True(t, proto.Equal(s, overHTTP.GetModelStats()[0]))
	m.expect(t, 200, `"name":"joined"`, "GET /v2/models/stats", "")
	m.expect(t, 404, "no version", "GET /v2/models/m/versions/3/stats", "")
	_, err := m.ModelStatistics(t.Context(), &inference.ModelStatisticsRequest{Name: "other"})
	assert.Equal(t, codes.NotFound, status.Code(err))

	// While one request runs the others wait, and are then joined.
	const delay = 300 * time.Millisecond
	fake.SetKernelDelay(delay)
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() { assert.NoError(t, send("joined", 2)) })
	}
	running.Wait()
	s = stats("joined", "")[0]
	var rows, batches uint64
	for _, b := range s.GetBatchStats() {
		rows, batches = rows+b.GetBatchSize()*b.GetComputeInfer().GetCount(), batches+b.GetComputeInfer().GetCount()
	}
	assert.Equal(t, []uint64{8, 8, batches}, []uint64{rows, s.GetInferenceCount(), s.GetExecutionCount()})
	assert.Less(t, batches, uint64(4))
	assert.GreaterOrEqual(t, time.Duration(s.GetInferenceStats().GetComputeInfer().GetNs()), 4*delay, "each request counts its batch's time")

	onGPU := func(name string) (sum float64) {
		for _, device := range harness.Must(cuda.Devices())(t) {
			sum += m.metric(t, fmt.Sprintf(`%s{_team="a\"b",gpu_uuid=%q,model="m",version="2"}`, name, harness.Must(device.Properties())(t).UUID))
		}
		return sum
	}
	assert.Equal(t, []float64{2, 9, 2}, []float64{onGPU("nv_inference_request_success"), onGPU("nv_inference_count"), onGPU("nv_inference_exec_count")})
	for name, d := range map[string]*inference.StatisticDuration{
		"request": times.GetSuccess(), "queue": times.GetQueue(),
		"compute_input": times.GetComputeInput(), "compute_infer": times.GetComputeInfer(), "compute_output": times.GetComputeOutput(),
	} {
		assert.InDelta(t, float64(d.GetNs())/1000, onGPU("nv_inference_"+name+"_duration_us"), 2, name)
	}
	assert.EqualValues(t, 1, m.metric(t, `nv_inference_request_failure{_team="a\"b",model="m",reason="OTHER",version="2"}`))
	assert.Zero(t, m.metric(t, `nv_inference_pending_request_count{model="joined",version="1"}`))
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(m.Collector()))
	harness.Must(registry.Gather())(t)
}

func TestStrictReadinessAndMetricsPort(t *testing.T) {
	dir := files{"broken/1/model.onnx": []byte("no model")}.write(t, oneModel(t))
	p := onCPU(t, dir, "--strict-readiness", "--control", "--poll", "0", "--metrics", ":0")
	ready := func(want int) {
		t.Helper()
		p.expect(t, want, "", "GET /v2/health/ready", "")
		assert.Equal(t, want == 200, harness.Must(p.ServerReady(t.Context(), &inference.ServerReadyRequest{}))(t).GetReady())
		p.expect(t, 200, `"data":[2,2]`, inferM, rowJSON(1))
	}
	ready(503)
	p.expect(t, 200, "", "POST /v2/repository/models/broken/unload", "")
	ready(200)
	files{"m/1/model.onnx": []byte("no model")}.write(t, dir)
	p.expect(t, 400, "", "POST /v2/repository/models/m/load", "")
	ready(200) // Version 1 still serves.
	files{"m/2/model.onnx": []byte("no model")}.write(t, dir)
	p.expect(t, 400, "", "POST /v2/repository/models/m/load", "")
	ready(503)

	metrics := dial(t, p.log.await(t, `"protocol":"metrics"`)["address"].(string), p.grpcAddress, nil)
	assert.EqualValues(t, 4, metrics.metric(t, `nv_inference_request_success{model="m",version="1"}`))
	metrics.expect(t, 404, "", inferM, rowJSON(1))
}

func TestUnsupportedExtensionsAreNamed(t *testing.T) {
	m := mount(t, oneModel(t), server.Options{}, true)
	m.expect(t, 200, `"classification","model_configuration","statistics"`, "GET /v2", "")
	for request, name := range map[string]string{
		"GET /v2/systemsharedmemory/status": "system_shared_memory", "POST /v2/cudasharedmemory/region/r/register": "cuda_shared_memory",
		"GET /v2/trace/setting": "trace", "POST /v2/models/m/trace/setting": "trace", "GET /v2/logging": "logging", "POST /v2/models/m/generate_stream": "generate",
	} {
		m.expect(t, http.StatusNotImplemented, name+" extension", request, "")
	}
	conn := m.connect(t)
	for method, name := range map[string]string{"SystemSharedMemoryStatus": "system_shared_memory", "LogSettings": "logging", "ModelStreamInfer": "streaming"} {
		err := conn.Invoke(t.Context(), "/inference.GRPCInferenceService/"+method, new(emptypb.Empty), new(emptypb.Empty))
		assert.Equal(t, codes.Unimplemented, status.Code(err))
		assert.ErrorContains(t, err, name+" extension")
	}
}
