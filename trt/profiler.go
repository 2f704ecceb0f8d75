package trt

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	contextSetProfiler     = native.Method1[native.Void, native.Ptr]("VExecutionContext", "setProfiler")
	contextProfiler        = native.Method0[native.Ptr]("VExecutionContext", "getProfiler")
	contextSetEmitsProfile = native.Method1[native.Void, bool]("VExecutionContext", "setEnqueueEmitsProfile")
)

// Profiler is told how long each layer of a run took on the GPU. [LayerTimes] is one.
type Profiler interface {
	// ReportLayer is called for each layer before the run returns. It must not use the
	// context or its bindings. A panic in it fails the run.
	ReportLayer(name string, elapsed time.Duration)
}

// SetProfiler has each run report to p; nil ends that. A profiled run waits for the GPU,
// even in [Bindings.Enqueue], and uses no CUDA graph. On TensorRT-RTX, which has
// graphs of its own, create the context with [GraphsOff].
func (x *ExecutionContext) SetProfiler(p Profiler) error {
	const setting = "profiler"
	return x.change("set a profiler", func(c *native.Call, ptr native.Ptr) error {
		if p == nil {
			if x.release[setting] == nil {
				return nil
			}
			// Some releases refuse null. They keep the profiler, and can only be told not to call it.
			if c.Try(func() { contextSetProfiler.Call(c, ptr, 0) }) != nil || contextProfiler.Call(c, ptr) != 0 {
				contextSetEmitsProfile.Call(c, ptr, false)
				x.uncapturable[setting] = "this release cannot take a profiler off a context"
				return nil
			}
			return x.keep(setting, "", nil)
		}
		const reason = "layers are being profiled"
		if x.options.Graphs == GraphsRequired {
			return c.Fail(errUncapturable(reason))
		}
		lib := c.Lib()
		profiler, err := lib.NewObject("IProfiler", native.Methods{"reportLayerTime": func(a native.Args) uintptr {
			p.ReportLayer(a.String(0), time.Duration(float64(a.Float())*float64(time.Millisecond)))
			return 0
		}})
		if err != nil {
			return err
		}
		contextSetProfiler.Call(c, ptr, profiler.Ptr())
		contextSetEmitsProfile.Call(c, ptr, true)
		return errors.Join(c.Err(), x.keep(setting, reason, func() error {
			lib.Free(profiler)
			return nil
		}))
	})
}

// LayerTime is what one layer took over a number of runs.
type LayerTime struct {
	Name  string        `json:"name"`
	Runs  int64         `json:"runs"`
	Total time.Duration `json:"total_ns"`
	Min   time.Duration `json:"min_ns"`
	Max   time.Duration `json:"max_ns"`
}

// LayerTimes is a [Profiler] that adds up the times by layer name. The zero value
// is ready, and several contexts can share one.
type LayerTimes struct {
	mu     sync.Mutex
	layers []LayerTime
	index  map[string]int
}

// ReportLayer implements [Profiler].
func (t *LayerTimes) ReportLayer(name string, elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, ok := t.index[name]
	if !ok {
		if t.index == nil {
			t.index = map[string]int{}
		}
		i, t.index[name] = len(t.layers), len(t.layers)
		t.layers = append(t.layers, LayerTime{Name: name, Min: elapsed})
	}
	l := &t.layers[i]
	l.Runs, l.Total, l.Min, l.Max = l.Runs+1, l.Total+elapsed, min(l.Min, elapsed), max(l.Max, elapsed)
}

// Layers returns the times so far, in the order in which the layers first ran.
func (t *LayerTimes) Layers() []LayerTime {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.layers)
}
