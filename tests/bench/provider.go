package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
)

// This file has the rows beside ONNX Runtime's Python API with its CUDA provider.

//go:embed baseline/onnxruntime_cuda.py
var providerSource string

const providerName = "ONNX Runtime with CUDA, Python"

// withProvider makes a group's function of one that measures a workload. What the host lacks is skipped.
func withProvider(measure func(*bench, context.Context, *workload) error, names ...string) func(*bench, context.Context, *plan) error {
	return func(b *bench, ctx context.Context, _ *plan) (errs error) {
		for _, name := range names {
			_, err := session.FallbackGPUVersion()
			var w *workload
			if err == nil {
				w, err = b.workload(ctx, name)
			}
			if err != nil {
				reason, _, _ := strings.Cut(err.Error(), "\n")
				b.report.skip(name+" beside "+providerName, errors.New(reason))
				continue
			}
			errs = errors.Join(errs, measure(b, ctx, w))
		}
		return errs
	}
}

// arguments writes a workload's inputs to the scratch folder, and returns what tells a child process of it.
func (b *bench) arguments(w *workload) ([]string, error) {
	model, err := filepath.Abs(w.model)
	for name, t := range w.sample.inputs {
		err = errors.Join(err, npy.WriteFile(filepath.Join(b.scratch, name+".npy"), t))
	}
	return append([]string{model, w.sample.output}, slices.Sorted(maps.Keys(w.sample.inputs))...), err
}

// providerCommand returns the Python baseline, which gets the CUDA libraries that the loader finds.
func (b *bench) providerCommand(ctx context.Context, arguments []string) *exec.Cmd {
	folders := slices.DeleteFunc(loader.Find(loader.ONNXRuntime).Tried, func(dir string) bool {
		found, _ := filepath.Glob(filepath.Join(dir, "libcu[bdr]*"))
		return found == nil
	})
	cmd := exec.CommandContext(ctx, b.python, append([]string{"-c", providerSource}, arguments...)...)
	cmd.Dir = b.scratch
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(append(folders, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...), string(os.PathListSeparator)))
	return cmd
}

// built compares a session whose engines are built with the CUDA provider alone.
func (b *bench) built(ctx context.Context, w *workload) (err error) {
	var open closers
	defer open.close(&err)
	b.report.uses(b.lib)
	opts := &session.Options{Library: b.lib, Fallback: true, FallbackGPU: !w.onCPU, Profiles: w.profiles}
	opts.Build.OptimizationLevel, opts.EngineCache.Dir, opts.Partition.ExcludeOps = &b.Level, filepath.Join(b.plans, "cache"), w.unsupported
	s, err := session.Open(ctx, w.model, opts)
	if err != nil {
		return err
	}
	open.add(s)
	var out tensor.Map
	run := func() (err error) {
		out, err = s.Run(ctx, w.sample.inputs)
		return err
	}
	err = run() // Some engines wait for a run's shapes.
	log.Println(s.Report())
	if err := cmp.Or(err, w.sample.checkMap(out, false)); err != nil || b.buildOnly {
		return err
	}
	ours := &caller{name: "Session.Run, fallback on the GPU", turn: func(warm, runs int) ([]time.Duration, error) {
		times, err := timeRuns(warm+runs, run)
		if err != nil {
			return nil, err
		}
		return times[warm:], w.sample.checkMap(out, false)
	}}
	if w.onCPU {
		ours.name = "Session.Run, fallback on the CPU"
	}
	arguments, err := b.arguments(w)
	if err != nil {
		return err
	}
	python, err := startChild(providerName, b.providerCommand(ctx, arguments))
	if err != nil {
		return err
	}
	open.add(python)
	theirs := python.caller("run", w.sample)
	if err := b.interleave((b.Runs+9)/10, ours, theirs); err != nil {
		return err
	}
	b.report.compare(w.title+" FP32, engines built", ours, theirs, w.target)
	return nil
}

// firstAnswer compares the time from the start of a process to its first answer, with empty caches.
func (b *bench) firstAnswer(ctx context.Context, w *workload) error {
	if b.buildOnly {
		return nil
	}
	arguments, err := b.arguments(w)
	program, noProgram := os.Executable()
	if err := errors.Join(err, noProgram); err != nil {
		return err
	}
	names := [2]string{"Open and Run, building in the background", providerName}
	var times [2][]float64
	for turn := range 2 * b.Rounds {
		i := (turn + turn/2) % 2
		cmd := b.providerCommand(ctx, arguments)
		if i == 0 {
			cmd = exec.CommandContext(ctx, program, append([]string{firstAnswerCommand, filepath.Join(b.scratch, fmt.Sprint(w.title, turn))}, arguments...)...)
			cmd.Dir = b.scratch
		}
		start := time.Now()
		c, err := startChild(names[i], cmd)
		if err != nil {
			return err
		}
		times[i] = append(times[i], time.Since(start).Seconds()*1000)
		log.Printf("%s: %s answered after %.0f ms", w.title, names[i], times[i][len(times[i])-1])
		if err := c.Close(); err != nil {
			return err
		}
		got, err := c.readOutput()
		if err := cmp.Or(err, w.sample.check(got)); err != nil {
			return fmt.Errorf("%s: %w", names[i], err)
		}
	}
	ours, theirs := figure{Caller: names[0], Value: percentile(times[0], 0.5)}, figure{Caller: names[1], Value: percentile(times[1], 0.5)}
	b.report.add(ratioRow(w.title+", from the start of the process to the first answer", "ms", ours, theirs).atMost(1.25))
	return nil
}

// firstAnswerCommand is the first argument of firstAnswer's child process.
const firstAnswerCommand = "child-first-answer"

// answerOnce is that process. It does what the Python baseline does, and ends without waiting for the build.
func answerOnce(ctx context.Context, cache, model, output string, inputs []string) (err error) {
	start, in := time.Now(), tensor.Map{}
	for _, name := range inputs {
		in[name], err = npy.ReadFile(name + ".npy")
		if err != nil {
			return err
		}
	}
	opts := &session.Options{FallbackGPU: true, BuildInBackground: true}
	opts.EngineCache.Dir = cache
	s, err := session.Open(ctx, model, opts)
	if err != nil {
		return err
	}
	opened := time.Since(start)
	out, err := s.Run(ctx, in)
	if err != nil {
		return err
	}
	fmt.Println()
	log.Printf("Open took %v, and Run %v", opened.Round(time.Millisecond), (time.Since(start) - opened).Round(time.Millisecond))
	return os.WriteFile("output", out[output].Bytes(), 0o600)
}
