package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/runner"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Call is a run whose inputs are filled, and whose outputs are read, in place. It
// serves one goroutine at a time, and takes one of [Options.Concurrency] until it is released.
//
// Its bytes are row-major, in the types that the model declares. They are the pinned
// memory that the GPU uses if the model is one engine, which is built already, has no
// shape tensor among its inputs and keeps that tensor's type and layout.
// Otherwise they are Go memory. In the steady state of one engine nothing allocates.
type Call struct {
	s    *Session
	lane *lane
	// For a model of several steps: every value so far, and by step the memory of its outputs.
	values  tensor.Map
	results []tensor.Map

	// The rest is for Prepare.
	held, ran bool
	engine    *engine
	context   *runner.Context // nil unless tensors are used in place
	shapes    []tensor.Shape  // by input
	filled    []bool
	in, out   tensor.Map // the tensors that are in Go memory
}

func init() { runner.ContextOf = func(call any) *runner.Context { return call.(*Call).context } }

// Prepare waits for its turn, and returns a call for inputs of these shapes. The caller
// must release it. Errors are those of [Session.Run], though some come only from [Call.Run].
func (s *Session) Prepare(ctx context.Context, shapes map[string]tensor.Shape) (c *Call, err error) {
	if !s.lanes.Enter() {
		return nil, errClosed
	}
	if err = s.checkShapes(shapes); err == nil {
		c, err = s.call(ctx)
	}
	if err != nil {
		s.lanes.Leave()
		return nil, err
	}
	if c.held = true; c.shapes == nil {
		c.shapes, c.filled = make([]tensor.Shape, len(s.inputs)), make([]bool, len(s.inputs))
	}
	for i := range s.inputs {
		c.shapes[i], c.filled[i] = append(c.shapes[i][:0], shapes[s.inputs[i].Name]...), false
	}
	if err := c.selectContext(shapes); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

func (c *Call) selectContext(shapes map[string]tensor.Shape) error {
	if !c.s.direct {
		return nil
	}
	st := c.s.steps[0]
	e := st.engine.Load()
	if e == nil || !e.inPlace || st.onCPU() {
		return nil
	}
	if err := st.checkEqual(func(name string) tensor.Shape { return shapes[name] }); err != nil {
		return err
	}
	c.lane.use(st, e)
	x, err := c.lane.SelectShapes(e.Engine, shapes)
	switch {
	case err == nil:
		c.engine, c.context = e, x
	case !st.widens:
		return err
	}
	// Otherwise Run takes the way that can build.
	return nil
}

// binding returns what the engine says of a tensor, or nil.
func binding(tensors []trt.TensorBinding, name string) *trt.TensorBinding {
	for i := range tensors {
		if tensors[i].Name == name {
			return &tensors[i]
		}
	}
	return nil
}

// asDeclared reports whether a tensor lies in the engine's memory as a caller expects it.
func asDeclared(t *trt.TensorBinding, declared tensor.DataType) bool {
	return t != nil && t.DataType == declared && t.Format == "LINEAR"
}

var errReleased = fmt.Errorf("the call has been released: %w", trt.ErrClosed)

// Input returns the memory of an input, which the caller must fill whole: it holds what an earlier
// run left. It is valid until Release. Every input must be asked for before Run.
func (c *Call) Input(name string) ([]byte, error) {
	if !c.held {
		return nil, errReleased
	}
	i := indexOf(c.s.inputs, name)
	if i < 0 {
		return nil, fmt.Errorf("%w: there is no input named %q, only %s", trt.ErrInput, name, quoteNames(c.s.inputs))
	}
	declared := c.s.inputs[i].DataType
	c.filled[i] = true
	if c.context != nil && asDeclared(binding(c.engine.Ranges[c.context.Profile()], name), declared) {
		return c.context.Host(name)
	}
	t := c.in[name].Resize(declared, c.shapes[i])
	c.in[name] = t
	return slices.Clip(t.Bytes()), nil
}

// Run runs the model on the inputs as they are now. It can be repeated.
func (c *Call) Run(ctx context.Context) (err error) {
	if !c.held {
		return errReleased
	}
	if i := slices.Index(c.filled, false); i >= 0 {
		return fmt.Errorf("%w: input %q is missing: fill what Call.Input returns", trt.ErrInput, c.s.inputs[i].Name)
	}
	if c.context != nil {
		err = c.runInPlace(ctx)
	} else {
		err = c.run(ctx, c.in, c.out)
	}
	c.ran = err == nil
	return err
}

func (c *Call) runInPlace(ctx context.Context) error {
	inputs := c.engine.Ranges[c.context.Profile()]
	for i := range inputs {
		if in := &inputs[i]; !asDeclared(in, c.s.inputs[indexOf(c.s.inputs, in.Name)].DataType) {
			if err := c.context.Put(in.Info, c.in[in.Name]); err != nil {
				return err
			}
		}
	}
	return c.context.Run(ctx)
}

// Output returns the memory and shape of an output of the last run, which are valid until the next, or Release.
func (c *Call) Output(name string) ([]byte, tensor.Shape, error) {
	if !c.held {
		return nil, nil, errReleased
	}
	i := indexOf(c.s.outputs, name)
	switch {
	case i < 0:
		return nil, nil, fmt.Errorf("%w: there is no output named %q, only %s", trt.ErrInput, name, quoteNames(c.s.outputs))
	case !c.ran:
		return nil, nil, fmt.Errorf("%w: output %q has no result yet: run first", trt.ErrNotReady, name)
	case c.context != nil:
		out := binding(c.engine.Results, name)
		if asDeclared(out, c.s.outputs[i].DataType) && c.engine.LinearResults {
			data, err := c.context.Host(name)
			shape, noShape := c.context.Shape(name)
			return data, shape, errors.Join(err, noShape)
		}
		t, err := c.context.Take(out.Info, c.out[name])
		if err != nil {
			return nil, nil, err
		}
		c.out[name] = t
	}
	t := c.out[name]
	return slices.Clip(t.Bytes()), t.Shape(), nil
}

// Release ends the call. Neither it nor its memory may be used afterwards, not
// even to release it again, since by then it can be another goroutine's.
func (c *Call) Release() {
	if c == nil || !c.held {
		return
	}
	s := c.s
	c.held, c.ran, c.engine, c.context = false, false, nil, nil
	c.giveLane()
	s.lanes.Leave()
}
