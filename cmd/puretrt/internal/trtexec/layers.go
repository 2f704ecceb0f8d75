package trtexec

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// parseLayerTypes reads name:type,... A type alone is for every layer. Of the types of several outputs, joined by +, the widest counts.
func parseLayerTypes(text string) (named[tensor.DataType], error) {
	if !strings.ContainsAny(text, ":,") {
		text = "*:" + text
	}
	return parseNamed(text, "name:fp32", func(kinds string) (widest tensor.DataType, err error) {
		for kind := range strings.SplitSeq(kinds, "+") {
			var t tensor.DataType
			if t.UnmarshalText([]byte(kind)) != nil {
				return t, errors.New("this is not a type: write fp32, fp16, bf16, int8 or int32")
			}
			widest = wider(widest, t)
		}
		return widest, nil
	})
}

var floatTypes = []tensor.DataType{tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeFloat32}

// wider prefers float32 to the types of 16 bits, and those to the rest.
func wider(a, b tensor.DataType) tensor.DataType {
	if slices.Index(floatTypes, a) > slices.Index(floatTypes, b) {
		return a
	}
	return b
}

// nodeNames gives the name of the node that makes each value.
func nodeNames(m *onnx.Model) map[string]string {
	names := map[string]string{}
	for n := range m.GetGraph().AllNodes() {
		for _, out := range n.GetOutput() {
			names[out] = n.GetName()
		}
	}
	return names
}

// layerType is a node that computes in floating point, and the least precision that it is to have.
type layerType struct {
	node  *onnx.Node
	least tensor.DataType
}

// layerTypes applies --layerPrecisions and --layerOutputTypes to the lowered model. The flags name
// the nodes of the file, which names has. A node that lowering has added goes by the one that it leads to.
func (j *job) layerTypes(g *onnx.Graph, names map[string]string) (types []layerType) {
	known := slices.Collect(maps.Values(names))
	for _, pattern := range slices.Concat(sortedKeys(j.layerPrecisions), sortedKeys(j.layerOutputTypes)) {
		switch {
		case slices.ContainsFunc(known, func(name string) bool { return matches(pattern, name) }):
		case strings.Contains(pattern, "*"):
			j.console.warn("No node of the model matches %q, so it sets no layer's type.", pattern)
		default:
			j.refuse("--layerPrecisions or --layerOutputTypes: the model has no node named %q", pattern)
		}
	}
	varies := func(v *onnx.Value) bool { return v != nil && v.Constant == nil }
	isFloat := func(v *onnx.Value) bool { return v != nil && slices.Contains(floatTypes, v.Type.Elem) }
	for _, n := range slices.Backward(g.AllNodes()) {
		i := slices.IndexFunc(n.GetOutput(), func(out string) bool { _, ok := names[out]; return ok })
		if i < 0 {
			continue
		}
		name := names[n.GetOutput()[i]]
		for _, in := range n.GetInput() {
			if _, ok := names[in]; !ok {
				names[in] = name
			}
		}
		computed, _ := j.layerPrecisions.find(name)
		stored, _ := j.layerOutputTypes.find(name)
		if least := wider(computed, stored); slices.Contains(floatTypes, least) && slices.ContainsFunc(n.In, varies) && slices.ContainsFunc(n.Out, isFloat) {
			types = append(types, layerType{n, least})
		}
	}
	slices.Reverse(types)
	return types
}

// widen returns the replacements that make nodes of 16 bits compute in float32. Their results pass among them unrounded.
func widen(nodes []*onnx.Node, names *onnx.Names) map[*onnx.Node][]*onnx.NodeProto {
	narrow := func(v *onnx.Value) bool {
		return v != nil && (v.Type.Elem == tensor.TypeFloat16 || v.Type.Elem == tensor.TypeBFloat16)
	}
	cast := func(from, to string, elem tensor.DataType) *onnx.NodeProto {
		return names.NewNode("Cast", []string{from}, to, onnx.IntAttr("to", int64(elem)))
	}
	replacements, wide := map[*onnx.Node][]*onnx.NodeProto{}, map[*onnx.Value]string{}
	for _, n := range nodes {
		if !slices.ContainsFunc(n.In, narrow) || len(n.Bodies) > 0 || !n.IsStandard() || statesItsType[n.Op()] {
			continue
		}
		var before, after []*onnx.NodeProto
		for i, v := range n.In {
			if narrow(v) && wide[v] != "" {
				n.Input[i] = wide[v]
			} else if narrow(v) {
				n.Input[i] = names.Fresh(v.Name + "_fp32")
				before = append(before, cast(v.Name, n.Input[i], tensor.TypeFloat32))
			}
		}
		for i, v := range n.Out {
			if narrow(v) {
				wide[v] = names.Fresh(v.Name + "_fp32")
				n.Output[i] = wide[v]
				after = append(after, cast(wide[v], v.Name, v.Type.Elem))
			}
		}
		replacements[n] = slices.Concat(before, []*onnx.NodeProto{n.NodeProto}, after)
	}
	return replacements
}

// statesItsType are the operators whose result need not have the type of their operands.
var statesItsType = onnx.Ops("Cast CastLike DequantizeLinear EyeLike RandomNormalLike RandomUniformLike")
