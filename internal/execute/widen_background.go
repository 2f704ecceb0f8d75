package execute

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// Under a [Handover], a run whose shapes have no engine does not wait for one. It takes the step's
// fallback, which stays open for that, and queues its shapes for a build in the background.

// maxQueuedShapes bounds a step's queue. The oldest shapes give way.
const maxQueuedShapes = 64

// buildQueue has the shapes that a step's engine is still to be widened for.
type buildQueue struct {
	mu      sync.Mutex
	shapes  []program.Shapes
	working bool
	// failed has the text of the shapes whose builds have failed, which are not tried again.
	failed map[string]bool
}

// widens reports whether some step's profiles follow the shapes of runs.
func (x *Executor) widens() bool {
	return slices.ContainsFunc(x.steps, func(s *step) bool { return s.varying != nil })
}

// openStandby opens the fallback of a step that widens, so that no run waits for that either.
func (x *Executor) openStandby(ctx context.Context, s *step) error {
	if x.options.Handover == nil {
		return nil
	}
	if err := s.openFallback(ctx); err != nil && ctx.Err() == nil {
		x.options.Log.Warn("runs will wait while an engine is widened: %v", err)
	}
	return ctx.Err()
}

// widensInBackground reports whether a run need not wait for the step's next engine. A warm-up does wait.
func (x *Executor) widensInBackground(ctx context.Context, s *step) bool {
	return x.options.Handover != nil && s.fallback.Load() != nil && ctx.Value(warmUpKey{}) == nil
}

// runWhileWidening runs a step on the fallback and, if that takes the inputs, queues a build for their shapes.
func (c *Call) runWhileWidening(ctx context.Context, s *step, shapes program.Shapes, in, out tensor.Map) error {
	TraceFallback(ctx)
	if err := c.runOnFallback(ctx, s, in, out); err != nil {
		return err
	}
	s.interimRuns.Add(1)
	if s.queue.add(shapes) {
		x := c.x
		x.goBuild(func() { x.buildQueued(s) })
	}
	return nil
}

// goBuild runs build in a goroutine that Close waits for, and that the handover counts.
func (x *Executor) goBuild(build func()) {
	h := x.options.Handover
	if h == nil {
		x.builds.Go(build)
		return
	}
	h.beginBuild()
	x.builds.Go(func() {
		defer h.endBuild()
		build()
	})
}

// buildQueued widens the step's engine until its queue is empty.
func (x *Executor) buildQueued(s *step) {
	for shapes := s.queue.next(); shapes != nil; shapes = s.queue.next() {
		s.building <- struct{}{}
		old := s.engine.Load()
		var err error
		if x.buildContext.Err() == nil && (old == nil || !shapes.Within(old.widened)) {
			err = x.rebuild(s, old, shapes)
		}
		s.building.Release()
		if err == nil {
			continue
		}
		s.queue.fail(shapes)
		if old != nil || !program.IsBuildError(err) {
			x.options.Handover.fail("some shapes of "+s.Name, err)
			continue
		}
		x.moveToFallback(x.buildContext, s, err)
		if err := x.changed(); err != nil {
			x.options.Log.Warn("%v", err)
		}
	}
}

// add queues shapes, and reports whether the caller must start working through the queue.
func (q *buildQueue) add(shapes program.Shapes) (start bool) {
	text := shapes.String()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failed[text] || slices.ContainsFunc(q.shapes, shapes.Equal) {
		return false
	}
	q.shapes = append(q.shapes[max(0, len(q.shapes)+1-maxQueuedShapes):], shapes)
	start, q.working = !q.working, true
	return start
}

// next takes the largest shapes, whose engine is likely to serve the others too. It returns nil, and ends the work, if there are none.
func (q *buildQueue) next() program.Shapes {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.shapes = slices.DeleteFunc(q.shapes, func(shapes program.Shapes) bool { return q.failed[shapes.String()] })
	if len(q.shapes) == 0 {
		q.working = false
		return nil
	}
	largest := slices.MaxFunc(q.shapes, func(a, b program.Shapes) int { return cmp.Compare(a.Sum(), b.Sum()) })
	q.shapes = slices.DeleteFunc(q.shapes, largest.Equal)
	return largest
}

func (q *buildQueue) fail(shapes program.Shapes) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failed == nil || len(q.failed) >= maxFailedShapes {
		q.failed = map[string]bool{}
	}
	q.failed[shapes.String()] = true
}

// prepareContexts makes each lane's general contexts for an engine that is about to take a step over, so that no run waits for them.
// They are held by a stand-in for the lane, since that may be running. A context that cannot be made is left to the run that needs it.
func (x *Executor) prepareContexts(s *step, e *engine) {
	// The first lane is made after the first engines, and a shared block of scratch memory cannot grow beside a run.
	if x.options.Handover == nil || x.lanes == nil || x.options.ShareMemory || !x.sharesProfiles(s) {
		return
	}
	for _, l := range x.lanes.snapshot() {
		if l.lateStream {
			continue
		}
		standIn := &lane{options: l.options, background: l.background, graphs: l.graphs, stream: l.stream, steps: make([]contexts, len(x.steps))}
		cs := standIn.use(s.index, e)
		for profile := range cs.general {
			_, _ = standIn.general(cs, profile)
		}
		e.prepared.Store(l, standIn)
	}
}

// adopt gives the lane the contexts that were prepared for it, if there are any, and frees its old ones in the background.
func (l *lane) adopt(step int, e *engine) bool {
	if e == nil {
		return false
	}
	prepared, ok := e.prepared.LoadAndDelete(l)
	if !ok {
		return false
	}
	standIn, old := prepared.(*lane), l.steps[step]
	l.steps[step] = standIn.steps[step]
	l.scratchBytes.Add(standIn.scratchBytes.Load())
	l.background.jobs.Go(func() {
		if err := l.free(&old); err != nil {
			l.options.Log.Warn("freeing an old engine: %v", err)
		}
	})
	return true
}

// closePrepared frees the contexts that no lane has adopted. Their streams are the lanes' own, and stay.
func (e *engine) closePrepared() (err error) {
	for l := range e.prepared.Range {
		if standIn, ok := e.prepared.LoadAndDelete(l); ok {
			err = errors.Join(err, standIn.(*lane).freeAll())
		}
	}
	return err
}
