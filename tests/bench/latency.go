package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// caller is one way to run a plan.
type caller struct {
	name string
	// turn makes warm runs and then timed ones, and checks the result.
	turn func(warm, runs int) ([]time.Duration, error)
	// run is one inference. Only callers in this process have it.
	run   func() error
	times []time.Duration
}

func percentile[T cmp.Ordered](values []T, p float64) T {
	slices.Sort(values)
	return values[max(0, int(math.Ceil(p*float64(len(values))))-1)]
}

func timeRuns(runs int, run func() error) ([]time.Duration, error) {
	times, epoch := make([]time.Duration, runs), time.Now()
	for i := range times {
		before := time.Since(epoch) // One reading of the clock, where time.Now makes two.
		if err := run(); err != nil {
			return nil, err
		}
		times[i] = time.Since(epoch) - before
	}
	return times, nil
}

// turns is how many parts a caller's round is cut into. These loops are bound by the CPU, whose speed on a
// shared host shifts by a quarter within a second, so long turns would favour one caller or another.
const turns = 10

// interleave gives each caller its runs of each round in short turns, with a different one going first.
func (b *bench) interleave(runs int, callers ...*caller) error {
	runs = (runs + turns - 1) / turns
	for turn := range b.Rounds * turns {
		for i := range callers {
			c := callers[(turn+i)%len(callers)]
			times, err := c.turn(runs/2+5, runs)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			c.times = append(c.times, times...)
		}
	}
	return nil
}

// closers closes in reverse order.
type closers []io.Closer

func (c *closers) add(x io.Closer) { *c = append(*c, x) }

func (c *closers) close(err *error) {
	for _, x := range slices.Backward(*c) {
		*err = errors.Join(*err, x.Close())
	}
}

func (b *bench) load(p *plan, open *closers) (*trt.Engine, error) {
	b.report.uses(p.lib)
	data, err := os.ReadFile(p.path)
	if err != nil {
		return nil, err
	}
	rt, err := p.lib.NewRuntime(&trt.RuntimeOptions{AllowHostCode: p.portable})
	if err != nil {
		return nil, err
	}
	open.add(rt)
	engine, err := rt.Load(data)
	if err != nil {
		return nil, err
	}
	open.add(engine)
	return engine, nil
}

// bindingsCaller runs trt.Bindings on inputs that are filled in place.
func bindingsCaller(ctx context.Context, engine *trt.Engine, s sample, open *closers) (*caller, error) {
	x, err := engine.NewExecutionContext(nil)
	if err != nil {
		return nil, err
	}
	open.add(x)
	bindings, err := trt.NewBindings(x, nil)
	if err != nil {
		return nil, err
	}
	open.add(bindings)
	output, err := trt.Output[float32](bindings, s.output)
	if err != nil {
		return nil, err
	}
	inputs := tensor.Map{}
	for _, info := range engine.Inputs() {
		inputs[info.Name], err = s.input(info)
		if err != nil {
			return nil, err
		}
		if err := bindings.SetInputShape(info.Name, inputs[info.Name].Shape()...); err != nil {
			return nil, err
		}
	}
	run := func() error { return bindings.Run(ctx) }
	fillAndRun := func(fill func(host, data []byte), runs int) ([]time.Duration, error) {
		for name, t := range inputs {
			host, err := bindings.Host(name)
			if err != nil {
				return nil, err
			}
			fill(host, t.Bytes())
		}
		return timeRuns(runs, run)
	}
	return &caller{name: "Bindings.Run", run: run, turn: func(warm, runs int) ([]time.Duration, error) {
		// Warming up on other data shows that the timed runs move theirs both ways.
		if _, err := fillAndRun(func(host, _ []byte) { clear(host) }, warm); err != nil {
			return nil, err
		}
		times, err := fillAndRun(func(host, data []byte) { copy(host, data) }, runs)
		if err != nil {
			return nil, err
		}
		return times, s.check(output.Host())
	}}, nil
}

// contest is the callers that every latency row has.
type contest struct {
	engine                 *trt.Engine
	bindings, plain, graph *caller
}

func (b *bench) newContest(ctx context.Context, p *plan, open *closers) (c contest, err error) {
	c.engine, err = b.load(p, open)
	if err != nil {
		return c, err
	}
	c.bindings, err = bindingsCaller(ctx, c.engine, p.sample, open)
	if err != nil {
		return c, err
	}
	native, err := b.startNative(p.lib, p)
	if err != nil {
		return c, err
	}
	open.add(native)
	c.plain, c.graph = native.caller("plain", p.sample), native.caller("graph", p.sample)
	return c, native.setup(1, p.sample, c.engine.Inputs())
}

func (b *bench) mlp(ctx context.Context, p *plan) (err error) {
	var open closers
	defer open.close(&err)
	c, err := b.newContest(ctx, p, &open)
	if err != nil {
		return err
	}
	runInto, run, err := sessionCallers(ctx, p, &open)
	if err != nil {
		return err
	}
	ours := []*caller{c.bindings, runInto, run}
	theirs, targets := []*caller{c.plain, c.graph}, []float64{0.65, 0.90}
	if p.portable {
		if python, err := b.startPython(p); err != nil {
			b.report.skip("NVIDIA's Python API", err)
		} else {
			open.add(python)
			if err := python.setup(1, p.sample, c.engine.Inputs()); err != nil {
				return err
			}
			theirs, targets = append(theirs, python.caller("plain", p.sample)), append(targets, 0.55)
		}
	}
	if err := b.interleave(b.Runs, slices.Concat(ours, theirs)...); err != nil {
		return err
	}
	for _, our := range ours {
		for i, their := range theirs {
			target := targets[i]
			if our == run && their == c.plain {
				target = 0.55
			}
			b.report.compare(p.title, our, their, target)
		}
	}
	return b.allocations(p, c.bindings, runInto)
}

func (b *bench) inPlace(ctx context.Context, p *plan) (err error) {
	var open closers
	defer open.close(&err)
	c, err := b.newContest(ctx, p, &open)
	if err != nil {
		return err
	}
	if err := b.interleave((b.Runs+4)/5, c.bindings, c.plain, c.graph); err != nil {
		return err
	}
	b.report.compare(p.title, c.bindings, c.plain, 0)
	b.report.compare(p.title, c.bindings, c.graph, 1.02)
	return b.allocations(p, c.bindings)
}

func (b *bench) allocations(p *plan, callers ...*caller) (err error) {
	for _, c := range callers {
		n := testing.AllocsPerRun(min(b.Runs, 100), func() { err = errors.Join(err, c.run()) })
		if err != nil {
			return err
		}
		b.report.add(row{Workload: p.title, Unit: "allocations", Ours: figure{Caller: c.name, Value: n}, Target: "0", Met: new(n == 0)})
	}
	return nil
}
