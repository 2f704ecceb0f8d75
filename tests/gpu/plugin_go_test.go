package gpu_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/goplugin"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
	"github.com/puretrt/puretrt/trt/plugin"
)

// The plugins are registered only in this test's own process, and in those that it starts for builds.
func TestGoPlugin(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		if v := g.Lib.Version(); harness.Real() && v.Line == abi.LineRTX && v.Major == 1 && v.Minor < 7 {
			t.Skip("SKIPPED: TensorRT for RTX has no plugins before 1.7")
		}
		t.Setenv(envGoPlugins, "1")
		harness.Isolated(t, func() {
			b := g.Builder(t)
			t.Run("in a graph", func(t *testing.T) { goPluginInGraph(t, g) })
			t.Run("on the host", func(t *testing.T) { goPluginOnHost(t, g) })
			t.Run("shapes and attributes", func(t *testing.T) { goPluginPairs(t, g) })
			t.Run("by hand", func(t *testing.T) { goPluginByHand(t, g, b) })
			t.Run("goroutines", func(t *testing.T) { goPluginFromGoroutines(t, g) })
			t.Run("child", func(t *testing.T) { goPluginInChild(t, g) })
			t.Run("named like an operator", func(t *testing.T) { goPluginNamedSwish(t, g) })
			t.Run("fails a run", func(t *testing.T) { goPluginFails(t, g) })
			assert.Zero(t, goplugin.Open.Load(), "every value is closed")
		})
	})
}

func scaleThrough(t *testing.T, b *trt.Bindings, first float32) ([]float32, error) {
	require.NoError(t, b.Write("x", tensor.Of([]float32{first, 1, 2, 3}, 4)))
	if err := b.Run(t.Context()); err != nil {
		return nil, err
	}
	return tensor.Data[float32](harness.Must(b.Read("y"))(t))
}

// tripleRuns returns the statistics of five runs, and how many called the plugin.
func tripleRuns(t *testing.T, b *trt.Bindings) (trt.Stats, int64) {
	before := goplugin.Calls.Load()
	for i := range 5 {
		assert.Equal(t, []float32{3 * float32(i), 3, 6, 9}, harness.Must(scaleThrough(t, b, float32(i)))(t), "run %d", i)
	}
	return harness.Must(b.Stats())(t), goplugin.Calls.Load() - before
}

func goPluginInGraph(t *testing.T, g *harness.Target) {
	stats, calls := tripleRuns(t, g.Bindings(t, g.Engine(t, goplugin.Model("GoScale", 3, 4).Bytes(), nil), nil))
	if !g.Lib.Has(abi.FeatureOwnGraphs) {
		assert.Equal(t, trt.Stats{Runs: 5, Captures: 1, Replays: 4}, stats)
		assert.EqualValues(t, 2, calls, "one plain run and one capture")
	}
}

func goPluginOnHost(t *testing.T, g *harness.Target) {
	engine := g.Engine(t, goplugin.Model("GoHost", 3, 4).Bytes(), nil)
	b := g.Bindings(t, engine, nil)
	stats, calls := tripleRuns(t, b)
	assert.Equal(t, trt.Stats{Runs: 5, Uncaptured: "the plugin GoHost works on the host"}, stats)
	assert.EqualValues(t, 5, calls)

	stream := harness.Open(cuda.Device(0).NewStream())(t)
	_, err := stream.Capture(func() error {
		_, err := b.Enqueue(t.Context(), stream, nil)
		return err
	})
	assert.ErrorContains(t, err, "plugin GoHost: it cannot be captured")
	_, calls = tripleRuns(t, b)
	assert.EqualValues(t, 5, calls)

	required := harness.Open(engine.NewExecutionContext(&trt.ContextOptions{Graphs: trt.GraphsRequired}))(t)
	_, err = scaleThrough(t, harness.Open(trt.NewBindings(required, nil))(t), 0)
	assert.ErrorContains(t, err, "the plugin GoHost works on the host")
}

func goPluginFails(t *testing.T, g *harness.Target) {
	b := g.Bindings(t, g.Engine(t, goplugin.Model("GoHost", 3, 4).Bytes(), nil), nil)
	_, err := scaleThrough(t, b, -1)
	t.Logf("%+v", err)
	assert.ErrorIs(t, err, goplugin.ErrNegative)
	tripleRuns(t, b)
	_, err = scaleThrough(t, b, -2)
	assert.ErrorContains(t, err, "plugin GoHost: panic: the input is very negative")
	tripleRuns(t, b)
}

func pairsProfile() *builder.Config {
	return &builder.Config{NoTF32: true, OptimizationLevel: new(0), Profiles: []trt.Profile{{"x": {Min: tensor.Shape{1, 2}, Opt: tensor.Shape{4, 2}, Max: tensor.Shape{8, 2}}}}}
}

func checkPairs(t *testing.T, b *trt.Bindings, factor float32) {
	require.NoError(t, b.Write("w", tensor.Zeros(tensor.TypeFloat32, 3)))
	for _, rows := range []int64{5, 2, 2, 2} {
		require.NoError(t, b.Write("x", tensor.Of([]float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}[:2*rows], rows, 2)))
		require.NoError(t, b.Run(t.Context()))
		kept := (rows + 1) / 2
		want := tensor.Of([]float32{0, factor, 4 * factor, 5 * factor, 8 * factor, 9 * factor}[:2*kept], kept, 2)
		assert.Equal(t, want, harness.Must(b.Read("y"))(t))
		assert.Equal(t, tensor.Of([]int32{2 * int32(rows), 3, 4, 7, -8}, 5), harness.Must(b.Read("facts"))(t))
	}
}

func goPluginPairs(t *testing.T, g *harness.Target) {
	harness.RealOnly(t)
	checkPairs(t, g.Bindings(t, g.Engine(t, goplugin.PairsModel(2).Bytes(), pairsProfile()), nil), 1)
	_, err := g.Builder(t).Parse(goplugin.PairsModel(0).Bytes(), nil)
	assert.ErrorContains(t, err, "plugin GoPairs: it takes a matrix and a positive step")
}

func goPluginByHand(t *testing.T, g *harness.Target, b *builder.Builder) {
	harness.RealOnly(t)
	if g.Lib.Version().Line == abi.LineRTX {
		t.Skip("SKIPPED: TensorRT for RTX takes plugins only through its parser")
	}
	n := harness.Open(b.NewNetwork(nil))(t)
	x := n.Plugin("GoScale", []*builder.Tensor{n.Input("x", tensor.TypeFloat32, -1, 2)}, &builder.PluginOptions{Attributes: map[string]any{"alpha": 2}})[0]
	outputs := n.Plugin("GoPairs", []*builder.Tensor{x, n.Input("w", tensor.TypeFloat32, 3)},
		&builder.PluginOptions{Attributes: map[string]any{"step": 2, "label": "four", "extra": []int{7, -8}}})
	require.NoError(t, n.Err())
	n.Output("y", outputs[0])
	n.Output("facts", outputs[1])
	cfg := pairsProfile()
	cfg.FP16 = g.Lib.Has(abi.FeatureWeakTyping) // The plugins still get float32.
	plan := harness.Must(harness.Open(b.Build(t.Context(), n, cfg))(t).Bytes())(t)
	checkPairs(t, g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(plan))(t), nil), 2)

	n = harness.Open(b.NewNetwork(nil))(t)
	n.Plugin("GoScale", []*builder.Tensor{n.Input("x", tensor.TypeFloat32, 2)}, &builder.PluginOptions{Attributes: map[string]any{"beta": 2}})
	assert.ErrorContains(t, n.Err(), `no attribute "beta", only ["alpha"]`)
	n = harness.Open(b.NewNetwork(nil))(t)
	n.Plugin("GoAbsent", []*builder.Tensor{n.Input("x", tensor.TypeFloat32, 2)}, nil)
	assert.ErrorContains(t, n.Err(), "the plugin GoAbsent version 1 is not registered")
}

func goPluginFromGoroutines(t *testing.T, g *harness.Target) {
	for _, name := range []string{"GoScale", "GoHost"} {
		s := harness.Open(session.Open(t.Context(), goplugin.Model(name, 3, 4).File(t), pluginOptions(t, g)))(t)
		var wg sync.WaitGroup
		for worker := range 6 {
			wg.Go(func() {
				for i := range 50 {
					v := float32(100*worker + i)
					out, err := s.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{v, 1, 2, v}, 4)})
					if !assert.NoError(t, err) || !assert.Equal(t, tensor.Of([]float32{3 * v, 3, 6, 3 * v}, 4), out["y"], name) {
						return
					}
				}
			})
		}
		wg.Wait()
	}
}

// ONNX has a Swish since opset 24, which parsers know from 10.14 on.
func goPluginNamedSwish(t *testing.T, g *harness.Target) {
	require.NoError(t, plugin.Register("Swish", goplugin.NewScale, nil))
	model := onnxtest.New().Opset("", 13).Input("x", tensor.TypeFloat32, 2).Node("Swish", "x", "y", onnxtest.Attr("alpha", 3.0)).Output("y", tensor.TypeFloat32, 2)
	s, err := session.OpenBytes(t.Context(), model.Bytes(), pluginOptions(t, g))
	if v := g.Lib.Version(); v.Line != abi.Line8 && (v.Line != abi.Line10 || v.Minor >= 14) {
		assert.ErrorContains(t, err, "rename the operator")
		return
	}
	out := harness.Must(harness.Open(s, err)(t).Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{1, 2}, 2)}))(t)
	assert.Equal(t, tensor.Of([]float32{3, 6}, 2), out["y"])
}

func goPluginInChild(t *testing.T, g *harness.Target) {
	if testing.Short() {
		t.Skip("SKIPPED: starts child processes, which an emulated test cannot")
	}
	path, opts := goplugin.Model("GoScale", 3, 4).File(t), pluginOptions(t, g)
	opts.BuildInChild = true
	for _, opts.NeverBuild = range []bool{false, true} { // The second session's engine can only be from the cache.
		s := harness.Open(session.Open(t.Context(), path, opts))(t)
		out := harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{0, 1, 2, 3}, 4)}))(t)
		assert.Equal(t, tensor.Of([]float32{0, 3, 6, 9}, 4), out["y"])
	}

	// Another version may be the one that a node names, so it changes the key.
	require.NoError(t, plugin.Register("GoScale", goplugin.NewScale, &plugin.Options{Version: "2", Capturable: true}))
	_, err := session.Open(t.Context(), path, opts)
	assert.ErrorContains(t, err, "plugins written in Go")
	opts.NeverBuild = false
	if !harness.Real() { // Line 8 takes long to start a child.
		_, err = session.Open(t.Context(), path, opts)
		assert.ErrorContains(t, err, "call plugin.Register before session.BuildMain")
	}
}

func TestPlanNamesItsMissingGoPlugin(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		if harness.Real() && g.Lib.Version().Line == abi.LineRTX {
			t.Skip("SKIPPED: not known of TensorRT for RTX")
		}
		const envPlan = "PURETRT_TEST_PLAN"
		if harness.InChild() {
			require.NoError(t, os.WriteFile(os.Getenv(envPlan), g.Plan(t, goplugin.Model("GoScale", 3, 4).Bytes(), nil), 0o600))
			return
		}
		path := filepath.Join(t.TempDir(), "plan")
		output, err := harness.Child(t, envGoPlugins+"=1", envPlan+"="+path).CombinedOutput()
		require.NoError(t, err, "%s", output)
		_, err = g.Runtime(t, nil).LoadFile(path)
		var refusal *trt.PlanError
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, trt.Plugin{Name: "GoScale", Version: "1"}, refusal.Plugin)
		assert.ErrorContains(t, err, "plugin.Register")
	})
}
