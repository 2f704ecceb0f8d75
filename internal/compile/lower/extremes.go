package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// extremeRewrites are for the kernels that go wrong on infinite or very large floats.
var extremeRewrites = []rewrite{
	{"ArgMax of infinities", onnx.Ops("ArgMax ArgMin"), Target.losesInfinitiesInTopK, finiteArgMax},
	{"angle reduced", onnx.Ops("Cos Sin Tan"), Target.hasOlderParser, reduceAngle},
}

// keepsExtremes are the operators through which an infinite or very large element reaches the result.
var keepsExtremes = onnx.Ops(`Abs Add Cast Concat CumSum Div Expand Flatten Gather GatherElements GatherND Identity Max Min Mul Neg Pad
	ReduceMax ReduceMin ReduceSum Reshape ScatterElements ScatterND Slice Split Squeeze Sub Sum Tile Transpose Trilu Unsqueeze Where`)

// mayBeExtreme reports whether floats come, with no layer between, from an input, a logarithm, or the constant of a mask.
// Others are taken to be moderate, so that ordinary networks stay as they are. v may be nil.
func (n node) mayBeExtreme(v *onnx.Value) bool {
	if v == nil || !slices.Contains([]tensor.DataType{tensor.TypeFloat32, tensor.TypeFloat16}, v.Type.DataType()) {
		return false
	}
	extreme, done := n.extreme[v]
	switch {
	case done:
	case elements(v) != nil:
		if elements(v).Info().Shape.Len() <= onnx.MaxElements { // Larger ones are weights.
			values, _ := n.numbers(v)
			extreme = slices.ContainsFunc(values, func(x float64) bool { return math.Abs(x) >= math.MaxFloat32 })
		}
	case v.Producer == nil || v.From() == "Log":
		extreme = true
	default:
		extreme = keepsExtremes[v.From()] && slices.ContainsFunc(v.Producer.In, n.mayBeExtreme)
	}
	n.extreme[v] = extreme
	return extreme
}

// searchesExtremes reports whether a TopK, ArgMax or ArgMin may meet infinities, and has not come of a rewrite for that.
func (n node) searchesExtremes() bool {
	return n.target.losesInfinitiesInTopK() && n.GetDocString() == "" && n.opset() >= 11 && n.mayBeExtreme(n.Operand(0))
}

// finiteKeys emits float32 keys in the order of the node's first operand, or in the opposite one. TensorRT never finds
// -Inf or the least float. Halving leaves room for the data's own -Inf above those, and below all other keys.
func (e *emitter) finiteKeys(ascending bool) string {
	half := 0.5
	if !ascending {
		half = -half
	}
	x := e.convert(e.n.input(0), e.n.dataType(0), tensor.TypeFloat32)
	return e.op("Max", e.mul(x, e.float32(half)), e.float32(-0.75*math.MaxFloat32))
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

// reduceAngle subtracts whole turns first, since the error of TensorRT's sine grows with the angle: to 0.04 at a million.
// Each product of halves is exact, and the last term is what float32 lacks of 2π.
func reduceAngle(n node) []*onnx.NodeProto {
	if n.dataType(0) != tensor.TypeFloat32 || n.GetDocString() != "" || !n.mayBeExtreme(n.Operand(0)) {
		return nil
	}
	const turn, turnHigh = float64(float32(2 * math.Pi)), 6.28125
	e, x := n.emit(), n.input(0)
	turns := e.op("Floor", e.add(e.div(x, e.float32(turn)), e.float32(0.5)))
	high, low := e.halves(turns)
	for _, half := range []string{high, low} {
		x = e.sub(e.sub(x, e.mul(half, e.float32(turnHigh))), e.mul(half, e.float32(turn-turnHigh)))
	}
	y := e.op(n.Op(), e.sub(x, e.mul(turns, e.float32(2*math.Pi-turn))))
	e.requireFloat32(0)
	return e.finish(y)
}
