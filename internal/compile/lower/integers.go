package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// integerRewrites spell out the integer operators that TensorRT lacks, or computes in floats.
var integerRewrites = []rewrite{
	{"integer Pow", onnx.Ops("Pow"), everyTarget, integerPow},
	{"integer exponent", onnx.Ops("Pow"), Target.hasOlderParser, castExponent},
	{"integer reduction", onnx.Ops("ReduceL1 ReduceMean ReduceSumSquare"), Target.hasOlderParser, reduceThroughSum},
}

// isInteger is true of the two types that TensorRT computes with as integers.
func isInteger(t tensor.DataType) bool { return t == tensor.TypeInt32 || t == tensor.TypeInt64 }

// powerBits is how many bits of an exponent count. From 64 on, every base but 0, 1 and -1 overflows.
const powerBits = 6

// integerPow multiplies out the power of an integer, which TensorRT rejects or does not promise to be exact.
func integerPow(n node) []*onnx.NodeProto {
	if !isInteger(n.dataType(0)) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	exponents, _ := n.constant(1)
	exponent := at(exponents, 0, -1)
	if len(exponents) != 1 || n.rank(1) > max(n.rank(0), 0) || exponent < 0 || exponent >= 1<<powerBits || exponent != math.Trunc(exponent) {
		if !isInteger(n.dataType(1)) {
			return nil
		}
		return e.finish(e.power(x, e.convert(n.input(1), n.dataType(1), n.dataType(0))))
	}
	if exponent == 0 {
		return e.finish(e.add(e.mul(x, e.number(0)), e.number(1)))
	}
	var power func(k int) string
	power = func(k int) string {
		switch {
		case k == 1:
			return x
		case k%2 == 1:
			return e.mul(power(k-1), x)
		}
		root := power(k / 2)
		return e.mul(root, root)
	}
	return e.finish(power(int(exponent)))
}

// castExponent gives the power of a float an exponent of that type, which line 8 needs.
func castExponent(n node) []*onnx.NodeProto {
	if !n.isFloat(0) || !isInteger(n.dataType(1)) {
		return nil
	}
	e := n.emit()
	return e.finish(e.op("Pow", n.input(0), e.cast(n.input(1), n.dataType(0))))
}

// power squares and multiplies by the bits of the exponent. It squares no further than needed, so that nothing overflows unless the result does.
func (e *emitter) power(x, exponent string) string {
	zero, one, two := e.number(0), e.number(1), e.number(2)
	// With a base from -1 to 1 only the parity matters. Any other gives 0 for a negative exponent.
	isUnit := e.op("Not", e.outside(x, e.number(-1), one))
	parity := e.op("Abs", e.sub(exponent, e.mul(e.div(exponent, two), two)))
	rest := e.where(e.op("And", isUnit, e.outside(exponent, zero, one)), e.add(parity, two), exponent)
	result := e.where(e.op("Less", rest, zero), zero, one)
	for range powerBits {
		half := e.div(rest, two)
		result = e.mul(result, e.where(e.op("Greater", rest, e.mul(half, two)), x, one))
		x = e.where(e.op("Greater", half, zero), x, one)
		x, rest = e.mul(x, x), half
	}
	return result
}

// reducedAxes returns the axes of a reduction, of which none mean all. It fails unless they are constant and some are reduced.
func (n node) reducedAxes() ([]int64, bool) {
	axes, ok := n.writtenAxes()
	return slices.Clone(axes), ok && (len(axes) > 0 || n.AttrInt("noop_with_empty_axes", 0) == 0)
}

// reduceLike emits a reduction that keeps or drops its axes as the emitter's node does.
func (e *emitter) reduceLike(op, x string, axes []int64) string {
	if e.n.AttrInt("keepdims", 1) == 0 {
		return e.reduceAway(op, x, axes...)
	}
	return e.reduce(op, x, axes...)
}

// count emits the number of elements that x has over the axes, of which none mean all.
func (e *emitter) count(x string, axes []int64) string {
	if len(axes) == 0 {
		return e.op("Size", x)
	}
	count := e.dim(x, axes[0])
	for _, a := range axes[1:] {
		count = e.mul(count, e.dim(x, a))
	}
	return count
}

// reduceThroughSum leaves ReduceSum as the only integer reduction that adds, since [Guard] makes that exact.
func reduceThroughSum(n node) []*onnx.NodeProto {
	axes, ok := n.reducedAxes()
	if !ok || !isInteger(n.dataType(0)) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	switch n.Op() {
	case "ReduceL1":
		return e.finish(e.reduceLike("ReduceSum", e.op("Abs", x), axes))
	case "ReduceSumSquare":
		return e.finish(e.reduceLike("ReduceSum", e.mul(x, x), axes))
	}
	return e.finish(e.div(e.reduceLike("ReduceSum", x, axes), e.convert(e.count(x, axes), tensor.TypeInt64, n.dataType(0))))
}
