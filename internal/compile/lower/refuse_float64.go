package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// TensorRT has no float64, and the parser puts float32 in its place. That loses
// nothing while a value is exact in float32, such as one that was cast from it. A
// value that is merely rounded to float32 does no harm either, as long as it is only
// moved about and then cast to float32, which would have rounded it in the same way.
var (
	// selectingOps pick among their operands' elements, or change signs, and so commute with rounding.
	selectingOps = onnx.Ops(`Abs Clip Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max Min Neg
		ReduceMax ReduceMin Relu Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where Pad`)
	// exactOps give exact results from exact operands. The bodies of control flow are checked for themselves.
	exactOps = onnx.Ops(`ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual If IsInf IsNaN Less LessOrEqual Loop MaxPool
		NonZero Round Scan Sign TopK`)
	// roundingOps give, from exact operands, the float32 that is nearest to their float64 result.
	roundingOps = onnx.Ops("Add Div Mul Reciprocal Sqrt Sub")
	// fitFloat32 are the types whose every value float32 holds.
	fitFloat32 = []tensor.DataType{
		tensor.TypeBool, tensor.TypeInt8, tensor.TypeUint8, tensor.TypeInt16, tensor.TypeUint16,
		tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeFloat32,
	}
)

const float64Reason = "TensorRT would compute its float64 in float32: the fallback keeps the precision, and allow_float64_as_float32 accepts the loss"

func isFloat64(v *onnx.Value) bool { return v != nil && v.Type.Elem == tensor.TypeFloat64 }

// computesFloat64 refuses a node whose result changes when float64 is float32, and records which of its outputs are rounded.
func computesFloat64(n node) string {
	if n.target.Float64AsFloat32 || !slices.ContainsFunc(n.In, isFloat64) && !slices.ContainsFunc(n.Out, isFloat64) {
		return ""
	}
	op, rounded := n.Op(), slices.ContainsFunc(n.In, n.isRounded)
	var allowed bool
	switch {
	case op == "Shape" || op == "Size":
		return ""
	case op == "Constant" || op == "ConstantOfShape":
		allowed, rounded = true, !n.exactConstant(n.Result(0))
	case op == "Cast" || op == "CastLike":
		rounded = n.isRounded(n.Operand(0)) || !isFloat64(n.Operand(0)) && !slices.Contains(fitFloat32, n.dataType(0))
		allowed = !rounded || n.gives(tensor.TypeFloat32) || n.gives(tensor.TypeFloat64)
	case selectingOps[op]:
		allowed = true
	case exactOps[op]:
		allowed = !rounded
	default:
		allowed, rounded = roundingOps[op] && !rounded, true
	}
	for _, v := range n.Out {
		if isFloat64(v) {
			n.rounded[v] = rounded
			allowed = allowed && (!rounded || !v.IsOutput)
		}
	}
	// A body can pass on a value that none of its nodes makes.
	for _, body := range n.Bodies {
		allowed = allowed && !slices.ContainsFunc(body.Outputs, func(v *onnx.Value) bool { return v.Producer == nil && n.isRounded(v) })
	}
	if allowed && !slices.ContainsFunc(n.In, n.isClamped) {
		return ""
	}
	return float64Reason
}

// isClamped reports whether v is a float64 constant that is infinite in float32, for which the parser takes the greatest float.
func (n node) isClamped(v *onnx.Value) bool {
	if !isFloat64(v) || elements(v) == nil {
		return false
	}
	all, _ := n.numbers(v)
	return slices.ContainsFunc(all, func(x float64) bool { return math.Abs(x) > math.MaxFloat32 })
}

func (n node) gives(t tensor.DataType) bool {
	return n.Result(0) != nil && n.Result(0).Type.DataType() == t
}

// isRounded reports whether v is a float64 value that float32 may not hold exactly.
func (n node) isRounded(v *onnx.Value) bool {
	if !isFloat64(v) {
		return false
	}
	if _, seen := n.rounded[v]; !seen {
		n.rounded[v] = !n.exactConstant(v)
	}
	return n.rounded[v]
}

func (n node) exactConstant(v *onnx.Value) bool {
	all, known := n.numbers(v)
	return known && !slices.ContainsFunc(all, func(x float64) bool { return float64(float32(x)) != x && !math.IsNaN(x) })
}
