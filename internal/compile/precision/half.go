package precision

import (
	"cmp"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// External weights stay in their files behind a Cast, which TensorRT folds.
// Small ones are brought in, as the parser wants some operands as constants.
const (
	inlineEach  = 64 << 10
	inlineTotal = 64 << 20
)

// halver writes out the decisions. A float value has up to two forms: FP32
// under its own name and 16 bits under a new one. So the edges of every graph
// keep their names and types, and each value is cast at most once.
type halver struct {
	analysis
	stats   *Stats
	inlined int64
}

// halve moves the model to the 16-bit type that o asks for.
func (e *editor) halve(o Options, stats *Stats) error {
	if e.opset > 0 && e.opset < 6 { // Cast named its type in words
		return errOldOpset(e.opset)
	}
	g := e.model.IndexTypes()
	if replaceCastLike(g) {
		g = e.model.IndexTypes()
	}
	a, err := e.analyze(g, formats[o.Precision])
	if err != nil {
		return err
	}
	a.decide(g, o.LayerNormFP32)
	return (&halver{analysis: a, stats: stats}).emit(g)
}

// replaceCastLike fixes the target type, which would otherwise follow
// whichever form of the second input the node is given.
func replaceCastLike(g *onnx.Graph) (changed bool) {
	for _, n := range g.AllNodes() {
		if t := n.OperandType(1).Elem; n.Op() == "CastLike" && t != tensor.TypeUndefined {
			n.OpType = new("Cast")
			n.Input = n.Input[:1]
			n.SetAttr(onnx.IntAttr("to", int64(t)))
			changed = true
		}
	}
	return changed
}

// emit rewrites g and its bodies, with a Cast wherever a value is read in the other type.
func (h *halver) emit(g *onnx.Graph) error {
	var nodes []*onnx.NodeProto
	gone := map[string]bool{} // values with no FP32 form left
	var added []*onnx.TensorProto
	for _, v := range g.Sources {
		t, err := h.halfConstant(v)
		switch {
		case err != nil:
			return err
		case t != nil:
			added = append(added, t)
			gone[v.Name] = !h.value(v).needFull && !v.IsOutput && !slices.Contains(g.Inputs, v)
		case h.value(v).needHalf:
			nodes = append(nodes, h.cast(v.Name, h.nameHalf(v), h.elem))
		}
	}
	clamped := map[*onnx.Value]string{}
	for _, n := range g.Nodes {
		for _, b := range n.Bodies {
			if err := h.emit(b); err != nil {
				return err
			}
		}
		if v := n.Result(0); n.Op() == "Constant" && v != nil {
			t, err := h.halfConstant(v)
			if err != nil {
				return err
			}
			if t != nil {
				nodes = append(nodes, h.constantNode(t))
				gone[v.Name] = !h.value(v).needFull && !v.IsOutput
				if !gone[v.Name] {
					nodes = append(nodes, n.NodeProto)
				}
				continue
			}
		}
		if h.node(n).half && h.node(n).clamp != nil && clamped[h.node(n).clamp] == "" {
			clamped[h.node(n).clamp] = h.Fresh(h.node(n).clamp.Name + "_mask" + h.suffix)
			nodes = append(nodes, h.clampMask(h.node(n).clamp.Name, clamped[h.node(n).clamp])...)
		}
		if err := h.retype(n, clamped[h.node(n).clamp]); err != nil {
			return err
		}
		nodes = append(nodes, n.NodeProto)
		for _, v := range n.Out {
			switch {
			case !isFloat(v):
			case h.node(n).half && (h.value(v).needFull || v.IsOutput):
				nodes = append(nodes, h.cast(h.value(v).halfName, v.Name, tensor.TypeFloat32))
			case h.node(n).half:
				gone[v.Name] = true
			case h.value(v).needHalf:
				nodes = append(nodes, h.cast(v.Name, h.nameHalf(v), h.elem))
			}
		}
	}
	p := g.Proto
	p.Node = nodes
	p.Initializer = append(slices.DeleteFunc(p.Initializer, func(t *onnx.TensorProto) bool { return gone[t.GetName()] }), added...)
	p.ValueInfo = slices.DeleteFunc(p.ValueInfo, func(v *onnx.ValueInfoProto) bool { return gone[v.GetName()] })
	return nil
}

// retype points n at the forms it reads and writes.
func (h *halver) retype(n *onnx.Node, mask string) error {
	p := n.NodeProto
	if v := n.Operand(0); readsShapeOnly(n) && v != nil && h.value(v).halfName != "" && !h.value(v).needFull {
		p.Input[0] = h.value(v).halfName
	}
	if !h.node(n).half {
		if h.node(n).keep != "" && n.Op() != "Constant" {
			if p.GetName() == "" {
				p.Name = new(h.Fresh(p.GetOpType() + "_fp32"))
			}
			h.stats.Kept = append(h.stats.Kept, p.GetName())
		}
		return nil
	}
	h.stats.Converted++
	for i, v := range n.In {
		switch {
		case !isFloat(v) || floatOnly(n.Op(), i):
		case v == h.node(n).clamp:
			p.Input[i] = mask
		default:
			p.Input[i] = h.value(v).halfName
		}
	}
	for i, v := range n.Out {
		if isFloat(v) {
			p.Output[i] = h.nameHalf(v)
		}
	}
	switch {
	case n.Op() == "Cast" && isFloat(n.Result(0)):
		p.SetAttr(onnx.IntAttr("to", int64(h.elem)))
	case n.Op() == "ConstantOfShape":
		half, err := h.narrow(cmp.Or(p.Attr("value").GetT(), floatTensor("", []int64{1}, 0)), "", h.elem)
		if err != nil {
			return err
		}
		p.SetAttr(onnx.TensorAttr("value", half))
	}
	return nil
}

// nameHalf returns the name of v's 16-bit form, which it picks on first use.
func (h *halver) nameHalf(v *onnx.Value) string {
	if h.value(v).halfName == "" {
		h.value(v).halfName = h.Fresh(v.Name + h.suffix)
	}
	return h.value(v).halfName
}

// halfConstant returns v in 16 bits, or nil if that is not wanted or is
// better left to a Cast.
func (h *halver) halfConstant(v *onnx.Value) (*onnx.TensorProto, error) {
	if v.Constant == nil || !h.value(v).needHalf {
		return nil, nil
	}
	if size := 4 * v.Constant.Info().Shape.Len(); v.Constant.IsExternal() || h.value(v).needFull || v.IsOutput {
		// Either way a 16-bit copy would make the model larger.
		if size > inlineEach || h.inlined+size > inlineTotal {
			return nil, nil
		}
		h.inlined += size
	}
	h.stats.Weights++
	return h.narrow(v.Constant, h.nameHalf(v), h.elem)
}

func (h *halver) cast(from, to string, elem tensor.DataType) *onnx.NodeProto {
	h.stats.Casts++
	return h.NewNode("Cast", []string{from}, to, onnx.IntAttr("to", int64(elem)))
}

// clampMask makes the 16-bit value to from the FP32 mask.
func (h *halver) clampMask(mask, to string) []*onnx.NodeProto {
	h.stats.Masks++
	clipped := h.Fresh(mask + "_clamped")
	cast := h.cast(clipped, to, h.elem)
	if h.opset < 11 {
		return []*onnx.NodeProto{
			h.NewNode("Clip", []string{mask}, clipped, onnx.FloatAttr("min", -h.maskLimit), onnx.FloatAttr("max", h.maskLimit)),
			cast,
		}
	}
	low, high := h.Fresh(mask+"_low"), h.Fresh(mask+"_high")
	return []*onnx.NodeProto{
		h.constantNode(floatTensor(low, nil, -h.maskLimit)),
		h.constantNode(floatTensor(high, nil, h.maskLimit)),
		h.NewNode("Clip", []string{mask, low, high}, clipped),
		cast,
	}
}
