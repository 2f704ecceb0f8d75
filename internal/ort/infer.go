package ort

import (
	"cmp"
	"context"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Infer works out the types and shapes of the named values of a model's main
// graph from its inputs alone. The file's value_info is not consulted, since it
// is often left over from before a dimension was made dynamic.
//
// Sequences, maps, optionals and strings come back with TypeUndefined. A nil
// Shape is an unknown rank; releases before 1.24 report scalars that way too.
func Infer(ctx context.Context, model *onnx.Model, names []string) (map[string]tensor.Info, error) {
	if len(names) == 0 {
		return map[string]tensor.Info{}, nil
	}
	l, err := load()
	if err != nil {
		return nil, err
	}
	probe := newProbe(model, names)
	if err := l.guard(ctx, probe, false); err != nil {
		return nil, err
	}
	// The basic level folds constants, which makes more shapes known.
	return l.describeOutputs(ctx, probe, optimizeBasic)
}

// newProbe returns a copy of the model whose outputs are the named values, with no declared types.
func newProbe(model *onnx.Model, names []string) *onnx.Model {
	probe := model.Clone()
	dropWeights(probe.Graph)
	probe.Graph.ValueInfo, probe.Graph.Output = nil, nil
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		probe.Graph.Output = append(probe.Graph.Output, &onnx.ValueInfoProto{Name: &name})
	}
	return probe
}

// describeOutputs loads a model, and returns what ONNX Runtime infers for its outputs. It changes probe.
func (l *library) describeOutputs(ctx context.Context, probe *onnx.Model, optimization uintptr) (map[string]tensor.Info, error) {
	session, err := l.createSession(ctx, probe, optimization, Options{})
	if err != nil {
		return nil, err
	}
	c := l.begin("infer types")
	defer c.end()
	c.own(releaseSession, session)
	infos := map[string]tensor.Info{}
	for i := range c.get(sessionGetOutputCount, session) {
		name := c.get(sessionGetOutputName, session, i, l.allocator)
		info := tensor.Info{Name: native.GoString(name)}
		c.do(allocatorFree, l.allocator, name)
		info.DataType, info.Shape = c.describe(c.own(releaseTypeInfo, c.get(sessionGetOutputTypeInfo, session, i)))
		if c.err != nil {
			return nil, c.err
		}
		infos[info.Name] = info
	}
	return infos, cmp.Or(c.err, ctx.Err())
}

// dropWeights turns external floating-point weights into inputs, which spares reading them.
func dropWeights(g *onnx.GraphProto) {
	g.Initializer = slices.DeleteFunc(g.Initializer, func(t *onnx.TensorProto) bool {
		if !isExternalWeight(t) || isInteger(t.Info().DataType) {
			return false
		}
		if !onnx.HasName(g.Input, t.GetName()) {
			g.Input = append(g.Input, onnx.NewValueInfo(t.Info()))
		}
		return true
	})
}

// describe reads an OrtTypeInfo.
func (c *calls) describe(typeInfo uintptr) (tensor.DataType, tensor.Shape) {
	if c.get(getOnnxTypeFromTypeInfo, typeInfo) != onnxTypeTensor {
		return tensor.TypeUndefined, nil
	}
	info := c.get(castTypeInfoToTensorInfo, typeInfo) // part of typeInfo
	dataType, shape := c.typeAndShape(info)
	switch {
	case c.err != nil, dataType == tensor.TypeString:
		return tensor.TypeUndefined, nil
	case len(shape) == 0 && (c.apiVersion < apiWithHasShape || uint8(c.call(tensorTypeAndShapeHasShape, info)) == 0):
		return dataType, nil
	}
	return dataType, shape
}
