package plugin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var getDevice = native.DeclareCUDA("cudaGetDevice")

// runner is what an instance keeps between runs, so that one at the same shapes allocates nothing.
type runner struct {
	inputs  int
	call    Call
	stream  *native.Handle
	tensors []runTensor // the inputs, and then the outputs
	checked bool        // the plugin agrees with the tensors' types and shapes
}

type runTensor struct {
	desc   native.TensorDesc
	size   int64
	memory *native.Handle
}

// enqueue serves both interfaces, whose arguments are the inputs' and outputs' descriptions, their addresses, a workspace and a stream.
func (p *instance) enqueue(a native.Args) uintptr {
	p.mu.Lock()
	defer p.mu.Unlock()
	refused, err := p.run(a)
	switch {
	case err == nil:
	case a.Building(p.lib):
		p.lib.Scope.Logger().Warn("puretrt: a plugin failed on the data of a build", "plugin", p.name, "error", err)
	default:
		p.fail(a, err)
		// A refused capture has queued nothing, and TensorRT finishes it cleanly only if it is told of no failure.
		return native.Bool(!refused)
	}
	return 0
}

// run calls the plugin, unless that would capture one which works on the host.
func (p *instance) run(a native.Args) (refused bool, err error) {
	defer recoverAs(&err)
	r, stream := &p.runner, a.Word(5)
	if err := r.open(p.definition); err != nil {
		return false, err
	}
	if !p.Capturable {
		capturing := false
		err := r.stream.Scope.Do("ask whether the stream is being captured", func(c *native.Call) { capturing = native.Capturing(c, stream) })
		switch {
		case err != nil:
			return false, err
		case capturing:
			return true, errors.New("it cannot be captured into a CUDA graph, since it is not registered as Capturable")
		}
	}
	for i := range r.tensors {
		descs, index := a.Word(0), i
		if i >= r.inputs {
			descs, index = a.Word(1), i-r.inputs
		}
		if desc := p.lib.TensorDesc(descs, index, false); desc != r.tensors[i].desc {
			r.tensors[i].desc, r.checked = desc, false
		}
	}
	if !r.checked {
		if err := p.check(); err != nil {
			return false, err
		}
		r.checked = true
	}

	defer r.reclaim()
	r.stream.Lend(stream, 0)
	for i, t := range r.tensors {
		if i < r.inputs {
			t.memory.Lend(native.Word(a.Word(2), i), t.size)
		} else {
			t.memory.Lend(native.Word(a.Word(3), i-r.inputs), t.size)
		}
	}
	err = p.plugin.Enqueue(&r.call)
	// Memory that the plugin has used on the stream and closed is freed only by a wait, and nothing else waits for this Stream.
	if !p.Capturable && r.stream.HoldsClosed() {
		err = errors.Join(err, native.Synchronize(r.stream))
	}
	return false, err
}

// open makes the Call before the first run, on the GPU that TensorRT has selected.
func (r *runner) open(d *definition) error {
	switch {
	case r.stream != nil:
		return nil
	case r.inputs == 0:
		return errors.New("TensorRT has not said how many inputs it has")
	}
	c := (&native.Scope{Device: native.NoDevice}).Begin("find the GPU")
	defer c.End()
	getDevice.Call(c, c.Result())
	scope, err := native.DeviceScope(int(int32(c.Written())))
	if err := errors.Join(c.Err(), err); err != nil {
		return err
	}
	r.call.capturable = d.Capturable
	r.call.lendTo(scope, r.inputs, d.Outputs)
	r.stream = native.HandleOf(r.call.Stream)
	for _, t := range slices.Concat(r.call.Inputs, r.call.Outputs) {
		r.tensors = append(r.tensors, runTensor{memory: native.HandleOf(t.Memory)})
	}
	return nil
}

func (r *runner) reclaim() {
	r.stream.Reclaim()
	for _, t := range r.tensors {
		t.memory.Reclaim()
	}
}

func (r *runner) close() (err error) {
	for _, k := range r.call.kernels {
		err = errors.Join(err, k.module.Close())
	}
	for _, t := range r.tensors {
		err = errors.Join(err, t.memory.Release())
	}
	return errors.Join(err, r.stream.Release())
}

// check describes the tensors to the Call, and makes sure that the outputs are those that the plugin
// asks for. They are not if it has changed since the plan was built, and it would write out of bounds.
func (p *instance) check() error {
	r := &p.runner
	c := p.lib.Scope.Begin("describe the tensors")
	defer c.End()
	var shapes []Shape
	var types []tensor.DataType
	for i := range r.tensors {
		t := &r.tensors[i]
		dataType, shape := c.DataType(t.desc.Type), tensor.Shape(slices.Clone(t.desc.Dims.Shape()))
		size, err := tensor.ByteSize(dataType, shape)
		if err != nil {
			return errors.Join(c.Err(), err)
		}
		t.size = size
		if i >= r.inputs {
			r.call.Outputs[i-r.inputs].DataType, r.call.Outputs[i-r.inputs].Shape = dataType, shape
			continue
		}
		r.call.Inputs[i].DataType, r.call.Inputs[i].Shape = dataType, shape
		shapes, types = append(shapes, sizes(shape)), append(types, dataType)
	}
	shapes, err := p.outputShapes(p.plugin, shapes)
	if err != nil {
		return err
	}
	types, err = p.outputTypes(p.plugin, types)
	if err != nil {
		return err
	}
	for i, out := range r.call.Outputs {
		if out.DataType != types[i] || !slices.Equal(sizes(out.Shape), shapes[i]) {
			return fmt.Errorf("it gives %v%v as output %d, and the plan has %v%v: build the plan again, and give a changed plugin a new Options.Version",
				types[i], shapes[i], i, out.DataType, out.Shape)
		}
	}
	return nil
}

func sizes(shape tensor.Shape) Shape {
	dims := make(Shape, len(shape))
	for i, n := range shape {
		dims[i] = Size(n)
	}
	return dims
}
