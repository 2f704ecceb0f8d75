package server_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

const callers, tokens = 64, 64

// BenchmarkGRPC compares gRPC clients of a server with callers of a pool in this process. An iteration
// gives each kind of caller 400 ms, so that a drift of the GPU's clock favours none. It reports medians.
func BenchmarkGRPC(b *testing.B) {
	path := sentenceModel(b)
	if path == "" {
		harness.Model(b, "minilm") // It skips, and says how to get the model.
	}
	served := serveSentences(b, path).loaded(b)
	l := newLoad(b, served, path)
	figures := map[string][]float64{}
	for b.Loop() {
		rates := map[string]float64{}
		for _, kind := range l.kinds {
			cpu := served.metric(b, "process_cpu_seconds_total")
			rate, requests := l.run(b, kind, 400*time.Millisecond)
			rates[kind.name] = rate
			add := func(unit string, x float64) { figures[kind.name+unit] = append(figures[kind.name+unit], x) }
			add("-requests/s", rate)
			if kind.peer != "" {
				add("/"+kind.peer, rate/rates[kind.peer])
				add("-server-cpu-us/request", 1e6*(served.metric(b, "process_cpu_seconds_total")-cpu)/float64(requests))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, unit := range slices.Sorted(maps.Keys(figures)) {
		values := slices.Sorted(slices.Values(figures[unit]))
		b.ReportMetric(values[len(values)/2], unit)
		if strings.Contains(unit, "/Run") {
			b.Logf("%s: %.2f", unit, values)
		}
	}
}

func sentenceSettings() map[string]string {
	settings := map[string]string{"trt_builder_optimization_level": cmp.Or(os.Getenv("PURETRT_TEST_LEVEL"), "0")}
	if harness.Real() {
		settings["trt_fp16_enable"] = "1"
	}
	return settings
}

// serveSentences starts a server for the model of [sentenceModel], as "minilm".
func serveSentences(t testing.TB, path string) *process {
	// This range gives the profile of the pool that it is compared with, which then finds the engine in the cache.
	config := fmt.Sprintf(`max_batch_size: %d dynamic_batching {} instance_group { count: 3 gpus: 0 }
		parameters { key: "dynamic_axis_range" value { string_value: "%[2]d,%[2]d,%[2]d" } }`, callers, tokens)
	dir := files{"minilm/config.pbtxt": []byte(config), "minilm/1/empty": nil}.write(t, "")
	harness.Symlink(t, path, filepath.Join(dir, "minilm/1/model.onnx"))
	return onGPU(t, dir, server.Options{Settings: sentenceSettings()})
}

var sentenceInputs = []string{"input_ids", "attention_mask", "token_type_ids"}

// sentenceModel returns MiniLM, or "" if it is absent. The fake gets a look-up table with the same inputs.
func sentenceModel(t testing.TB) string {
	if harness.Real() {
		path := harness.Must(filepath.Abs(filepath.Join(os.Getenv("PURETRT_TEST_MODELS"), "minilm", "model.onnx")))(t)
		if _, err := os.Stat(path); err != nil {
			return ""
		}
		return path
	}
	const width = 8
	g, table := onnxtest.New(), make([]float32, 2000*width)
	for i := range table {
		table[i] = float32(i%1009) - 504
	}
	for _, name := range sentenceInputs {
		g.Input(name, tensor.TypeInt64, "N", "L")
	}
	return g.Init("table", tensor.Of(table, 2000, width)).Node("Gather", "table input_ids", "words").
		Node("Gather", "table attention_mask", "masks").Node("Gather", "table token_type_ids", "types").
		Node("Add", "masks types", "rest").Node("Add", "words rest", "last_hidden_state").Output("last_hidden_state", tensor.TypeFloat32, "N", "L", width).File(t)
}

func sentence(caller int) (tensor.Map, *inference.ModelInferRequest) {
	ids := make([]int64, tokens)
	for i := range ids {
		ids[i] = int64(1000 + (caller*131+i*17)%1000)
	}
	inputs, r := tensor.Map{}, &inference.ModelInferRequest{ModelName: "minilm"}
	for i, values := range [][]int64{ids, slices.Repeat([]int64{1}, tokens), make([]int64, tokens)} {
		name, x := sentenceInputs[i], tensor.Of(values, 1, tokens)
		inputs[name], r.RawInputContents = x, append(r.RawInputContents, x.Bytes())
		r.Inputs = append(r.Inputs, &inference.ModelInferRequest_InferInputTensor{Name: name, Datatype: "INT64", Shape: x.Shape()})
	}
	return inputs, r
}

// reusing is a client's codec that does for a response what RunInto does for outputs: it
// copies the bytes into the caller's buffer, where protobuf would allocate them anew.
type reusing struct{ encoding.CodecV2 }

type rawResponse struct{ buffer, output []byte }

func (reusing) Unmarshal(data mem.BufferSlice, v any) error {
	r := v.(*rawResponse)
	r.buffer = slices.Grow(r.buffer[:0], data.Len())[:data.Len()]
	data.CopyTo(r.buffer)
	for b := r.buffer; ; {
		number, _, n := protowire.ConsumeField(b)
		if n < 0 {
			return errors.New("the response has no raw_output_contents")
		} else if number == 6 {
			r.output, _ = protowire.ConsumeBytes(b[1:])
			return nil
		}
		b = b[n:]
	}
}

// caller sends a request, and returns the first output.
type caller func(context.Context) ([]byte, error)

// callerKind is one way to send requests. peer names the kind in process that it is compared with.
type callerKind struct {
	name, peer string
	callers    []caller
}

// load is every kind of caller, and the answer that caller i of each must get.
type load struct {
	kinds []callerKind
	want  []tensor.Tensor
}

func newLoad(t testing.TB, served *process, path string) (l load) {
	o := &pool.Options{MaxBatch: callers, Instances: 3}
	o.Session.Profiles = []trt.Profile{{}}
	for _, name := range sentenceInputs {
		o.Session.Profiles[0][name] = trt.Range{Min: []int64{1, tokens}, Opt: []int64{callers, tokens}, Max: []int64{callers, tokens}}
	}
	for key, value := range sentenceSettings() {
		require.NoError(t, o.Session.Set(key, value))
	}
	o.Session.NeverBuild = true
	p := harness.Open(pool.Open(t.Context(), path, o))(t)
	output := p.Outputs()[0].Name

	oneConnection := served.connect(t)
	var runInto, run, tuned, stubs, shared []caller
	for i := range callers {
		inputs, r := sentence(i)
		l.want = append(l.want, harness.Must(p.Run(t.Context(), inputs))(t)[output])
		outputs, response := tensor.Map{}, new(rawResponse)
		runInto = append(runInto, func(ctx context.Context) ([]byte, error) {
			err := p.RunInto(ctx, inputs, outputs)
			return outputs[output].Bytes(), err
		})
		run = append(run, func(ctx context.Context) ([]byte, error) {
			outputs, err := p.Run(ctx, inputs)
			return outputs[output].Bytes(), err
		})
		conn := served.connect(t, grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(16<<20), grpc.WithReadBufferSize(256<<10),
			grpc.WithDefaultCallOptions(grpc.ForceCodecV2(reusing{encoding.GetCodecV2("proto")})))
		tuned = append(tuned, func(ctx context.Context) ([]byte, error) {
			err := conn.Invoke(ctx, inference.GRPCInferenceService_ModelInfer_FullMethodName, r, response)
			return response.output, err
		})
		stubs, shared = append(stubs, stubCaller(served.connect(t), r)), append(shared, stubCaller(oneConnection, r))
	}
	l.kinds = []callerKind{{"RunInto", "", runInto}, {"tuned", "RunInto", tuned}, {"Run", "", run}, {"default", "Run", stubs}, {"shared", "Run", shared}}
	return l
}

func stubCaller(conn *grpc.ClientConn, r *inference.ModelInferRequest) caller {
	stub := inference.NewGRPCInferenceServiceClient(conn)
	return func(ctx context.Context) ([]byte, error) {
		response, err := stub.ModelInfer(ctx, r)
		if err != nil {
			return nil, err
		}
		return response.GetRawOutputContents()[0], nil
	}
}

// run lets the callers send for a quarter of d, and then returns their requests a second over d, and how many they sent in all.
// It checks each one's last answer.
func (l load) run(t testing.TB, kind callerKind, d time.Duration) (perSecond float64, requests int64) {
	t.Helper()
	var done atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	last := make([][]byte, callers)
	for i, call := range kind.callers {
		running.Go(func() {
			for err := error(nil); last[i] == nil || !stop.Load(); done.Add(1) {
				last[i], err = call(t.Context())
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	time.Sleep(d / 4)
	began, before := time.Now(), done.Load()
	time.Sleep(d)
	perSecond = float64(done.Load()-before) / time.Since(began).Seconds()
	stop.Store(true)
	running.Wait()
	for i, data := range last {
		got := tensor.FromBytes(tensor.TypeFloat32, data, l.want[i].Shape()...)
		require.Greater(t, harness.Cosine(harness.Floats(t, l.want[i]), harness.Floats(t, got)), 0.999, "%s, caller %d", kind.name, i)
	}
	return perSecond, done.Load()
}
