package lower

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// fusedRewrites spell out ONNX Runtime's fused operators, as its CPU kernels compute them.
var fusedRewrites = []rewrite{
	{"fused Gelu", onnx.Ops(microsoft("BiasGelu BiasSplitGelu FastGelu Gelu QuickGelu")), everyTarget, supported(fusedGelu)},
	{"FusedMatMul", onnx.Ops(microsoft("FusedMatMul")), everyTarget, supported(fusedMatMul)},
	{"fused activation", fusesActivation, everyTarget, supported(fusedActivation)},
	{"fused normalization", onnx.Ops("SimplifiedLayerNormalization"), everyTarget, supported(simplifiedLayerNorm)},
	{"fused normalization", onnx.Ops(microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")), everyTarget, supported(skipLayerNorm)},
	{"fused embedding", onnx.Ops(microsoft("EmbedLayerNormalization")), everyTarget, supported(embedLayerNorm)},
	{"fused embedding", onnx.Ops(microsoft("QEmbedLayerNormalization")), everyTarget, supported(quantizedEmbedLayerNorm)},
	{"fused attention", onnx.Ops(microsoft("Attention")), everyTarget, supported(selfAttention)},
	{"fused attention", onnx.Ops(microsoft("QAttention")), everyTarget, supported(quantizedSelfAttention)},
	{"fused attention", onnx.Ops(microsoft("MultiHeadAttention")), everyTarget, supported(multiHeadAttention)},
	{"fused attention", onnx.Ops(microsoft("GroupQueryAttention")), everyTarget, supported(groupQueryAttention)},
	{"fused RotaryEmbedding", onnx.Ops(microsoft("RotaryEmbedding")), everyTarget, supported(fusedRotaryEmbedding)},
}

// addGiven adds the node's operand i to x, if it has that.
func (e *emitter) addGiven(x string, i int) string {
	if !e.n.given(i) {
		return x
	}
	return e.add(x, e.n.input(i))
}

func fusedGelu(n node) []*onnx.NodeProto {
	e, dt := n.emit(), n.dataType(0)
	x := e.addGiven(n.input(0), 1)
	switch n.GetOpType() {
	case "FastGelu":
		return e.finish(e.geluTanh(x, dt))
	case "QuickGelu":
		return e.finish(e.mul(x, e.op("Sigmoid", e.mul(x, e.number(float64(n.AttrFloat("alpha", 1.702)))))))
	case "BiasSplitGelu":
		half := n.dim(1, 0) / 2
		return e.finish(e.mul(e.slice(x, 2, 0, half), e.gelu(e.slice(x, 2, half, 2*half), dt)))
	case "Gelu":
		if n.target.claims("Gelu") {
			return nil
		}
	}
	return e.finish(e.gelu(x, dt))
}

func checkFusedMatMul(n node) string {
	for i, side := range []string{"A", "B"} {
		if n.AttrInt("trans"+side, 0) != 0 && n.rank(i) < 1 || n.AttrInt("transBatch"+side, 0) != 0 && n.rank(i) < 3 {
			return unknownRank
		}
	}
	return ""
}

func fusedMatMul(n node) []*onnx.NodeProto {
	e, operands := n.emit(), slices.Clone(n.Input)
	for i, side := range []string{"A", "B"} {
		last := int64(n.rank(i) - 1)
		perm := axisRange(0, last+1)
		if n.AttrInt("transBatch"+side, 0) != 0 {
			perm = append(axisRange(1, last), 0, last)
		}
		if n.AttrInt("trans"+side, 0) != 0 && last > 0 {
			perm[last-1], perm[last] = perm[last], perm[last-1]
		}
		if !slices.IsSorted(perm) {
			operands[i] = e.transpose(operands[i], perm...)
		}
	}
	y := e.op("MatMul", operands...)
	if alpha := n.AttrFloat("alpha", 1); alpha != 1 {
		y = e.mul(y, e.number(float64(alpha)))
	}
	return e.finish(y)
}

var fusesActivation = onnx.Ops(microsoft("FusedConv FusedGemm"))

// activationParameters names the parameters of the activations that ONNX Runtime fuses into Conv and Gemm.
var activationParameters = map[string][]string{
	"Clip": {"min", "max"}, "Elu": {"alpha"}, "HardSigmoid": {"alpha", "beta"}, "LeakyRelu": {"alpha"}, "Relu": nil,
	"Selu": {"alpha", "gamma"}, "Sigmoid": nil, "Softplus": nil, "Softsign": nil, "Tanh": nil, "ThresholdedRelu": {"alpha"},
}

func checkFusedActivation(n node) string {
	activation := n.AttrString("activation", "")
	names, known := activationParameters[activation]
	listed := len(n.AttrFloats("activation_params")) == len(names)
	if n.GetOpType() == "FusedConv" && (activation == "" || known && listed) || n.GetOpType() == "FusedGemm" && known && activation != "Clip" {
		return ""
	}
	return fmt.Sprintf("its activation %q is not known, or lacks its parameters", activation)
}

// fusedActivation lowers FusedConv and FusedGemm.
func fusedActivation(n node) []*onnx.NodeProto {
	e, activation := n.emit(), n.AttrString("activation", "")
	own := slices.DeleteFunc(slices.Clone(n.Attribute), func(a *onnx.AttributeProto) bool { return strings.HasPrefix(a.GetName(), "activation") })
	y := e.addGiven(e.with(own...).op(strings.TrimPrefix(n.GetOpType(), "Fused"), n.input(0), n.input(1), n.input(2)), 3)
	listed := n.AttrFloats("activation_params")
	switch activation {
	case "":
		return e.finish(y)
	case "Clip":
		return e.finish(e.op("Clip", y, e.number(float64(listed[0])), e.number(float64(listed[1]))))
	}
	var attrs []*onnx.AttributeProto
	for i, name := range activationParameters[activation] {
		if i < len(listed) || n.has("activation_"+name) {
			attrs = append(attrs, onnx.FloatAttr(name, n.AttrFloat("activation_"+name, at(listed, i, 0))))
		}
	}
	return e.finish(e.with(attrs...).op(activation, y))
}

// axisRange lists the axes from first up to end.
func axisRange(first, end int64) (axes []int64) {
	for a := first; a < end; a++ {
		axes = append(axes, a)
	}
	return axes
}

// fusedEpsilon is the default epsilon of the normalizations in the domain com.microsoft.
const fusedEpsilon = 1e-12

// deviation emits the root of the mean square of float32 values, plus epsilon.
func (e *emitter) deviation(x string, epsilon float32, axes ...int64) string {
	return e.op("Sqrt", e.add(e.reduce("ReduceMean", e.op("Pow", x, e.float32(2)), axes...), e.float32(float64(epsilon))))
}

// layerNorm normalizes the last axis, and gives its statistics in float32. beta may be "".
func (e *emitter) layerNorm(x, gamma, beta string, dt tensor.DataType) (y, mean, inverseDeviation string) {
	epsilon, wide := e.n.AttrFloat("epsilon", fusedEpsilon), e.convert(x, dt, tensor.TypeFloat32)
	mean = e.reduce("ReduceMean", wide, -1)
	centered := e.sub(wide, mean)
	deviation := e.deviation(centered, epsilon, -1)
	y = e.mul(e.convert(e.div(centered, deviation), tensor.TypeFloat32, dt), gamma)
	if beta != "" {
		y = e.add(y, beta)
	}
	if e.n.opset() >= 17 {
		y = e.with(onnx.FloatAttr("epsilon", epsilon)).op("LayerNormalization", x, gamma, beta)
	}
	return y, mean, e.op("Reciprocal", deviation)
}

// ifUsed returns the result for output i, or "" if nothing reads that.
func (n node) ifUsed(i int, result string) string {
	if !n.used(i) {
		return ""
	}
	return result
}

// simplifiedNorm is layerNorm without centering, over the given axes.
func (e *emitter) simplifiedNorm(x string, gamma *onnx.Value, epsilon float32, axes ...int64) (y, inverseDeviation string) {
	wide := e.convert(x, e.n.dataType(0), tensor.TypeFloat32)
	deviation := e.deviation(wide, epsilon, axes...)
	y = e.convert(e.div(wide, deviation), tensor.TypeFloat32, gamma.Type.DataType())
	return e.mul(y, gamma.Name), e.op("Reciprocal", deviation)
}

func simplifiedLayerNorm(n node) []*onnx.NodeProto {
	e := n.emit()
	y, inverse := e.simplifiedNorm(n.input(0), n.In[1], n.AttrFloat("epsilon", 1e-5), n.axesFrom(n.AttrInt("axis", -1))...)
	return e.finish(y, n.ifUsed(1, inverse))
}

func skipLayerNorm(n node) []*onnx.NodeProto {
	e := n.emit()
	sum := e.add(n.input(0), n.input(1))
	var y, mean, inverse string
	if n.GetOpType() == "SkipLayerNormalization" {
		sum = e.addGiven(sum, 4)
		y, mean, inverse = e.layerNorm(sum, n.input(2), n.input(3), n.dataType(0))
	} else {
		sum = e.addGiven(sum, 3)
		y, inverse = e.simplifiedNorm(sum, n.In[2], n.AttrFloat("epsilon", fusedEpsilon), -1)
		mean = e.op("ConstantOfShape", e.op("Shape", inverse))
	}
	return e.finish(y, n.ifUsed(1, mean), n.ifUsed(2, inverse), sum)
}

// embed emits an EmbedLayerNormalization. operand gives the tables, gamma and beta by their positions.
func (e *emitter) embed(operand func(i int) string, positions string, dt tensor.DataType) (y, lengths, sum string) {
	n, ids := e.n, e.n.input(0)
	if positions == "" {
		positions = e.iota(e.dim(ids, 1))
	}
	sum = e.add(e.gather(operand(2), ids, 0), e.gather(operand(3), positions, 0))
	if n.given(1) && n.given(4) {
		sum = e.add(sum, e.gather(operand(4), n.input(1), 0))
	}
	y, _, _ = e.layerNorm(sum, operand(5), operand(6), dt)
	lengths = e.op("Expand", e.scalar(tensor.TypeInt32, 0), e.dims(ids, 0))
	if n.given(7) {
		ones := e.cast(e.op("Equal", n.input(7), e.scalar(tensor.TypeInt32, 1)), tensor.TypeFloat32)
		first := len(e.nodes)
		lengths = e.cast(e.reduceAway("ReduceSum", ones, 1), tensor.TypeInt32)
		if n.dim(3, 0) > 1<<11 { // float16 counts no further
			e.requireFloat32(first)
		}
	}
	return y, n.ifUsed(1, lengths), sum
}

func embedLayerNorm(n node) []*onnx.NodeProto {
	e := n.emit()
	return e.finish(e.embed(n.input, n.input(8), n.dataType(2)))
}

func quantizedEmbedLayerNorm(n node) []*onnx.NodeProto {
	e := n.emitFloats()
	dequantized := func(i int) string { return e.dequantize(n.quantity(i, i+6, i+11)) }
	y, lengths, _ := e.embed(dequantized, "", tensor.TypeFloat32)
	return e.finish(y, lengths)
}

func checkFusedRotaryEmbedding(n node) string {
	half, rotated := n.dim(2, 1), n.AttrInt("rotary_embedding_dim", 0)
	switch {
	case n.AttrInt("is_packed_batching", 0) != 0 || n.AttrFloat("scale", 1) != 1:
		return "is_packed_batching and scale have no standard form"
	case n.rank(0) != 3 && n.rank(0) != 4 || n.rank(1) < 0 || n.rank(1) > 2:
		return unknownRank
	case half < 1 || rotated != 0 && rotated != 2*half || rotated == 0 && n.rank(0) == 4 && n.dim(0, 3) > 2*half:
		return "its caches are not known to be half as wide as what it rotates"
	case rotated != 0 && n.rank(0) == 3 && n.AttrInt("num_heads", 0) < 1:
		return "it has rotary_embedding_dim without num_heads"
	}
	return ""
}

func fusedRotaryEmbedding(n node) []*onnx.NodeProto {
	e, x, positions := n.emit(), n.input(0), n.input(1)
	half, whole := n.dim(2, 1), n.AttrInt("rotary_embedding_dim", 0) == 0
	headAxis, sequenceAxis, size := int64(1), int64(2), n.dim(0, -1)
	if n.rank(0) == 3 {
		shape := []int64{0, 0, -1, 2 * half}
		if heads := n.AttrInt("num_heads", 0); !whole {
			shape, size = []int64{0, 0, heads, -1}, size/heads
		}
		x, headAxis, sequenceAxis = e.reshape(x, shape...), 2, 1
	}
	if n.rank(1) < 2 { // the position of the first token
		positions = e.add(e.reshape(positions, 1, 1), e.iota(e.dim(x, sequenceAxis)))
	}
	rows := func(cache int) string { return e.unsqueeze(e.gather(n.input(cache), positions, 0), headAxis) }
	y := e.rotate(x, rows(2), rows(3), half, n.AttrInt("interleaved", 0) != 0, whole || size == 2*half)
	if n.rank(0) == 3 {
		y = e.reshape(y, 0, 0, -1)
	}
	return e.finish(y)
}

// toEnd is the end of a Slice that takes all the rest, on every line.
const toEnd = math.MaxInt32
