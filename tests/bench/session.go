package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// sessionCallers run the plan in a session with the default options.
func sessionCallers(ctx context.Context, p *plan, open *closers) (runInto, run *caller, err error) {
	s, err := session.Open(ctx, p.path, &session.Options{Library: p.lib, AllowHostCode: p.portable})
	if err != nil {
		return nil, nil, err
	}
	open.add(s)
	blank := tensor.Map{}
	for name, t := range p.sample.inputs {
		blank[name] = tensor.Zeros(t.DataType(), t.Shape()...)
	}
	in, out := p.sample.inputs, tensor.Map{}
	newCaller := func(name string, run func() error) *caller {
		return &caller{name: name, run: run, turn: func(warm, runs int) ([]time.Duration, error) {
			in = blank
			if _, err := timeRuns(warm, run); err != nil {
				return nil, err
			}
			in = p.sample.inputs
			times, err := timeRuns(runs, run)
			return times, cmp.Or(err, p.sample.checkMap(out, false))
		}}
	}
	runInto = newCaller("Session.RunInto", func() error { return s.RunInto(ctx, in, out) })
	run = newCaller("Session.Run", func() (err error) {
		out, err = s.Run(ctx, in)
		return err
	})
	return runInto, run, nil
}

// warmOpen compares session.Open of an ONNX model whose engine is in the cache with opening that
// engine's plan natively. Each is timed in a fresh process.
func (b *bench) warmOpen(ctx context.Context, p *plan) error {
	b.report.uses(p.lib)
	log.Println("taking the plan from the engine cache, or else building it again")
	cached, _, err := session.Build(ctx, p.model, b.buildOptions(p))
	if err != nil {
		return err
	}
	same := *p
	same.path = filepath.Join(b.scratch, "cached.plan")
	if err := cached.Save(same.path); err != nil {
		return err
	}
	starts := [2]func() (*child, error){
		func() (*child, error) {
			cmd, err := b.self(ctx, "-child-open", p.name)
			if err != nil {
				return nil, err
			}
			return startChild("session.Open", cmd)
		},
		func() (*child, error) { return b.startNative(p.lib, &same) },
	}
	var alone, whole [2][]float64
	for round := range b.Rounds {
		for turn := range starts {
			i := (round + turn) % len(starts)
			c, err := starts[i]()
			if err != nil {
				return err
			}
			if err := c.Close(); err != nil {
				return err
			}
			loading, opening := float64(c.greeting[0])/1e6, float64(c.greeting[1])/1e6
			alone[i], whole[i] = append(alone[i], opening), append(whole[i], loading+opening)
		}
	}
	add := func(suffix string, times [2][]float64) {
		b.report.add(ratioRow(p.title, "ms",
			figure{Caller: "warm session.Open and Prepare" + suffix, Value: percentile(times[0], 0.5)},
			figure{Caller: "native open" + suffix, Value: percentile(times[1], 0.5)}).atMost(1.5))
	}
	add("", alone)
	add(", with loading the libraries and starting CUDA", whole)
	return nil
}

// timeOpen is the child process of warmOpen. It prints the same two times as the native program.
func (b *bench) timeOpen(ctx context.Context, name string) (err error) {
	start := time.Now()
	if err := b.start(); err != nil {
		return err
	}
	if _, err := cuda.Device(0).FreeMemory(); err != nil { // Makes CUDA's context.
		return err
	}
	loading := time.Since(start)

	p, err := b.plan(name)
	if err != nil {
		return err
	}
	opts, shapes := b.buildOptions(p), map[string]tensor.Shape{}
	for name, t := range p.sample.inputs {
		shapes[name] = t.Shape()
	}
	start = time.Now()
	s, err := session.Open(ctx, p.model, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	// A session makes its first execution context on demand, and the native time has one.
	call, err := s.Prepare(ctx, shapes)
	if err != nil {
		return err
	}
	call.Release()
	opening := time.Since(start)

	if r := s.Report(); r.Builds > 0 || r.CacheHits == 0 {
		return fmt.Errorf("the cache was not warm: %s", r)
	}
	out, err := s.Run(ctx, p.sample.inputs)
	if err := cmp.Or(err, p.sample.checkMap(out, false)); err != nil {
		return err
	}
	_, err = fmt.Println(loading.Nanoseconds(), opening.Nanoseconds())
	return err
}
