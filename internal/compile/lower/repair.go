package lower

import (
	"github.com/puretrt/puretrt/internal/onnx"
)

// Repair respells, in place, the nodes that a parser misreads only for the way in
// which they are written. The model means what it did, to the fallback too. Cache
// keys do not show what Repair does, so anything new belongs in the table of rewrites.
func Repair(m *onnx.Model) {
	repairGraph(m.IndexTypes())
	for _, f := range m.GetFunctions() {
		body := &onnx.GraphProto{Node: f.GetNode(), ValueInfo: f.GetValueInfo()}
		repairGraph((&onnx.Model{ModelProto: &onnx.ModelProto{Graph: body}}).IndexTypes())
	}
}

// repairGraph returns the number of nodes that it changed.
func repairGraph(g *onnx.Graph) (changed int) {
	for _, n := range g.AllNodes() {
		if (node{Node: n}).repair() {
			changed++
		}
	}
	return changed
}

func (n node) repair() (changed bool) {
	switch n.Op() {
	case "Constant":
		return n.storeIntegers()
	case "RoiAlign":
		return n.spellOut("sampling_ratio", 0)
	case "Trilu":
		changed = n.spellOut("upper", 1)
	case "QuantizeLinear", "DequantizeLinear":
		// With one scale the axis means nothing, and need not exist.
		changed = n.declaresScales() && n.AttrInt("block_size", 0) == 0 && n.spellOut("axis", 1)
	case "Clip", "Conv", "ConvTranspose", "Dropout", "Gemm", "LayerNormalization", "Slice", "Split", "Squeeze":
	default:
		return false
	}
	return n.TrimInputs() || changed
}

// spellOut writes out ONNX's default for an attribute, where the parser has another.
func (n node) spellOut(attribute string, standard int64) bool {
	if n.has(attribute) {
		return false
	}
	n.SetAttr(onnx.IntAttr(attribute, standard))
	return true
}

// storeIntegers turns value_int and value_ints into a tensor.
func (n node) storeIntegers() bool {
	if len(n.Attribute) != 1 || n.Attribute[0].GetRefAttrName() != "" || !n.has("value_int") && !n.has("value_ints") {
		return false
	}
	n.Attribute[0] = onnx.TensorAttr("value", n.Result(0).Constant)
	return true
}
