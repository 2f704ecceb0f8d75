package trt

import (
	"context"
	"errors"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var contextEnqueue = native.Method1[bool, native.Ptr]("VExecutionContext", "enqueueV3")

// steps are the native calls of a run. They stay valid until a shape, an address or a setting changes.
type steps struct {
	valid bool
	// noWait makes a run leave out the steps that wait.
	noWait bool
	plain  []native.Step // copies, enqueues and waits
	replay []native.Step // launches the graph and waits
	// These two are reused so that a run allocates nothing.
	spare []native.Step // for steps that are made anew each time: a capture, or an Enqueue
	whole []native.Step // for any of the above, preceded by the uploads of large inputs
}

// invalidateSteps drops the cached steps and every graph of them. It follows each change of shape, address or setting.
func (b *bindings) invalidateSteps() {
	b.steps.valid = false
	b.dropGraph()
	b.outdateCaptures()
}

// Run uploads the staged inputs, runs the engine, downloads the staged outputs and
// waits. Outputs that have no memory are staged. When nothing but the data has
// changed since the last run, all of that is one native call, with no allocation.
//
// ctx is checked first. Work on the GPU cannot be recalled, so Run then waits for it.
func (b *Bindings) Run(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return b.running("run", func(c *native.Call) error {
		if err := b.waitEnqueued(); err != nil {
			return err
		}
		b.ran = false
		b.detachAll()
		if err := b.prepare(c, true, true); err != nil {
			return err
		}
		defer b.takeUploads()
		return b.endRun(b.run(c))
	})
}

// endRun notes how a run on the bindings' own stream has ended, and returns its error.
func (b *bindings) endRun(err error) error {
	if err != nil {
		b.abandon(b.stream)
	}
	b.ran = err == nil
	return err
}

func (b *bindings) run(c *native.Call) error {
	stream := b.stream.Ptr
	if b.dependsOnData() {
		if err := b.enqueue(c, b.stream, false); err != nil {
			return err
		}
		b.steps.spare = b.waiter.wait(c, b.waiter.raise(b.steps.spare[:0], stream), stream)
		return b.finishPlain(c, b.steps.spare)
	}
	if !b.steps.valid {
		b.buildSteps(c)
	}
	if b.capturesNow() {
		if err := b.capture(c); err != nil {
			return err
		}
	}
	if b.graph.exec == 0 {
		b.setAuxStreams(c, stream)
		return b.finishPlain(c, b.afterUploads(c, b.steps.plain, stream))
	}
	b.graph.countReplay()
	return b.launch(c, b.afterUploads(c, b.steps.replay, stream))
}

func (b *bindings) buildSteps(c *native.Call) {
	stream := b.stream.Ptr
	b.steps.plain = b.waiter.wait(c, b.waiter.raise(b.work(c, b.steps.plain[:0], stream, false), stream), stream)
	b.steps.valid = !c.Failed()
}

func (b *bindings) finishPlain(c *native.Call, steps []native.Step) error {
	if err := b.launch(c, steps); err != nil {
		return err
	}
	b.graph.stats.Runs++
	b.graph.repeats++
	return b.checkGraphRequired(c)
}

// launch makes the steps of a run, which end with those that wait.
func (b *bindings) launch(c *native.Call, steps []native.Step) error {
	if !b.steps.noWait && b.whileRunning == nil {
		return c.RunOn(b.stream, steps)
	}
	var waits [2]native.Step
	work := len(steps) - len(b.waiter.wait(c, waits[:0], 0))
	if err := b.queue(c, steps[:work]); err != nil || b.steps.noWait {
		return err
	}
	return c.Run(steps[work:])
}

// queue makes the steps of a run that come before the wait.
func (b *bindings) queue(c *native.Call, steps []native.Step) error {
	meanwhile := b.whileRunning
	b.whileRunning = nil
	if err := c.RunOn(b.stream, steps); err != nil || meanwhile == nil {
		return err
	}
	return meanwhile()
}

// abandon waits for whatever part of a failed run was queued, so that its memory can be used again.
func (b *bindings) abandon(stream *native.Handle) {
	// The run's own error is the one to report.
	_ = native.Synchronize(stream)
	clear(b.waiter.flag.host)
}

// prepare brings the context up to date with the bindings, or says what is missing.
func (b *bindings) prepare(c *native.Call, stageOutputs, inferShapes bool) error {
	if refits := b.engine.state.Refits.Load(); refits != b.graph.refits {
		b.graph.refits = refits
		b.invalidateSteps()
	}
	if problems := b.inputProblems(); problems != nil {
		return notReady(problems)
	}
	if err := b.inferOutputs(c, inferShapes); err != nil || b.steps.valid {
		return err
	}
	return b.prepareMemory(c, stageOutputs)
}

// prepareMemory gives every tensor bound memory for its present shape, or says which has too little.
func (b *bindings) prepareMemory(c *native.Call, stageOutputs bool) error {
	for _, s := range b.tensors {
		if s.staged || !s.explicit && !s.attached && (stageOutputs || s.Input || s.readOnHost()) {
			if err := b.stage(s); err != nil {
				return err
			}
		}
	}
	if err := b.bindAll(c); err != nil {
		return err
	}
	if problems := b.memoryProblems(c); problems != nil {
		return notReady(problems)
	}
	return nil
}

// work appends the steps of a run: uploads, enqueueV3, and the downloads whose size is known.
// Large inputs are left out unless uploadAll is set, as it is when the caller captures a graph.
func (b *bindings) work(c *native.Call, steps []native.Step, stream native.Ptr, uploadAll bool) []native.Step {
	steps = b.uploadPacked(c, steps, stream)
	for _, s := range b.tensors {
		if s.Input && !s.packed() && (uploadAll || !b.uploadsInChunks(s)) {
			steps = b.move(c, steps, s, stream)
		}
		// A caller who gives both the same memory wants the update in place.
		if s.updatedBy != nil && s.size > 0 && b.target(s) != b.location(s) {
			size := uintptr(min(s.size, s.updatedBy.size))
			steps = append(steps, native.MemcpyAsync.Step(c, b.target(s), b.location(s), size, native.CopyDefault, stream))
		}
	}
	steps = append(steps, contextEnqueue.Step(c, b.context.Ptr, stream))
	for _, s := range b.tensors {
		if !s.Input && !s.dataDependent {
			steps = b.move(c, steps, s, stream)
		}
	}
	return steps
}

// move adds the upload or download of a tensor, if it needs one.
func (b *bindings) move(c *native.Call, steps []native.Step, s *tensorState, stream native.Ptr) []native.Step {
	if !s.staged || s.size == 0 || b.inPlace(s) {
		return steps
	}
	to, from := s.host.hostAddress(), s.device.handle.Ptr
	if s.Input {
		to, from = from, to
	}
	// The caller's buffer may itself be pinned memory, so CUDA is left to tell the direction.
	return append(steps, native.MemcpyAsync.Step(c, to, from, uintptr(s.size), native.CopyDefault, stream))
}

// enqueue queues a whole run without a graph, and does not wait.
func (b *bindings) enqueue(c *native.Call, on *native.Handle, uploadAll bool) error {
	stream := on.Ptr
	for _, s := range b.tensors {
		if s.dataDependent {
			if err := b.prepareDataDependent(c, s); err != nil {
				return err
			}
		}
	}
	b.setAuxStreams(c, stream)
	b.steps.spare = b.work(c, b.steps.spare[:0], stream, uploadAll)
	steps := b.steps.spare
	if !uploadAll {
		steps = b.afterUploads(c, steps, stream)
	}
	if err := c.RunOn(on, steps); err != nil {
		return err
	}
	b.steps.spare = b.steps.spare[:0]
	for _, s := range b.tensors {
		if s.dataDependent {
			if err := b.takeShape(c, s); err != nil {
				return err
			}
			b.steps.spare = b.move(c, b.steps.spare, s, stream)
		}
	}
	return c.Run(b.steps.spare)
}

// waiter is how Run learns that the GPU is done.
type waiter struct {
	// event is set to wait asleep.
	event *cuda.Event
	// flag is a word of mapped memory that the stream sets after its work. It is unset where that is not used.
	flag region
}

func (w *waiter) open(d cuda.Device, sleep, useFlag bool) (err error) {
	if sleep {
		w.event, err = d.NewEvent(&cuda.EventOptions{Sleep: true})
	} else if useFlag && native.CanRaiseFlag() {
		w.flag, err = ownRegion(d.AllocatePinned(4))
		clear(w.flag.host)
	}
	return err
}

// raise appends the step that sets the flag, if there is one. It follows a run's work, and is part of its graph.
func (w *waiter) raise(steps []native.Step, stream native.Ptr) []native.Step {
	if w.flag.memory == nil {
		return steps
	}
	return append(steps, native.RaiseFlag(stream, w.flag.handle.Ptr))
}

// wait adds the steps that wait for the work before them.
func (w *waiter) wait(c *native.Call, steps []native.Step, stream native.Ptr) []native.Step {
	switch {
	case w.event != nil:
		event := native.HandleOf(w.event).Ptr
		return append(steps, native.EventRecord.Step(c, event, stream), native.EventSynchronize.Step(c, event))
	case w.flag.memory != nil:
		return append(steps, native.AwaitFlag(c, stream, w.flag.hostAddress()))
	}
	return append(steps, native.StreamSynchronize.Step(c, stream))
}

func (w *waiter) close() error { return errors.Join(w.event.Close(), w.flag.release()) }

// Wait waits for the work of the last [Bindings.Enqueue]. Calls that need its results wait by themselves.
func (b *Bindings) Wait() error {
	return b.do("wait for a run", func(*native.Call) error { return b.waitEnqueued() })
}

// waitEnqueued waits for an Enqueue that is still pending.
func (b *bindings) waitEnqueued() error {
	stream := b.pending
	if stream == nil {
		return nil
	}
	b.pending = nil
	err := native.Synchronize(stream)
	clear(b.waiter.flag.host) // A run that was not waited for has raised it.
	b.ran = b.ran && err == nil
	return errors.Join(err, stream.Release())
}

// waitIdle waits until no work of the bindings is in flight.
func (b *bindings) waitIdle() error {
	err := b.waitEnqueued()
	if b.takeUploads() {
		err = errors.Join(err, native.Synchronize(b.stream))
	}
	return err
}

// takeUploads reports whether an upload may be in flight on the bindings' stream, and forgets it: the caller must wait for that stream.
func (b *bindings) takeUploads() (found bool) {
	for _, s := range b.tensors {
		found, s.uploading = found || s.uploading, false
	}
	return found
}
