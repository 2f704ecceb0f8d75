package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/trt/builder"
)

type buildFlags struct {
	session sessionFlags
	output  string
	report  bool
}

func newBuild() *cobra.Command {
	var f buildFlags
	cmd := &cobra.Command{
		Use:   "build MODEL -o PLAN",
		Short: "Build a plan from an ONNX model",
		Long: `Build a plan from an ONNX model, or take it from the engine cache.
TensorRT for RTX builds without a GPU.`,
		Example: `  puretrt build resnet.onnx -o resnet.plan --fp16 --shapes data:8x3x224x224 --min-shapes data:1x3x224x224`,
		Args:    oneArg("an ONNX model"),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.build(cmd, args[0]) },
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "the `file` to write the plan to")
	cmd.Flags().BoolVar(&f.report, "report", false, "also print the settings, the profiles and what the cache did")
	f.session.register(cmd)
	return cmd
}

func (f *buildFlags) build(cmd *cobra.Command, model string) error {
	if f.output == "" {
		return usagef("say where to write the plan, with -o PLAN")
	}
	if err := f.session.prepareOutput("-o", f.output, model); err != nil {
		return err
	}
	plan, report, err := session.Build(cmd.Context(), model, &f.session.opts)
	if errors.Is(err, builder.ErrNoProfile) {
		return fmt.Errorf("%w\nThe flag --shapes sets all three, and --min-shapes, --opt-shapes and --max-shapes one each. Or give --axes, as in batch:1..32", err)
	}
	if err != nil {
		return err
	}
	if err := uninterrupted(cmd.Context(), func() error { return plan.Save(f.output) }); err != nil {
		return fmt.Errorf("saving %s: %w", f.output, err)
	}

	how := "from the cache"
	if report.Builds > 0 {
		how = fmt.Sprintf("built in %.1f s", report.Partitions[0].BuildSeconds)
	}
	p := linePage("%s: a plan of %s for %s, %s", f.output, formatSize(int64(len(plan))), release(report.Line, report.Version), how)
	if f.report {
		p.row()
		p.paragraph("", report.String())
	}
	return p.print()
}

func release(line abi.Line, version string) string {
	if line == abi.LineRTX {
		return "TensorRT for RTX " + version
	}
	return "TensorRT " + version
}
