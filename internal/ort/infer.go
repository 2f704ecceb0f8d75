package ort

import (
	"context"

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
	infos := make(map[string]tensor.Info, len(names))
	if len(names) == 0 {
		return infos, nil
	}
	l, err := load()
	if err != nil {
		return nil, err
	}
	probe := model.Clone()
	probe.Graph.ValueInfo, probe.Graph.Output = nil, nil
	asked := map[string]bool{}
	for _, name := range names {
		if !asked[name] {
			asked[name] = true
			probe.Graph.Output = append(probe.Graph.Output, &onnx.ValueInfoProto{Name: &name})
		}
	}
	// The basic level folds constants, which settles more shapes.
	session, err := l.createSession(ctx, probe, optimizeBasic)
	if err != nil {
		return nil, err
	}
	c := l.begin("infer types")
	defer c.end()
	c.own(releaseSession, session)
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
	return infos, c.err
}

// describe reads an OrtTypeInfo.
func (c *calls) describe(typeInfo uintptr) (tensor.DataType, tensor.Shape) {
	if c.get(getOnnxTypeFromTypeInfo, typeInfo) != onnxTypeTensor {
		return tensor.TypeUndefined, nil
	}
	info := c.get(castTypeInfoToTensorInfo, typeInfo) // part of typeInfo
	dataType, shape := c.typeAndShape(info)
	switch {
	case c.err != nil, dataType == tensor.DataType(onnx.TensorProto_STRING):
		return tensor.TypeUndefined, nil
	case len(shape) == 0 && (c.apiVersion < apiWithHasShape || uint8(c.call(tensorTypeAndShapeHasShape, info)) == 0):
		return dataType, nil
	}
	return dataType, shape
}
