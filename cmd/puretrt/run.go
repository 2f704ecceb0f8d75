package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/session"
)

type runFlags struct {
	session sessionFlags
	inputs  inputFlags
	dir     string
	report  bool
}

func newRun() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run MODEL|PLAN --input NAME=FILE... --output-dir DIR",
		Short: "Run a model or plan once, on inputs from files",
		Long: `Run an ONNX model, a context model or a plan once, and write each output to DIR/NAME.npy.

An input file is .npy, .npz, an ONNX TensorProto (.pb) or raw data. NAME= can be left out where
the file holds names or the model has one input. A folder such as test_data_set_0 gives all inputs.`,
		Example: `  puretrt run resnet.onnx --input photo.npy --output-dir out
  puretrt run bert.plan --input ids=ids.bin --input mask=mask.npy --input-shapes ids:1x128 --output-dir out`,
		Args: oneArg("a model or plan (each input follows --input)"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().SortFlags = false
	f.inputs.register(cmd)
	cmd.Flags().StringVar(&f.dir, "output-dir", "", "the `folder` to write the outputs to (default: only summarize them)")
	cmd.Flags().BoolVar(&f.report, "report", false, "also print the partitions, the settings and what the cache did")
	f.session.register(cmd)
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, model string) (err error) {
	ctx := cmd.Context()
	if err := f.inputs.check(); err != nil {
		return err
	}
	if f.dir != "" {
		if err := prepareFolder(f.dir); err != nil {
			return fmt.Errorf("--output-dir: %w", err)
		}
	}
	display := newProgress()
	defer display.close()
	opts, err := f.session.options(display)
	if err != nil {
		return err
	}
	s, err := session.Open(ctx, model, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	inputs, err := f.inputs.read(s.Inputs())
	if err != nil {
		return err
	}
	if err := requireInputs(s.Inputs(), inputs); err != nil {
		return fmt.Errorf("%w: add --input NAME=FILE", err)
	}
	outputs, err := s.Run(ctx, inputs)
	if err != nil {
		return err
	}
	display.close()

	var paths map[string]string
	if f.dir != "" {
		if paths, err = saveOutputs(ctx, f.dir, s.Outputs(), outputs); err != nil {
			return err
		}
	}
	var p page
	for _, out := range s.Outputs() {
		if f.dir != "" {
			p.linef("%s: %s, in %s", out.Name, outputs[out.Name], paths[out.Name])
		} else {
			p.linef("%s: %s", out.Name, outputs[out.Name])
		}
		p.linef("  %s", summarize(outputs[out.Name]))
	}
	report := s.Report()
	p.linef("Ran on %s", report.Where())
	if f.report {
		p.row()
		p.paragraph("", report.String())
	}
	return p.print(cmd.OutOrStdout())
}
