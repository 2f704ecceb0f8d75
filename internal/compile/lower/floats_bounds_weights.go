package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// ofConstant bounds v if its elements are known. A vector that is laid along the channels gets an interval for each.
func (p *pass) ofConstant(m *onnx.Model, v *onnx.Value) (bound, bool) {
	all, done := p.constants[v]
	if done {
		return all, all.channels != nil
	}
	data, known := dataOf(m, v)
	shape, least, most := data.Shape(), float32(math.Inf(1)), float32(math.Inf(-1))
	axis := slices.Index(shape, shape.Len())
	perChannel := axis >= 0 && axis < len(shape)-1 && shape.Len() > 1 && shape.Len() <= mostChannels
	if perChannel {
		all.spatial = len(shape) - 1 - axis
	}
	known = known && inPieces(data, 4096, func(piece []float32) {
		for _, x := range piece {
			if perChannel {
				all.channels = append(all.channels, exactly(float64(x)))
			} else if !(least <= x && x <= most) {
				least, most = min(least, x), max(most, x)
			}
		}
	})
	switch {
	case !known:
		all = bound{}
	case shape.Len() == 0:
		all = interval{}.everywhere()
	case !perChannel:
		all = interval{float64(least), float64(most)}.everywhere()
	}
	p.constants[v] = all
	return all, known
}

// ofVector bounds operand i, which has an element for each channel of the first.
func (b *bounds) ofVector(n node, i int) bound {
	values, known := n.constant(i)
	if !known || len(values) == 0 || len(values) > mostChannels || n.rank(0) < 3 {
		return b.of(n.Operand(i))
	}
	vector := bound{spatial: n.rank(0) - 2}
	for _, x := range values {
		vector.channels = append(vector.channels, exactly(x))
	}
	return vector
}

// inPieces visits a tensor's elements, that many at a time. It reports whether their type converts to float32.
func inPieces(data tensor.Tensor, length int64, visit func(piece []float32)) bool {
	count, width := data.Shape().Len(), int64(data.DataType().Bits()/8)
	piece := make([]float32, min(count, length))
	for from := int64(0); from < count; from += length {
		rest := min(length, count-from)
		if tensor.Convert(tensor.Of(piece[:rest], rest), tensor.FromBytes(data.DataType(), data.Bytes()[from*width:][:rest*width], rest)) != nil {
			return false
		}
		visit(piece[:rest])
	}
	return true
}

// convolved has the channels of a Conv's operand, and those of its partial sums.
type convolved struct{ operand, sums []interval }

// ofConv bounds each channel of a Conv with constant weights, or returns false. One interval for all channels
// would be far wider, since a normalization that is folded into the weights scales each channel by another factor.
func (b *bounds) ofConv(n node) (bound, bool) {
	shape, groups := n.OperandType(1).Shape, n.AttrInt("group", 1)
	if b.intervals > mostIntervals || n.Operand(1).Data() == nil || len(shape) < 3 || shape.Len() <= 0 || groups < 1 || shape[0]%groups != 0 || max(shape[0], shape[1]*groups) > mostChannels {
		return bound{}, false
	}
	spatial := len(shape) - 2
	// Each channel includes the padding, and a little more, so that the factor below stays small for one that was 0.
	operand := b.of(n.Operand(0))
	least := within(max(operand.whole().size()*0x1p-12, leastNormal))
	x := operand.each(least.union).each(interval.summed).along(int(shape[1]*groups), spatial)
	first, done := b.convolutions[n.Node]
	if !done {
		first = convolved{x, b.convolve(n, x)}
		b.convolutions[n.Node] = first
	}
	if first.sums == nil {
		return bound{}, false
	}
	// The weights are read once. For an operand that is some times larger than it was then, so are the sums.
	factor := 1.0
	for i, a := range x {
		factor = max(factor, a.high/first.operand[i].high, a.low/first.operand[i].low)
	}
	sums := bound{first.sums, spatial}.each(func(a interval) interval { return a.times(exactly(factor)).summed() })
	return sums.with(b.ofVector(n, 2), interval.plus).each(interval.summed), true
}

// convolve multiplies the middle of each interval by the weights, and its radius by their magnitudes.
func (b *bounds) convolve(n node, x []interval) (sums []interval) {
	weights, known := n.Operand(1).Folded()
	if !known {
		return nil
	}
	shape := weights.Shape()
	perGroup, taps := int(shape[0]/n.AttrInt("group", 1)), int(shape[2:].Len())
	inPieces(weights, shape[1:].Len(), func(filter []float32) {
		var middle, radius float64
		for _, a := range x[len(sums)/perGroup*int(shape[1]):][:shape[1]] {
			var sum, magnitudes float64
			for _, w := range filter[:taps] {
				sum, magnitudes = sum+float64(w), magnitudes+math.Abs(float64(w))
			}
			filter = filter[taps:]
			middle, radius = middle+sum*(a.high+a.low), radius+magnitudes*(a.high-a.low)
		}
		sums = append(sums, interval{(middle - radius) / 2, (middle + radius) / 2})
	})
	return sums
}
