package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// sign is what is known of all the elements of a tensor. It shows that a normalization makes no NaN.
type sign uint8

const (
	anySign sign = iota
	nonNegative
	positive
)

var (
	// keepsSign are the operators whose results have the sign of their first operand, and sharesSign those that need it of all.
	keepsSign = onnx.Ops(`AveragePool Cast CumSum Expand Flatten Gather GatherElements GatherND GlobalAveragePool Identity MaxPool ReduceMax
		ReduceMean ReduceMin ReduceProd ReduceSum Reshape Slice Split Squeeze Tile Transpose Unsqueeze`)
	sharesSign    = onnx.Ops("Concat Div MatMul Mean Min Mul Reciprocal Where")
	neverNegative = onnx.Ops("Abs Exp ReduceL1 ReduceL2 ReduceSumSquare Relu Sigmoid Softmax Softplus") // The Exp of -104 is 0.
)

// signOf takes any value, and nil.
func (n node) signOf(v *onnx.Value) sign {
	s, done := n.signs[v]
	if done || v == nil {
		return s
	}
	switch {
	case v.MayFold() || elements(v) != nil:
		s = positive // What follows from shapes is a size, or a scale.
		if values, _ := n.numbers(v); len(values) > 0 && !(slices.Min(values) > 0) {
			s = anySign
			if slices.Min(values) == 0 {
				s = nonNegative
			}
		}
	case v.Type.DataType() == tensor.TypeBool || v.Type.DataType() == tensor.TypeUint8:
		s = nonNegative
	case v.Producer != nil:
		s = node{v.Producer, n.pass}.signOfResult()
		if !holdsFloats(v) {
			s = min(s, nonNegative) // A fraction becomes 0.
		}
	}
	n.signs[v] = s
	return s
}

func (n node) signOfResult() sign {
	of := func(i int) sign { return n.signOf(n.Operand(i)) }
	switch op := n.Op(); {
	case op == "Cosh", op == "ReduceSum" && n.Operand(0).From() == "Exp" && lessItsMaximum(n.Operand(0).Producer.Operand(0)):
		return positive
	case keepsSign[op]:
		return of(0)
	case op == "Sqrt":
		return max(of(0), nonNegative)
	case neverNegative[op], op == "Mul" && n.Operand(0) == n.Operand(1), op == "Pow" && n.hasExponents(2):
		return nonNegative
	case op == "Pow":
		return of(0)
	case op == "Max", op == "Clip" && (!n.given(2) || of(2) == positive):
		if n.AttrFloat("min", 0) > 0 {
			return positive
		}
		return max(of(0), of(1))
	case op == "Add" && of(0) != anySign && of(1) != anySign:
		return max(of(0), of(1))
	case sharesSign[op]:
		s := positive
		for i := 0; i < len(n.In) && s != anySign; i++ {
			if op != "Where" || i > 0 {
				s = min(s, of(i))
			}
		}
		return s
	}
	return anySign
}

// lessItsMaximum reports whether v is x - ReduceMax(x), as in a Softmax that is written out.
func lessItsMaximum(v *onnx.Value) bool {
	if v.From() != "Sub" {
		return false
	}
	most := v.Producer.Operand(1).Through("Expand", "Reshape", "Unsqueeze")
	return most.From() == "ReduceMax" && most.Producer.Operand(0) == v.Producer.Operand(0)
}

// hasExponents reports whether a Pow has constant exponents that are multiples of step, and not negative.
func (n node) hasExponents(step float64) bool {
	exponents, known := n.constant(1)
	return known && !slices.ContainsFunc(exponents, func(x float64) bool { return x < 0 || math.Mod(x, step) != 0 })
}
