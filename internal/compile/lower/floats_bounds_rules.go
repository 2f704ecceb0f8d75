package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/program"
)

// ofResult is [bounds.ofNode] before rounding.
func (b *bounds) ofResult(n node) bound {
	for i, v := range n.In {
		if (i != 1 || n.Op() != "Conv") && b.overflows(v) { // Its rule reads a Conv's weights.
			return undefined.everywhere()
		}
	}
	if n.reducesNothing() {
		return undefined.everywhere()
	}
	if size, is := n.dividesByNorm(); is {
		return within(size).everywhere()
	}
	checked := within(math.MaxFloat32)
	if n.checksHuge() {
		checked = within(huge)
	}
	if n.filters() != 0 { // Its operands are not checked.
		return checked.everywhere()
	}
	all := b.ofChannels(n)
	if n.makes()&program.Infinite == 0 {
		return all
	}
	if all.whole().isUndefined() {
		return checked.everywhere()
	}
	return all.each(func(a interval) interval { return interval{max(a.low, checked.low), min(a.high, checked.high)} })
}

// ofChannels has the rules that keep the channels apart.
func (b *bounds) ofChannels(n node) bound {
	x := b.of(n.Operand(0))
	fold := func(f func(a, b interval) interval) bound {
		for i := 1; i < len(n.In); i++ {
			x = x.with(b.of(n.In[i]), f)
		}
		return x
	}
	switch n.Op() {
	case "Cast", "CastLike", "Dropout", "Identity":
		return x
	case "GlobalMaxPool", "MaxPool":
		return x.pooled(n.rank(0) - 2)
	case "Abs":
		return x.each(interval.abs)
	case "Neg":
		return x.each(interval.negated)
	case "Relu":
		return x.with(b.of(nil), interval.greater)
	case "Gelu", "HardSwish", "Mish":
		return x.each(interval.rectified)
	case "Softplus":
		return x.each(interval.rectified).with(b.of(nil), interval.greater)
	case "LeakyRelu":
		return x.each(func(a interval) interval { return a.sloped(n.attribute("alpha", 0.01)) })
	case "PRelu":
		return fold(interval.sloped)
	case "Clip":
		return x.with(b.orAttribute(n, 1, "min", math.Inf(-1)), interval.greater).with(b.orAttribute(n, 2, "max", math.Inf(1)), interval.lesser)
	case "Max":
		return fold(interval.greater)
	case "Min":
		return fold(interval.lesser)
	case "Add", "Sum":
		return fold(interval.plus)
	case "Sub":
		if lessItsMaximum(n.Result(0)) && x.whole().high <= math.MaxFloat32 {
			return interval{x.whole().low - x.whole().high, 0}.everywhere()
		}
		return x.with(b.of(n.Operand(1)).each(interval.negated), interval.plus)
	case "Mul":
		switch other := n.Operand(1); {
		case other == n.Operand(0):
			return x.each(func(a interval) interval { return a.abs().times(a.abs()) })
		case other.From() == "Sigmoid" && other.Producer.Operand(0) == n.Operand(0):
			return x.each(interval.rectified)
		}
		return fold(interval.times)
	case "Div":
		return fold(interval.over)
	case "AveragePool", "GlobalAveragePool":
		return x.pooled(n.rank(0) - 2).each(func(a interval) interval { return a.withZero().averaged(n.lengthOf(0, 2)) })
	case "BatchNormalization":
		if n.AttrInt("training_mode", 0) == 0 && n.AttrInt("spatial", 1) == 1 {
			deviation := b.ofVector(n, 4).each(func(a interval) interval { return a.plus(n.attribute("epsilon", 1e-5)).rising(math.Sqrt) })
			return x.with(b.ofVector(n, 3).each(interval.negated), interval.plus).with(deviation, interval.over).
				with(b.ofVector(n, 1), interval.times).with(b.ofVector(n, 2), interval.plus).each(interval.summed)
		}
	case "Concat":
		if joined, known := b.ofConcat(n); known {
			return joined
		}
	case "Conv":
		if sums, known := b.ofConv(n); known {
			return sums
		}
	case "com.microsoft.FusedConv":
		if sums, known := b.ofConv(n); known && n.AttrString("activation", "") == "Relu" {
			return sums.with(b.of(n.Operand(3)), interval.plus).with(b.of(nil), interval.greater)
		} else if known {
			return sums.with(b.of(n.Operand(3)), interval.plus).with(interval{0, 1}.everywhere(), interval.union)
		}
	}
	return b.ofWhole(n).everywhere()
}

func (n node) attribute(name string, otherwise float64) interval {
	return exactly(float64(n.AttrFloat(name, float32(otherwise))))
}

// orAttribute bounds an operand that older opsets give as an attribute.
func (b *bounds) orAttribute(n node, i int, name string, otherwise float64) bound {
	if n.given(i) {
		return b.of(n.Operand(i))
	}
	return n.attribute(name, otherwise).everywhere()
}

// ofConcat lines up the channels of the operands, if those are what is joined.
func (b *bounds) ofConcat(n node) (joined bound, known bool) {
	joined.spatial = n.rank(0) - 2
	if axis, _ := n.axisOf(0, n.AttrInt("axis", 1)); axis != 1 || joined.spatial < 1 {
		return joined, false
	}
	for i, v := range n.In {
		count := int(n.dim(i, 1))
		if count < 1 || count > mostChannels-len(joined.channels) {
			return joined, false
		}
		joined.channels = append(joined.channels, b.of(v).along(count, joined.spatial)...)
	}
	return joined, true
}
