package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// samplesRank reports whether TensorRT's GridSample takes an input of this rank. Only RTX has learnt volumes.
func (t Target) samplesRank(rank int) bool {
	return rank == 4 || rank == 5 && !t.misreadsGridSampleModes()
}

// gridSampleRank refuses the ranks for which TensorRT makes no layer, which line 8's parser then uses all the same, and crashes.
func gridSampleRank(n node) string {
	rank := max(n.rank(0), n.rank(1))
	// Before opset 20 there are only images.
	if n.GetOpType() != "GridSample" || n.target.samplesRank(rank) || rank < 0 && (n.opset() < 20 || !n.target.hasOlderParser()) {
		return ""
	}
	return "this TensorRT samples only images, and its input is not known to be one"
}

// sharesGrid reports whether line 8 would sample at one grid in different ways, which it gets wrong.
func sharesGrid(n node) bool {
	return n.target.hasOlderParser() && n.given(1) && slices.ContainsFunc(n.In[1].Users, func(other *onnx.Node) bool {
		return other.Op() == "GridSample" && (other.AttrString("mode", "") != n.AttrString("mode", "") ||
			other.AttrString("padding_mode", "zeros") != n.AttrString("padding_mode", "zeros") || other.AttrInt("align_corners", 0) != n.AttrInt("align_corners", 0))
	})
}

// corner is one of the elements around each point of a grid. Its weight, or whether it is inside, may be "".
type corner struct{ index, weight, inside string }

// gatherGridSample samples by gathering the elements around each point.
func gatherGridSample(n node) []*onnx.NodeProto {
	rank, mode, padding := max(n.rank(0), n.rank(1)), n.AttrString("mode", "linear"), n.AttrString("padding_mode", "zeros")
	if rank < 3 || rank > 5 || n.target.samplesRank(rank) && !sharesGrid(n) || !n.isFloat(0) || !n.isFloat(1) || n.dataType(1) == tensor.TypeFloat64 ||
		!slices.Contains([]string{"linear", "bilinear", "nearest"}, mode) || !slices.Contains([]string{"zeros", "border", "reflection"}, padding) {
		return nil
	}
	e, x, spatial := n.emit(), n.input(0), int64(rank-2)
	grid := e.reshape(e.convert(n.input(1), n.dataType(1), tensor.TypeFloat32), 0, -1, spatial)
	corners := []corner{{index: e.int(0)}}
	for a := range spatial {
		size := e.size(n, 0, 2+a)
		var next []corner
		// The grid lists its coordinates from the last axis to the first.
		for _, side := range e.neighbors(e.transpose(e.slice(grid, 2, spatial-1-a, spatial-a), 0, 2, 1), size, mode, padding) {
			for _, c := range corners {
				scaled := e.trusted(e.mul(c.index, size))
				index := e.trusted(e.add(scaled, side.index))
				next = append(next, corner{index, e.combine("Mul", c.weight, side.weight), e.combine("And", c.inside, side.inside)})
			}
		}
		corners = next
	}
	e.requireFloat32(0)
	flat, shape := e.reshape(x, 0, 0, -1), e.concat(0, e.dims(x, 0, 1), e.dims(grid, 1))
	var sum string
	for _, c := range corners {
		term := e.trusted(e.with(axis(2)).op("GatherElements", flat, e.op("Expand", c.index, shape)))
		if c.inside != "" {
			term = e.where(c.inside, term, e.number(0))
		}
		if c.weight != "" {
			term = e.mul(term, e.convert(c.weight, tensor.TypeFloat32, n.dataType(0)))
		}
		sum = e.combine("Add", sum, term)
	}
	return e.finish(e.op("Reshape", sum, e.concat(0, e.dims(x, 0, 1), e.dims(n.input(1), axisRange(1, 1+spatial)...))))
}

// neighbors returns the elements of one axis that each coordinate, from -1 to 1, is sampled from.
func (e *emitter) neighbors(coordinates, count, mode, padding string) []corner {
	zero, half, one, size := e.float32(0), e.float32(0.5), e.float32(1), e.cast(count, tensor.TypeFloat32)
	last, aligned := e.sub(size, one), e.n.AttrInt("align_corners", 0) != 0
	x, span, gap := e.mul(e.sub(e.mul(e.add(coordinates, one), size), one), half), size, one
	if aligned {
		x, span, gap = e.mul(e.mul(e.add(coordinates, one), half), last), last, zero
	}
	at := func(i, weight string) corner {
		c := corner{weight: weight}
		switch padding {
		case "zeros":
			c.inside = e.op("And", e.op("Greater", i, e.float32(-1)), e.op("Less", i, size))
		case "reflection":
			period := e.op("Max", e.add(span, span), one)
			i = e.sub(i, e.mul(period, e.op("Floor", e.div(e.add(i, half), period))))
			i = e.op("Min", i, e.sub(e.sub(period, gap), i))
		}
		// Unlike Max, Where also turns NaN into an index that exists.
		c.index = e.trusted(e.cast(e.where(e.op("Greater", i, zero), e.op("Min", i, last), zero), tensor.TypeInt64))
		return c
	}
	if mode == "nearest" {
		return []corner{at(e.op("Round", x), "")}
	}
	below := e.op("Floor", x)
	above := e.add(below, one)
	return []corner{at(below, e.sub(above, x)), at(above, e.sub(x, below))}
}
