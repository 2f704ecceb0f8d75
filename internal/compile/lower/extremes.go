package lower

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

const nanKept = "NaN kept"

// extremeRewrites are for the kernels that go wrong on infinities and NaN.
var extremeRewrites = []rewrite{
	{"ArgMax of infinities", onnx.Ops("ArgMax ArgMin"), Target.losesInfinitiesInTopK, finiteArgMax},
	{"MaxPool of infinities", onnx.Ops("MaxPool"), Target.hasOlderParser, poolInfinities},
	{"crossed bounds", onnx.Ops("Clip"), everyTarget, clipCrossed},
	{nanKept, onnx.Ops("Clip HardSigmoid Max Min"), everyTarget, keepNaN},
	{nanKept, onnx.Ops("Relu"), Target.losesNaNInRelu, keepNaN},
	{nanKept, onnx.Ops("ReduceMax ReduceMin"), everyTarget, keepNaNInReduction},
	{"unused addend", onnx.Ops("Gemm"), everyTarget, dropAddend},
	{"constant hidden", onnx.Ops("ConstantOfShape"), Target.simplifiesFloats, fillInfinity},
	{"constant hidden", onnx.Ops(`Add Cast Clip Concat Div Equal Expand Flatten Gather GatherElements GatherND Greater GreaterOrEqual Identity Less
		LessOrEqual Max Min Mul Reshape ScatterElements ScatterND Slice Squeeze Sub Sum Tile Transpose Unsqueeze Where`), Target.simplifiesFloats, hideConstants},
}

// needsExactFloats reports whether to rewrite a node for any data. With reduced precision that is done only for
// extreme floats, since a node that must stay in float32 changes how the whole model gets its precision.
func (n node) needsExactFloats() bool {
	dt := n.dataType(0)
	return !n.marked() && (dt == tensor.TypeFloat32 || dt == tensor.TypeFloat16) && (!n.target.ReducedPrecision || n.mayHold(0, extreme))
}

// searchesExtremes reports whether a TopK, ArgMax or ArgMin needs [emitter.finiteKeys].
func (n node) searchesExtremes() bool {
	return n.target.losesInfinitiesInTopK() && n.opset() >= 11 && n.needsExactFloats()
}

// finiteKeys emits float32 keys in the order of the node's first operand, or in the opposite one. TensorRT never finds
// NaN, -Inf or the least float. Halving leaves room for the data's own -Inf above those, and below all other keys.
func (e *emitter) finiteKeys(ascending bool) string {
	half := 0.5
	if !ascending {
		half = -half
	}
	x := e.convert(e.n.input(0), e.n.dataType(0), tensor.TypeFloat32)
	keys, least := e.mul(x, e.float32(half)), e.float32(-0.75*math.MaxFloat32)
	return e.where(e.op("Greater", keys, least), keys, least)
}

// finiteArgMax avoids the index -1, which TensorRT gives for a row that is all masked out.
func finiteArgMax(n node) []*onnx.NodeProto {
	if !n.searchesExtremes() {
		return nil
	}
	e := n.emit()
	index := e.with(n.Attribute...).op("ArgMax", e.finiteKeys(n.Op() == "ArgMax"))
	e.requireFloat32(0)
	return e.finish(index)
}

// poolInfinities gives -Inf for a window that holds nothing else, where TensorRT gives the least float.
func poolInfinities(n node) []*onnx.NodeProto {
	if n.marked() || n.usesExtraOutputs() || n.opset() < 9 || !n.mayHold(0, extreme) || dilated(n) || n.unfit() {
		return nil
	}
	e, x := n.emit(), n.input(0)
	masked := e.op("And", e.op("Less", x, e.number(0)), e.op("IsNaN", e.sub(x, x)))
	others := e.checked("MaxPool", e.cast(e.op("Not", masked), n.dataType(0)))
	return e.finish(e.add(e.checked("MaxPool", x), e.op("Log", others)))
}

// clipCrossed gives the upper bound where a constant lower one is above it. TensorRT gives the lower.
func clipCrossed(n node) []*onnx.NodeProto {
	low, _ := n.constant(1)
	high, _ := n.constant(2)
	if len(low) != 1 || len(high) != 1 || !n.isFloat(0) || !(low[0] > high[0]) {
		return nil
	}
	e := n.emit()
	return e.finish(e.op("Min", e.op("Max", n.input(0), n.input(1)), n.input(2)))
}

var (
	toNaNTest   = &path{betweenLayers, onnx.Ops("IsNaN")}
	toQuantizer = &path{betweenLayers, onnx.Ops("QuantizeLinear")}
)

// losesNaN reports whether a NaN in operand i is worth passing on. Right after a layer such as
// a Conv that would undo their fusion, so there it is only if the layer may overflow or the graph tests for NaN.
// A NaN that is cast to integers or quantized has no result in ONNX.
func (n node) losesNaN(i int) bool {
	y := n.Result(0)
	if n.marked() || !n.isFloat(i) || n.opset() < 9 || y == nil {
		return false
	}
	if !staysFloat(y) || n.reaches(y, toQuantizer) {
		n.beforeIntegers[y.Name] = true
	}
	likely := n.mayHold(i, nan|maskedOut) || n.overflowed[y.Name] && !n.Operand(i).MayFold()
	return likely && !n.beforeIntegers[y.Name] || !n.Operand(i).MayFold() && staysFloat(y) && n.reaches(y, toNaNTest)
}

// keepNaN passes on the NaN for which TensorRT gives the other operand or a bound.
func keepNaN(n node) []*onnx.NodeProto {
	var operands []int
	for i := range n.Input {
		if (i == 0 || n.Op() != "Clip") && n.losesNaN(i) {
			operands = append(operands, i)
		}
	}
	if operands == nil {
		return nil
	}
	e := n.emit()
	y := e.checked(n.Op(), n.Input...)
	for _, i := range operands {
		switch x, overflowed := n.input(i), n.overflowed[n.Output[0]]; {
		case overflowed && n.Operand(i).From() != "" && n.producer(n.Operand(i)).keepsOverflow() && !n.producer(n.Operand(i)).mayGiveMask():
			y = e.unlessOverflowed(x, y)
		case overflowed && n.addsNaN():
			y = e.add(y, e.zeroUnlessNaN(x))
		default:
			y = e.where(e.op("IsNaN", x), x, y)
		}
	}
	return e.finish(y)
}

// keepNaNInReduction leaves alone the reductions of other rewrites, whose formulas pass a NaN on by another way.
func keepNaNInReduction(n node) []*onnx.NodeProto {
	if n.laterRound || !n.losesNaN(0) || n.unfit() {
		return nil
	}
	e := n.emit()
	found := e.checked("ReduceMax", e.cast(e.op("IsNaN", n.input(0)), n.dataType(0)), n.input(1))
	return e.finish(e.where(e.op("Greater", found, e.number(0)), e.number(math.NaN()), e.checked(n.Op(), n.Input...)))
}

// dropAddend ignores what a beta of 0 multiplies, as BLAS does. It may be uninitialized, and hold NaN.
func dropAddend(n node) []*onnx.NodeProto {
	if n.AttrFloat("beta", 1) != 0 || n.opset() < 11 || !n.given(2) || n.Operand(2).MayFold() {
		return nil
	}
	e := n.emit()
	return e.finish(e.with(n.Attribute...).op("Gemm", n.input(0), n.input(1)))
}

// single returns the element of a float32 constant that has just one, or else 1. t may be nil.
func (n node) single(t *onnx.TensorProto) float64 {
	if t == nil || t.Info().DataType != tensor.TypeFloat32 || t.Info().Shape.Len() != 1 {
		return 1
	}
	data, err := n.Graph.Model.Tensor(t)
	if err != nil {
		return 1 // The parser reports it.
	}
	return float64(math.Float32frombits(binary.LittleEndian.Uint32(data.Bytes())))
}

// hidden emits a float32 of a shape with one element, in a form whose value TensorRT does not look at.
func (e *emitter) hidden(x float64, shape ...int64) string {
	return e.gather(e.numbers(tensor.TypeFloat32, []float64{x, 1}, 2), e.tensor(tensor.Of([]int64{0}, shape...)), 0)
}

// hideConstants is for the constants of one element that TensorRT acts on. It takes 1e38 for an infinity, and 0 for 0 times NaN.
func hideConstants(n node) []*onnx.NodeProto {
	e := n.emit()
	var c *onnx.NodeProto
	for i, v := range n.In {
		if v == nil {
			continue
		}
		if x := n.single(v.Constant); math.IsInf(x, 0) || x == 0 && n.Op() == "Mul" && n.mayHold(1-i, extreme|nan) {
			c = cmp.Or(c, n.Copy())
			c.Input[i] = e.hidden(x, v.Constant.GetDims()...)
		}
	}
	if c == nil {
		return nil
	}
	return append(e.nodes, c)
}

// fillInfinity is [hideConstants] for the value of a ConstantOfShape.
func fillInfinity(n node) []*onnx.NodeProto {
	x := n.single(n.Attr("value").GetT())
	if !math.IsInf(x, 0) {
		return nil
	}
	e := n.emit()
	return e.finish(e.op("Expand", e.hidden(x), n.input(0)))
}
