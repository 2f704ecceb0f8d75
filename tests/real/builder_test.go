package real_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// rtxBuilder is a builder of a real TensorRT for RTX, with its log.
type rtxBuilder struct {
	*builder.Builder
	lib *trt.Library
	log *bytes.Buffer
}

func eachRTXBuilder(t *testing.T, body func(t *testing.T, b rtxBuilder)) {
	t.Helper()
	found := false
	for _, lib := range harness.Libraries() {
		if !lib.Has(abi.FeatureBuildWithoutGPU) {
			continue
		}
		found = true
		t.Run(lib.Version().String(), func(t *testing.T) {
			harness.Check(t)
			log := new(bytes.Buffer)
			body(t, rtxBuilder{harness.Open(builder.New(lib, &builder.Options{Logger: slog.New(slog.NewTextHandler(log, nil))}))(t), lib, log})
		})
	}
	if !found {
		t.Skip("SKIPPED: needs TensorRT for RTX: run `puretrt install rtx`")
	}
}

// plan builds a model, and checks that the plan's header names the library.
func (b rtxBuilder) plan(t *testing.T, model []byte, cfg *builder.Config) []byte {
	t.Helper()
	built := harness.Open(b.Build(t.Context(), harness.Open(b.Parse(model, nil))(t), cfg))(t)
	plan := harness.Must(built.Bytes())(t)
	info := harness.Must(files.IdentifyBytes(plan))(t)
	assert.True(t, info.RTX)
	assert.Equal(t, b.lib.Version(), abi.Version{Line: built.Line(), Major: info.Major, Minor: info.Minor, Patch: info.Patch})
	return plan
}

func TestBuilderMakesAPlan(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		n := harness.Open(b.ParseFile(harness.File(t, "mlp.onnx"), &builder.ParseOptions{PluginInstanceNorm: true}))(t)
		assert.Equal(t, []builder.TensorInfo{{Info: tensor.Info{Name: "x", DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 64}}}}, n.Inputs())
		assert.Equal(t, []builder.TensorInfo{{Info: tensor.Info{Name: "y", DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 10}}}}, n.Outputs())
		assert.Greater(t, len(b.plan(t, harness.Bytes(t, "mlp.onnx"), nil)), 4*(64*128+128*10), "the plan holds the weights")
		assert.NotContains(t, b.log.String(), "level=ERROR")
	})
}

func TestBuilderVerboseLog(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		var log bytes.Buffer
		loud := rtxBuilder{lib: b.lib}
		loud.Builder = harness.Open(builder.New(b.lib, &builder.Options{Verbose: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}))(t)
		loud.plan(t, harness.Bytes(t, "mlp.onnx"), nil)
		b.plan(t, harness.Bytes(t, "mlp.onnx"), nil)
		for _, text := range []string{"duration=", "Parsing node"} {
			assert.Contains(t, log.String(), text)
			assert.NotContains(t, b.log.String(), text)
		}
	})
}

func TestBuilderSettings(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		var got builder.Settings
		b.plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{
			OptimizationLevel: new(1), AuxStreams: new(2), Workspace: 1 << 26, Sparsity: true, NoTF32: true, DetailedLayers: true,
			TacticSources: "-jit_convolutions,-CUBLAS", HardwareCompatible: true, OnSettings: func(s builder.Settings) { got = s },
		})
		assert.Equal(t, builder.Settings{
			Flags: []string{"SPARSE_WEIGHTS"}, StronglyTyped: true, Workspace: 1 << 26, OptimizationLevel: new(1), AuxStreams: new(2),
			TacticSources: []string{"EDGE_MASK_CONVOLUTIONS"}, DetailedLayers: true,
		}, got)

		plugin := harness.Save(t, "plugin.so", []byte("only read by a build"))
		got = harness.Must(b.Settings(harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t), &builder.Config{
			StripWeights: true, WeightStreaming: true, VersionCompatible: true, ExcludeLeanRuntime: true, EmbedPlugins: []string{plugin},
		}))(t)
		assert.Equal(t, []string{"EXCLUDE_LEAN_RUNTIME", "REFIT_IDENTICAL", "STRIP_PLAN", "TF32", "VERSION_COMPATIBLE", "WEIGHT_STREAMING"}, got.Flags)
		assert.Equal(t, []string{plugin}, got.EmbeddedPlugins)
	})
}

func TestBuilderRefusesOptions(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		for option, cfg := range map[string]builder.Config{
			"FP16": {FP16: true}, "BF16": {BF16: true}, "INT8": {INT8: true}, "Ranges": {Ranges: map[string]float32{"x": 1}},
			"Calibrator": {Calibrator: &builder.Calibrator{}}, "LayerNormFP32": {LayerNormFP32: true}, "FP32Layers": {FP32Layers: []string{"a"}},
			"DLA": {DLA: &builder.DLA{}}, "TimingCache": {TimingCache: &builder.TimingCache{}}, "TacticSources": {TacticSources: "+CUDNN"},
			"Formats": {Formats: map[string]builder.Format{"x": {DataType: tensor.TypeFloat16}}},
		} {
			_, err := b.Build(t.Context(), n, &cfg)
			assert.ErrorAs(t, err, new(*trt.UnsupportedError))
			assert.ErrorContains(t, err, "Config."+option)
		}
		_, err := b.Parse(harness.Bytes(t, "mlp.onnx"), &builder.ParseOptions{AdjustForDLA: true})
		assert.ErrorIs(t, err, errors.ErrUnsupported)

		for want, cfg := range map[string]builder.Config{
			"from 0 to 5": {OptimizationLevel: new(6)}, "must be a count": {AuxStreams: new(-1)}, "number of bytes": {Workspace: -1},
			`"CUDNN" is not`: {TacticSources: "CUDNN"}, `"" is not`: {TacticSources: "-CUDNN,"}, `"+X" is not`: {TacticSources: "+X"},
			"needs VersionCompatible": {ExcludeLeanRuntime: true}, "absent.so": {EmbedPlugins: []string{"absent.so"}},
		} {
			_, err := b.Build(t.Context(), n, &cfg)
			assert.ErrorContains(t, err, want)
		}
		harness.Open(b.Build(t.Context(), n, nil))(t)
	})
}

func TestBuilderProfiles(t *testing.T) {
	rows := func(low, usual, high int64) trt.Range {
		return trt.Range{Min: []int64{low, 2}, Opt: []int64{usual, 2}, Max: []int64{high, 2}}
	}
	both := func(r trt.Range) trt.Profile { return trt.Profile{"input:0": r, "input:1": r} }
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		for model, profiles := range map[string][]trt.Profile{
			"colon-names.onnx":      {both(rows(1, 2, 4)), both(rows(5, 8, 64))},
			"reshape-by-input.onnx": {{"shape": {Min: []int64{1, 1}, Opt: []int64{2, 3}, Max: []int64{6, 6}}}},
		} {
			var got builder.Settings
			b.plan(t, harness.Bytes(t, model), &builder.Config{Profiles: profiles, OnSettings: func(s builder.Settings) { got = s }})
			assert.Equal(t, profiles, got.Profiles)
		}

		n := harness.Open(b.Parse(harness.Bytes(t, "colon-names.onnx"), nil))(t)
		_, err := b.Build(t.Context(), n, nil)
		assert.ErrorIs(t, err, builder.ErrNoProfile)
		assert.ErrorContains(t, err, "trt_profile_min_shapes=input:0:Nx2,input:1:Nx2")
		for want, p := range map[string]trt.Profile{
			`dynamic input: "input:1"`:      {"input:0": rows(1, 1, 1)},
			`no input named "x"`:            {"x": rows(1, 1, 1)},
			"min <= opt <= max":             both(rows(2, 1, 3)),
			"axis 0 of [-1 2] does not fit": both(rows(-1, 1, 3)),
			"takes 2 dimensions":            both(trt.Range{Min: []int64{1}, Opt: []int64{1}, Max: []int64{1}}),
			"axis 1 of [1 3] does not fit":  both(trt.Range{Min: []int64{1, 2}, Opt: []int64{1, 2}, Max: []int64{1, 3}}),
		} {
			_, err := b.Build(t.Context(), n, &builder.Config{Profiles: []trt.Profile{p}})
			assert.ErrorContains(t, err, want)
		}
	})
}

// A plan's layout cannot be read without a GPU, but TensorRT refuses one that the tensor cannot have.
func TestBuilderLayout(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		b.plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{Formats: map[string]builder.Format{"x": {Layout: "linear"}}})
		n := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		_, err := b.Build(t.Context(), n, &builder.Config{Formats: map[string]builder.Format{"x": {Layout: "HWC8"}}})
		assert.ErrorContains(t, err, "TensorRT says")
	})
}

func TestBuilderBadModels(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		for name, want := range map[string]error{
			"matmul-without-inputs.onnx": onnx.ErrInvalid, "lfs-pointer.onnx": files.ErrNotModel, "mlp-8.6.0-sm90.plan": files.ErrWantONNX,
		} {
			_, err := b.ParseFile(harness.File(t, name), nil)
			assert.ErrorIs(t, err, want)
			assert.ErrorContains(t, err, name)
			_, err = b.Supports(harness.Bytes(t, name), nil)
			assert.ErrorIs(t, err, want)
		}
		_, err := b.Parse(nil, nil)
		assert.ErrorIs(t, err, files.ErrCorrupt)
		_, err = b.Parse(onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node("Relu", "x", "y").Bytes(), nil)
		assert.ErrorContains(t, err, "output")

		_, err = b.Parse(onnxtest.New().Input("a", tensor.TypeFloat32, 2).Input("b", tensor.TypeFloat32, 3).
			Node("Add", "a b", "y").Named("sum").Output("y", tensor.TypeFloat32, 3).Bytes(), nil)
		assert.ErrorContains(t, err, "sum")
		assert.ErrorContains(t, err, "broadcast")
	})
}

func TestBuilderListsEveryRefusedNode(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2, 2, 2).
		Node("Relu", "x", "a").Node("Det", "a", "b").Named("first").Node("Relu", "b", "c").Node("Det", "c", "y").Named("second").
		Output("y", tensor.TypeFloat32).Bytes()
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		_, err := b.Parse(model, nil)
		var refused *builder.ParseError
		require.ErrorAs(t, err, &refused)
		const reason = "TensorRT does not support this operator"
		assert.Equal(t, []builder.NodeError{
			{Index: 1, Name: "first", Op: "Det", Code: "UNSUPPORTED_NODE", Reason: reason},
			{Index: 3, Name: "second", Op: "Det", Code: "UNSUPPORTED_NODE", Reason: reason},
		}, refused.Errors)
		assert.EqualError(t, err, "parse the model: "+refused.Error())

		b.log.Reset()
		no := harness.Must(b.Supports(harness.Bytes(t, "unsupported-det.onnx"), nil))(t)
		assert.Equal(t, builder.Support{
			Groups: [][]int{{0, 1, 2, 3}, {5, 6}},
			Errors: []builder.NodeError{{Index: 4, Name: "det", Op: "Det", Code: "UNSUPPORTED_NODE", Reason: reason}},
		}, no)
		assert.True(t, harness.Must(b.Supports(harness.Bytes(t, "mlp.onnx"), nil))(t).Supported)
		assert.Empty(t, b.log.String())
	})
}

func TestBuilderExternalWeights(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "模型 é")
	require.NoError(t, os.Mkdir(dir, 0o755))
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2).External("w", tensor.Of([]float32{1, 2, 3, 4}, 2, 2), "w.bin").
		Node("MatMul", "x w", "y").Output("y", tensor.TypeFloat32, 1, 2).Save(t, filepath.Join(dir, "m.onnx"))
	model := harness.Must(os.ReadFile(path))(t)
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		harness.Open(b.Build(t.Context(), harness.Open(b.ParseFile(path, nil))(t), nil))(t)
		harness.Open(b.Parse(model, &builder.ParseOptions{Dir: dir}))(t)
		_, err := b.Parse(model, nil)
		assert.ErrorContains(t, err, "no folder")
		_, err = b.Parse(model, &builder.ParseOptions{Dir: t.TempDir()})
		assert.ErrorIs(t, err, os.ErrNotExist)
	})
}

func TestBuilderProgress(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		var events []builder.ProgressEvent
		b.plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{Progress: func(e builder.ProgressEvent) { events = append(events, e) }})
		open, nested := map[string]bool{}, false
		for _, e := range events {
			assert.True(t, e.Parent == "" || open[e.Parent], "%+v is outside its parent", e)
			assert.LessOrEqual(t, e.Step, e.Steps)
			open[e.Phase], nested = true, nested || e.Parent != ""
			if e.Done {
				delete(open, e.Phase)
			}
		}
		assert.True(t, nested)
		assert.Empty(t, open)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		n, seen := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t), 0
		_, err := b.Build(ctx, n, &builder.Config{Progress: func(builder.ProgressEvent) { seen++; cancel() }})
		assert.ErrorIs(t, err, context.Canceled)
		assert.Less(t, seen, len(events))
		assert.NotContains(t, b.log.String(), "level=ERROR")
		harness.Open(b.Build(t.Context(), n, nil))(t)
	})
}

// Every library is open at once here, and each answers for itself.
func TestBuilderOnOtherLibraries(t *testing.T) {
	_, noGPU := cuda.Devices()
	tested := 0
	for _, lib := range harness.Libraries() {
		file := lib.File()
		assert.Equal(t, file.Line, string(lib.Version().Line))
		switch {
		case file.Flavor != loader.Full:
			_, err := builder.New(lib, nil)
			assert.ErrorIs(t, err, errors.ErrUnsupported, lib)
		case noGPU != nil && !lib.Has(abi.FeatureBuildWithoutGPU):
			_, err := builder.New(lib, nil)
			assert.ErrorIs(t, err, cuda.ErrNoGPU, lib)
		default:
			continue
		}
		t.Log(lib)
		tested++
	}
	if tested == 0 {
		t.Skip("SKIPPED: needs a lean runtime: run `puretrt install 10-lean 11-lean`")
	}
}

// A plan that names no target runs on every GPU from Ampere on, and no list of targets covers as many.
func TestHardwareCompatibleKeepsRTXsDefaultTargets(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		if _, err := cuda.Devices(); err == nil {
			t.Skip("with a GPU, the default is a plan for that GPU")
		}
		model := harness.Bytes(t, "mlp.onnx")
		var got builder.Settings
		portable := b.plan(t, model, &builder.Config{HardwareCompatible: true, OnSettings: func(s builder.Settings) { got = s }})
		assert.Empty(t, got.ComputeCapabilities)
		assert.Len(t, portable, len(b.plan(t, model, nil)))
	})
}
