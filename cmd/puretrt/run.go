package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/outputs"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

type runFlags struct {
	session  sessionFlags
	inputs   inputFlags
	pictures pictureFlags
	dir      string
	report   bool
}

func newRun() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run MODEL|PLAN --input NAME=FILE... --output-dir DIR",
		Short: "Run a model or plan once, on inputs from files",
		Long: `Run an ONNX model, a context model or a plan once, and write each output to DIR/NAME.npy.

An input file is .npy, .npz, an ONNX TensorProto (.pb), raw data, or a JPEG or PNG picture. NAME= can be
left out where the file holds names or the model has one input. A folder such as test_data_set_0 gives all inputs.`,
		Example: `  puretrt run resnet.onnx --input photo.npy --output-dir out
  puretrt run resnet.onnx --input cat.jpg --preprocess imagenet
  puretrt run bert.plan --input ids=ids.bin --input mask=mask.npy --input-shapes ids:1x128 --output-dir out`,
		Args: oneArg("a model or plan (each input follows --input)"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().SortFlags = false
	f.inputs.register(cmd)
	f.inputs.pictures = &f.pictures
	cmd.Flags().StringVar(&f.pictures.preprocess, "preprocess", "", "how a picture becomes an input: a preprocessor_config.json `file`, or one of "+presetNames()+" (default: that file beside the model)")
	cmd.Flags().StringVar(&f.dir, "output-dir", "", "the `folder` to write the outputs to (default: only summarize them)")
	cmd.Flags().BoolVar(&f.report, "report", false, "also print the partitions, the settings and what the cache did")
	f.session.register(cmd)
	f.session.needsNoEngines = true
	cmd.Flags().BoolFunc("build-in-background", "answer on the fallback, without waiting for a build", func(value string) error {
		return f.session.set("build_in_background", value)
	})
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, model string) (err error) {
	ctx := cmd.Context()
	if err := f.inputs.check(); err != nil {
		return err
	}
	if err := f.pictures.check(model); err != nil {
		return err
	}
	guard, err := f.prepareDir(model)
	if err != nil {
		return err
	}
	s, err := session.Open(ctx, model, &f.session.opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	// A plan names its inputs and outputs only once it is loaded.
	if err := f.checkOutputs(guard, s.Inputs(), s.Outputs()); err != nil {
		return err
	}
	f.inputs.constants = s.Report().ConstantInputs
	inputs, err := f.inputs.read(s.Inputs())
	if err != nil {
		return err
	}
	if err := requireInputs(s.Inputs(), inputs); err != nil {
		return fmt.Errorf("%w: add --input NAME=FILE", err)
	}
	results, err := s.Run(ctx, inputs)
	if err != nil {
		return err
	}
	paths, err := saveOutputs(ctx, guard, f.dir, s.Outputs(), results)
	if err != nil {
		return err
	}

	var p page
	for _, out := range s.Outputs() {
		about := results[out.Name].String()
		if f.dir != "" {
			about += ", in " + paths[out.Name]
		}
		p.linef("%s: %s", out.Name, about)
		p.linef("  %s", summarize(results[out.Name]))
	}
	report := s.Report()
	p.linef("Ran on %s", report.Where())
	if f.report {
		p.row()
		p.paragraph("", report.String())
	}
	return p.print()
}

// prepareDir makes the output folder and, for an ONNX model, checks its files before a long build.
// The guard is nil if nothing is to be written.
func (f *runFlags) prepareDir(model string) (*outputs.Guard, error) {
	if f.dir == "" {
		return nil, nil
	}
	if err := outputs.MakeFolder("--output-dir", f.dir); err != nil {
		return nil, err
	}
	guard, err := f.session.guard(model, f.pictures.preprocess)
	if err != nil {
		return nil, err
	}
	// Opening the session says what is wrong with a file that cannot be described.
	if about, err := session.Describe(model); err == nil && about.Model != nil {
		return guard, f.checkOutputs(guard, about.Model.Inputs, about.Model.Outputs)
	}
	return guard, nil
}

// checkOutputs refuses to go on if an output's file is one that the command reads.
func (f *runFlags) checkOutputs(guard *outputs.Guard, in, out []tensor.Info) error {
	if guard == nil {
		return nil
	}
	guard.Reads(f.inputs.files(in)...)
	for _, info := range out {
		if err := guard.Check("--output-dir", filepath.Join(f.dir, fileStem(info.Name)+outputExt(info.DataType))); err != nil {
			return err
		}
	}
	return nil
}
