package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// Line 8 computes int64 in 32 bits, and reduces, sorts and floor-divides integers in float32. These are the magnitudes up to which that is exact.
const (
	int32Limit   = 1 << 31
	float32Limit = 1 << 24
)

// guardIntegers emits the node, or its exact form, with the checks that its integers need.
func (s *guarded) guardIntegers() {
	s.checkDivisor()
	if !s.target.hasOlderParser() || s.Result(0) == nil {
		s.keep()
		return
	}
	result := s.Result(0)
	if isInteger(s.dataType(0)) && s.guardThroughFloat() {
		return
	}
	s.keep()
	// An int32 wraps around in TensorRT as it does in ONNX Runtime.
	if overflows := overflowTests[s.Op()]; overflows != nil && result.Type.DataType() == tensor.TypeInt64 {
		s.limit(result, s.guard.ranges.Of(result), int32Limit, overflows)
	}
}

// limit sees to it that the range r of v stays within a magnitude. exceeds emits the test for the graph, or returns "" if none is needed.
func (s *guarded) limit(v *onnx.Value, r onnx.Range, magnitude int64, exceeds func(s *guarded) string) {
	size := onnx.Fixed(magnitude)
	if r.Within(size) || r.Tight && s.checkOnHost(program.CheckLimit, r.Low, r.High, size) {
		return
	}
	// A size that only a run reveals fits 32 bits itself.
	anySize := func(onnx.Axis) (low, high int64) { return 0, math.MaxInt32 }
	low, _ := r.Low.Bounds(anySize)
	_, high := r.High.Bounds(anySize)
	if -magnitude <= low && high < magnitude || s.guard.reshapeFactors.only(v) || magnitude == float32Limit && s.guard.shapeTensors.only(v) {
		return
	}
	for _, r := range []onnx.Range{r, s.guard.ranges.WithoutCounts(r)} {
		if s.admitsSmallInputs(r, magnitude) && s.checkOnHost(program.CheckLimit, r.Low, r.High, size) {
			return
		}
	}
	if fails := exceeds(s); fails != "" {
		s.checkInGraph(program.CheckLimit, fails, 0, fmt.Sprintf("may have integers of %d or more, which this TensorRT does not compute exactly", magnitude))
	}
}

// admitsSmallInputs reports whether a range is within a magnitude for small inputs. If not, it is too loose to check runs by.
func (s *guarded) admitsSmallInputs(r onnx.Range, magnitude int64) bool {
	const small = 4
	facts := slices.Repeat([]onnx.InputFacts{{Shape: slices.Repeat([]int64{small}, mostAxes), Least: -small, Greatest: small}}, len(s.guard.inputs))
	most, ok := r.Magnitude().Formula(s.guard.inputs)
	return ok && most.Eval(facts) < float64(magnitude)
}

// overflowTests emit, for each operator whose result can be wider than its operands, whether it may not fit
// int32. They work in integers that do fit, since with FP16 on TensorRT could compute a float in half precision.
var overflowTests = map[string]func(s *guarded) string{
	"Add": halvesOverflow, "Sub": halvesOverflow, "Neg": isLeastInt32, "Abs": isLeastInt32, "Div": isLeastInt32,
	"Mul": func(s *guarded) string {
		e := s.e
		most := e.op("Abs", e.div(e.int(math.MaxInt32), e.nonZero(s.input(1))))
		return e.beyond(s.input(0), most)
	},
	"CumSum": func(s *guarded) string {
		e := s.e
		length := e.gather(e.op("Shape", s.input(0)), s.int64Operand(1), 0)
		return e.beyond(s.input(0), e.div(e.int(math.MaxInt32), e.nonZero(length)))
	},
	"Cast": func(s *guarded) string {
		if t := s.dataType(0); t != tensor.TypeFloat32 && t != tensor.TypeFloat64 && t != tensor.TypeBFloat16 {
			return ""
		}
		const greatest = int32Limit - 128 // of the float32 values that fit
		return s.e.op("Greater", s.e.op("Abs", s.input(0)), s.e.number(greatest))
	},
}

func halvesOverflow(s *guarded) string {
	e := s.e
	two := e.int(2)
	return e.beyond(e.op(s.Op(), e.div(s.input(0), two), e.div(s.input(1), two)), e.int(int32Limit/2-2))
}

// isLeastInt32 finds the one value whose negation does not fit. Only an input, or a cast of an int32, can hold it unchecked.
func isLeastInt32(s *guarded) string {
	if s.Op() == "Div" && s.guard.ranges.Of(s.Operand(1)).NonNegative() {
		return ""
	}
	return s.e.op("Less", s.input(0), s.e.int(-math.MaxInt32))
}

// beyond emits whether the magnitude of the int64 x is above most.
func (e *emitter) beyond(x, most string) string { return e.outside(x, e.sub(e.int(0), most), most) }

// nonZero emits the int64 x with 1 in place of 0.
func (e *emitter) nonZero(x string) string { return e.where(e.op("Equal", x, e.int(0)), e.int(1), x) }

// guardThroughFloat guards an operator that takes integers through float32, and reports whether it has emitted the node.
func (s *guarded) guardThroughFloat() bool {
	x, ranges := s.Operand(0), s.guard.ranges
	switch s.Op() {
	case "TopK":
		s.limit(x, ranges.Of(x), float32Limit, beyondFloat32)
	case "Mod":
		// The margin is for the rounding of the quotient.
		if s.AttrInt("fmod", 0) == 0 && !ranges.Of(x).Within(onnx.Fixed(float32Limit/4)) && !s.dividesSizes() && !s.guard.shapeTensors.only(s.Result(0)) {
			s.replace("Mod of integers", func(e *emitter) string { return e.floorMod(s.input(0), s.input(1)) })
			return true
		}
	case "ReduceProd":
		s.limitProduct()
	case "ArgMax", "ArgMin", "ReduceMax", "ReduceMin":
		if s.needsExactForm(ranges.Of(x)) {
			s.replace(exactIntegers, s.exactExtreme)
			return true
		}
	case "ReduceSum":
		if s.needsExactForm(ranges.Of(s.Result(0))) {
			s.replace(exactIntegers, s.exactSum)
			s.limitSum()
			return true
		}
	}
	return false
}

func beyondFloat32(s *guarded) string { return s.e.beyond(s.int64Operand(0), s.e.int(float32Limit)) }

// needsExactForm reports whether data can take a reduction beyond float32. Where only sizes can, it has the host check those.
func (s *guarded) needsExactForm(r onnx.Range) bool {
	if r.Within(onnx.Fixed(float32Limit)) {
		return false
	}
	_, fixed := r.Magnitude().Int()
	most, known := r.Magnitude().Formula(s.guard.inputs)
	_, reduces := s.reducedAxes()
	fromSizes := known && !fixed && !most.Uses(onnx.Formula.ReadsValues) || !fixed && s.guard.shapeTensors.only(s.Operand(0))
	if fromSizes || !reduces {
		s.limit(s.Operand(0), r, float32Limit, beyondFloat32)
	}
	return reduces && !fromSizes
}

// replace emits an exact form in place of the node, and counts it under a name.
func (s *guarded) replace(name string, form func(e *emitter) string) {
	e := s.emit()
	s.e.nodes = append(s.e.nodes, e.finish(form(e))...)
	s.guard.counts[name]++
}

// digits divides x by base, and gives the remainder with the sign of x.
func (e *emitter) digits(x string, base float64) (high, low string) {
	high = e.div(x, e.number(base))
	return high, e.sub(x, e.mul(high, e.number(base)))
}

// exactExtreme compares the high halves of the integers, and the low halves where those tie. float32 holds each half.
func (s *guarded) exactExtreme(e *emitter) string {
	const base = 1 << 16
	op, loser := "ReduceMax", float64(-base)
	if s.Op() == "ArgMin" || s.Op() == "ReduceMin" {
		op, loser = "ReduceMin", base
	}
	axes, _ := s.reducedAxes()
	if s.Op() != op {
		axes = []int64{s.AttrInt("axis", 0)}
	}
	high, low := e.digits(s.input(0), base)
	contenders := e.where(e.op("Equal", high, e.reduce(op, high, axes...)), low, e.number(loser))
	if s.Op() != op {
		// ONNX Runtime has no ArgMax of int64 in some releases.
		return e.with(s.Attribute...).op(s.Op(), e.convert(contenders, s.dataType(0), tensor.TypeInt32))
	}
	return e.add(e.mul(e.reduceLike(op, high, axes), e.number(base)), e.reduceLike(op, contenders, axes))
}

// exactSum adds up three digits of the integers apart. The highest of an int32 sum is below 2^24, and the others are at most mostDigit each.
func (s *guarded) exactSum(e *emitter) string {
	axes, _ := s.reducedAxes()
	rest, low := e.digits(s.input(0), mostDigit+1)
	high, middle := e.digits(rest, 8)
	sum := func(digit string) string { return e.reduceLike("ReduceSum", digit, axes) }
	return e.add(e.mul(e.add(e.mul(sum(high), e.number(8)), sum(middle)), e.number(mostDigit+1)), sum(low))
}

const mostDigit = 15

// limitSum checks that exactSum's result fits int32, and the sums of its digits float32.
func (s *guarded) limitSum() {
	x, ranges := s.Operand(0), s.guard.ranges
	axes, _ := s.reducedAxes()
	tested := false
	exceeds := func(s *guarded) string {
		if tested {
			return ""
		}
		tested = true
		e := s.e
		count := e.nonZero(e.count(s.input(0), axes))
		total := e.where(e.op("Greater", count, e.int(float32Limit/mostDigit)), e.int(float32Limit), e.int(math.MaxInt32))
		return e.beyond(s.int64Operand(0), e.div(total, count))
	}
	s.limit(x, ranges.Of(s.Result(0)), int32Limit, exceeds)
	digit := onnx.Fixed(mostDigit)
	if most := ranges.Of(x).Magnitude(); most.Known() {
		digit = digit.Min(most)
	}
	s.limit(x, onnx.Range{Low: onnx.Fixed(0), High: digit.Mul(s.Summands())}, float32Limit, exceeds)
}

// limitProduct checks a ReduceProd. TensorRT multiplies sizes as integers, and those of one tensor cannot overflow.
func (s *guarded) limitProduct() {
	x, ranges := s.Operand(0), s.guard.ranges
	switch {
	case x.Through("Cast", "Identity", "Slice").From() == "Shape", ranges.Of(x).Magnitude().AtMost(onnx.Fixed(1)):
	case ranges.FromShapes(x):
		s.limit(s.Result(0), ranges.Of(s.Result(0)), int32Limit, productTooLarge)
	default:
		s.limit(x, onnx.Range{}, float32Limit, productTooLarge)
	}
}

func productTooLarge(s *guarded) string {
	e := s.e
	product := e.with(s.Attribute...).op("ReduceProd", e.cast(s.input(0), tensor.TypeFloat32), s.input(1))
	// A product that overflowed before it met a zero is NaN.
	return e.op("Not", e.op("Less", e.op("Abs", product), e.scalar(tensor.TypeFloat32, float32Limit)))
}

// These operators pass elements on as they are: of their first operand, or of those after it too.
var (
	passesFirst = onnx.Ops(`Expand Flatten Gather GatherElements GatherND Identity ReduceMax ReduceMin Reshape Slice Split Squeeze
		Tile Transpose Trilu Unsqueeze`)
	passesAll = onnx.Ops("Concat Pad ScatterElements ScatterND Where")
)

// checkClamped follows the constants that stand for "to the end", which also serve as the filler of a masked minimum or maximum.
// Line 8 clamps them, so a run is beyond its limits if data picks one for an output or for arithmetic.
func (s *guarded) checkClamped() {
	if !s.target.hasOlderParser() {
		return
	}
	clamped := func(v *onnx.Value) bool { return s.guard.clamped[v] || s.leastWide(elements(v)) != 0 }
	check := func(v *onnx.Value) {
		if !s.guard.ranges.FromShapes(v) {
			fails := s.e.outside(v.Name, s.e.int(math.MinInt32+1), s.e.int(math.MaxInt32-1))
			s.checkInGraph(program.CheckLimit, fails, 0, "has a constant beyond the 32-bit integers of this TensorRT")
		}
	}
	toInt64 := s.Op() == "Cast" && s.AttrInt("to", 0) == int64(tensor.TypeInt64)
	passes := (passesFirst[s.Op()] || toInt64) && clamped(s.Operand(0)) || passesAll[s.Op()] && slices.ContainsFunc(s.In, clamped)
	for _, v := range s.In {
		if !passes && s.guard.clamped[v] && (arithmetic[s.Op()] && s.Op() != "Equal" || overflowTests[s.Op()] != nil || s.Op() == "TopK") {
			check(v)
		}
	}
	for _, v := range s.Out {
		if passes && v != nil {
			s.guard.clamped[v] = true
			if v.IsOutput {
				check(v)
			}
		}
	}
}
