package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// gatherCol2Im adds up, one axis at a time, what each position of the kernel gives to each element of the image.
// A ConvTranspose would do so with products, which spread NaN and are rounded to TF32.
func gatherCol2Im(n node) []*onnx.NodeProto {
	kernel, _ := n.Operand(2).Ints()
	rank := int64(len(kernel))
	if rank < 1 || 2+2*rank > mostAxes || n.dim(1, 0) != rank || !n.isFloat(0) {
		return nil
	}
	pads, strides, dilations, margins := n.AttrInts("pads"), make([]int64, rank), make([]int64, rank), make([]int64, rank)
	volume, pairs := int64(1), []int64{0, 1}
	for i, k := range kernel {
		before, after := at(pads, i, 0), at(pads, len(kernel)+i, 0)
		strides[i], dilations[i] = at(n.AttrInts("strides"), i, 1), at(n.AttrInts("dilations"), i, 1)
		if min(k, strides[i], dilations[i]) < 1 || min(before, after) < 0 {
			return nil
		}
		margins[i] = before + after + strides[i] - (k-1)*dilations[i] - 1
		volume, pairs = volume*k, append(pairs, 2+int64(i), 2+rank+int64(i))
	}
	e, x, image := n.emit(), n.input(0), n.input(1)
	blocks := e.trusted(e.div(e.trusted(e.add(image, e.ints(margins...))), e.ints(strides...)))
	channels := e.trusted(e.div(e.dims(x, 1), e.ints(volume)))
	x = e.transpose(e.op("Reshape", x, e.concat(0, e.ints(0), channels, e.ints(kernel...), blocks)), pairs...)
	x = e.op("Reshape", x, e.concat(0, e.ints(0, 0), e.trusted(e.mul(blocks, e.ints(kernel...)))))
	for i, k := range kernel {
		a := int64(i)
		count, stride, positions := e.gather(blocks, e.int(a), 0), e.int(strides[i]), e.reshape(e.iota(e.int(k)), k, 1)
		// A block would have to start here to reach an element with a position of the kernel.
		offsets := e.trusted(e.sub(e.trusted(e.mul(positions, e.int(dilations[i]))), e.int(at(pads, i, 0))))
		start := e.trusted(e.sub(e.unsqueeze(e.iota(e.gather(image, e.int(a), 0)), 0), offsets))
		block := e.op("Max", e.op("Min", e.trusted(e.div(start, stride)), e.trusted(e.sub(count, e.int(1)))), e.int(0))
		terms := e.trusted(e.gather(x, e.trusted(e.add(e.trusted(e.mul(positions, count)), block)), 2+a))
		missed := e.trusted(e.sub(start, e.trusted(e.mul(block, stride))))
		exists := e.op("Equal", e.reshape(missed, append([]int64{k, -1}, slices.Repeat([]int64{1}, len(kernel)-1-i)...)...), e.int(0))
		x = e.reduceAway("ReduceSum", e.where(exists, terms, e.number(0)), 2+a)
	}
	return e.finish(x)
}
