package lower

import (
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// A layer that overflows gives infinities, and the next one makes NaNs of them. Where ordinary
// inputs may cause that, the graph keeps the NaN. Elsewhere the host refuses inputs that are large enough.

// overflowed names the results of the nodes that could lose a NaN which ordinary inputs cause by overflowing.
func (b *bounds) overflowed() map[string]bool {
	names := map[string]bool{}
	for _, n := range b.main.AllNodes() {
		y, loses := n.Result(0), dropsNaN[n.Op()] || passesOverNaN[n.Op()] || node{n, b.pass}.clamps(toActivation)
		if y != nil && loses && (b.overflows(y) || slices.ContainsFunc(n.In, b.overflows)) {
			names[y.Name] = true
		}
	}
	return names
}

// inheritOverflow has the nodes that replace n keep a NaN where n had to.
func (p *pass) inheritOverflow(n *onnx.Node, replacement []*onnx.NodeProto) {
	if p.overflowed[at(n.Output, 0, "")] {
		for _, r := range replacement {
			p.overflowed[r.Output[0]] = true
		}
	}
}

// toSelection is the way of an input that may be a mask, and so may hold the least float.
var toSelection = &path{keepsExtremes, onnx.Ops("ArgMax ArgMin Attention LogSoftmax Softmax TopK com.microsoft.Attention com.microsoft.MultiHeadAttention")}

// inputLimits returns the power of two from which on each float input may cause a NaN or an infinity that would be lost, or 0 if there is none.
// The masks share one limit, and the other inputs another.
func (b *bounds) inputLimits(lost map[*onnx.Value]loss) map[*onnx.Value]int {
	if b.target.allowsOverflow() {
		return nil
	}
	var exposed, data, masks []*onnx.Value
	for v, l := range lost {
		switch {
		case v.IsInput && node{pass: b.pass}.reaches(v, toSelection):
			masks = append(masks, v)
		case v.IsInput:
			data = append(data, v)
		case l.classes&program.NonFinite != 0:
			exposed = append(exposed, v)
		}
		for _, user := range v.Users {
			if fusesActivation[user.Op()] || (node{user, b.pass}).clamps(toSaturation) {
				exposed = append(exposed, user.Result(0))
			}
		}
	}
	exposed = slices.DeleteFunc(exposed, b.overflows)

	const widest = 128 // No float32 reaches 2^128, so that is no limit.
	limits, inputBounds := map[*onnx.Value]int{}, map[*onnx.Value]bound{}
	for _, inputs := range [][]*onnx.Value{masks, data} {
		set := func(power int) {
			for _, v := range inputs {
				limits[v], inputBounds[v] = power%widest, within(min(math.Ldexp(1, power), math.MaxFloat32)).everywhere()
			}
		}
		set(sort.Search(widest, func(power int) bool {
			set(power + 1)
			larger := b.newBounds(b.main)
			larger.found, larger.convolutions = maps.Clone(inputBounds), b.convolutions
			return len(inputs) > 0 && power >= ordinaryInput && slices.ContainsFunc(exposed, func(v *onnx.Value) bool {
				return larger.overflows(v) || lost[v].classes&program.Infinite != 0 && larger.of(v).whole().isInfinite() && !b.of(v).whole().isInfinite()
			})
		}))
	}
	return limits
}
