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
func (m *magnitudes) overflowed() map[string]bool {
	names := map[string]bool{}
	for _, n := range m.main.AllNodes() {
		y, loses := n.Result(0), dropsNaN[n.Op()] || passesOverNaN[n.Op()] || node{n, m.pass}.clamps()
		if y != nil && loses && (m.overflows(y) || slices.ContainsFunc(n.In, m.overflows)) {
			names[y.Name] = true
		}
	}
	return names
}

// toSelection is the way of an input that may be a mask, and so may hold the least float.
var toSelection = &path{keepsExtremes, onnx.Ops("ArgMax ArgMin Attention LogSoftmax Softmax TopK com.microsoft.Attention com.microsoft.MultiHeadAttention")}

// inputLimits returns the power of two from which on each float input may make a tensor overflow whose infinities would be lost, or 0 if there is none.
// The masks share one limit, and the other inputs another.
func (m *magnitudes) inputLimits(lost map[*onnx.Value]loss) map[*onnx.Value]int {
	var exposed, data, masks []*onnx.Value
	for v, l := range lost {
		switch {
		case v.IsInput && node{pass: m.pass}.reaches(v, toSelection):
			masks = append(masks, v)
		case v.IsInput:
			data = append(data, v)
		case (l.classes&program.Infinite != 0 || l.classes&program.NaN != 0 && products[v.From()]) && !m.overflows(v):
			exposed = append(exposed, v)
		}
	}
	const widest = 128 // No float32 reaches 2^128, so that is no limit.
	limits, sizes := map[*onnx.Value]int{}, map[*onnx.Value]float64{}
	for _, inputs := range [][]*onnx.Value{data, masks} {
		set := func(power int) {
			for _, v := range inputs {
				limits[v], sizes[v] = power%widest, math.Ldexp(1, power)
			}
		}
		set(sort.Search(widest, func(power int) bool {
			set(power + 1)
			larger := magnitudes{m.pass, m.main, maps.Clone(sizes), m.constants}
			return len(inputs) > 0 && power >= ordinaryInput && slices.ContainsFunc(exposed, larger.overflows)
		}))
	}
	return limits
}
