package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// loss has the classes of floats in a tensor that would give a plausible wrong result, and the first node that causes one.
type loss struct {
	classes program.FloatClass
	at      *onnx.Node
}

func (l loss) join(other loss) loss {
	if l.classes == 0 || other.classes&program.NaN != 0 {
		l.at = other.at
	}
	l.classes |= other.classes
	return l
}

// losses finds the loss of each value, from the outputs backwards.
type losses struct {
	*pass
	of map[*onnx.Value]loss
	// own returns the classes that a node itself gets wrong in operand i.
	own func(n node, i int) program.FloatClass
}

func (p *pass) findLosses(g *onnx.Graph, own func(node, int) program.FloatClass) map[*onnx.Value]loss {
	l := losses{p, map[*onnx.Value]loss{}, own}
	l.graph(g, loss{})
	return l.of
}

func (l losses) add(v *onnx.Value, more loss) {
	if v != nil && more.classes != 0 && (holdsFloats(v) || v.Type.DataType() == tensor.TypeUndefined) {
		l.of[v] = l.of[v].join(more)
	}
}

func holdsFloats(v *onnx.Value) bool { return onnx.IsFloat(v.Type.DataType()) }

func (l losses) ofAny(values []*onnx.Value) (all loss) {
	for _, v := range values {
		all = all.join(l.of[v])
	}
	return all
}

// graph takes the loss of g's outputs.
func (l losses) graph(g *onnx.Graph, last loss) {
	for _, v := range g.Outputs {
		l.add(v, last)
	}
	for _, indexed := range slices.Backward(g.Nodes) {
		n, after := node{indexed, l.pass}, l.ofAny(indexed.Out)
		for _, body := range n.Bodies {
			l.graph(body, after)
			// A loop's results are its next inputs.
			if carried := after.join(l.ofAny(body.Inputs)); carried.classes != after.classes {
				after = carried
				l.graph(body, after)
			}
		}
		for i, v := range n.In {
			l.add(v, loss{n.causes(i, after.classes), after.at})
			if v != nil && holdsFloats(v) && !slices.Contains(l.target.ExcludeOps, n.GetOpType()) {
				l.add(v, loss{l.own(n, i), indexed})
			}
		}
	}
}

var (
	keepsValues = onnx.Ops(rearrangeList, "Cast CastLike Dropout GlobalMaxPool If MaxPool ReduceMax ReduceMin ScatterElements ScatterND TopK")
	// These give a number for both infinities, or for -Inf.
	saturates      = onnx.Ops("Atan Erf HardSigmoid Reciprocal Sigmoid Sign Tanh")
	saturatesBelow = onnx.Ops("Celu Elu Exp Selu Softmax Softplus")
	// maskOperand is the position of the operand that an attention adds to its scores.
	maskOperand = map[string]int{"Attention": 3, "com.microsoft.Attention": 5, "com.microsoft.MultiHeadAttention": 5, "com.microsoft.GroupQueryAttention": 10}
)

// causes returns the classes in operand i that can put one of these classes in a result.
func (n node) causes(i int, result program.FloatClass) program.FloatClass {
	if result == 0 {
		return 0
	}
	var subnormal program.FloatClass
	// A constant that is added, or is a bound, is an epsilon.
	if result&program.Subnormal != 0 && (betweenLayers[n.Op()] || keepsValues[n.Op()]) &&
		n.signOf(n.Result(0)) != positive && (n.Op() != "Add" || !n.Operand(1-i).MayFold()) {
		subnormal = program.Subnormal
	}
	return subnormal | n.causesNonFinite(i, result&program.NonFinite)&^n.filters()
}

func (n node) causesNonFinite(i int, result program.FloatClass) program.FloatClass {
	op, nan := n.Op(), result&program.NaN
	switch {
	case result == 0:
		return 0
	case n.replacesNaN() && i == 2:
		return result &^ program.NaN
	case keepsValues[op]:
		return result
	case op == "Neg":
		return negated(result)
	case op == "Relu" || op == "Clip" || op == "Max" || op == "Min":
		return result &^ n.clipped(i)
	case op == "Add" || op == "Sum" || op == "Sub":
		// The sum of two infinities is NaN only if one is +Inf, so a mask may hold the other.
		if !n.Operand(1 - i).MayFold() {
			result |= program.PlusInf
		}
		if op == "Sub" && i == 1 {
			return negated(result)
		}
		return result
	case saturates[op] || op == "Div" && i == 1:
		return nan
	case (op == "Mul" || op == "Div") && result&program.Infinite != program.Infinite && n.signOf(n.Operand(1-i)) == positive:
		return result
	case saturatesBelow[op] || i > 0 && maskOperand[op] == i:
		return nan | program.PlusInf
	case op == "LogSoftmax" || op == "ReduceLogSumExp":
		return result | program.PlusInf
	}
	return nan | program.Infinite
}

func negated(c program.FloatClass) program.FloatClass {
	return c&^program.Infinite | c&program.PlusInf<<1 | c&program.MinusInf>>1
}

// clipped returns the infinities in operand i for which a Relu, Clip, Max or Min gives its bound.
func (n node) clipped(i int) (c program.FloatClass) {
	op := n.Op()
	bounds := func(k int) bool { return n.Operand(k).MayFold() && n.infinities(k) == 0 }
	if op == "Relu" || op == "Max" && bounds(1-i) || op == "Clip" && i == 0 && (bounds(1) || n.has("min")) {
		c |= program.MinusInf
	}
	if op == "Min" && bounds(1-i) || op == "Clip" && i == 0 && (bounds(2) || n.has("max")) {
		c |= program.PlusInf
	}
	return c
}

// infinities returns those that operand i holds, if it is a constant.
func (n node) infinities(i int) (c program.FloatClass) {
	for class, sign := range map[program.FloatClass]int{program.PlusInf: 1, program.MinusInf: -1} {
		if n.holds(i, func(x float64) bool { return math.IsInf(x, sign) }) {
			c |= class
		}
	}
	return c
}

// masks returns the infinities that a Where selects by data.
func (n node) masks() program.FloatClass {
	if n.Op() != "Where" || n.Operand(0).MayFold() {
		return 0
	}
	return n.infinities(1) | n.infinities(2)
}

// replacesNaN reports whether the node is Where(IsNaN(x), y, x).
func (n node) replacesNaN() bool {
	return n.Op() == "Where" && n.Operand(0).From() == "IsNaN" && n.Operand(0).Producer.Operand(0) == n.Operand(2)
}

// selects are the operators that can pass over what is masked.
var selects = onnx.Ops("Gather GatherElements GatherND GlobalMaxPool Max MaxPool Min ReduceLogSumExp ReduceMax ReduceMin Slice TopK Where")

// filters returns the classes that a node may be there to remove, as a Where is after a Log,
// or a pooling after a mask of -Inf. Its operands may hold them, and its result is checked instead.
func (n node) filters() program.FloatClass {
	op := n.Op()
	switch {
	case n.opset() < 9 || n.replacesNaN():
	case op == "Where" && !n.Operand(0).MayFold() && (n.mayHold(1, nonFinite) || n.mayHold(2, nonFinite)):
		return program.NonFinite
	case (op == "Mul" || op == "Div") && n.mayHold(0, masked) && n.signOf(n.Operand(1)) != positive, // by a temperature
		op == "Mul" && n.mayHold(1, masked) && n.signOf(n.Operand(0)) != positive:
		return program.MinusInf
	case selects[op] && (n.mayHold(0, masked) || n.mayHold(1, masked) || n.mayHold(2, masked)):
		if op == "Min" || op == "ReduceMin" {
			return program.Infinite
		}
		return program.MinusInf
	}
	return 0
}

// limitsExponent reports whether the model keeps the operand of an Exp from making it overflow.
func (n node) limitsExponent() bool {
	const most = 44 // Its Exp is below [huge].
	x := n.Operand(0)
	before := node{x.Producer, n.pass}
	switch x.From() {
	case "Clip", "Min":
		return before.clipped(0)&program.PlusInf != 0 && !before.holds(len(before.In)-1, func(x float64) bool { return x > most }) && before.AttrFloat("max", 0) <= most
	case "Neg":
		return n.signOf(before.Operand(0)) != anySign
	}
	return x.From() == "LogSoftmax" || lessItsMaximum(x)
}

// makes returns the classes that a node can make of ordinary numbers.
func (n node) makes() program.FloatClass {
	sign := func(i int) sign { return n.signOf(n.Operand(i)) }
	switch op := n.Op(); {
	case n.Result(0).MayFold():
	case op == "Acos" || op == "Acosh" || op == "Asin" || op == "Sqrt" && sign(0) == anySign:
		return program.NaN
	case op == "Log" || op == "ReduceLogSum":
		return [...]program.FloatClass{anySign: program.NaN | program.MinusInf, nonNegative: program.MinusInf, positive: 0}[sign(0)]
	case op == "Atanh", op == "Reciprocal" && sign(0) != positive, (op == "Div" || op == "Mod") && !n.Operand(1).MayFold() && sign(1) != positive:
		return program.NonFinite
	case op == "Pow" && !n.hasExponents(1) && sign(0) != positive && (sign(0) == anySign || sign(1) == anySign):
		return program.NonFinite
	case op == "Exp" && !n.limitsExponent():
		return program.PlusInf
	}
	return n.masks()
}
