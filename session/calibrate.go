package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/compile/precision/calibtable"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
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
	table, err := cmp.Or(opts, &CalibrationOptions{}).calibrate(ctx, path, samples)
	if err != nil {
		return nil, fmt.Errorf("calibration: %w", err)
	}
	return table, nil
}

func (c *CalibrationOptions) calibrate(ctx context.Context, path string, samples iter.Seq2[tensor.Map, error]) (_ CalibrationTable, err error) {
	switch c.Method {
	case "", CalibrateEntropy, CalibrateMinMax, CalibrateOutputs:
	default:
		return nil, fmt.Errorf("unknown method %q: want %s, %s or %s", c.Method, CalibrateEntropy, CalibrateMinMax, CalibrateOutputs)
	}
	if samples == nil {
		return nil, compile.ErrNoSamples
	}
	o, err := c.Session.resolve()
	if err != nil {
		return nil, err
	}
	o.forMeasuring()
	_, source, err := readModel(ctx, &o, func() (*compile.Source, error) { return compile.FileSource(path) })
	if err != nil {
		return nil, err
	}
	m := source.Model
	if precision.HasQDQ(m) {
		return nil, precision.ErrHasQDQ
	}
	samples = finiteSamples(samples)
	if c.Method == CalibrateOutputs || c.Method == "" && o.Fallback {
		return measureOutputs(ctx, m, samples, &o)
	}
	target, _, err := o.start(trt.Options{Build: true}, false)
	if err != nil {
		return nil, err
	}
	if err := target.Library.Require(abi.FeatureCalibrator); err != nil {
		if c.Method != "" {
			return nil, fmt.Errorf("method %s: %w; use the method %s", c.Method, err, CalibrateOutputs)
		}
		o.Library = target.Library
		return measureOutputs(ctx, m, samples, &o)
	}
	options, err := o.compileOptions(source, false)
	if err != nil {
		return nil, err
	}
	options.Log = &program.Log{Logger: o.Logger}
	compiler := compile.New(source, target, options)
	defer func() { err = errors.Join(err, compiler.Close()) }()
	return compiler.Calibrate(ctx, samples, c.Method == CalibrateMinMax)
}

// forMeasuring keeps, of resolved options, what an FP32 engine needs that is used once and never stored.
func (o *Options) forMeasuring() {
	b := o.Build
	o.Build = BuildOptions{
		NoTF32: b.NoTF32, Workspace: b.Workspace, OptimizationLevel: cmp.Or(b.OptimizationLevel, new(0)),
		TacticSources: b.TacticSources, Sequential: b.Sequential, DetailedLog: b.DetailedLog,
		AllowFloat64AsFloat32: b.AllowFloat64AsFloat32, AllowOverflow: b.AllowOverflow,
	}
	o.EngineCache, o.TimingCache, o.ContextModel = EngineCacheOptions{Mode: Off}, TimingCacheOptions{Mode: Off}, ContextModelOptions{}
	o.originalSize, o.externalSize = 0, 0
	o.Graphs, o.Concurrency, o.NeverBuild, o.BuildInBackground = trt.GraphsOff, 1, false, false
}

// finiteSamples turns an infinity or NaN into an error, since a maximum or a histogram can hide it.
func finiteSamples(samples iter.Seq2[tensor.Map, error]) iter.Seq2[tensor.Map, error] {
	return func(yield func(tensor.Map, error) bool) {
		for sample, err := range samples {
			for _, name := range slices.Sorted(maps.Keys(sample)) {
				values, _ := tensor.Data[float32](sample[name]) // other types have no range, and the run reports a bad tensor
				if i := slices.IndexFunc(values, func(v float32) bool { return !finite(v) }); i >= 0 && err == nil {
					err = fmt.Errorf("%w: element %d of %q is %v: calibrate on finite values", trt.ErrInput, i, name, values[i])
				}
			}
			if !yield(sample, err) || err != nil {
				return
			}
		}
	}
}

func finite(v float32) bool { return math.Abs(float64(v)) <= math.MaxFloat32 }

// measureOutputs runs the model with the largest magnitude of each inner tensor as a further output.
func measureOutputs(ctx context.Context, m *onnx.Model, samples iter.Seq2[tensor.Map, error], o *Options) (_ CalibrationTable, err error) {
	names, err := precision.Activations(m)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errors.New("the model has no float32 tensor to calibrate: give its FP32 form")
	}
	exposed, outputs, err := precision.ExposeMaxAbs(m, names)
	if err != nil {
		return nil, err
	}
	data, err := exposed.Marshal()
	if err != nil {
		return nil, err
	}
	// The path leads to the external weights.
	s, err := open(ctx, o, func() (*compile.Source, error) { return compile.BytesSource(data, m.Path) })
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	table, out, count := CalibrationTable{}, tensor.Map{}, 0
	for sample, err := range samples {
		if err == nil {
			err = s.RunInto(ctx, sample, out)
		}
		if err == nil {
			err = table.raise(names, outputs, out)
		}
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", count, err)
		}
		count++
	}
	if count == 0 {
		return nil, compile.ErrNoSamples
	}
	for _, name := range names {
		if !finite(table[name]) {
			s.compiled.log.Warn("%q reaches infinity, so it gets no range and stays in floating point", name)
			delete(table, name)
		}
	}
	return table, nil
}

// raise takes in one run's magnitudes: that of names[i] is in outputs[i].
func (t CalibrationTable) raise(names, outputs []string, results tensor.Map) error {
	for i, name := range names {
		values, err := tensor.Data[float32](results[outputs[i]])
		if err != nil {
			return fmt.Errorf("the magnitude of %q: %w", name, err)
		}
		for _, v := range values {
			if math.IsNaN(float64(v)) {
				return fmt.Errorf("the model computes NaN in %q: check the sample", name)
			}
			t[name] = max(t[name], v)
		}
	}
	return nil
}

// CalibrationTable maps a tensor's name to its range: the magnitude that INT8's 127 stands for.
// A tensor with no range, or a zero one, stays in floating point.
type CalibrationTable map[string]float32

// TableFormat is a file format of calibration tables.
type TableFormat string

// The formats. All but the first are those of ONNX Runtime's write_calibration_table.
const (
	// TableNative is TensorRT's own text. To use such a file, set Build.NativeCalibration.
	TableNative TableFormat = "native"
	// TableFlatBuffers is that of calibration.flatbuffers, the one that ONNX Runtime's provider reads.
	TableFlatBuffers TableFormat = "flatbuffers"
	// TableCache is that of calibration.cache: a name and a range on each line.
	TableCache TableFormat = "cache"
	// TableJSON is that of calibration.json.
	TableJSON TableFormat = "json"
)

// ReadCalibrationTable reads a table in any of the formats, which it tells by content.
func ReadCalibrationTable(path string) (CalibrationTable, TableFormat, error) {
	table, format, err := calibtable.ReadFile(path)
	return table, TableFormat(format), err
}

// Write writes the table to w.
func (t CalibrationTable) Write(w io.Writer, format TableFormat) error {
	return calibtable.Write(w, t, calibtable.Format(format))
}

// Save replaces the file at path with the table. An empty format means TableJSON for a
// name that ends in .json, TableCache for .cache, and otherwise TableFlatBuffers.
func (t CalibrationTable) Save(path string, format TableFormat) error {
	if format == "" {
		format = TableFormat(strings.TrimPrefix(strings.ToLower(filepath.Ext(path)), "."))
		if format != TableJSON && format != TableCache {
			format = TableFlatBuffers
		}
	}
	var file bytes.Buffer
	if err := t.Write(&file, format); err != nil {
		return err
	}
	return files.Write(path, &file)
}

// check refuses what no file could hold.
func (t CalibrationTable) check() error {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if r := t[name]; !(r >= 0 && r <= math.MaxFloat32) {
			return fmt.Errorf("the calibration table gives %q the range %v: it must be finite and not negative", name, r)
		}
	}
	return nil
}
