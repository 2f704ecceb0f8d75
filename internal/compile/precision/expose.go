package precision

import (
	"fmt"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Activations lists the float32 tensors of the main graph that are worth
// calibrating, in graph order: every operand that an INT8 rewrite needs a
// range for, and every other input or activation, since the lines with
// dynamic ranges use those too. It leaves out constants, shape arithmetic,
// masks and masked scores, whose ranges are infinite or meaningless.
func Activations(m *onnx.Model) ([]string, error) {
	e, err := newEditor(m)
	if err != nil {
		return nil, fmt.Errorf("list activations: %w", err)
	}
	g := e.model.IndexTypes()
	a, err := e.analyze(g, formats[FP16])
	if err != nil {
		return nil, fmt.Errorf("list activations: %w", err)
	}
	needed, masked := map[*onnx.Value]bool{}, map[*onnx.Value]bool{}
	values := g.Inputs
	for _, n := range g.Nodes {
		for _, v := range activationOperands(n) {
			needed[v] = true
		}
		if a.node(n).clamp != nil {
			masked[a.node(n).clamp] = true
		}
		if lightOps[n.Op()] && some(floatData(n), func(v *onnx.Value) bool { return masked[v] }) {
			masked[n.Result(0)] = true
		}
		values = append(values, n.Out...)
	}
	var names []string
	for _, v := range values {
		if needed[v] || isFloat(v) && (len(v.Users) > 0 || v.IsOutput) &&
			!a.fixed(v) && !a.counted(v) && !a.value(v).infinite && !masked[v] && a.value(v).peak <= formats[FP16].largest {
			names = append(names, v.Name)
		}
	}
	return names, nil
}

// Expose returns m with the named tensors of its main graph as further
// outputs. outputs[i] is the output that holds names[i]: the same name,
// except for an input, which TensorRT cannot also have as an output.
func Expose(m *onnx.Model, names []string) (model *onnx.Model, outputs []string, err error) {
	return expose(m, names, func(e *editor, v *onnx.Value) (string, tensor.DataType, error) {
		if v.Producer != nil {
			return v.Name, v.Type.Elem, nil
		}
		return e.appendNode("Identity", v.Name, "_exposed"), v.Type.Elem, nil
	})
}

// ExposeMaxAbs is like Expose, but outputs[i] is a float32 scalar: the largest
// magnitude in names[i]. An empty tensor gives a value that is not positive.
func ExposeMaxAbs(m *onnx.Model, names []string) (model *onnx.Model, outputs []string, err error) {
	return expose(m, names, func(e *editor, v *onnx.Value) (string, tensor.DataType, error) {
		name := v.Name
		switch v.Type.Elem {
		case tensor.TypeString:
			return "", 0, fmt.Errorf("%q holds strings, which have no magnitude", name)
		case tensor.TypeFloat32:
		default:
			name = e.appendNode("Cast", name, "_float", onnx.IntAttr("to", int64(tensor.TypeFloat32)))
		}
		// TensorRT cannot reduce a scalar, and the rank is not known here.
		name = e.appendNode("Flatten", e.appendNode("Abs", name, "_abs"), "_flat", onnx.IntAttr("axis", 0))
		return e.appendNode("ReduceMax", name, "_max", onnx.IntAttr("keepdims", 0)), tensor.TypeFloat32, nil
	})
}

func expose(m *onnx.Model, names []string, derive func(*editor, *onnx.Value) (string, tensor.DataType, error)) (*onnx.Model, []string, error) {
	e, err := newEditor(m)
	if err != nil {
		return nil, nil, fmt.Errorf("expose tensors: %w", err)
	}
	g := e.model.IndexTypes()
	outputs := make([]string, len(names))
	done := map[*onnx.Value]string{}
	for i, name := range names {
		v := g.Lookup(name)
		switch {
		case v == nil:
			return nil, nil, fmt.Errorf("expose tensors: the main graph has no tensor %q", name)
		case v.Type.DataType() == tensor.TypeUndefined:
			return nil, nil, fmt.Errorf("expose tensors: %q is not a tensor of a known type: declare it in the model's value_info", name)
		case done[v] == "":
			out, elem, err := derive(e, v)
			if err != nil {
				return nil, nil, fmt.Errorf("expose tensors: %w", err)
			}
			done[v] = out
			if out != name || !v.IsOutput {
				g.Proto.Output = append(g.Proto.Output, onnx.NewValueInfo(tensor.Info{Name: out, DataType: elem}))
			}
		}
		outputs[i] = done[v]
	}
	return e.model, outputs, nil
}

// appendNode adds a one-input node to the main graph and returns its output.
func (e *editor) appendNode(op, input, suffix string, attrs ...*onnx.AttributeProto) string {
	out := e.Fresh(input + suffix)
	e.model.Graph.Node = append(e.model.Graph.Node, e.NewNode(op, []string{input}, out, attrs...))
	return out
}
