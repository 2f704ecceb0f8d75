package gpu_test

import (
	"encoding/json"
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
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// runtimeContext returns a context of mlp.onnx, and its bindings.
func runtimeContext(t *testing.T, g *harness.Target, opts *trt.ContextOptions) (*trt.ExecutionContext, *trt.Bindings) {
	t.Helper()
	x := harness.Open(g.Engine(t, harness.Bytes(t, "mlp.onnx"), nil).NewExecutionContext(opts))(t)
	return x, harness.Open(trt.NewBindings(x, nil))(t)
}

// runtimeReplays runs often enough for a graph to be used, and says how often one was.
func runtimeReplays(t *testing.T, b *trt.Bindings) int64 {
	t.Helper()
	before := harness.Must(b.Stats())(t).Replays
	for range 5 {
		runtimeCheckRun(t, b)
	}
	return harness.Must(b.Stats())(t).Replays - before
}

func TestRuntimeInspectsAnEngine(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		x, _ := runtimeContext(t, g, nil)
		for _, inspect := range []func(trt.InspectFormat) (trt.Inspection, error){x.Engine().Inspect, x.Inspect} {
			text := harness.Must(inspect(trt.InspectText))(t)
			t.Log(text.Engine)
			require.NotEmpty(t, text.Layers)
			assert.Contains(t, text.Engine, text.Layers[0])

			found := harness.Must(inspect(trt.InspectJSON))(t)
			var whole struct{ Layers []json.RawMessage }
			assert.NoError(t, json.Unmarshal([]byte(found.Engine), &whole), found.Engine)
			assert.Len(t, found.Layers, len(whole.Layers))
			for _, layer := range found.Layers {
				assert.True(t, json.Valid([]byte(layer)), layer)
			}
			_, err := inspect(7)
			assert.ErrorContains(t, err, "no format 7")
		}
	})
}

func TestRuntimeInspectsAtAContextsShapes(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, "N", 3).Node("Relu", "x", "y").Output("y", tensor.TypeFloat32, "N", 3).Bytes()
	profile := trt.Profile{"x": {Min: tensor.Shape{1, 3}, Opt: tensor.Shape{2, 3}, Max: tensor.Shape{100, 3}}}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, model, &builder.Config{DetailedLayers: true, Profiles: []trt.Profile{profile}})
		x := harness.Open(e.NewExecutionContext(nil))(t)
		b := harness.Open(trt.NewBindings(x, nil))(t)
		require.NoError(t, b.Write("x", tensor.Of(make([]float32, 77*3), 77, 3)))
		require.NoError(t, b.Run(t.Context()))
		assert.Regexp(t, `\[-1, ?3`, harness.Must(e.Inspect(trt.InspectJSON))(t).Engine)
		found := harness.Must(x.Inspect(trt.InspectJSON))(t)
		assert.Contains(t, found.Engine, "LayerType")
		if harness.Real() { // the fake ignores the context's shapes
			assert.Regexp(t, `\[77, ?3`, found.Engine)
		}
	})
}

type runtimePanickingProfiler struct{}

func (runtimePanickingProfiler) ReportLayer(string, time.Duration) { panic("on purpose") }

func TestRuntimeProfilesLayers(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		opts := &trt.ContextOptions{}
		if g.Lib.Has(abi.FeatureOwnGraphs) {
			opts.Graphs = trt.GraphsOff
		}
		x, b := runtimeContext(t, g, opts)
		runtimeReplays(t, b)

		var times trt.LayerTimes
		require.NoError(t, x.SetProfiler(&times))
		assert.Zero(t, runtimeReplays(t, b), "a replay would report nothing")
		layers := times.Layers()
		t.Logf("%+v", layers)
		var total time.Duration
		for _, l := range layers {
			assert.NotEmpty(t, l.Name)
			assert.EqualValues(t, 5, l.Runs, l.Name)
			assert.True(t, 0 <= l.Min && l.Min <= l.Max && l.Max <= l.Total, "%+v", l)
			total += l.Total
		}
		assert.True(t, time.Microsecond < total && total < 10*time.Second, total)

		require.NoError(t, x.SetProfiler(runtimePanickingProfiler{}))
		assert.ErrorContains(t, b.Run(t.Context()), "on purpose")

		require.NoError(t, x.SetProfiler(&times))
		require.NoError(t, x.SetProfiler(nil))
		t.Logf("without a profiler: %d replays, %+v", runtimeReplays(t, b), harness.Must(b.Stats())(t))
		assert.Equal(t, layers, times.Layers())
	})
}

func TestRuntimeRecordsTheInputConsumedEvent(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		x, b := runtimeContext(t, g, nil)
		device := x.Engine().Device()
		stream := harness.Open(device.NewStream())(t)
		start, consumed := harness.Open(device.NewEvent(&cuda.EventOptions{Timing: true}))(t), harness.Open(device.NewEvent(&cuda.EventOptions{Timing: true}))(t)
		require.NoError(t, x.SetInputConsumedEvent(consumed))
		assert.Zero(t, runtimeReplays(t, b))

		require.NoError(t, stream.Record(start))
		harness.Must(b.Enqueue(t.Context(), stream, nil))(t)
		require.NoError(t, consumed.Synchronize())
		assert.GreaterOrEqual(t, harness.Must(consumed.Since(start))(t), time.Duration(0), "this run recorded it")

		require.NoError(t, consumed.Close())
		runtimeCheckRun(t, b)
		require.NoError(t, x.SetInputConsumedEvent(nil))
		assert.Equal(t, !g.Lib.Has(abi.FeatureOwnGraphs), runtimeReplays(t, b) > 0)
		assert.ErrorIs(t, x.SetInputConsumedEvent(consumed), trt.ErrClosed)
	})
}

func TestRuntimeTakesAuxiliaryStreams(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureAuxStreams)
		x, b := runtimeContext(t, g, nil)
		device := x.Engine().Device()
		one, two := harness.Open(device.NewStream())(t), harness.Open(device.NewStream())(t)
		assert.ErrorContains(t, x.SetAuxStreams(one, one), "given twice")
		assert.ErrorContains(t, x.SetAuxStreams(one, nil), "stream 1")
		require.NoError(t, x.SetAuxStreams(one, two))
		require.NoError(t, two.Close())
		assert.Zero(t, runtimeReplays(t, b))
		_, err := b.Enqueue(t.Context(), one, nil)
		assert.ErrorContains(t, err, "also one of the context's auxiliary streams")
		require.NoError(t, x.SetAuxStreams())
		assert.Equal(t, !g.Lib.Has(abi.FeatureOwnGraphs), runtimeReplays(t, b) > 0)
	})
}

func TestRuntimeSaysWhatAReleaseLacks(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		r := g.Runtime(t, nil)
		var unsupported *trt.UnsupportedError
		cores, err := r.DLACores()
		if g.Lib.Has(abi.FeatureDLA) {
			assert.NoError(t, err)
			_, err = g.Lib.NewRuntime(&trt.RuntimeOptions{DLACore: &cores})
			assert.ErrorContains(t, err, "there is no DLA core")
		} else {
			assert.ErrorAs(t, err, &unsupported)
		}

		e := harness.Open(r.Load(runtimePlan(t, g)))(t)
		_, err = e.SetWeightBudget(trt.WeightBudgetAuto)
		switch {
		case !g.Lib.Has(abi.FeatureWeightStreaming):
			assert.ErrorAs(t, err, &unsupported)
		case g.Builds():
			assert.ErrorContains(t, err, "build it with weight streaming")
		default:
			assert.True(t, errors.Is(err, errors.ErrUnsupported) || assert.ErrorContains(t, err, "build it with weight streaming"))
		}
		if !g.Lib.Has(abi.FeatureRuntimeCache) {
			_, err = e.NewRuntimeCache(nil)
			assert.ErrorAs(t, err, &unsupported)
		}
	})
}

func TestRuntimeCacheCarriesKernelsOver(t *testing.T) {
	harness.On(t, abi.LineRTX, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, harness.Bytes(t, "mlp.onnx"), nil)
		cache := harness.Open(e.NewRuntimeCache(nil))(t)
		empty := harness.Must(cache.Bytes())(t)
		opts := &trt.ContextOptions{RuntimeCache: cache}
		b := harness.Open(trt.NewBindings(harness.Open(e.NewExecutionContext(opts))(t), nil))(t)
		runtimeCheckRun(t, b)
		saved := harness.Must(cache.Bytes())(t)
		assert.NotEqual(t, empty, saved)

		other := g.Engine(t, harness.Bytes(t, "mlp.onnx"), nil)
		assert.NotEqual(t, empty, harness.Must(harness.Open(other.NewRuntimeCache(saved))(t).Bytes())(t))
		_, err := other.NewRuntimeCache([]byte("this is not a cache"))
		assert.ErrorContains(t, err, "start with an empty cache")
		_, err = other.NewExecutionContext(opts)
		assert.ErrorContains(t, err, "another engine's")

		require.NoError(t, cache.Close())
		runtimeCheckRun(t, b)
		_, err = e.NewExecutionContext(opts)
		assert.ErrorIs(t, err, trt.ErrClosed)
	})
}
