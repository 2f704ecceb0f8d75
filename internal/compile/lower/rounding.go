package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// roundingRewrites are for the nodes that TensorRT rounds more coarsely than their type asks, or not at all.
var roundingRewrites = []rewrite{
	{"angle reduced", onnx.Ops("Cos Sin Tan"), Target.hasOlderParser, reduceAngle},
	{"rounding to float16", onnx.Ops("Cast"), Target.simplifiesFloats, roundToHalf},
	{"rounding to float32", onnx.Ops("Cast"), Target.simplifiesFloats, roundIntegers},
	{"subnormal scaled", onnx.Ops("Div Log Reciprocal"), Target.simplifiesFloats, scaleSubnormals},
}

// twoOverPi holds the first digits of 2/π after the point, in base 4096.
var twoOverPi = [...]float64{0xA2F, 0x983, 0x6E4, 0xE44, 0x152, 0x9FC, 0x275, 0x7D1, 0xF53, 0x4DD, 0xC0D, 0xB62, 0x959}

// reduceAngle drops whole turns first, since the error of TensorRT's sine grows with the angle: to 0.04 at a million.
// This is Payne and Hanek's method: each product of a half of the angle and a digit of 1/2π is exact, and so is its fraction.
func reduceAngle(n node) []*onnx.NodeProto {
	if !n.needsExactFloats() {
		return nil
	}
	// Three digits serve up to 2^38, far beyond where a layer's own rounding exceeds a turn. Eleven serve any float32.
	digits := 3
	if n.mayHold(0, extreme) && n.dataType(0) == tensor.TypeFloat32 && !n.target.ReducedPrecision {
		digits = 11
	}
	const shift = 40 // which keeps the last digits normal, and the halves of the greatest float finite
	e := n.emit()
	digit := func(d float64, place int) string { return e.float32(math.Ldexp(d, shift-2-12*(place+1))) }
	x := e.mul(e.convert(n.input(0), n.dataType(0), tensor.TypeFloat32), e.float32(1.0/(1<<shift)))
	high, low := e.halves(x)
	turns := e.mul(x, digit(twoOverPi[digits]+twoOverPi[digits+1]/4096, digits))
	for place := digits - 1; place >= 0; place-- {
		d := digit(twoOverPi[place], place)
		turns = e.add(e.add(turns, e.fraction(e.mul(low, d))), e.fraction(e.mul(high, d)))
	}
	y := e.op(n.Op(), e.mul(e.fraction(turns), e.float32(2*math.Pi)))
	e.requireFloat32(0)
	return e.finish(e.convert(y, tensor.TypeFloat32, n.dataType(0)))
}

// fraction emits the float32 x less a whole number next to it.
func (e *emitter) fraction(x string) string {
	if e.n.opset() < 11 {
		return e.sub(x, e.op("Floor", e.add(x, e.float32(0.5))))
	}
	return e.sub(x, e.op("Round", x))
}

// These paths lead to where the rounding of a Cast shows. Integers, such as those of a mask, are not followed through arithmetic.
var (
	showsRounding    = onnx.Ops("Cast Ceil Equal Floor Greater GreaterOrEqual IsInf Less LessOrEqual Round")
	floatToRounding  = &path{betweenLayers, showsRounding}
	numberToRounding = &path{onnx.Ops(rearrangeList), showsRounding}
)

// roundToHalf is for a Cast to float16 that TensorRT leaves out, as it may unless a layer or an output needs the type.
// It rounds in float32: to 11 bits as [emitter.halves] does to 12, to a multiple of 2^-24, or to an infinity.
func roundToHalf(n node) []*onnx.NodeProto {
	from, p := n.dataType(0), floatToRounding
	if n.isIndexType(0) {
		p = numberToRounding
	}
	if n.AttrInt("to", 0) != int64(tensor.TypeFloat16) || from != tensor.TypeFloat32 && !n.isIndexType(0) ||
		n.marked() || n.opset() < 9 || n.Operand(0).MayFold() || !n.reaches(n.Result(0), p) {
		return nil
	}
	e := n.emit()
	x := e.convert(n.input(0), from, tensor.TypeFloat32)
	size, small := e.op("Abs", x), e.mul(x, e.float32(0x1p-13))
	sum := e.add(x, small)
	y := e.mul(e.sub(sum, e.sub(sum, small)), e.float32(0x1p13))
	y = e.where(e.op("Less", size, e.float32(0x1p-14)), e.sub(e.add(x, e.float32(0.75)), e.float32(0.75)), y)
	y = e.where(e.op("Less", size, e.float32(65520)), y, e.mul(x, e.float32(0x1p120)))
	return e.finish(e.checked("Cast", y))
}

// roundIntegers keeps TensorRT from leaving out a Cast of integers to float32 and one straight back.
func roundIntegers(n node) []*onnx.NodeProto {
	x, to := n.Operand(0), tensor.DataType(n.AttrInt("to", 0))
	if to != tensor.TypeInt32 && to != tensor.TypeInt64 || n.dataType(0) != tensor.TypeFloat32 ||
		x.From() != "Cast" || x.MayFold() || !(node{x.Producer, n.pass}).isIndexType(0) {
		return nil
	}
	e := n.emit()
	return e.finish(e.cast(e.op("Floor", n.input(0)), to))
}

// scaleSubnormals makes the operand of a Log, or a divisor, normal. TensorRT takes a subnormal one for 0, which undoes an epsilon.
func scaleSubnormals(n node) []*onnx.NodeProto {
	last, kinds := len(n.In)-1, subnormal
	if n.Op() == "Log" {
		kinds |= extreme
	}
	if n.marked() || n.dataType(0) != tensor.TypeFloat32 || n.opset() < 9 || !n.mayHold(last, kinds) {
		return nil
	}
	e, x := n.emit(), n.input(last)
	scale := e.where(e.op("Less", e.op("Abs", x), e.float32(leastNormal)), e.float32(0x1p24), e.float32(1))
	x = e.mul(x, scale)
	switch n.Op() {
	case "Log":
		return e.finish(e.sub(e.checked("Log", x), e.checked("Log", scale)))
	case "Div":
		return e.finish(e.checked("Div", e.mul(n.input(0), scale), x))
	}
	return e.finish(e.checked("Div", scale, x))
}
