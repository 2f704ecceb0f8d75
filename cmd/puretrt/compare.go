package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/compare"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

type compareFlags struct {
	session   sessionFlags
	inputs    inputFlags
	options   compare.Options
	tolerance compare.Tolerance
	against   string
	settings  [][2]string // of the reference
	seed      uint64
	json      bool
}

// comparison is what compare prints.
type comparison struct {
	*compare.Report
	Inputs []comparedInput `json:"inputs"`
}

type comparedInput struct {
	tensor.Info
	Source string `json:"source"`
}

func newCompare() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare MODEL [--input NAME=FILE]...",
		Short: "Check TensorRT's results against ONNX Runtime's, or under other options",
		Long: `Run an ONNX model on TensorRT and on a reference, and say how far apart each output is.
The status is 1 if one is beyond the tolerance, has a NaN or has another shape.

Inputs with no file are generated. Real ones are better: overflow and clipping depend on the values.

--locate finds the first wrong tensor in graph order, by making inner tensors outputs. That can
change what TensorRT fuses. If the fault then disappears, the output says so.`,
		Example: `  puretrt compare model.onnx --fp16 --input sample.npz --locate
  puretrt compare model.onnx --int8 --calibration table.json --against-set trt_fp16_enable=1 --atol 0.5 --min-cosine 0.99`,
		Args: oneArg("an ONNX model"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags, limit := cmd.Flags(), compare.DefaultTolerance()
	flags.SortFlags = false
	f.inputs.register(cmd)
	flags.Lookup("input-shapes").Usage = "the `shapes` of raw files and generated inputs, as in ids:1x128,mask:1x128"
	flags.Uint64Var(&f.seed, "seed", 0, "the `number` that generated inputs come from")
	flags.Func("against", "the `reference`: onnxruntime, the default, or tensorrt", choice(&f.against, "onnxruntime", "tensorrt"))
	flags.Func("against-set", "compare against tensorrt, with the option `KEY=VALUE` (repeatable)", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("want KEY=VALUE, as in tf32=0")
		}
		f.settings = append(f.settings, [2]string{key, value})
		return new(session.Options).Set(key, value)
	})
	flags.Float64Var(&f.tolerance.Absolute, "atol", limit.Absolute, "the absolute `error` that an element may have")
	flags.Float64Var(&f.tolerance.Relative, "rtol", limit.Relative, "the further `error` that it may have, as a share of the reference")
	flags.Float64Var(&f.tolerance.Cosine, "min-cosine", limit.Cosine, "the lowest `cosine` similarity of an output; 0 accepts any")
	flags.BoolVar(&f.options.Locate, "locate", false, "if an output is wrong, find the first tensor that is")
	flags.Func("locate-memory", "locate, with at most this `size` of tensors exposed in one build (default 256MiB)", func(text string) (err error) {
		f.options.Locate = true
		f.options.LocateBytes, err = parseQuantity(text, sizeUnits, "256MiB")
		return err
	})
	flags.BoolVar(&f.json, "json", false, "print JSON")
	f.session.register(cmd)
	return cmd
}

func (f *compareFlags) check() error {
	for _, v := range []float64{f.tolerance.Absolute, f.tolerance.Relative, f.tolerance.Cosine} {
		if v < 0 || math.IsNaN(v) || math.IsInf(v, 0) || f.tolerance.Cosine > 1 {
			return usagef("--atol and --rtol take a finite number from 0, and --min-cosine one from 0 to 1")
		}
	}
	if f.against == "onnxruntime" && f.settings != nil {
		return usagef("--against-set sets an option of TensorRT: leave out --against onnxruntime")
	}
	return f.inputs.check()
}

func (f *compareFlags) run(cmd *cobra.Command, model string) error {
	if err := f.check(); err != nil {
		return err
	}
	about, err := session.Describe(model)
	if err != nil {
		return err
	}
	if about.Model == nil {
		return fmt.Errorf("%s is a plan, which can run only as it was built: give the ONNX model, with the options of the build", model)
	}
	opts := &f.session.opts
	f.options.Session, f.options.Tolerance = *opts, &f.tolerance
	if f.against == "tensorrt" || f.settings != nil {
		f.options.Reference = &session.Options{
			Device: opts.Device, Plugins: opts.Plugins, Fallback: opts.Fallback, FallbackGPU: opts.FallbackGPU,
			BuildInChild: opts.BuildInChild, Logger: opts.Logger, Progress: opts.Progress,
		}
		for _, s := range f.settings {
			if err := f.options.Reference.Set(s[0], s[1]); err != nil {
				return err
			}
		}
	}
	inputs, sources, err := f.gather(model, about.Model.Inputs)
	if err != nil {
		return err
	}
	report, searchErr := compare.Run(cmd.Context(), model, inputs, &f.options)
	if report == nil {
		return searchErr
	}
	result := comparison{report, sources}
	err = printResult(result.page(), f.json, result)
	if !report.OK {
		err = errors.Join(wrongOutputs(report.Outputs), searchErr, err)
	}
	return err
}

// wrongOutputs returns the error for a comparison in which at least one output is wrong.
func wrongOutputs(all []compare.Difference) error {
	wrong := slices.DeleteFunc(slices.Clone(all), func(d compare.Difference) bool { return d.Problem == "" })
	which := fmt.Sprintf("output %q fails the tolerance", wrong[0].Name)
	if len(wrong) > 1 {
		which = fmt.Sprintf("%d of %d outputs fail the tolerance, first %q", len(wrong), len(all), wrong[0].Name)
	}
	return fmt.Errorf("%s: %s", which, wrong[0].Problem)
}

// gather reads the inputs that have files, and generates the others.
func (f *compareFlags) gather(model string, infos []tensor.Info) (tensor.Map, []comparedInput, error) {
	inputs, err := f.inputs.read(infos)
	if err != nil {
		return nil, nil, err
	}
	profiles, err := session.Profiles(model, &f.session.opts)
	if err != nil {
		return nil, nil, err
	}
	sources := []comparedInput{}
	var problems []error // of every input, so that one more try is enough
	for _, in := range infos {
		source := "from a file"
		if _, ok := inputs[in.Name]; !ok {
			shape := f.inputs.shapes[in.Name]
			if shape == nil && len(profiles) > 0 {
				shape = profiles[0][in.Name].Opt
			}
			inputs[in.Name], source, err = f.generate(in, shape)
			if err != nil {
				problems = append(problems, err)
			}
		}
		in.Shape = inputs[in.Name].Shape()
		sources = append(sources, comparedInput{in, source})
	}
	return inputs, sources, errors.Join(problems...)
}

// generate makes up an input. shape, which may be nil, has its dimensions or the values of a shape tensor.
func (f *compareFlags) generate(in tensor.Info, shape tensor.Shape) (tensor.Tensor, string, error) {
	if shape == nil {
		shape = in.Shape
	}
	if shape == nil || slices.Contains(shape, -1) && shape.Equal(in.Shape) {
		return tensor.Tensor{}, "", fmt.Errorf("input %q is %s: give a file with --input, or a shape with --input-shapes", in.Name, describeTensor(in))
	}
	if measure.AreValues(in, shape) {
		return measure.ShapeValues(in, shape)
	}
	// The name seeds the values, so with no --seed they are the same as bench's.
	if f.seed != 0 {
		in.Name = fmt.Sprintf("%s, seed %d", in.Name, f.seed)
	}
	t, about, err := measure.Generate(in.Name, in.DataType, shape)
	return t, "generated, " + about, err
}
