package trt_test

import (
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

var allocatorQuiet = slog.New(slog.DiscardHandler)

// allocatorCaller plays TensorRT's part, for the requests that the fake's engines never make.
type allocatorCaller struct {
	*trt.Allocator
	t       *testing.T
	runtime *trt.Runtime
	object  native.Ptr
}

func newAllocatorCaller(t *testing.T, g *harness.Target, opts *trt.AllocatorOptions) *allocatorCaller {
	a := &allocatorCaller{Allocator: harness.Open(trt.NewAllocator(opts))(t), t: t}
	a.runtime = g.Runtime(t, &trt.RuntimeOptions{Allocator: a.Allocator})
	a.find()
	return a
}

// find asks the runtime for its present IGpuAllocator.
func (a *allocatorCaller) find() {
	h := native.HandleOf(a.runtime)
	a.object = native.CallC(harness.Must(h.Scope.Lib.Symbol("fake_allocator_of"))(a.t), h.Ptr)
}

func (a *allocatorCaller) call(method string, args ...uintptr) uintptr {
	for _, m := range native.HandleOf(a.runtime).Scope.Lib.Table.Vtable("IGpuAllocator") {
		if m.Name == method {
			return native.CallC(native.Word(native.Word(a.object, 0), native.SlotOf(m)), append([]uintptr{a.object}, args...)...)
		}
	}
	panic("no method " + method)
}

func (a *allocatorCaller) state() trt.AllocatorSnapshot { return harness.Must(a.Snapshot())(a.t) }

func TestAllocatorFailuresAreToldApart(t *testing.T) {
	kinds := []error{trt.ErrAllocatorRejected, trt.ErrAllocatorPanic, trt.ErrAllocatorCUDA}
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		model := harness.Bytes(t, "mlp.onnx")
		plan := g.Plan(t, model, nil)
		for n := range 2 * len(kinds) {
			want, ownThread := kinds[n/2], n%2 == 1
			fake.Reset()
			fake.SetAllocatorThread(ownThread)
			var armed atomic.Bool
			a := harness.Open(trt.NewAllocator(&trt.AllocatorOptions{Policy: func(trt.AllocatorRequest) bool {
				if armed.Load() && want == trt.ErrAllocatorPanic {
					panic("no quota service")
				}
				return !armed.Load() || want != trt.ErrAllocatorRejected
			}}))(t)
			// On the second GPU, which a new thread does not have current.
			r := g.Runtime(t, &trt.RuntimeOptions{Allocator: a, Device: 1, Logger: allocatorQuiet})
			e := harness.Open(r.Load(plan))(t)
			armed.Store(true)
			if want == trt.ErrAllocatorCUDA {
				fake.SetMemoryLimit(1)
			}

			_, loadErr := r.Load(plan)
			_, contextErr := e.NewExecutionContext(nil)
			failures := []error{loadErr, contextErr}
			if g.Lib.Version().Line != abi.LineRTX {
				require.NoError(t, r.Close())
				b := harness.Open(builder.New(g.Lib, &builder.Options{Allocator: a, Device: 1, Logger: allocatorQuiet}))(t)
				_, err := b.Build(t.Context(), harness.Open(b.Parse(model, nil))(t), nil)
				failures = append(failures, err)
			}
			s := harness.Must(a.Snapshot())(t)
			for i, count := range []int64{s.Rejections, s.Panics, s.CUDAFailures} {
				assert.EqualValues(t, len(failures)*int(native.Bool(kinds[i] == want)), count, kinds[i])
				for _, err := range failures {
					assert.Equal(t, kinds[i] == want, errors.Is(err, kinds[i]), "%v, own thread %t: %v", kinds[i], ownThread, err)
					assert.Equal(t, want == trt.ErrAllocatorCUDA, errors.Is(err, cuda.ErrOutOfMemory), err)
				}
			}
			assert.Equal(t, []trt.AllocatorStatus{trt.AllocatorOK, trt.AllocatorPanicked, trt.AllocatorCUDAFailed}[n/2], s.LastStatus)
			assert.Equal(t, want != trt.ErrAllocatorPanic, s.LastPolicyReturned)
			assert.False(t, s.LastSucceeded)
			assert.Contains(t, s.Diagnostic, want.Error())
			assert.Equal(t, s.LiveBytes, s.BudgetUsed)

			require.NoError(t, e.Close())
			assert.Zero(t, harness.Must(a.Snapshot())(t).LiveBytes, "not even a panic prevents a free")
		}
	})
}

func TestAllocatorRequests(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		a := newAllocatorCaller(t, g, &trt.AllocatorOptions{Budget: 100})
		assert.Zero(t, a.call("allocate", 0, 0, 0))
		assert.True(t, a.state().LastSucceeded)
		assert.EqualValues(t, 1, a.call("deallocate", 0))
		assert.Zero(t, a.call("allocate", ^uintptr(0), 0, 0))

		const alignment = 1 << 20
		p := a.call("allocate", 60, alignment, 1)
		require.NotZero(t, p)
		assert.Zero(t, p%alignment)
		assert.Equal(t, trt.AllocatorRequest{Call: trt.CallAllocate, Size: 60, Alignment: alignment, Flags: 1}, a.state().Last)
		harness.Must(harness.Open(cuda.Device(0).WrapMemory(p, 60))(t).WriteAt([]byte("kept"), 56))(t)

		assert.Zero(t, a.call("reallocate", p, alignment, 101))
		fake.Fail("cudaMemcpyAsync", 1, 1)
		assert.Zero(t, a.call("reallocate", p, alignment, 100))
		p = a.call("reallocate", p, alignment, 100)
		require.NotZero(t, p, "the overlap during a move is not counted")
		assert.Zero(t, p%alignment)
		got := make([]byte, 4)
		harness.Must(harness.Open(cuda.Device(0).WrapMemory(p, 100))(t).ReadAt(got, 56))(t)
		assert.Equal(t, "kept", string(got))

		p = a.call("reallocate", p, alignment, 10)
		q := a.call("reallocate", 0, 0, 20)
		s := a.state()
		assert.Equal(t, [4]int64{2, 30, 30, 100}, [4]int64{s.LiveBlocks, s.LiveBytes, s.BudgetUsed, s.PeakBytes})
		assert.Zero(t, a.call("reallocate", p, alignment, 0))
		assert.Zero(t, a.call("deallocate", p), "a second free")
		assert.Zero(t, a.call("reallocate", p, 0, 1))
		s = a.state()
		assert.Equal(t, [3]int64{20, 2, 3}, [3]int64{s.LiveBytes, s.Rejections, s.CUDAFailures})

		// A block that comes back through the next allocator is still its owner's.
		a.call("allocate", 5, 0, 0)
		require.NoError(t, a.runtime.SetAllocator(nil))
		a.find()
		assert.EqualValues(t, 1, a.call("deallocate", q))
		assert.EqualValues(t, 5, a.state().LiveBytes)
		require.NoError(t, a.runtime.Close())
		assert.Zero(t, a.state().BudgetUsed, "what TensorRT left goes with the runtime")
	})
}

func TestAllocatorKeepsStreamOrder(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureAsyncAllocator)
		e := g.Engine(t, harness.Bytes(t, "mlp.onnx"), nil)
		fake.SetKernelDelay(200 * time.Millisecond)
		busy := func(runs int) *cuda.Stream {
			s := harness.Open(cuda.Device(0).NewStream())(t)
			b := g.Bindings(t, e, &trt.BindingsOptions{Stream: s})
			require.NoError(t, b.Write("x", harness.Tensor(t, "mlp-x.npy")))
			harness.Must(b.Allocate("y", nil))(t)
			for range runs {
				harness.Must(b.Enqueue(t.Context(), nil, nil))(t)
			}
			return s
		}
		a := newAllocatorCaller(t, g, nil)
		unrelated, s := busy(20), busy(2)
		before := fake.MemoryUsed(0)
		p := a.call("allocateAsync", 1000, 256, 0, s.Handle())
		require.NoError(t, s.Fill(harness.Open(cuda.Device(0).WrapMemory(p, 1000))(t), 1))
		assert.EqualValues(t, 1, a.call("deallocateAsync", p, s.Handle()))
		assert.Equal(t, trt.AllocatorRequest{Call: trt.CallDeallocateAsync, Size: 1000, HasMemory: true, HasStream: true}, a.state().Last)
		assert.Equal(t, before+1000, fake.MemoryUsed(0), "the free waits its turn, and the caller does not")
		require.NoError(t, a.runtime.Close())
		assert.Equal(t, before, fake.MemoryUsed(0), "the end waits for the stream")
		assert.False(t, harness.Must(unrelated.Done())(t), "and for no other")

		const notSupported = 801
		fake.SetKernelDelay(0)
		fake.Fail("cudaMallocAsync", 0, notSupported)
		a = newAllocatorCaller(t, g, nil)
		p = a.call("allocateAsync", 1000, 256, 0, s.Handle())
		assert.EqualValues(t, 1, a.call("deallocateAsync", p, s.Handle()))
		assert.True(t, a.state().Exercised(), "a GPU without memory pools")
	})
}

func TestAllocatorUnderConcurrentCalls(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		const callers = 8
		var arrived sync.WaitGroup
		var seen atomic.Int32
		arrived.Add(callers)
		var a *allocatorCaller
		a = newAllocatorCaller(t, g, &trt.AllocatorOptions{Budget: 300, Policy: func(trt.AllocatorRequest) bool {
			if seen.Add(1) <= callers {
				arrived.Done()
				arrived.Wait()
			}
			s, err := a.Snapshot()
			return assert.NoError(t, err) && assert.Equal(t, s.Calls, s.Allocates+s.Deallocates) &&
				assert.Equal(t, 100*s.LiveBlocks, s.LiveBytes) && assert.LessOrEqual(t, s.BudgetUsed, s.Budget)
		}})
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				for range 100 {
					a.call("deallocate", a.call("allocate", 100, 0, 0))
				}
			})
		}
		wg.Wait()
		s := a.state()
		assert.Equal(t, [4]int64{callers * 200, callers, 0, 0}, [4]int64{s.Calls, s.MaxInFlight, s.InFlight, s.BudgetUsed})
		assert.LessOrEqual(t, s.PeakBytes, int64(300))
	})
}

func TestAllocatorDetachWaitsForThePolicy(t *testing.T) {
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		entered := make(chan struct{})
		var left atomic.Bool
		a := newAllocatorCaller(t, g, &trt.AllocatorOptions{Policy: func(trt.AllocatorRequest) bool {
			close(entered)
			time.Sleep(30 * time.Millisecond)
			left.Store(true)
			return false
		}})
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { a.call("allocate", 1, 0, 0) })
		<-entered
		require.NoError(t, a.runtime.SetAllocator(nil))
		assert.True(t, left.Load())
	})
}

func TestAllocatorClosesInAnyOrder(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil)
		for seed := range uint64(40) {
			a := harness.Open(trt.NewAllocator(nil))(t)
			r := g.Runtime(t, &trt.RuntimeOptions{Allocator: a})
			e := harness.Open(r.Load(plan))(t)
			objects := []io.Closer{a, r, e, harness.Open(e.NewExecutionContext(nil))(t)}
			if seed%2 == 0 {
				require.NoError(t, r.SetAllocator(nil))
			}
			for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(objects)) {
				require.NoError(t, objects[i].Close(), "seed %d", seed)
			}
			_, err := a.Snapshot()
			require.ErrorIs(t, err, trt.ErrClosed, "seed %d", seed)
		}
	})
}

// purego has room for 2,000 callbacks, and never frees one.
func TestAllocatorsAndRuntimesByTheThousand(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		for i := range 5000 {
			a := newAllocatorCaller(t, g, nil)
			a.call("allocate", uintptr(i+1), 0, 0)
			require.EqualValues(t, i+1, a.state().LiveBytes)
			require.NoError(t, errors.Join(a.runtime.Close(), a.Close()))
		}
	})
}

func TestAllocatorMisuse(t *testing.T) {
	_, err := trt.NewAllocator(&trt.AllocatorOptions{Budget: -1})
	assert.ErrorContains(t, err, "budget")
	_, err = (*trt.Allocator)(nil).Snapshot()
	assert.ErrorContains(t, err, "nil")
	harness.On(t, abi.Line11, func(t *testing.T, g *harness.Target) {
		a := newAllocatorCaller(t, g, nil)
		_, err := g.Lib.NewRuntime(&trt.RuntimeOptions{Allocator: a.Allocator})
		assert.ErrorContains(t, err, "Allocator.Share")
		_, err = builder.New(g.Lib, &builder.Options{Allocator: a.Allocator})
		assert.ErrorContains(t, err, "Allocator.Share")
		assert.Error(t, a.runtime.SetAllocator(&trt.Allocator{}))
		assert.True(t, a.state().Attached(), "a failed change keeps the old allocator")
	})
}
