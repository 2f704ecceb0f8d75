package lower

import (
	"math/bits"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Products of 8-bit integers are computed on the integers themselves, and scaled afterwards.
// TF32 holds each factor exactly, and the float32 sum is exact up to exactSum.
const (
	exactSum = 1 << 24
	// widestByte is the greatest magnitude of a byte less its zero point.
	widestByte = 255
)

// centered returns q's integers less their zero point, which may run along an axis that counts from the end.
func (e *floatEmitter) centered(q quantity, along int64) string {
	if e.n.zeroIs(q, 0) {
		return e.widen(q.data)
	}
	return e.sub(e.widen(q.data), e.spread(q.zero, along))
}

// multiply applies the node's convolution, or else MatMul, to whole numbers. Rounding changes no right result. It undoes
// the error of a Winograd convolution, and keeps TensorRT from folding a later scale into the weights, which TF32 would round.
func (e *floatEmitter) multiply(a, b string) string {
	if e.n.isConvolution() {
		return e.round(e.with(e.n.Attribute...).op("Conv", a, b))
	}
	return e.round(e.op("MatMul", a, b))
}

// spellOutKernelShape gives that attribute to a Conv whose weights or bias are computed, as dequantized ones
// are. Parsers up to 10.1 need it. Later ones may, so they get it in a model that is rewritten anyway.
func spellOutKernelShape(n node) []*onnx.NodeProto {
	needed := n.target.hasOlderParser() || n.target.before(abi.Line10, 2) || n.laterRound && n.target.Version.Line != abi.LineRTX
	computed := func(i int) bool { return n.given(i) && n.In[i].Constant == nil }
	if !needed || n.has("kernel_shape") || !computed(1) && !computed(2) || n.rank(1) < 3 {
		return nil
	}
	kernel := n.OperandType(1).Shape[2:]
	if slices.Min(kernel) < 1 {
		return nil
	}
	c := n.Copy()
	c.SetAttr(onnx.IntsAttr("kernel_shape", kernel...))
	return []*onnx.NodeProto{c}
}

func (n node) isConvolution() bool { return n.Op() == "ConvInteger" || n.Op() == "QLinearConv" }

// weightAxis returns the axis of a product's output channels in its weights, counted from the end.
func (n node) weightAxis(weights *onnx.Value) int64 {
	switch {
	case n.isConvolution():
		return -int64(len(weights.Type.Shape))
	case n.AttrInt("transB", 0) != 0:
		return -2
	}
	return -1
}

// checkBytes is the rule for a product of the operands at these positions.
func checkBytes(a, b int) rule {
	return func(n node) string {
		switch {
		case !isByte(n.dataType(a)) || !isByte(n.dataType(b)):
			return "its operands are not known to be 8-bit integers"
		case n.isConvolution() && n.rank(b) < 3:
			return unknownRank
		}
		return ""
	}
}

// terms returns how many products go into each element of a ConvInteger or MatMulInteger, or -1.
func (n node) terms() int64 {
	if n.isConvolution() {
		return n.OperandType(1).Shape[1:].Len()
	}
	return max(n.dim(0, -1), n.dim(1, -2))
}

// onlyCastToFloat reports whether the result is rounded to float32 anyway.
func (n node) onlyCastToFloat() bool {
	v := n.Result(0)
	return v != nil && !v.IsOutput && !slices.ContainsFunc(v.Users, func(user *onnx.Node) bool {
		return user.Op() != "Cast" || user.AttrInt("to", 0) != int64(tensor.TypeFloat32)
	})
}

func checkIntegerProduct(n node) string {
	if reason := checkBytes(0, 1)(n); reason != "" {
		return reason
	}
	if !n.onlyCastToFloat() && (n.terms() < 1 || n.terms() > exactSum/(2*widestByte)) {
		return "its sums are not known to be short enough to be exact in floats"
	}
	return ""
}

// integerProduct lowers ConvInteger and MatMulInteger.
func integerProduct(n node) []*onnx.NodeProto {
	e := n.emitFloats()
	a, b := e.centered(n.quantity(0, -1, 2), -2), e.centered(n.quantity(1, -1, 3), n.weightAxis(n.In[1]))
	if n.onlyCastToFloat() {
		return e.finishExact(e.narrow(e.multiply(a, b), 0, tensor.TypeInt32))
	}
	// A long sum is made exact by cutting one factor into digits that are small enough.
	base := int64(1) << (bits.Len64(uint64(exactSum/(widestByte*n.terms()))) - 1)
	var digits []string
	for peak := int64(widestByte); peak > base; peak = (peak + base - 1) / base {
		high := e.op("Floor", e.mul(a, e.float32(1/float64(base))))
		digits, a = append(digits, e.sub(a, e.mul(high, e.float32(float64(base))))), high
	}
	sum := e.cast(e.multiply(a, b), tensor.TypeInt32)
	for _, digit := range slices.Backward(digits) {
		sum = e.add(e.mul(sum, e.scalar(tensor.TypeInt32, float64(base))), e.cast(e.multiply(digit, b), tensor.TypeInt32))
	}
	return e.finishExact(sum)
}

// rescaleInFloat32 keeps out of 16 bits the multiplications that follow an integer product in a
// dynamically quantized model. Its sums are too large for float16, and its scales too small.
func rescaleInFloat32(n node) []*onnx.NodeProto {
	rescales := func(v *onnx.Value) bool {
		source := v.Through("Cast")
		switch source.From() {
		case "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear":
			return n.narrowed[source.Producer.Result(0)]
		}
		return false
	}
	if n.RequiresFloat32() || !slices.ContainsFunc(n.In, rescales) {
		return nil
	}
	marked := n.Copy()
	marked.RequireFloat32()
	return []*onnx.NodeProto{marked}
}

// scaledProduct returns the real product of two quantized matrices.
func (e *floatEmitter) scaledProduct(a, b quantity) string {
	return e.mul(e.multiply(e.centered(a, -2), e.centered(b, -1)), e.mul(e.spread(a.scale, -2), e.spread(b.scale, -1)))
}

// integerProductToFloat lowers DynamicQuantizeMatMul and MatMulIntegerToFloat.
func integerProductToFloat(n node) []*onnx.NodeProto {
	e := n.emitFloats()
	var y string
	bias, to := n.Operand(6), n.dataType(2)
	if n.GetOpType() == "DynamicQuantizeMatMul" {
		a, scale, zero := e.quantizeDynamically(e.toFloat(n.In[0]))
		b := n.quantity(1, 2, 3)
		y, bias = e.mul(e.multiply(e.sub(a, zero), e.centered(b, -1)), e.mul(scale, e.spread(b.scale, -1))), n.Operand(4)
	} else {
		y = e.scaledProduct(n.quantity(0, 2, 4), n.quantity(1, 3, 5))
	}
	if bias != nil {
		y = e.add(y, e.toFloat(bias))
	}
	return e.finishExact(e.convert(y, tensor.TypeFloat32, to))
}

// quantizedProduct lowers QLinearConv, QLinearMatMul and QGemm.
func quantizedProduct(n node) []*onnx.NodeProto {
	a, b, y, bias := n.quantity(0, 1, 2), n.quantity(3, 4, 5), n.quantity(-1, 6, 7), n.Operand(8)
	if n.GetOpType() == "QGemm" {
		y, bias = n.quantity(-1, 7, 8), n.Operand(6)
	}
	if y.zero == nil {
		y.elem = a.elem
	}
	e, channels := n.emitFloats(), int64(-1)
	if n.isConvolution() {
		channels = n.weightAxis(b.data) + 1
	}
	if n.runsInInt8(a, b, bias) {
		return e.finish(e.requantize(e.int8Product(a, b, bias), y))
	}
	left, right := e.centered(a, -2), e.centered(b, n.weightAxis(b.data))
	if n.AttrInt("transA", 0) != 0 {
		left = e.transpose(left, 1, 0)
	}
	if n.AttrInt("transB", 0) != 0 {
		right = e.transpose(right, 1, 0)
	}
	sum, scale := e.multiply(left, right), e.mul(e.spread(a.scale, -2), e.spread(b.scale, channels))
	if bias != nil {
		sum = e.add(sum, e.spread(bias, channels))
	}
	if n.has("alpha") {
		scale = e.mul(scale, e.float32(float64(n.AttrFloat("alpha", 1))))
	}
	if y.scale == nil {
		return e.finishExact(e.mul(sum, scale))
	}
	zero := ""
	if y.zero != nil {
		zero = e.spread(y.zero, -2)
	}
	return e.finishExact(e.narrow(e.saturate(e.mul(sum, e.div(scale, e.spread(y.scale, -2))), zero, y.elem), 0, y.elem))
}

// runsInInt8 reports whether a quantized product is one of TensorRT's INT8 layers.
func (n node) runsInInt8(a, b quantity, bias *onnx.Value) bool {
	if a.elem != tensor.TypeInt8 || n.inFloats(a.data) || !n.symmetric(a) || !single(a.scale) || !n.symmetric(b) || b.elem != tensor.TypeInt8 || n.AttrFloat("alpha", 1) != 1 {
		return false
	}
	if y := n.Operand(6); n.Op() == "QLinearMatMul" && !single(y) {
		return false
	}
	channels := b.scale.Type.Shape
	return (single(b.scale) || n.opset() >= 13 && len(channels) == 1 && len(b.data.Type.Shape) > 1) &&
		(bias == nil || len(bias.Type.Shape) == 1 && (single(b.scale) || slices.Equal(bias.Type.Shape, channels)))
}

// int8Product returns the real result of a product, in the form that TensorRT fuses.
func (e *floatEmitter) int8Product(a, b quantity, bias *onnx.Value) string {
	n := e.n
	perChannel := func(along int64) attributed {
		if single(b.scale) {
			return e.with()
		}
		return e.with(axis(along))
	}
	zeros := e.tensor(tensor.Zeros(tensor.TypeInt8, b.scale.Type.Shape...))
	along := n.weightAxis(b.data) + int64(len(b.data.Type.Shape))
	operands := []string{e.dequantize(a), perChannel(along).op("DequantizeLinear", b.data.Name, b.scale.Name, zeros)}
	if bias != nil {
		outer, _ := n.numbers(a.scale.Through("Identity"))
		scales, _ := n.numbers(b.scale.Through("Identity"))
		for i := range scales {
			scales[i] *= outer[0]
		}
		operands = append(operands, perChannel(0).op("DequantizeLinear", bias.Name, e.numbers(tensor.TypeFloat32, scales, b.scale.Type.Shape...)))
	}
	op := map[string]string{"QLinearConv": "Conv", "QLinearMatMul": "MatMul", "QGemm": "Gemm"}[n.GetOpType()]
	return e.with(n.Attribute...).op(op, operands...)
}

// zeroName returns q's zero point, spelled out since it also gives the type.
func (e *floatEmitter) zeroName(q quantity) string {
	if q.zero == nil {
		return e.scalar(q.elem, 0)
	}
	return q.zero.Name
}

// dequantize emits a DequantizeLinear with one scale.
func (e *floatEmitter) dequantize(q quantity) string {
	return e.op("DequantizeLinear", q.data.Name, q.scale.Name, e.zeroName(q))
}

// requantize emits a QuantizeLinear with one scale, if q has that.
func (e *floatEmitter) requantize(x string, q quantity) string {
	if q.scale == nil {
		return x
	}
	return e.op("QuantizeLinear", x, q.scale.Name, e.zeroName(q))
}

func checkMatMulNBits(n node) string {
	width, block := n.AttrInt("bits", 4), n.AttrInt("block_size", 0)
	switch {
	case width != 2 && width != 4 && width != 8:
		return "only weights of 2, 4 or 8 bits can be unpacked"
	case n.given(4) && n.dim(4, 0) < 0:
		return "the size of its g_idx is not known"
	case n.AttrInt("weight_prepacked", 0) != 0:
		return "its weights are packed for one of ONNX Runtime's own kernels"
	case n.AttrInt("K", 0) < 1 || n.AttrInt("N", 0) < 1 || block < 1 || n.dataType(1) != tensor.TypeUint8 || n.OperandType(1).Shape.Len() == 0:
		return "it has no uint8 weights with a positive K, N and block_size"
	}
	return ""
}

// matMulNBits multiplies by weights that the builder unpacks and dequantizes. It meets every accuracy_level.
func matMulNBits(n node) []*onnx.NodeProto {
	e, width, block := n.emitFloats(), n.AttrInt("bits", 4), n.AttrInt("block_size", 0)
	rows, columns := n.AttrInt("N", 0), n.AttrInt("K", 0)
	blocks := (columns + block - 1) / block
	perBlock := func(x string) string {
		if n.given(4) {
			return e.gather(e.reshape(x, rows, blocks), n.input(4), 1)
		}
		return e.reshape(x, rows, blocks, 1)
	}
	zero := e.float32(float64(int(1) << (width - 1)))
	switch {
	case n.dataType(3) == tensor.TypeUint8:
		zero = perBlock(e.unpack(e.widen(n.In[3]), width, rows, blocks))
	case n.given(3):
		zero = perBlock(e.toFloat(n.In[3]))
	}
	w := e.unpack(e.widen(n.In[1]), width, rows, blocks*block)
	if n.given(4) {
		w = e.slice(w, 1, 0, n.dim(4, 0))
	} else {
		w = e.reshape(w, rows, blocks, block)
	}
	w = e.slice(e.reshape(e.mul(e.sub(w, zero), perBlock(e.toFloat(n.In[2]))), rows, -1), 1, 0, columns)
	w = e.convert(e.transpose(w, 1, 0), tensor.TypeFloat32, n.dataType(2))
	e.requireFloat32(0)
	return e.finish(e.addGiven(e.op("MatMul", n.input(0), w), 5))
}

func checkQuantizedGather(n node) string {
	width, dt := n.AttrInt("bits", 4), n.dataType(0)
	along, _ := n.axisOf(0, n.AttrInt("quantize_axis", 1))
	switch {
	case n.rank(0) != 2 || n.OperandType(0).Shape.Len() <= 0 || along != 1 || n.AttrInt("block_size", 128) < 1:
		return "only a table of fixed size, with blocks along its rows, can be unpacked"
	case dt == tensor.TypeUint8 && (width == 2 || width == 4 || width == 8), narrowTypes[dt].bits == 4 && n.In[0].Data() != nil:
		return ""
	}
	return "only weights of 2, 4 or 8 bits can be unpacked"
}

// quantizedGather gathers from a table that the builder unpacks and dequantizes.
func quantizedGather(n node) []*onnx.NodeProto {
	e, block, width := n.emitFloats(), n.AttrInt("block_size", 128), n.AttrInt("bits", 4)
	rows, columns, table, zero := n.dim(0, 0), n.dim(0, 1), e.widen(n.In[0]), 0.0
	packed := n.dataType(0) == tensor.TypeUint8
	if packed {
		columns, zero = columns*8/width, float64(int(1)<<(width-1))
		table = e.unpack(table, width, rows, columns)
	}
	blocks := (columns + block - 1) / block
	perColumn := func(x string) string {
		return e.slice(e.reshape(e.op("Expand", e.reshape(x, rows, blocks, 1), e.ints(rows, blocks, block)), rows, -1), 1, 0, columns)
	}
	zeros := e.float32(zero)
	switch {
	case n.given(3) && packed:
		zeros = perColumn(e.unpack(e.widen(n.In[3]), width, rows, blocks))
	case n.given(3):
		zeros = perColumn(e.widen(n.In[3]))
	}
	table = e.convert(e.mul(e.sub(table, zeros), perColumn(e.toFloat(n.In[2]))), tensor.TypeFloat32, n.dataType(2))
	e.requireFloat32(0)
	return e.finish(e.gather(table, n.input(1), n.AttrInt("gather_axis", 0)))
}
