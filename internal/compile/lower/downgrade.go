package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// ForParser moves a part of a lowered model to an older opset, if only that can spell one of its nodes
// as the target's parser reads it. Otherwise it returns m itself. The nodes keep their names and order.
//
// This comes after partitioning, since a node for the fallback may have no form in the older opset.
func ForParser(m *onnx.Model, t Target) *onnx.Model {
	opset := parserOpset(m, t)
	if opset == 0 {
		return m
	}
	g := m.Index()
	respelt := map[*onnx.Node][]*onnx.NodeProto{}
	for _, n := range g.AllNodes() {
		if n.IsStandard() && len(n.Bodies) == 0 {
			respelt[n] = []*onnx.NodeProto{respell(n, opset)}
		}
	}
	return atOpset(g.Replace(respelt), opset)
}

var (
	// axesMoved are the reductions whose axes became an input in opset 18.
	axesMoved = onnx.Ops(reductions, "ReduceLogSum ReduceLogSumExp")
	// axesIgnored are those of which line 8's parser does not read that input.
	axesIgnored = onnx.Ops(reductions)
)

// parserOpset returns the opset to which [ForParser] moves a model, or 0.
func parserOpset(m *onnx.Model, t Target) int64 {
	opset := int64(19) // the last with GridSample's older mode names
	if t.hasOlderParser() {
		opset = 17
	}
	if m.Opset("") > opset && m.GetGraph().HasNode(func(n *onnx.NodeProto) bool { return needsOlderOpset(n, t) }) {
		return opset
	}
	return 0
}

func needsOlderOpset(n *onnx.NodeProto, t Target) bool {
	return t.hasOlderParser() && axesIgnored[n.Op()] && at(n.Input, 1, "") != "" ||
		t.misreadsGridSampleModes() && n.Op() == "GridSample" && n.AttrString("mode", "") == "cubic"
}

// countRespelt counts the nodes for which [ForParser] will act, so that the report and the cache key show it.
func countRespelt(g *onnx.Graph, t Target, counts map[string]int) {
	if parserOpset(g.Model, t) == 0 {
		return
	}
	for _, n := range g.AllNodes() {
		if !needsOlderOpset(n.NodeProto, t) || slices.Contains(t.ExcludeOps, n.GetOpType()) {
			continue
		}
		if _, known := n.Operand(1).Ints(); known || n.Op() == "GridSample" {
			counts["older opset for the parser"]++
		}
	}
}

// laterAttributes came with opset 18 or later. Where one changes the result, the node has been rewritten or refused.
var laterAttributes = []struct {
	since      int64
	ops        onnx.OpSet
	attributes []string
}{
	{18, axesMoved, []string{"noop_with_empty_axes"}},
	{18, onnx.Ops("Resize"), []string{"antialias", "keep_aspect_ratio_policy"}},
	{18, onnx.Ops("Split"), []string{"num_outputs"}},
	{18, onnx.Ops("LpPool"), []string{"ceil_mode", "dilations"}},
	{19, onnx.Ops("Cast CastLike QuantizeLinear"), []string{"saturate"}},
	{24, onnx.Ops("Cast CastLike"), []string{"round_mode"}},
}

// respell returns a copy of n as an older opset writes it.
func respell(n *onnx.Node, opset int64) *onnx.NodeProto {
	c := n.Copy()
	for _, later := range laterAttributes {
		if later.since > opset && later.ops[n.Op()] {
			c.Attribute = slices.DeleteFunc(c.Attribute, func(a *onnx.AttributeProto) bool { return slices.Contains(later.attributes, a.GetName()) })
		}
	}
	switch op := n.Op(); {
	case axesMoved[op] && opset < 18:
		if axes, known := n.Operand(1).Ints(); known || n.Operand(1) == nil {
			c.Input = c.Input[:1]
			if len(axes) > 0 {
				c.SetAttr(onnx.IntsAttr("axes", axes...))
			}
		}
	case op == "GridSample" && slices.Contains([]string{"linear", "cubic"}, n.AttrString("mode", "")):
		c.SetAttr(onnx.StringAttr("mode", "bi"+n.AttrString("mode", "")))
	case op == "AveragePool" && opset < 19 && !dilated(node{Node: n}):
		c.DeleteAttr("dilations")
	case op == "QuantizeLinear" || op == "DequantizeLinear":
		c.Attribute = slices.DeleteFunc(c.Attribute, func(a *onnx.AttributeProto) bool { return a.GetName() != "axis" && a.GetI() == 0 })
	}
	return c
}
