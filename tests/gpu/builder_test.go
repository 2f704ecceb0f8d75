package gpu_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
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

// builderScaleModel computes y = x * w, for x of 1 by 4.
func builderScaleModel(w ...float32) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, 1, 4).Init("w", tensor.Of(w, 1, 4)).
		Node("Mul", "x w", "y").Named("scale").Output("y", tensor.TypeFloat32, 1, 4)
}

// builderQuick returns cfg at the optimization level that builds soonest.
func builderQuick(g *harness.Target, cfg builder.Config) *builder.Config {
	if g.Lib.Has(abi.FeatureOptimizationLevel) {
		cfg.OptimizationLevel = new(0)
	}
	return &cfg
}

func builderLoad(t *testing.T, g *harness.Target, b *builder.Builder, n *builder.Network, cfg builder.Config) *trt.Engine {
	t.Helper()
	plan := harness.Open(b.Build(t.Context(), n, builderQuick(g, cfg)))(t)
	return harness.Open(g.Runtime(t, nil).Load(harness.Must(plan.Bytes())(t)))(t)
}

// builderRun gives a model's input x, and returns its output y.
func builderRun(t *testing.T, b *trt.Bindings, x tensor.Tensor) []float64 {
	t.Helper()
	require.NoError(t, b.Write("x", x))
	require.NoError(t, b.Run(t.Context()))
	return harness.Floats(t, harness.Must(b.Read("y"))(t))
}

func builderOnFake(t *testing.T, body func(t *testing.T, g *harness.Target)) {
	t.Helper()
	if harness.Real() {
		t.Skip("needs the controls of the fake libraries")
	}
	harness.EachBuilder(t, body)
}

func TestBuilderExternalWeightsAndCloseOrder(t *testing.T) {
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 4).External("w", tensor.Of([]float32{1, 2, 3, 4}, 1, 4), "w.bin").
		Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 1, 4).File(t)
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		_, err := b.Parse(harness.Must(os.ReadFile(path))(t), nil)
		require.ErrorContains(t, err, "no folder")
		harness.Open(b.Parse(harness.Must(os.ReadFile(path))(t), &builder.ParseOptions{Dir: filepath.Dir(path), PluginInstanceNorm: true}))(t)

		n := harness.Open(b.ParseFile(path, nil))(t)
		_, err = g.Builder(t).Build(t.Context(), n, nil)
		require.ErrorContains(t, err, "another builder")
		plan := harness.Open(b.Build(t.Context(), n, builderQuick(g, builder.Config{})))(t)
		require.NoError(t, b.Close())
		_, err = b.Build(t.Context(), n, nil)
		require.ErrorIs(t, err, trt.ErrClosed)
		require.NoError(t, n.Close())

		engine := harness.Open(g.Runtime(t, nil).Load(harness.Must(plan.Bytes())(t)))(t)
		assert.Equal(t, []float64{2, 4, 6, 8}, builderRun(t, g.Bindings(t, engine, nil), tensor.Of([]float32{2, 2, 2, 2}, 1, 4)))
	})
}

func TestBuilderNamesTheRefusedNode(t *testing.T) {
	model := harness.Bytes(t, "unsupported-det.onnx")
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		_, err := b.Parse(model, nil)
		var refused *builder.ParseError
		require.ErrorAs(t, err, &refused)
		e := refused.Errors[0]
		assert.Equal(t, builder.NodeError{Index: 4, Name: "det", Op: "Det", Code: "UNSUPPORTED_NODE", Reason: e.Reason}, e)
		assert.NotEmpty(t, e.Reason)

		no := harness.Must(b.Supports(model, nil))(t)
		assert.False(t, no.Supported)
		assert.Equal(t, refused.Errors, no.Errors)
		assert.Equal(t, [][]int{{0, 1, 2, 3}, {5, 6}}, no.Groups)
		assert.Equal(t, builder.Support{Supported: true, Groups: [][]int{{0, 1, 2}}}, harness.Must(b.Supports(harness.Bytes(t, "mlp.onnx"), nil))(t))
	})
}

func TestBuilderSettingsReadBack(t *testing.T) {
	plugin := harness.Save(t, "plugin.so", []byte("only read by a build"))
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureOptimizationLevel)
		b := g.Builder(t)
		n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		plain := harness.Must(b.Settings(n, nil))(t)
		assert.Equal(t, []string{"TF32"}, plain.Flags)
		assert.Equal(t, []string{"EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"}, plain.TacticSources)
		assert.Equal(t, new(3), plain.OptimizationLevel)
		assert.Equal(t, new(-1), plain.AuxStreams)

		got := harness.Must(b.Settings(n, &builder.Config{
			OptimizationLevel: new(1), AuxStreams: new(2), Workspace: 1 << 26, Sparsity: true, NoTF32: true,
			TacticSources: "-jit_convolutions, -CUBLASLT", VersionCompatible: true, ExcludeLeanRuntime: true,
			DetailedLayers: true, EmbedPlugins: []string{plugin},
		}))(t)
		assert.Equal(t, builder.Settings{
			Flags: []string{"EXCLUDE_LEAN_RUNTIME", "SPARSE_WEIGHTS", "VERSION_COMPATIBLE"}, StronglyTyped: !g.Lib.Has(abi.FeatureWeakTyping),
			Workspace: 1 << 26, OptimizationLevel: new(1), AuxStreams: new(2), TacticSources: []string{"EDGE_MASK_CONVOLUTIONS"}, DetailedLayers: true,
			HardwareLevel: plain.HardwareLevel, ComputeCapabilities: plain.ComputeCapabilities, EmbeddedPlugins: []string{plugin},
		}, got)
		var decoded builder.Settings
		require.NoError(t, json.Unmarshal(harness.Must(json.Marshal(got))(t), &decoded))
		assert.Equal(t, got, decoded)

		got, err := b.Settings(n, &builder.Config{TacticSources: "+CUDNN"})
		if g.Lib.Has(abi.FeatureWeakTyping) {
			require.NoError(t, err)
			assert.Contains(t, got.TacticSources, "CUDNN")
		} else {
			require.ErrorIs(t, err, errors.ErrUnsupported)
		}

		got, err = b.Settings(n, &builder.Config{HardwareCompatible: true})
		switch gpu := harness.Must(cuda.Device(0).Properties())(t); {
		case g.Lib.Has(abi.FeatureComputeCapabilities):
			assert.Empty(t, got.ComputeCapabilities)
		case gpu.Major < 8 || gpu.Major == 8 && gpu.Minor == 7:
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		default:
			assert.Equal(t, "NONE", plain.HardwareLevel)
			assert.Equal(t, "AMPERE_PLUS", got.HardwareLevel)
		}
	})
}

func TestBuilderRefusesWhatTheReleaseLacks(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		weak := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		strong := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), &builder.ParseOptions{StronglyTyped: true}))(t)
		for _, c := range []struct {
			feature abi.Feature
			network *builder.Network
			cfg     builder.Config
			flags   []string
		}{
			{abi.FeatureWeakTyping, weak, builder.Config{FP16: true}, []string{"FP16"}},
			{abi.FeatureBF16Flag, weak, builder.Config{BF16: true}, []string{"BF16"}},
			{abi.FeatureWeightStripping, weak, builder.Config{StripWeights: true}, []string{"STRIP_PLAN", "REFIT_IDENTICAL"}},
			{abi.FeatureWeightStreaming, strong, builder.Config{WeightStreaming: true}, []string{"WEIGHT_STREAMING"}},
			{abi.FeatureTimingCache, weak, builder.Config{TimingCache: &builder.TimingCache{}}, nil},
		} {
			got, err := b.Settings(c.network, &c.cfg)
			var unsupported *trt.UnsupportedError
			if g.Lib.Has(c.feature) {
				assert.NoError(t, err)
				assert.ElementsMatch(t, append(c.flags, "TF32"), got.Flags)
			} else if assert.ErrorAs(t, err, &unsupported) {
				assert.Equal(t, c.feature, unsupported.Feature)
			}
		}
		if g.Lib.Has(abi.FeatureWeakTyping) {
			_, err := b.Settings(strong, &builder.Config{FP16: true})
			assert.ErrorContains(t, err, "without StronglyTyped")
		}
		_, err := b.Settings(weak, &builder.Config{DLA: &builder.DLA{Core: 99}, FP16: g.Lib.Has(abi.FeatureWeakTyping)})
		assert.ErrorContains(t, err, "Config.DLA")
	})
}

func TestBuilderProfiles(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, "N").Input("shape", tensor.TypeInt64, 2).
		Node("Reshape", "x shape", "y").Output("y", tensor.TypeFloat32, -1, -1).Bytes()
	profile := func(rows int64) trt.Profile {
		return trt.Profile{
			"x":     {Min: []int64{2}, Opt: []int64{4}, Max: []int64{2 * rows}},
			"shape": {Min: []int64{1, 2}, Opt: []int64{2, 2}, Max: []int64{rows, 2}},
		}
	}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		n := harness.Open(b.Parse(model, nil))(t)
		index := tensor.TypeInt32
		if g.Lib.Has(abi.FeatureInt64) {
			index = tensor.TypeInt64
		}
		assert.Equal(t, []builder.TensorInfo{
			{Info: tensor.Info{Name: "x", DataType: tensor.TypeFloat32, Shape: tensor.Shape{-1}}},
			{Info: tensor.Info{Name: "shape", DataType: index, Shape: tensor.Shape{2}}, ShapeTensor: true},
		}, n.Inputs())
		assert.Equal(t, tensor.Shape{-1, -1}, n.Outputs()[0].Shape)
		_, err := b.Build(t.Context(), n, nil)
		require.ErrorIs(t, err, builder.ErrNoProfile)

		var settings builder.Settings
		profiles := []trt.Profile{profile(3), profile(8)}
		engine := builderLoad(t, g, b, n, builder.Config{Profiles: profiles, OnSettings: func(s builder.Settings) { settings = s }})
		assert.Equal(t, profiles, settings.Profiles)
		require.Equal(t, 2, engine.Profiles())
		tensors := harness.Must(engine.Tensors(1))(t)
		assert.Equal(t, new(profiles[1]["x"]), tensors[0].Shapes)
		assert.Equal(t, new(profiles[1]["shape"]), tensors[1].Values)

		// Line 8 lets two contexts use one profile only as a preview.
		for _, io := range []*trt.Bindings{g.Bindings(t, engine, nil), g.Bindings(t, engine, nil)} {
			require.NoError(t, io.Write("shape", tensor.Of([]int64{2, 2}, 2)))
			assert.Equal(t, []float64{1, 2, 3, 4}, builderRun(t, io, tensor.Of([]float32{1, 2, 3, 4}, 4)))
		}
	})
}

func TestBuilderProgressAndCancellation(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		n := harness.Open(b.Parse(builderScaleModel(1, 2, 3, 4).Bytes(), nil))(t)
		open, finished := map[string]bool{}, 0
		follow := func(e builder.ProgressEvent) {
			assert.True(t, e.Parent == "" || open[e.Parent], "%+v is outside its parent", e)
			open[e.Phase] = true
			if e.Done {
				delete(open, e.Phase)
				finished++
			}
		}

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := b.Build(ctx, n, builderQuick(g, builder.Config{Progress: func(e builder.ProgressEvent) { follow(e); cancel() }}))
		require.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, open)
		_, err = b.Build(t.Context(), n, builderQuick(g, builder.Config{Progress: func(builder.ProgressEvent) { panic("oops") }}))
		require.ErrorContains(t, err, "panic in Config.Progress: oops")

		finished = 0
		harness.Open(b.Build(t.Context(), n, builderQuick(g, builder.Config{Progress: follow})))(t)
		assert.Empty(t, open)
		assert.Positive(t, finished)
	})
}

func TestBuilderTimingCache(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.NeedTimings(t)
		b := g.Builder(t)
		n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		var empty, filled, merged builder.TimingCache
		require.NoError(t, b.MergeTimingCache(&empty, nil))
		require.NoError(t, b.MergeTimingCache(&merged, empty.Data))
		require.NoError(t, b.MergeTimingCache(&merged, empty.Data))
		assert.Len(t, merged.Data, len(empty.Data))
		// Level 0 measures nothing.
		harness.Open(b.Build(t.Context(), n, &builder.Config{TimingCache: &filled}))(t)
		assert.Greater(t, len(filled.Data), len(empty.Data))
		require.NoError(t, b.MergeTimingCache(&merged, filled.Data))
		require.NoError(t, b.MergeTimingCache(&merged, filled.Data))
		assert.Len(t, merged.Data, len(filled.Data))
		harness.Must(b.Settings(n, &builder.Config{TimingCache: &merged}))(t)

		garbage := &builder.TimingCache{Data: make([]byte, 4096)}
		_, err := b.Build(t.Context(), n, builderQuick(g, builder.Config{TimingCache: garbage}))
		assert.ErrorIs(t, err, builder.ErrTimingCache)
		assert.ErrorIs(t, b.MergeTimingCache(&merged, garbage.Data), builder.ErrTimingCache)
		assert.Len(t, merged.Data, len(filled.Data))

		if !harness.Real() {
			fake.SetDevice(0, "Other GPU", 8, 6)
			_, err := b.Settings(n, &builder.Config{TimingCache: &filled})
			assert.ErrorIs(t, err, builder.ErrTimingCache)
			filled.IgnoreMismatch = true
			harness.Must(b.Settings(n, &builder.Config{TimingCache: &filled}))(t)
		}
	})
}

func TestBuildsTakeTurns(t *testing.T) {
	builderOnFake(t, func(t *testing.T, g *harness.Target) {
		fake.SetBuildDelay(20 * time.Millisecond)
		var running atomic.Int32
		var wg sync.WaitGroup
		for range 3 {
			b := g.Builder(t)
			n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
			wg.Go(func() {
				plan, err := b.Build(t.Context(), n, &builder.Config{
					OnSettings: func(builder.Settings) { assert.EqualValues(t, 1, running.Add(1)) },
					Progress: func(e builder.ProgressEvent) {
						if e.Done && e.Parent == "" {
							running.Add(-1)
						}
					},
				})
				assert.NoError(t, errors.Join(err, plan.Close()))
			})
		}
		wg.Wait()

		first, second := g.Builder(t), g.Builder(t)
		n := harness.Open(second.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		meanwhile := func(builder.Settings) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			defer cancel()
			_, err := second.Build(ctx, n, nil)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			harness.Open(second.Build(t.Context(), n, &builder.Config{Parallel: true}))(t)
		}
		harness.Open(first.Build(t.Context(), harness.Open(first.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t), &builder.Config{OnSettings: meanwhile}))(t)

		// Line 8 finishes a build that is cancelled, and its plan must not leak.
		fake.SetBuildDelay(100 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := second.Build(ctx, n, nil)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestBuilderOnOtherHardware(t *testing.T) {
	builderOnFake(t, func(t *testing.T, g *harness.Target) {
		_, err := builder.New(g.Lib, &builder.Options{Device: 2})
		require.ErrorContains(t, err, "no GPU 2")

		fake.SetDLACores(2)
		fake.SetDevice(1, "Turing", 7, 5)
		b := harness.Open(builder.New(g.Lib, &builder.Options{Device: 1}))(t)
		n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		if g.Lib.Has(abi.FeatureComputeCapabilities) {
			assert.Equal(t, []string{"CURRENT"}, harness.Must(b.Settings(n, nil))(t).ComputeCapabilities)
			return
		}
		_, err = b.Build(t.Context(), n, &builder.Config{HardwareCompatible: true})
		assert.ErrorIs(t, err, errors.ErrUnsupported)

		var got builder.Settings
		cfg := &builder.Config{
			DLA: &builder.DLA{Core: 1, GPUFallback: true, SRAM: 1 << 20}, FP16: g.Lib.Has(abi.FeatureWeakTyping),
			OnSettings: func(s builder.Settings) { got = s },
		}
		harness.Open(b.Build(t.Context(), n, cfg))(t)
		assert.Equal(t, new(1), got.DLACore)
		assert.Contains(t, got.Flags, "GPU_FALLBACK")
		cfg.DLA.Core = 2
		_, err = b.Build(t.Context(), n, cfg)
		assert.ErrorContains(t, err, "there is no core 2")
	})
}
