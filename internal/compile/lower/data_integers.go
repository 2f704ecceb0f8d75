package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// TensorRT takes uint8 only at the edges of a network, and int8 only between its own
// quantizers. So integers of up to 16 bits are carried as float32, which holds them exactly.
// A rewritten node still gives its integer output, but its users read the floats behind
// that, and the conversion is dropped unless it is an output of the model.

// narrowTypes gives the least value and the width of each integer type that is carried as floats.
var narrowTypes = map[tensor.DataType]struct{ least, bits int }{
	onnx.TypeUint4: {0, 4}, tensor.TypeInt4: {-8, 4},
	tensor.TypeUint8: {0, 8}, tensor.TypeInt8: {-128, 8},
	tensor.TypeUint16: {0, 16}, tensor.TypeInt16: {-32768, 16},
}

func isNarrow(dt tensor.DataType) bool { return narrowTypes[dt].bits > 0 }

func isByte(dt tensor.DataType) bool { return narrowTypes[dt].bits == 8 }

// limits returns the least and the greatest value of a narrow type.
func limits(dt tensor.DataType) (least, most float64) {
	t := narrowTypes[dt]
	return float64(t.least), float64(t.least + 1<<t.bits - 1)
}

const (
	// moveList are the operators whose results are elements of their operands.
	moveList = `Clip Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max MaxPool Min Pad ReduceMax ReduceMin
		Relu Reshape Resize ReverseSequence Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where`
	// inspectList are those that give the same booleans, positions or sizes for integers as for floats.
	inspectList = "ArgMax ArgMin Equal Greater GreaterOrEqual Less LessOrEqual Shape Size"
)

var moveOps = onnx.Ops(moveList)

// moves reports whether n only picks and rearranges elements, and may be rewritten. n may be nil.
func (p *pass) moves(n *onnx.Node) bool {
	if n == nil || !moveOps[n.Op()] || slices.Contains(p.target.ExcludeOps, n.GetOpType()) {
		return false
	}
	return n.Op() != "Resize" || n.AttrString("mode", "nearest") == "nearest" && n.AttrFloat("extrapolation_value", 0) == 0
}

// origin follows v back through the nodes that move it.
func (p *pass) origin(v *onnx.Value) *onnx.Value {
	for p.moves(v.Producer) && v.From() != "Where" && v.Producer.Operand(0) != nil {
		v = v.Producer.Operand(0)
	}
	return v
}

// carried is what one pass knows of the integers that it carries as floats.
type carried struct {
	floats map[floatKey]string
	// narrowed holds the values whose producers were rewritten to compute in floats.
	narrowed map[*onnx.Value]bool
	// asymmetric and convolves cache [node.modelIsAsymmetric] and [node.avoidsInt8].
	asymmetric, convolves *bool
}

func newCarried() carried {
	return carried{floats: map[floatKey]string{}, narrowed: map[*onnx.Value]bool{}}
}

// floatKey is a value, and the graph from which on its floats can be read.
type floatKey struct {
	value *onnx.Value
	graph *onnx.Graph
}

// floatsOf returns the name of the floats that an earlier rewrite made for an integer value, or "".
func (n node) floatsOf(v *onnx.Value) string {
	for g := n.Graph; g != nil; g = g.Parent {
		if name := n.floats[floatKey{v, g}]; name != "" {
			return name
		}
	}
	return ""
}

// inFloats reports whether v is the result of a node that now computes in floats.
func (n node) inFloats(v *onnx.Value) bool {
	return v.Producer != nil && (isNarrowing(v.Producer) || n.narrowed[v])
}

// isNarrowing reports whether [floatEmitter.narrow] made the node.
func isNarrowing(n *onnx.Node) bool {
	return n.RequiresFloat32() && (n.Op() == "QuantizeLinear" || n.Op() == "Cast" && isNarrow(n.Result(0).Type.DataType()))
}

// floatEmitter is an emitter that computes integers as floats.
type floatEmitter struct {
	*emitter
	made map[*onnx.Value]string
}

func (n node) emitFloats() *floatEmitter { return &floatEmitter{n.emit(), map[*onnx.Value]string{}} }

// finish also leaves to later rewrites the floats that are part of the replacement.
func (e *floatEmitter) finish(results ...string) []*onnx.NodeProto {
	nodes, kept := e.emitter.finish(results...), map[string]bool{}
	for _, n := range nodes {
		for _, name := range n.Output {
			kept[name] = true
		}
	}
	for v, name := range e.made {
		if kept[name] {
			e.n.floats[floatKey{v, e.n.Graph}] = name
			e.n.narrowed[v] = e.n.narrowed[v] || v.Producer == e.n.Node
		}
	}
	return nodes
}

// finishExact is finish for a replacement that needs float32 throughout.
func (e *floatEmitter) finishExact(results ...string) []*onnx.NodeProto {
	e.requireFloat32(0)
	return e.finish(results...)
}

// widen returns the integers of v as float32.
func (e *floatEmitter) widen(v *onnx.Value) string {
	if v.Data() != nil {
		v = v.Through("Identity") // shared weights stay shared
	}
	if name := e.n.floatsOf(v); name != "" {
		return name
	}
	if e.made[v] == "" {
		e.made[v] = e.recompute(v)
	}
	return e.made[v]
}

func (e *floatEmitter) recompute(v *onnx.Value) string {
	from, dt := node{v.Producer, e.n.pass}, v.Type.DataType()
	switch {
	case v.Constant != nil:
		return e.widenConstant(v)
	case v.Producer == nil || !isNarrow(dt):
	case isNarrowing(v.Producer):
		return from.input(0)
	case e.n.moves(v.Producer):
		return e.moveFloats(from)[slices.Index(from.Out, v)]
	case isQuantize(v.Producer) && from.canQuantizeFloats():
		defer e.requireFloat32(len(e.nodes))
		return e.quantizeNode(from)
	case castsToByte(v):
		defer e.requireFloat32(len(e.nodes))
		// ONNX leaves a float beyond the type undefined. This wraps it, as ONNX Runtime does.
		whole := e.cast(e.cast(from.input(0), tensor.TypeInt32), tensor.TypeFloat32)
		return e.wrap(whole, dt)
	}
	if dt == tensor.TypeInt8 && e.n.opset() >= 10 {
		return e.op("DequantizeLinear", v.Name, e.float32(1), e.scalar(dt, 0))
	}
	return e.cast(v.Name, tensor.TypeFloat32)
}

// castsToByte reports whether v is a float or bool that was cast to 8 bits.
func castsToByte(v *onnx.Value) bool {
	sources := []tensor.DataType{tensor.TypeFloat32, tensor.TypeFloat16, tensor.TypeBool}
	return v.From() == "Cast" && isByte(v.Type.DataType()) && slices.Contains(sources, v.Producer.OperandType(0).DataType())
}

// wrap brings whole numbers into the range of a narrow type, as dropping their high bits does.
func (e *floatEmitter) wrap(x string, dt tensor.DataType) string {
	least, most := limits(dt)
	turns := e.op("Floor", e.mul(e.sub(x, e.float32(least)), e.float32(1/(most-least+1))))
	return e.sub(x, e.mul(turns, e.float32(most-least+1)))
}

// mostConverted is the size up to which a constant is converted here. Weights are left to the
// builder, which folds the nodes, so that neither opening a model nor its size pays for them.
const mostConverted = 256

func (e *floatEmitter) widenConstant(v *onnx.Value) string {
	t, dt := v.Constant, v.Type.DataType()
	count, bits := t.Info().Shape.Len(), int64(narrowTypes[dt].bits)
	if bits != 4 && (bits != 8 || count <= mostConverted) {
		if all, ok := e.n.numbers(v); ok {
			return e.numbers(tensor.TypeFloat32, all, t.GetDims()...)
		}
	}
	if dt == tensor.TypeUint8 || bits != 4 && bits != 8 {
		return e.cast(v.Name, tensor.TypeFloat32)
	}
	// The parsers cast no constant of 8 bits or less but uint8, so the same bytes are read as that.
	view := &onnx.TensorProto{
		DataType: new(int32(tensor.TypeUint8)), Dims: t.GetDims(),
		RawData: t.GetRawData(), ExternalData: t.GetExternalData(), DataLocation: t.DataLocation,
	}
	for _, b := range t.GetInt32Data() {
		view.RawData = append(slices.Grow(view.RawData, len(t.GetInt32Data())-len(view.RawData)), byte(b))
	}
	x := e.cast(e.with(onnx.TensorAttr("value", view)).op("Constant"), tensor.TypeFloat32)
	if bits == 4 {
		view.Dims = []int64{(count + 1) / 2}
		x = e.reshape(e.unpack(x, 4, 1, count), t.GetDims()...)
	}
	if narrowTypes[dt].least < 0 {
		x = e.wrap(x, dt)
	}
	return x
}

// unpack cuts bytes into numbers of fewer bits, the low bits first, and returns the first columns of that many rows.
func (e *floatEmitter) unpack(x string, bits, rows, columns int64) string {
	if bits < 8 {
		shifts := make([]float64, 8/bits)
		for i := range shifts {
			shifts[i] = math.Ldexp(1, -i*int(bits))
		}
		x = e.op("Floor", e.mul(e.reshape(x, -1, 1), e.numbers(tensor.TypeFloat32, shifts, 8/bits)))
		x = e.sub(x, e.mul(e.op("Floor", e.mul(x, e.float32(shifts[1]))), e.float32(1/shifts[1])))
	}
	return e.slice(e.reshape(x, rows, -1), 1, 0, columns)
}

// narrow returns floats, which must be whole and within its type, as the node's output i.
func (e *floatEmitter) narrow(x string, i int, dt tensor.DataType) string {
	if v := e.n.Result(i); v != nil {
		e.made[v] = x
	}
	defer e.requireFloat32(len(e.nodes))
	if dt == tensor.TypeInt8 && e.n.opset() >= 10 {
		return e.op("QuantizeLinear", x, e.float32(1), e.scalar(dt, 0))
	}
	return e.cast(x, dt)
}

// moveFloats emits a copy of n with floats for its narrow operands.
func (e *floatEmitter) moveFloats(n node) []string {
	inputs := slices.Clone(n.Input)
	for i, v := range n.In {
		if isNarrow(n.dataType(i)) {
			inputs[i] = e.widen(v)
		}
	}
	return e.with(n.Attribute...).outputs(len(n.Out), n.Op(), inputs...)
}

// moveBytes moves or inspects 8-bit integers as floats, as when an image is transposed before its cast.
func moveBytes(n node) []*onnx.NodeProto {
	if !n.given(0) || n.Result(0) == nil || moveOps[n.Op()] && !n.moves(n.Node) || !slices.ContainsFunc(n.In, n.needsFloats) {
		return nil
	}
	// The parser itself takes an input's shape, and its copy to an output.
	if n.In[0].IsInput && (n.Op() == "Shape" || n.Op() == "Size" || n.Op() == "Identity" && n.Out[0].IsOutput) {
		return nil
	}
	e := n.emitFloats()
	results := e.moveFloats(n)
	for i, v := range n.Out {
		if v != nil && isNarrow(v.Type.DataType()) {
			results[i] = e.narrow(results[i], i, v.Type.DataType())
		}
	}
	return e.finish(results...)
}

// needsFloats reports whether TensorRT cannot hold v in its own type. The parser takes a uint8 constant as int32. v may be nil.
func (n node) needsFloats(v *onnx.Value) bool {
	if v == nil || !isNarrow(v.Type.DataType()) {
		return false
	}
	return n.inFloats(v) || v.Type.DataType() == tensor.TypeUint8 && !n.target.DLAUint8 && n.origin(v).Constant == nil
}

// castFloats casts from the floats behind an integer.
func castFloats(n node) []*onnx.NodeProto {
	x, from, to := n.Operand(0), n.dataType(0), tensor.DataType(n.AttrInt("to", 0))
	if x == nil || n.Result(0) == nil {
		return nil
	}
	source, toFloat := n.origin(x), to == tensor.TypeFloat32 || to == tensor.TypeFloat16
	needed := n.inFloats(x)
	switch older := n.target.hasOlderParser(); from {
	case tensor.TypeUint8:
		// uint8 cannot lie between two casts, and line 8 casts it only to floats.
		needed = needed || castsToByte(x) || older && x.IsInput && !toFloat && to != from
	case tensor.TypeInt8:
		// A constant, and on line 8 any int8 tensor, counts as quantized and cannot be cast.
		needed = needed || source.Constant != nil || older && (castsToByte(x) || n.opset() >= 10)
	}
	if !needed {
		return nil
	}
	e := n.emitFloats()
	floats := e.widen(x)
	if isNarrow(to) {
		return e.finishExact(e.narrow(e.wrap(floats, to), 0, to))
	}
	first := len(e.nodes)
	y := e.cast(floats, to)
	if !isByte(from) {
		e.requireFloat32(first)
	}
	return e.finish(y)
}
