package onnx

import (
	"math"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/tensor"
)

// arithmetic is an operator on one or two elements, for integers and for floats. Either may be nil.
// Only operators whose result the standard fixes to the last bit are evaluated.
type arithmetic struct {
	ints   func(a, b Dim) Dim
	floats func(a, b float64) float64
}

var arithmetics = map[string]arithmetic{
	"Add":        {Dim.Add, func(a, b float64) float64 { return a + b }},
	"Sub":        {Dim.Sub, func(a, b float64) float64 { return a - b }},
	"Mul":        {Dim.Mul, func(a, b float64) float64 { return a * b }},
	"Div":        {truncatedDiv, func(a, b float64) float64 { return a / b }},
	"Mod":        {func(a, b Dim) Dim { return a.Sub(a.FloorDiv(b).Mul(b)) }, nil},
	"fmod":       {func(a, b Dim) Dim { return a.Sub(truncatedDiv(a, b).Mul(b)) }, math.Mod},
	"Pow":        {power, nil},
	"Min":        {Dim.Min, math.Min},
	"Max":        {Dim.Max, math.Max},
	"Neg":        {func(a, _ Dim) Dim { return Fixed(0).Sub(a) }, func(a, _ float64) float64 { return -a }},
	"Abs":        {func(a, _ Dim) Dim { return a.Max(Fixed(0).Sub(a)) }, func(a, _ float64) float64 { return math.Abs(a) }},
	"Relu":       {func(a, _ Dim) Dim { return a.Max(Fixed(0)) }, func(a, _ float64) float64 { return max(a, 0) }},
	"Sign":       {func(a, _ Dim) Dim { return a.Min(Fixed(1)).Max(Fixed(-1)) }, nil},
	"Floor":      {nil, func(a, _ float64) float64 { return math.Floor(a) }},
	"Ceil":       {nil, func(a, _ float64) float64 { return math.Ceil(a) }},
	"Round":      {nil, func(a, _ float64) float64 { return math.RoundToEven(a) }},
	"Sqrt":       {nil, func(a, _ float64) float64 { return math.Sqrt(a) }},
	"Reciprocal": {nil, func(a, _ float64) float64 { return 1 / a }},
	"Not":        {func(a, _ Dim) Dim { return Fixed(1).Sub(a) }, nil},
	"And":        {Dim.Min, nil},
	"Or":         {Dim.Max, nil},
	"Xor":        {bitwise(func(a, b int64) int64 { return a ^ b }), nil},
	"BitwiseXor": {bitwise(func(a, b int64) int64 { return a ^ b }), nil},
	"BitwiseAnd": {bitwise(func(a, b int64) int64 { return a & b }), nil},
	"BitwiseOr":  {bitwise(func(a, b int64) int64 { return a | b }), nil},
	"BitwiseNot": {func(a, _ Dim) Dim { return Fixed(-1).Sub(a) }, nil},
}

// comparisons say whether each holds where the first operand is less, equal and greater.
var comparisons = map[string][3]bool{
	"Less": {true, false, false}, "LessOrEqual": {true, true, false}, "Equal": {false, true, false},
	"GreaterOrEqual": {false, true, true}, "Greater": {false, false, true},
}

func truncatedDiv(a, b Dim) Dim {
	if whole(a).fixed() && whole(b).fixed() && b.n != 0 && b.n != -1 {
		return Fixed(a.n / b.n)
	}
	if q := a.FloorDiv(b); q.Mul(b).Equal(a) || Fixed(0).AtMost(a) && Fixed(0).AtMost(b) {
		return q
	}
	return Dim{}
}

// power is unknown beyond the integers of float64, in which runtimes compute it.
func power(a, b Dim) Dim {
	n, fixed := b.Int()
	if !fixed || n < 0 || n > 53 {
		return Dim{}
	}
	p := Product(slices.Repeat([]Dim{a}, int(n)))
	if math.Abs(float64(p.n)) > 1<<53 {
		return Dim{}
	}
	return p
}

func bitwise(f func(a, b int64) int64) func(a, b Dim) Dim {
	return func(a, b Dim) Dim {
		if !whole(a).fixed() || !whole(b).fixed() {
			return Dim{}
		}
		return Fixed(f(a.n, b.n))
	}
}

func (f arithmetic) apply(t tensor.DataType, a, b number) number {
	switch {
	case !a.known || !b.known:
	case IsFloat(t) && f.floats != nil:
		return floating(f.floats(a.float, b.float)).as(t)
	case !IsFloat(t) && f.ints != nil:
		return whole(f.ints(a.Dim, b.Dim)).as(t)
	}
	return number{}
}

func truth(holds bool) number {
	if holds {
		return whole(Fixed(1))
	}
	return whole(Fixed(0))
}

// compare is known if the comparison comes out the same for every order that a and b can have.
func compare(holds [3]bool, float bool, a, b number) number {
	if !a.known || !b.known {
		return number{}
	}
	if float {
		return truth(holds[0] && a.float < b.float || holds[1] && a.float == b.float || holds[2] && a.float > b.float)
	}
	possible := [3]bool{a.n < b.n, a.n == b.n, a.n > b.n}
	if !a.fixed() || !b.fixed() {
		low, high := a.Sub(b.Dim).Bounds(nil)
		possible = [3]bool{low < 0, low <= 0 && high >= 0, high > 0}
	}
	var yes, no bool
	for i, p := range possible {
		yes, no = yes || p && holds[i], no || p && !holds[i]
	}
	if yes == no {
		return number{}
	}
	return truth(yes)
}

func cast(x number, from, to tensor.DataType) number {
	switch {
	case !x.known:
		return x
	case to == tensor.TypeBool && IsFloat(from):
		return truth(x.float != 0)
	case to == tensor.TypeBool:
		return compare([3]bool{true, false, true}, false, x, truth(false))
	case IsFloat(from) == IsFloat(to):
		return x.as(to)
	case IsFloat(from) && math.Abs(x.float) < 1<<62:
		return whole(Fixed(int64(x.float))).as(to)
	case IsFloat(to) && x.fixed() && math.Abs(float64(x.n)) < 1<<53:
		return floating(float64(x.n)).as(to)
	}
	return number{}
}

// elementwise evaluates an operator whose operands are broadcast, or returns nil.
func (o operands) elementwise(shape tensor.Shape) []number {
	op, from, to := o.Op(), o.OperandType(0).Elem, o.Out[o.result].Type.Elem
	a, b, c := o.Operand(0), o.Operand(1), o.Operand(2)
	if op == "Mod" && o.flag("fmod") {
		op = "fmod"
	}
	f, computes := arithmetics[op]
	holds, compares := comparisons[op]
	switch {
	case o.Attr("broadcast") != nil, op == "Pow" && !isWhole(o.OperandType(1).Elem):
	case op == "Cast" || op == "CastLike":
		return each(a.evaluate(), func(x number) number { return cast(x, from, to) })
	case op == "Where":
		return fill(shape, func(i []int64) number {
			switch condition := a.element(i); {
			case condition.Is(1):
				return b.element(i)
			case condition.Is(0):
				return c.element(i)
			}
			return number{}
		})
	case op == "Clip" && len(o.Attribute) == 0:
		return fill(shape, func(i []int64) number {
			x := a.element(i)
			if b != nil {
				x = arithmetics["Max"].apply(to, x, at(b.evaluate(), 0, number{}))
			}
			if c != nil {
				x = arithmetics["Min"].apply(to, x, at(c.evaluate(), 0, number{}))
			}
			return x
		})
	case compares:
		return fill(shape, func(i []int64) number { return compare(holds, IsFloat(from), a.element(i), b.element(i)) })
	case computes && len(o.In) > 0:
		return fill(shape, func(i []int64) number {
			x := a.element(i)
			if len(o.In) == 1 {
				return f.apply(to, x, x)
			}
			for _, v := range o.In[1:] {
				x = f.apply(to, x, v.element(i))
			}
			return x
		})
	}
	return nil
}

// reduce evaluates a reduction of integers. That of floats depends on the order.
func (o operands) reduce(shape tensor.Shape) []number {
	x, axes := o.Operand(0), o.reducedAxes()
	if len(x.evaluate()) == 0 || axes == nil || IsFloat(x.Type.Elem) {
		return nil
	}
	f := arithmetics[strings.NewReplacer("Reduce", "", "Sum", "Add", "Prod", "Mul").Replace(o.Op())]
	results := make([]number, 0, shape.Len())
	fill(x.Type.Shape, func(index []int64) number {
		var offset int64
		for axis, i := range index {
			if !slices.Contains(axes, axis) {
				offset = offset*x.Type.Shape[axis] + i
			}
		}
		if offset == int64(len(results)) {
			results = append(results, x.element(index))
		} else {
			results[offset] = f.apply(x.Type.Elem, results[offset], x.element(index))
		}
		return number{}
	})
	return results
}
