package precision

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// format is a 16-bit float type.
type format struct {
	elem     tensor.DataType
	suffix   string
	smallest float64 // the least normal magnitude
	largest  float64
	// maskLimit silences an attention score, yet three masks and a score
	// still add up to a finite number.
	maskLimit float32
}

var formats = map[Precision]format{
	FP16: {tensor.TypeFloat16, "_fp16", 0x1p-14, 65504, 0x1p14},
	BF16: {tensor.TypeBFloat16, "_bf16", 0x1p-126, 0x1.fep127, 0x1p100},
}

func (f format) fits(magnitude float64) bool {
	return magnitude == 0 || magnitude >= f.smallest && magnitude <= f.largest
}

// traits is what can be told about a float value without running the graph.
type traits struct {
	// peak is the largest finite magnitude of a constant, and an estimate for
	// what is computed from constants. For any other value it is 0, unless a
	// constant has scaled the value out of range.
	peak float64
	// infinite: it may hold an infinity that comes from a constant.
	infinite bool
	// fixed: it is made from constants and booleans alone.
	fixed bool
	// counted: it is made from integers and constants, like a size or a
	// position, and 16 bits would round it from 257 or 2049 on.
	counted bool
	// fragile: it is a square, a sum or a guarded divisor, which only the
	// node that consumes it brings back into range.
	fragile bool
	// learned: some layer of the network lies between it and the inputs.
	learned bool
	// scores: it is a product of two activations, scaled or masked at most.
	scores bool
	// quantized: it follows a DequantizeLinear with only fusable nodes between.
	quantized bool
}

// valueState is what the 16-bit rewrite records about a value.
type valueState struct {
	traits
	needFull, needHalf bool   // which of its two forms are read
	halfName           string // of the 16-bit form
}

// nodeState is what the 16-bit rewrite records about a node.
type nodeState struct {
	keep  string      // why the node must stay in FP32
	half  bool        // it moves to 16 bits
	clamp *onnx.Value // the input that is an attention mask
}

// analysis decides which nodes must stay in FP32.
type analysis struct {
	*editor
	format
	values []valueState
	nodes  []nodeState
}

// analyze finds the traits of every value, and a first reason to keep each node in FP32.
func (e *editor) analyze(g *onnx.Graph, f format) (analysis, error) {
	a := analysis{e, f, make([]valueState, g.ValueCount()), make([]nodeState, g.NodeCount())}
	return a, a.run(g)
}

func (a analysis) value(v *onnx.Value) *valueState { return &a.values[v.ID] }
func (a analysis) node(n *onnx.Node) *nodeState    { return &a.nodes[n.ID] }

func (a analysis) fixed(v *onnx.Value) bool   { return a.values[v.ID].fixed }
func (a analysis) counted(v *onnx.Value) bool { return a.values[v.ID].counted }
func (a analysis) fragile(v *onnx.Value) bool { return a.values[v.ID].fragile }

func isFloat(v *onnx.Value) bool { return v != nil && v.Type.DataType() == tensor.TypeFloat32 }

// floatData returns the float inputs that share the node's precision.
func floatData(n *onnx.Node) []*onnx.Value {
	var data []*onnx.Value
	for i, v := range n.In {
		if isFloat(v) && !floatOnly(n.Op(), i) {
			data = append(data, v)
		}
	}
	return data
}

// run sets the traits of every value in g, and keep and clamp on every node.
func (a analysis) run(g *onnx.Graph) error {
	for _, v := range g.Sources {
		if err := a.measure(v); err != nil {
			return err
		}
	}
	for _, n := range g.Nodes {
		for _, b := range n.Bodies {
			for i, v := range b.Inputs {
				if outer := n.Operand(i); outer != nil && v.Constant == nil {
					a.value(v).traits = a.value(outer).traits
				}
				// State may count or accumulate over many iterations.
				state := a.value(v)
				state.fixed, state.counted, state.learned = false, true, true
			}
			if err := a.run(b); err != nil {
				return err
			}
		}
		if err := a.visit(n); err != nil {
			return err
		}
	}
	return nil
}

// measure sets the traits of a constant from its elements.
func (a analysis) measure(v *onnx.Value) error {
	t := v.Constant
	if v.From() == "ConstantOfShape" {
		t, a.value(v).fixed = v.Producer.Attr("value").GetT(), true
	}
	if t == nil || !isFloat(v) {
		return nil
	}
	a.value(v).fixed = true
	var negative, positive bool
	err := a.scan(t, func(chunk []float32) {
		for _, x := range chunk {
			negative, positive = negative || x < 0, positive || x > 0
			if m := math.Abs(float64(x)); m > math.MaxFloat32 {
				a.value(v).infinite = true
			} else if m > a.value(v).peak {
				a.value(v).peak = m
			}
		}
	})
	// A tiny bias may vanish. Its mixed signs tell it from an epsilon.
	if a.value(v).peak < a.smallest && negative && positive && every(v.Users, func(n *onnx.Node) bool {
		return n.Op() == "Add" || productOps[n.Op()] && v != n.Operand(0) && v != n.Operand(1)
	}) {
		a.value(v).peak = 0
	}
	return err
}

// visit sets the traits of a node's outputs, and whether the node must stay in FP32.
func (a analysis) visit(n *onnx.Node) error {
	switch n.Op() {
	case "Constant", "ConstantOfShape":
		out := n.Result(0)
		if out == nil {
			return nil
		}
		err := a.measure(out)
		if !a.fits(a.value(out).peak) {
			a.node(n).keep = reasonRange
		}
		return err
	case "If", "Loop", "Scan":
		for i, out := range n.Out {
			for _, v := range n.BodyResults(i) {
				if out != nil {
					a.value(out).counted = a.counted(out) || a.counted(v) && !a.value(v).learned
					a.value(out).fragile = a.fragile(out) || a.fragile(v)
					a.value(out).infinite = a.value(out).infinite || a.value(v).infinite
					a.value(out).learned = a.value(out).learned || a.value(v).learned
					if !a.fits(a.value(v).peak) {
						a.value(out).peak = max(a.value(out).peak, a.value(v).peak)
					}
				}
			}
		}
		return nil
	}
	a.node(n).clamp = a.maskOf(n)
	data := slices.DeleteFunc(floatData(n), func(v *onnx.Value) bool { return v == a.node(n).clamp })
	t := a.result(n, data)
	a.node(n).keep = a.reason(n, data, t)
	for _, out := range n.Out {
		if isFloat(out) {
			a.value(out).traits = t
		}
	}
	return nil
}

// Why a node stays in FP32.
const (
	reasonOperator  = "the operator needs it"
	reasonUnknown   = "a type is unknown"
	reasonRange     = "a constant is out of range"
	reasonShape     = "arithmetic on sizes, positions or loop state"
	reasonOverflow  = "a square, sum or divisor may leave the range"
	reasonNorm      = "normalization"
	reasonQuantized = "part of a quantized layer"
	reasonExact     = "its result must be exact"
)

// reason says why n, with these inputs and this result, must stay in FP32, or returns "".
func (a analysis) reason(n *onnx.Node, data []*onnx.Value, t traits) string {
	switch {
	case len(data) == 0 && !slices.ContainsFunc(n.Out, isFloat) || readsShapeOnly(n):
		return ""
	case n.RequiresFloat32() && n.Op() != "Constant":
		return reasonExact
	case some(slices.Concat(n.In, n.Out), func(v *onnx.Value) bool { return v != nil && v.Type.Elem == tensor.TypeUndefined }):
		return reasonUnknown
	case normOps[n.Op()]:
		// A strongly typed network normalizes in the type it is given,
		// whatever stash_type says.
		return reasonNorm
	case t.quantized || isQDQ(n.GetOpType()):
		return reasonQuantized
	case !a.supports(n):
		return reasonOperator
	case a.attributeOutOfRange(n) || some(data, func(v *onnx.Value) bool { return !a.fits(a.value(v).peak) }):
		return reasonRange
	case t.fragile || some(data, a.fragile):
		return reasonOverflow
	case t.counted || some(data, a.counted) && !isLayer(n):
		return reasonShape
	}
	return ""
}

// supports reports whether TensorRT can compute n in this format.
func (a analysis) supports(n *onnx.Node) bool {
	if !halfOps[n.Op()] || a.opset < halfSince[n.Op()] || a.elem == tensor.TypeBFloat16 && noBF16Ops[n.Op()] {
		return false
	}
	switch n.Op() {
	case "Cast":
		// TensorRT casts uint8 to float32 and float16 only, and an integer
		// result depends on every bit.
		from, to := n.OperandType(0).Elem, tensor.DataType(n.Attr("to").GetI())
		return (to == tensor.TypeFloat32 || to == tensor.TypeBool || to == a.elem) && (from != tensor.TypeUint8 || a.elem == tensor.TypeFloat16)
	case "BatchNormalization":
		return len(n.Out) == 1 && len(floatData(n)) == len(n.In)
	}
	return true
}

func (a analysis) attributeOutOfRange(n *onnx.Node) bool {
	return some(n.GetAttribute(), func(at *onnx.AttributeProto) bool {
		m := math.Abs(float64(at.GetF()))
		return at.GetName() != "epsilon" && m <= math.MaxFloat32 && !a.fits(m)
	})
}

// isLayer reports whether n applies learned weights. It tells a linear layer
// from the outer product of positions and frequencies.
func isLayer(n *onnx.Node) bool {
	if n.Op() == "MatMul" {
		dims := n.Operand(1).Data().GetDims()
		return len(dims) >= 2 && dims[len(dims)-2] > 1
	}
	return productOps[n.Op()]
}

func isSquare(n *onnx.Node) bool {
	return n.Op() == "Pow" || n.Op() == "Mul" && n.Operand(0) != nil && n.Operand(0) == n.Operand(1)
}

// result derives the traits of a node's outputs from those of its data.
func (a analysis) result(n *onnx.Node, data []*onnx.Value) traits {
	if n.Op() == "Cast" && len(data) == 0 {
		switch n.OperandType(0).Elem {
		case tensor.TypeBool:
			return traits{fixed: true}
		case tensor.TypeUint8, tensor.TypeInt8, tensor.TypeFloat16, a.elem:
			return traits{}
		}
		return traits{counted: true}
	}
	light := lightOps[n.Op()]
	// Rows picked from a table are activations, though the table is fixed.
	embedding := n.Op() == "Gather" && len(n.Operand(0).Data().GetDims()) > 1 && n.Operand(1).Data() == nil
	t := traits{
		peak:     a.peakOf(n, data),
		infinite: light && some(data, func(v *onnx.Value) bool { return a.value(v).infinite }),
		fixed:    light && !embedding && n.Op() != "Range" && every(data, a.fixed),
		learned:  !light || some(data, func(v *onnx.Value) bool { return a.value(v).learned }),
		fragile:  a.isFragile(n, data),
	}
	if n.Op() == "Range" {
		t.counted = true
	} else if light || (n.Op() == "MatMul" || n.Op() == "Einsum") && !isLayer(n) {
		t.counted = some(data, a.counted) &&
			every(data, func(v *onnx.Value) bool { return a.counted(v) || a.fixed(v) })
	}
	if t.counted && n.Op() == "Sqrt" {
		// The root of a size is a scale, as in attention, and always fits.
		t.counted, t.fixed = false, true
	}
	if n.Op() == "MatMul" || n.Op() == "Einsum" {
		t.scores = len(data) == 2 && !a.fixed(data[0]) && !a.fixed(data[1])
	} else {
		t.scores = light && some(data, func(v *onnx.Value) bool { return a.value(v).scores })
	}
	t.quantized = isQDQ(n.GetOpType()) || some(data, func(v *onnx.Value) bool {
		return a.value(v).quantized && (fusedOps[n.Op()] || productOps[n.Op()] && isQDQ(v.Producer.GetOpType()))
	})
	return t
}

// isFragile reports whether n's result may be out of range until a later node scales it back.
func (a analysis) isFragile(n *onnx.Node, data []*onnx.Value) bool {
	guard := func(v *onnx.Value) bool { return a.fixed(v) && a.value(v).peak > 0 && a.value(v).peak < a.smallest }
	switch {
	case isSquare(n) || sumOps[n.Op()] || n.Op() == "Exp":
		return !every(data, a.fixed)
	case n.Op() == "Clip" && a.attributeOutOfRange(n):
		return true
	case (n.Op() == "Add" || n.Op() == "Max" || n.Op() == "Clip") && some(data, guard):
		return true
	case n.Op() == "Div":
		// Dividing by the fragile value is what ends the danger.
		x, y := n.Operand(0), n.Operand(1)
		return isFloat(x) && isFloat(y) && (a.fragile(x) && (a.fixed(y) || a.counted(y)) || a.fixed(x) && a.fragile(y))
	case n.Op() == "Log":
		return false
	}
	return (lightOps[n.Op()] || n.Op() == "ReduceMean") && some(data, a.fragile) &&
		every(data, func(v *onnx.Value) bool { return a.fragile(v) || a.fixed(v) || a.counted(v) })
}

func some[T any](list []T, test func(T) bool) bool { return slices.ContainsFunc(list, test) }

func every[T any](list []T, test func(T) bool) bool {
	return !slices.ContainsFunc(list, func(x T) bool { return !test(x) })
}
