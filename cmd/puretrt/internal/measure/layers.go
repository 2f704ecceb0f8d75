package measure

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/trt"
)

// Layer is what one layer took in a run, in milliseconds.
type Layer struct {
	Name    string  `json:"name"`
	Total   float64 `json:"total_ms"` // over all runs
	Mean    float64 `json:"mean_ms"`
	Median  float64 `json:"median_ms"`
	Percent float64 `json:"percent"`
}

// Profile has the times of an engine's layers, in the order in which they run.
type Profile struct {
	Runs   int     `json:"runs"`
	Layers []Layer `json:"layers"`
	// All is the layers together.
	All Layer `json:"-"`
}

// Layers times each layer, on a context of its own since profiling slows a run down.
func Layers(ctx context.Context, e *trt.Engine, w Workload, limits Limits) (_ Profile, err error) {
	var c boundContext
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := c.open(ctx, e, w, trt.GraphsOff); err != nil {
		return Profile{}, err
	}
	log := &layerLog{times: map[string]Times{}}
	if err := c.exec.SetProfiler(log); err != nil {
		return Profile{}, err
	}
	for p, start := (schedule{Limits: limits}), startStopwatch(); ; {
		run, counts := p.next(start.elapsed())
		if !run {
			return log.profile(), nil
		}
		if counts {
			log.beginRun()
		}
		if err := errors.Join(c.enqueue(ctx), c.bindings.Wait()); err != nil {
			return Profile{}, err
		}
	}
}

// layerLog keeps each layer's time in each run. A layer in a loop reports several times a run.
type layerLog struct {
	mu    sync.Mutex
	names []string // in the order of their first report
	times map[string]Times
	all   Times
}

func (g *layerLog) beginRun() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.all = append(g.all, 0)
	for name, t := range g.times {
		g.times[name] = append(t, 0)
	}
}

func (g *layerLog) ReportLayer(name string, elapsed time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	run := len(g.all) - 1
	if run < 0 {
		return
	}
	if g.times[name] == nil {
		g.names, g.times[name] = append(g.names, name), make(Times, run+1)
	}
	g.times[name][run] += Ms(elapsed)
	g.all[run] += Ms(elapsed)
}

func (g *layerLog) profile() Profile {
	total := g.all.Sum()
	describe := func(name string, t Times) Layer {
		slices.Sort(t)
		l := Layer{Name: name, Total: t.Sum(), Mean: t.Mean(), Median: t.Median()}
		if total > 0 {
			l.Percent = 100 * l.Total / total
		}
		return l
	}
	p := Profile{Runs: len(g.all), All: describe("Total", g.all)}
	for _, name := range g.names {
		p.Layers = append(p.Layers, describe(name, g.times[name]))
	}
	return p
}
