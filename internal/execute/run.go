package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Call is the state of one run. It stays with its lane between runs, so that its memory is reused.
type Call struct {
	x    *Executor
	lane *lane // nil while the run waits for a build

	// For a program of several steps: every tensor so far, the memory of each step's outputs, and
	// copies of the inputs that are outputs too.
	values      tensor.Map
	results     []tensor.Map
	passThrough tensor.Map
	extents     []extent

	state *State // that the run advances, or nil

	onDevice
	checking
	inPlace
}

// newCall waits for a lane, and returns the state that goes with it.
func (x *Executor) newCall(ctx context.Context) (*Call, error) {
	l, err := x.lanes.get(ctx)
	if err != nil {
		return nil, err
	}
	if l.call == nil {
		l.call = &Call{x: x, values: tensor.Map{}, passThrough: tensor.Map{}, onDevice: onDevice{mixed: tensor.Map{}}}
		for range x.steps {
			l.call.results = append(l.call.results, tensor.Map{})
			l.call.downloads = append(l.call.downloads, tensor.Map{})
		}
	}
	l.call.lane, l.call.state = l, nil
	return l.call, nil
}

// returnLane gives the lane back, with c for its next user.
func (c *Call) returnLane() {
	l := c.lane
	if l == nil {
		c.discard()
		return
	}
	c.lane = nil
	c.x.lanes.put(l)
}

// discard frees a call that no lane keeps any more. c may be nil.
func (c *Call) discard() {
	if err := c.closeTensors(); err != nil {
		c.x.options.Log.Warn("freeing a run's device tensors: %v", err)
	}
}

// yieldLane gives the lane back and keeps c, so that others can run during a build.
func (c *Call) yieldLane() {
	c.lane.call = nil
	c.returnLane()
}

// needLane waits for a lane, unless c has one.
func (c *Call) needLane(ctx context.Context) error {
	if c.lane != nil {
		return nil
	}
	l, err := c.x.lanes.get(ctx)
	if err == nil {
		l.call.discard()
		c.lane, l.call = l, c
	}
	return err
}

// extent is the memory of one of the caller's output tensors.
type extent struct {
	name       string
	start, end uintptr
}

// separate removes from out each tensor that shares memory with another, so that it gets its own.
func (c *Call) separate(out tensor.Map) {
	if len(c.x.Outputs) < 2 {
		return
	}
	c.extents = c.extents[:0]
	for i := range c.x.Outputs {
		name := c.x.Outputs[i].Name
		if data := out[name].Bytes(); unsafe.SliceData(data) != nil {
			start := uintptr(unsafe.Pointer(unsafe.SliceData(data)))
			c.extents = append(c.extents, extent{name, start, start + uintptr(max(len(data), 1))})
		}
	}
	slices.SortFunc(c.extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var end uintptr
	for _, e := range c.extents {
		if e.start < end {
			delete(out, e.name)
		} else {
			end = e.end
		}
	}
}

// runSteps runs every step on inputs that have been checked. It writes to out only once
// nothing reads in any more, so an output may share memory with an input.
func (c *Call) runSteps(ctx context.Context, in, out tensor.Map) error {
	x := c.x
	if x.oneStep {
		return c.runStep(ctx, x.steps[0], in, out)
	}
	defer clear(c.values)
	maps.Copy(c.values, in)
	c.noteDeviceInputs(in)
	for i, s := range x.steps {
		if err := c.placeOutputs(s, out); err != nil {
			return err
		}
		if err := c.runStep(ctx, s, c.values, c.results[i]); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		if err := c.checkFlags(s, c.results[i]); err != nil {
			return err
		}
		maps.Copy(c.values, c.results[i])
	}
	for _, name := range x.passThrough {
		if err := c.keepPassThrough(name, in[name]); err != nil {
			return err
		}
	}
	maps.Copy(c.values, c.passThrough)
	for i := range x.Outputs {
		name := x.Outputs[i].Name
		t, ok := c.values[name]
		if !ok {
			return fmt.Errorf("no partition gave the output %q", name)
		}
		if err := c.store(out, name, t); err != nil {
			return err
		}
	}
	return x.checkCaptured()
}

// copyToHost copies t, which may be on the GPU, to Go memory in out[name].
func copyToHost(out tensor.Map, name string, t tensor.Tensor) (err error) {
	switch d := program.DeviceTensor(t); {
	case d != nil:
		out[name], err = d.DownloadInto(out[name])
	case t.DataType() == tensor.TypeString:
		out[name] = tensor.FromBytes(tensor.TypeString, slices.Clone(t.Bytes()), t.Shape()...)
	default:
		to := out[name].Resize(t.DataType(), t.Shape())
		copy(to.Bytes(), t.Bytes())
		out[name] = to
	}
	return err
}

func (c *Call) runStep(ctx context.Context, s *step, in, out tensor.Map) error {
	shapeOf := func(name string) tensor.Shape { return in[name].Shape() }
	for {
		if err := c.needLane(ctx); err != nil {
			return err
		}
		if s.onFallback() || c.beyondLimits {
			if err := c.scanHost(); err != nil {
				return err
			}
			c.trace(ctx, s)
			return c.runOnFallback(ctx, s, in, out)
		}
		readable, err := c.hostInputs(s, in, false)
		if err != nil {
			return err
		}
		if err := cmp.Or(s.checkEqualAxes(shapeOf), s.checkLimits(readable)); err != nil {
			return err
		}
		var refusal error
		e := s.engine.Load()
		if e != nil {
			b, err := c.lane.selectContext(s.index, e, shapeOf, readable)
			switch {
			case err == nil:
				c.scanDuring(b)
				return b.runOn(ctx, readable, out)
			case s.engine.Load() != e:
				continue // It has just been replaced, and closed.
			case s.varying == nil || !errors.Is(err, trt.ErrInput):
				return err
			}
			refusal = err
		}
		if err := c.scanHost(); err != nil {
			return err
		}
		shapes, err := s.shapesOf(readable)
		switch {
		case err != nil:
			return err
		case e != nil && shapes.Within(e.widened):
			return refusal // A wider engine would refuse them too.
		case c.x.widensInBackground(ctx, s):
			return c.runWhileWidening(ctx, s, shapes, in, out)
		}
		c.yieldLane()
		if err := c.x.widen(ctx, s, e, shapes); err != nil {
			return c.runAfterFailedBuild(ctx, s, in, out, err)
		}
	}
}

// runAfterFailedBuild runs on the fallback, if that is on, a step whose engine could not be built for in.
func (c *Call) runAfterFailedBuild(ctx context.Context, s *step, in, out tensor.Map, failure error) error {
	x := c.x
	if !program.IsBuildError(failure) || !x.options.Fallback {
		return x.suggestFallback(failure)
	}
	if err := c.needLane(ctx); err != nil {
		return err
	}
	err := s.openFallback(ctx)
	if err == nil {
		TraceFallback(ctx)
		err = c.runOnFallback(ctx, s, in, out)
	}
	switch {
	case err != nil:
		// Most likely the inputs are wrong, which must not cost later runs the GPU.
		return fmt.Errorf("%w; the fallback failed too: %w", failure, err)
	case s.engine.Load() == nil:
		x.moveToFallback(x.buildContext, s, failure)
		return x.changed()
	}
	s.fallbackRuns.Add(1)
	x.options.Log.Warn("%s runs %s, on ONNX Runtime, for the shapes that TensorRT fails to build", s.Name, x.options.ORT.Place())
	return nil
}

// checkCaptured fails if graphs are required of several engines, and none of them can be captured.
func (x *Executor) checkCaptured() error {
	o := &x.options
	if o.Graphs != trt.GraphsRequired || o.Runtime == nil || o.Runtime.Library().Has(abi.FeatureOwnGraphs) {
		return nil
	}
	var reasons []string
	for _, s := range x.steps {
		if e := s.engine.Load(); e != nil {
			reason := e.whyUncaptured()
			if reason == "" {
				return nil
			}
			reasons = append(reasons, reason)
		}
	}
	return fmt.Errorf("trt_cuda_graph_enable is on, and no engine can be captured (%s): leave the option out", strings.Join(reasons, "; "))
}
