package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// raiseOpset moves a model to the first opset that has the Where and IsNaN that rewrites and checks are made of:
// to 9, or with bfloat16 to 16. It returns m itself if that has them, or [staysOld].
func raiseOpset(m *onnx.Model, t Target) *onnx.Model {
	opset, needed := m.Opset(""), int64(9)
	if opset >= 13 && opset < 16 && holdsBFloat16(m) {
		needed = 16
	}
	if opset >= needed || staysOld(m) {
		return m
	}
	g, p, respelt := m.IndexTypes(), newPass(t), map[*onnx.Node][]*onnx.NodeProto{}
	for _, indexed := range g.AllNodes() {
		n := node{indexed, p}
		e, c := n.emit(), n.Copy()
		switch op := n.Op(); {
		case op == "BatchNormalization" && n.AttrInt("spatial", 1) == 0 && len(elements(n.Operand(1)).GetDims()) != 1: // Its parameters have an element for each of a sample's.
			deviation := e.op("Sqrt", e.add(n.input(4), e.number(float64(n.AttrFloat("epsilon", 1e-5)))))
			respelt[indexed] = e.finish(e.add(e.mul(e.div(e.sub(n.input(0), n.input(3)), deviation), n.input(1)), n.input(2)))
			continue
		case op == "BatchNormalization":
			c.DeleteAttr("spatial")
		case op == "Upsample" && opset < 9:
			scales := n.AttrFloats("scales")
			c.DeleteAttr("scales")
			c.Input = append(c.Input, e.tensor(tensor.Of(slices.Clone(scales), int64(len(scales)))))
		case op == "RoiAlign":
			c.SetAttr(onnx.StringAttr("coordinate_transformation_mode", "output_half_pixel"))
		default:
			continue
		}
		respelt[indexed] = append(e.nodes, c)
	}
	return atOpset(g.Replace(respelt), needed)
}

// staysOld reports whether a later opset cannot spell the model.
func staysOld(m *onnx.Model) bool {
	opset := m.Opset("")
	return opset < 7 || m.HasNode(func(n *onnx.NodeProto) bool {
		return n.Op() == "Scan" && opset < 9 || n.Op() == "BatchNormalization" && len(n.Output) > 1 && (opset == 13 || n.AttrInt("spatial", 1) == 0)
	})
}

func holdsBFloat16(m *onnx.Model) bool {
	return slices.ContainsFunc(m.IndexTypes().AllNodes(), func(n *onnx.Node) bool { return n.OperandType(0).DataType() == tensor.TypeBFloat16 })
}

// losesNaNInOldOpset refuses the nodes that a later opset would have rewritten or checked.
func losesNaNInOldOpset(n node) string {
	if n.opset() >= 9 || n.Result(0) == nil {
		return ""
	}
	if n.overflowed == nil {
		n.overflowed = map[string]bool{}
		if staysOld(n.Graph.Model) {
			n.overflowed = n.newBounds(n.Graph.Model.Index()).overflowed()
		}
	}
	if n.overflowed[n.Output[0]] {
		return "TensorRT may turn a NaN into a number here, which opset 9 is needed to prevent: export the model at a later opset. If only an overflow could make that NaN, allow_overflow accepts the risk"
	}
	return ""
}

// atOpset sets the opset of a model that shares its imports with another.
func atOpset(m *onnx.Model, opset int64) *onnx.Model {
	m.OpsetImport = slices.DeleteFunc(slices.Clone(m.OpsetImport), func(o *onnx.OperatorSetIdProto) bool {
		return o.GetDomain() == "" || o.GetDomain() == "ai.onnx"
	})
	m.OpsetImport = slices.Insert(m.OpsetImport, 0, &onnx.OperatorSetIdProto{Domain: new(""), Version: &opset})
	return m
}
