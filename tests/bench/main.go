// Command bench measures puretrt beside a native C program and NVIDIA's Python API, on the same plans
// and GPU. It prints a Markdown table of ratios and targets, and can write every figure as JSON.
//
//	CGO_ENABLED=0 go build ./tests/bench
//	./bench -models DIR -plans DIR -json figures.json
//
// The host needs a C compiler, but no Go and no headers. The rows of MiniLM and ResNet-50 need the
// folder that tests/models/make.py fills. The Python row needs the lean runtime of line 10, and a Python
// that can import the package tensorrt-lean-cu13-bindings. The rows beside ONNX Runtime need
// onnxruntime-gpu, for puretrt and for that Python, and piper/model.onnx among the models. A row that lacks something is listed as skipped.
//
// The callers of a row take turns in rounds, and each turn's result is checked against a reference.
// A wrong result or any other failure gives exit status 1. A missed target does not.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/trt"
)

// group is rows that are measured together, on one plan. A group without one builds its own engines.
type group struct {
	name, plan string
	run        func(*bench, context.Context, *plan) error
}

var groups = []group{
	{"mlp", "mlp", (*bench).mlp},
	{"mlp-10", "mlp-portable", (*bench).mlp},
	{"minilm", "minilm", (*bench).inPlace},
	{"minilm-varying", "minilm-varying", (*bench).varying},
	{"resnet50", "resnet50", (*bench).inPlace},
	{"decoder", "decoder", (*bench).decoder},
	{"open", "minilm", (*bench).warmOpen},
	{"pool-resnet50", "resnet50-batched", (*bench).throughput},
	{"pool-minilm", "minilm-batched", (*bench).throughput},
	{"jpeg-class", "resnet50", withPhoto((*bench).jpegToClass)},
	{"jpeg-boxes", "detector", (*bench).jpegToBoxes},
	{"jpeg-pool", "resnet50-batched", withPhoto((*bench).jpegPool)},
	{"first-answer", "", withProvider((*bench).firstAnswer, "resnet50", "minilm", "piper")},
	{"ort-resnet50", "", withProvider((*bench).built, "resnet50")},
	{"ort-minilm", "", withProvider((*bench).built, "minilm")},
	{"ort-piper", "", withProvider((*bench).built, "piper")},
	{"ort-piper-cpu", "", withProvider((*bench).built, "piper-cpu")},
	{"ort-deformable", "", withProvider((*bench).built, "deformable")},
}

// Settings are the flags that bear on the figures.
type Settings struct {
	Rounds   int           `json:"rounds"`
	Runs     int           `json:"runs"`
	Level    int           `json:"optimization_level"`
	MaxBatch int           `json:"max_batch"`
	Clients  int           `json:"clients"`
	Duration time.Duration `json:"duration_ns"`
	// The pool's options.
	PoolBatch     int           `json:"pool_batch"`
	PoolInstances int           `json:"pool_instances"`
	PoolDelay     time.Duration `json:"pool_delay_ns"`
	PoolBucket    int           `json:"pool_bucket"`
}

type bench struct {
	Settings
	rows, line, models, plans, python, json string
	jobs                                    int
	buildOnly                               bool
	// The work of a child process.
	buildPlan, openPlan string

	lib     *trt.Library // It builds the plans.
	scratch string
	report  report
}

func main() {
	log.SetFlags(log.Ltime)
	if len(os.Args) > 4 && os.Args[1] == firstAnswerCommand {
		if err := answerOnce(context.Background(), os.Args[2], os.Args[3], os.Args[4], os.Args[5:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	b := parseFlags()
	if err := b.run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func parseFlags() *bench {
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	b := new(bench)
	f := flag.NewFlagSet("bench", flag.ExitOnError)
	f.StringVar(&b.rows, "rows", strings.Join(names, ","), "the groups of rows to measure")
	f.StringVar(&b.line, "line", os.Getenv("PURETRT_LINE"), "the TensorRT line that builds the plans (default 8 if it is installed, else the newest)")
	f.StringVar(&b.models, "models", os.Getenv("PURETRT_TEST_MODELS"), "the `folder` that tests/models/make.py filled")
	f.StringVar(&b.plans, "plans", "", "the `folder` of plans, where missing ones are built (default in the cache folder)")
	f.StringVar(&b.python, "python", "python3", "the Python `program`")
	f.StringVar(&b.json, "json", "", "also write the figures to this `file`")
	f.BoolVar(&b.buildOnly, "build-only", false, "build the missing plans, and measure nothing")
	f.IntVar(&b.jobs, "jobs", min(runtime.NumCPU(), 6), "how many plans to build at once")
	f.IntVar(&b.Level, "level", 3, "the builder's optimization level")
	f.IntVar(&b.Rounds, "rounds", 5, "how many rounds the callers take turns in")
	f.IntVar(&b.Runs, "runs", 1000, "inferences of each caller in a round; a fifth as many for MiniLM and ResNet-50")
	f.IntVar(&b.MaxBatch, "max-batch", 128, "the largest batch of the throughput rows")
	f.IntVar(&b.Clients, "clients", 256, "goroutines that send requests to the pool")
	f.DurationVar(&b.Duration, "duration", 500*time.Millisecond, "the length of a turn in the throughput rows")
	f.IntVar(&b.PoolBatch, "pool-batch", 64, "the pool's MaxBatch, or -max-batch if that is less")
	f.IntVar(&b.PoolInstances, "pool-instances", 0, "the pool's Instances; 0 is its default")
	f.DurationVar(&b.PoolDelay, "pool-delay", 0, "the pool's MaxDelay; 0 is its default")
	f.IntVar(&b.PoolBucket, "pool-bucket", 32, "the pool pads sentences to a multiple of this many tokens")
	f.StringVar(&b.buildPlan, "child-build", "", "internal: build this plan")
	f.StringVar(&b.openPlan, "child-open", "", "internal: time the opening of this plan's model")
	_ = f.Parse(os.Args[1:])

	problem := ""
	for name := range strings.SplitSeq(b.rows, ",") {
		if !slices.Contains(names, name) {
			problem = fmt.Sprintf("-rows has %q, which is none of %s", name, strings.Join(names, ", "))
		}
	}
	if min(b.jobs, b.Rounds, b.Runs, b.MaxBatch, b.Clients, b.PoolBatch, b.PoolBucket) < 1 || b.Duration <= 0 {
		problem = "-jobs, -rounds, -runs, -max-batch, -clients, -duration, -pool-batch and -pool-bucket must be above 0"
	}
	if f.NArg() > 0 {
		problem = fmt.Sprintf("unexpected argument %q; see -help", f.Arg(0))
	}
	if problem != "" {
		fmt.Fprintln(os.Stderr, "bench:", problem)
		os.Exit(2)
	}
	b.PoolBatch = min(b.PoolBatch, b.MaxBatch)
	return b
}

func (b *bench) run(ctx context.Context) (err error) {
	if b.openPlan != "" {
		return b.timeOpen(ctx, b.openPlan)
	}
	if err := b.start(); err != nil {
		return err
	}
	if b.buildPlan != "" {
		return b.build(ctx, b.buildPlan)
	}
	b.scratch, err = os.MkdirTemp("", "puretrt-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.scratch) }()

	var chosen []group
	plans := map[string]*plan{}
	for _, g := range groups {
		if !slices.Contains(strings.Split(b.rows, ","), g.name) {
			continue
		}
		if g.plan == "" {
			chosen = append(chosen, g)
			continue
		}
		p, err := b.plan(g.plan)
		if err != nil {
			b.report.skip(g.name, err)
			continue
		}
		chosen, plans[g.plan] = append(chosen, g), p
	}
	unbuilt := b.buildMissing(ctx, plans)

	for _, g := range chosen {
		err := unbuilt[g.plan]
		if err == nil && (!b.buildOnly || g.plan == "") {
			log.Println("measuring", g.name)
			err = g.run(b, ctx, plans[g.plan])
		}
		if err != nil {
			b.report.fail(g.name, err)
		}
		// After each group, so that a crash or a time limit loses only the rest.
		if err := b.report.save(b.json); err != nil {
			return err
		}
	}
	if !b.buildOnly {
		fmt.Print(b.report.markdown())
	}
	switch {
	case len(b.report.Failed) > 0:
		return fmt.Errorf("failed: %s", strings.Join(b.report.Failed, "; "))
	case len(chosen) == 0:
		return errors.New("every row was skipped")
	}
	return nil
}

// start loads the libraries and settles the flags that child processes must see alike.
func (b *bench) start() (err error) {
	if b.line == "" && slices.ContainsFunc(loader.Find(loader.TensorRT).Found, func(f loader.File) bool {
		return f.Line == string(abi.Line8) && f.Flavor == loader.Full
	}) {
		b.line = string(abi.Line8)
	}
	b.lib, err = trt.Open(&trt.Options{Line: abi.Line(b.line), Build: true})
	if err != nil {
		return err
	}
	b.line = string(b.lib.Version().Line)
	b.report.Settings, b.report.Driver = b.Settings, driverRelease()
	b.report.CUDA, err = cuda.Installed()
	if err != nil {
		return err
	}
	b.report.GPU, err = cuda.Device(0).Properties()
	if err != nil {
		return err
	}
	if b.plans == "" {
		cache, err := loader.CacheDir()
		if err != nil {
			return err
		}
		b.plans = filepath.Join(cache, "bench")
	}
	b.plans, err = filepath.Abs(b.plans)
	return cmp.Or(err, os.MkdirAll(b.plans, 0o700))
}
