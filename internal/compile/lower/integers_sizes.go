package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// sizeUse finds the values that are computed from sizes, and only give other tensors theirs.
type sizeUse struct {
	ranges *onnx.Ranges
	// takers has the operators at which such a value may end, with the first operand that is a shape tensor.
	takers map[string]int
	// between are the operators that it may pass on its way. Nil means all.
	between onnx.OpSet
	known   map[*onnx.Value]bool
}

// shapeTensors finds what TensorRT computes on the host, in integers, where it reports a division by zero by itself.
func shapeTensors(ranges *onnx.Ranges) sizeUse {
	takers := map[string]int{"ConstantOfShape": 0, "Expand": 1, "Pad": 1, "Range": 0, "Reshape": 1, "Resize": 2, "Slice": 1, "Split": 1, "Tile": 1, "TopK": 1}
	return sizeUse{ranges, takers, nil, map[*onnx.Value]bool{}}
}

// reshapeFactors finds the factors of a Reshape's volume. That is its operand's, so they cannot overflow in a valid run.
func reshapeFactors(ranges *onnx.Ranges) sizeUse {
	return sizeUse{ranges, map[string]int{"Reshape": 1}, onnx.Ops("Cast Concat Identity Mul Reshape Squeeze Unsqueeze"), map[*onnx.Value]bool{}}
}

// only reports whether v is used in no other way. v may be nil.
func (u sizeUse) only(v *onnx.Value) bool {
	only, done := u.known[v]
	if done || v == nil {
		return only || v == nil
	}
	only = !v.IsOutput && u.ranges.FromShapes(v) && !slices.ContainsFunc(v.Users, func(user *onnx.Node) bool {
		if first, takes := u.takers[user.Op()]; takes && slices.Index(user.In, v) >= first || user.Op() == "Shape" {
			return false
		}
		return u.between != nil && !u.between[user.Op()] || slices.ContainsFunc(user.Out, func(result *onnx.Value) bool { return !u.only(result) })
	})
	u.known[v] = only
	return only
}
