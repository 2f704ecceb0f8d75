package trtexec

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

// setFormats applies --inputIOFormats and --outputIOFormats. Only a weakly
// typed network can be told another type, so any other gets a Cast in the graph.
func (j *job) setFormats() {
	outputs, _ := program.Signature(j.model.Outputs()).CutFlags()
	j.config.Formats = map[string]builder.Format{}
	j.assignFormats("--inputIOFormats", j.inputFormats, j.model.Inputs())
	j.assignFormats("--outputIOFormats", j.outputFormats, outputs)
}

func (j *job) assignFormats(flag string, formats []builder.Format, tensors []tensor.Info) {
	if len(formats) == 0 {
		return
	}
	if len(formats) > 1 && len(formats) != len(tensors) {
		j.refuse("%s has %d entries for %d tensors: give one for all, or one for each", flag, len(formats), len(tensors))
		return
	}
	for i, t := range tensors {
		f := formats[i%len(formats)]
		switch {
		case f.DataType == tensor.TypeUndefined || f.DataType == t.DataType:
			f.DataType = tensor.TypeUndefined
		case len(formats) < len(tensors) && slices.Contains(floatTypes, f.DataType) && !slices.Contains(floatTypes, t.DataType):
			j.console.warn("%s leaves %q as %s, since %s would round its values.", flag, t.Name, t.DataType, f.DataType)
			continue
		case j.usesPrecisionFlags():
		case f.DataType == tensor.TypeInt8:
			j.refuse("%s: a strongly typed network has no scale for %q as int8: export the model with that type and a Q/DQ node", flag, t.Name)
		default:
			castAtEdge(j.model, t, f.DataType)
			f.DataType = tensor.TypeUndefined
		}
		j.config.Formats[t.Name] = f
	}
}

// castAtEdge gives an input or output another type. The nodes get the old type under a new name.
func castAtEdge(m *onnx.Model, t tensor.Info, to tensor.DataType) {
	g, names := m.GetGraph(), m.Names()
	inner := names.Fresh(t.Name + "_" + t.DataType.String())
	for n := range g.AllNodes() {
		for _, list := range [][]string{n.Input, n.Output} {
			for i, name := range list {
				if name == t.Name {
					list[i] = inner
				}
			}
		}
	}
	is := func(v *onnx.ValueInfoProto) bool { return v.GetName() == t.Name }
	for _, v := range slices.Concat(g.Input, g.Output) {
		if is(v) {
			v.GetType().GetTensorType().ElemType = new(int32(to))
		}
	}
	g.ValueInfo = slices.DeleteFunc(g.ValueInfo, is)
	if slices.ContainsFunc(g.Input, is) {
		g.Node = slices.Insert(g.Node, 0, names.NewNode("Cast", []string{t.Name}, inner, onnx.IntAttr("to", int64(t.DataType))))
	} else {
		g.Node = append(g.Node, names.NewNode("Cast", []string{inner}, t.Name, onnx.IntAttr("to", int64(to))))
	}
}
