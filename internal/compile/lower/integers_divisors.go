package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// checkDivisor finds an integer division by zero, for which the GPU gives some number, and ONNX Runtime an error.
func (s *guarded) checkDivisor() {
	if op := s.Op(); op != "Div" && op != "Mod" || !isInteger(s.dataType(1)) || s.guard.excludesZero(s.Operand(1)) {
		return
	}
	e, ranges, divisor := s.e, s.guard.ranges, s.Operand(1)
	// Nothing is divided if the dividend turns out to be empty.
	r, mayBeEmpty := ranges.Of(divisor), ranges.DataShaped(s.Operand(0))
	zeroIsABound := r.IsPoint() || r.NonNegative() || onnx.Product(divisor.Dims).Is(1) && divisor.Rank() >= 0
	if r.Tight && zeroIsABound && !mayBeEmpty && s.Graph.Parent == nil && s.checkOnHost(program.CheckDivisor, r.Low, r.High, onnx.Fixed(0)) {
		return
	}
	if s.guard.shapeTensors.only(s.Result(0)) {
		return
	}
	fails := e.op("Equal", s.input(1), e.scalar(s.dataType(1), 0))
	if mayBeEmpty {
		fails = e.op("And", fails, e.op("Equal", s.input(0), s.input(0)))
	}
	s.checkInGraph(program.CheckDivisor, fails, 1, "gets the divisor 0")
}

// excludesZero reports whether no element of v can be 0. It takes each size that does not depend on data to be at least 1.
func (g *guard) excludesZero(v *onnx.Value) bool {
	if values, ok := v.Ints(); ok {
		return !slices.Contains(values, 0)
	}
	if n := v.Producer; v.From() == "Where" && n.Operand(0).From() == "Equal" { // Where(b == 0, 1, b)
		test := n.Operand(0).Producer
		if compared, _ := test.Operand(1).Ints(); slices.Equal(compared, []int64{0}) && test.Operand(0) == n.Operand(2) {
			return g.excludesZero(n.Operand(1))
		}
	}
	sizes := func(a onnx.Axis) (low, high int64) {
		if a.Input == "" && g.ranges.FromDataShapes(v) {
			return 0, math.MaxInt64
		}
		return 1, math.MaxInt64
	}
	r := g.ranges.Of(v)
	low, _ := r.Low.Bounds(sizes)
	_, high := r.High.Bounds(sizes)
	return low > 0 || high < 0
}
