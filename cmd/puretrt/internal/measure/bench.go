package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// BenchOptions are the options of [Bench].
type BenchOptions struct {
	Session session.Options
	// KeepProfiles says that Session has the user's profiles. Otherwise a model gets one that just covers the sweep.
	KeepProfiles bool
	// Shapes has the shapes of inputs that are made up, or the values of shape tensors.
	Shapes map[string]tensor.Shape
	// Files returns the data of some of these inputs.
	Files func([]tensor.Info) (tensor.Map, error)
	// Sizes are the batch sizes, for the first dimension of each input where that is dynamic. They rise.
	Sizes []int
	// Callers are the numbers of goroutines. There is at least one.
	Callers []int
	Limits  Limits
	Layers  bool
	// Progress is told how many of the measurements are done.
	Progress func(done, total int)
}

// Report is the result of [Bench].
type Report struct {
	Model    string    `json:"model"`
	Settings []Setting `json:"settings"`
	Batches  []*Batch  `json:"batches"`
	Notes    []string  `json:"notes,omitempty"`
}

// Batch has the figures for one batch size.
type Batch struct {
	// Size is the first dimension that the inputs share, or 1 if they share none.
	Size   int64         `json:"batch"`
	Inputs []tensor.Info `json:"inputs"`
	Points []Point       `json:"points"`
	// Split and Profile are nil unless the model is one engine.
	Split   *Split   `json:"split,omitempty"`
	Profile *Profile `json:"profile,omitempty"`

	data tensor.Map
}

// Point has the figures, host to host, for one number of callers.
type Point struct {
	Callers        int     `json:"concurrency"`
	Runs           int     `json:"runs"`
	Seconds        float64 `json:"seconds"`
	RunsPerSecond  float64 `json:"runs_per_second"`
	ItemsPerSecond float64 `json:"items_per_second"`
	Latency        Summary `json:"latency_ms"`
	// Replayed is the percentage of runs, those of the warm-up included, that were launches of a CUDA graph.
	Replayed float64 `json:"replayed_percent"`
}

// Split divides the time of a run, with no other in flight, into copies and computation.
type Split struct {
	Runs     int     `json:"runs"`
	Graph    bool    `json:"graph"`
	Enqueue  Summary `json:"enqueue_ms"`
	Upload   Summary `json:"upload_ms"`
	Compute  Summary `json:"compute_ms"`
	Download Summary `json:"download_ms"`
}

type bench struct {
	BenchOptions
	Report
	session *session.Session
	sources []Setting // where each input's data is from
	done    int
}

// Bench measures the model or plan at path.
func Bench(ctx context.Context, path string, o BenchOptions) (_ *Report, err error) {
	b := &bench{BenchOptions: o, Report: Report{Model: path}}
	b.Session.Concurrency = cmp.Or(b.Session.Concurrency, slices.Max(b.Callers))
	if err := b.open(ctx); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.session.Close()) }()
	if err := b.prepare(ctx); err != nil {
		return nil, err
	}
	// The engine is timed before the session makes its contexts, because on line 8 a profile may serve only one at a time.
	for _, batch := range b.Batches {
		if err := b.timeEngine(ctx, batch); err != nil {
			return nil, fmt.Errorf("batch %d: %w", batch.Size, err)
		}
	}
	for _, batch := range b.Batches {
		for _, callers := range b.Callers {
			if err := b.timeSession(ctx, batch, callers); err != nil {
				return nil, fmt.Errorf("batch %d, concurrency %d: %w", batch.Size, callers, err)
			}
		}
	}
	b.describe()
	return &b.Report, nil
}

// open opens the session. A model gets a profile that just covers the batches, unless the user gave one.
func (b *bench) open(ctx context.Context) error {
	d, err := session.Describe(b.Model)
	if err != nil {
		return err
	}
	options := b.Session
	if builds := d.Model != nil && d.Model.Operators["EPContext"] == 0; builds && !b.KeepProfiles {
		profile, err := b.makeInputs(d.Model.Inputs, nil)
		if err != nil {
			return err
		}
		// A partition's inputs are not the model's, so there the session must find the ranges.
		if len(profile) > 0 && !options.Fallback && !options.FallbackGPU {
			options.Profiles = []trt.Profile{profile}
		}
	}
	b.session, err = session.Open(ctx, b.Model, &options)
	if errors.Is(err, builder.ErrNoProfile) && !b.KeepProfiles {
		b.session, err = session.Open(ctx, b.Model, &b.Session) // it has a shape tensor
	}
	return err
}

// prepare makes the inputs if their shapes had to come from the engine. It also runs each batch once
// where the session builds on demand, so that no build falls within a measurement.
func (b *bench) prepare(ctx context.Context) error {
	parts := b.session.Report().Partitions
	if b.Batches == nil {
		tuned := trt.Profile{}
		for _, part := range parts {
			for _, profile := range slices.Backward(part.Profiles) {
				maps.Copy(tuned, profile)
			}
		}
		if _, err := b.makeInputs(b.session.Inputs(), tuned); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(parts, func(p session.Partition) bool { return p.Widens }) {
		for _, batch := range slices.Backward(b.Batches) {
			if _, err := b.session.Run(ctx, batch.data); err != nil {
				return fmt.Errorf("batch %d: %w (if the model needs particular values, give them with --input)", batch.Size, err)
			}
		}
	}
	return nil
}

// reportProgress reports the start of a measurement.
func (b *bench) reportProgress() {
	b.Progress(b.done, len(b.Batches)*(len(b.Callers)+1))
	b.done++
}

func (b *bench) note(text string) {
	if !slices.Contains(b.Notes, text) {
		b.Notes = append(b.Notes, text)
	}
}

// timeEngine measures the split and the layers of one batch.
func (b *bench) timeEngine(ctx context.Context, batch *Batch) error {
	b.reportProgress()
	engines := b.session.Engines()
	if len(engines) != 1 || len(b.session.Report().Partitions) != 1 {
		b.note("There is no split into copy and compute, and there are no layer times, because the model is not one TensorRT engine.")
		return nil
	}
	profile, err := profileFor(engines[0], batch.data)
	if err != nil {
		return err
	}
	w := Workload{Profile: profile, Inputs: batch.data}
	limits := b.Limits
	limits.Duration /= 4
	o := TimerOptions{Transfers: true, Graph: b.Session.Graphs != trt.GraphsOff, Spin: !b.Session.Sleep}
	timer, err := NewTimer(ctx, engines[0], w, o)
	if err != nil {
		return err
	}
	trace, err := timer.Run(ctx, limits)
	if err := errors.Join(err, timer.Close()); err != nil {
		return err
	}
	if timer.NoGraph != "" {
		b.note("The split was measured without a CUDA graph: " + timer.NoGraph + ".")
	}
	p := trace.Phases()
	batch.Split = &Split{len(trace.Samples), o.Graph && timer.NoGraph == "", p.Enqueue.Summary(), p.Upload.Summary(), p.Compute.Summary(), p.Download.Summary()}
	if b.Layers {
		layers, err := Layers(ctx, engines[0], w, limits)
		batch.Profile = &layers
		return err
	}
	return nil
}

// timeSession measures one batch from Go memory to Go memory.
func (b *bench) timeSession(ctx context.Context, batch *Batch, callers int) error {
	b.reportProgress()
	outputs := make([]tensor.Map, callers)
	for i := range outputs {
		outputs[i] = tensor.Map{}
	}
	run := func(ctx context.Context, i int) error { return b.session.RunInto(ctx, batch.data, outputs[i]) }
	// Making contexts can take longer than the whole warm-up.
	if _, _, err := timeCalls(ctx, callers, Limits{Iterations: 3}, run); err != nil {
		return err
	}
	before := engineStats(b.session.Report())
	times, wall, err := timeCalls(ctx, callers, b.Limits, run)
	if err != nil {
		return err
	}
	after := engineStats(b.session.Report())
	// A coarse clock may not have ticked.
	rate := float64(len(times)) / max(wall, 1).Seconds()
	batch.Points = append(batch.Points, Point{
		Callers: callers, Runs: len(times), Seconds: wall.Seconds(), Latency: times.Summary(),
		RunsPerSecond: rate, ItemsPerSecond: rate * float64(batch.Size),
		Replayed: 100 * float64(after.Replays-before.Replays) / float64(max(after.Runs-before.Runs, 1)),
	})
	return nil
}

func engineStats(r session.Report) (sum trt.Stats) {
	for _, p := range r.Partitions {
		sum.Runs, sum.Replays = sum.Runs+p.Runs, sum.Replays+p.Replays
	}
	return sum
}
