package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/tensor"
)

const (
	maxBenchCallers = 4096
	// printedLayers is how many layers the text has. JSON and HTML have them all.
	printedLayers = 20
)

type benchFlags struct {
	session sessionFlags
	inputs  inputFlags
	shapes  runShapes
	options measure.BenchOptions
	json    bool
	html    string
}

// runShapes is the value of bench's --shapes, which are the shapes to run, of a plan too.
type runShapes struct{ entries []shapespec.Entry }

func (s *runShapes) String() string { return shapespec.Format(s.entries) }
func (s *runShapes) Type() string   { return "shapes" }

func (s *runShapes) Set(text string) error {
	entries, err := shapespec.Parse(text)
	for _, e := range entries {
		if slices.ContainsFunc(s.entries, func(seen shapespec.Entry) bool { return seen.Name == e.Name }) {
			return fmt.Errorf("input %q is given twice: sweep with --batch", e.Name)
		}
		s.entries = append(s.entries, e)
	}
	return err
}

func newBench() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench MODEL|PLAN",
		Short: "Measure throughput and latency",
		Long: "Measure throughput and latency from Go memory to Go memory, for each batch size and number of callers,\n" +
			"and split a run into copy and compute. Inputs that no file gives are generated.",
		Example: "  puretrt bench resnet50.onnx --fp16 --batch 1,8,32 --concurrency 1,2,4 --html report.html\n" +
			"  puretrt bench minilm.plan --shapes input_ids:1x128,attention_mask:1x128 --layers",
		Args: oneArg("a model or plan"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags, o := cmd.Flags(), &f.options
	flags.IntSliceVar(&o.Sizes, "batch", nil, "the batch `sizes`, as in 1,8,32, for each input's dynamic first dimension")
	flags.IntSliceVar(&o.Callers, "concurrency", []int{1}, "the `numbers` of goroutines that call at once, as in 1,2,4")
	flags.DurationVar(&o.Limits.Duration, "duration", 2*time.Second, "the least `time` for each measurement")
	flags.IntVar(&o.Limits.Iterations, "iterations", 10, "the least `number` of runs for each caller")
	flags.DurationVar(&o.Limits.WarmUp, "warm-up", 200*time.Millisecond, "the `time` to run before each measurement")
	flags.BoolVar(&o.Layers, "layers", false, "time each layer too")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.StringVar(&f.html, "html", "", "write a report with plots to this `file`")
	f.inputs.register(cmd)
	f.session.register(cmd)
	shapes := flags.Lookup("shapes")
	shapes.Value, shapes.Usage = &f.shapes, "the `shapes` of generated inputs, as in ids:1x128,mask:1x128"
	return cmd
}

func (f *benchFlags) check() error {
	o := &f.options
	switch {
	case len(o.Sizes) > 0 && slices.Min(o.Sizes) < 1:
		return usagef("--batch takes sizes from 1 up, and got %d", slices.Min(o.Sizes))
	case len(o.Callers) == 0 || slices.Min(o.Callers) < 1 || slices.Max(o.Callers) > maxBenchCallers:
		return usagef("--concurrency takes numbers from 1 to %d, and got %v", maxBenchCallers, o.Callers)
	case o.Limits.Duration < 0 || o.Limits.WarmUp < 0:
		return usagef("--duration and --warm-up cannot be negative")
	case o.Limits.Iterations < 1:
		return usagef("--iterations takes a number from 1 up, and got %d", o.Limits.Iterations)
	}
	return f.inputs.check()
}

func (f *benchFlags) run(cmd *cobra.Command, path string) error {
	if err := f.check(); err != nil {
		return err
	}
	if f.html != "" {
		if err := f.session.prepareOutput("--html", f.html, path, f.inputs.files(nil)...); err != nil {
			return err
		}
	}
	o := f.options
	o.Sizes = slices.Compact(slices.Sorted(slices.Values(o.Sizes)))
	o.Callers = slices.Compact(slices.Sorted(slices.Values(o.Callers)))
	o.Files, o.Shapes = f.inputs.read, map[string]tensor.Shape{}
	for _, e := range f.shapes.entries {
		o.Shapes[e.Name] = e.Dims
	}
	o.KeepProfiles = slices.ContainsFunc(profileKeys, func(key string) bool { return f.session.given[key] })
	if o.KeepProfiles && len(o.Shapes) > 0 {
		if err := f.session.setShapes(f.shapes.String()); err != nil {
			return usageError{err}
		}
	}
	o.KeepProfiles = o.KeepProfiles || f.session.given["profile_axes"]
	o.Session = f.session.opts
	o.Progress = func(done, total int) { display.update("Measuring", "", int64(done), int64(total), false) }
	report, err := measure.Bench(cmd.Context(), path, o)
	if err != nil {
		return err
	}
	report.Settings = append(report.Settings, measure.Setting{Name: "puretrt", Value: version()})
	if err := printResult(benchPage(report), f.json, report); err != nil || f.html == "" {
		return err
	}
	return uninterrupted(cmd.Context(), func() error { return files.Write(f.html, writerFunc(report.WriteHTML)) })
}

func benchPage(r *measure.Report) *page {
	p, figure := &page{}, measure.Figure
	p.heading("Settings")
	for _, s := range r.Settings {
		p.row("  "+s.Name, s.Value)
	}
	for _, b := range r.Batches {
		p.row(fmt.Sprint("  batch ", b.Size), measure.ListTensors(b.Inputs))
	}
	p.heading("Host to host (latency in ms)")
	p.row("  batch", "concurrency", "runs", "runs/s", "items/s", "min", "mean", "median", "p90", "p95", "p99", "max", "graph replays")
	for _, b := range r.Batches {
		for _, at := range b.Points {
			l := at.Latency
			p.row(fmt.Sprint("  ", b.Size), at.Callers, at.Runs, figure(at.RunsPerSecond), figure(at.ItemsPerSecond), figure(l.Min), figure(l.Mean),
				figure(l.Median), figure(l.P90), figure(l.P95), figure(l.P99), figure(l.Max), fmt.Sprintf("%.0f%%", at.Replayed))
		}
	}
	if r.Batches[0].Split != nil {
		p.heading("On the GPU, one run at a time (medians in ms)")
		p.row("  batch", "runs", "upload", "compute", "download", "enqueue (CPU)", "graph")
		for _, b := range r.Batches {
			s := b.Split
			p.row(fmt.Sprint("  ", b.Size), s.Runs, figure(s.Upload.Median), figure(s.Compute.Median), figure(s.Download.Median), figure(s.Enqueue.Median), s.Graph)
		}
	}
	for _, b := range r.Batches {
		if b.Profile == nil {
			continue
		}
		slowest := b.Profile.Slowest(printedLayers)
		p.heading(fmt.Sprintf("Slowest %d of %s at batch %d (ms, over %d runs)", len(slowest), count(len(b.Profile.Layers), "layer", "layers"), b.Size, b.Profile.Runs))
		p.row("  mean", "median", "share", "layer")
		for _, l := range slowest {
			p.row("  "+figure(l.Mean), figure(l.Median), fmt.Sprintf("%.1f%%", l.Percent), l.Name)
		}
	}
	if len(r.Notes) > 0 {
		p.heading("Notes")
		for _, note := range r.Notes {
			p.paragraph("  ", note)
		}
	}
	return p
}
