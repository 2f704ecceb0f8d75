package onnx

import "slices"

// Attr returns the named attribute, or nil. The generated getters accept nil, so
// n.Attr("value").GetT() is safe.
func (n *NodeProto) Attr(name string) *AttributeProto {
	for _, a := range n.GetAttribute() {
		if a.GetName() == name {
			return a
		}
	}
	return nil
}

// AttrInt returns an integer attribute, or def if the node does not have it.
func (n *NodeProto) AttrInt(name string, def int64) int64 {
	if a := n.Attr(name); a != nil {
		return a.GetI()
	}
	return def
}

// AttrFloat returns a float attribute, or def if the node does not have it.
func (n *NodeProto) AttrFloat(name string, def float32) float32 {
	if a := n.Attr(name); a != nil {
		return a.GetF()
	}
	return def
}

// AttrString returns a string attribute, or def if the node does not have it.
func (n *NodeProto) AttrString(name, def string) string {
	if a := n.Attr(name); a != nil {
		return string(a.GetS())
	}
	return def
}

// AttrInts returns a list of integers, or nil.
func (n *NodeProto) AttrInts(name string) []int64 { return n.Attr(name).GetInts() }

// AttrFloats returns a list of floats, or nil.
func (n *NodeProto) AttrFloats(name string) []float32 { return n.Attr(name).GetFloats() }

// SetAttr adds an attribute, in place of any of the same name.
func (n *NodeProto) SetAttr(a *AttributeProto) {
	if i := slices.Index(n.Attribute, n.Attr(a.GetName())); i >= 0 {
		n.Attribute[i] = a
		return
	}
	n.Attribute = append(n.Attribute, a)
}

// DeleteAttr removes the named attribute, if the node has it.
func (n *NodeProto) DeleteAttr(name string) {
	n.Attribute = slices.DeleteFunc(n.Attribute, func(a *AttributeProto) bool { return a.GetName() == name })
}

// IntAttr makes an integer attribute.
func IntAttr(name string, v int64) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_INT.Enum(), I: &v}
}

// IntsAttr makes an attribute that lists integers.
func IntsAttr(name string, v ...int64) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_INTS.Enum(), Ints: v}
}

// FloatAttr makes a float attribute.
func FloatAttr(name string, v float32) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_FLOAT.Enum(), F: &v}
}

// FloatsAttr makes an attribute that lists floats.
func FloatsAttr(name string, v ...float32) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_FLOATS.Enum(), Floats: v}
}

// StringAttr makes a string attribute.
func StringAttr(name, v string) *AttributeProto { return BytesAttr(name, []byte(v)) }

// BytesAttr makes a string attribute of any bytes, without copying them.
func BytesAttr(name string, v []byte) *AttributeProto {
	if v == nil {
		v = []byte{}
	}
	return &AttributeProto{Name: &name, Type: AttributeProto_STRING.Enum(), S: v}
}

// StringsAttr makes an attribute that lists strings.
func StringsAttr(name string, v ...string) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_STRINGS.Enum(), Strings: each(v, func(s string) []byte { return []byte(s) })}
}

// TensorAttr makes a tensor attribute.
func TensorAttr(name string, v *TensorProto) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_TENSOR.Enum(), T: v}
}

// SparseAttr makes an attribute of a sparse tensor.
func SparseAttr(name string, v *SparseTensorProto) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_SPARSE_TENSOR.Enum(), SparseTensor: v}
}

// GraphAttr makes a graph attribute.
func GraphAttr(name string, v *GraphProto) *AttributeProto {
	return &AttributeProto{Name: &name, Type: AttributeProto_GRAPH.Enum(), G: v}
}
