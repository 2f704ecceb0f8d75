package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// raiseToOpset9 moves a model from opset 7 or 8 to 9, which brought the Where and IsNaN that rewrites and checks are made of.
// It returns m itself if that has another opset, or a node that opset 9 cannot spell.
func raiseToOpset9(m *onnx.Model, t Target) *onnx.Model {
	if opset := m.Opset(""); opset != 7 && opset != 8 || m.HasNode(func(n *onnx.NodeProto) bool { return n.Op() == "Scan" || n.AttrInt("spatial", 1) == 0 }) {
		return m
	}
	g, p, respelt := m.IndexTypes(), newPass(t), map[*onnx.Node][]*onnx.NodeProto{}
	for _, n := range g.AllNodes() {
		e, c := node{n, p}.emit(), n.Copy()
		switch scales := n.AttrFloats("scales"); n.Op() {
		case "BatchNormalization":
			c.DeleteAttr("spatial")
		case "Upsample":
			c.DeleteAttr("scales")
			c.Input = append(c.Input, e.tensor(tensor.Of(slices.Clone(scales), int64(len(scales)))))
		default:
			continue
		}
		respelt[n] = append(e.nodes, c)
	}
	return atOpset(g.Replace(respelt), 9)
}

// atOpset sets the opset of a model that shares its imports with another.
func atOpset(m *onnx.Model, opset int64) *onnx.Model {
	m.OpsetImport = slices.DeleteFunc(slices.Clone(m.OpsetImport), func(o *onnx.OperatorSetIdProto) bool {
		return o.GetDomain() == "" || o.GetDomain() == "ai.onnx"
	})
	m.OpsetImport = slices.Insert(m.OpsetImport, 0, &onnx.OperatorSetIdProto{Domain: new(""), Version: &opset})
	return m
}
