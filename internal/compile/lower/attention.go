package lower

import (
	"cmp"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// attentionRewrites spell out the operators that opsets 23 and 24 added for transformers.
var attentionRewrites = []rewrite{
	{"Attention", onnx.Ops("Attention"), everyTarget, expandAttention},
	{"RotaryEmbedding", onnx.Ops("RotaryEmbedding"), everyTarget, expandRotaryEmbedding},
	{"TensorScatter", onnx.Ops("TensorScatter"), everyTarget, expandTensorScatter},
}

// attention describes scaled dot-product attention. What is "" or 0 is left out.
type attention struct {
	// q, k and v have the shape [batch, heads, sequence, head size]. k and v include any past.
	q, k, v string
	dt      tensor.DataType
	// heads and kvHeads are the numbers of heads of q and of k and v, or -1 if they are unknown.
	heads, kvHeads int64
	// scale multiplies the scores. It defaults to one over the root of headSize, which may be -1.
	scale    float64
	headSize int64
	softcap  float64
	// bias is added to the scores, and keep is false where they are masked out. Both broadcast.
	bias, keep string
	// emptyRows says that a query may have all keys masked out. Its result is then 0.
	emptyRows bool
	// softmaxType is the type in which the softmax is computed, if that is not dt.
	softmaxType tensor.DataType
}

// attend emits attention in the form that TensorRT fuses. y has the shape [batch, heads, sequence, head size].
// stages are the scores after the product, the softcap, the mask and the softmax.
func (e *emitter) attend(a attention) (y string, stages [4]string) {
	k, v := a.k, a.v
	if a.heads != a.kvHeads || a.heads < 0 {
		k, v = e.repeatHeads(k, a), e.repeatHeads(v, a)
	}
	// Scaling before the product keeps it within float16's range.
	stages[0] = e.op("MatMul", e.mul(a.q, e.attentionScale(a)), e.transpose(k, 0, 1, 3, 2))
	stages[1] = stages[0]
	if a.softcap > 0 {
		limit := e.scalar(a.dt, a.softcap)
		stages[1] = e.mul(e.op("Tanh", e.div(stages[0], limit)), limit)
	}
	zero, masked := e.scalar(a.dt, 0), e.scalar(a.dt, math.Inf(-1))
	bias := a.bias
	if a.keep != "" {
		bias = e.where(a.keep, cmp.Or(bias, zero), masked)
	}
	stages[2] = stages[1]
	if bias != "" {
		stages[2] = e.add(stages[1], bias)
	}
	a.softmaxType = cmp.Or(a.softmaxType, a.dt)
	softmax := e.with(axis(3)).op("Softmax", e.convert(stages[2], a.dt, a.softmaxType))
	stages[3] = e.convert(softmax, a.softmaxType, a.dt)
	y = e.op("MatMul", stages[3], v)
	if a.emptyRows && bias != "" {
		attends := e.op("Greater", e.reduce("ReduceMax", bias, -1), masked)
		y, stages[3] = e.where(attends, y, zero), e.where(attends, stages[3], zero)
	}
	return y, stages
}

func (e *emitter) attentionScale(a attention) string {
	switch {
	case a.scale != 0:
		return e.scalar(a.dt, a.scale)
	case a.headSize > 0:
		return e.scalar(a.dt, 1/math.Sqrt(float64(a.headSize)))
	}
	scale := e.op("Reciprocal", e.op("Sqrt", e.cast(e.dim(a.q, 3), tensor.TypeFloat32)))
	return e.convert(scale, tensor.TypeFloat32, a.dt)
}

// repeatHeads gives keys or values one head for each head of the queries.
func (e *emitter) repeatHeads(x string, a attention) string {
	heads, group := e.dims(a.q, 1), e.div(e.dims(a.q, 1), e.dims(x, 1))
	if a.heads > 0 && a.kvHeads > 0 {
		heads, group = e.ints(a.heads), e.ints(a.heads/a.kvHeads)
	}
	repeated := e.op("Expand", e.unsqueeze(x, 2), e.concat(0, e.ints(1, 1), group, e.ints(1, 1)))
	return e.op("Reshape", repeated, e.concat(0, e.dims(x, 0), heads, e.dims(x, 2, 3)))
}

// splitHeads turns [batch, sequence, hidden] into [batch, heads, sequence, head size].
func (e *emitter) splitHeads(x string, heads int64) string {
	return e.transpose(e.reshape(x, 0, 0, heads, -1), 0, 2, 1, 3)
}

// mergeHeads undoes splitHeads.
func (e *emitter) mergeHeads(x string) string { return e.reshape(e.transpose(x, 0, 2, 1, 3), 0, 0, -1) }

// causalMask is true where a query may see a key. q and k have split heads. offset is the position among the
// keys of the first query: "" for 0, or an int64 that broadcasts to [batch, 1, 1, 1].
func (e *emitter) causalMask(q, k, offset string) string {
	positions := e.unsqueeze(e.iota(e.dim(q, 2)), 1)
	if offset != "" {
		positions = e.add(positions, offset)
	}
	return e.op("Not", e.op("Greater", e.iota(e.dim(k, 2)), positions))
}

// The optional operands of Attention.
const (
	attentionMask = 3 + iota
	attentionPastKey
	attentionPastValue
	attentionKeyCounts
)

// expandAttention spells out an Attention, unless TensorRT has a fused kernel for it: without one, its own layer does not build.
func expandAttention(n node) []*onnx.NodeProto {
	rank, heads, kvHeads := n.rank(0), n.dim(0, 1), n.dim(1, 1)
	if rank == 3 {
		heads, kvHeads = n.AttrInt("q_num_heads", 0), n.AttrInt("kv_num_heads", 0)
	}
	stage := n.AttrInt("qk_matmul_output_mode", 0)
	if rank != 3 && rank != 4 || rank == 3 && min(heads, kvHeads) < 1 || stage < 0 || stage > 3 || !n.isFloat(0) ||
		n.given(attentionMask) && n.rank(attentionMask) < 1 || n.given(attentionPastKey) != n.given(attentionPastValue) ||
		!n.hasOnly("is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap", "softmax_precision") ||
		!n.tooNew() && hasFusedKernel(n) {
		return nil
	}
	e := n.emit()
	a := attention{
		q: n.input(0), k: n.input(1), v: n.input(2), dt: n.dataType(0), heads: heads, kvHeads: kvHeads,
		scale: float64(n.AttrFloat("scale", 0)), headSize: n.dim(0, -1), softcap: float64(n.AttrFloat("softcap", 0)),
		emptyRows: n.given(attentionMask) || n.given(attentionKeyCounts),
	}
	if n.AttrInt("softmax_precision", 0) == int64(tensor.TypeFloat32) {
		a.softmaxType = tensor.TypeFloat32
	}
	if rank == 3 {
		a.q, a.k, a.v = e.splitHeads(a.q, heads), e.splitHeads(a.k, kvHeads), e.splitHeads(a.v, kvHeads)
		a.headSize /= heads
	}
	var offset string
	if n.given(attentionPastKey) {
		a.k, a.v = e.concat(2, n.input(attentionPastKey), a.k), e.concat(2, n.input(attentionPastValue), a.v)
		offset = e.dim(n.input(attentionPastKey), 2)
	}
	if n.given(attentionKeyCounts) {
		counts := e.reshape(n.input(attentionKeyCounts), -1, 1, 1, 1)
		a.keep, offset = e.op("Less", e.iota(e.dim(a.k, 2)), counts), e.sub(counts, e.dim(a.q, 2))
	}
	if n.AttrInt("is_causal", 0) != 0 {
		a.keep = e.combine("And", a.keep, e.causalMask(a.q, a.k, offset))
	}
	if n.given(attentionMask) {
		a.bias = e.attentionBias(n, a)
	}
	y, stages := e.attend(a)
	if rank == 3 {
		y = e.mergeHeads(y)
	}
	return e.finish(y, a.k, a.v, stages[stage])
}

// attentionBias returns an Attention's mask as a term of the scores.
func (e *emitter) attentionBias(n node, a attention) string {
	mask, masked := n.input(attentionMask), e.scalar(a.dt, math.Inf(-1))
	if n.dataType(attentionMask) == tensor.TypeBool {
		mask = e.where(mask, e.scalar(a.dt, 0), masked)
	} else {
		mask = e.convert(mask, n.dataType(attentionMask), a.dt)
	}
	keys := n.Operand(1).Dim(-2)
	if n.given(attentionPastKey) {
		keys = keys.Add(n.Operand(attentionPastKey).Dim(2))
	}
	// From opset 24 on, a mask may end before the keys do.
	width := n.Operand(attentionMask).Dim(-1)
	if n.opset() < 24 || width.Equal(keys) || !n.given(attentionKeyCounts) && !width.AtMost(keys) {
		return mask
	}
	rank := int64(n.rank(attentionMask))
	missing := e.sub(e.dims(a.k, 2), e.dims(mask, rank-1))
	return e.op("Pad", mask, e.concat(0, e.ints(make([]int64, 2*rank-1)...), missing), masked)
}

// hasFusedKernel reports whether an Attention has the plain form, in 16 bits, that TensorRT's own layer builds.
func hasFusedKernel(n node) bool {
	size := n.dim(0, 3)
	half := n.dataType(0) == tensor.TypeFloat16 || n.dataType(0) == tensor.TypeBFloat16
	return half && n.rank(0) == 4 && slices.Contains([]int64{16, 32, 64, 128}, size) && n.dim(2, 3) == size &&
		len(n.In) == 3 && len(n.Out) == 1 && n.AttrFloat("softcap", 0) == 0 && !n.has("softmax_precision") &&
		(n.AttrInt("is_causal", 0) == 0 || n.Operand(0).Dim(2).Equal(n.Operand(1).Dim(2)))
}

// rotate emits a rotary position embedding of the first 2*half elements of x's last axis, which is the fourth.
// cos and sin broadcast to x, but with half elements on that axis. whole says that no element is left over.
func (e *emitter) rotate(x, cos, sin string, half int64, interleaved, whole bool) string {
	first, second := e.slice(x, 3, 0, half), e.slice(x, 3, half, 2*half)
	if interleaved {
		every2nd := func(start int64) string {
			return e.op("Slice", x, e.ints(start), e.ints(2*half), e.ints(3), e.ints(2))
		}
		first, second = every2nd(0), every2nd(1)
	}
	first, second = e.sub(e.mul(first, cos), e.mul(second, sin)), e.add(e.mul(first, sin), e.mul(second, cos))
	y := e.concat(3, first, second)
	if interleaved {
		y = e.reshape(e.concat(4, e.unsqueeze(first, 4), e.unsqueeze(second, 4)), 0, 0, 0, 2*half)
	}
	if whole {
		return y
	}
	return e.concat(3, y, e.slice(x, 3, 2*half, math.MaxInt32))
}

func expandRotaryEmbedding(n node) []*onnx.NodeProto {
	// TensorRT's own layer needs a fixed head size.
	if !n.tooNew() && n.dim(0, -1) >= 0 {
		return nil
	}
	e, x, cos, sin := n.emit(), n.input(0), n.input(1), n.input(2)
	rank, size, headAxis := n.rank(0), n.dim(0, -1), int64(1)
	if heads := n.AttrInt("num_heads", 0); rank == 3 && heads > 0 {
		x, size, headAxis = e.reshape(x, 0, 0, heads, -1), size/heads, 2
	} else if rank != 4 {
		return nil
	}
	rotated := n.AttrInt("rotary_embedding_dim", 0)
	whole := rotated == 0 || rotated == size
	if rotated == 0 {
		rotated = max(size, 2*n.dim(1, -1))
	}
	if rotated < 2 {
		return nil
	}
	if n.given(3) {
		cos, sin = e.gather(cos, n.input(3), 0), e.gather(sin, n.input(3), 0)
	}
	y := e.rotate(x, e.unsqueeze(cos, headAxis), e.unsqueeze(sin, headAxis), rotated/2, n.AttrInt("interleaved", 0) != 0, whole)
	if rank == 3 {
		y = e.reshape(y, 0, 0, -1)
	}
	return e.finish(y)
}

// updatesInPlace reports whether a TensorScatter has the one form of TensorRT's own layer, which writes into an engine's input.
func updatesInPlace(n node) bool {
	along, _ := n.axisOf(0, n.AttrInt("axis", -2))
	return !n.tooNew() && n.rank(0) == 4 && along == 2 && n.AttrString("mode", "linear") == "linear" && n.given(2) &&
		n.Operand(0).IsInput && n.Graph.Parent == nil && n.Result(0) != nil && n.Result(0).IsOutput
}

func expandTensorScatter(n node) []*onnx.NodeProto {
	along, ok := n.axisOf(0, n.AttrInt("axis", -2))
	mode := n.AttrString("mode", "linear")
	if !ok || along == 0 || mode != "linear" && mode != "circular" || updatesInPlace(n) {
		return nil
	}
	e, cache, update := n.emit(), n.input(0), n.input(1)
	positions := e.layAlong(e.iota(e.dim(update, along)), along, n.rank(0))
	if n.given(2) {
		positions = e.add(positions, e.layAlong(n.input(2), 0, n.rank(0)))
	}
	if mode == "circular" {
		positions = e.op("Mod", positions, e.dim(cache, along))
	}
	return e.finish(e.with(axis(along)).op("ScatterElements", cache, e.op("Expand", positions, e.op("Shape", update)), update))
}
