package onnx

// float32Mark is the doc string of a node that must not be computed in 16 bits.
const float32Mark = "puretrt: needs float32"

// RequireFloat32 marks a node whose result would be wrong in 16 bits, and not just
// less precise, as when floats stand for integers. The model stays standard ONNX.
func (n *NodeProto) RequireFloat32() { n.DocString = new(float32Mark) }

// RequiresFloat32 reports whether [NodeProto.RequireFloat32] has marked the node.
func (n *NodeProto) RequiresFloat32() bool { return n.GetDocString() == float32Mark }

// RequiresFloat32 reports whether any node has that mark.
func (m *Model) RequiresFloat32() bool { return m.GetGraph().HasNode((*NodeProto).RequiresFloat32) }
