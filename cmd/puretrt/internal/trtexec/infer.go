package trtexec

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func sortedKeys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }

// infer runs and times the engine, and prints and writes what the flags ask for.
func (j *job) infer(ctx context.Context, engine *trt.Engine) error {
	options := j.timerOptions()
	streamed, err := j.prepareWeights(engine)
	if err != nil {
		return err
	}
	if options.Graph && (streamed || j.has("useDLACore")) {
		options.Graph = false
		j.console.warn("No CUDA graph is used with streamed weights or a DLA.")
	}
	if j.useProfile >= engine.Profiles() {
		return fmt.Errorf("--useProfile=%d: the plan's last profile is %d", j.useProfile, engine.Profiles()-1)
	}
	tensors, err := engine.Tensors(j.useProfile)
	if err != nil {
		return err
	}
	w, err := j.workload(engine.Inputs(), tensors)
	if err != nil {
		return err
	}
	if err := j.checkInputs(engine, w); err != nil {
		return err
	}
	timer, err := measure.NewTimer(ctx, engine, w, options)
	if errors.Is(err, trt.ErrInput) {
		return fmt.Errorf("%w (see --shapes, --useProfile and --loadInputs)", err)
	} else if err != nil {
		return err
	}
	if timer.NoGraph != "" {
		options.Graph = false
		j.console.warn("No CUDA graph is used: %s.", timer.NoGraph)
	}
	if err := errors.Join(j.timeRuns(ctx, timer, options, tensors), timer.Close()); err != nil {
		return err
	}
	if !j.has("dumpProfile") && !j.has("exportProfile") {
		return nil
	}
	profile, err := measure.Layers(ctx, engine, w, j.limits)
	if err != nil {
		return err
	}
	return j.reportProfile(profile)
}

func (j *job) timeRuns(ctx context.Context, timer *measure.Timer, options measure.TimerOptions, tensors []trt.TensorBinding) error {
	// The names of the raw dump's files hold shapes, which only the first run tells.
	if err := j.eachRawFile(timer.Bindings(), tensors, func(_, file string, _ trt.Buffer) error { return j.guard.Writes(dumpRawFlag, file) }); err != nil {
		return err
	}
	if err := j.layerInfo(timer.Context().Inspect); err != nil {
		return err
	}
	j.printInference(options)
	j.console.info("Starting inference")
	trace, err := timer.Run(ctx, j.limits)
	if err != nil {
		return err
	}
	j.printTrace(trace, options)
	if err := j.export("exportTimes", func() ([]byte, error) { return timesJSON(trace) }); err != nil {
		return err
	}
	tensors, err = j.checkFlags(timer.Bindings(), tensors)
	if err != nil {
		return err
	}
	return j.reportTensors(timer.Bindings(), tensors)
}

// timerOptions applies the loaded line's defaults. Line 11 reversed those of transfers, CUDA graphs and spin-waiting.
func (j *job) timerOptions() measure.TimerOptions {
	reversed := j.lib.Version().Line == abi.Line11
	choose := func(flag, opposite string) bool {
		if reversed && j.has(flag) {
			j.console.warn("--%s is the default on this line; --%s undoes it.", flag, opposite)
		}
		return j.has(flag) || reversed && !j.has(opposite)
	}
	return measure.TimerOptions{
		Streams: j.streams, Threads: j.has("threads"), Overlap: !j.has("exposeDMA"), Idle: j.idle,
		Transfers: !choose("noDataTransfers", "includeDataTransfers"),
		Graph:     choose("useCudaGraph", "noCudaGraph"),
		Spin:      choose("useSpinWait", "noSpinWait"),
	}
}

// prepareWeights refits a stripped engine, and sets the budget of one that streams.
func (j *job) prepareWeights(engine *trt.Engine) (streamed bool, err error) {
	if j.has("stripWeights") {
		if err := j.refit(engine); err != nil {
			return false, fmt.Errorf("--stripWeights: %w", err)
		}
	} else if j.has("loadEngine") && engine.LacksWeights() {
		return false, errors.New("the plan's weights are stripped, so its outputs would be wrong: add --stripWeights --onnx=FILE")
	}
	if j.budget == trt.WeightBudgetOff && j.budgetPercent < 0 {
		if j.has("allowWeightStreaming") {
			j.console.warn("No weights are streamed until --weightStreamingBudget is given.")
		}
		return false, nil
	}
	all, err := engine.SetWeightBudget(math.MaxInt64)
	budget := j.budget
	if j.budgetPercent >= 0 {
		budget = int64(float64(all) * j.budgetPercent / 100)
	}
	if err == nil {
		budget, err = engine.SetWeightBudget(budget)
	}
	if err != nil {
		return false, fmt.Errorf("--weightStreamingBudget: %w", err)
	}
	j.console.info("Weight streaming budget: %d of %d bytes", budget, all)
	return budget < all, nil
}

func (j *job) refit(engine *trt.Engine) error {
	if !j.has("onnx") {
		return errors.New("the plan cannot run without its weights: add --onnx=FILE")
	}
	data, err := j.model.Marshal()
	if err != nil {
		return err
	}
	refitter, err := builder.NewRefitter(engine, nil)
	if err != nil {
		return err
	}
	return errors.Join(refitter.RefitFromONNX(data, j.model.Dir), refitter.Close())
}

// workload reads or generates the engine's inputs.
func (j *job) workload(inputs []tensor.Info, tensors []trt.TensorBinding) (measure.Workload, error) {
	w := measure.Workload{Profile: j.useProfile, Inputs: tensor.Map{}, Raw: map[string][]byte{}}
	var optimal shapes
	if j.useProfile < len(j.profiles) {
		optimal = j.profiles[j.useProfile][1]
	}
	if err := errors.Join(j.shapes.check("--shapes", inputs), optimal.check("--optShapes", inputs), j.files.check("--loadInputs", inputs)); err != nil {
		return w, err
	}
	for _, in := range tensors {
		if !in.Input {
			continue
		}
		numbers, given := j.shapes.find(in.Name)
		if !given {
			numbers, given = optimal.find(in.Name)
		}
		path, loaded := j.files.find(in.Name)
		// A pattern leaves an input of fixed shape alone.
		fixed := !in.ShapeTensor && in.Shape.Len() >= 0 && j.shapes[in.Name] == nil
		if fixed || in.ShapeTensor && loaded {
			numbers = in.Shape
		} else if !given {
			numbers = j.defaultShape(in.Info, in.ShapeTensor, "--shapes")
		}
		var t tensor.Tensor
		var source string
		var err error
		if in.ShapeTensor && !loaded {
			t, source, err = measure.ShapeValues(in.Info, numbers)
		} else {
			t, source, err = measure.Generate(in.Name, in.DataType, numbers)
		}
		if err == nil && loaded {
			source = "from " + path
			w.Raw[in.Name], err = readRaw(path, in, t)
		}
		if err != nil {
			return w, err
		}
		w.Inputs[in.Name] = t
		if in.ShapeTensor && loaded {
			w.Inputs[in.Name] = tensor.FromBytes(in.DataType, w.Raw[in.Name], numbers...)
		}
		j.console.info("Input %s: %s, %s, %s", in.Name, shapespec.FormatDims(t.Shape()), in.DataType, source)
	}
	if j.has("batch") && !slices.ContainsFunc(inputs, func(in tensor.Info) bool {
		shape := w.Inputs[in.Name].Shape()
		return len(shape) > 0 && shape[0] == int64(j.batch)
	}) {
		return w, fmt.Errorf("--batch=%d is the first dimension of no input, since the model or a shape flag fixes that: drop it", j.batch)
	}
	return w, nil
}

// readRaw reads an input's file, which must have the size of t.
func readRaw(path string, in trt.TensorBinding, t tensor.Tensor) ([]byte, error) {
	data, err := os.ReadFile(path)
	switch size := len(t.Bytes()); {
	case err != nil:
		return nil, fmt.Errorf("--loadInputs: %w", err)
	case strings.HasPrefix(string(data[:min(len(data), 6)]), "\x93NUMPY"):
		return nil, fmt.Errorf("--loadInputs: %s is a .npy file, and raw bytes are wanted: write it with tofile, or use 'puretrt bench --input'", path)
	case len(data) == size || in.VectorizedDim >= 0: // the bindings know the padded size
		return data, nil
	case len(data) == 2*size:
		return nil, fmt.Errorf("--loadInputs: %s has %d bytes, twice what %q takes as %v: if its type is wider, save it as %s", path, len(data), in.Name, t, in.DataType)
	default:
		return nil, fmt.Errorf("--loadInputs: %s has %d bytes, and %q takes %d as %v: check the type and --shapes", path, len(data), in.Name, size, t)
	}
}
