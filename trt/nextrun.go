package trt

import (
	"errors"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var errDeferredWork = errors.New("TensorRT queues work of its own after a change of shape, which a graph must not hold")

// CaptureNext records the graph of a [Bindings.RunWith] at the present shapes, on the device tensors of the last
// one, before those shapes have run. It is for shapes that come once, as a growing cache's do: another goroutine can
// capture while an earlier step runs. It does nothing without [abi.FeatureCaptureAhead], or where no graph can be had.
//
// After an error, close the execution context: TensorRT may count work as done that was only recorded.
func (b *Bindings) CaptureNext() error {
	return b.running("capture the next run", func(c *native.Call) error {
		if !c.Quiet().Lib().Table.Has(abi.FeatureCaptureAhead) || b.graph.exec != 0 || b.graph.stats.Runs == 0 || b.shapeProblems() != nil ||
			!slices.ContainsFunc(b.tensors, func(s *tensorState) bool { return s.attached }) {
			return nil
		}
		defer b.releaseRetained()
		// A run at these shapes reports whatever is wrong with them, or gives the larger tensors that they need.
		if !b.retainDirect() || b.inferOutputs(c, true) != nil || b.uncapturable() != "" || b.prepareMemory(c, true) != nil {
			c.Reset()
			return nil
		}
		return b.captureNext(c)
	})
}

// retainDirect keeps the memory of the last run's device tensors alive, and reports whether all of it still was.
func (b *bindings) retainDirect() bool {
	for _, s := range b.tensors {
		if s.direct == nil {
			continue
		}
		if !s.direct.TryRetain() {
			return false
		}
		b.graph.retained = append(b.graph.retained, s.direct)
	}
	return true
}

func (b *bindings) releaseRetained() {
	_ = native.ReleaseAll(b.graph.retained) // At worst the memory of a closed tensor is lost.
	b.graph.retained = b.graph.retained[:0]
}

// captureNext updates the graph of earlier shapes, which costs a tenth of a new one.
//
// NVIDIA asks for a plain run before a capture, since the first run at new shapes may queue work that later
// ones leave out. Such work shows as further nodes, so a graph of a new size must be confirmed by a second capture.
func (b *bindings) captureNext(c *native.Call) error {
	g := &b.graph
	if err := b.openCaptureStream(); err != nil {
		return err
	}
	stream := g.stream.Handle()
	b.steps.spare = b.work(c, b.steps.spare[:0], stream, false)
	record := func() error { return c.Run(b.steps.spare) }
	confirmed := false
	update := func(c *native.Call, recorded native.Ptr) error {
		if err := b.checkReplayable(c, recorded); err != nil {
			return err
		}
		confirmed, g.nodes = g.reader.Nodes() == g.nodes, g.reader.Nodes()
		if confirmed {
			g.recycled = native.UpdateGraph(c, g.recycled, recorded)
		}
		return c.Err()
	}
	for tries := 0; !confirmed; tries++ {
		if tries == 2 {
			return c.Fail(errDeferredWork)
		}
		if err := native.Record(b.context.Scope, stream, record, update); err != nil {
			return err
		}
	}
	// Without the upload, the launch would take as long as a sixth of the run.
	native.GraphUpload.Call(c, g.recycled, stream)
	native.StreamSynchronize.Call(c, stream)
	b.buildSteps(c)
	if c.Failed() {
		return c.Err()
	}
	g.exec = g.recycled
	g.stats.Captures++
	// The flag is raised outside the graph, which so has only kinds of node that CUDA can update.
	b.steps.replay = append(b.steps.replay[:0], native.GraphLaunch.Step(c, g.exec, b.stream.Ptr))
	b.steps.replay = b.waiter.wait(c, b.waiter.raise(b.steps.replay, b.stream.Ptr), b.stream.Ptr)
	return nil
}
