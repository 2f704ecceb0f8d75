package execute

import (
	"context"

	"github.com/puretrt/puretrt/tensor"
)

// A small model's run takes the GPU about ten microseconds, so what Go does before and after it counts.
// This file has the short way for a run that differs from its context's last in nothing but the data.

// replay is [boundContext.runOn] for such a run. For any other it does nothing, and returns false.
func (b *boundContext) replay(ctx context.Context, in, out tensor.Map) (replayed bool, err error) {
	// After a replay on the long way, every capture has been counted.
	if !b.replayed || !b.engine.declaredTensors || ctx.Err() != nil {
		return false, nil
	}
	replayed, err = b.Replay(in, out)
	if replayed && err == nil {
		b.counted.Runs++
		b.counted.Replays++
		b.engine.runs.Add(1)
		b.engine.replays.Add(1)
	}
	return replayed, err
}

// replayFixed is [Executor.Run] for such a run of a program that is one engine of fixed shapes, on a lane that is free now.
// Inputs of the declared types that pass for those of the last run need no other check.
func (x *Executor) replayFixed(ctx context.Context, in, out tensor.Map) (replayed bool, err error) {
	if !x.fixed || len(in) != len(x.Inputs) {
		return false, nil
	}
	for i := range x.Inputs {
		if in[x.Inputs[i].Name].DataType() != x.Inputs[i].DataType {
			return false, nil
		}
	}
	l := x.lanes.tryGet()
	if l == nil {
		return false, nil
	}
	defer x.lanes.put(l)
	general := l.steps[0].general
	if l.call == nil || len(general) == 0 || general[0] == nil {
		return false, nil
	}
	c := l.call
	c.separate(out)
	// A replay takes no device tensor, and calls scanHost itself.
	c.state = nil
	c.unscanned, c.scanned = c.floatChecks(ctx), in
	c.scanDuring(general[0])
	replayed, err = general[0].replay(ctx, in, out)
	c.unscanned, c.scanned = nil, nil
	return replayed, err
}

// isFixedEngine reports whether the step is an engine that is never replaced, with so many inputs, all of fixed shapes.
func (s *step) isFixedEngine(inputs int) bool {
	e := s.engine.Load()
	return e != nil && s.varying == nil && !e.dynamic && len(e.inputs[0]) == inputs
}
