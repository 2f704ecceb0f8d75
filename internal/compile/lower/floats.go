package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// specials is a set of the kinds of unusual floats that a tensor is likely to hold. Most are followed
// from their sources up to the next layer, such as a MatMul or Conv, so that ordinary networks stay as they are.
type specials uint8

const (
	// extreme floats are infinite or very large. They come from an input, a logarithm or the constant of a mask.
	extreme specials = 1 << iota
	// nan comes from an input, a constant, or an operator that makes it of numbers.
	nan
	// subnormal floats come from a constant, such as an epsilon of 1e-40.
	subnormal
	// nonFinite floats can occur in ordinary use, for a Where to replace. They come from an input, or from a node that [node.makes] them.
	nonFinite
	// mask is an input, which has infinities wherever the caller likes.
	mask
	// masked floats have infinities that stand for nothing. They come from adding a mask, from a Where that selects them by data, or from a Log.
	masked
	// maskedOut is the NaN of a Softmax whose row is all masked. It is passed on, since a check would undo the fusion of attention.
	maskedOut
	// large floats have no known bound. They follow from a float input, or from a product with a constant above 4.
	large

	throughLayers = maskedOut | large
)

// leastNormal is the least float32 that has all its digits.
const leastNormal = 0x1p-126

const (
	rearrangeList = ` Concat Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where `
	extremeList   = rearrangeList + `Abs Add Cast CumSum Div Max Min Mul Neg ReduceMax ReduceMin ReduceSum ScatterElements ScatterND Sub Sum `
	makesNaNList  = ` Acos Acosh Asin Atanh Div Log Mod Sqrt `
)

var (
	makesNaN  = onnx.Ops(makesNaNList)
	keepsMask = onnx.Ops(rearrangeList, "Add Cast")
	rescales  = onnx.Ops("Div Mul Sub")
	// keepsExtremes are the operators through which an extreme element reaches the result.
	keepsExtremes = onnx.Ops(extremeList)
	// betweenLayers are those through which the other specials are followed.
	betweenLayers = onnx.Ops(extremeList, makesNaNList, `Atan AveragePool Ceil Clip Cos Cosh Elu Erf Exp Floor GlobalAveragePool HardSigmoid LeakyRelu Mean
		Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSumSquare Relu Resize Round Sigmoid Sin Sinh Softmax Softplus Tan Tanh`)
)

// mayHold reports whether operand i is likely to hold one of these kinds.
func (n node) mayHold(i int, kinds specials) bool { return n.specialsOf(n.Operand(i))&kinds != 0 }

// specialsOf takes any value, and nil.
func (n node) specialsOf(v *onnx.Value) specials {
	if v == nil || v.Type.DataType() != tensor.TypeFloat32 && v.Type.DataType() != tensor.TypeFloat16 {
		return 0
	}
	s, done := n.specials[v]
	switch {
	case done:
	case elements(v) != nil:
		s = n.specialsOfConstant(v)
	case v.IsInput:
		s = extreme | nan | nonFinite | mask | large
	case v.Producer == nil:
		s = extreme | nan
	default:
		s = node{v.Producer, n.pass}.specialsOfResult()
	}
	n.specials[v] = s
	return s
}

func (n node) specialsOfConstant(v *onnx.Value) (s specials) {
	count := elements(v).Info().Shape.Len()
	if count > onnx.MaxElements { // Larger ones are weights.
		return 0
	}
	values, _ := n.numbers(v)
	for _, x := range values {
		switch size := math.Abs(x); {
		case math.IsNaN(x):
			s |= nan
		case size >= math.MaxFloat32:
			s |= extreme
		case size > 0 && size < leastNormal && count == 1:
			s |= subnormal
		}
	}
	return s
}

func (n node) specialsOfResult() (s specials) {
	for _, v := range n.In {
		held := n.specialsOf(v)
		// The NaN of a whole row survives in a residual connection, so the branch beside that need not keep it.
		if held&maskedOut != 0 && !isResidual(n.Node) && slices.ContainsFunc(v.Users, isResidual) {
			held &^= maskedOut
		}
		s |= held
	}
	op := n.Op()
	made := n.makes()
	switch {
	case (op == "Softmax" || op == "LogSoftmax" || maskOperand[op] > 0) && s&(mask|masked) != 0:
		s = s&^(mask|masked) | maskedOut
	case n.replacesNaN():
		s &^= maskedOut
	case s&mask != 0 && isResidual(n.Node), made&program.Infinite != 0 && (op == "Where" || op == "Log"):
		s |= masked
	case !keepsMask[op] && (!rescales[op] || !n.Operand(1).MayFold()):
		s &^= mask | masked
	}
	if made != 0 && op != "Where" {
		s |= nonFinite
	}
	if (op == "Mul" || op == "MatMul") && s&large == 0 && (n.isLargeFactor(0) || n.isLargeFactor(1)) {
		s |= large
	}
	switch {
	case !betweenLayers[op]:
		return s & throughLayers
	case op == "Log":
		s = s&^subnormal | extreme
	case !keepsExtremes[op]:
		s &^= extreme
	}
	scales := len(n.In) == 2 && (n.Operand(1).MayFold() || n.Operand(1).From() == "Sqrt")
	switch {
	case makesNaN[op] && scales: // by a constant, or as a normalization does
		s = s&^nan | n.specialsOf(n.Operand(0))&nan
	case makesNaN[op] && !n.Operand(0).MayFold() || op == "Div":
		s |= nan
	}
	return s
}

func isResidual(n *onnx.Node) bool {
	return n.Op() == "Add" && !n.Operand(0).MayFold() && !n.Operand(1).MayFold()
}

// isLargeFactor reports whether operand i is a constant that can take a 32-bit integer beyond 2^33. Weights are not read.
func (n node) isLargeFactor(i int) bool {
	shape := n.OperandType(i).Shape
	return shape != nil && shape.Len() <= onnx.MaxElements && n.holds(i, func(x float64) bool { return math.Abs(x) > 4 })
}

// A path leads from a tensor through some operators to others.
type path struct{ through, to onnx.OpSet }

// departure is a question to [node.reaches].
type departure struct {
	from *onnx.Value
	path *path
}

// reaches reports whether v's elements take a path. The nodes of a check do not count. v may be nil.
func (n node) reaches(v *onnx.Value, p *path) bool {
	found, done := n.reached[departure{v, p}]
	if done || v == nil {
		return found
	}
	found = slices.ContainsFunc(v.Users, func(user *onnx.Node) bool {
		return p.to[user.Op()] && user.GetDocString() != trustedMark || p.through[user.Op()] && slices.ContainsFunc(user.Out, func(out *onnx.Value) bool { return n.reaches(out, p) })
	})
	n.reached[departure{v, p}] = found
	return found
}
