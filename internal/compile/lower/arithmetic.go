package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// arithmeticRewrites replace the formulas with which the parser overflows, loses precision or makes NaN.
var arithmeticRewrites = []rewrite{
	{"LogSoftmax", onnx.Ops("LogSoftmax"), everyTarget, stableLogSoftmax},
	{"ReduceLogSumExp", onnx.Ops("ReduceLogSumExp"), everyTarget, stableLogSumExp},
	{"Trilu", onnx.Ops("Trilu"), everyTarget, selectTriangle},
	{"CumSum", onnx.Ops("CumSum"), everyTarget, padCumSum},
	{"Mod of floats", onnx.Ops("Mod"), everyTarget, exactFloatMod},
	{"Mod of integers", onnx.Ops("Mod"), Target.floorsInFloat, exactIntegerMod},
	{"Sign of integers", onnx.Ops("Sign"), Target.hasOlderParser, integerSign},
}

// stableLogSoftmax avoids the logarithm of Softmax, which is -Inf for results below about -87.
func stableLogSoftmax(n node) []*onnx.NodeProto {
	axes := []int64{n.AttrInt("axis", -1)}
	if n.opset() < 13 {
		axes = n.axesFrom(n.AttrInt("axis", 1))
	}
	if axes == nil || !n.isFloat(0) {
		return nil
	}
	e := n.emit()
	return e.finish(e.logSoftmax(n.input(0), axes...))
}

// logSoftmax takes an x of the type of the node's first operand.
func (e *emitter) logSoftmax(x string, axes ...int64) string {
	dt := e.n.dataType(0)
	x = e.convert(x, dt, tensor.TypeFloat32)
	shifted := e.sub(x, e.reduce("ReduceMax", x, axes...))
	y := e.sub(shifted, e.op("Log", e.reduce("ReduceSum", e.op("Exp", shifted), axes...)))
	return e.convert(y, tensor.TypeFloat32, dt)
}

// writtenAxes returns a reduction's axes as they are written, and whether they are known.
func (n node) writtenAxes() ([]int64, bool) {
	if n.given(1) {
		return n.Operand(1).Ints()
	}
	return n.AttrInts("axes"), true
}

// stableLogSumExp subtracts the maximum before it exponentiates, which the parser does not.
func stableLogSumExp(n node) []*onnx.NodeProto {
	axes, known := n.writtenAxes()
	if !known || !n.isFloat(0) {
		return nil
	}
	if len(axes) == 0 && n.AttrInt("noop_with_empty_axes", 0) != 0 {
		return n.become("Identity", n.input(0))
	}
	e := n.emit()
	x := e.convert(n.input(0), n.dataType(0), tensor.TypeFloat32)
	// An infinite maximum would give NaN.
	most := e.op("Max", e.op("Min", e.reduce("ReduceMax", x, axes...), e.float32(math.MaxFloat32)), e.float32(-math.MaxFloat32))
	if n.opset() < 8 {
		most = e.reduce("ReduceMax", x, axes...) // Min and Max do not broadcast yet
	}
	y := e.add(e.op("Log", e.reduce("ReduceSum", e.op("Exp", e.sub(x, most)), axes...)), most)
	if n.AttrInt("keepdims", 1) == 0 {
		y = e.squeeze(y, axes...)
	}
	e.requireFloat32(0)
	return e.finish(e.convert(y, tensor.TypeFloat32, n.dataType(0)))
}

// mayBeInfinite reports whether operand 0 is of floats, and is neither made of finite constants nor cast from integers.
func mayBeInfinite(n node) bool {
	v := n.Operand(0).Through("Identity", "Expand", "Reshape", "Squeeze", "Unsqueeze", "Tile")
	if v.From() == "Cast" {
		return n.isFloat(0) && node{v.Producer, n.pass}.isFloat(0)
	}
	if v.From() == "ConstantOfShape" && v.Producer.Attr("value") == nil {
		return false
	}
	values, known := n.numbers(v)
	return n.isFloat(0) && (!known || slices.ContainsFunc(values, func(x float64) bool { return math.IsInf(x, 0) || math.IsNaN(x) }))
}

// selectTriangle avoids the parser's Trilu, which clears by multiplying with zero. Line 8 also takes at most three axes.
func selectTriangle(n node) []*onnx.NodeProto {
	dt, rank := n.dataType(0), int64(n.rank(0))
	tooMany := n.target.hasOlderParser() && rank > 3 && (n.isFloat(0) || isInteger(dt))
	if !mayBeInfinite(n) && dt != tensor.TypeBool && !tooMany {
		return nil
	}
	e, x := n.emit(), n.input(0)
	size := func(axis int64) string {
		if rank < 0 {
			return e.squeeze(e.slice(e.op("Shape", x), 0, axis, map[int64]int64{-2: -1, -1: onnx.MaxRank}[axis]), 0)
		}
		return e.dim(x, rank+axis)
	}
	diagonal, k := e.sub(e.iota(size(-1)), e.unsqueeze(e.iota(size(-2)), 1)), e.int(0)
	if n.given(1) {
		k = n.input(1)
	}
	keep := e.op("LessOrEqual", diagonal, k)
	if n.AttrInt("upper", 1) != 0 {
		keep = e.op("GreaterOrEqual", diagonal, k)
	}
	if dt == tensor.TypeBool {
		return e.finish(e.op("And", keep, x))
	}
	return e.finish(e.where(keep, x, e.number(0)))
}

// paddedMark is the doc string of the Pad that [padCumSum] puts before a CumSum.
const paddedMark = "puretrt: start of a CumSum"

// cumSumSettings are what two CumSums can differ in, but for their data.
type cumSumSettings struct{ axis, reverse, exclusive int64 }

func settingsOf(n *onnx.Node) cumSumSettings {
	axes, _ := n.Operand(1).Ints()
	return cumSumSettings{at(axes, 0, 0), n.AttrInt("reverse", 0) & 1, n.AttrInt("exclusive", 0) & 1}
}

// needsPadding reports whether a CumSum meets one of two faults. The parser's loop starts from zero times the first
// element, which may be infinite. The layer that replaced it is taken for another on equal data, whatever its settings.
func needsPadding(n node) bool {
	if v := n.Operand(0); v.From() == "Pad" && v.Producer.GetDocString() == paddedMark {
		return false
	}
	return n.target.loopsForCumSum() && mayBeInfinite(n) || n.target.mergesCumSums() && len(n.survey().cumSums) > 1
}

// padCumSum puts zeros before the data, as many as tell its settings from others, and drops their sums.
func padCumSum(n node) []*onnx.NodeProto {
	settings := settingsOf(n.Node)
	along, ok := n.axisOf(0, settings.axis)
	if _, known := n.Operand(1).Ints(); !known || !ok || !needsPadding(n) {
		return nil
	}
	e, pads := n.emit(), make([]int64, 2*n.rank(0))
	pads[along] = 1 + settings.reverse + 2*settings.exclusive
	padded := e.op("Pad", n.input(0), e.ints(pads...))
	e.mark(paddedMark)
	return e.finish(e.slice(e.with(n.Attribute...).op("CumSum", padded, e.int(along)), along, pads[along], math.MaxInt32))
}

// halves splits a float32 into two of 12 significant bits each, so that their products with other such halves are exact.
func (e *emitter) halves(x string) (high, low string) { return e.splitBits(x, 12) }

// splitBits splits a float32 into its leading bits and the rest.
// This is Veltkamp's splitting, with no product that rounds, so a fused multiply-add changes nothing.
func (e *emitter) splitBits(x string, bits int) (high, low string) {
	small := e.mul(x, e.float32(math.Ldexp(1, bits-24)))
	sum := e.add(x, small)
	high = e.mul(e.sub(sum, e.sub(sum, small)), e.float32(math.Ldexp(1, 24-bits)))
	return high, e.sub(x, high)
}

// inexactFloatMod reports whether the parser's x - trunc(x/y)*y may round, as it does unless y is a whole power of two.
func inexactFloatMod(n node) bool {
	divisors, known := n.constant(1)
	return n.isFloat(0) && n.GetDocString() != checkedMark && (!known || slices.ContainsFunc(divisors, func(y float64) bool {
		fraction, exponent := math.Frexp(math.Abs(y))
		return fraction != 0.5 || exponent < 1
	}))
}

// exactFloatMod does long division with digits of 12 bits, in which no step rounds the remainder.
func exactFloatMod(n node) []*onnx.NodeProto {
	if !inexactFloatMod(n) || n.AttrInt("fmod", 0) != 1 {
		return nil
	}
	e, dt := n.emit(), n.dataType(0)
	x, y := e.convert(n.input(0), dt, tensor.TypeFloat32), e.convert(n.input(1), dt, tensor.TypeFloat32)
	a, b, zero := e.op("Abs", x), e.op("Abs", y), e.float32(0)
	// Twelve digits hold any quotient, but line 8 builds them in seconds only for one constant divisor.
	digits, checked := 4, true
	if divisors, known := n.constant(1); dt == tensor.TypeFloat16 {
		digits, checked = 5, false
	} else if known && len(divisors) == 1 && math.Abs(divisors[0]) >= 1 {
		digits, checked = 12, false
	}
	high, low := e.halves(b)
	rest := a
	for range digits {
		digit, _ := e.halves(e.op("Floor", e.add(e.div(rest, b), e.float32(0.5))))
		rest = e.sub(e.sub(rest, e.mul(digit, high)), e.mul(digit, low))
	}
	rest = e.where(e.op("Less", rest, zero), e.add(rest, b), rest)
	rest = e.where(e.op("Less", a, b), x, e.where(e.op("Less", x, zero), e.op("Neg", rest), rest))
	if checked {
		// A quotient that four digits may not hold is for the fallback, whose own Mod is exact.
		finite := e.op("And", e.op("Greater", b, zero), e.op("Less", a, e.float32(math.Inf(1))))
		overflows := e.op("And", finite, e.op("Greater", e.div(a, b), e.float32(0x1p30)))
		plain := e.checked("Mod", x, y)
		rest = e.failIfAny(e.where(overflows, plain, rest), overflows, "has a quotient beyond 2^30")
	}
	e.requireFloat32(0)
	return e.finish(e.convert(rest, tensor.TypeFloat32, dt))
}

func (n node) isIndexType(i int) bool { return isInteger(n.dataType(i)) }

// exactIntegerMod avoids TensorRT's floor division, which rounds dividends beyond 2^24. Sizes are divided on the host.
func exactIntegerMod(n node) []*onnx.NodeProto {
	if n.AttrInt("fmod", 0) != 0 || !n.isIndexType(0) || n.dividesSizes() {
		return nil
	}
	e := n.emit()
	return e.finish(e.floorMod(n.input(0), n.input(1)))
}

// dividesSizes reports whether both operands are sizes or constants.
func (n node) dividesSizes() bool {
	a, b := n.Operand(0).Elements(), n.Operand(1).Elements()
	return a != nil && b != nil && !slices.ContainsFunc(slices.Concat(a, b), func(d onnx.Dim) bool { return !d.Known() })
}

// floorMod emits the remainder with the sign of b, for integers of the type of the node's first operand.
func (e *emitter) floorMod(a, b string) string {
	rest, zero := e.sub(a, e.mul(e.div(a, b), b)), e.number(0)
	otherSign := e.op("Or", e.op("And", e.op("Less", rest, zero), e.op("Greater", b, zero)), e.op("And", e.op("Greater", rest, zero), e.op("Less", b, zero)))
	return e.where(otherSign, e.add(rest, b), rest)
}

func integerSign(n node) []*onnx.NodeProto {
	if !n.isIndexType(0) {
		return nil
	}
	e, x, dt := n.emit(), n.input(0), n.dataType(0)
	return e.finish(e.sub(e.cast(e.op("Greater", x, e.number(0)), dt), e.cast(e.op("Less", x, e.number(0)), dt)))
}
