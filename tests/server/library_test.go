package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/server"
	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

type mounted struct {
	*server.Server
	*client
	log *logBuffer
}

// mount serves on the fake GPU as a Go service would, with or without the server's gRPC options.
func mount(t *testing.T, dir string, o server.Options, tuned bool) mounted {
	t.Helper()
	fakeOnly(t)
	harness.Check(t)
	m := mounted{log: new(logBuffer)}
	m.log.showOnFailure(t)
	o.Logger = slog.New(slog.NewJSONHandler(m.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	m.Server = harness.Must(server.New(dir, &o))(t)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	var options []grpc.ServerOption
	if tuned {
		options = m.GRPCOptions()
	}
	h, g, l := httptest.NewServer(m.Handler()), grpc.NewServer(options...), harness.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	m.RegisterGRPC(g)
	go func() { _ = g.Serve(l) }()
	t.Cleanup(h.Close)
	t.Cleanup(g.Stop)
	m.client = dial(t, h.Listener.Addr().String(), l.Addr().String(), nil)
	_ = m.WaitReady(t.Context()) // Tests look at each model.
	return m
}

// checkSwap adds versions of m, and takes one away, under load. Version n multiplies by n+1.
func checkSwap(t *testing.T, c *client, dir string) {
	var stop atomic.Bool
	var latest atomic.Int64
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	for i := range 8 {
		running.Go(func() {
			for x := float32(i); !stop.Load(); x = float32(int(x+8) % 4096) {
				y, version, err := c.ask(t.Context(), i%2 == 0, "m", x)
				n, _ := strconv.Atoi(version)
				if !assert.NoError(t, err) || !assert.Equal(t, x*float32(n+1), y, "version %s", version) {
					return
				}
				latest.Store(int64(n))
			}
		})
	}
	for _, n := range []int64{2, 3, 2} {
		if latest.Load() > n {
			// Windows refuses while the server is listing the folder.
			require.Eventually(t, func() bool { return os.Rename(filepath.Join(dir, "m/3"), filepath.Join(dir, "m/old")) == nil }, time.Minute, 10*time.Millisecond)
		} else {
			files{fmt.Sprintf("m/%d/model.onnx", n): scale(float32(n + 1))}.write(t, dir)
		}
		require.Eventually(t, func() bool {
			_, answer := c.do("GET /v2/models/m", "")
			return latest.Load() == n && strings.Contains(answer, fmt.Sprintf(`"versions":["%d"]`, n))
		}, patience, 10*time.Millisecond)
		time.Sleep(100 * time.Millisecond)
		latest.Store(n)
	}
}

func TestSwapOnFake(t *testing.T) {
	dir := oneModel(t)
	checkSwap(t, mount(t, dir, server.Options{Poll: 20 * time.Millisecond}, true).client, dir)
}

// Large outputs are lent to gRPC, so one that was reused too early would reach the wrong caller.
func TestAnswersAreNotMixed(t *testing.T) {
	for _, tuned := range []bool{true, false} {
		t.Run(fmt.Sprint("tuned=", tuned), func(t *testing.T) {
			dir := files{"m/1/model.onnx": scale(1, "N", 8192), "m/config.pbtxt": []byte("max_batch_size: 4 dynamic_batching {}")}.write(t, "")
			m := mount(t, dir, server.Options{BuildInProcess: true}, tuned)
			var running sync.WaitGroup
			for i := range 16 {
				running.Go(func() {
					values := make([]float32, 8192)
					for round := range 20 {
						for j := range values {
							values[j] = float32(i*20 + round)
						}
						x, patient := tensor.Of(values, 1, 8192), round%4 > 0
						ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: patience, false: time.Duration(i) * time.Millisecond}[patient])
						r, err := m.ModelInfer(ctx, request("m", "x", "FP32", x))
						cancel()
						if (patient || err == nil) && assert.NoError(t, err) {
							assert.True(t, string(x.Bytes()) == string(r.GetRawOutputContents()[0]), "caller %d, round %d", i, round)
						}
					}
				})
			}
			running.Wait()
		})
	}
}

// inProcess is a gRPC transport without a network, as proxies and test tools have.
type inProcess struct {
	desc    *grpc.ServiceDesc
	service any
}

func (p *inProcess) RegisterService(desc *grpc.ServiceDesc, service any) {
	p.desc, p.service = desc, service
}

func TestOtherTransportAndInterceptor(t *testing.T) {
	m := mount(t, oneModel(t), server.Options{BuildInProcess: true}, true)
	var transport inProcess
	m.RegisterGRPC(&transport)
	i := slices.IndexFunc(transport.desc.Methods, func(d grpc.MethodDesc) bool { return d.MethodName == "ModelInfer" })
	encoded := harness.Must(proto.Marshal(request("m", "x", "FP32", tensor.Of([]float32{3, 4}, 1, 2))))(t)
	var intercepted string
	reply, err := transport.desc.Methods[i].Handler(transport.service, t.Context(), func(v any) error { return proto.Unmarshal(encoded, v.(proto.Message)) },
		func(ctx context.Context, r any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			intercepted = info.FullMethod
			return next(ctx, r)
		})
	require.NoError(t, err)
	var response inference.ModelInferResponse
	require.NoError(t, proto.Unmarshal(harness.Must(proto.Marshal(reply.(proto.Message)))(t), &response))
	assert.Equal(t, [][]byte{tensor.Of([]float32{6, 8}, 2).Bytes()}, response.GetRawOutputContents())
	assert.Equal(t, inference.GRPCInferenceService_ModelInfer_FullMethodName, intercepted)
	assert.Zero(t, m.metric(t, "puretrt_bytes_in_flight"))
}

func TestSettingsFromModelAndConfig(t *testing.T) {
	fakeOnly(t)
	rows := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, "N", 2).Output("y", tensor.TypeFloat32, "N", 2)
	}
	plan, _, err := session.Build(t.Context(), harness.Save(t, "m.onnx", scale(7)), &session.Options{
		Profiles: []trt.Profile{{"x": {Min: []int64{1, 2}, Opt: []int64{4, 2}, Max: []int64{6, 2}}}},
	})
	require.NoError(t, err)
	m := mount(t, files{
		"guessed/1/model.onnx": scale(2, "N", "L"), "plan/1/model.plan": plan,
		"mixing/1/model.onnx": rows().Node("Softmax", "x", "y", onnxtest.Attr("axis", 0)).Bytes(),
		"joined/1/model.onnx": scale(2), "joined/config.pbtxt": []byte("dynamic_batching {}"),
		"ranged/1/model.onnx": scale(2, "N", "L"),
		"ranged/config.pbtxt": []byte(`max_batch_size: 2 parameters { key: "dynamic_axis_range" value { string_value: "1,2,600" } }`),
		"fixed/1/model.onnx":  scale(2, "N", "L"),
		"fixed/config.pbtxt":  []byte(`max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: 2 } instance_group { count: 2 gpus: 1 }`),
		"wrong/1/model.onnx":  scale(2), "wrong/config.pbtxt": []byte(`max_batch_size: 2 input { name: "x" dims: 3 }`),
		"reshape/1/model.onnx": harness.Bytes(t, "reshape-by-input.onnx"),
	}.write(t, ""), server.Options{}, true)
	assert.NotContains(t, m.expect(t, 200, `"max_batch_size":32`, "GET /v2/models/guessed/config", ""), "dynamic_batching")
	assert.NotContains(t, m.expect(t, 200, `"max_batch_size":6`, "GET /v2/models/plan/config", ""), "dynamic_batching")
	assert.NotContains(t, m.expect(t, 200, "", "GET /v2/models/mixing/config", ""), "dynamic_batching")
	assert.Contains(t, m.expect(t, 200, `"max_batch_size":32`, "GET /v2/models/joined/config", ""), "dynamic_batching")
	m.expect(t, 200, `"data":[7,7]`, "POST /v2/models/plan/infer", rowJSON(1))
	m.expect(t, 503, "in the model it is float32[-1 2]", "GET /v2/models/wrong/ready", "")
	m.expect(t, 503, "trt_profile_min_shapes", "GET /v2/models/reshape/ready", "")
	for _, c := range []struct {
		model        string
		rows, length int64
		want         codes.Code
	}{
		{"guessed", 32, 512, codes.OK}, {"guessed", 1, 513, codes.InvalidArgument}, {"ranged", 2, 600, codes.OK},
		{"ranged", 3, 1, codes.InvalidArgument}, {"fixed", 2, 2, codes.OK}, {"fixed", 1, 3, codes.InvalidArgument},
		{"plan", 6, 2, codes.OK}, {"plan", 7, 2, codes.InvalidArgument},
	} {
		_, err := m.ModelInfer(t.Context(), request(c.model, "x", "FP32", tensor.Zeros(tensor.TypeFloat32, c.rows, c.length)))
		assert.Equal(t, c.want, status.Code(err), "%+v: %v", c, err)
	}
}

func TestInstanceGroupPlacesTheModel(t *testing.T) {
	fakeOnly(t)
	before := [2]int64{fake.MemoryUsed(0), fake.MemoryUsed(1)}
	m := mount(t, files{"m/config.pbtxt": []byte("instance_group { gpus: 1 }")}.write(t, oneModel(t)), server.Options{}, true)
	m.expect(t, 200, `"data":[2,2]`, inferM, rowJSON(1))
	assert.Equal(t, before[0], fake.MemoryUsed(0))
	assert.Greater(t, fake.MemoryUsed(1), before[1])
	assert.Positive(t, m.metric(t, `puretrt_gpu_memory_bytes{model="m",version="1"}`))
}

func TestQueueAndTimeLimits(t *testing.T) {
	dir := files{"m/config.pbtxt": []byte("max_batch_size: 1 instance_group { count: 1 gpus: 0 }")}.write(t, oneModel(t))
	m := mount(t, dir, server.Options{QueueLength: 1, Timeout: 2 * time.Second}, true)
	fake.SetKernelDelay(3 * time.Second)
	var running sync.WaitGroup
	running.Go(func() { m.expect(t, 503, "out of time", inferM, rowJSON(1)) })
	time.Sleep(300 * time.Millisecond)
	running.Go(func() {
		_, _, err := m.ask(t.Context(), true, "m", 1)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
	})
	time.Sleep(300 * time.Millisecond)
	m.expect(t, 429, "overloaded", inferM, rowJSON(1))
	_, _, err := m.ask(t.Context(), true, "m", 1)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	running.Wait()
	assert.EqualValues(t, 4, m.metric(t, `nv_inference_request_failure{model="m",reason="REJECTED",version="1"}`))
}

func TestBuilderCrashLeavesOthersServing(t *testing.T) {
	harness.NeedUnix(t, "signals")
	dir := oneModel(t)
	m := mount(t, dir, server.Options{Poll: -1, Control: true}, true)
	t.Setenv(fake.EnvBuildDelay, "60000")
	files{"crashing/1/model.onnx": scale(12345)}.write(t, dir)
	loaded := make(chan error, 1)
	go func() { loaded <- m.Load(t.Context(), "crashing") }()
	m.log.await(t, "building an engine", "crashing")
	m.expect(t, 200, `"state":"LOADING"`, "POST /v2/repository/index", "")
	child := harness.Must(os.FindProcess(int(m.log.await(t, "child process", "crashing")["pid"].(float64))))(t)
	require.NoError(t, child.Signal(syscall.SIGSEGV))
	assert.ErrorIs(t, <-loaded, session.ErrCrashed)
	m.expect(t, 503, "SIGSEGV", "GET /v2/models/crashing/ready", "")
	m.expect(t, 200, `"data":[2,2]`, inferM, rowJSON(1))
	m.expect(t, 200, "true", "GET /v2/health/ready", "")
}

func TestBuilderCrashFallsBack(t *testing.T) {
	harness.NeedUnix(t, "signals")
	needFallback(t)
	dir := t.TempDir()
	m := mount(t, dir, server.Options{Poll: -1, Control: true, Fallback: true}, true)
	t.Setenv(fake.EnvBuildDelay, "1500") // The search for a node behind the crash waits this long for each try.
	files{"m/1/model.onnx": scale(54321), "m/config.pbtxt": []byte("instance_group { gpus: 0 }")}.write(t, dir)
	loaded := make(chan error, 1)
	go func() { loaded <- m.Load(t.Context(), "m") }()
	// A failed build is not cached, so each opening of the model tries again.
	for crashed := 0; len(loaded) == 0; time.Sleep(5 * time.Millisecond) {
		if log := m.log.String(); strings.Count(log, "building an engine") > crashed {
			pids := regexp.MustCompile(`"pid":(\d+)`).FindAllStringSubmatch(log, -1)
			child := harness.Must(os.FindProcess(harness.Must(strconv.Atoi(pids[len(pids)-1][1]))(t)))(t)
			require.NoError(t, child.Signal(syscall.SIGSEGV))
			crashed++
		}
	}
	require.NoError(t, <-loaded)
	m.log.await(t, "runs on the CPU", "SIGSEGV")
	m.expect(t, 200, `"data":[54321,54321]`, inferM, rowJSON(1))
}

func TestFatalErrorEndsLiveness(t *testing.T) {
	fakeOnly(t)
	harness.Isolated(t, func() {
		s := harness.Must(server.New(oneModel(t), &server.Options{Control: true}))(t)
		require.NoError(t, s.WaitReady(t.Context()))
		h, g := harness.Must(net.Listen("tcp", "127.0.0.1:0"))(t), harness.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
		go func() { _ = s.Serve(t.Context(), server.ServeOptions{HTTP: h, GRPC: g}) }()
		c := dial(t, h.Addr().String(), g.Addr().String(), nil)
		c.expect(t, 200, "true", "GET /v2/health/live", "")
		fake.SetFatal(700)
		c.expect(t, 503, "", inferM, rowJSON(1))
		c.do("POST /v2/repository/models/m/unload", "") // The error outlasts the model.
		c.expect(t, 503, "false", "GET /v2/health/live", "")
		c.expect(t, 503, "false", "GET /v2/health/ready", "")
		assert.False(t, harness.Must(c.ServerLive(t.Context(), &inference.ServerLiveRequest{}))(t).GetLive())
		assert.ErrorIs(t, s.Err(), cuda.ErrFatal)
	})
}
