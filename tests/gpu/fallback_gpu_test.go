package gpu_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

// providerEach is partitionEach for tests that need ONNX Runtime's CUDA provider, which has no fake.
func providerEach(t *testing.T, body func(t *testing.T, g *harness.Target)) {
	t.Helper()
	if !harness.Real() {
		t.Skip("SKIPPED: the CUDA provider needs a real GPU")
	}
	if _, err := session.FallbackGPUVersion(); err != nil {
		t.Skip("SKIPPED:", err)
	}
	partitionEach(t, body)
}

// providerOpen keeps every engine, however small, and gives the operators of exclude to the provider.
func providerOpen(t *testing.T, g *harness.Target, path, exclude string, settings ...string) *session.Session {
	t.Helper()
	s := partitionOpen(t, g, path, append([]string{"fallback_gpu=1", "trt_min_subgraph_size=1", "trt_op_types_to_exclude=" + exclude}, settings...)...)
	t.Log(s.Report())
	return s
}

// providerChain has a Reshape between each two of three engines.
func providerChain(batch any) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, batch, 4).Init("square", tensor.Of([]int64{-1, 2, 2}, 3)).Init("row", tensor.Of([]int64{-1, 4}, 2)).
		Node("Neg", "x", "a").Node("Reshape", "a square", "b").Node("Abs", "b", "c").Node("Reshape", "c row", "d").Node("Add", "d x", "y").
		Output("y", tensor.TypeFloat32, batch, 4)
}

func providerInput(seed uint64, batch int64) tensor.Map {
	return tensor.Map{"x": precisiontest.Random(seed, 1, batch, 4)}
}

// chainResult is what providerChain computes.
func chainResult(t *testing.T, in tensor.Map) []float64 {
	t.Helper()
	values := harness.Floats(t, in["x"])
	for i, v := range values {
		values[i] = v + math.Abs(v)
	}
	return values
}

func TestFallbackGPUBetweenEngines(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := providerChain(8).File(t)
		s := providerOpen(t, g, path, "Reshape")
		r := s.Report()
		require.Equal(t, "GCGCG", partitionLayout(r.Partitions))
		assert.Equal(t, "cuda", r.Partitions[1].Provider)
		assert.Empty(t, r.Partitions[1].CPUNodes)
		assert.Contains(t, r.Where(), "ONNX Runtime, on "+r.GPU)

		// New lanes capture their graphs while the provider runs, and while other sessions come and go.
		var wg sync.WaitGroup
		var othersDone atomic.Bool
		for caller := range uint64(6) {
			wg.Go(func() {
				for i := uint64(0); i < 200 || !othersDone.Load(); i++ {
					in := providerInput(caller<<32+i, 8)
					out, err := s.Run(t.Context(), in)
					if !assert.NoError(t, err) || !assert.Equal(t, chainResult(t, in), harness.Floats(t, out["y"])) {
						return
					}
				}
			})
		}
		others := partitionOptions(t, g, "fallback_gpu=1", "trt_op_types_to_exclude=Neg,Reshape,Abs,Add")
		for range 40 {
			if other, err := session.Open(t.Context(), path, others); assert.NoError(t, err) {
				assert.NoError(t, other.Close())
			}
		}
		othersDone.Store(true)
		wg.Wait()
		partitionCompare(t, s, path, providerInput(1, 8), 0)
		r = s.Report()
		t.Log(r)
		assert.Positive(t, r.Replays)
		assert.Empty(t, r.Partitions[2].Uncaptured)

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := s.Run(cancelled, providerInput(1, 8))
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestFallbackGPUTakesDeviceTensorsAndTheStream(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, "n", 4).Init("flat", tensor.Of([]int64{-1}, 1)).
			Node("Reshape", "x flat", "y").Output("y", tensor.TypeFloat32, "m").File(t)
		stream := harness.Open(cuda.Device(0).NewStream())(t)
		s := providerOpen(t, g, path, "Reshape", fmt.Sprint("user_compute_stream=", stream.Handle()))
		y := harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t)
		for _, batch := range []int64{3, 0, 1 << 16, 1} {
			host := providerInput(1, batch)["x"]
			x := harness.Open(cuda.Device(0).Upload(host))(t)
			require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": x.Ref()}, tensor.Map{"y": y.Ref()}))
			got := harness.Must(y.Download())(t)
			assert.Equal(t, tensor.Shape{4 * batch}, got.Shape())
			assert.Equal(t, harness.Floats(t, host), harness.Floats(t, got))
		}

		// Another library's memory need not be aligned.
		block := harness.Open(cuda.Device(0).Allocate(256))(t)
		odd := harness.Open(cuda.WrapTensor(harness.Open(block.Slice(4, 16))(t), nil, tensor.TypeFloat32, 1, 4))(t)
		require.NoError(t, odd.Upload(tensor.Of([]float32{1, 2, 3, 4}, 1, 4)))
		assert.Equal(t, []float64{1, 2, 3, 4}, harness.Floats(t, harness.Must(s.Run(t.Context(), tensor.Map{"x": odd.Ref()}))(t)["y"]))

		require.NoError(t, odd.Close())
		_, err := s.Run(t.Context(), tensor.Map{"x": odd.Ref()})
		assert.ErrorIs(t, err, trt.ErrInput)
	})
}

func TestFallbackGPUUploadsOnlyAfterAQueuedRun(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		const n, products = 4096, 16
		m, last := onnxtest.New().Input("x", tensor.TypeFloat32, n, n), "x"
		for i := range products {
			next := fmt.Sprint("y", i)
			m, last = m.Node("MatMul", last+" "+last, next), next
		}
		s := providerOpen(t, g, m.Output(last, tensor.TypeFloat32, n, n).File(t), "MatMul")
		values := make([]float32, n*n)
		for i := range n {
			values[i*n+i] = 1
		}
		identity, zeros := tensor.Of(values, n, n), tensor.Zeros(tensor.TypeFloat32, n, n)
		x, y := harness.Open(cuda.Device(0).Upload(identity))(t), harness.Open(cuda.Device(0).NewTensor(tensor.TypeUint8, 0))(t)
		for range 4 {
			require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": x.Ref()}, tensor.Map{last: y.Ref()}))
			harness.Must(s.Run(t.Context(), tensor.Map{"x": zeros}))(t)
			assert.True(t, bytes.Equal(identity.Bytes(), harness.Must(y.Download())(t).Bytes()), "the second run's input has spoilt the first run")
		}
	})
}

func TestFallbackGPUReportsWhatStaysOnTheCPU(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := partitionModel("batch", 2).File(t)
		s := providerOpen(t, g, path, "Det")
		require.Equal(t, "GCG", partitionLayout(s.Report().Partitions))
		assert.Equal(t, []string{`"det" (Det)`}, s.Report().Partitions[1].CPUNodes)
		for seed := range uint64(4) {
			partitionCompare(t, s, path, partitionInput(seed, 3), 1e-3)
		}
		// The last engine's two nodes do not pay for its cut.
		s = partitionOpen(t, g, path, "fallback_gpu=1")
		require.Equal(t, "GC", partitionLayout(s.Report().Partitions))
		for seed := range uint64(4) {
			partitionCompare(t, s, path, partitionInput(seed, 3), 1e-3)
		}
	})
}

func TestFallbackGPUKeepsAState(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Input("past", tensor.TypeFloat32, "length").
			Node("Concat", "past x", "present", onnxtest.Attr("axis", 0)).Node("Neg", "present", "y").
			Output("present", tensor.TypeFloat32, "longer").Output("y", tensor.TypeFloat32, "longer").File(t)
		state := harness.Open(providerOpen(t, g, path, "Concat,Neg").NewState(map[string]string{"present": "past"}, nil))(t)
		var want []float64
		for i := range 100 {
			want = append(want, float64(-i-1))
			out := harness.Must(state.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{float32(i + 1)}, 1)}))(t)
			require.Equal(t, want, harness.Floats(t, out["y"]))
		}
	})
}

func TestFallbackGPUFollowsTF32(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, 256, 256).Init("w", precisiontest.Random(1, 1, 256, 256)).
			Node("MatMul", "x w", "y").Output("y", tensor.TypeFloat32, 256, 256).File(t)
		in := tensor.Map{"x": precisiontest.Random(2, 1, 256, 256)}
		partitionCompare(t, providerOpen(t, g, path, "MatMul", "tf32=0"), path, in, 2e-4)
		partitionCompare(t, providerOpen(t, g, path, "MatMul", "tf32=1"), path, in, 0.1)
	})
}

// The kernel of NonMaxSuppression leaves pinned buffers for the provider to free later, and for the session's end.
func TestFallbackGPUFreesWhatKernelsLeave(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("boxes", tensor.TypeFloat32, 1, 2, 4).Input("scores", tensor.TypeFloat32, 1, 1, 2).Init("most", tensor.Of([]int64{2}, 1)).
			Node("NonMaxSuppression", "boxes scores most", "y").Output("y", tensor.TypeInt64, "n", 3).File(t)
		in := tensor.Map{"boxes": tensor.Of([]float32{0, 0, 1, 1, 2, 2, 3, 3}, 1, 2, 4), "scores": tensor.Of([]float32{0.5, 0.9}, 1, 1, 2)}
		for runs := 1; runs < 100; runs += 10 {
			s := providerOpen(t, g, path, "NonMaxSuppression")
			for range runs {
				require.Equal(t, []float64{0, 0, 1, 0, 0, 0}, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]))
			}
			require.NoError(t, s.Close())
		}
	})
}

func TestFallbackGPUReducesOverNoAxes(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		for op, x := range map[string]float32{"ReduceL1": -3, "ReduceL2": -3, "ReduceLogSum": 3, "ReduceLogSumExp": -3, "ReduceSumSquare": -3} {
			path := onnxtest.New().Opset("", 18).Input("x", tensor.TypeFloat32, 2).Init("axes", tensor.Zeros(tensor.TypeInt64, 0)).
				Node(op, "x axes", "y", onnxtest.Attr("noop_with_empty_axes", 1)).Output("y", tensor.TypeFloat32, 2).File(t)
			partitionCompare(t, providerOpen(t, g, path, op), path, tensor.Map{"x": tensor.Of([]float32{x, 2}, 2)}, 1e-5)
		}
	})
}

func TestFallbackGPUKeepsTheChecks(t *testing.T) {
	ints := func(values ...int64) tensor.Tensor { return tensor.Of(values, int64(len(values))) }
	table := tensor.Of([]float32{10, 20, 30}, 3)
	// The indices are computed, so that no check on the host can decide them.
	indexed := func() *onnxtest.Graph {
		return onnxtest.New().Input("at", tensor.TypeFloat32, "n").Init("table", table).Init("last", ints(1)).
			Node("Cast", "at", "i", onnxtest.Attr("to", int(tensor.TypeInt64))).Output("y", tensor.TypeFloat32, "m")
	}
	at := func(values ...float32) tensor.Map { return tensor.Map{"at": tensor.Of(values, int64(len(values)))} }
	repeated := make([]float32, 5000)
	for i := range repeated {
		repeated[i] = float32(i%3) + float32(i)/1e4
	}
	providerEach(t, func(t *testing.T, g *harness.Target) {
		for name, c := range map[string]struct {
			model     *onnxtest.Graph
			good, bad tensor.Map
			message   string
		}{
			"Gather": {indexed().Node("Gather", "table i", "y"), at(2, -3), at(0, 3), "index"},
			"Gather of an input": {
				onnxtest.New().Input("i", tensor.TypeInt64, "n").Init("table", table).Node("Gather", "table i", "y").Output("y", tensor.TypeFloat32, "n"),
				tensor.Map{"i": ints(2, -1)}, tensor.Map{"i": ints(3)}, `"i" holds 3`,
			},
			"GatherND":        {indexed().Node("Unsqueeze", "i last", "j").Node("GatherND", "table j", "y"), at(1, -1), at(1e9), "index"},
			"ScatterElements": {indexed().Node("ScatterElements", "table i at", "y"), at(repeated...), at(1e9), "index"},
			"Div": {
				onnxtest.New().Input("a", tensor.TypeInt64, 2).Input("b", tensor.TypeInt64, 2).Node("Div", "a b", "y").Output("y", tensor.TypeInt64, 2),
				tensor.Map{"a": ints(7, math.MinInt64), "b": ints(2, -1)}, tensor.Map{"a": ints(1, 1), "b": ints(1, 0)}, "(Div)",
			},
		} {
			t.Run(name, func(t *testing.T) {
				path := c.model.File(t)
				s := providerOpen(t, g, path, strings.Fields(name)[0], "trt_min_subgraph_size=1000")
				_, err := s.Run(t.Context(), c.bad)
				assert.ErrorContains(t, err, c.message)
				assert.ErrorIs(t, err, trt.ErrInput)
				partitionCompare(t, s, path, c.good, 0)
			})
		}
	})
}

// The provider has a table for each thread, which a session that ends changes from whichever thread it is on.
func TestFallbackGPUSessionsEndWhileOthersRun(t *testing.T) {
	providerEach(t, func(t *testing.T, _ *harness.Target) {
		model := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("Identity", "x", "y").Output("y", tensor.TypeFloat32, 2).Model()
		in := tensor.Map{"x": tensor.Of([]float32{1, 2}, 2)}
		options := ort.Options{Stream: harness.Open(cuda.Device(0).NewStream())(t)}
		runtime.LockOSThread() // Each session gets its entry in this thread's table, which each run uses.
		defer runtime.UnlockOSThread()
		running := harness.Open(options.NewSession(t.Context(), model))(t)
		options.Stream = harness.Open(cuda.Device(0).NewStream())(t)
		for range 10 {
			var others []*ort.Session
			for range 12 {
				others = append(others, harness.Must(options.NewSession(t.Context(), model))(t))
			}
			var closed atomic.Bool
			go func() {
				defer closed.Store(true)
				for _, s := range others {
					assert.NoError(t, s.Close())
				}
			}()
			for !closed.Load() {
				out, err := running.Run(t.Context(), in)
				assert.NoError(t, err)
				assert.Equal(t, in["x"], out["y"])
			}
		}
	})
}

func TestFallbackGPULeavesASmallNonZeroToTheCPU(t *testing.T) {
	providerEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, "n").Node("Relu", "x", "a").Node("NonZero", "a", "at").
			Node("Cast", "at", "y", onnxtest.Attr("to", int(tensor.TypeFloat32))).Output("y", tensor.TypeFloat32, 1, "m").File(t)
		s := providerOpen(t, g, path, "NonZero")
		cpuNodesAfter := func(n int64) []string {
			partitionCompare(t, s, path, tensor.Map{"x": precisiontest.Random(1, 1, n)}, 0)
			return s.Report().Partitions[1].CPUNodes
		}
		assert.Equal(t, []string{`"NonZero_1" (NonZero)`}, cpuNodesAfter(100))
		assert.Empty(t, cpuNodesAfter(100_000))
		assert.Empty(t, cpuNodesAfter(100))
	})
}
