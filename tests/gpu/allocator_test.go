package gpu_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func allocatorState(t *testing.T, a *trt.Allocator) trt.AllocatorSnapshot {
	t.Helper()
	s := harness.Must(a.Snapshot())(t)
	assert.Equal(t, s.Calls, s.Allocates+s.AsyncAllocates+s.Reallocates+s.Deallocates+s.AsyncDeallocates)
	return s
}

func allocatorIsEmpty(t *testing.T, a *trt.Allocator) {
	t.Helper()
	s := allocatorState(t, a)
	t.Log(s)
	assert.Zero(t, s.LiveBytes)
	assert.Zero(t, s.LiveBlocks)
	assert.Zero(t, s.InFlight)
	assert.Zero(t, s.Leases)
	assert.Zero(t, s.CUDAFailures, s.Diagnostic)
}

// allocatorRun runs the MLP in a context that it then closes.
func allocatorRun(t *testing.T, e *trt.Engine) {
	t.Helper()
	x := harness.Open(e.NewExecutionContext(nil))(t)
	b := harness.Open(trt.NewBindings(x, nil))(t)
	require.NoError(t, b.Write("x", harness.Tensor(t, "mlp-x.npy")))
	require.NoError(t, b.Run(t.Context()))
	assert.InDeltaSlice(t, harness.Floats(t, harness.Tensor(t, "mlp-y.npy")), harness.Floats(t, harness.Must(b.Read("y"))(t)), 1e-3)
	require.NoError(t, errors.Join(b.Close(), x.Close()))
}

func allocatorPlan(t *testing.T, g *harness.Target) []byte {
	return g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil)
}

func TestAllocatorBalancesAfterARun(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		var asked, granted, freed atomic.Int64
		a := harness.Open(trt.NewAllocator(&trt.AllocatorOptions{Policy: func(r trt.AllocatorRequest) bool {
			asked.Add(1)
			switch r.Call {
			case trt.CallAllocate, trt.CallAllocateAsync:
				granted.Add(r.Size)
			case trt.CallDeallocate, trt.CallDeallocateAsync:
				freed.Add(r.Size)
				return false // A free cannot be refused.
			}
			return true
		}}))(t)
		r := g.Runtime(t, &trt.RuntimeOptions{Allocator: a})
		e := harness.Open(r.Load(allocatorPlan(t, g)))(t)
		loaded := allocatorState(t, a)
		assert.Positive(t, loaded.LiveBytes)
		assert.Positive(t, loaded.ID)
		assert.Equal(t, loaded.LiveBytes, loaded.BudgetUsed)
		assert.Equal(t, trt.TargetRuntime, loaded.Target)
		assert.Equal(t, g.Lib.Version().Line, loaded.Line)
		assert.EqualValues(t, 1, loaded.Leases)

		allocatorRun(t, e)
		require.NoError(t, e.Close())
		// Before the runtime's Close, which would free what TensorRT had left.
		allocatorIsEmpty(t, a)
		require.NoError(t, r.Close())
		s := allocatorState(t, a)
		assert.True(t, s.Exercised())
		assert.False(t, s.Attached())
		assert.Equal(t, [2]int64{1, 1}, [2]int64{s.Attaches, s.Detaches})
		assert.Equal(t, asked.Load(), s.Calls)
		assert.GreaterOrEqual(t, s.PeakBytes, loaded.LiveBytes)
		assert.True(t, s.LastSucceeded && s.LastPolicyReturned)
		if s.Reallocates == 0 {
			assert.Equal(t, granted.Load(), freed.Load())
		}
		var decoded trt.AllocatorSnapshot
		require.NoError(t, json.Unmarshal(harness.Must(json.Marshal(s))(t), &decoded))
		assert.Equal(t, s, decoded)
	})
}

func TestAllocatorBalancesAfterABuild(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		a := harness.Open(trt.NewAllocator(nil))(t)
		b := harness.Open(builder.New(g.Lib, &builder.Options{Allocator: a}))(t)
		network := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		built := harness.Open(b.Build(t.Context(), network, &builder.Config{OptimizationLevel: new(0)}))(t)
		plan := harness.Must(built.Bytes())(t)
		s := allocatorState(t, a)
		t.Log(s)
		assert.Equal(t, trt.TargetBuilder, s.Target)
		// RTX compiles without the GPU.
		assert.True(t, s.Exercised() || g.Lib.Version().Line == "rtx")

		r := g.Runtime(t, nil)
		require.ErrorContains(t, r.SetAllocator(a), "attached to a builder")
		require.NoError(t, b.SetAllocator(nil))
		require.NoError(t, r.SetAllocator(a))
		e := harness.Open(r.Load(plan))(t)
		allocatorRun(t, e)
		require.NoError(t, errors.Join(e.Close(), built.Close(), network.Close(), b.Close()))
		allocatorIsEmpty(t, a)
	})
}

func TestAllocatorOutlivesDetachAndClose(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := allocatorPlan(t, g)
		r := g.Runtime(t, nil)
		a := harness.Open(trt.NewAllocator(nil))(t)
		require.NoError(t, r.SetAllocator(a))
		require.NoError(t, r.SetAllocator(a))
		leased := harness.Open(r.Load(plan))(t)
		require.NoError(t, r.SetAllocator(nil))
		require.NoError(t, r.SetAllocator(nil))
		require.NoError(t, a.Close())
		require.ErrorIs(t, r.SetAllocator(a), trt.ErrClosed)

		detached := allocatorState(t, a)
		assert.Equal(t, [3]int64{1, 1, 1}, [3]int64{detached.Attaches, detached.Detaches, detached.Leases})
		later := harness.Open(r.Load(plan))(t)
		assert.Equal(t, detached.LiveBytes, allocatorState(t, a).LiveBytes, "a load after the detach")
		require.NoError(t, r.Close())
		allocatorRun(t, leased)
		allocatorRun(t, later)

		require.NoError(t, errors.Join(leased.Close(), later.Close()))
		_, err := a.Snapshot()
		assert.ErrorIs(t, err, trt.ErrClosed)
	})
}

// Nothing says how a release takes a refusal, so this runs in a process of its own.
func TestAllocatorRefusalsReachTheCaller(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		if harness.Real() && !g.Builds() && g.Lib.File().Flavor != loader.Lean {
			t.Skip("the plan's own runtime allocates, as under the lean library, and a process is slow to start")
		}
		plan := allocatorPlan(t, g)
		harness.Isolated(t, func() { allocatorRefusals(t, g, plan) })
	})
}

func allocatorRefusals(t *testing.T, g *harness.Target, plan []byte) {
	runtime := func(a *trt.Allocator) *trt.Runtime {
		return g.Runtime(t, &trt.RuntimeOptions{Allocator: a, Logger: slog.New(slog.DiscardHandler)})
	}
	failsWith := func(err, want error) {
		t.Helper()
		t.Logf("%+v", err)
		for _, kind := range []error{trt.ErrAllocatorRejected, trt.ErrAllocatorPanic, trt.ErrAllocatorCUDA, trt.ErrAllocatorBudget} {
			assert.Equal(t, errors.Is(want, kind), errors.Is(err, kind), kind)
		}
	}
	var refusal atomic.Pointer[error]
	a := harness.Open(trt.NewAllocator(&trt.AllocatorOptions{Policy: func(r trt.AllocatorRequest) bool {
		want := refusal.Load()
		if want != nil && *want == trt.ErrAllocatorPanic && r.Size > 0 && !r.HasMemory {
			panic("no quota service")
		}
		return want == nil || *want != trt.ErrAllocatorRejected
	}}))(t)
	r := runtime(a)
	var weights int64
	for _, want := range []error{trt.ErrAllocatorRejected, trt.ErrAllocatorPanic} {
		before := allocatorState(t, a)
		refusal.Store(&want)
		_, err := r.Load(plan)
		failsWith(err, want)
		allocatorIsEmpty(t, a)
		after := allocatorState(t, a)
		assert.Equal(t, want == trt.ErrAllocatorRejected, after.Rejections > before.Rejections)
		assert.Equal(t, want == trt.ErrAllocatorPanic, after.Panics > before.Panics)
		assert.False(t, after.Exercised())

		refusal.Store(nil)
		e := harness.Open(r.Load(plan))(t)
		weights = allocatorState(t, a).LiveBytes
		refusal.Store(&want)
		x, err := e.NewExecutionContext(nil)
		if harness.Must(e.ContextMemory())(t) > 0 || err != nil {
			failsWith(err, want)
		}
		refusal.Store(nil)
		require.NoError(t, x.Close())
		allocatorRun(t, e)
		require.NoError(t, e.Close())
	}

	// One budget across two runtimes.
	peak := allocatorState(t, a).PeakBytes
	first := harness.Open(trt.NewAllocator(&trt.AllocatorOptions{Budget: peak}))(t)
	second := harness.Open(first.Share())(t)
	var engines []*trt.Engine
	var err error
	for r := runtime(first); err == nil && int64(len(engines)) <= peak/weights; {
		var e *trt.Engine
		e, err = r.Load(plan)
		if err == nil {
			engines = append(engines, harness.Close(t, e))
		}
	}
	failsWith(err, trt.ErrAllocatorBudget)
	other := runtime(second)
	_, err = other.Load(plan)
	failsWith(err, trt.ErrAllocatorBudget)
	assert.LessOrEqual(t, allocatorState(t, first).PeakBytes, peak)
	assert.Equal(t, allocatorState(t, first).LiveBytes, allocatorState(t, second).BudgetUsed)
	for _, e := range engines {
		require.NoError(t, e.Close())
	}
	assert.Zero(t, allocatorState(t, second).BudgetUsed)
	harness.Open(other.Load(plan))(t)
}
