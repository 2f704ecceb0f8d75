package server

import (
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
)

// reshape relates the shape in which a tensor is served to the one that it has in the model. Both
// include the batch axis, and their dynamic axes correspond in order.
type reshape struct {
	served, model tensor.Shape
	// implied says that config.pbtxt does not ask for it. A request may then have the model's shape too.
	implied bool
}

// check applies Triton's rule: between the dynamic axes, both shapes have the same numbers of elements.
func (r reshape) check() error {
	runs := func(shape tensor.Shape) (sizes []int64) {
		start := 0
		for axis, n := range shape {
			if n < 0 {
				sizes, start = append(sizes, shape[start:axis].Len()), axis+1
			}
		}
		return append(sizes, shape[start:].Len())
	}
	if sizes := runs(r.served); !slices.Equal(sizes, runs(r.model)) || slices.Min(sizes) < 1 {
		return fmt.Errorf("its dims %v cannot be reshaped to %v: both need as many dynamic axes, with as many elements between them", r.served, r.model)
	}
	return nil
}

// convertShape returns to, with its dynamic axes at the sizes that those of from have in shape.
func convertShape(shape, from, to tensor.Shape) tensor.Shape {
	result, next := append(tensor.Shape{}, to...), 0
	for axis, n := range from {
		if n < 0 {
			next += slices.Index(to[next:], -1)
			result[next] = shape[axis]
			next++
		}
	}
	return result
}

// modelShape returns the shape that an input of a request has in the model.
func (spec *modelSpec) modelShape(name string, shape tensor.Shape) (tensor.Shape, error) {
	r, ok := spec.inputReshapes[name]
	switch {
	case !ok:
		return shape, nil
	case agree(r.served, shape):
		return convertShape(shape, r.served, r.model), nil
	case r.implied && agree(r.model, shape):
		return shape, nil
	}
	return nil, refuse(invalid, "input %q takes the shape %v, and was given %v", name, r.served, shape)
}

// reshapeInputs returns a request's inputs as the model takes them. It leaves the request as it is.
func (spec *modelSpec) reshapeInputs(inputs tensor.Map) (tensor.Map, error) {
	if len(spec.inputReshapes) == 0 {
		return inputs, nil
	}
	inputs = maps.Clone(inputs)
	for name, t := range inputs {
		shape, err := spec.modelShape(name, t.Shape())
		if err != nil {
			return nil, err
		}
		inputs[name] = withShape(t, shape)
	}
	return inputs, nil
}

// reshapeOutputs gives a run's outputs the shapes in which they are served.
func (spec *modelSpec) reshapeOutputs(outputs tensor.Map) error {
	for name, r := range spec.outputReshapes {
		t, ok := outputs[name]
		if !ok { // An ensemble leaves out what was not asked for.
			continue
		}
		if !agree(r.model, t.Shape()) {
			return fmt.Errorf("output %q has the shape %v, and its reshape in config.pbtxt needs %v", name, t.Shape(), r.model)
		}
		outputs[name] = withShape(t, convertShape(t.Shape(), r.model, r.served))
	}
	return nil
}

// deviceView is a device tensor under another shape. Steps that run at once can each have their own of one tensor.
type deviceView struct {
	*cuda.Tensor
	shape tensor.Shape
}

func (v *deviceView) Shape() tensor.Shape { return v.shape }

// deviceTensor returns the device tensor that holds t's data, or nil.
func deviceTensor(t tensor.Tensor) *cuda.Tensor {
	if v, ok := t.Device().(*deviceView); ok {
		return v.Tensor
	}
	d, _ := t.Device().(*cuda.Tensor)
	return d
}

// withShape returns t's data, not a copy, under a shape with as many elements.
func withShape(t tensor.Tensor, shape tensor.Shape) tensor.Tensor {
	if t.Shape().Equal(shape) {
		return t
	}
	if d := deviceTensor(t); d != nil {
		return tensor.OnDevice(&deviceView{d, shape})
	}
	return tensor.FromBytes(t.DataType(), t.Bytes(), shape...)
}

// download returns a copy of a device tensor in host memory, which is dst's if that is large enough.
func download(t, dst tensor.Tensor) (tensor.Tensor, error) {
	dst, err := deviceTensor(t).DownloadInto(dst)
	if err != nil {
		return dst, err
	}
	return withShape(dst, t.Shape()), nil
}
