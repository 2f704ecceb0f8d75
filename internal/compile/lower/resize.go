package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// resizeRewrites are for Resize and Upsample. TensorRT maps coordinates by the
// ratio of the whole sizes, where ONNX uses the scale as it is given.
var resizeRewrites = []rewrite{
	{"Resize axes", onnx.Ops("Resize"), everyTarget, resizeAllAxes},
	{"Resize by gathering", onnx.Ops("Resize Upsample"), everyTarget, resizeByGathering},
	{"Resize to whole sizes", onnx.Ops("Resize Upsample"), everyTarget, checkWholeSizes},
}

// scalesOperand returns the position of a resize's scales.
func (n node) scalesOperand() int {
	if n.GetOpType() == "Resize" && n.opset() >= 11 {
		return 2
	}
	return 1
}

// scales returns a resize's scales, with NaN for each that the graph computes. It returns nil if even their number is unknown.
func (n node) scales() (scales []float64) {
	for _, s := range n.AttrFloats("scales") {
		scales = append(scales, float64(s))
	}
	v := n.Operand(n.scalesOperand())
	if v == nil {
		return scales
	}
	parts := []*onnx.Value{v}
	if _, known := n.numbers(v); !known && v.From() == "Concat" {
		parts = v.Producer.In
	}
	for _, part := range parts {
		values, known := n.numbers(part)
		if count, fixed := part.Dim(0).Int(); !known || int64(len(values)) != count {
			if !fixed || count > onnx.MaxRank {
				return slices.Repeat([]float64{math.NaN()}, len(n.resizedAxes()))
			}
			values = slices.Repeat([]float64{math.NaN()}, int(count))
		}
		scales = append(scales, values...)
	}
	return scales
}

// resizedAxes returns the axes that a resize's scales or sizes are for, counted from the start, or nil if they are unknown.
func (n node) resizedAxes() (axes []int64) {
	if !n.has("axes") {
		return axisRange(0, int64(n.rank(0)))
	}
	for _, a := range n.AttrInts("axes") {
		a, ok := n.axisOf(0, a)
		if !ok {
			return nil
		}
		axes = append(axes, a)
	}
	return axes
}

// hasFractionalSize reports whether a scale is not known to give a whole size.
func hasFractionalSize(n node) bool {
	if n.given(3) || n.GetDocString() == checkedMark {
		return false
	}
	scales, axes := n.scales(), n.resizedAxes()
	for i, scale := range scales {
		size := float64(float32(max(n.dim(0, at(axes, i, onnx.MaxRank)), 1)) * float32(scale))
		if size != math.Floor(size) {
			return true
		}
	}
	return scales == nil
}

// hasScalesFromData reports whether a resize's scales may depend on more than constants and shapes. TensorRT takes no shape from floats in an input.
func hasScalesFromData(n node) bool {
	const mostValues = 200 // far more than a computation of scales has
	pending, seen := []*onnx.Value{n.Operand(n.scalesOperand())}, map[*onnx.Value]bool{nil: true}
	for i := 0; i < len(pending); i++ {
		v := pending[i]
		if seen[v] || v.Constant != nil || v.From() == "Shape" || v.Producer == nil && v.Type.Elem == tensor.TypeInt64 {
			continue
		}
		if v.Producer == nil || len(seen) > mostValues {
			return true
		}
		seen[v] = true
		pending = append(pending, v.Producer.In...)
	}
	return false
}

func misplacesHalfPixel(n node) bool {
	return n.AttrString("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn" && n.AttrString("mode", "nearest") != "nearest"
}

// resizesAtAnIf reports whether a resize is one that TensorRT computes wrongly: within an If, or of its transposed result.
func resizesAtAnIf(n node) bool {
	return n.target.misplacesResizeAtIf() && (n.survey().branches[n.Graph] ||
		n.Operand(0).Through("Identity").From() == "Transpose" && n.Operand(0).Through("Identity", "Transpose").From() == "If")
}

func keepsAspectRatio(n node) bool {
	return n.given(3) && n.AttrString("keep_aspect_ratio_policy", "stretch") != "stretch"
}

// resizeAllAxes gives scales or sizes for every axis, in place of the attribute "axes".
// Line 8 ignores that, and later parsers lose the dynamic sizes of the other axes.
func resizeAllAxes(n node) []*onnx.NodeProto {
	if !n.target.hasOlderParser() && (!n.given(3) || !slices.Contains(n.OperandType(0).Shape, -1)) {
		return nil
	}
	count := int64(len(n.AttrInts("axes")))
	places := n.placeAxes(n.AttrInts("axes"), func(a int64) int64 { return count + a })
	if count == 0 || places == nil || n.fed(2) || keepsAspectRatio(n) || n.AttrString("coordinate_transformation_mode", "") == "tf_crop_and_resize" {
		return nil
	}
	e, x, c := n.emit(), n.input(0), n.Copy()
	c.DeleteAttr("axes")
	if n.given(3) {
		return e.finish(e.with(c.Attribute...).op("Resize", x, "", "", e.gather(e.concat(0, n.input(3), e.op("Shape", x)), e.ints(places...), 0)))
	}
	if hasFractionalSize(n) {
		return nil
	}
	var scales []float64
	for _, place := range places {
		scales = append(scales, at(n.scales(), int(place), 1))
	}
	return e.finish(e.with(c.Attribute...).op("Resize", x, "", e.numbers(tensor.TypeFloat32, scales, int64(len(scales)))))
}

// resampling is the change of one axis. The rest are scalars: from and scale of float32, and to of int64.
type resampling struct {
	axis            int64
	from, to, scale string
	// count is to, or -1 if that is not the same in every run.
	count int64
}

// resizeByGathering resamples one axis after another, at the coordinates that ONNX defines.
func resizeByGathering(n node) []*onnx.NodeProto {
	mode := n.AttrString("mode", "nearest")
	antialias := n.AttrInt("antialias", 0) != 0
	needed := hasFractionalSize(n) || misplacesHalfPixel(n) || resizesAtAnIf(n) || keepsAspectRatio(n) || antialias
	if !needed || n.opset() < 9 || hasScalesFromData(n) || !n.isFloat(0) && (mode != "nearest" || !n.isIndexType(0)) {
		return nil
	}
	e, y := n.emit(), n.input(0)
	all, ok := e.resamplings()
	if !ok {
		return nil
	}
	for _, r := range all {
		x := e.sourceCoordinates(r)
		switch {
		case x == "":
			return nil
		case mode == "nearest":
			y = e.nearest(y, x, r)
		case antialias:
			y = e.filter(y, x, r)
		default:
			y = e.interpolate(y, x, r)
		}
		if y == "" {
			return nil
		}
	}
	return e.finish(y)
}

// resamplings lists the axes that a resize may change.
func (e *emitter) resamplings() (all []resampling, ok bool) {
	n := e.n
	axes, scales, sizes := n.resizedAxes(), n.scales(), n.Operand(3).Elements()
	if keepsAspectRatio(n) {
		return e.resamplingsToFit()
	}
	if axes == nil || !n.given(3) && len(scales) != len(axes) {
		return nil, false
	}
	for i, a := range axes {
		r := resampling{axis: a, from: e.cast(e.dim(n.input(0), a), tensor.TypeFloat32), count: -1}
		switch scale := at(scales, i, math.NaN()); {
		case scale == 1, at(sizes, i, onnx.Dim{}).Equal(n.Operand(0).Dim(int(a))):
			continue
		case n.given(3):
			r.to = e.gather(n.input(3), e.int(int64(i)), 0)
			r.scale = e.roundedQuotient(e.cast(r.to, tensor.TypeFloat32), r.from)
		case math.IsNaN(scale):
			r.scale = e.gather(n.input(n.scalesOperand()), e.int(int64(i)), 0)
		case n.dim(0, a) >= 0:
			r.count = int64(float32(n.dim(0, a)) * float32(scale))
			r.to, r.scale = e.int(r.count), e.float32(scale)
		default:
			r.scale = e.float32(scale)
		}
		if r.to == "" {
			r.to = e.trusted(e.cast(e.op("Floor", e.mul(r.from, r.scale)), tensor.TypeInt64))
		}
		all = append(all, r)
	}
	return all, true
}

// resamplingsToFit applies keep_aspect_ratio_policy, which gives all axes one scale.
func (e *emitter) resamplingsToFit() (all []resampling, ok bool) {
	n := e.n
	choose := map[string]string{"not_larger": "ReduceMin", "not_smaller": "ReduceMax"}[n.AttrString("keep_aspect_ratio_policy", "")]
	axes := n.resizedAxes()
	if choose == "" || axes == nil {
		return nil, false
	}
	from := e.cast(e.dims(n.input(0), axes...), tensor.TypeFloat32)
	scale := e.reduceAway(choose, e.div(e.cast(n.input(3), tensor.TypeFloat32), from))
	for i, a := range axes {
		r := resampling{axis: a, from: e.gather(from, e.int(int64(i)), 0), scale: scale, count: -1}
		r.to = e.trusted(e.cast(e.op("Floor", e.add(e.mul(r.from, scale), e.float32(0.5))), tensor.TypeInt64))
		all = append(all, r)
	}
	return all, true
}

// roundedQuotient emits a/b of float32 as IEEE 754 rounds it. A GPU's division can
// be off by a last bit, and that picks another pixel where the quotient is whole.
func (e *emitter) roundedQuotient(a, b string) string {
	q := e.div(a, b)
	qHigh, qLow := e.halves(q)
	bHigh, bLow := e.halves(b)
	rest := e.sub(e.sub(e.sub(e.sub(a, e.mul(qHigh, bHigh)), e.mul(qHigh, bLow)), e.mul(qLow, bHigh)), e.mul(qLow, bLow))
	return e.add(q, e.div(rest, b))
}

// sourceCoordinates emits the float32 vector of where each result lies in the input, or returns "".
func (e *emitter) sourceCoordinates(r resampling) string {
	defer e.requireFloat32(len(e.nodes))
	var at string
	switch {
	case e.n.opset() >= 11:
		at = e.cast(e.iota(r.to), tensor.TypeFloat32)
	case r.count > 0 && r.count <= math.MaxUint16: // there is no Range yet
		positions := make([]float64, r.count)
		for i := range positions {
			positions[i] = float64(i)
		}
		return e.roundedQuotient(e.numbers(tensor.TypeFloat32, positions, r.count), r.scale)
	default:
		return ""
	}
	half, one, to := e.float32(0.5), e.float32(1), e.cast(r.to, tensor.TypeFloat32)
	centre := e.roundedQuotient(e.add(at, half), r.scale)
	switch e.n.AttrString("coordinate_transformation_mode", "half_pixel") {
	case "half_pixel":
		return e.sub(centre, half)
	case "half_pixel_symmetric":
		lost := e.sub(r.from, e.roundedQuotient(to, r.scale))
		return e.sub(e.add(e.mul(lost, half), centre), half)
	case "pytorch_half_pixel":
		return e.where(e.op("Greater", to, one), e.sub(centre, half), e.float32(0))
	case "tf_half_pixel_for_nn":
		return centre
	case "asymmetric":
		return e.roundedQuotient(at, r.scale)
	case "align_corners":
		return e.roundedQuotient(e.mul(at, e.sub(r.from, one)), e.op("Max", e.sub(to, one), one))
	}
	return ""
}

// clamped emits the coordinates, moved to within the input.
func (e *emitter) clamped(x string, r resampling) string {
	defer e.requireFloat32(len(e.nodes))
	return e.op("Min", e.op("Max", x, e.float32(0)), e.sub(r.from, e.float32(1)))
}

// pixels emits the slices of data at whole coordinates, with the edge for those outside.
func (e *emitter) pixels(data, x string, r resampling) string {
	return e.trusted(e.gather(data, e.trusted(e.cast(e.clamped(x, r), tensor.TypeInt64)), r.axis))
}

func (e *emitter) nearest(data, x string, r resampling) string {
	// ONNX Runtime takes a fraction this close to a half for a tie.
	const tie = 1e-6
	start := len(e.nodes)
	roundUpAbove := func(fraction float64) string {
		left := e.op("Floor", x)
		return e.where(e.op("Greater", e.sub(x, left), e.float32(fraction)), e.add(left, e.float32(1)), left)
	}
	switch mode := e.n.AttrString("nearest_mode", "round_prefer_floor"); {
	case e.n.opset() < 11:
		x = e.where(e.op("Less", r.scale, e.float32(1)), e.op("Ceil", x), e.op("Floor", x))
	case mode == "round_prefer_floor":
		x = roundUpAbove(0.5 + tie)
	case mode == "round_prefer_ceil":
		x = roundUpAbove(0.5 - tie)
	case mode == "floor":
		x = e.op("Floor", x)
	case mode == "ceil":
		x = e.op("Ceil", x)
	default:
		return ""
	}
	e.requireFloat32(start)
	return e.pixels(data, x, r)
}

// interpolate emits the weighted sum of the two or four slices around each coordinate.
func (e *emitter) interpolate(data, x string, r resampling) string {
	n, start := e.n, len(e.nodes)
	one, left := e.float32(1), e.op("Floor", x)
	t := e.sub(x, left)
	var taps, weights []string
	switch n.AttrString("mode", "") {
	case "linear", "bilinear":
		taps, weights = []string{left, e.add(left, one)}, []string{e.sub(one, t), t}
	case "cubic":
		taps = []string{e.sub(left, one), left, e.add(left, one), e.add(left, e.float32(2))}
		weights = []string{e.farCubic(e.add(t, one)), e.nearCubic(t), e.nearCubic(e.sub(one, t)), e.farCubic(e.sub(e.float32(2), t))}
	default:
		return ""
	}
	if n.AttrInt("exclude_outside", 0) != 0 {
		for i, tap := range taps {
			weights[i] = e.where(e.op("Equal", tap, e.clamped(tap, r)), weights[i], e.float32(0))
		}
		total := e.op("Sum", weights...)
		for i := range weights {
			weights[i] = e.div(weights[i], total)
		}
	}
	e.requireFloat32(start)
	for i, tap := range taps {
		taps[i] = e.mul(e.pixels(data, tap, r), e.convert(e.layAlong(weights[i], r.axis, n.rank(0)), tensor.TypeFloat32, n.dataType(0)))
	}
	return e.op("Sum", taps...)
}

// filter is interpolate for antialias, whose kernel widens as the axis shrinks. The weights are a matrix.
func (e *emitter) filter(data, x string, r resampling) string {
	n, start := e.n, len(e.nodes)
	zero, one, two := e.float32(0), e.float32(1), e.float32(2)
	narrowing, taps := e.op("Min", r.scale, one), e.cast(e.iota(e.dim(data, r.axis)), tensor.TypeFloat32)
	if n.AttrInt("exclude_outside", 0) == 0 {
		margin := e.op("Ceil", e.div(two, narrowing))
		count := e.trusted(e.cast(e.add(r.from, e.mul(margin, two)), tensor.TypeInt64))
		taps = e.sub(e.cast(e.iota(count), tensor.TypeFloat32), margin)
		data = e.pixels(data, taps, r)
	}
	distance := e.mul(e.op("Abs", e.sub(e.unsqueeze(taps, 1), x)), narrowing)
	var weights string
	switch n.AttrString("mode", "") {
	case "linear":
		weights = e.op("Max", e.sub(one, distance), zero)
	case "cubic":
		weights = e.where(e.op("Less", distance, one), e.nearCubic(distance), e.farCubic(e.op("Min", distance, two)))
	default:
		return ""
	}
	weights = e.div(weights, e.reduce("ReduceSum", weights, 0))
	e.requireFloat32(start)
	swap := axisRange(0, int64(n.rank(0)))
	swap[r.axis], swap[len(swap)-1] = swap[len(swap)-1], r.axis
	return e.transpose(e.op("MatMul", e.transpose(data, swap...), e.convert(weights, tensor.TypeFloat32, n.dataType(0))), swap...)
}

// nearCubic is Keys's kernel at distances up to 1.
func (e *emitter) nearCubic(distance string) string {
	a := float64(e.n.AttrFloat("cubic_coeff_a", -0.75))
	return e.polynomial(distance, a+2, -a-3, 0, 1)
}

// farCubic is Keys's kernel at distances from 1 to 2.
func (e *emitter) farCubic(distance string) string {
	a := float64(e.n.AttrFloat("cubic_coeff_a", -0.75))
	return e.polynomial(distance, a, -5*a, 8*a, -4*a)
}

// polynomial emits a polynomial of a float32, with the highest power's coefficient first.
func (e *emitter) polynomial(x string, coefficients ...float64) string {
	y := e.float32(coefficients[0])
	for _, c := range coefficients[1:] {
		y = e.add(e.mul(y, x), e.float32(c))
	}
	return y
}

// checkWholeSizes is for computed scales before opset 11, which has no Range to gather with. Exporters
// compute them as a ratio of sizes, for which TensorRT's layer is exact, and each run checks that they did.
func checkWholeSizes(n node) []*onnx.NodeProto {
	if !hasFractionalSize(n) || n.opset() >= 11 || hasScalesFromData(n) || !n.given(1) || n.scales() != nil && !slices.ContainsFunc(n.scales(), math.IsNaN) {
		return nil
	}
	e := n.emit()
	y := e.checked(n.GetOpType(), n.Input...)
	sizes := e.mul(e.cast(e.op("Shape", n.input(0)), tensor.TypeFloat32), n.input(1))
	lost := e.reduceAway("ReduceMax", e.sub(sizes, e.mul(e.op("Floor", sizes), e.float32(1+0x1p-22))))
	e.requireFloat32(0)
	return e.finish(e.failIf(y, e.op("Greater", lost, e.float32(0)), "has a scale that gives no whole size"))
}
