package trt_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func TestRuntimeStreamsWeights(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureWeightStreaming)
		maker := g.Builder(t)
		network := harness.Open(maker.Parse(harness.Bytes(t, "mlp.onnx"), &builder.ParseOptions{StronglyTyped: true}))(t)
		plan := harness.Open(maker.Build(t.Context(), network, &builder.Config{WeightStreaming: true}))(t)
		e := harness.Open(g.Runtime(t, nil).Load(harness.Must(plan.Bytes())(t)))(t)
		all := harness.Must(e.SetWeightBudget(trt.WeightBudgetOff))(t)
		assert.GreaterOrEqual(t, all, int64(4*(64*128+128*10)))

		for _, c := range []struct{ budget, want int64 }{{0, 0}, {trt.WeightBudgetOff, all}, {1000, 1000}, {1 << 40, all}, {trt.WeightBudgetAuto, all / 2}} {
			assert.Equal(t, c.want, harness.Must(e.SetWeightBudget(c.budget))(t))
			x := harness.Must(e.NewExecutionContext(nil))(t)
			b := harness.Must(trt.NewBindings(x, nil))(t)
			require.NoError(t, b.Write("x", harness.Tensor(t, "mlp-x.npy")))
			for range 4 {
				require.NoError(t, b.Run(t.Context()))
			}
			assert.InDeltaSlice(t, harness.Floats(t, harness.Tensor(t, "mlp-y.npy")), harness.Floats(t, harness.Must(b.Read("y"))(t)), 1e-4)
			assert.Equal(t, c.want < all, harness.Must(b.Stats())(t).Uncaptured == "weights are streamed from host memory")

			require.NoError(t, x.Close())
			_, err := e.SetWeightBudget(0)
			assert.ErrorContains(t, err, "close them and their bindings first")
			require.NoError(t, b.Close())
		}
		_, err := e.SetWeightBudget(-3)
		assert.ErrorContains(t, err, "not a number of bytes")
	})
}

func TestRuntimeCannotStreamALine8PlansWeights(t *testing.T) {
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		plan := g.Plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{VersionCompatible: true})
		e := harness.Open(runtimeQuiet(t, runtimeLibrary(abi.Line10), trt.RuntimeOptions{AllowHostCode: true}).Load(plan))(t)
		_, err := e.SetWeightBudget(0)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestRuntimeSelectsADLACore(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		fake.SetDLACores(2)
		r, err := g.Lib.NewRuntime(&trt.RuntimeOptions{DLACore: new(1)})
		if !g.Lib.Has(abi.FeatureDLA) {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		require.NoError(t, err)
		assert.Equal(t, 2, harness.Must(harness.Close(t, r).DLACores())(t))
		for _, core := range []int{-1, 2} {
			_, err = g.Lib.NewRuntime(&trt.RuntimeOptions{DLACore: &core})
			assert.ErrorContains(t, err, "this machine has 2")
		}
		assert.Equal(t, 1, fake.Calls("VRuntime.setDLACore"))
	})
}

func TestRuntimeSettingsOfAContext(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node("Neg", "x", "y").Named("neg").Output("y", tensor.TypeFloat32, 1).Bytes()
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, model, &builder.Config{AuxStreams: new(1)})
		x := harness.Open(e.NewExecutionContext(nil))(t)
		b := harness.Open(trt.NewBindings(x, nil))(t)
		stream, event := harness.Open(cuda.Device(0).NewStream())(t), harness.Open(cuda.Device(0).NewEvent(nil))(t)
		var times trt.LayerTimes
		require.NoError(t, errors.Join(x.SetAuxStreams(stream), x.SetProfiler(&times)))
		for range 4 {
			require.NoError(t, negate(t, b, 1))
		}
		assert.Equal(t, 4, fake.Calls("setAuxStreams"), "they hold for one enqueue")
		const each = 250 * time.Microsecond
		assert.Equal(t, []trt.LayerTime{{Name: "neg", Runs: 4, Total: 4 * each, Min: each, Max: each}}, times.Layers())

		// As on a release that refuses a null profiler.
		fake.Fail("setProfiler", 1, 3)
		require.NoError(t, x.SetProfiler(nil))
		require.NoError(t, negate(t, b, 2))
		assert.EqualValues(t, 4, times.Layers()[0].Runs)

		assert.ErrorContains(t, x.SetAuxStreams(harness.Open(cuda.Device(1).NewStream())(t)), "on GPU 1")
		assert.ErrorContains(t, x.SetInputConsumedEvent(harness.Open(cuda.Device(1).NewEvent(nil))(t)), "on GPU 1")

		strict := harness.Open(e.NewExecutionContext(&trt.ContextOptions{Graphs: trt.GraphsRequired}))(t)
		for _, err := range []error{strict.SetProfiler(&times), strict.SetAuxStreams(stream), strict.SetInputConsumedEvent(event)} {
			assert.ErrorContains(t, err, "CUDA graphs are required")
		}
	})
}

type profilerFunc func()

func (f profilerFunc) ReportLayer(string, time.Duration) { f() }

func TestACallbackMayUseTheStreamOfItsRun(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		stream, event := harness.Open(cuda.Device(0).NewStream())(t), harness.Open(cuda.Device(0).NewEvent(nil))(t)
		x := harness.Open(harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t).NewExecutionContext(nil))(t)
		b := harness.Open(trt.NewBindings(x, &trt.BindingsOptions{Stream: stream}))(t)
		var waits []error
		require.NoError(t, x.SetProfiler(profilerFunc(func() { waits = append(waits, stream.Wait(event)) })))
		require.NoError(t, negate(t, b, 1))
		assert.Equal(t, []error{nil}, waits)
	})
}
