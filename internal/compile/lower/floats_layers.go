package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

var convolutions = onnx.Ops("Conv ConvTranspose")

// layerRewrites are for the layers whose own kernels lose a NaN or an infinity.
var layerRewrites = []rewrite{
	{"overflow kept", products, everyTarget, keepOverflow},
	{nanKept, onnx.Ops("MaxPool"), everyTarget, keepNaNInPool},
	{"small float16 layer", onnx.Ops("Conv Gemm MatMul"), Target.simplifiesFloats, widenSmallLayer},
}

const saturatingList = "Atan Celu Elu Erf Exp Gelu HardSwish LogSoftmax Mish Selu Sigmoid Softmax Softplus Softsign Swish Tanh"

var (
	// toSaturation is the way of a layer's result to a node that keeps a NaN, but gives an ordinary number for the least float.
	toSaturation = &path{onnx.Ops(rearrangeList, "Add BatchNormalization Cast Div LeakyRelu Mul PRelu Sub"), onnx.Ops(saturatingList)}
	// toActivation also leads to the nodes that keep a NaN once they are rewritten.
	toActivation = &path{toSaturation.through, onnx.Ops(saturatingList, keepsNaNList)}
)

// clamps reports whether the node is a convolution in floats. Some kernels of those give -Inf or the least float for a NaN, and the
// greatest for +Inf. TensorRT can run a dense layer as a convolution, so that counts too if its result takes the given way.
func (n node) clamps(way *path) bool {
	if !products[n.Op()] || !n.isFloat(0) || n.Operand(0).From() == "DequantizeLinear" {
		return false
	}
	return convolutions[n.Op()] || n.rank(0) == 2 && n.Operand(1).MayFold() && n.reaches(n.Result(0), way)
}

// keepsOverflow reports whether [keepOverflow] applies.
func (n node) keepsOverflow() bool {
	if n.Result(0) == nil || n.marked() || n.opset() < 9 {
		return false
	}
	return n.overflowed[n.Output[0]] && n.clamps(toActivation) || n.clamps(toSaturation) && n.mayHold(0, maskedOut)
}

// mayGiveMask reports whether the least float in a layer's result may be a mask, and no overflow.
func (n node) mayGiveMask() bool { return n.makesMask() || n.addsMask() }

// makesMask reports whether a dense layer may have the least or the greatest float among its weights.
func (n node) makesMask() bool {
	if convolutions[n.Op()] {
		return false
	}
	weights := n.rangeOf(1)
	return weights.size() >= edgeOf(n.dataType(0)) && !weights.isInfinite()
}

// addsMask reports whether a layer's bias may be a mask. [keepOverflow] adds that afterwards, for which it needs a convolution's rank.
func (n node) addsMask() bool {
	return n.given(2) && (n.Op() == "Gemm" || n.rank(1) > 2) && !(n.rangeOf(2).size() < edgeOf(n.dataType(0)))
}

// rangeOf bounds operand i if its elements are known, and is the layer's whole range otherwise.
func (n node) rangeOf(i int) interval {
	if all, known := n.ofConstant(n.Graph.Model, n.source(i)); known {
		return all.whole()
	}
	return within(edgeOf(n.dataType(0)))
}

// edgeOf returns the magnitude from which on a layer's result stands for a NaN.
func edgeOf(dt tensor.DataType) float64 {
	if dt == tensor.TypeFloat16 {
		return 65504
	}
	return 3e38
}

// keepOverflow makes a NaN of all that a layer which clamps gives at the edge of its range.
func keepOverflow(n node) []*onnx.NodeProto {
	if !n.keepsOverflow() {
		return nil
	}
	if n.mayGiveMask() {
		return keepOverflowApartFromMask(n)
	}
	e, result := n.emit(), n.Result(0)
	y := e.checked(n.Op(), n.Input...)
	if len(result.Users) == 1 && !result.IsOutput && (node{result.Users[0], n.pass}).keepsOverflowInRelu() {
		return e.finish(y)
	}
	return e.finish(e.unlessOverflowed(y, y))
}

// keepOverflowApartFromMask keeps a mask off the edge of the range. The bias is added afterwards, and a layer that makes a mask computes a sixteenth of its result.
func keepOverflowApartFromMask(n node) []*onnx.NodeProto {
	e, operands := n.emit(), slices.Clone(n.Input[:2])
	if n.makesMask() {
		operands[1] = e.mul(operands[1], e.number(1./16))
	}
	if n.Op() == "Gemm" && n.opset() < 11 { // It must have a bias.
		operands = append(operands, e.number(0))
	}
	y := e.checked(n.Op(), operands...)
	y = e.unlessOverflowed(y, y)
	if n.makesMask() {
		y = e.mul(y, e.number(16))
	}
	switch beta := n.AttrFloat("beta", 1); {
	case !n.given(2) || beta == 0:
	case n.Op() != "Gemm":
		y = e.add(y, e.layAlong(n.input(2), 1, n.rank(1)))
	case beta == 1:
		y = e.add(y, n.input(2))
	default:
		y = e.add(y, e.mul(n.input(2), e.number(float64(beta))))
	}
	return e.finish(y)
}

// keepsOverflowInRelu reports whether the node is a Relu in which [keepNaN] does the work of [keepOverflow], in the same round.
func (n node) keepsOverflowInRelu() bool {
	return n.Op() == "Relu" && n.target.losesNaNInRelu() && !slices.Contains(n.target.ExcludeOps, "Relu") && n.losesNaN(0) && n.overflowed[n.Output[0]]
}

// unlessOverflowed emits y, or a NaN where x is one or is at the edge of its range.
func (e *emitter) unlessOverflowed(x, y string) string {
	edge := e.number(edgeOf(e.n.dataType(0)))
	if e.n.addsNaN() {
		root := e.op("Sqrt", e.sub(edge, e.op("Abs", x)))
		return e.add(y, e.op("Floor", e.mul(root, e.number(0x1p-100))))
	}
	return e.where(e.op("Less", e.op("Abs", x), edge), y, e.number(math.NaN()))
}

// addsNaN reports whether the node computes in float32, where a Where after a Conv costs three times as much as to add a 0 or a NaN.
func (n node) addsNaN() bool {
	return n.dataType(0) == tensor.TypeFloat32 && !n.target.ReducedPrecision
}

// zeroUnlessNaN emits a NaN where x has one, and 0 elsewhere.
func (e *emitter) zeroUnlessNaN(x string) string {
	return e.op("Floor", e.op("Reciprocal", e.add(e.op("Abs", x), e.number(2))))
}

// poolsNaN reports whether [keepNaNInPool] applies. It spares a deep network the output that a check would take.
func (n node) poolsNaN() bool {
	return n.Op() == "MaxPool" && n.Result(0) != nil && n.overflowed[n.Output[0]] && !n.marked() && n.opset() >= 9 && n.addsNaN() &&
		!n.mayHold(0, extreme) && !n.usesExtraOutputs() && !dilated(n) && n.AttrInt("ceil_mode", 0) == 0
}

// keepNaNInPool gives a NaN for a window that holds one.
func keepNaNInPool(n node) []*onnx.NodeProto {
	if !n.poolsNaN() {
		return nil
	}
	e := n.emit()
	found := e.with(n.Attr("auto_pad"), n.Attr("kernel_shape"), n.Attr("pads"), n.Attr("strides")).op("AveragePool", e.zeroUnlessNaN(n.input(0)))
	return e.finish(e.add(e.checked("MaxPool", n.input(0)), found))
}

// widenSmallLayer computes in float32 a layer with too few channels for the tensor cores, whose float16 kernel gives 0 for -Inf.
// Before a Relu that is right, unless overflow is watched.
func widenSmallLayer(n node) []*onnx.NodeProto {
	shape, y := n.OperandType(1).Shape, n.Result(0)
	isSmall := func(channels int64) bool { return channels < 64 && channels%8 != 0 }
	hasWeights := n.Op() == "Conv" || n.Operand(1).MayFold()
	if n.dataType(0) != tensor.TypeFloat16 || n.AttrInt("group", 1) > 1 || len(shape) < 2 || !slices.ContainsFunc(shape[:2], isSmall) || !hasWeights || y == nil {
		return nil
	}
	if !n.overflowed[y.Name] && !y.IsOutput && len(y.Users) == 1 && y.Users[0].Op() == "Relu" {
		return nil
	}
	e, operands := n.emit(), make([]string, len(n.In))
	for i, v := range n.In {
		if n.Op() == "Conv" && v.Data() != nil { // The parser wants its weights as constants.
			values, _ := n.constant(i)
			operands[i] = e.numbers(tensor.TypeFloat32, values, v.Type.Shape...)
		} else if v != nil {
			operands[i] = e.cast(v.Name, tensor.TypeFloat32)
		}
	}
	return e.finish(e.cast(e.with(n.Attribute...).op(n.Op(), operands...), tensor.TypeFloat16))
}
