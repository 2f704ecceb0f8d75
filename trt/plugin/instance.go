package plugin

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// instance is one value of a plugin, with the C++ objects that stand for it. TensorRT clones it for each
// network, engine and execution context. Its methods are what IPluginV2DynamicExt and IPluginV3 have in common.
type instance struct {
	*definition
	lib     *native.Library
	fields  []field
	objects []*native.Object
	pinner  runtime.Pinner

	mu     sync.Mutex
	plugin Plugin
	runner runner
}

// newInstance returns the address of a new plugin object, or 0 after failing TensorRT's caller. inputs is their number, if that is known.
func (d *definition) newInstance(a native.Args, lib *native.Library, fields []field, inputs int) native.Ptr {
	p := &instance{definition: d, lib: lib, fields: fields}
	p.runner.inputs = inputs
	var err error
	p.plugin, err = d.configure(fields)
	if err != nil {
		p.fail(a, err)
		return 0
	}
	implement := p.implementV3
	if !hasV3(lib) {
		implement = p.implementV2
	}
	if err := implement(); err != nil {
		p.fail(a, err)
		return p.destroy(a)
	}
	if !d.Capturable {
		a.ForbidCapture("the plugin " + d.name + " works on the host")
	}
	return p.objects[0].Ptr()
}

// implement adds a C++ object.
func (p *instance) implement(class string, methods native.Methods) error {
	object, err := p.lib.NewObject(class, methods)
	p.objects = append(p.objects, object)
	return err
}

func (p *instance) clone(a native.Args) uintptr {
	p.mu.Lock()
	inputs := p.runner.inputs
	p.mu.Unlock()
	return p.newInstance(a, p.lib, p.fields, inputs)
}

func (p *instance) destroy(native.Args) uintptr {
	if err := errors.Join(p.runner.close(), closePlugin(p.plugin)); err != nil {
		p.lib.Scope.Logger().Warn("puretrt: a plugin failed to close", "plugin", p.name, "error", err)
	}
	for _, object := range p.objects {
		p.lib.Free(object)
	}
	p.pinner.Unpin()
	return 0
}

func closePlugin(p Plugin) (err error) {
	defer recoverAs(&err)
	if closer, ok := p.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// recoverAs, when deferred, turns a panic into an error.
func recoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
	}
}

// fail makes the operation that TensorRT was called for fail with err.
func (p *instance) fail(a native.Args, err error) {
	a.Abort(fmt.Errorf("plugin %s: %w", p.name, err))
}

// expressShapes returns the DimsExprs of each output for an array of those of the inputs.
func (p *instance) expressShapes(inputs native.Ptr, count int, builder native.Ptr) (outputs []native.Dims, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := &exprBuilder{p.lib.Scope.Begin("compute the shapes"), builder}
	defer func() {
		b.c.End()
		b.c = nil
	}()
	defer recoverAs(&err)
	var shapes []Shape
	for _, exprs := range native.Slice[native.Dims](inputs, count) {
		shapes = append(shapes, b.shape(exprs))
	}
	shapes, err = p.outputShapes(p.plugin, shapes)
	if err != nil {
		return nil, err
	}
	for _, shape := range shapes {
		outputs = append(outputs, b.exprs(shape))
	}
	return outputs, b.c.Err()
}

// translateTypes is outputTypes in the library's numbers. The caller holds the lock.
func (p *instance) translateTypes(inputs []int32) (outputs []int32, err error) {
	if len(inputs) == 0 {
		return nil, errors.New("it needs at least one input")
	}
	c := p.lib.Scope.Begin("compute the types")
	defer c.End()
	var types []tensor.DataType
	for _, t := range inputs {
		types = append(types, c.DataType(t))
	}
	types, err = p.outputTypes(p.plugin, types)
	if err != nil {
		return nil, err
	}
	for _, t := range types {
		outputs = append(outputs, c.DataTypeValue(t))
	}
	return outputs, c.Err()
}

// declareTypes answers for the types that the network states. A refusal is not yet a failure,
// because a weakly typed network may go on to offer others.
func (p *instance) declareTypes(a native.Args, inputs []int32) []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runner.inputs = len(inputs)
	outputs, err := p.translateTypes(inputs)
	if err == nil {
		return outputs
	}
	a.SetCause(nil, fmt.Errorf("plugin %s: %w", p.name, err))
	outputs = make([]int32, p.Outputs)
	for i := range outputs {
		copy(outputs[i:], inputs[:min(1, len(inputs))])
	}
	return outputs
}

// supports is supportsFormatCombination, which is asked about each input and then each output, given those before it.
func (p *instance) supports(a native.Args, dynamic bool) uintptr {
	position, array, inputs := int(int32(a.Word(0))), a.Word(1), int(int32(a.Word(2)))
	desc := p.lib.TensorDesc(array, position, dynamic)
	linear, _ := p.lib.Table.Enum("TensorFormat", "kLINEAR")
	if desc.Format != int32(linear) || position < inputs-1 {
		return native.Bool(desc.Format == int32(linear))
	}
	types := make([]int32, inputs)
	for i := range types {
		types[i] = p.lib.TensorDesc(array, i, dynamic).Type
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	outputs, err := p.translateTypes(types)
	return native.Bool(err == nil && (position < inputs || desc.Type == outputs[position-inputs]))
}

// countInputs is configurePlugin and onShapeChange, which say how many inputs there are, as enqueue does not.
func (p *instance) countInputs(a native.Args) uintptr {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runner.inputs = int(int32(a.Word(1)))
	return 0
}

// collection returns a PluginFieldCollection of the fields, which stays valid while they are pinned.
func collection(pinner *runtime.Pinner, fields []native.PluginField) native.Ptr {
	return pin(pinner, []native.PluginFieldCollection{{Count: int32(len(fields)), Fields: pin(pinner, fields)}})
}

// pin returns the address of a copy of values, which is not null even if there are none.
func pin[T any](pinner *runtime.Pinner, values []T) native.Ptr {
	values = append(slices.Clone(values), *new(T))
	pinner.Pin(&values[0])
	return native.Ptr(native.Data(values))
}

// constant returns a method that always gives the same answer.
func constant(answer uintptr) func(native.Args) uintptr {
	return func(native.Args) uintptr { return answer }
}
