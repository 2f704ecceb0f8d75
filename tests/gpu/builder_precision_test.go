package gpu_test

import (
	"errors"
	"iter"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/precision/calibtable"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func TestBuilderKeepsLayerNormInFP32(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 64).
		Init("two", tensor.Of([]float32{2})).Init("axes", tensor.Of([]int64{1}, 1)).
		Node("Pow", "x two", "squares").
		Node("Neg", "x", "other").Named("between").
		Node("ReduceSum", "squares axes", "y").
		Output("y", tensor.TypeFloat32, 1, 1).Output("other", tensor.TypeFloat32, 1, 64).Bytes()
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureWeakTyping)
		b := g.Builder(t)
		n := harness.Open(b.Parse(model, nil))(t)
		_, err := b.Settings(n, &builder.Config{FP16: true, FP32Layers: []string{"absent"}})
		require.ErrorContains(t, err, `no layer named "absent"`)

		cfg := builder.Config{FP16: true, LayerNormFP32: true, FP32Layers: []string{"between"}}
		settings := harness.Must(b.Settings(n, &cfg))(t)
		assert.Equal(t, 3, settings.PinnedLayers)
		assert.Contains(t, settings.Flags, "OBEY_PRECISION_CONSTRAINTS")
		// Each square overflows float16.
		y := builderRun(t, g.Bindings(t, builderLoad(t, g, b, n, cfg), nil), tensor.Of(slices.Repeat([]float32{300}, 64), 1, 64))
		assert.InEpsilon(t, 64*300*300, y[0], 1e-4)

		_, err = b.Build(t.Context(), n, nil)
		assert.ErrorContains(t, err, "parse the model again", "a build must not inherit the pins")
	})
}

func TestBuilderObeysStatedTypes(t *testing.T) {
	identity := make([]tensor.Float16, 16*16)
	for i := range 16 {
		identity[i*17] = tensor.NewFloat16(1)
	}
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 16).
		Node("Constant", "", "w", onnxtest.Attr("value", tensor.Of(identity, 16, 16))).
		Node("Cast", "x", "narrow", onnxtest.Attr("to", int64(tensor.TypeFloat16))).
		Node("MatMul", "narrow w", "product").
		Node("Cast", "product", "wide", onnxtest.Attr("to", int64(tensor.TypeFloat32))).
		Node("Mul", "wide wide", "y").
		Output("y", tensor.TypeFloat32, 1, 16).Bytes()
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		n := harness.Open(b.Parse(model, &builder.ParseOptions{StronglyTyped: true}))(t)
		settings := harness.Must(b.Settings(n, nil))(t)
		if assert.True(t, settings.StronglyTyped); !g.Lib.Has(abi.FeatureStrongTyping) {
			assert.Equal(t, []string{"FP16", "OBEY_PRECISION_CONSTRAINTS", "TF32"}, settings.Flags)
			assert.Equal(t, 2, settings.PinnedLayers)
		}
		y := builderRun(t, g.Bindings(t, builderLoad(t, g, b, n, builder.Config{}), nil), tensor.Of(slices.Repeat([]float32{300}, 16), 1, 16))
		assert.Equal(t, slices.Repeat([]float64{90000}, 16), y)
	})
}

// builderImage is 1 by 4 by 2 by 2, with the values -8 to 7.
func builderImage() (image tensor.Tensor, values []float32) {
	for i := range 16 {
		values = append(values, float32(i-8))
	}
	return tensor.Of(values, 1, 4, 2, 2), values
}

func TestBuilderRanges(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 4, 2, 2).
		Node("Constant", "", "c", onnxtest.Attr("value", tensor.Of(slices.Repeat([]float32{-2}, 16), 1, 4, 2, 2))).
		Node("Add", "x c", "y").Output("y", tensor.TypeFloat32, 1, 4, 2, 2).Bytes()
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureWeakTyping)
		b := g.Builder(t)
		n := harness.Open(b.Parse(model, nil))(t)
		for want, cfg := range map[string]builder.Config{
			"needs Ranges":      {INT8: true},
			"need INT8":         {Ranges: map[string]float32{"x": 1}},
			"must be finite":    {INT8: true, Ranges: map[string]float32{"x": float32(math.Inf(1))}},
			"none of the 2":     {INT8: true, Ranges: map[string]float32{"x": 0, "unknown": 1}},
			"exclude each":      {INT8: true, Ranges: map[string]float32{"x": 1}, Calibrator: &builder.Calibrator{}},
			`no layout "NCHW9"`: {Formats: map[string]builder.Format{"x": {Layout: "NCHW9"}}},
			`output named "c"`:  {Formats: map[string]builder.Format{"c": {}}},
		} {
			_, err := b.Settings(n, &cfg)
			assert.ErrorContains(t, err, want)
		}

		// A range of 127 makes each int8 value stand for itself.
		cfg := builder.Config{
			INT8: true, Ranges: map[string]float32{"x": 127, "y": 127, "unknown": 1},
			Formats: map[string]builder.Format{"x": {DataType: tensor.TypeInt8, Layout: "CHW4"}},
		}
		assert.Equal(t, 2, harness.Must(b.Settings(n, &cfg))(t).RangedTensors)
		engine := builderLoad(t, g, b, n, cfg)
		assert.Equal(t, "CHW4", harness.Must(engine.Tensors(0))(t)[0].Format)
		image, values := builderImage()
		x := tensor.Zeros(tensor.TypeInt8, image.Shape()...)
		require.NoError(t, tensor.Convert(x, image))
		for i, y := range builderRun(t, g.Bindings(t, engine, nil), x) {
			assert.InDelta(t, values[i]-2, y, 0.1)
		}
	})
}

func TestBuilderFormats(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		// Only a weakly typed network lets the types be changed.
		dataType, cfg := tensor.TypeFloat16, builder.Config{Formats: map[string]builder.Format{
			"x": {DataType: tensor.TypeFloat16, Layout: "HWC8"}, "y": {DataType: tensor.TypeFloat16},
		}}
		cfg.FP16 = g.Lib.Has(abi.FeatureWeakTyping)
		if cfg.FP16 {
			dataType = tensor.TypeFloat32
		}
		b := g.Builder(t)
		n := harness.Open(b.Parse(onnxtest.New().Input("x", dataType, 1, 4, 2, 2).Node("Relu", "x", "y").Output("y", dataType, 1, 4, 2, 2).Bytes(), nil))(t)
		engine := builderLoad(t, g, b, n, cfg)
		tensors := harness.Must(engine.Tensors(0))(t)
		assert.Equal(t, []any{tensor.TypeFloat16, "HWC8", tensor.TypeFloat16, "LINEAR"},
			[]any{tensors[0].DataType, tensors[0].Format, tensors[1].DataType, tensors[1].Format})

		image, values := builderImage()
		x := tensor.Zeros(tensor.TypeFloat16, image.Shape()...)
		require.NoError(t, tensor.Convert(x, image))
		for i, y := range builderRun(t, g.Bindings(t, engine, nil), x) {
			assert.EqualValues(t, max(values[i], 0), y)
		}
	})
}

// builderBatches yields each of batches and then err, unless that is nil.
func builderBatches(err error, batches ...tensor.Map) iter.Seq2[tensor.Map, error] {
	return func(yield func(tensor.Map, error) bool) {
		for _, batch := range batches {
			if !yield(batch, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func TestBuilderCalibrator(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, "N", 4, 2, 2).
		Node("Add", "x x", "y").Output("y", tensor.TypeFloat32, "N", 4, 2, 2).Bytes()
	// Each batch has values evenly spread up to its peak.
	batch := func(rows int64, peak float32) tensor.Map {
		values := make([]float32, rows*16)
		for i := range values {
			values[i] = peak * float32(i+1) / float32(len(values))
		}
		return tensor.Map{"x": tensor.Of(values, rows, 4, 2, 2)}
	}
	config := func(c *builder.Calibrator) builder.Config {
		return builder.Config{INT8: true, Calibrator: c, Profiles: []trt.Profile{
			{"x": {Min: []int64{1, 4, 2, 2}, Opt: []int64{1, 4, 2, 2}, Max: []int64{256, 4, 2, 2}}},
		}}
	}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureCalibrator)
		b := g.Builder(t)
		build := func(c *builder.Calibrator) error {
			plan, err := b.Build(t.Context(), harness.Open(b.Parse(model, nil))(t), builderQuick(g, config(c)))
			return errors.Join(err, plan.Close())
		}
		for algorithm, minMax := range map[string]bool{"MinMaxCalibration": true, "EntropyCalibration2": false} {
			c := &builder.Calibrator{MinMax: minMax, Batches: builderBatches(nil, batch(256, 1), batch(256, 4), batch(256, 2))}
			require.NoError(t, build(c))
			assert.Contains(t, string(c.Table), algorithm)
			ranges, format, err := calibtable.Parse("table", c.Table)
			require.NoError(t, err)
			assert.Equal(t, calibtable.Native, format)
			if minMax {
				assert.InEpsilon(t, 4, ranges["x"], 0.02)
				assert.InEpsilon(t, 8, ranges["y"], 0.02)
			}
			assert.Positive(t, ranges["x"])
		}

		broken := errors.New("the disk is on fire")
		assert.ErrorContains(t, build(&builder.Calibrator{Batches: builderBatches(nil)}), "no batch")
		assert.ErrorIs(t, build(&builder.Calibrator{Batches: builderBatches(broken)}), broken)
		assert.ErrorIs(t, build(&builder.Calibrator{Batches: builderBatches(nil, tensor.Map{})}), trt.ErrInput)
		assert.ErrorIs(t, build(&builder.Calibrator{Batches: builderBatches(nil, tensor.Map{"x": tensor.Zeros(tensor.TypeInt32, 1, 4, 2, 2)})}), trt.ErrInput)
		assert.ErrorContains(t, build(&builder.Calibrator{Batches: func(func(tensor.Map, error) bool) { panic("oops") }}), "oops")
		late := &builder.Calibrator{Batches: builderBatches(nil, batch(1, 1), batch(2, 1))}
		assert.ErrorContains(t, build(late), "calibration batch 1")
		assert.Nil(t, late.Table, "a table from some of the batches must not be handed out")
	})
}
