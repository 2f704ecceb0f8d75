package execute

import (
	"slices"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// ONNX Runtime takes shapes that the engines will not. This file has an interim executor
// refuse those in the engines' words, so that no run works before the handover and fails after it.

// profileBounds returns an engine that has nothing but the inputs that the profiles bound, or nil if there are none.
func profileBounds(inputs program.Signature, profiles []trt.Profile) *engine {
	e := &engine{inputs: make([][]trt.TensorBinding, len(profiles))}
	for _, in := range inputs {
		// Only the parser knows a shape tensor. It is the one input of a fixed shape that has a use for a range.
		isShapeTensor := MayBeShapeTensor(in) && slices.ContainsFunc(profiles, func(p trt.Profile) bool {
			return !slices.Equal(p[in.Name].Min, in.Shape) || !slices.Equal(p[in.Name].Max, in.Shape)
		})
		count := len(in.Shape)
		if isShapeTensor {
			count = int(in.Shape.Len())
		}
		// The build reports a range that is missing, or does not suit the input.
		if count == 0 || slices.ContainsFunc(profiles, func(p trt.Profile) bool { return len(p[in.Name].Min) != count }) {
			continue
		}
		for k, profile := range profiles {
			input := trt.TensorBinding{Info: in, Input: true, ShapeTensor: isShapeTensor}
			if r := new(profile[in.Name]); isShapeTensor {
				input.Values, e.hasShapeTensor = r, true
			} else {
				input.Shapes = r
			}
			e.inputs[k] = append(e.inputs[k], input)
		}
	}
	if len(profiles) == 0 || len(e.inputs[0]) == 0 {
		return nil
	}
	return e
}

// MayBeShapeTensor reports whether an input has the type and shape of a shape tensor.
func MayBeShapeTensor(in tensor.Info) bool {
	return (in.DataType == tensor.TypeInt32 || in.DataType == tensor.TypeInt64) && len(in.Shape) <= 1 && in.Shape.Len() >= 0
}

// checkRun checks the named axes and the profiles of a run whose ranks have been checked.
func (h *Handover) checkRun(in tensor.Map) error {
	values := tensor.Map{}
	for name, t := range in {
		if h.profiles.takesShapeTensor(name) {
			if err := copyToHost(values, name, t); err != nil {
				return program.CopyError(name, err)
			}
		}
	}
	return h.checkShapes(func(name string) tensor.Shape { return in[name].Shape() }, values)
}

// checkShapes is checkRun given each input's shape, and the shape tensors. If values is nil, profiles that need those pass.
func (h *Handover) checkShapes(shapeOf func(name string) tensor.Shape, values tensor.Map) error {
	err := h.interim.steps[0].checkEqualAxes(shapeOf)
	if err != nil || h.profiles == nil || h.profiles.hasShapeTensor && values == nil {
		return err
	}
	key, err := h.profiles.appendKey(nil, shapeOf, values)
	if err == nil {
		_, err = h.profiles.findProfile(key)
	}
	return err
}
