package server

import (
	"slices"

	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// checkRequest applies the limits that config.pbtxt, or its defaults, add to the model's own.
func (spec *modelSpec) checkRequest(request *wire.Request) error {
	for _, out := range request.Outputs {
		if indexOf(spec.outputs, out.Name) < 0 {
			return refuse(invalid, "the model has no output %q: it has %s", out.Name, names(spec.outputs))
		}
	}
	for _, in := range spec.modelInputs {
		if t, ok := request.Inputs[in.Name]; ok { // The pool reports one that is missing.
			shape, err := spec.modelShape(in.Name, t.Shape())
			if err == nil {
				err = spec.checkShape(in, shape)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkShape bounds every dynamic axis. An engine would do so itself, but ONNX Runtime
// takes any size, and a model's memory can grow with the square of a length or faster.
func (spec *modelSpec) checkShape(in tensor.Info, shape tensor.Shape) error {
	if in.Shape != nil && !agree(in.Shape, shape) {
		return refuse(invalid, "input %q takes the shape %v, and was given %v", in.Name, in.Shape, shape)
	}
	allowed := spec.ranges[in.Name]
	for axis, n := range shape {
		switch {
		case axis == 0 && spec.maxBatchSize > 0:
			if n < 1 || n > int64(spec.maxBatchSize) {
				return spec.errRows(in.Name, n)
			}
		case in.Shape != nil && in.Shape[axis] >= 0:
		case len(allowed.Max) == len(shape):
			if n < allowed.Min[axis] || n > allowed.Max[axis] {
				return refuse(invalid, "input %q has the shape %v, and the model's profiles allow %v to %v", in.Name, shape, allowed.Min, allowed.Max)
			}
		case n < spec.axisRange[0] || n > spec.axisRange[2]:
			return refuse(invalid, "axis %d of input %q is %d, and may be %d to %d: the parameter dynamic_axis_range in the model's config.pbtxt changes that",
				axis, in.Name, n, spec.axisRange[0], spec.axisRange[2])
		}
	}
	return nil
}

func (spec *modelSpec) errRows(name string, rows int64) error {
	cure := ""
	switch {
	case rows < 1:
	case len(spec.ranges[name].Max) > 0 && rows > spec.ranges[name].Max[0]:
		cure = ": its profiles take no more"
	case spec.inferBatchSize:
		cure = ": that is the default, so set a larger max_batch_size in its config.pbtxt"
	}
	return refuse(invalid, "input %q has %d rows, and the model's max_batch_size allows 1 to %d%s", name, rows, spec.maxBatchSize, cure)
}

// addRanges widens spec.ranges to cover the profiles.
func (spec *modelSpec) addRanges(profiles []trt.Profile) {
	for _, profile := range profiles {
		for name, next := range profile {
			all := spec.ranges[name]
			if len(all.Max) != len(next.Max) {
				all = trt.Range{Min: slices.Clone(next.Min), Max: slices.Clone(next.Max)}
			}
			if len(next.Min) != len(next.Max) {
				continue
			}
			for axis := range next.Max {
				all.Min[axis], all.Max[axis] = min(all.Min[axis], next.Min[axis]), max(all.Max[axis], next.Max[axis])
			}
			spec.ranges[name] = all
		}
	}
}
