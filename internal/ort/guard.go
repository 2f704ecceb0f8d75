package ort

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// guard adds nodes to a model wherever ONNX Runtime would otherwise crash, hang or
// give a wrong result. The model's own values keep their names.
func (l *library) guard(ctx context.Context, model *onnx.Model, onGPU bool) error {
	names := model.Names()
	// A guard depends on types, which may differ from one call of a function to the next.
	if _, err := model.InlineFunctions(names); err != nil {
		return err
	}
	// Some operators, such as DFT, count their inputs and then read one that is left out. A Loop must list its first two.
	for n := range model.GetGraph().AllNodes() {
		if n.IsStandard() && n.Op() != "Loop" {
			n.TrimInputs()
		}
		if dilations := n.AttrInts("dilations"); n.Op() == "Col2Im" && len(dilations) != 2 && slices.ContainsFunc(dilations, func(d int64) bool { return d > 1 }) {
			return fmt.Errorf("%s needs TensorRT: ONNX Runtime gets its dilations wrong, unless there are two", n.Describe())
		}
	}
	guardSlices(model, names)
	g := model.IndexTypes()
	if err := l.completeTypes(ctx, g); err != nil {
		return err
	}
	(&emitter{names: names, onGPU: onGPU}).guardGraph(g)
	return nil
}

// completeTypes asks ONNX Runtime for the types that follow from operators of other domains, if a guard needs any.
func (l *library) completeTypes(ctx context.Context, g *onnx.Graph) error {
	if !slices.ContainsFunc(g.AllNodes(), func(n *onnx.Node) bool { return isDivision(n) && divisionType(n) == tensor.TypeUndefined }) {
		return nil
	}
	var unknown []string
	for _, n := range g.Nodes {
		for _, v := range n.Out {
			if v != nil && !v.Type.Known() {
				unknown = append(unknown, v.Name)
			}
		}
	}
	var infos map[string]tensor.Info
	if unknown != nil {
		var err error
		infos, err = l.describeOutputs(ctx, newProbe(g.Model, unknown), optimizeNone)
		if err != nil {
			return err
		}
	}
	g.Infer(func(v *onnx.Value) onnx.Type {
		switch {
		case v.Producer.Graph == g:
			return onnx.TensorType(infos[v.Name])
		case v.Type.Known() || len(v.Producer.Bodies) > 0:
			return v.Type
		}
		return l.nestedType(ctx, v)
	})
	return ctx.Err()
}

// nestedType asks ONNX Runtime for the type of a value of a nested graph. Such a value cannot be
// made an output of the model, so its node is loaded alone. The type stays unknown if that fails.
func (l *library) nestedType(ctx context.Context, v *onnx.Value) onnx.Type {
	n := v.Producer
	graph := &onnx.GraphProto{Name: new("probe"), Node: []*onnx.NodeProto{n.NodeProto}}
	for i, in := range n.In {
		if in != nil && slices.Index(n.In, in) == i {
			graph.Input = append(graph.Input, onnx.NewValueInfo(tensor.Info{Name: in.Name, DataType: in.Type.DataType()}))
		}
	}
	whole := n.Graph.Model
	alone := whole.With(&onnx.ModelProto{IrVersion: whole.IrVersion, OpsetImport: whole.OpsetImport, Graph: graph})
	infos, _ := l.describeOutputs(ctx, newProbe(alone, []string{v.Name}), optimizeNone)
	return onnx.TensorType(infos[v.Name])
}

// emitter collects the nodes of a graph while guards are added to it.
type emitter struct {
	names *onnx.Names
	nodes []*onnx.NodeProto
	onGPU bool
}

func (e *emitter) add(op string, inputs []string, attrs ...*onnx.AttributeProto) string {
	output := e.names.Fresh("puretrt_guard")
	e.nodes = append(e.nodes, e.names.NewNode(op, inputs, output, attrs...))
	return output
}

func (e *emitter) op(op string, inputs ...string) string { return e.add(op, inputs) }

func (e *emitter) constant(value tensor.Tensor) string {
	return e.add("Constant", nil, onnx.TensorAttr("value", onnx.NewTensor("", value)))
}

func (e *emitter) cast(x string, to tensor.DataType) string {
	return e.add("Cast", []string{x}, onnx.IntAttr("to", int64(to)))
}

func (e *emitter) guardGraph(g *onnx.Graph) {
	for _, n := range g.Nodes {
		for _, body := range n.Bodies {
			inner := &emitter{names: e.names, onGPU: e.onGPU}
			// ONNX Runtime checks for cancellation only before a node, so each iteration needs one that it cannot fold away.
			if n.Op() == "Loop" && len(body.Inputs) >= 2 {
				inner.op("Not", body.Inputs[1].Name)
			}
			inner.guardGraph(body)
		}
		e.guardDivision(n)
		e.guardReduction(n)
		e.guardProduct(n)
		e.nodes = append(e.nodes, n.NodeProto)
	}
	g.Proto.Node = e.nodes
}

// guardSlices keeps ONNX's shape inference from aborting the process, as it does at a Slice of an axis whose
// size it takes to be negative. Such a size comes of a window or a crop that is larger than its input, which
// is valid in a branch that is not taken. The guard reshapes the data to the absolute values of its own shape.
func guardSlices(model *onnx.Model, names *onnx.Names) {
	isSlice := func(n *onnx.Node) bool { return n.Op() == "Slice" && len(n.Input) > 0 }
	if !slices.ContainsFunc(model.IndexTypes().AllNodes(), isSlice) {
		return
	}
	g := model.Index()
	doubtful := map[*onnx.Value]bool{}
	for _, n := range g.AllNodes() {
		inherits := slices.ContainsFunc(n.In, func(v *onnx.Value) bool { return doubtful[v] })
		for _, v := range n.Out {
			if v != nil && (v.Rank() < 0 || v.Type.Shape.Len() < 0) {
				doubtful[v] = inherits || mayShrink(n, v)
			}
		}
		if isSlice(n) && (g.HasNegativeSize() || doubtful[n.In[0]]) {
			e := &emitter{names: names}
			n.Input[0] = e.op("Reshape", n.Input[0], e.op("Abs", e.op("Shape", n.Input[0])))
			graph := n.Graph.Proto
			graph.Node = slices.Insert(graph.Node, slices.Index(graph.Node, n.NodeProto), e.nodes...)
		}
	}
}

var shrinkers = onnx.Ops("AveragePool Col2Im Conv ConvInteger ConvTranspose DeformConv LpPool MaxPool MaxUnpool Pad QLinearConv STFT Split")

// mayShrink reports whether a node subtracts from a size that we do not know. ONNX Runtime
// may know it, since it believes the file's sizes, and has rules for operators of its own.
func mayShrink(n *onnx.Node, result *onnx.Value) bool {
	if n.IsStandard() && !shrinkers[n.Op()] && len(n.Bodies) == 0 {
		return false
	}
	for axis, size := range result.Dims {
		if _, fixed := size.Int(); !fixed && !size.Equal(n.Operand(0).Dim(axis)) {
			return true
		}
	}
	return result.Rank() < 0
}

func isDivision(n *onnx.Node) bool { return (n.Op() == "Div" || n.Op() == "Mod") && len(n.In) == 2 }

func divisionType(n *onnx.Node) tensor.DataType {
	return cmp.Or(n.OperandType(0).DataType(), n.OperandType(1).DataType())
}

func isInteger(t tensor.DataType) bool {
	return slices.Contains([]tensor.DataType{
		tensor.TypeInt8, tensor.TypeInt16, tensor.TypeInt32, tensor.TypeInt64, tensor.TypeUint8, tensor.TypeUint16, tensor.TypeUint32, tensor.TypeUint64,
	}, t)
}

// guardDivision keeps an integer Div or Mod from raising SIGFPE, which would end the process.
// On x86, MinInt / -1 does so in every release of ONNX Runtime, and a zero divisor in the older ones.
//
// Where MinInt meets -1, the guard adds 2 to the divisor: MinInt / 1 is the wrapped quotient, and
// MinInt % 1 the right remainder. Where the divisor is 0 it indexes out of bounds, which fails the
// run with the name of the Gather node. It works in int64, for which every opset has the operators.
func (e *emitter) guardDivision(n *onnx.Node) {
	t := divisionType(n)
	if !isDivision(n) || !isInteger(t) || isSafeDivisor(n.Graph, n.In[1]) {
		return
	}
	number := func(value int64) string { return e.constant(tensor.Of([]int64{value})) }
	divisor := e.cast(n.Input[1], tensor.TypeInt64)
	isZero := e.op("Equal", divisor, number(0))
	index := e.op("Mul", e.cast(isZero, tensor.TypeInt64), number(2))
	// Narrower types are divided as C ints, which cannot overflow.
	if t == tensor.TypeInt32 || t == tensor.TypeInt64 {
		isMin := e.op("Equal", e.cast(n.Input[0], tensor.TypeInt64), number(math.MinInt64>>(64-t.Bits())))
		overflows := e.op("And", isMin, e.op("Equal", divisor, number(-1)))
		index = e.op("Add", index, e.cast(overflows, tensor.TypeInt64))
	}
	correction := e.op("Gather", e.constant(tensor.Of([]int64{0, 2}, 2)), index)
	nameFailure := func() {
		e.nodes[len(e.nodes)-1].Name = new(e.names.Fresh("integer division by zero in " + n.Describe()))
	}
	nameFailure()
	// The CUDA provider's Gather gives 0 there. Its Reshape does fail, when one element is to become more.
	if e.onGPU {
		count := e.add("ReduceSum", []string{e.cast(isZero, tensor.TypeFloat32)}, onnx.IntAttr("keepdims", 0))
		size := e.op("Add", e.cast(count, tensor.TypeInt64), e.constant(tensor.Of([]int64{1}, 1)))
		zeros := e.op("Reshape", e.constant(tensor.Of([]int64{0}, 1)), size)
		nameFailure()
		correction = e.op("Add", correction, e.op("Gather", zeros, number(0)))
	}
	n.Input[1] = e.cast(e.op("Add", divisor, correction), t)
}

// isSafeDivisor reports whether v is a constant with no 0 and no -1, which no caller can replace.
func isSafeDivisor(g *onnx.Graph, v *onnx.Value) bool {
	if v.Data() == nil {
		return false
	}
	for ; g != nil; g = g.Parent {
		if slices.Contains(g.Inputs, v.Through("Identity")) {
			return false
		}
	}
	value, err := v.Data().Tensor()
	if err != nil || !isInteger(value.DataType()) {
		return false
	}
	for element := range slices.Chunk(value.Bytes(), value.DataType().Bits()/8) {
		if len(bytes.Trim(element, "\x00")) == 0 || len(bytes.Trim(element, "\xff")) == 0 {
			return false
		}
	}
	return true
}

// ofOneElement gives, for a reduction, the operator that it amounts to over no axes.
var ofOneElement = map[string]string{"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log", "ReduceSumSquare": "Mul"}

// guardReduction spells out a reduction over no axes, for which the CUDA provider only copies the data.
func (e *emitter) guardReduction(n *onnx.Node) {
	op := ofOneElement[n.Op()]
	if !e.onGPU || op == "" || len(n.Input) == 0 || n.AttrInt("noop_with_empty_axes", 0) == 0 {
		return
	}
	if axes := n.Operand(1); axes != nil && !isEmpty(axes) {
		return
	}
	n.OpType, n.Attribute, n.Input = &op, nil, n.Input[:1]
	if op == "Mul" {
		n.Input = []string{n.Input[0], n.Input[0]}
	}
}

func isEmpty(v *onnx.Value) bool { return v.Data() != nil && v.Data().Info().Shape.Len() == 0 }

// factors gives, for each operator, the input that may be the second factor of an integer product,
// and that of its zero point. ONNX Runtime fuses DequantizeLinear with the MatMul or Conv that follows.
var factors = map[string]struct{ data, zero int }{
	"MatMulInteger": {1, 3}, "ConvInteger": {1, 3}, "QLinearMatMul": {3, 5}, "QLinearConv": {3, 5}, "DequantizeLinear": {0, 2},
}

// firstZero is the input number of the first factor's zero point, in all of them.
const firstZero = 2

// guardProduct shifts an int8 factor and its zero point into uint8, because uint8 × int8 saturates on
// an x86 CPU that lacks VNNI.
func (e *emitter) guardProduct(n *onnx.Node) {
	f, ok := factors[n.Op()]
	if !ok || n.OperandType(f.data).DataType() != tensor.TypeInt8 {
		return
	}
	dequantizes := n.Op() == "DequantizeLinear"
	if !dequantizes && n.OperandType(0).DataType() != tensor.TypeUint8 {
		return
	}
	// Release 1.21 crashes when it shifts a weight that has no zero point, and when only the second factor has one.
	for len(n.Input) <= f.zero {
		n.Input = append(n.Input, "")
	}
	if dequantizes && n.Input[f.zero] == "" { // Its zero point has the shape of its scale.
		value := onnx.TensorAttr("value", onnx.NewTensor("", tensor.Zeros(tensor.TypeInt8, 1)))
		n.Input[f.zero] = e.add("ConstantOfShape", []string{e.op("Shape", n.Input[1])}, value)
	}
	if n.Input[f.zero] == "" {
		n.Input[f.zero] = e.constant(tensor.Zeros(tensor.TypeInt8))
	}
	if n.Input[firstZero] == "" {
		n.Input[firstZero] = e.constant(tensor.Zeros(tensor.TypeUint8))
	}
	if shiftsByItself(n, n.In[f.data], n.Operand(f.zero)) {
		return
	}
	for _, i := range []int{f.data, f.zero} {
		wide := e.op("Add", e.cast(n.Input[i], tensor.TypeInt32), e.constant(tensor.Of([]int32{128})))
		n.Input[i] = e.cast(wide, tensor.TypeUint8)
	}
}

// shiftsByItself reports whether ONNX Runtime turns n's int8 factor into uint8. It does so for the main graph's
// weights, given session.x64quantprecision, and for a lone pair of QuantizeLinear and DequantizeLinear.
// It fails to load a model in which it would shift one tensor twice, and it repeats a DequantizeLinear for each user.
func shiftsByItself(n *onnx.Node, factor, zero *onnx.Value) bool {
	if factor.Constant != nil {
		shared := func(v *onnx.Value) bool { return v != nil && (len(v.Users) > 1 || v.IsOutput && len(v.Users) > 0) }
		if shared(factor) || shared(zero) || n.Op() == "DequantizeLinear" && shared(n.Result(0)) {
			return false
		}
		return n.Graph.Parent == nil && !slices.Contains(n.Graph.Inputs, factor) && n.Op() != "ConvInteger"
	}
	return n.Op() == "DequantizeLinear" && factor.From() == "QuantizeLinear" && factor.Producer.Graph == n.Graph &&
		len(factor.Users) == 1 && !factor.IsOutput && n.Result(0) != nil && len(n.Result(0).Users) == 1
}
