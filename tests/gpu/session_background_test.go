package gpu_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

// buildGate is a session's logger. Between hold and release, it keeps each build from starting.
type buildGate struct {
	t    *testing.T
	open atomic.Pointer[chan struct{}]
}

func (g *buildGate) hold() { g.open.Store(new(make(chan struct{}))) }

func (g *buildGate) release() {
	if open := g.open.Swap(nil); open != nil {
		close(*open)
	}
}

func (g *buildGate) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (g *buildGate) WithAttrs([]slog.Attr) slog.Handler               { return g }
func (g *buildGate) WithGroup(string) slog.Handler                    { return g }

func (g *buildGate) Handle(_ context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		g.t.Log(r.Message)
	}
	if open := g.open.Load(); open != nil && r.Message == "building an engine" {
		select {
		case <-*open:
		case <-g.t.Context().Done():
		}
	}
	return nil
}

// backgroundEach gives body options that build in the background, with an empty cache, and a gate that holds the builds.
// It does so for each fallback that can run here.
func backgroundEach(t *testing.T, body func(t *testing.T, o *session.Options, gate *buildGate)) {
	orttest.Require(t)
	providers := []string{"cpu"}
	if harness.Real() {
		if _, err := session.FallbackGPUVersion(); err == nil {
			providers = append(providers, "cuda")
		}
	}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		for _, provider := range providers {
			t.Run(provider, func(t *testing.T) {
				o, gate := sessionCold(t, g), &buildGate{t: t}
				o.BuildInBackground, o.FallbackGPU, o.Logger = true, provider == "cuda", slog.New(gate)
				o.Partition.MinNodes = 1
				require.NoError(t, o.Set("build_in_child", "0")) // A child's builder takes many seconds to make.
				gate.hold()
				body(t, o, gate)
			})
		}
	})
}

type runner interface {
	Run(context.Context, tensor.Map) (tensor.Map, error)
}

// doubledBy checks a run of sessionScale(2), and returns the backend that answered. It may be called from any goroutine.
func doubledBy(t *testing.T, r runner, rows int64, seed int) session.Backend {
	t.Helper()
	ctx, backend := session.Trace(t.Context())
	x, want := sessionData(rows, seed, 2)
	out, err := r.Run(ctx, x)
	if assert.NoError(t, err) {
		assert.Equal(t, tensor.Of(want, rows, 3), out["y"])
	}
	return backend()
}

// underLoad calls move while goroutines keep running r on 1 to 4 rows. Each starts on the fallback, and must end on the engines.
func underLoad(t *testing.T, r runner, move func()) {
	var started, all sync.WaitGroup
	var moved atomic.Bool
	for caller := range 6 {
		rows := int64(1 + caller%4)
		started.Add(1)
		all.Go(func() {
			assert.Equal(t, session.BackendFallback, doubledBy(t, r, rows, caller))
			started.Done()
			for seed := 0; !moved.Load(); seed++ {
				doubledBy(t, r, rows, seed)
			}
			assert.Equal(t, session.BackendTensorRT, doubledBy(t, r, rows, caller))
		})
	}
	started.Wait()
	move()
	moved.Store(true)
	all.Wait()
}

func TestBackgroundBuildTakesOverUnderLoad(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		o.Profiles = []trt.Profile{sessionRows(1, 4)}
		s := sessionOf(t, sessionScale(2).Bytes(), o)
		assert.True(t, s.Report().Building)
		assert.Empty(t, s.Engines())

		held := harness.Must(s.Prepare(t.Context(), map[string]tensor.Shape{"x": {1, 3}}))(t)
		x := harness.Must(session.Input[float32](held, "x"))(t)
		runHeld := func(v float32) session.Backend {
			ctx, backend := session.Trace(t.Context())
			copy(x, []float32{v, 0, 1})
			assert.NoError(t, held.Run(ctx))
			y, _, err := session.Output[float32](held, "y")
			assert.NoError(t, err)
			assert.Equal(t, []float32{2 * v, 0, 2}, y)
			return backend()
		}
		assert.Equal(t, session.BackendFallback, runHeld(3))
		underLoad(t, s, func() {
			gate.release()
			assert.NoError(t, s.WaitForEngines(t.Context()))
		})
		assert.Equal(t, session.BackendTensorRT, runHeld(4), "a call that was prepared before the move")
		held.Release()

		r := s.Report()
		assert.False(t, r.Building)
		assert.Equal(t, 1, r.Builds)
		assert.Equal(t, session.BackendTensorRT, r.Partitions[0].Backend)
		assert.Greater(t, r.Partitions[0].InterimRuns, int64(6))
		assert.NotContains(t, r.Where(), "ONNX Runtime")
		assert.Len(t, s.Engines(), 1)
		require.NoError(t, s.Close())
		_, err := s.Run(t.Context(), nil)
		assert.ErrorIs(t, err, trt.ErrClosed)

		gate.hold()
		warm := sessionOf(t, sessionScale(2).Bytes(), o)
		require.NoError(t, warm.WaitForEngines(t.Context()))
		assert.Equal(t, session.BackendTensorRT, doubledBy(t, warm, 2, 0))
		assert.Equal(t, 1, warm.Report().CacheHits)
	})
}

func TestBackgroundEnginesAllocateNothing(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		gate.release()
		s := harness.Open(session.Open(t.Context(), harness.File(t, "mlp.onnx"), o))(t)
		sessionCheckMLP(t, s)
		require.NoError(t, s.WaitForEngines(t.Context()))
		sessionCheckMLP(t, s)
		ctx, in, out := t.Context(), tensor.Map{"x": harness.Tensor(t, "mlp-x.npy")}, tensor.Map{}
		assertNoAllocations(t, func() { require.NoError(t, s.RunInto(ctx, in, out)) })
	})
}

func TestBackgroundWidening(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		s := sessionOf(t, sessionScale(2).Bytes(), o)
		underLoad(t, s, func() {
			gate.release()
			assert.NoError(t, s.WaitForEngines(t.Context()))
		})

		gate.hold()
		for _, rows := range []int64{9, 20} {
			assert.Equal(t, session.BackendFallback, doubledBy(t, s, rows, 0))
		}
		assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, 4, 0), "the old engine serves meanwhile")
		assert.True(t, s.Report().Building)
		gate.release()
		require.NoError(t, s.WaitForEngines(t.Context()))
		for _, rows := range []int64{1, 9, 20} {
			assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, rows, 0))
		}

		var running sync.WaitGroup
		var widened atomic.Bool
		for caller := range 4 {
			running.Go(func() {
				for seed := 0; !widened.Load(); seed++ {
					assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, int64(1+(caller+seed)%7), seed), "while the engine is replaced")
				}
			})
		}
		doubledBy(t, s, 100, 0)
		assert.NoError(t, s.WaitForEngines(t.Context()))
		widened.Store(true)
		running.Wait()
		assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, 100, 0))

		// A lane that was held for the whole life of an engine still works.
		twoLanes := func() {
			for range 2 {
				call := harness.Must(s.Prepare(t.Context(), map[string]tensor.Shape{"x": {2, 3}}))(t)
				defer call.Release()
				clear(harness.Must(call.Input("x"))(t))
				assert.NoError(t, call.Run(t.Context()))
			}
		}
		held := harness.Must(s.Prepare(t.Context(), map[string]tensor.Shape{"x": {2, 3}}))(t)
		widen := func(rows int64) {
			doubledBy(t, s, rows, 0)
			assert.NoError(t, s.WaitForEngines(t.Context()))
		}
		widen(300)
		widen(1500)
		held.Release()
		widen(7000)
		twoLanes()
	})
}

func TestBackgroundWideningOfPartitions(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		o.Partition.ExcludeOps = []string{"Abs"}
		model := onnxtest.New().Input("x", tensor.TypeFloat32, "N", 3).
			Node("Neg", "x", "a").Node("Abs", "a", "b").Node("Add", "b x", "y").Output("y", tensor.TypeFloat32, "N", 3)
		s := sessionOf(t, model.Bytes(), o)
		for _, rows := range []int64{2, 5} {
			gate.hold()
			assert.Equal(t, session.BackendFallback, doubledBy(t, s, rows, 1))
			gate.release()
			require.NoError(t, s.WaitForEngines(t.Context()))
			assert.Equal(t, session.BackendTensorRT, doubledBy(t, s, rows, 2))
			assert.Len(t, s.Engines(), 2)
		}
	})
}

// The CUDA provider gives back the pinned buffers of NonMaxSuppression from a callback, once the move has ended its session.
func TestBackgroundMoveFreesWhatKernelsLeave(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		o.Partition.ExcludeOps = []string{"NonMaxSuppression"}
		model := onnxtest.New().Input("boxes", tensor.TypeFloat32, 1, 2, 4).Input("losses", tensor.TypeFloat32, 1, 1, 2).Init("most", tensor.Of([]int64{2}, 1)).
			Node("Neg", "losses", "scores").Node("NonMaxSuppression", "boxes scores most", "y").Output("y", tensor.TypeInt64, "n", 3)
		in := tensor.Map{"boxes": tensor.Of([]float32{0, 0, 1, 1, 2, 2, 3, 3}, 1, 2, 4), "losses": tensor.Of([]float32{-0.5, -0.9}, 1, 1, 2)}
		s := sessionOf(t, model.Bytes(), o)
		check := func() {
			assert.Equal(t, []float64{0, 0, 1, 0, 0, 0}, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]))
		}
		check()
		gate.release()
		require.NoError(t, s.WaitForEngines(t.Context()))
		check()
		assert.Len(t, s.Engines(), 1)
	})
}

func TestBackgroundStateCarriesOn(t *testing.T) {
	for name, axes := range map[string]string{"with profiles": "batch:1..2,new:1..2,past:0..8", "without": ""} {
		t.Run(name, func(t *testing.T) {
			backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
				require.NoError(t, o.Set("profile_axes", axes))
				s := sessionOf(t, cacheModel("past", "total").Bytes(), o)
				state, idle := harness.Open(s.NewState(cacheFeeds, nil))(t), harness.Open(s.NewState(cacheFeeds, nil))(t)
				assert.Equal(t, []float64{1, 10}, stateStep(t, state, 1, 10))
				assert.Equal(t, []float64{3, 30}, stateStep(t, state, 2, 20))
				gate.release()
				require.NoError(t, s.WaitForEngines(t.Context()))
				assert.Equal(t, []float64{6, 60}, stateStep(t, state, 3, 30))
				require.NoError(t, s.WaitForEngines(t.Context()))

				require.NoError(t, state.Truncate(2))
				ctx, backend := session.Trace(t.Context())
				harness.Must(state.Run(ctx, tensor.Map{"x": tensor.Of([]float32{4, 40}, 2, 1)}))(t)
				assert.Equal(t, session.BackendTensorRT, backend())
				assert.Equal(t, tensor.Of([]float32{-1, -2, -4, -10, -20, -40}, 2, 3), harness.Must(state.Read())(t)["past.value"])
				assert.Equal(t, []float64{7, 8}, stateStep(t, idle, 7, 8))
				assert.NoError(t, s.WaitForEngines(t.Context()))
			})
		})
	}
}

func TestBackgroundDeviceTensors(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		o.Stream = harness.Open(firstGPU.NewStream())(t)
		s := sessionOf(t, deviceModel().Bytes(), o)
		x, one := deviceVector(t, 1, 2), tensor.Of([]float32{1, 1}, 2)
		increment := func() session.Backend {
			ctx, backend := session.Trace(t.Context())
			require.NoError(t, s.RunInto(ctx, tensor.Map{"x": x.Ref(), "y": one}, tensor.Map{"sum": x.Ref()}))
			return backend()
		}
		assert.Equal(t, session.BackendFallback, increment())
		gate.release()
		require.NoError(t, s.WaitForEngines(t.Context()))
		assert.Equal(t, session.BackendTensorRT, increment())
		assert.Equal(t, []float64{3, 4}, deviceValues(t, x))
	})
}

func TestBackgroundChecksInputsAlike(t *testing.T) {
	const f32, i64 = tensor.TypeFloat32, tensor.TypeInt64
	model := onnxtest.New().Input("ids", i64, "N").Input("x", f32, "N").Input("shape", i64, 2).Init("table", tensor.Of([]float32{1, 2, 3}, 3)).
		Node("Gather", "table ids", "g").Node("Add", "g x", "sum").Node("Reshape", "sum shape", "y").Output("y", f32, "rows", "columns")
	ids := func(values ...int64) tensor.Tensor { return tensor.Of(values, int64(len(values))) }
	wrong := map[string]tensor.Map{
		"a missing input":      {"ids": ids(0, 1), "x": tensor.Zeros(f32, 2)},
		"a wrong type":         {"ids": ids(0, 1), "x": ids(0, 1), "shape": ids(1, 2)},
		"unequal named axes":   {"ids": ids(0, 1), "x": tensor.Zeros(f32, 1), "shape": ids(1, 2)},
		"an index":             {"ids": ids(0, 3), "x": tensor.Zeros(f32, 2), "shape": ids(1, 2)},
		"a shape out of range": {"ids": ids(0, 0, 0, 0, 0), "x": tensor.Zeros(f32, 5), "shape": ids(1, 5)},
		"values out of range":  {"ids": ids(0, 0, 0), "x": tensor.Zeros(f32, 3), "shape": ids(3, 1)},
	}
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		length := trt.Range{Min: []int64{1}, Opt: []int64{4}, Max: []int64{4}}
		o.Profiles = []trt.Profile{{"ids": length, "x": length, "shape": {Min: []int64{1, 1}, Opt: []int64{2, 2}, Max: []int64{2, 2}}}}
		s := sessionOf(t, model.Bytes(), o)
		messages := func() map[string]string {
			sessionCheck(t, s, tensor.Map{"ids": ids(2, 0), "x": tensor.Zeros(f32, 2), "shape": ids(2, 1)}, "y", []float32{3, 1}, 2, 1)
			all := map[string]string{}
			for name, in := range wrong {
				if _, err := s.Run(t.Context(), in); assert.ErrorIs(t, err, trt.ErrInput, name) {
					all[name] = err.Error()
				}
			}
			return all
		}
		before := messages()
		gate.release()
		require.NoError(t, s.WaitForEngines(t.Context()))
		assert.Equal(t, messages(), before)
	})
}

func TestBackgroundPool(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		p := harness.Open(pool.Open(t.Context(), sessionScale(2).File(t), &pool.Options{Session: *o, MaxBatch: 8, Instances: 2}))(t)
		assert.True(t, p.Stats().Building)
		underLoad(t, p, func() {
			gate.release()
			assert.NoError(t, p.WaitForEngines(t.Context()))
		})
		stats := p.Stats()
		assert.False(t, stats.Building)
		assert.Equal(t, 8, stats.MaxBatch)
		assert.Positive(t, stats.FallbackBatches)
		assert.Less(t, stats.FallbackBatches, stats.Batches)
	})
}

// It logs how long the runs took in each phase, which shows a stall.
func TestBackgroundPretrainedModel(t *testing.T) {
	harness.RealOnly(t)
	path, samples := harness.Model(t, "resnet18")
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		gate.release()
		for _, cache := range []string{"cold", "warm"} {
			began := time.Now()
			s := harness.Open(session.Open(t.Context(), path, o))(t)
			took := map[session.Backend][]time.Duration{}
			for len(took[session.BackendTensorRT]) < 100 {
				ctx, backend := session.Trace(t.Context())
				start := time.Now()
				out := harness.Must(s.Run(ctx, samples[0].Inputs))(t)
				if took[backend()] == nil {
					t.Logf("%s cache: the first answer of %s came at %v, and took %v", cache, backend(), time.Since(began), time.Since(start))
				}
				took[backend()] = append(took[backend()], time.Since(start))
				for name, want := range samples[0].Outputs {
					require.Greater(t, harness.Cosine(harness.Floats(t, want), harness.Floats(t, out[name])), 0.9999, backend())
				}
				require.Empty(t, s.Report().BuildFailure)
			}
			for backend, all := range took {
				later := slices.Sorted(slices.Values(all[min(1, len(all)-1):]))
				t.Logf("%s cache: %d further runs on %s, median %v, longest %v", cache, len(later), backend, later[len(later)/2], later[max(0, len(later)-5):])
			}
			require.NoError(t, s.Close())
		}
	})
}
