package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
)

// Intervals do not know that a norm is at least as large as each of its terms, so a normalization that is written out has to be recognized.

// dividesByNorm bounds the result of a node that divides a tensor by its own norm or root mean square.
func (n node) dividesByNorm() (size float64, is bool) {
	if n.Op() == "Div" {
		return n.overNorm(n.Operand(0), n.Operand(1), false)
	}
	for i := 0; i < 2 && n.Op() == "Mul" && !is; i++ {
		x, factor := n.Operand(i), n.Operand(1-i).Through("Cast", "Expand")
		switch f := n.producer(factor); {
		case factor.From() == "Reciprocal":
			size, is = n.overNorm(x, f.Operand(0), false)
		case factor.From() == "Div" && f.isExactly(0, 1):
			size, is = n.overNorm(x, f.Operand(1), false)
		case factor.From() == "Pow" && f.isExactly(1, -0.5):
			size, is = n.overNorm(x, f.Operand(0), true)
		}
	}
	return size, is
}

// overNorm bounds x over a divisor, or over its root, if that is a norm of x.
func (n node) overNorm(x, divisor *onnx.Value, root bool) (size float64, is bool) {
	x, divisor = x.Through("Cast", "Identity"), n.withoutEpsilon(divisor)
	if !root && divisor.From() == "Sqrt" {
		divisor, root = n.withoutEpsilon(divisor.Producer.Operand(0)), true
	}
	if divisor.From() == "" || divisor.Producer.AttrInt("keepdims", 1) == 0 {
		return 0, false
	}
	reduction := n.producer(divisor)
	term := reduction.Operand(0).Through("Cast", "Identity")
	square := n.producer(term)
	isSquare := (term.From() == "Pow" && square.isExactly(1, 2) || term.From() == "Mul" && square.Operand(0) == square.Operand(1)) &&
		square.Operand(0).Through("Cast", "Identity") == x
	switch reduction.Op() {
	case "ReduceMean":
		return math.Sqrt(reduction.summands()), root && isSquare
	case "ReduceSum":
		return 1, root && isSquare || !root && term == x && n.signOf(x) != anySign
	case "ReduceSumSquare":
		return 1, root && term == x
	case "ReduceL1", "ReduceL2":
		return 1, !root && term == x
	}
	return 0, false
}

// withoutEpsilon follows v back through what can only make it larger.
func (n node) withoutEpsilon(v *onnx.Value) *onnx.Value {
	v = v.Through("Cast", "Expand", "Identity")
	switch op := v.From(); {
	case op == "Max", op == "Add" && n.signOf(v.Producer.Operand(1)) != anySign,
		op == "Clip" && v.Producer.Operand(2) == nil && v.Producer.Attr("max") == nil:
		return v.Producer.Operand(0).Through("Cast", "Expand", "Identity")
	}
	return v
}

// isExactly reports whether operand i is a constant of that one element.
func (n node) isExactly(i int, x float64) bool {
	if n.OperandType(i).Shape.Len() != 1 {
		return false
	}
	values, _ := n.constant(i)
	return len(values) == 1 && values[0] == x
}
