package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// projectionSizes returns the widths of the queries, keys and values in the weights of an Attention.
func (n node) projectionSizes() []int64 {
	if sizes := n.AttrInts("qkv_hidden_sizes"); len(sizes) > 0 {
		return sizes
	}
	return slices.Repeat([]int64{max(n.dim(1, 1), n.dim(2, 0)) / 3}, 3)
}

// checkPadding says why the heads, or the padding mask at this position, cannot be spelled out.
func (n node) checkPadding(mask int) string {
	switch {
	case n.AttrInt("num_heads", 0) < 1:
		return "it has no num_heads"
	case n.given(mask) && (n.rank(mask) < 1 || n.rank(mask) > 3):
		return "its mask is not known to have one to three axes"
	}
	return ""
}

func checkSelfAttention(mask int) rule {
	return func(n node) string {
		sizes := n.projectionSizes()
		switch {
		case n.AttrInt("do_rotary", 0) != 0 || n.AttrInt("past_present_share_buffer", 0) != 0:
			return "do_rotary and past_present_share_buffer have no standard form"
		case len(sizes) != 3 || slices.Min(sizes) < 1:
			return "the size of its weights is not known"
		case n.GetOpType() == "QAttention" && checkBytes(0, 1)(n) != "":
			return checkBytes(0, 1)(n)
		}
		return n.checkPadding(mask)
	}
}

func selfAttention(n node) []*onnx.NodeProto {
	e := n.emit()
	return e.finish(e.attendProjected(e.addGiven(e.op("MatMul", n.input(0), n.input(1)), 2), n.dataType(1), 3, 4, n.input(5)))
}

func quantizedSelfAttention(n node) []*onnx.NodeProto {
	e, dt := n.emitFloats(), n.dataType(2)
	projected := e.convert(e.scaledProduct(n.quantity(0, 3, 6), n.quantity(1, 4, 7)), tensor.TypeFloat32, dt)
	e.requireFloat32(0)
	return e.finish(e.attendProjected(e.addGiven(projected, 2), dt, 5, 8, ""))
}

// attendProjected emits what an Attention does after its projection. mask and past are positions of operands, and bias may be "".
func (e *emitter) attendProjected(projected string, dt tensor.DataType, mask, past int, bias string) (y, present string) {
	n, heads, sizes := e.n, e.n.AttrInt("num_heads", 0), e.n.projectionSizes()
	parts := e.split(projected, 2, sizes...)
	a := attention{dt: dt, headSize: sizes[0] / heads, bias: bias}
	a.q, a.k, a.v = e.splitHeads(parts[0], heads), e.splitHeads(parts[1], heads), e.splitHeads(parts[2], heads)
	if n.given(past) {
		a.k = e.concat(2, e.squeeze(e.slice(n.input(past), 0, 0, 1), 0), a.k)
		a.v = e.concat(2, e.squeeze(e.slice(n.input(past), 0, 1, 2), 0), a.v)
	}
	return e.attendPadded(a, mask), n.ifUsed(1, e.concat(0, e.unsqueeze(a.k, 0), e.unsqueeze(a.v, 0)))
}

// attendPadded emits attention with the node's attributes and the padding mask at a position, and merges the heads.
func (e *emitter) attendPadded(a attention, mask int) string {
	n := e.n
	a.heads, a.kvHeads, a.scale = n.AttrInt("num_heads", 0), n.AttrInt("num_heads", 0), float64(n.AttrFloat("scale", 0))
	if n.given(mask) {
		// Padding lowers a score and does not rule it out, so a row of nothing but padding has a result too.
		filter := float64(n.AttrFloat("mask_filter_value", -10000))
		if a.dt == tensor.TypeFloat16 {
			filter = max(filter, -1<<14)
		}
		padding := e.where(e.unpadded(mask, a), e.scalar(a.dt, 0), e.scalar(a.dt, filter))
		if a.bias != "" {
			padding = e.add(padding, a.bias)
		}
		a.bias = padding
	}
	if n.AttrInt("unidirectional", 0) != 0 {
		a.keep = e.causalMask(a.q, a.k, e.sub(e.dim(a.k, 2), e.dim(a.q, 2)))
	}
	y, _ := e.attend(a)
	return e.mergeHeads(y)
}

// unpadded is true for the keys that the mask at a position lets through.
func (e *emitter) unpadded(position int, a attention) string {
	n, mask := e.n, e.n.input(position)
	if rank := n.rank(position); rank > 1 {
		return e.op("Greater", e.unsqueeze(mask, axisRange(1, int64(5-rank))...), e.scalar(n.dataType(position), 0))
	}
	// A vector has the end of each sequence and then, if it is twice as long as the batch, their starts.
	keys, batch := e.cast(e.iota(e.dim(a.k, 2)), n.dataType(position)), e.dims(a.q, 0)
	column := func(x string) string { return e.reshape(x, -1, 1, 1, 1) }
	if n.Operand(position).Dim(0).Equal(n.Operand(0).Dim(0)) {
		return e.op("Less", keys, column(mask))
	}
	length := e.dims(mask, 0)
	ends, last := e.op("Slice", mask, e.ints(0), batch), e.op("Slice", mask, e.sub(length, batch), length)
	starts := e.mul(last, e.cast(e.op("Equal", length, e.add(batch, batch)), n.dataType(position)))
	return e.op("And", e.op("Less", keys, column(ends)), e.op("Not", e.op("Less", keys, column(starts))))
}

func checkMultiHeadAttention(n node) string {
	ranks := [3]int{n.rank(0), n.rank(1), n.rank(2)}
	packed := ranks[0] == 5 && !n.given(1) || ranks[0] == 3 && ranks[1] == 5 && !n.given(2)
	queries, keys := n.dim(0, 1), n.dim(1, -2)
	switch {
	case !packed && ranks != [3]int{3, 3, 3} && ranks != [3]int{3, 4, 4}:
		return "the layout of its queries, keys and values is not known"
	case n.given(6) != n.given(7) || n.given(6) && ranks[1] == 4:
		return "its past keys and values do not fit its other inputs"
	case n.given(3) && max(n.dim(0, 2), n.dim(1, 2)) < 0 && n.dim(3, 0) < 0:
		return "the size of its bias is not known"
	case n.AttrInt("unidirectional", 0) != 0 && !packed && queries > 1 && keys > 0 && queries != keys:
		return "a causal mask is not defined for more or fewer keys than queries"
	}
	return n.checkPadding(4)
}

func multiHeadAttention(n node) []*onnx.NodeProto {
	e, heads := n.emit(), n.AttrInt("num_heads", 0)
	unpack := func(operand int, i int64) string {
		return e.reshape(e.slice(n.input(operand), 3, i, i+1), 0, 0, -1)
	}
	parts, hidden := []string{n.input(0), n.input(1), n.input(2)}, n.dim(0, 2)
	switch {
	case n.rank(0) == 5:
		parts, hidden = []string{unpack(0, 0), unpack(0, 1), unpack(0, 2)}, heads*n.dim(0, 4)
	case n.rank(1) == 5:
		parts[1], parts[2] = unpack(1, 0), unpack(1, 1)
	}
	width := e.dims(parts[0], 2)
	if hidden > 0 {
		width = e.ints(hidden)
	}
	bounds := []string{e.ints(0), width, e.add(width, width), e.ints(toEnd)}
	for i := range parts {
		if i > 0 && n.rank(1) == 4 {
			break // keys and values that come with split heads have their bias already
		}
		if n.given(3) {
			parts[i] = e.add(parts[i], e.op("Slice", n.input(3), bounds[i], bounds[i+1]))
		}
		parts[i] = e.splitHeads(parts[i], heads)
	}
	a := attention{q: parts[0], k: parts[1], v: parts[2], dt: n.dataType(0), headSize: hidden / heads, bias: n.input(5)}
	if n.given(6) {
		a.k, a.v = e.concat(2, n.input(6), a.k), e.concat(2, n.input(7), a.v)
	}
	return e.finish(e.attendPadded(a, 4), a.k, a.v)
}

// The operands of GroupQueryAttention after its queries, keys and values.
const (
	groupPastKey = 3 + iota
	groupPastValue
	groupLastPositions // seqlens_k
	groupTotalLength
	groupCos
	groupSin
	groupPositions
	groupBias
	groupSink
	groupQueryNorm = iota + 5
	groupKeyNorm
)

const groupQueryAttributes = `causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads q_norm_epsilon qk_norm_epsilon
	qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type`

func checkGroupQueryAttention(n node) string {
	heads, kvHeads := n.AttrInt("num_heads", 0), n.AttrInt("kv_num_heads", 0)
	switch {
	case heads < 1 || kvHeads < 1 || heads%kvHeads != 0:
		return "its num_heads is no multiple of its kv_num_heads"
	case n.AttrString("k_quant_type", "NONE") != "NONE" || n.AttrString("v_quant_type", "NONE") != "NONE" || n.AttrInt("sliding_window_cache", 0) != 0:
		return "a quantized or sliding cache has no standard form"
	case n.given(1) != n.given(2) || n.given(groupPastKey) != n.given(groupPastValue) || n.given(groupQueryNorm) != n.given(groupKeyNorm):
		return "it has only one of a pair of inputs"
	case n.given(1) && n.dim(1, 1) == 0:
		return "it reads the cache of another layer"
	case n.AttrInt("do_rotary", 0) != 0 && (n.dim(groupCos, 1) < 1 || !n.given(groupSin)):
		return "the width of its rotary caches is not known"
	}
	return ""
}

// groupQueryAttention lowers attention over a cache in which each sequence of the batch has its own length.
func groupQueryAttention(n node) []*onnx.NodeProto {
	e, dt := n.emit(), n.dataType(0)
	a := attention{
		dt: dt, heads: n.AttrInt("num_heads", 0), kvHeads: n.AttrInt("kv_num_heads", 0), bias: n.input(groupBias),
		scale: float64(n.AttrFloat("scale", 0)), softcap: float64(n.AttrFloat("softcap", 0)),
	}
	e.groupHeads(&a)
	total := e.cast(e.reshape(n.input(groupTotalLength), 1), tensor.TypeInt64)
	// A prompt that is padded on the right has no past, although it is longer than its sequence.
	lengths := e.add(e.cast(e.reshape(n.input(groupLastPositions), -1, 1), tensor.TypeInt64), e.int(1))
	past := e.atLeast(e.sub(lengths, e.dim(a.q, 2)), e.int(0))
	positions := e.add(past, e.iota(e.dim(a.q, 2)))
	if n.AttrInt("do_rotary", 0) != 0 {
		e.rotateGroup(&a, positions, total)
	}
	presentKey, presentValue := e.appendToCache(n.input(groupPastKey), a.k, past, total), e.appendToCache(n.input(groupPastValue), a.v, past, total)
	a.k, a.v = presentKey, presentValue
	if n.given(groupBias) {
		used := func(x string, along int64) string { return e.op("Slice", x, e.ints(0), total, e.ints(along)) }
		a.k, a.v, a.bias = used(a.k, 2), used(a.v, 2), used(a.bias, 3)
	}
	keys, queries := e.iota(e.dim(a.k, 2)), e.unsqueeze(positions, 1, 3)
	a.keep = e.op("Less", keys, e.unsqueeze(lengths, 1, 3))
	if n.AttrInt("causal", 1) != 0 {
		a.keep = e.combine("And", a.keep, e.op("Not", e.op("Greater", keys, queries)))
	}
	if window := n.AttrInt("local_window_size", -1); window >= 0 {
		a.keep, a.emptyRows = e.combine("And", a.keep, e.op("Greater", keys, e.sub(queries, e.int(min(window, toEnd))))), true
	}
	y, stages := e.attend(a)
	if n.given(groupSink) || n.AttrInt("smooth_softmax", 0) == 1 {
		sink := e.number(0)
		if n.given(groupSink) {
			sink = e.reshape(n.input(groupSink), -1, 1, 1)
		}
		// The sink is one more score, with no value. The top score and its weight give the sum of the others.
		share := e.mul(e.reduce("ReduceMax", stages[3], 3), e.op("Exp", e.sub(sink, e.reduce("ReduceMax", stages[2], 3))))
		y = e.where(e.op("Greater", share, e.number(0)), e.div(y, e.add(share, e.number(1))), y)
	}
	return e.finish(e.mergeHeads(y), n.ifUsed(1, presentKey), n.ifUsed(2, presentValue))
}

// groupHeads sets the queries, keys and values of a GroupQueryAttention, which may be packed in one tensor.
func (e *emitter) groupHeads(a *attention) {
	n := e.n
	if n.given(1) {
		a.q, a.k, a.v = e.splitHeads(n.input(0), a.heads), e.splitHeads(n.input(1), a.kvHeads), e.splitHeads(n.input(2), a.kvHeads)
		a.headSize = n.dim(0, 2) / a.heads
	} else {
		parts := e.split(e.splitHeads(n.input(0), a.heads+2*a.kvHeads), 1, a.heads, a.kvHeads, a.kvHeads)
		a.q, a.k, a.v, a.headSize = parts[0], parts[1], parts[2], n.dim(0, 2)/(a.heads+2*a.kvHeads)
	}
	a.headSize = max(a.headSize, n.dim(groupPastKey, 3))
	if n.given(groupQueryNorm) {
		epsilon := n.AttrFloat("qk_norm_epsilon", 1e-6)
		a.q = e.mul(e.rmsNorm(a.q, a.dt, n.AttrFloat("q_norm_epsilon", epsilon), 3), n.input(groupQueryNorm))
		a.k = e.mul(e.rmsNorm(a.k, a.dt, n.AttrFloat("k_norm_epsilon", epsilon), 3), n.input(groupKeyNorm))
	}
}

// rotateGroup embeds the positions, which have the shape [batch, sequence], in the queries and keys.
func (e *emitter) rotateGroup(a *attention, positions, total string) {
	n, half := e.n, e.n.dim(groupCos, 1)
	if n.given(groupPositions) {
		// A first prompt counts on from the first of the given positions, and ignores the rest.
		counted := e.add(e.slice(e.reshape(n.input(groupPositions), -1), 0, 0, 1), positions)
		positions = e.where(e.op("Equal", e.dims(a.q, 2), total), counted, n.input(groupPositions))
	}
	cos, sin := e.unsqueeze(e.gather(n.input(groupCos), positions, 0), 1), e.unsqueeze(e.gather(n.input(groupSin), positions, 0), 1)
	interleaved, whole := n.AttrInt("rotary_interleaved", 0) != 0, a.headSize == 2*half
	a.q, a.k = e.rotate(a.q, cos, sin, half, interleaved, whole), e.rotate(a.k, cos, sin, half, interleaved, whole)
}

// atLeast emits the greater of two integers, which Max takes only from opset 12 on.
func (e *emitter) atLeast(a, b string) string {
	if e.n.opset() < 12 {
		return e.where(e.op("Less", a, b), b, a)
	}
	return e.op("Max", a, b)
}

// appendToCache returns a cache, which may be "", with x after the past of each sequence and zeros
// after that. It grows to the total length if it is shorter. past has the shape [batch, 1].
func (e *emitter) appendToCache(cache, x, past, total string) string {
	if cache == "" {
		return x
	}
	held, added := e.dim(cache, 2), e.dim(x, 2)
	places := e.iota(e.atLeast(held, e.squeeze(total, 0)))
	// Each place is taken from the cache, from x, or from a row of zeros that follows them.
	inX := e.sub(places, past)
	inX = e.where(e.op("Less", inX, added), inX, added)
	source := e.where(e.op("Less", places, past), places, e.add(held, inX))
	rows := e.op("Pad", e.concat(2, cache, x), e.ints(0, 0, 0, 0, 0, 0, 1, 0))
	shape := e.concat(0, e.dims(x, 0, 1), e.op("Shape", places), e.dims(x, 3))
	return e.with(axis(2)).op("GatherElements", rows, e.op("Expand", e.unsqueeze(source, 1, 3), shape))
}
