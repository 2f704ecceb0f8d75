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
	{"overflow kept", convolutions, everyTarget, keepOverflow},
	{"small float16 layer", onnx.Ops("Conv Gemm MatMul"), Target.simplifiesFloats, widenSmallLayer},
}

// clamps reports whether the node is a grouped or transposed convolution in floats. Some kernels
// of those give -Inf or the least float for a NaN, and the greatest for +Inf.
func (n node) clamps() bool {
	return convolutions[n.Op()] && (n.Op() == "ConvTranspose" || n.AttrInt("group", 1) > 1) && n.isFloat(0) && n.Operand(0).From() != "DequantizeLinear"
}

// keepsOverflow reports whether [keepOverflow] applies.
func (n node) keepsOverflow() bool {
	return n.clamps() && !n.marked() && n.opset() >= 9 && n.Result(0) != nil &&
		(n.overflowed[n.Output[0]] || n.mayHold(0, maskedOut) || n.dataType(0) == tensor.TypeFloat16 && !n.target.allowsOverflow())
}

// keepOverflow makes a NaN of all that a convolution which clamps gives at the edge of its range.
func keepOverflow(n node) []*onnx.NodeProto {
	if !n.keepsOverflow() {
		return nil
	}
	e, edge := n.emit(), 3e38
	if n.dataType(0) == tensor.TypeFloat16 {
		edge = 65504
	}
	y := e.checked(n.Op(), n.Input...)
	return e.finish(e.where(e.op("Less", e.op("Abs", y), e.number(edge)), y, e.number(math.NaN())))
}

// widenSmallLayer computes in float32 a layer with too few channels for the tensor cores, whose float16 kernel gives 0 for -Inf.
// Before a Relu that is right.
func widenSmallLayer(n node) []*onnx.NodeProto {
	shape, y := n.OperandType(1).Shape, n.Result(0)
	isSmall := func(channels int64) bool { return channels < 64 && channels%8 != 0 }
	if n.dataType(0) != tensor.TypeFloat16 || n.clamps() || len(shape) < 2 || !slices.ContainsFunc(shape[:2], isSmall) || n.Operand(1).Data() == nil || y == nil {
		return nil
	}
	// The other users of a marked Relu's operand are those of [keepNaN].
	isOnlyUse := func(user *onnx.Node) bool {
		return user.Op() == "Relu" && (len(y.Users) == 1 || node{user, n.pass}.marked())
	}
	if !y.IsOutput && slices.ContainsFunc(y.Users, isOnlyUse) {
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
