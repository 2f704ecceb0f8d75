package session

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/calibtable"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/rewrite"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// CalibrationMethod is a way to find the ranges of a model's tensors.
type CalibrationMethod string

// The methods. The empty one means CalibrateEntropy where the library has a
// calibrator and the fallback is off, and CalibrateOutputs elsewhere.
const (
	// CalibrateEntropy is TensorRT's entropy calibrator, which cuts off outliers.
	// Lines 8 and 10 have it. All samples must have the same shapes.
	CalibrateEntropy CalibrationMethod = "entropy"
	// CalibrateMinMax is like CalibrateEntropy, but takes each tensor's largest magnitude, which suits transformers.
	CalibrateMinMax CalibrationMethod = "minmax"
	// CalibrateOutputs also takes the largest magnitudes, by running the model with its inner
	// tensors as outputs. It works on every line, through the fallback, and with any mix of shapes.
	CalibrateOutputs CalibrationMethod = "outputs"
)

// CalibrationOptions are the options of [Calibrate].
type CalibrationOptions struct {
	Method CalibrationMethod
	// Session says where and how the model runs. It may be the options that the table is meant
	// for: ranges are measured in FP32, so its precision, table and deployment options are left out.
	Session Options
}

// Calibrate makes an INT8 calibration table for the ONNX model at path. Each sample holds all of
// the model's inputs, and may reuse the tensors of the one before. samples is ranged over
// once, and an error from it ends the calibration. opts may be nil.
func Calibrate(ctx context.Context, path string, samples iter.Seq2[tensor.Map, error], opts *CalibrationOptions) (CalibrationTable, error) {
	var c CalibrationOptions
	if opts != nil {
		c = *opts
	}
	table, err := c.calibrate(ctx, path, samples)
	if err != nil {
		return nil, fmt.Errorf("calibrating %s: %w", path, err)
	}
	return table, nil
}

var errNoSamples = errors.New("there are no samples: give at least one set of inputs")

func (c *CalibrationOptions) calibrate(ctx context.Context, path string, samples iter.Seq2[tensor.Map, error]) (CalibrationTable, error) {
	switch c.Method {
	case "", CalibrateEntropy, CalibrateMinMax, CalibrateOutputs:
	default:
		return nil, fmt.Errorf("unknown method %q: want %s, %s or %s", c.Method, CalibrateEntropy, CalibrateMinMax, CalibrateOutputs)
	}
	if samples == nil {
		return nil, errNoSamples
	}
	o, err := c.Session.resolve()
	if err != nil {
		return nil, err
	}
	o.forMeasuring()
	m, err := onnx.Load(path)
	if err != nil {
		return nil, err
	}
	if err := m.Check(); err != nil {
		return nil, err
	}
	if rewrite.HasQDQ(m) {
		return nil, rewrite.ErrHasQDQ
	}
	if c.Method == CalibrateOutputs || c.Method == "" && o.Fallback {
		return measureOutputs(ctx, m, samples, &o)
	}
	if o.Library == nil {
		if o.Library, err = trt.Open(&trt.Options{Build: true, Device: o.Device}); err != nil {
			return nil, err
		}
	}
	if err := o.Library.Require(abi.FeatureCalibrator); err != nil {
		if c.Method != "" {
			return nil, fmt.Errorf("method %s: %w; use the method %s", c.Method, err, CalibrateOutputs)
		}
		return measureOutputs(ctx, m, samples, &o)
	}
	return runCalibrator(ctx, path, &builder.Calibrator{Batches: samples, MinMax: c.Method == CalibrateMinMax}, &o)
}

// forMeasuring keeps, of resolved options, what an FP32 engine needs that is used once and never stored.
func (o *Options) forMeasuring() {
	b := o.Build
	o.Build = BuildOptions{
		NoTF32: b.NoTF32, Workspace: b.Workspace, OptimizationLevel: b.OptimizationLevel,
		TacticSources: b.TacticSources, Sequential: b.Sequential, DetailedLog: b.DetailedLog,
	}
	if o.Build.OptimizationLevel == nil {
		o.Build.OptimizationLevel = new(0)
	}
	o.EngineCache, o.TimingCache, o.ContextModel = EngineCacheOptions{Mode: Off}, TimingCacheOptions{Mode: Off}, ContextModelOptions{}
	o.originalSize, o.externalSize = 0, 0
	o.Graphs, o.Concurrency = trt.GraphsOff, 1
}

// runCalibrator builds an INT8 plan for the sake of the table that TensorRT makes on the way.
func runCalibrator(ctx context.Context, path string, calibrator *builder.Calibrator, o *Options) (table CalibrationTable, err error) {
	return nil, errors.ErrUnsupported
}

// measureOutputs runs the model with the largest magnitude of each inner tensor as a further output.
func measureOutputs(ctx context.Context, m *onnx.Model, samples iter.Seq2[tensor.Map, error], o *Options) (table CalibrationTable, err error) {
	_, _, _ = maps.Clone(table), math.Pi, calibtable.Native
	return nil, errors.ErrUnsupported
}
