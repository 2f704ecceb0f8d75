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

// reduceAngle subtracts whole turns first, since the error of TensorRT's sine grows with the angle: to 0.04 at a million.
// Each product of halves is exact, and the last term is what float32 lacks of 2π. Line 8 can round a scalar
// to seven decimal digits, which these constants bear.
func reduceAngle(n node) []*onnx.NodeProto {
	if !n.needsExactFloats() {
		return nil
	}
	const turn, turnHigh = float64(float32(2 * math.Pi)), 6.28125
	e, dt := n.emit(), n.dataType(0)
	angle := e.convert(n.input(0), dt, tensor.TypeFloat32)
	x, turns := angle, e.op("Floor", e.add(e.div(angle, e.float32(turn)), e.float32(0.5)))
	high, low := e.halves(turns)
	for _, half := range []string{high, low} {
		x = e.sub(e.sub(x, e.mul(half, e.float32(turnHigh))), e.mul(half, e.float32(turn-turnHigh)))
	}
	y := e.op(n.Op(), e.sub(x, e.mul(turns, e.float32(2*math.Pi-turn))))
	if n.mayHold(0, extreme|large) && dt == tensor.TypeFloat32 && !n.target.ReducedPrecision && n.opset() >= 9 {
		size := e.op("Abs", angle)
		beyond := e.op("And", e.op("Greater", size, e.float32(0x1p33)), e.op("Less", size, e.float32(math.Inf(1))))
		y = e.failIfAny(e.where(beyond, e.checked(n.Op(), angle), y), beyond, "has an angle beyond 2^33")
	}
	e.requireFloat32(0)
	return e.finish(e.convert(y, tensor.TypeFloat32, dt))
}

// These paths lead to where the rounding of a Cast shows. Integers, such as those of a mask, are not followed through arithmetic.
var (
	showsRounding    = onnx.Ops("Cast Ceil Equal Floor Greater GreaterOrEqual IsInf Less LessOrEqual Round")
	floatToRounding  = &path{betweenLayers, showsRounding}
	numberToRounding = &path{onnx.Ops(rearrangeList), showsRounding}
)

// roundToHalf is for a Cast to float16 that TensorRT leaves out, as it may unless a layer or an output needs the type.
// It rounds in float32: to 11 bits, to a multiple of 2^-24, or to an infinity.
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
	size := e.op("Abs", x)
	y, _ := e.splitBits(x, 11)
	y = e.where(e.op("Less", size, e.float32(0x1p-14)), e.sub(e.add(x, e.float32(0.75)), e.float32(0.75)), y)
	y = e.where(e.op("Less", size, e.float32(65520)), y, e.mul(x, e.float32(0x1p120)))
	return e.finish(e.checked("Cast", y))
}

// roundIntegers keeps TensorRT from leaving out a Cast of integers to float32 and one straight back.
func roundIntegers(n node) []*onnx.NodeProto {
	x, to := n.Operand(0), tensor.DataType(n.AttrInt("to", 0))
	if !isInteger(to) || n.dataType(0) != tensor.TypeFloat32 ||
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
