package precision

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// decide sets half on the nodes that move to 16 bits, and notes for each
// value which of its two forms is read.
func (a analysis) decide(g *onnx.Graph, layerNormFP32 bool) {
	nodes := g.AllNodes()
	a.keepNormalizations(nodes, layerNormFP32)
	a.keepIndexArithmetic(nodes)

	for _, n := range nodes {
		if a.endsNormOfFP32(n) {
			a.holdUsers(n, true)
		}
		if a.node(n).keep != "" || !halfOps[n.Op()] || a.isFlexible(n) {
			continue
		}
		data := floatData(n)
		a.node(n).half = len(data) > 0 && (!followOps[n.Op()] || a.node(n).clamp != nil || some(data, a.comesHalf))
	}
	// Backwards, so that a flexible node knows what all its users want.
	for _, n := range slices.Backward(nodes) {
		if a.node(n).keep == "" && halfOps[n.Op()] && a.isFlexible(n) {
			a.node(n).half = some(n.Out, func(v *onnx.Value) bool { return v != nil && a.value(v).needHalf }) &&
				!some(n.Out, func(v *onnx.Value) bool { return v != nil && (a.value(v).needFull || v.IsOutput) })
		}
		for i, v := range n.In {
			switch {
			case !isFloat(v) || readsShapeOnly(n):
			case a.node(n).half && !floatOnly(n.Op(), i) && v != a.node(n).clamp:
				a.value(v).needHalf = true
			default:
				a.value(v).needFull = true
			}
		}
	}
}

func readsShapeOnly(n *onnx.Node) bool { return n.Op() == "Shape" || n.Op() == "Size" }

// isFlexible reports whether n can make either type at no cost, having no
// float activation for an input.
func (a analysis) isFlexible(n *onnx.Node) bool {
	out := n.Result(0)
	return isFloat(out) && (a.fixed(out) || len(floatData(n)) == 0)
}

// comesHalf reports whether reading v in 16 bits is the cheaper way.
func (a analysis) comesHalf(v *onnx.Value) bool {
	switch {
	case v.Producer == nil && v.Constant == nil:
		return false
	case v.Constant != nil:
		// An embedding table is worth halving, unless that takes a Cast of
		// the whole table where a Cast of the chosen rows would do.
		return !v.Constant.IsExternal() && every(v.Users, func(n *onnx.Node) bool { return n.Op() == "Gather" || productOps[n.Op()] })
	}
	return a.node(v.Producer).half
}

// holdAsNorm keeps n in FP32 as part of a normalization, which replaces a less specific reason.
func (a analysis) holdAsNorm(n *onnx.Node) {
	if a.node(n).keep == "" || a.node(n).keep == reasonOverflow || a.node(n).keep == reasonOperator {
		a.node(n).keep = reasonNorm
	}
}

// keepNormalizations completes the decomposed layer and RMS norms. The part
// from the square to the division is fragile and so already held; centring
// joins it because the difference of two close numbers needs their low bits.
func (a analysis) keepNormalizations(nodes []*onnx.Node, affine bool) {
	for _, n := range nodes {
		if !isSquare(n) || !isFloat(n.Operand(0)) || n.Result(0) == nil {
			continue
		}
		x := n.Operand(0)
		if x.From() == "ReduceMean" {
			a.holdAsNorm(x.Producer) // the variance as E[x²] - E[x]²
		}
		if !some(n.Result(0).Users, func(u *onnx.Node) bool { return u.Op() == "ReduceMean" || u.Op() == "ReduceSum" }) {
			continue
		}
		for x.From() == "Cast" && isFloat(x.Producer.Operand(0)) {
			a.holdAsNorm(x.Producer)
			x = x.Producer.Operand(0)
		}
		if x.From() == "Sub" && x.Producer.Operand(1).From() == "ReduceMean" {
			mean := x.Producer.Operand(1)
			a.holdAsNorm(mean.Producer)
			x = x.Producer.Operand(0)
			// Some exporters centre twice, once for each use.
			for _, u := range mean.Users {
				if u.Op() == "Sub" {
					a.holdAsNorm(u)
				}
			}
		}
		if affine && x.From() == "Add" {
			a.holdAsNorm(x.Producer) // the residual sum
		}
		a.node(n).keep = reasonNorm
		a.holdUsers(n, affine)
	}
}

// endsNormOfFP32 reports whether n is the division of a layer norm whose input
// is in FP32 for more than the norm's sake. Its scale and shift have to match:
// ONNX Runtime fuses the pattern across Casts, and then refuses mixed types.
func (a analysis) endsNormOfFP32(n *onnx.Node) bool {
	if n.Op() != "Div" || a.node(n).keep != reasonNorm || n.Operand(0).From() != "Sub" {
		return false
	}
	x := n.Operand(0).Producer.Operand(0)
	return isFloat(x) && (!a.comesHalf(x) || x.IsOutput ||
		some(x.Users, func(u *onnx.Node) bool { return a.node(u).keep != "" && u.Op() != "Sub" && u.Op() != "ReduceMean" }))
}

// holdUsers follows a normalization from n to its end.
func (a analysis) holdUsers(n *onnx.Node, affine bool) {
	out := n.Result(0)
	if out == nil {
		return
	}
	for _, u := range out.Users {
		scaleOrShift := (u.Op() == "Mul" || u.Op() == "Add") && some(floatData(u), a.fixed)
		if a.node(u).keep != reasonNorm && (a.fragile(out) && a.node(u).keep != "" || affine && scaleOrShift) {
			a.node(u).keep = reasonNorm
			a.holdUsers(u, affine)
		}
	}
}

// keepIndexArithmetic holds the arithmetic that ends in an integer, a range
// or a scale, where a rounding error becomes another shape or index.
func (a analysis) keepIndexArithmetic(nodes []*onnx.Node) {
	exact := map[*onnx.Value]bool{}
	for _, n := range slices.Backward(nodes) {
		feeds := lightOps[n.Op()] && some(n.Out, func(v *onnx.Value) bool { return exact[v] })
		if feeds && a.node(n).keep == "" {
			a.node(n).keep = reasonShape
		}
		toInteger := n.Op() == "Cast" && isInteger(tensor.DataType(n.Attr("to").GetI()))
		for i, v := range n.In {
			if isFloat(v) && (feeds || toInteger || n.Op() == "Range" || floatOnly(n.Op(), i)) {
				exact[v] = true
			}
		}
	}
}

// isInteger reports whether elem is wide enough for an index.
func isInteger(elem tensor.DataType) bool {
	return elem == tensor.TypeInt32 || elem == tensor.TypeInt64
}
