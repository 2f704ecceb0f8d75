package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// inPlace is the state of a call whose user fills the inputs, and reads the outputs, in the call's own memory.
type inPlace struct {
	prepared, ran bool
	warmUp        bool // see [WarmUp]
	// context is nil unless the tensors are the pinned memory of one engine's bindings.
	context *boundContext
	shapes  []tensor.Shape // by input
	filled  []bool
	memory  [][]byte   // what Input gave
	in, out tensor.Map // the tensors that are in Go memory
}

var errReleased = fmt.Errorf("the call has been released: %w", trt.ErrClosed)

// Prepare waits for a lane, and returns a call for inputs of these shapes. The caller must release it.
func (x *Executor) Prepare(ctx context.Context, shapes map[string]tensor.Shape) (c *Call, err error) {
	x = x.current()
	if !x.lanes.enter() {
		return nil, errClosed
	}
	err = x.checkShapes(shapes)
	if err == nil {
		c, err = x.newCall(ctx)
	}
	if err != nil {
		x.lanes.leave()
		return nil, err
	}
	if c.in == nil {
		c.inPlace = inPlace{shapes: make([]tensor.Shape, len(x.Inputs)), filled: make([]bool, len(x.Inputs)), in: tensor.Map{}, out: tensor.Map{}}
	}
	c.prepared, c.warmUp = true, ctx.Value(warmUpKey{}) != nil
	c.memory = slices.Grow(c.memory[:0], len(x.Inputs))[:len(x.Inputs)]
	for i := range x.Inputs {
		c.shapes[i], c.filled[i] = append(c.shapes[i][:0], shapes[x.Inputs[i].Name]...), false
	}
	if err := c.selectContext(shapes); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// selectContext sets c.context if the program is one engine whose context follows from the shapes alone.
func (c *Call) selectContext(shapes map[string]tensor.Shape) error {
	shapeOf := func(name string) tensor.Shape { return shapes[name] }
	if h := c.x.handover; h != nil {
		return h.checkShapes(shapeOf, nil)
	}
	if !c.x.oneStep {
		return nil
	}
	s := c.x.steps[0]
	e := s.engine.Load()
	if e == nil || e.hasShapeTensor || s.onFallback() {
		return nil
	}
	if err := s.checkEqualAxes(shapeOf); err != nil {
		return err
	}
	b, err := c.lane.selectContext(0, e, shapeOf, nil)
	if err == nil {
		c.context = b
	} else if s.varying != nil {
		return nil // Run takes the way that can widen the engine.
	}
	return err
}

func findBinding(tensors []trt.TensorBinding, name string) *trt.TensorBinding {
	for i := range tensors {
		if tensors[i].Name == name {
			return &tensors[i]
		}
	}
	return nil
}

// asDeclared reports whether a tensor lies in the engine's memory as the caller expects it: row-major, and in the declared type.
func (e *engine) asDeclared(t *trt.TensorBinding) bool {
	return t != nil && t.DataType == e.declared[t.Name] && t.Format == "LINEAR"
}

// Input returns the memory of an input, for the caller to fill.
func (c *Call) Input(name string) ([]byte, error) {
	if !c.prepared {
		return nil, errReleased
	}
	i := c.x.Inputs.Index(name)
	if i < 0 {
		return nil, fmt.Errorf("%w: there is no input named %q, only %s", trt.ErrInput, name, c.x.Inputs.Names())
	}
	c.filled[i] = true
	if b := c.context; b != nil && b.engine.asDeclared(findBinding(b.engine.inputs[b.Profile()], name)) {
		data, err := b.Host(name)
		c.memory[i] = data
		return data, err
	}
	t := c.in[name].Resize(c.x.Inputs[i].DataType, c.shapes[i])
	c.in[name], c.memory[i] = t, t.Bytes()
	return t.Bytes(), nil
}

// SendAhead is [trt.Bindings.SendAhead], for an input that is filled in pinned memory.
func (c *Call) SendAhead(name string, n int64) bool {
	return c.context != nil && c.context.SendAhead(name, n)
}

// Run runs the program on the inputs as they are now.
func (c *Call) Run(ctx context.Context) (err error) {
	if !c.prepared {
		return errReleased
	}
	if i := slices.Index(c.filled, false); i >= 0 {
		return fmt.Errorf("%w: input %q is missing: fill what Call.Input returns", trt.ErrInput, c.x.Inputs[i].Name)
	}
	if c.context != nil {
		err = c.runChecked(ctx)
	} else {
		err = c.dispatch(ctx, c.in, c.out)
	}
	c.ran = err == nil
	return err
}

func (c *Call) runInPlace(ctx context.Context) error {
	b := c.context
	inputs := b.engine.inputs[b.Profile()]
	for i := range inputs {
		if input := &inputs[i]; !b.engine.asDeclared(input) {
			if err := b.write(input.Info, c.in[input.Name]); err != nil {
				return err
			}
		}
	}
	return b.run(ctx)
}

// Output returns the memory and shape of an output of the last run.
func (c *Call) Output(name string) ([]byte, tensor.Shape, error) {
	switch {
	case !c.prepared:
		return nil, nil, errReleased
	case !c.x.Outputs.Has(name):
		return nil, nil, fmt.Errorf("%w: there is no output named %q, only %s", trt.ErrInput, name, c.x.Outputs.Names())
	case !c.ran:
		return nil, nil, fmt.Errorf("%w: output %q has no result yet: run first", trt.ErrNotReady, name)
	}
	if b := c.context; b != nil && !c.beyondLimits {
		output := findBinding(b.engine.outputs, name)
		if b.engine.asDeclared(output) && b.engine.linearOutputs {
			data, err := b.Host(name)
			shape, noShape := b.Shape(name)
			return data, shape, errors.Join(err, noShape)
		}
		t, err := b.read(output.Info, c.out[name])
		if err != nil {
			return nil, nil, err
		}
		c.out[name] = t
	}
	t := c.out[name]
	return t.Bytes(), t.Shape(), nil
}

// Input is [Call.Input] as elements of the input's type.
func Input[T tensor.Element](c *Call, name string) ([]T, error) {
	if !c.prepared {
		return nil, errReleased
	}
	if i := c.x.Inputs.Index(name); i >= 0 && c.x.Inputs[i].DataType != tensor.TypeOf[T]() {
		return nil, errWrongType[T](name, c.x.Inputs[i].DataType)
	}
	data, err := c.Input(name)
	return elements[T](data), err
}

// Output is [Call.Output] as elements of the output's type.
func Output[T tensor.Element](c *Call, name string) ([]T, tensor.Shape, error) {
	data, shape, err := c.Output(name)
	if err != nil {
		return nil, nil, err
	}
	// An output whose type the model leaves open is always read into Go memory.
	if actual := cmp.Or(c.x.Outputs[c.x.Outputs.Index(name)].DataType, c.out[name].DataType()); actual != tensor.TypeOf[T]() {
		return nil, nil, errWrongType[T](name, actual)
	}
	return elements[T](data), shape, nil
}

func errWrongType[T tensor.Element](name string, actual tensor.DataType) error {
	return fmt.Errorf("%w: %q is %s, not %s", trt.ErrInput, name, actual, tensor.TypeOf[T]())
}

// elements views memory as elements. Pinned memory and a tensor's are aligned for every type.
func elements[T tensor.Element](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(element)))
}

// Release ends the call, and gives its lane back.
func (c *Call) Release() {
	if c == nil || !c.prepared {
		return
	}
	x := c.x
	c.prepared, c.ran, c.warmUp, c.context = false, false, false, nil
	c.returnLane()
	x.lanes.leave()
}
