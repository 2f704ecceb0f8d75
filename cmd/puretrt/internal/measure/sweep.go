package measure

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// makeInputs makes the inputs of every batch, and returns the narrowest profile that takes them all.
// tuned has the ranges of an engine that exists already, and is otherwise nil.
func (b *bench) makeInputs(inputs []tensor.Info, tuned trt.Profile) (trt.Profile, error) {
	for _, name := range slices.Sorted(maps.Keys(b.Shapes)) {
		if !program.Signature(inputs).Has(name) {
			return nil, fmt.Errorf("--shapes: there is no input %q: the model has %s", name, ListTensors(inputs))
		}
	}
	files, err := b.Files(inputs)
	if err != nil {
		return nil, err
	}
	sweeps := len(b.Sizes) > 0 && slices.ContainsFunc(inputs, batched)
	for range max(len(b.Sizes), 1) {
		b.Batches = append(b.Batches, &Batch{data: tensor.Map{}})
	}
	profile := trt.Profile{}
	for _, in := range inputs {
		base, source, values, err := b.baseInput(in, files, tuned[in.Name].Opt)
		if err != nil {
			return nil, err
		}
		b.sources = append(b.sources, Setting{"input " + in.Name, source})
		for i, batch := range b.Batches {
			t := base
			if sweeps && batched(in) {
				t, err = repeatRows(in.Name, base, int64(b.Sizes[i]))
				if err != nil {
					return nil, err
				}
			}
			batch.data[in.Name] = t
			batch.Inputs = append(batch.Inputs, tensor.Info{Name: in.Name, DataType: t.DataType(), Shape: t.Shape()})
		}
		if low, high := b.Batches[0].data[in.Name], b.Batches[len(b.Batches)-1].data[in.Name]; in.Shape.Len() < 0 {
			profile[in.Name] = trt.Range{Min: low.Shape(), Opt: high.Shape(), Max: high.Shape()}
		} else if values != nil {
			profile[in.Name] = trt.Range{Min: values, Opt: values, Max: values}
		}
	}
	for i, batch := range b.Batches {
		batch.Size = sharedRows(inputs, batch.data)
		if sweeps {
			batch.Size = int64(b.Sizes[i])
		} else if len(b.Sizes) > 0 && int64(b.Sizes[i]) != batch.Size {
			return nil, fmt.Errorf("--batch %d: no input has a dynamic first dimension (the model has %s): export it with one", b.Sizes[i], ListTensors(inputs))
		}
	}
	return profile, nil
}

// batched reports whether an input's first dimension is dynamic.
func batched(in tensor.Info) bool { return len(in.Shape) > 0 && in.Shape[0] < 0 }

// sharedRows returns the batch size: the first dimension of the batched inputs or, if there are none,
// of those with two or more dimensions. It is 1 if they disagree.
func sharedRows(inputs []tensor.Info, data tensor.Map) int64 {
	var rows []int64
	anyBatched := slices.ContainsFunc(inputs, batched)
	for _, in := range inputs {
		if shape := data[in.Name].Shape(); len(shape) > 0 && batched(in) || !anyBatched && len(shape) > 1 {
			rows = append(rows, shape[0])
		}
	}
	rows = slices.Compact(rows)
	if len(rows) == 1 {
		return rows[0]
	}
	return 1
}

// baseInput returns an input before it is made a batch, where it is from, and its values if it is a shape tensor.
func (b *bench) baseInput(in tensor.Info, files tensor.Map, tuned tensor.Shape) (t tensor.Tensor, source string, values []int64, err error) {
	shape, given := b.Shapes[in.Name]
	if t, ok := files[in.Name]; ok {
		if given && !shape.Equal(t.Shape()) {
			return t, "", nil, fmt.Errorf("the file of input %q has the shape %v, but --shapes says %v: leave it out", in.Name, t.Shape(), shape)
		}
		return t, "from a file", nil, nil
	}
	if !given {
		shape = tuned
	}
	switch {
	case shape == nil && len(b.Sizes) > 0 && batched(in):
		shape = append(tensor.Shape{1}, in.Shape[1:]...)
	case shape == nil:
		shape = in.Shape
	case AreValues(in, shape):
		t, source, err = ShapeValues(in, shape)
		return t, source, shape, err
	case in.Shape != nil && !slices.EqualFunc(in.Shape, shape, func(want, got int64) bool { return want < 0 || want == got }):
		return t, "", nil, fmt.Errorf("--shapes: input %q is %v, which %v does not fit", in.Name, in.Shape, shape)
	}
	if shape == nil || slices.Contains(shape, -1) {
		cure := "--shapes or a file for --input"
		if batched(in) && !slices.Contains(in.Shape[1:], -1) {
			cure = "--batch, " + cure
		}
		return t, "", nil, fmt.Errorf("input %q has the dynamic shape %v, and the figures depend on it: give %s", in.Name, in.Shape, cure)
	}
	t, source, err = Generate(in.Name, in.DataType, shape)
	return t, "generated, " + source, nil, err
}

// profileFor returns the first profile that takes the inputs, as a session does. If there is none it
// returns 0, and binding the inputs to that profile then gives the error.
func profileFor(e *trt.Engine, inputs tensor.Map) (int, error) {
	for k := range e.Profiles() {
		tensors, err := e.Tensors(k)
		if err != nil {
			return 0, err
		}
		if !slices.ContainsFunc(tensors, func(t trt.TensorBinding) bool { return t.Input && !takes(t, inputs[t.Name]) }) {
			return k, nil
		}
	}
	return 0, nil
}

// takes reports whether t is within the range of a profile's input.
func takes(in trt.TensorBinding, t tensor.Tensor) bool {
	r, numbers := cmp.Or(in.Values, in.Shapes), []int64(t.Shape())
	if in.Values != nil {
		numbers, _ = ValuesAs[int64](t) // Binding the input reports one that does not convert.
	}
	return r == nil || r.Contains(numbers)
}
