package lower

import (
	"math"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

const (
	// ordinaryInput is the power of two up to which an input is never refused for its size.
	ordinaryInput = 20
	// mostElements bounds a size that is not known.
	mostElements = 0x1p31
	// mostChannels is how many of a tensor get an interval each, and mostIntervals how many of a graph.
	mostChannels  = 1 << 14
	mostIntervals = 1 << 22
)

// bounds bounds the tensors of a graph by interval arithmetic. It takes the inputs, and the results of the
// nodes that [node.makes] and [node.filters] name, to be finite: where more would be lost, they are checked.
type bounds struct {
	*pass
	main    *onnx.Graph
	found   map[*onnx.Value]bound
	results map[*onnx.Node]bound
	// intervals counts those of the results.
	intervals int
	// convolutions has what was read from the weights, whatever the size of the inputs.
	convolutions map[*onnx.Node]convolved
}

func (p *pass) newBounds(g *onnx.Graph) *bounds {
	return &bounds{pass: p, main: g, found: map[*onnx.Value]bound{}, results: map[*onnx.Node]bound{}, convolutions: map[*onnx.Node]convolved{}}
}

// overflows reports whether v may hold a NaN that no check would find.
func (b *bounds) overflows(v *onnx.Value) bool { return b.of(v).whole().isUndefined() }

// of takes any value, and nil, which is 0.
func (b *bounds) of(v *onnx.Value) bound {
	if v == nil {
		return interval{}.everywhere()
	}
	if _, done := b.found[v]; !done {
		b.found[v] = b.find(v)
	}
	b.found[v] = b.inBudget(b.found[v])
	return b.found[v]
}

// inBudget joins the channels once the graph has had [mostIntervals].
func (b *bounds) inBudget(all bound) bound {
	if b.intervals > mostIntervals && len(all.channels) > 1 {
		return all.whole().everywhere()
	}
	return all
}

func (b *bounds) find(v *onnx.Value) bound {
	if constant, known := b.ofConstant(b.main.Model, v); known {
		return constant
	}
	switch dt := v.Type.DataType(); {
	case v.IsInput && dt == tensor.TypeFloat8: // No check reads it.
		return undefined.everywhere()
	case !holdsFloats(v) && dt != tensor.TypeUndefined:
		return ofIntegers(v).everywhere()
	case v.Producer != nil && v.Producer.Graph.Opset() < 9 && (node{v.Producer, b.pass}).makes() != 0: // It cannot be checked.
		return undefined.everywhere()
	case v.Producer == nil && b.target.allowsOverflow():
		return b.of(nil)
	case v.IsInput:
		return within(1 << ordinaryInput).everywhere()
	case v.Producer == nil: // A loop's variable can grow with each turn.
		return undefined.everywhere()
	case dt == tensor.TypeFloat16 && !b.target.allowsOverflow() && !v.MayFold() && (!keepsValues[v.From()] || strings.HasPrefix(v.From(), "Cast")):
		return undefined.everywhere() // No bound fits so narrow a range.
	}
	if _, done := b.results[v.Producer]; !done {
		b.results[v.Producer] = b.ofNode(node{v.Producer, b.pass})
	}
	return b.results[v.Producer]
}

// ofNode bounds all the float results of a node. Where overflow is allowed, it only tells whether they follow from weights that are not finite.
func (b *bounds) ofNode(n node) bound {
	if b.target.allowsOverflow() {
		if all := b.ofOperands(n); all.isUndefined() || all.isInfinite() && products[n.Op()] {
			return undefined.everywhere()
		}
		return b.of(nil)
	}
	result := b.inBudget(b.ofResult(n))
	b.intervals += len(result.channels)
	return result.each(func(a interval) interval { return a.rising(func(x float64) float64 { return float64(float32(x)) }) })
}

// ofIntegers is also for the floats of fewer than 16 bits.
func ofIntegers(v *onnx.Value) interval {
	switch {
	case v.Type.DataType() == tensor.TypeBool:
		return interval{0, 1}
	case v.Through("Cast", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze").From() == "Shape":
		return interval{1, mostElements}
	case v.MayFold() && isInteger(v.Type.DataType()):
		return within(mostElements)
	}
	return within(math.Ldexp(1, max(v.Type.DataType().Bits(), 16)))
}

// ofOperands joins the operands that are floats, and the results of the node's bodies.
func (b *bounds) ofOperands(n node) interval {
	var all []interval
	join := func(values []*onnx.Value) {
		for _, v := range values {
			if v != nil && (holdsFloats(v) || v.Type.DataType() == tensor.TypeUndefined) {
				all = append(all, b.of(v).whole())
			}
		}
	}
	join(n.In)
	for _, body := range n.Bodies {
		join(body.Outputs)
	}
	if all == nil {
		return interval{}
	}
	return bound{channels: all}.whole()
}
