package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/runner"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// lane is what one run at a time needs: a stream, contexts and scratch memory.
type lane struct {
	*runner.Lane
	engines []*engine // by step, the one that the lane has contexts for
	call    *Call     // nil while that is away, waiting for a build
}

func (s *Session) newLane() *lane {
	o := &s.options
	options := runner.Options{Stream: o.Stream, Sleep: o.Sleep, MaxShapes: o.MaxGraphs, ShareMemory: o.Partition.ShareMemory}
	// Of several engines, it is enough that one can be captured.
	if options.Context.Graphs = o.Graphs; o.Graphs == trt.GraphsRequired && s.engineSteps() > 1 {
		options.Context.Graphs = trt.GraphsAuto
	}
	return &lane{Lane: runner.NewLane(o.Device, options), engines: make([]*engine, len(s.steps))}
}

// use lets go of the step's previous engine, if e is another.
func (l *lane) use(st *step, e *engine) {
	old := l.engines[st.index]
	if old == e {
		return
	}
	if l.engines[st.index] = e; old != nil {
		if err := l.Forget(old.Engine); err != nil {
			st.p.warn("freeing an old engine: %v", err)
		}
	}
}

// call waits for a lane, and returns the state that goes with it.
func (s *Session) call(ctx context.Context) (*Call, error) {
	l, err := s.lanes.Get(ctx)
	if err != nil {
		return nil, err
	}
	if l.call == nil {
		l.call = &Call{s: s, values: tensor.Map{}, results: make([]tensor.Map, len(s.steps)), in: tensor.Map{}, out: tensor.Map{}}
	}
	l.call.lane = l
	return l.call, nil
}

// giveLane gives the lane back, with c for its next user.
func (c *Call) giveLane() {
	if l := c.lane; l != nil {
		c.lane = nil
		c.s.lanes.Put(l)
	}
}

// leaveLane gives the lane back and keeps c, so that others can run during a build.
func (c *Call) leaveLane() {
	c.lane.call = nil
	c.giveLane()
}

// needLane waits for a lane, unless c has one.
func (c *Call) needLane(ctx context.Context) (err error) {
	if c.lane == nil {
		if c.lane, err = c.s.lanes.Get(ctx); err == nil {
			c.lane.call = c
		}
	}
	return err
}

// run runs every step on checked inputs.
func (c *Call) run(ctx context.Context, in, out tensor.Map) error {
	s := c.s
	if s.direct {
		return c.runStep(ctx, s.steps[0], in, out)
	}
	defer clear(c.values)
	maps.Copy(c.values, in)
	for i, st := range s.steps {
		if c.results[i] == nil {
			c.results[i] = tensor.Map{}
		}
		if err := c.runStep(ctx, st, c.values, c.results[i]); err != nil {
			return fmt.Errorf("%s: %w", st, err)
		}
		maps.Copy(c.values, c.results[i])
	}
	for i := range s.outputs {
		name := s.outputs[i].Name
		t, ok := c.values[name]
		if !ok {
			return fmt.Errorf("no partition gave the output %q", name)
		}
		copyInto(out, name, t)
	}
	return s.checkCaptured()
}

func copyInto(out tensor.Map, name string, t tensor.Tensor) {
	to := out[name].Resize(t.DataType(), t.Shape())
	copy(to.Bytes(), t.Bytes())
	out[name] = to
}

func (c *Call) runStep(ctx context.Context, st *step, in, out tensor.Map) error {
	for {
		if err := c.needLane(ctx); err != nil {
			return err
		}
		if st.onCPU() {
			return st.runFallback(ctx, in, out)
		}
		if err := st.checkEqual(func(name string) tensor.Shape { return in[name].Shape() }); err != nil {
			return err
		}
		if st.limits != nil {
			if err := st.checkLimits(in); err != nil {
				return err
			}
		}
		var err error
		e := st.engine.Load()
		if e != nil {
			c.lane.use(st, e)
			var x *runner.Context
			switch x, err = c.lane.Select(e.Engine, in); {
			case err == nil:
				return x.Exchange(ctx, in, out)
			case st.engine.Load() != e:
				continue // it was closed under us
			case !st.widens || !errors.Is(err, trt.ErrInput):
				return err
			}
		}
		c.leaveLane()
		if err := c.s.widen(ctx, st, e, in, err); err != nil {
			return c.standIn(ctx, st, in, out, err)
		}
	}
}

// standIn runs on the fallback, if that is on, a step that failed to build for in.
func (c *Call) standIn(ctx context.Context, st *step, in, out tensor.Map, failure error) error {
	if _, ok := errors.AsType[*buildError](failure); !ok || !c.s.options.Fallback {
		return c.s.suggestFallback(failure)
	}
	if err := c.needLane(ctx); err != nil {
		return err
	}
	err := st.openFallback(ctx)
	if err == nil {
		err = st.runFallback(ctx, in, out)
	}
	switch {
	case err != nil:
		// Most likely the inputs are wrong, which must not cost later runs the GPU.
		return fmt.Errorf("%w; the fallback failed too: %w", failure, err)
	case st.engine.Load() == nil:
		st.demote(failure)
		return c.s.dumpContext()
	}
	st.update(func(r *Partition) { r.FallbackRuns++ })
	c.s.warn("%s runs on the CPU, on ONNX Runtime, for the shapes that TensorRT fails to build", st)
	return nil
}

func (st *step) runFallback(ctx context.Context, in, out tensor.Map) error {
	results, err := st.fallback.Load().Run(ctx, in)
	if err != nil {
		return err
	}
	for name, t := range results {
		if _, reuse := out[name]; reuse {
			copyInto(out, name, t)
		} else {
			out[name] = t
		}
	}
	return nil
}

// checkCaptured fails if graphs are required of several engines, and none can give one.
func (s *Session) checkCaptured() error {
	if s.options.Graphs != trt.GraphsRequired || s.lib == nil || s.lib.Has(abi.FeatureOwnGraphs) {
		return nil
	}
	var reasons []string
	for _, st := range s.steps {
		if e := st.engine.Load(); e != nil {
			reason := e.Stats().Uncaptured
			if reason == "" {
				return nil
			}
			reasons = append(reasons, reason)
		}
	}
	return fmt.Errorf("trt_cuda_graph_enable is on, and no engine can be captured (%s): leave the option out", strings.Join(reasons, "; "))
}
