package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// opsetRewrites spell out the operators and attributes that are newer than the target's parser.
var opsetRewrites = []rewrite{
	{"Gelu", onnx.Ops("Gelu"), everyTarget, ifTooNew(expandGelu)},
	{"Mish", onnx.Ops("Mish"), everyTarget, ifTooNew(expandMish)},
	{"Swish", onnx.Ops("Swish"), everyTarget, ifTooNew(expandSwish)},
	{"RMSNormalization", onnx.Ops("RMSNormalization"), everyTarget, ifTooNew(expandRMSNormalization)},
	{"GroupNormalization", onnx.Ops("GroupNormalization"), everyTarget, expandGroupNormalization},
	{"CastLike", onnx.Ops("CastLike"), everyTarget, ifTooNew(castLike)},
	{"Hardmax", onnx.Ops("Hardmax"), everyTarget, ifTooNew(expandHardmax)},
	{"Shape range", onnx.Ops("Shape"), Target.hasOlderParser, sliceShape},
	{"uneven Split", onnx.Ops("Split"), Target.hasOlderParser, spellOutSplit},
	{"Pad axes", onnx.Ops("Pad"), Target.hasOlderParser, padAllAxes},
}

// gelu emits the exact Gelu as PyTorch writes it before opset 20, which TensorRT fuses.
func (e *emitter) gelu(x string, dt tensor.DataType) string {
	erf := e.op("Erf", e.div(x, e.scalar(dt, math.Sqrt2)))
	return e.mul(e.mul(x, e.add(erf, e.scalar(dt, 1))), e.scalar(dt, 0.5))
}

// geluTanh emits Gelu's approximation by the hyperbolic tangent.
func (e *emitter) geluTanh(x string, dt tensor.DataType) string {
	inner := e.add(x, e.mul(e.scalar(dt, 0.044715), e.mul(x, e.mul(x, x))))
	tanh := e.op("Tanh", e.mul(e.scalar(dt, math.Sqrt(2/math.Pi)), inner))
	return e.mul(e.scalar(dt, 0.5), e.mul(x, e.add(e.scalar(dt, 1), tanh)))
}

func expandGelu(n node) []*onnx.NodeProto {
	if !n.isFloat(0) {
		return nil
	}
	e := n.emit()
	switch n.AttrString("approximate", "none") {
	case "none":
		return e.finish(e.gelu(n.input(0), n.dataType(0)))
	case "tanh":
		return e.finish(e.geluTanh(n.input(0), n.dataType(0)))
	}
	return nil
}

func expandMish(n node) []*onnx.NodeProto {
	e, x := n.emit(), n.input(0)
	return e.finish(e.mul(x, e.op("Tanh", e.op("Softplus", x))))
}

func expandSwish(n node) []*onnx.NodeProto {
	if !n.isFloat(0) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	gate := x
	if alpha := n.AttrFloat("alpha", 1); alpha != 1 {
		gate = e.mul(x, e.number(float64(alpha)))
	}
	return e.finish(e.mul(x, e.op("Sigmoid", gate)))
}

// rmsNorm emits x over its root mean square along the axes, computed in float32. x and the result have the type dt.
func (e *emitter) rmsNorm(x string, dt tensor.DataType, epsilon float32, axes ...int64) string {
	x = e.convert(x, dt, tensor.TypeFloat32)
	return e.convert(e.div(x, e.deviation(x, epsilon, axes...)), tensor.TypeFloat32, dt)
}

// axesFrom lists the axes of operand 0 from the given one on, or returns nil if they are unknown.
func (n node) axesFrom(first int64) (axes []int64) {
	if first >= 0 {
		first -= int64(n.rank(0)) // which leaves no axes if the rank is unknown
	}
	for a := max(first, -onnx.MaxRank); a < 0; a++ {
		axes = append(axes, a)
	}
	return axes
}

func expandRMSNormalization(n node) []*onnx.NodeProto {
	axes := n.axesFrom(n.AttrInt("axis", -1))
	if axes == nil || !n.isFloat(0) || !n.isFloat(1) {
		return nil
	}
	e := n.emit()
	y := e.rmsNorm(n.input(0), n.dataType(0), n.AttrFloat("epsilon", 1e-5), axes...)
	return e.finish(e.mul(e.convert(y, n.dataType(0), n.dataType(1)), n.input(1)))
}

// expandGroupNormalization treats each group as a channel of an InstanceNormalization, as exporters
// did before opset 18. Scale and bias are per group in that opset, and per channel from 21 on.
func expandGroupNormalization(n node) []*onnx.NodeProto {
	groups, perChannel := n.AttrInt("num_groups", 0), n.opset() >= 21
	needed := n.tooNew() || perChannel && (n.target.hasOlderParser() || n.survey().parserOpset != 0)
	if !needed || groups < 1 || groups > math.MaxUint16 || n.rank(0) < 2 || !n.isFloat(0) {
		return nil
	}
	e, x, dt := n.emit(), n.input(0), n.dataType(0)
	filled := func(v float64) string {
		return e.numbers(tensor.TypeFloat32, slices.Repeat([]float64{v}, int(groups)), groups)
	}
	affine := func(y string, rank int) string {
		return e.add(e.mul(y, e.layAlong(n.input(1), 1, rank)), e.layAlong(n.input(2), 1, rank))
	}
	grouped := e.convert(e.reshape(x, 0, groups, -1), dt, tensor.TypeFloat32)
	y := e.convert(e.with(n.Attr("epsilon")).op("InstanceNormalization", grouped, filled(1), filled(0)), tensor.TypeFloat32, dt)
	if perChannel {
		return e.finish(affine(e.op("Reshape", y, e.op("Shape", x)), n.rank(0)))
	}
	return e.finish(e.op("Reshape", affine(y, 3), e.op("Shape", x)))
}

func castLike(n node) []*onnx.NodeProto {
	if n.dataType(1) == tensor.TypeUndefined {
		return nil
	}
	c := n.Copy()
	c.OpType, c.Input = new("Cast"), c.Input[:1]
	c.SetAttr(onnx.IntAttr("to", int64(n.dataType(1))))
	return []*onnx.NodeProto{c}
}

func expandHardmax(n node) []*onnx.NodeProto {
	along, ok := n.axisOf(0, n.AttrInt("axis", -1))
	if !ok || n.opset() < 13 || !n.isFloat(0) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	positions := e.layAlong(e.iota(e.dim(x, along)), along, n.rank(0))
	return e.finish(e.cast(e.op("Equal", positions, e.with(axis(along)).op("ArgMax", x)), n.dataType(0)))
}

func sliceShape(n node) []*onnx.NodeProto {
	if n.AttrInt("start", 0) == 0 && !n.has("end") {
		return nil
	}
	e := n.emit()
	return e.finish(e.slice(e.op("Shape", n.input(0)), 0, n.AttrInt("start", 0), n.AttrInt("end", onnx.MaxRank)))
}

// splitsUnevenly reports whether a Split's num_outputs may leave the last part shorter.
func splitsUnevenly(n node) bool {
	size, parts := n.dim(0, n.AttrInt("axis", 0)), n.AttrInt("num_outputs", 0)
	return parts > 1 && (size < 0 || size%parts != 0)
}

func spellOutSplit(n node) []*onnx.NodeProto {
	if !splitsUnevenly(n) {
		return nil
	}
	e, x, along, parts := n.emit(), n.input(0), n.AttrInt("axis", 0), int64(len(n.Output))
	if size := n.dim(0, along); size >= 0 {
		most := (size + parts - 1) / parts
		return e.finish(e.split(x, along, append(slices.Repeat([]int64{most}, int(parts-1)), size-most*(parts-1))...)...)
	}
	along, ok := n.axisOf(0, along)
	if !ok {
		return nil
	}
	size := e.dims(x, along)
	most := e.div(e.add(size, e.ints(parts-1)), e.ints(parts))
	sizes := append(slices.Repeat([]string{most}, int(parts-1)), e.sub(size, e.mul(most, e.ints(parts-1))))
	return e.finish(e.with(axis(along)).outputs(int(parts), "Split", x, e.concat(0, sizes...))...)
}

// placeAxes returns, for each axis of operand 0, its place in a list of axes, or else missing(axis).
// It returns nil if the operand is not known to have them all.
func (n node) placeAxes(axes []int64, missing func(axis int64) int64) (places []int64) {
	for a := range int64(n.rank(0)) {
		places = append(places, missing(a))
	}
	for i, a := range axes {
		a, ok := n.axisOf(0, a)
		if !ok {
			return nil
		}
		places[a] = int64(i)
	}
	return places
}

func padAllAxes(n node) []*onnx.NodeProto {
	axes, known := n.Operand(3).Ints()
	count := int64(len(axes))
	before := n.placeAxes(axes, func(int64) int64 { return 2 * count })
	if !known || before == nil {
		return nil
	}
	places := slices.Clone(before)
	for _, place := range before {
		places = append(places, min(place+count, 2*count))
	}
	e := n.emit()
	pads := e.gather(e.concat(0, n.input(1), e.ints(0)), e.ints(places...), 0)
	return e.finish(e.with(n.Attribute...).op("Pad", n.input(0), pads, n.input(2)))
}
