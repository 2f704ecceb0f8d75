package lower

import (
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
)

var (
	// picks are the operators whose results are elements of their operands, and picksOrFills those that may add a constant.
	picks = onnx.Ops(rearrangeList, `Compress ConcatFromSequence DepthToSpace If Loop OneHot Range ReduceMax ReduceMin ReverseSequence Scan Scatter
		ScatterElements ScatterND SequenceAt SequenceConstruct SequenceInsert SpaceToDepth SplitToSequence TensorScatter TopK Unique`)
	picksOrFills = onnx.Ops("CenterCropPad ConstantOfShape MaxRoiPool MaxUnpool Pad SequenceEmpty ThresholdedRelu Trilu")
	// needsElements are the reductions whose result for an empty tensor is not finite.
	needsElements = onnx.Ops("ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
	// normalizations square their operand, and have a scale and a bias after it.
	normalizations = onnx.Ops("GroupNormalization InstanceNormalization LayerNormalization RMSNormalization SimplifiedLayerNormalization")
)

// ofWhole has the rules that give one interval for all channels. An operator that has no rule may give anything.
func (b *bounds) ofWhole(n node) interval {
	of := func(i int) interval { return b.of(n.Operand(i)).whole() }
	op, x := n.Op(), of(0)
	switch {
	case picksOrFills[op]:
		return b.ofOperands(n).union(n.attribute("value", 0))
	case picks[op] && n.AttrString("reduction", "none") == "none":
		return b.ofOperands(n)
	case op == "Sigmoid" || op == "HardSigmoid" || op == "Softmax" && !x.isInfinite():
		return interval{0, 1}
	case op == "LogSoftmax" && !x.isInfinite():
		return interval{x.low - x.high - math.Log(mostElements), 0}
	case op == "Reciprocal":
		return exactly(1).over(x)
	case saturates[op]:
		return within(2)
	case op == "Exp":
		return x.rising(math.Exp)
	case x.isInfinite():
		return undefined
	case products[op], op == "Einsum" && len(n.In) == 2, op == "com.microsoft.FusedMatMul":
		return product(x, of(1), n.productsSummed()).times(n.attribute("alpha", 1)).plus(of(2).times(n.attribute("beta", 1))).summed()
	case op == "DeformConv":
		return product(x.withZero().times(of(4).union(exactly(1))), of(1), n.productsSummed()).plus(of(3)).summed()
	case normalizations[op] && !n.usesExtraOutputs() && !n.attribute("epsilon", 1e-5).hasZero():
		count := n.lengthOf(0, n.firstNormalized())
		return within(math.Sqrt(count)).times(of(1)).plus(of(2)).after(product(x, x, 4*count))
	}
	switch op {
	case "Acos", "Asin", "Bernoulli", "Cos", "EyeLike", "Hardmax", "LpNormalization", "Sin", "Softsign":
		return within(4)
	case "Acosh", "Asinh", "Atanh":
		return within(128)
	case "Log", "ReduceLogSum":
		if x.hasZero() && n.makes() == 0 { // A positive number may have underflowed.
			return interval{math.Inf(-1), 128}
		}
		return within(128)
	case "Ceil", "Floor", "ReduceLogSumExp", "Round":
		return x.plus(within(32))
	case "Celu", "Elu", "Selu":
		return within(x.size() + n.attribute("alpha", 2).size()).times(n.attribute("gamma", 2))
	case "Mod":
		return within(max(x.size(), of(1).size()))
	case "Sqrt":
		return x.greater(interval{}).rising(math.Sqrt)
	case "Pow":
		return n.power(x, of(1))
	case "CumSum", "ReduceL1", "ReduceSum":
		return x.union(x.abs()).times(interval{0, n.summands()}).summed()
	case "ReduceMean":
		return x.averaged(n.summands())
	case "ReduceSumSquare":
		return product(x.abs(), x.abs(), n.summands())
	case "ReduceL2":
		return product(x.abs(), x.abs(), n.summands()).rising(math.Sqrt)
	case "GridSample", "Resize", "RoiAlign", "Upsample":
		if mode := n.AttrString("mode", ""); mode == "cubic" || mode == "bicubic" {
			x = within(8 * x.size()) // It overshoots.
		}
		return x.withZero().union(n.attribute("extrapolation_value", 0)).summed()
	case "LRN":
		return x.withZero().over(exactly(math.Pow(n.attribute("bias", 1).low, n.attribute("beta", 0.75).low))).after(product(x, x, n.lengthOf(0, 1)))
	case "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike":
		return within(16).times(n.attribute("scale", 1)).plus(n.attribute("mean", 0)).union(n.attribute("low", 0)).union(n.attribute("high", 1))
	case "DequantizeLinear", "com.microsoft.DequantizeLinear":
		return x.plus(of(2).negated()).times(of(1))
	case "DynamicQuantizeLinear": // its scale
		return interval{0, max(x.size()/127, 1)}
	case "RotaryEmbedding":
		return within(product(x, of(1).union(of(2)).union(exactly(1)), 2).size())
	case "Attention":
		keys := of(1).union(of(4))
		scores := product(x, keys, n.lengthOf(0, n.rank(0)-1)).times(n.attribute("scale", 1))
		if !n.used(3) {
			return keys.union(of(2)).union(of(5)).after(scores)
		}
	case "GRU", "LSTM":
		state := within(1).union(of(5))
		gates := product(x, of(1), n.lengthOf(1, 2)).plus(product(state, of(2), n.lengthOf(2, 2)))
		if n.used(2) { // The cell's state grows by 1 a step at most.
			state = state.plus(of(6)).plus(within(mostElements))
		}
		if !n.has("activations") {
			return state.after(gates)
		}
	}
	return undefined
}

// power bounds a Pow, but for the NaN of a negative base, which is checked.
func (n node) power(base, exponent interval) interval {
	x := base.abs()
	y := exactly(math.Pow(x.low, exponent.low))
	for _, corner := range [][2]float64{{x.low, exponent.high}, {x.high, exponent.low}, {x.high, exponent.high}} {
		y = y.union(exactly(math.Pow(corner[0], corner[1])))
	}
	if base.low < 0 && !n.hasExponents(2) {
		return within(y.high)
	}
	return y
}

// lengthOf bounds the product of operand i's sizes, from an axis on.
func (n node) lengthOf(i, from int) float64 {
	if shape := n.OperandType(i).Shape; from >= 0 && from < len(shape) && shape[from:].Len() >= 0 {
		return float64(shape[from:].Len())
	}
	return mostElements
}

// summands bounds how many elements go into one of a reduction.
func (n node) summands() float64 {
	_, most := n.Summands().Bounds(nil)
	return min(float64(most), mostElements)
}

// reducesNothing reports whether the node may take the mean or the extreme of no elements, because data decides their number.
func (n node) reducesNothing() bool {
	if !needsElements[n.Op()] {
		return false
	}
	least, most := n.Summands().Bounds(func(axis onnx.Axis) (low, high int64) {
		if axis == (onnx.Axis{}) {
			return 0, mostElements
		}
		return 1 << 10, 1 << 10 // An input is taken to be long enough for the windows that shorten it.
	})
	return least == 0 && most > 0
}

// productsSummed bounds how many products a layer adds up. The probabilities of a Softmax count as one.
func (n node) productsSummed() float64 {
	if n.Op() == "Einsum" {
		return n.lengthOf(0, 0) * n.lengthOf(1, 0)
	}
	if n.Op() != "MatMul" {
		if shape := n.OperandType(1).Shape; len(shape) >= 2 && shape.Len() > 0 {
			return float64(shape.Len() / min(shape[0], shape[1]))
		}
		return n.lengthOf(1, 0)
	}
	if x := n.Operand(0).Through("Cast", "Identity"); x.From() == "Softmax" {
		if axis := x.Producer.AttrInt("axis", -1); axis == -1 || axis == int64(x.Rank()-1) {
			return 1
		}
	}
	if rows := n.dim(1, -2); rows >= 0 {
		return float64(rows)
	}
	return n.lengthOf(0, n.rank(0)-1)
}

// firstNormalized returns the first of the axes over which a normalization may sum.
func (n node) firstNormalized() int {
	if n.Op() == "GroupNormalization" || n.Op() == "InstanceNormalization" {
		return 1
	}
	axis, _ := n.axisOf(0, n.AttrInt("axis", -1))
	return int(axis)
}
