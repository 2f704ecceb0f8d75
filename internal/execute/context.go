package execute

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// boundContext is an execution context with its bindings, set up for one set of shapes.
type boundContext struct {
	*trt.Bindings
	context *trt.ExecutionContext
	engine  *engine
	// capturesItself says that TensorRT-RTX may capture a graph of its own in any run.
	capturesItself bool

	key    shapeKey
	hasKey bool // the bindings have the shapes of key

	counted   trt.Stats     // what the engine's counters include of this context
	replayed  bool          // the last run replayed a graph
	converted tensor.Tensor // a tensor on its way from one type to another

	// onDevice has, during a run, the device tensors that the engine uses. Any other passes through viaHost.
	onDevice map[string]*cuda.Tensor
	viaHost  tensor.Tensor
}

func (b *boundContext) close() error { return errors.Join(b.Close(), b.context.Close()) }

// setShapes gives the bindings the shapes of a key.
func (b *boundContext) setShapes(key shapeKey) error {
	b.key, b.hasKey = append(b.key[:0], key...), false
	for i := range b.engine.inputs[0] {
		var shape []int64
		shape, _, key = b.engine.cut(key, i)
		if err := b.SetInputShape(b.engine.inputs[0][i].Name, shape...); err != nil {
			return err
		}
	}
	b.hasKey = true
	return nil
}

// runOn runs the engine on its inputs among in, and puts its outputs in out, reusing the tensors that are there.
// Every input is read before any output is written, so they may share memory. In the steady state it allocates nothing.
func (b *boundContext) runOn(ctx context.Context, in, out tensor.Map) error {
	if replayed, err := b.replay(ctx, in, out); replayed || err != nil {
		return err
	}
	e := b.engine
	defer clear(b.onDevice)
	inputs := e.inputs[b.Profile()]
	for i := range inputs {
		if err := b.takeInput(&inputs[i], in[inputs[i].Name]); err != nil {
			return err
		}
	}
	for i := range e.outputs {
		output := &e.outputs[i]
		if d := program.DeviceTensor(out[output.Name]); d != nil && e.givesDirectly(output) {
			b.onDevice[output.Name] = d
		}
	}
	if err := b.run(ctx); err != nil {
		return err
	}
	for i := range e.outputs {
		if err := b.giveOutput(&e.outputs[i], out); err != nil {
			return err
		}
	}
	return nil
}

func (b *boundContext) takeInput(input *trt.TensorBinding, t tensor.Tensor) (err error) {
	d := program.DeviceTensor(t)
	switch {
	case d == nil:
		return b.write(input.Info, t)
	case b.engine.bindsDirectly(input, d.DataType()):
		b.onDevice[input.Name] = d
		return nil
	}
	b.viaHost, err = download(input.Name, d, b.viaHost)
	if err != nil {
		return err
	}
	return b.write(input.Info, b.viaHost)
}

func (b *boundContext) giveOutput(output *trt.TensorBinding, out tensor.Map) (err error) {
	t := out[output.Name]
	d := program.DeviceTensor(t)
	switch {
	case d == nil:
		t, err = b.read(output.Info, t)
		if err == nil {
			out[output.Name] = t
		}
		return err
	case b.engine.givesDirectly(output):
		return nil
	}
	b.viaHost, err = b.read(output.Info, b.viaHost)
	if err != nil {
		return err
	}
	return program.CopyError(output.Name, d.Upload(b.viaHost))
}

// write fills an input, converting t from the declared type to the engine's.
func (b *boundContext) write(input tensor.Info, t tensor.Tensor) error {
	if t.DataType() != input.DataType && t.DataType() == b.engine.declared[input.Name] {
		b.converted = b.converted.Resize(input.DataType, t.Shape())
		if err := narrow(b.converted, t); err != nil {
			err = fmt.Errorf("%w: %q is %s in this engine: %w", trt.ErrInput, input.Name, input.DataType, err)
			if t.DataType() == tensor.TypeInt64 {
				return limitError{err}
			}
			return err
		}
		t = b.converted
	}
	return b.Write(input.Name, t)
}

// narrow is tensor.Convert, but a float64 that would become infinite is an error too.
func narrow(dst, src tensor.Tensor) error {
	if src.DataType() == tensor.TypeFloat64 {
		values, err := tensor.Data[float64](src)
		if err != nil {
			return err
		}
		for i, v := range values {
			if math.Abs(v) > math.MaxFloat32 && !math.IsInf(v, 0) {
				return fmt.Errorf("element %d is %g, which does not fit", i, v)
			}
		}
	}
	return tensor.Convert(dst, src)
}

// run runs the engine on the inputs as they are, and counts the run.
func (b *boundContext) run(ctx context.Context) error {
	if b.capturesItself {
		native.BeginForeignCapture()
		defer native.EndForeignCapture()
	}
	if err := b.RunWith(ctx, b.onDevice); err != nil {
		return err
	}
	now, err := b.Stats()
	if err != nil {
		return err
	}
	e := b.engine
	e.runs.Add(now.Runs - b.counted.Runs)
	e.captures.Add(now.Captures - b.counted.Captures)
	e.replays.Add(now.Replays - b.counted.Replays)
	if now.Uncaptured != b.counted.Uncaptured {
		e.uncaptured.Store(new(now.Uncaptured))
	}
	b.counted, b.replayed = now, now.Replays > b.counted.Replays
	return nil
}

// read returns an output in its declared type, in dst's memory if that is large enough.
func (b *boundContext) read(output tensor.Info, dst tensor.Tensor) (_ tensor.Tensor, err error) {
	declared := b.engine.declared[output.Name]
	if declared == output.DataType || declared == tensor.TypeUndefined {
		return b.ReadInto(output.Name, dst)
	}
	b.converted, err = b.ReadInto(output.Name, b.converted)
	if err != nil {
		return tensor.Tensor{}, err
	}
	dst = dst.Resize(declared, b.converted.Shape())
	if err := tensor.Convert(dst, b.converted); err != nil {
		return tensor.Tensor{}, fmt.Errorf("output %q as %s: %w", output.Name, declared, err)
	}
	return dst, nil
}
