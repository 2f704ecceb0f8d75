package trt

import (
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var contextCapturable = native.Method1[bool, native.Ptr]("VExecutionContext", "isStreamCapturable")

const (
	// captureTries allows for captures that another thread spoils, say by waiting for the whole device.
	captureTries = 3
	// maxBackoff caps the plain runs before a capture, which grow while graphs are dropped unused.
	maxBackoff = 16
)

// Stats counts what [Bindings.Run] has done.
type Stats struct {
	Runs     int64 `json:"runs"`
	Captures int64 `json:"captures"`
	Replays  int64 `json:"replays"` // the runs that were a launch of a graph
	// Uncaptured says why runs are not replayed, if they cannot be.
	Uncaptured string `json:"uncaptured,omitempty"`
}

// graph is the one CUDA graph of a set of bindings. A graph bakes in the context's
// state, and TensorRT leaves a replay undefined once that has changed, even if
// it is changed back. So any change of shape, shape value, address or setting
// drops the graph, and shapes that alternate want a context each.
type graph struct {
	exec     native.Ptr
	stream   *cuda.Stream // to capture on
	launches int          // of exec
	repeats  int          // plain runs since the last change
	backoff  int          // extra plain runs before the next capture
	failures int
	failure  string
	refits   uint64
	stats    Stats
	reader   native.GraphReader

	// recycled is the graph that CaptureNext updates each time, and nodes its size. While it is up to date, exec is the same.
	recycled native.Ptr
	nodes    int
	retained []*native.Handle // during that capture
}

func (g *graph) countReplay() {
	g.launches++
	g.stats.Replays++
	g.stats.Runs++
}

// Stats returns the counts so far.
func (b *Bindings) Stats() (stats Stats, err error) {
	err = b.do("read statistics", func(*native.Call) error {
		stats = b.graph.stats
		stats.Uncaptured = b.uncapturable()
		return nil
	})
	return stats, err
}

// uncapturable returns why this package captures no graph, or "".
func (b *bindings) uncapturable() string {
	switch {
	case b.state.options.Graphs == GraphsOff:
		return "graphs are off"
	case b.graph.failures >= captureTries:
		return b.graph.failure
	}
	if reason := b.captureBlocker(); reason != "" {
		return reason
	}
	if b.ownGraphs {
		return "TensorRT-RTX captures and replays graphs by itself"
	}
	return ""
}

// captureBlocker returns what is known, without trying, to rule a graph out.
func (b *bindings) captureBlocker() string {
	if len(b.state.uncapturable) > 0 {
		return slices.Min(slices.Collect(maps.Values(b.state.uncapturable)))
	}
	for _, s := range b.tensors {
		switch {
		case s.dataDependent:
			return "the shape of an output depends on the data"
		case !s.Input && s.readOnHost():
			return "an output is computed on the CPU"
		}
	}
	return ""
}

// wantsGraph says that it is time to capture. The plain run before it lets
// TensorRT do the work of a new shape, which must not be part of the graph.
func (b *bindings) wantsGraph() bool {
	return b.graph.exec == 0 && b.graph.repeats > b.graph.backoff && b.uncapturable() == ""
}

// capturesNow is wantsGraph, unless the capture would have to wait. That can change at any moment, so what must precede a capture goes by wantsGraph.
func (b *bindings) capturesNow() bool { return b.wantsGraph() && !native.CapturesPaused() }

// checkGraphRequired fails the first run already, if graphs are required and cannot be had.
func (b *bindings) checkGraphRequired(c *native.Call) error {
	if b.state.options.Graphs != GraphsRequired || b.graph.stats.Captures > 0 {
		return nil
	}
	reason := b.captureBlocker()
	switch {
	case reason != "":
	case !b.ownGraphs:
		return b.capture(c)
	// RTX before 1.5 captures too, but cannot be asked whether it will.
	case contextCapturable.In(c.Lib()) && !contextCapturable.Call(c, b.context.Ptr, b.stream.Ptr):
		reason = "TensorRT-RTX says so"
	default:
		return nil
	}
	return c.Fail(errUncapturable(reason))
}

func errUncapturable(reason string) error {
	return fmt.Errorf("CUDA graphs are required, and this engine cannot be captured (%s): leave the choice automatic (in a session, leave trt_cuda_graph_enable out)", reason)
}

// capture records the run as a graph. A failure is an error only if graphs are required.
func (b *bindings) capture(c *native.Call) error {
	for {
		err := b.record()
		if err == nil {
			b.graph.failures, b.graph.launches = 0, 0
			b.graph.stats.Captures++
			b.steps.replay = b.waiter.wait(c, append(b.steps.replay[:0], native.GraphLaunch.Step(c, b.graph.exec, b.stream.Ptr)), b.stream.Ptr)
			return nil
		}
		b.graph.failures++
		b.graph.failure, b.graph.repeats = "capture failed: "+err.Error(), 0
		if b.state.options.Graphs != GraphsRequired {
			return nil
		}
		if b.graph.failures >= captureTries {
			b.graph.failures = 0
			return c.Fail(errUncapturable(err.Error()))
		}
	}
}

// openCaptureStream makes the stream to capture on. The bindings' own may be shared, or be the default stream, which cannot be captured.
func (b *bindings) openCaptureStream() (err error) {
	if b.graph.stream == nil {
		b.graph.stream, err = b.engine.Device().NewStream()
	}
	return err
}

func (b *bindings) record() (err error) {
	if err := b.openCaptureStream(); err != nil {
		return err
	}
	stream := b.graph.stream.Handle()
	c := b.context.Scope.Begin("capture").Quiet()
	defer c.End()
	b.steps.spare = b.waiter.raise(b.work(c, b.steps.spare[:0], stream, false), stream)
	b.graph.exec, err = native.Capture(b.context.Scope, stream, func() error { return c.Run(b.steps.spare) }, b.checkReplayable)
	return err
}

func (b *bindings) checkReplayable(c *native.Call, recorded native.Ptr) error {
	return b.graph.reader.CheckReplayable(c, recorded, func(p native.Ptr) bool {
		return slices.ContainsFunc(b.tensors, func(s *tensorState) bool { return s.host.handle.Contains(p) || s.device.handle.Contains(p) })
	})
}

func (b *bindings) dropGraph() {
	g := &b.graph
	g.repeats = 0
	if g.exec == 0 || g.exec == g.recycled {
		g.exec = 0
		return
	}
	// A capture costs many runs, so one that was hardly used makes the next wait longer.
	if g.launches < 2 {
		g.backoff = min(2*g.backoff+1, maxBackoff)
	} else {
		g.backoff = 0
	}
	b.destroyGraph(&g.exec)
}

func (b *bindings) destroyGraph(exec *native.Ptr) {
	if *exec != 0 {
		_ = b.context.Scope.Do("drop a graph", func(c *native.Call) { native.GraphExecDestroy.Call(c, *exec) })
		*exec = 0
	}
}
