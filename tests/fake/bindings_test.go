package fake_test

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/internal/fake"
	"github.com/puretrt/puretrt/tests/internal/harness"
	"github.com/puretrt/puretrt/trt"
)

func negationPlan(t *testing.T, g *harness.Target) []byte {
	return g.Plan(t, onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, 1).Bytes(), nil)
}

func negate(t *testing.T, b *trt.Bindings, x float32) error {
	assert.NoError(t, b.Write("x", tensor.Of([]float32{x}, 1)))
	runtime.Gosched()
	if err := b.Run(t.Context()); err != nil {
		return err
	}
	y, err := b.Read("y")
	assert.Equal(t, tensor.Of([]float32{-x}, 1), y)
	return err
}

func TestBindingsOnTwoGPUsFromAnyThread(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := negationPlan(t, g)
		var workers sync.WaitGroup
		for worker := range 16 {
			e := harness.Open(g.Runtime(t, &trt.RuntimeOptions{Device: cuda.Device(worker % 2)}).Load(plan))(t)
			b := g.Bindings(t, e, nil)
			workers.Go(func() {
				for pass := range 20 {
					assert.NoError(t, negate(t, b, float32(100*worker+pass+1)))
				}
				assert.NoError(t, b.Close())
			})
		}
		workers.Wait()
	})
}

func TestBindingsRefuseAnotherGPUsObjects(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t)
		b := g.Bindings(t, e, nil)
		stream := harness.Open(cuda.Device(1).NewStream())(t)
		_, err := b.Use("x", harness.Open(cuda.Device(1).Allocate(4))(t))
		assert.ErrorContains(t, err, "the memory is on GPU 1 and the engine on GPU 0")
		_, err = b.Enqueue(t.Context(), stream, nil)
		assert.ErrorContains(t, err, "the stream is on GPU 1")
		_, err = trt.NewBindings(harness.Open(e.NewExecutionContext(nil))(t), &trt.BindingsOptions{Stream: stream})
		assert.ErrorContains(t, err, "the stream is on GPU 1")
	})
}

func TestBindingsCarryTheNewerTypes(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureInt64)
		for _, dt := range []tensor.DataType{tensor.TypeInt8, tensor.TypeInt64, tensor.TypeBFloat16, tensor.TypeFloat8, tensor.TypeInt4, tensor.TypeFloat4, tensor.TypeE8M0} {
			model := onnxtest.New().Input("x", dt, 2, 3).Node("Identity", "x", "y").Output("y", dt, 2, 3)
			b := g.Bindings(t, g.Engine(t, model.Bytes(), nil), nil)
			x := tensor.Zeros(dt, 2, 3)
			for i := range x.Bytes() {
				x.Bytes()[i] = byte(17 * (i + 1))
			}
			require.NoError(t, b.Write("x", x))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, x, harness.Must(b.Read("y"))(t), dt)
		}
	})
}

func TestAFailedRunLeavesNoResult(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		for i, call := range []string{"enqueueV3", "cudaGraphLaunch"} {
			fake.Fail(call, 1, 1)
			require.Error(t, negate(t, b, 1), call)
			_, err := b.Read("y")
			assert.ErrorIs(t, err, trt.ErrNotReady)
			require.NoError(t, negate(t, b, float32(i+2)))
		}
		fake.SetFatal(700)
		assert.ErrorIs(t, negate(t, b, 5), cuda.ErrFatal)
		fake.SetFatal(0)
	})
}

func TestAFailedCaptureFallsBackAndSaysSo(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		e := harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t)
		spoiltOnce, never := g.Bindings(t, e, nil), g.Bindings(t, e, nil)
		for b, nth := range map[*trt.Bindings]int{spoiltOnce: 1, never: 0} {
			fake.Fail("cudaGraphInstantiateWithFlags", nth, 901)
			for pass := range 8 {
				require.NoError(t, negate(t, b, float32(pass+1)))
			}
			fake.Reset()
		}
		assert.Equal(t, trt.Stats{Runs: 8, Captures: 1, Replays: 6}, harness.Must(spoiltOnce.Stats())(t))
		assert.Contains(t, harness.Must(never.Stats())(t).Uncaptured, "capture failed")
	})
}

func TestAReplayMakesNoOtherCall(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		require.NoError(t, negate(t, b, 1))
		require.NoError(t, negate(t, b, 2))
		fake.Reset()
		require.NoError(t, negate(t, b, 3))
		for call, want := range map[string]int{"cudaSetDevice": 1, "cudaGraphLaunch": 1, "enqueueV3": 0, "setTensorAddress": 0, "setInputShape": 0} {
			assert.Equal(t, want, fake.Calls(call), call)
		}
	})
}

func TestTwoGoroutinesOnOneContextGetAnError(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		fake.SetKernelDelay(500 * time.Millisecond)
		done := make(chan error)
		go func() { done <- negate(t, b, 1) }()
		require.Eventually(t, func() bool { return fake.Calls("enqueueV3") > 0 }, 5*time.Second, time.Millisecond)
		assert.ErrorContains(t, b.Write("x", tensor.Of([]float32{2}, 1)), "in use by another goroutine")
		assert.NoError(t, <-done)
	})
}
