package lower

import (
	"cmp"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// quantizedRewrites lower quantized operators. TensorRT has only int8 with a zero point of 0.
// Whatever means the same is spelled so, and the rest is computed in floats.
var quantizedRewrites = []rewrite{
	{"QuantizeLinear", onnx.Ops("QuantizeLinear", microsoft("QuantizeLinear")), everyTarget, quantizeLinear},
	{"DequantizeLinear", onnx.Ops("DequantizeLinear", microsoft("DequantizeLinear")), everyTarget, dequantizeLinear},
	{"DynamicQuantizeLinear", onnx.Ops("DynamicQuantizeLinear"), everyTarget, supported(dynamicQuantizeLinear)},
	{"integer product", onnx.Ops("ConvInteger MatMulInteger"), everyTarget, supported(integerProduct)},
	{"integer product", onnx.Ops(microsoft("DynamicQuantizeMatMul MatMulIntegerToFloat")), everyTarget, supported(integerProductToFloat)},
	{"integer product", onnx.Ops("Mul"), everyTarget, rescaleInFloat32},
	{"quantized product", onnx.Ops("QLinearConv QLinearMatMul", microsoft("QGemm")), everyTarget, supported(quantizedProduct)},
	{"quantized operator", onnx.Ops(microsoft(qLinearList)), everyTarget, supported(quantizedOperator)},
	{"kernel_shape", onnx.Ops("Conv"), everyTarget, spellOutKernelShape},
	{"MatMulNBits", onnx.Ops(microsoft("MatMulNBits")), everyTarget, supported(matMulNBits)},
	{"GatherBlockQuantized", onnx.Ops(microsoft("GatherBlockQuantized")), everyTarget, supported(quantizedGather)},
}

// quantity is a quantized tensor. Its zero point may be nil, and so may its data where that is a result.
type quantity struct {
	data, scale, zero *onnx.Value
	elem              tensor.DataType
}

// quantity takes the operands at these positions, of which a negative one is left out.
func (n node) quantity(data, scale, zero int) quantity {
	q := quantity{data: n.Operand(data), scale: n.Operand(scale), zero: n.Operand(zero)}
	for _, v := range []*onnx.Value{q.zero, q.data} {
		if v != nil {
			q.elem = v.Type.DataType()
		}
	}
	return q
}

func isQuantize(n *onnx.Node) bool {
	return n.Op() == "QuantizeLinear" || n.Op() == "com.microsoft.QuantizeLinear"
}

func isDequantize(n *onnx.Node) bool {
	return n.Op() == "DequantizeLinear" || n.Op() == "com.microsoft.DequantizeLinear"
}

// quantized describes the result of a QuantizeLinear, or the operand of a DequantizeLinear.
func (n node) quantized() quantity {
	if isDequantize(n.Node) {
		return n.quantity(0, 1, 2)
	}
	q := n.quantity(-1, 1, 2)
	if q.zero == nil {
		q.elem = cmp.Or(tensor.DataType(n.AttrInt("output_dtype", 0)), tensor.TypeUint8)
	}
	return q
}

// all reports whether v is a constant whose elements are all such.
func (n node) all(v *onnx.Value, such func(float64) bool) bool {
	values, known := n.numbers(v.Through("Identity"))
	return known && !slices.ContainsFunc(values, func(x float64) bool { return !such(x) })
}

func (n node) zeroIs(q quantity, want float64) bool {
	return q.zero == nil && want == 0 || n.all(q.zero, func(x float64) bool { return x == want })
}

// symmetric reports whether q means what TensorRT's INT8 does. uint8 around 128 has the same range as int8 around 0.
func (n node) symmetric(q quantity) bool {
	return !n.avoidsInt8() && (q.elem == tensor.TypeInt8 && n.zeroIs(q, 0) || q.elem == tensor.TypeUint8 && n.zeroIs(q, 128)) &&
		q.scale.Type.DataType() == tensor.TypeFloat32 && n.all(q.scale, func(x float64) bool { return x > 0 })
}

// takesQuantizer reports whether the parser reads the type and parameters of a QuantizeLinear or DequantizeLinear rightly.
func (n node) takesQuantizer() bool {
	q, older := n.quantized(), n.target.hasOlderParser()
	switch {
	case !isNarrow(q.elem):
		return q.elem != tensor.TypeInt32 // FP8 and FP4 are the parser's to judge
	case n.target.DLAUint8 && isByte(q.elem):
		return true
	case n.avoidsInt8() && !n.RequiresFloat32(), q.elem != tensor.TypeInt8 && (q.elem != tensor.TypeInt4 || older):
		return false
	case n.fed(2) || n.holds(2, func(x float64) bool { return x != 0 }) || hasSetBits(q.zero) || n.holds(1, func(x float64) bool { return x <= 0 }):
		return false
	}
	return !older || q.zero != nil && !n.fed(1) && n.dataType(1) == tensor.TypeFloat32 && n.AttrInt("block_size", 0) == 0
}

// hasSetBits reports whether v is a constant that is not all zeros, even one of 4-bit numbers. v may be nil.
func hasSetBits(v *onnx.Value) bool {
	data, known := v.Folded()
	return known && slices.ContainsFunc(data.Bytes(), func(b byte) bool { return b != 0 })
}

// single reports whether v is a scalar or a vector of one.
func single(v *onnx.Value) bool { return v.Type.Shape != nil && v.Type.Shape.Len() == 1 }

// channelAxis returns the axis of a quantizer, counted from the end, and whether that is known.
func (n node) channelAxis() (int64, bool) {
	a := n.AttrInt("axis", 1)
	if a >= 0 {
		a -= int64(n.rank(0))
	}
	return a, a < 0 && a >= -onnx.MaxRank
}

// canQuantizeFloats reports whether enough is known of a quantizer to spell it out.
func (n node) canQuantizeFloats() bool {
	if !n.given(0) || !n.given(1) || n.rank(1) < 0 || n.dataType(1) == tensor.TypeUndefined {
		return false
	}
	// Integers of 4 or 16 bits can neither enter nor leave an engine.
	if q := n.quantized(); isNarrow(q.elem) && !isByte(q.elem) {
		inner := q.data == nil && n.Result(0) != nil && !n.Out[0].IsOutput || q.data != nil && (n.inFloats(q.data) || n.origin(q.data).Constant != nil)
		if !inner || q.zero != nil && q.zero.Data() == nil {
			return false
		}
	}
	_, known := n.channelAxis()
	precision := tensor.DataType(n.AttrInt("precision", 0))
	return (precision == tensor.TypeUndefined || precision == tensor.TypeFloat32) &&
		(single(n.In[1]) || known && (n.AttrInt("block_size", 0) == 0 || n.rank(0) > 0))
}

// toFloat returns a tensor of any type as float32.
func (e *floatEmitter) toFloat(v *onnx.Value) string {
	if dt := v.Type.DataType(); !isNarrow(dt) && dt != tensor.TypeInt32 {
		return e.convert(v.Name, dt, tensor.TypeFloat32)
	}
	return e.widen(v)
}

// spread returns a scale or zero point as floats that broadcast along an axis, which counts from the end.
func (e *floatEmitter) spread(v *onnx.Value, along int64) string {
	x := e.toFloat(v)
	switch {
	case len(v.Type.Shape) != 1:
		return x
	case single(v):
		return e.squeeze(x, 0)
	case along >= -1:
		return x
	}
	return e.layAlong(x, 0, int(-along))
}

// parameter returns the scale or zero point of a quantizer as floats that broadcast to its data.
func (e *floatEmitter) parameter(n node, v *onnx.Value) string {
	along, _ := n.channelAxis()
	block := n.AttrInt("block_size", 0)
	if block <= 0 || single(v) {
		return e.spread(v, along)
	}
	along += int64(n.rank(0))
	size := e.int(n.dim(0, along))
	if n.dim(0, along) < 0 {
		size = e.dim(e.toFloat(n.In[0]), along)
	}
	return e.trusted(e.gather(e.toFloat(v), e.div(e.iota(size), e.int(block)), along))
}

// round rounds halves to even.
func (e *floatEmitter) round(x string) string {
	if e.n.opset() >= 11 {
		return e.op("Round", x)
	}
	below := e.op("Floor", x)
	half := e.mul(below, e.float32(0.5))
	side := e.op("Sign", e.sub(e.sub(x, below), e.float32(0.5)))
	return e.add(below, e.op("Relu", e.op("Sign", e.add(side, e.sub(half, e.op("Floor", half))))))
}

// saturate rounds x, adds the zero point unless that is "", and clips to a narrow type.
func (e *floatEmitter) saturate(x, zero string, dt tensor.DataType) string {
	x = e.round(x)
	if zero != "" {
		x = e.add(x, zero)
	}
	least, most := limits(dt)
	if e.n.opset() < 11 {
		return e.with(onnx.FloatAttr("min", float32(least)), onnx.FloatAttr("max", float32(most))).op("Clip", x)
	}
	return e.op("Clip", x, e.float32(least), e.float32(most))
}

// quantizeNode returns the result of a QuantizeLinear as floats.
func (e *floatEmitter) quantizeNode(n node) string {
	q, zero := n.quantized(), ""
	if !n.zeroIs(q, 0) {
		zero = e.parameter(n, q.zero)
	}
	return e.saturate(e.div(e.toFloat(n.In[0]), e.parameter(n, q.scale)), zero, q.elem)
}

func quantizeLinear(n node) []*onnx.NodeProto {
	if !n.canQuantizeFloats() || n.takesQuantizer() || !isNarrow(n.quantized().elem) {
		return nil
	}
	e := n.emitFloats()
	return e.finishExact(e.narrow(e.quantizeNode(n), 0, n.quantized().elem))
}

func dequantizeLinear(n node) []*onnx.NodeProto {
	if !n.canQuantizeFloats() || n.takesQuantizer() && !n.dequantizesFloats() {
		return nil
	}
	e, q := n.emitFloats(), n.quantized()
	if !isNarrow(q.elem) && q.elem != tensor.TypeInt32 {
		return nil
	}
	to := cmp.Or(tensor.DataType(n.AttrInt("output_dtype", 0)), n.dataType(1))
	if to == tensor.TypeFloat32 {
		if y := e.dequantizeInt8(); y != "" {
			return e.finish(y)
		}
		if y := e.dequantizeBias(); y != "" {
			return e.finish(y)
		}
	}
	x := e.widen(q.data)
	if !n.zeroIs(q, 0) {
		x = e.sub(x, e.parameter(n, q.zero))
	}
	return e.finishExact(e.convert(e.mul(x, e.parameter(n, q.scale)), tensor.TypeFloat32, to))
}

// dequantizesFloats reports whether a DequantizeLinear that the parser reads rightly has an operand that rules INT8 out.
func (n node) dequantizesFloats() bool {
	x := n.In[0]
	source := n.origin(x)
	switch {
	case !isNarrow(n.dataType(0)) || n.target.DLAUint8:
		return false
	case n.inFloats(x), n.inFloats(source), castsToByte(source) && n.target.hasOlderParser():
		return true
	case x.Data() != nil:
		// Weights of a layer that computes in floats gain nothing from INT8.
		return (n.modelIsAsymmetric() || n.laterRound && n.target.hasOlderParser()) && !n.meetsInt8()
	}
	// An int8 constant must go straight to its DequantizeLinear, and on line 8 so must any int8 tensor.
	return source.Constant != nil || n.target.hasOlderParser() && source != x.Through("Identity")
}

// someNode reports whether any node of the model is such, and keeps the answer for the pass.
func (n node) someNode(answer **bool, such func(node) bool) bool {
	if *answer == nil {
		*answer = new(slices.ContainsFunc(n.Graph.Main.AllNodes(), func(other *onnx.Node) bool { return such(node{other, n.pass}) }))
	}
	return **answer
}

// modelIsAsymmetric reports whether the model quantizes some tensor in a way that TensorRT does not.
func (n node) modelIsAsymmetric() bool {
	return n.someNode(&n.asymmetric, func(o node) bool {
		return isQuantize(o.Node) && o.given(1) && !o.takesQuantizer() && !o.symmetric(o.quantized())
	})
}

// avoidsInt8 reports whether the model has a convolution that must be rewritten for its quantization,
// and the target is one that builds no INT8 convolution.
func (n node) avoidsInt8() bool {
	return n.target.before(abi.LineRTX, 5) && n.someNode(&n.convolves, func(o node) bool {
		quantized := func(i int, dt tensor.DataType) bool {
			return o.Operand(i).From() == "DequantizeLinear" && o.In[i].Producer.OperandType(0).Elem == dt
		}
		return o.Op() == "QLinearConv" || o.Op() == "Conv" && (quantized(0, tensor.TypeUint8) || quantized(2, tensor.TypeInt32))
	})
}

// meetsInt8 reports whether dequantized weights are applied to an activation that is in INT8 too.
func (n node) meetsInt8() bool {
	return n.Result(0) != nil && slices.ContainsFunc(n.Out[0].Users, func(user *onnx.Node) bool {
		x := user.Operand(0)
		if x == nil || x == n.Out[0] || x.Producer == nil || !isDequantize(x.Producer) {
			return false
		}
		activation := node{x.Producer, n.pass}
		return activation.given(1) && n.symmetric(activation.quantized())
	})
}

// dequantizeInt8 spells a symmetric DequantizeLinear, and the QuantizeLinear before it, as the parser wants them. Otherwise it returns "".
func (e *floatEmitter) dequantizeInt8() string {
	respell := func(n node, x string) string {
		zero := e.tensor(tensor.Zeros(tensor.TypeInt8, n.In[1].Type.Shape...))
		return e.with(n.Attr("axis")).op(n.GetOpType(), x, n.input(1), zero)
	}
	plain := func(n node) bool {
		return n.given(1) && n.symmetric(n.quantized()) && n.AttrInt("block_size", 0) == 0 && (n.opset() >= 13 || !n.has("axis"))
	}
	n, x := e.n, e.n.In[0]
	from := node{x.Producer, n.pass}
	switch {
	case !plain(n):
	case x.Producer != nil && isQuantize(x.Producer) && !isNarrowing(x.Producer) && plain(from) && from.dataType(0) == tensor.TypeFloat32:
		return respell(n, respell(from, from.input(0)))
	case n.dataType(0) == tensor.TypeInt8 && !n.given(2) && !n.dequantizesFloats():
		return respell(n, x.Name)
	}
	return ""
}

// dequantizeBias returns an int32 vector as a float constant, which TensorRT adds within an INT8 layer. Otherwise it returns "".
func (e *floatEmitter) dequantizeBias() string {
	n := e.n
	if n.dataType(0) != tensor.TypeInt32 || n.rank(0) != 1 || !n.zeroIs(n.quantized(), 0) {
		return ""
	}
	bias, constant := n.constant(0)
	scales, _ := n.constant(1)
	if !constant || len(scales) != 1 && len(scales) != len(bias) {
		return ""
	}
	floats := make([]float32, len(bias))
	for i, b := range bias {
		floats[i] = float32(b) * float32(scales[i%len(scales)])
	}
	return e.tensor(tensor.Of(floats, int64(len(floats))))
}

// quantizeDynamically returns the three results of DynamicQuantizeLinear as floats.
func (e *floatEmitter) quantizeDynamically(x string) (y, scale, zero string) {
	least := e.op("Min", e.reduceAway("ReduceMin", x), e.float32(0))
	span := e.sub(e.op("Max", e.reduceAway("ReduceMax", x), e.float32(0)), least)
	scale = e.where(e.op("Greater", span, e.float32(0)), e.div(span, e.float32(255)), e.float32(1))
	zero = e.saturate(e.div(e.op("Neg", least), scale), "", tensor.TypeUint8)
	return e.saturate(e.div(x, scale), zero, tensor.TypeUint8), scale, zero
}

func dynamicQuantizeLinear(n node) []*onnx.NodeProto {
	e := n.emitFloats()
	y, scale, zero := e.quantizeDynamically(n.input(0))
	return e.finishExact(e.narrow(y, 0, tensor.TypeUint8), scale, e.narrow(zero, 2, tensor.TypeUint8))
}
