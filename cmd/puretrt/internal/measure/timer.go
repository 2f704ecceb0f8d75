package measure

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/trt"
)

// TimerOptions say how a [Timer] drives the GPU.
type TimerOptions struct {
	// Streams is how many execution contexts run side by side. Zero means 1.
	Streams int
	// Threads gives each of them a goroutine.
	Threads bool
	// Transfers copies the inputs and outputs in each run.
	Transfers bool
	// Overlap queues a run before the last one is done, with the copies on streams of their own.
	Overlap bool
	// Graph replays a CUDA graph, if the engine can be captured.
	Graph bool
	// Spin waits without giving up the CPU.
	Spin bool
	// Idle is a pause after each run.
	Idle time.Duration
}

// Span is a part of a run. Start counts from the start of the warm-up.
type Span struct{ Start, Length time.Duration }

// End is when the part was done.
func (s Span) End() time.Duration { return s.Start + s.Length }

// Sample is one run. Enqueue is by the host's clock, and the others are by CUDA events.
type Sample struct{ Enqueue, Upload, Compute, Download Span }

// Latency leaves out the time that a run waits between its parts.
func (s Sample) Latency() time.Duration {
	return s.Upload.Length + s.Compute.Length + s.Download.Length
}

// Trace is what a [Timer] has measured.
type Trace struct {
	WarmUps int
	// Samples are in the order in which they started. There is at least one.
	Samples []Sample
	// Wall is from the start of the first sample to the end of the last.
	Wall time.Duration
}

// Phases are the times of a trace's samples.
type Phases struct{ Latency, Enqueue, Upload, Compute, Download Times }

// Phases sorts the times of each part of a run.
func (t Trace) Phases() Phases {
	sorted := func(of func(Sample) time.Duration) (times Times) {
		for _, s := range t.Samples {
			times = append(times, Ms(of(s)))
		}
		slices.Sort(times)
		return times
	}
	return Phases{
		Latency:  sorted(Sample.Latency),
		Enqueue:  sorted(func(s Sample) time.Duration { return s.Enqueue.Length }),
		Upload:   sorted(func(s Sample) time.Duration { return s.Upload.Length }),
		Compute:  sorted(func(s Sample) time.Duration { return s.Compute.Length }),
		Download: sorted(func(s Sample) time.Duration { return s.Download.Length }),
	}
}

// Timer runs an engine on one workload, with CUDA events around the copies and the computation. Close frees everything but the engine.
type Timer struct {
	// NoGraph says why [TimerOptions.Graph] could not be honoured, or is empty.
	NoGraph string

	Closers
	options  TimerOptions
	contexts []*timedContext
}

// NewTimer sets the engine up, and runs it once on each stream.
func NewTimer(ctx context.Context, e *trt.Engine, w Workload, o TimerOptions) (*Timer, error) {
	t := &Timer{options: o}
	// TensorRT for RTX replaces its kernels as it compiles better ones. A graph captured here would keep
	// the old ones, so on that line the library captures its own.
	graphs := trt.GraphsOff
	if o.Graph && e.Library().Has(abi.FeatureOwnGraphs) {
		graphs = trt.GraphsAuto
	}
	for range max(o.Streams, 1) {
		c := &timedContext{}
		t.contexts, t.Closers = append(t.contexts, c), append(t.Closers, c)
		err := c.open(ctx, e, w, graphs)
		if err == nil {
			err = c.prepareTiming(o)
		}
		if err != nil {
			return nil, errors.Join(err, t.Close())
		}
		if o.Graph && c.dependsOnData {
			t.NoGraph = "the shape of an output depends on the data"
		} else if o.Graph && graphs == trt.GraphsOff {
			if failure := c.capture(ctx); failure != nil {
				t.NoGraph = "the engine cannot be captured: " + failure.Error()
			}
		}
	}
	return t, nil
}

// Context returns the first stream's execution context.
func (t *Timer) Context() *trt.ExecutionContext { return t.contexts[0].exec }

// Bindings returns the first stream's bindings, which have the outputs of its last run.
func (t *Timer) Bindings() *trt.Bindings { return t.contexts[0].bindings }

// Run runs the workload until the limits are met, and returns the times of each measured run.
func (t *Timer) Run(ctx context.Context, limits Limits) (trace Trace, err error) {
	origin, err := t.contexts[0].stream.Device().NewEvent(&cuda.EventOptions{Timing: true})
	if err != nil {
		return trace, err
	}
	defer func() { err = errors.Join(err, origin.Close()) }()
	if err := errors.Join(t.contexts[0].stream.Record(origin), origin.Synchronize()); err != nil {
		return trace, err
	}
	start := startStopwatch()
	groups := [][]*timedContext{t.contexts}
	if t.options.Threads {
		groups = slices.Collect(slices.Chunk(t.contexts, 1))
	}
	for _, c := range t.contexts {
		c.origin, c.start, c.samples, c.warmUps = origin, start, nil, 0
	}
	err = inParallel(ctx, len(groups), func(ctx context.Context, i int) error {
		return t.drive(ctx, groups[i], schedule{Limits: limits}, start)
	})
	for _, c := range t.contexts {
		err = errors.Join(err, c.drain())
		trace.WarmUps, trace.Samples = trace.WarmUps+c.warmUps, append(trace.Samples, c.samples...)
	}
	if err != nil {
		return Trace{}, err
	}
	slices.SortStableFunc(trace.Samples, func(a, b Sample) int { return cmp.Compare(a.Upload.Start, b.Upload.Start) })
	for _, s := range trace.Samples {
		trace.Wall = max(trace.Wall, s.Download.End()-trace.Samples[0].Upload.Start)
	}
	return trace, nil
}

// drive keeps the contexts busy, from one goroutine, until the limits are met.
func (t *Timer) drive(ctx context.Context, contexts []*timedContext, p schedule, start stopwatch) error {
	for ctx.Err() == nil {
		run, counts := p.next(start.elapsed())
		if !run {
			break
		}
		for _, c := range contexts {
			if err := c.submit(ctx, counts); err != nil {
				return err
			}
		}
		for _, c := range contexts {
			if err := c.finishOldest(); err != nil {
				return err
			}
		}
		if t.options.Idle > 0 {
			select {
			case <-time.After(t.options.Idle):
			case <-ctx.Done():
			}
		}
	}
	return nil
}
