package onnx

import (
	"cmp"
	"math"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// result returns the range of a node's output.
func (r *Ranges) result(n *Node, output int) Range {
	x := n.Operand(0)
	of := func(i int) Range { return r.Of(n.Operand(i)) }
	switch n.Op() {
	case "Cast":
		if IsFloat(n.OperandType(0).Elem) {
			most := r.magnitude(x)
			return Range{Low: negate(most), High: most}
		}
		return of(0)
	case "DepthToSpace", "Expand", "Flatten", "Identity", "Reshape", "SpaceToDepth", "Squeeze", "Tile", "Transpose", "Unsqueeze":
		return of(0)
	case "Compress", "GatherElements", "GatherND", "ReduceMax", "ReduceMean", "ReduceMin":
		return of(0).loose()
	case "Gather", "Slice", "Split":
		return r.selection(n, output)
	case "Concat":
		all := of(0)
		for i := 1; i < len(n.In); i++ {
			all = all.union(of(i))
		}
		// A part that is empty holds neither of its bounds.
		all.Tight = all.Tight && !slices.ContainsFunc(n.In, func(v *Value) bool {
			return !v.IsInput && !Fixed(1).AtMost(v.Dim(int(n.AttrInt("axis", 0))))
		})
		return all
	case "Where":
		return r.refined(x, n.Operand(1), true).union(r.refined(x, n.Operand(2), false)).loose()
	case "Scatter", "ScatterElements", "ScatterND":
		if n.AttrString("reduction", "none") == "none" {
			return of(0).union(of(2)).loose()
		}
	case "Pad":
		if n.Operand(2) != nil {
			return of(0).union(of(2)).loose()
		}
		return of(0).union(between(0, 0))
	case "Trilu":
		return of(0).union(between(0, 0))
	case "OneHot":
		return of(2).loose()
	case "ConstantOfShape":
		value, _ := n.Attr("value").GetT().Tensor() // One that cannot be read does not convert.
		wide := []int64{0}
		if tensor.Convert(tensor.Of(wide, value.Shape()...), value) == nil {
			return rangeOfInts(wide)
		}
	case "Shape", "Size":
		return Range{Low: Fixed(0)}
	case "EyeLike":
		return between(0, 1)
	case "Sign":
		return between(-1, 1)
	case "Range":
		return sequence(of(0), of(1), of(2))
	case "ArgMax", "ArgMin":
		return positions(x.Dim(int(n.AttrInt("axis", 0))))
	case "TopK":
		if output == 0 {
			return of(0).loose()
		}
		return positions(x.Dim(int(n.AttrInt("axis", -1))))
	case "NonZero":
		return positions(largest(x))
	case "NonMaxSuppression":
		return positions(largest(n.Operand(1)))
	case "CumSum", "ReduceSum":
		return of(0).Scaled(n.Summands())
	case "If":
		if results := n.BodyResults(output); len(results) == 2 {
			return r.Of(results[0]).union(r.Of(results[1])).loose()
		}
	case "Neg":
		return of(0).negated()
	case "Abs":
		if of(0).NonNegative() {
			return of(0)
		}
		return Range{Low: Fixed(0), High: of(0).Magnitude()}
	case "Relu":
		return larger(of(0), point(Fixed(0)))
	case "Clip":
		clipped := of(0)
		if n.Operand(1) != nil {
			clipped = larger(clipped, of(1))
		}
		if n.Operand(2) != nil {
			clipped = smaller(clipped, of(2))
		}
		return clipped
	case "Add", "Sub", "Mul", "Div", "Mod", "Min", "Max":
		result := of(0)
		for i := 1; i < len(n.In); i++ {
			paired := result.IsPoint() || of(i).IsPoint() || len(n.In) == 2 && varyApart(x, n.In[1])
			result = binaryRange(n, result, of(i))
			result.Tight = result.Tight && paired
		}
		return result
	}
	return Range{}
}

// Summands returns how many elements, at most, go into one element of the result of a CumSum or a reduction.
func (n *Node) Summands() Dim {
	x, axes := n.Operand(0), n.AttrInts("axes")
	if n.Operand(1) != nil {
		axes, _ = n.Operand(1).Ints()
	}
	if x.Rank() < 0 {
		return Dim{}
	}
	if len(axes) == 0 {
		return Product(x.Dims)
	}
	count := Fixed(1)
	for _, axis := range axes {
		count = count.Mul(x.Dim(int(axis)))
	}
	return count
}

// largest returns the greatest of v's sizes.
func largest(v *Value) Dim {
	if v.Rank() < 0 {
		return Dim{}
	}
	size := Fixed(0)
	for _, d := range v.Dims {
		size = size.Max(d)
	}
	return size
}

// selection returns the range of a Gather, Slice or Split, which is narrower if that takes one column of a list of coordinates.
func (r *Ranges) selection(n *Node, output int) Range {
	x, axis, position := n.Operand(0), int(n.AttrInt("axis", 0)), int64(-1)
	first, _ := n.Operand(1).Ints()
	switch {
	case n.Op() == "Gather" && len(first) == 1:
		position = first[0]
	case n.Op() == "Split" && !slices.ContainsFunc(n.Out, func(v *Value) bool { return !v.Dim(axis).Is(1) }):
		position = int64(output)
	case n.Op() == "Slice" && len(first) == 1:
		axes, _ := n.Operand(3).Ints()
		if len(axes) == 1 && n.Out[0].Dim(int(axes[0])).Is(1) {
			axis, position = int(axes[0]), first[0]
		}
	}
	if size, fixed := x.Dim(axis).Int(); fixed && position >= 0 && position < size {
		return r.Along(x, axis, position)
	}
	return r.Of(x).loose()
}

// refined returns the range of those elements of v that a Where takes, for which its condition is as holds says.
func (r *Ranges) refined(condition, v *Value, holds bool) Range {
	all := r.Of(v)
	for condition.From() == "Not" {
		condition, holds = condition.Producer.Operand(0), !holds
	}
	op := condition.From()
	below, strict := op == "Less" || op == "LessOrEqual", op == "Less" || op == "Greater"
	if !below && op != "Greater" && op != "GreaterOrEqual" {
		return all
	}
	limit, gap := r.Of(condition.Producer.Operand(1)), Fixed(0)
	if strict == holds {
		gap = Fixed(1)
	}
	if compared := condition.Producer.Operand(0); compared != v {
		const depth = 10 // of the formula, which bounds the time
		if low, fixed := limit.Low.Add(gap).Int(); fixed && below != holds && v != nil {
			if least := r.leastGiven(v, compared, float64(low), depth); math.Abs(least) < 1<<53 {
				return Range{Low: greater(all.Low, Fixed(int64(least))), High: all.High}
			}
		}
		return all
	}
	if below == holds {
		return Range{Low: all.Low, High: lesser(all.High, limit.High.Sub(gap))}
	}
	return Range{Low: greater(all.Low, limit.Low.Add(gap)), High: all.High}
}

// sequence returns the range of the operator Range.
func sequence(start, limit, delta Range) Range {
	step, fixed := delta.Low.Int()
	switch {
	case !fixed || !delta.IsPoint() || step == 0:
		return start.union(limit).loose()
	case step < 0:
		return sequence(start.negated(), limit.negated(), delta.negated()).negated()
	}
	last := limit.High.Sub(Fixed(1))
	if start.IsPoint() && limit.IsPoint() {
		return Range{start.Low, start.Low.Add(last.Sub(start.Low).FloorDiv(delta.Low).Mul(delta.Low)), true}
	}
	return Range{Low: start.Low, High: last}
}

// varyApart reports whether broadcasting pairs each element of a with each of b.
func varyApart(a, b *Value) bool {
	for axis := -min(a.Rank(), b.Rank()); axis < 0; axis++ {
		if !a.Dim(axis).Is(1) && !b.Dim(axis).Is(1) {
			return false
		}
	}
	return a.Rank() == 0 || b.Rank() == 0 || a.Rank() > 0 && b.Rank() > 0
}

// binaryRange returns the range of an operator with two operands, as if each element of one met each of the other.
func binaryRange(n *Node, a, b Range) Range {
	switch n.Op() {
	case "Sub":
		b = b.negated()
	case "Mul":
		return product(a, b)
	case "Div":
		return quotient(a, b)
	case "Mod":
		return remainder(a, b, n.AttrInt("fmod", 0) != 0)
	case "Min":
		return smaller(a, b)
	case "Max":
		return larger(a, b)
	}
	return Range{a.Low.Add(b.Low), a.High.Add(b.High), a.Tight && b.Tight}
}

// lesser and greater return the closer of two limits, of which one may be unknown.
func lesser(a, b Dim) Dim  { return cmp.Or(a.Min(b), a, b) }
func greater(a, b Dim) Dim { return cmp.Or(a.Max(b), a, b) }

func smaller(a, b Range) Range {
	return Range{a.Low.Min(b.Low), lesser(a.High, b.High), a.Tight && b.Tight && (a.IsPoint() || b.IsPoint())}
}

func larger(a, b Range) Range {
	return Range{greater(a.Low, b.Low), a.High.Max(b.High), a.Tight && b.Tight && (a.IsPoint() || b.IsPoint())}
}

func product(a, b Range) Range {
	if a.IsPoint() && !b.IsPoint() {
		a, b = b, a
	}
	switch {
	case b.NonNegative() && (b.IsPoint() || a.NonNegative()), a.IsPoint():
		return Range{a.Low.Mul(b.Low), a.High.Mul(b.High), a.Tight && b.Tight}
	case b.IsPoint() && b.High.AtMost(Fixed(0)):
		return product(a, b.negated()).negated()
	}
	most := a.Magnitude().Mul(b.Magnitude())
	return Range{Low: negate(most), High: most}
}

// quotient is for a division that rounds towards zero. It leaves out a divisor of 0, for which there is no result.
func quotient(a, b Range) Range {
	switch {
	case b.IsPoint() && b.NonNegative() && a.NonNegative():
		return Range{a.Low.FloorDiv(b.Low), a.High.FloorDiv(b.Low), a.Tight}
	case b.IsPoint() && b.NonNegative():
		return Range{Low: negate(negate(a.Low).Max(Fixed(0)).FloorDiv(b.Low)), High: a.High.Max(Fixed(0)).FloorDiv(b.Low)}
	case a.NonNegative() && b.NonNegative():
		return Range{Low: Fixed(0), High: a.High}
	}
	return Range{Low: negate(a.Magnitude()), High: a.Magnitude()}
}

// remainder takes the sign of the dividend if fmod is set, and otherwise that of the divisor.
func remainder(a, b Range, fmod bool) Range {
	most := b.Magnitude().Sub(Fixed(1))
	if fmod && a.NonNegative() || !fmod && b.NonNegative() {
		return Range{Low: Fixed(0), High: most}
	}
	return Range{Low: negate(most), High: most}
}
