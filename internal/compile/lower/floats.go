package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// specials is a set of the kinds of unusual floats that a tensor is likely to hold. They are followed
// from their sources up to the next layer, such as a MatMul or Conv, so that ordinary networks stay as they are.
type specials uint8

const (
	// extreme floats are infinite or very large. They come from an input, a logarithm or the constant of a mask.
	extreme specials = 1 << iota
	// nan comes from an input, a constant, or an operator that makes it of numbers.
	nan
	// subnormal floats come from a constant, such as an epsilon of 1e-40.
	subnormal
)

// leastNormal is the least float32 that has all its digits.
const leastNormal = 0x1p-126

const (
	rearrangeList = ` Concat Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where `
	extremeList   = rearrangeList + `Abs Add Cast CumSum Div Max Min Mul Neg ReduceMax ReduceMin ReduceSum ScatterElements ScatterND Sub Sum `
	makesNaNList  = ` Acos Acosh Asin Atanh Div Log Mod Sqrt `
)

var (
	makesNaN = onnx.Ops(makesNaNList)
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
	case v.Producer == nil:
		s = extreme | nan
	case betweenLayers[v.From()]:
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
		s |= n.specialsOf(v)
	}
	op := n.Op()
	switch {
	case op == "Log":
		s = s&nan | extreme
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

// A path leads from a tensor through some operators to others.
type path struct{ through, to onnx.OpSet }

// departure is a question to [node.reaches].
type departure struct {
	from *onnx.Value
	path *path
}

// reaches reports whether v's elements take a path. v may be nil.
func (n node) reaches(v *onnx.Value, p *path) bool {
	found, done := n.reached[departure{v, p}]
	if done || v == nil {
		return found
	}
	found = slices.ContainsFunc(v.Users, func(user *onnx.Node) bool {
		return p.to[user.Op()] || p.through[user.Op()] && slices.ContainsFunc(user.Out, func(out *onnx.Value) bool { return n.reaches(out, p) })
	})
	n.reached[departure{v, p}] = found
	return found
}
