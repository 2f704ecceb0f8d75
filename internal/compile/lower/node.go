package lower

import (
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// pass is what the rewrites and rules share during one walk over a model.
type pass struct {
	target Target
	// rounded holds the float64 values that float32 may not hold exactly.
	rounded map[*onnx.Value]bool
	// wide caches leastWide, since a constant can have many users.
	wide map[*onnx.TensorProto]int64
	// names is made by the first rewrite that needs a fresh name.
	names *onnx.Names
	// laterRound says that an earlier pass has changed the model.
	laterRound bool
	// beforeIntegers names the results that are quantized or cast to integers. All rounds share it, since a lowered quantizer looks like any arithmetic.
	beforeIntegers map[string]bool
	// overflowed is what [bounds.overflowed] found before the first round.
	overflowed map[string]bool
	// folded holds the values that this pass has turned into constants.
	folded map[*onnx.Value]bool
	// specials caches specialsOf, signs signOf, reached reaches, and constants ofConstant.
	constants map[*onnx.Value]bound
	specials  map[*onnx.Value]specials
	signs     map[*onnx.Value]sign
	reached   map[departure]bool
	// facts is what [node.survey] found.
	facts *survey
	carried
}

func newPass(t Target) *pass {
	return &pass{
		target: t, folded: map[*onnx.Value]bool{}, rounded: map[*onnx.Value]bool{}, specials: map[*onnx.Value]specials{},
		wide: map[*onnx.TensorProto]int64{}, reached: map[departure]bool{}, signs: map[*onnx.Value]sign{}, beforeIntegers: map[string]bool{},
		constants: map[*onnx.Value]bound{}, carried: newCarried(),
	}
}

// node is what a rewrite or a rule is given. Its methods take operands by position.
type node struct {
	*onnx.Node
	*pass
}

func (n node) opset() int64 { return n.Graph.Opset() }

func (n node) given(i int) bool { return n.Operand(i) != nil }

// input returns the name of operand i, or "" if it is left out.
func (n node) input(i int) string { return at(n.Input, i, "") }

// rank returns the number of axes of operand i, or -1 if that is unknown.
func (n node) rank(i int) int { return n.Operand(i).Rank() }

// dim returns the inferred length of an axis of operand i, or -1. A negative axis counts from the end.
func (n node) dim(i int, axis int64) int64 {
	shape := n.OperandType(i).Shape
	if axis < 0 {
		axis += int64(len(shape))
	}
	return at(shape, int(axis), -1)
}

// axisOf counts an axis of operand i from the start, and reports whether the operand is known to have it.
func (n node) axisOf(i int, axis int64) (int64, bool) {
	rank := int64(n.rank(i))
	if axis < 0 {
		axis += rank
	}
	return axis, axis >= 0 && axis < rank
}

// isFloat reports whether operand i has a floating-point type that TensorRT is to compute with.
func (n node) isFloat(i int) bool {
	dt := n.dataType(i)
	return dt == tensor.TypeFloat32 || dt == tensor.TypeFloat16 || dt == tensor.TypeBFloat16 || dt == tensor.TypeFloat64 && n.target.Float64AsFloat32
}

// hasOnly reports whether the node has no attributes but these. A later opset may add one that changes its meaning.
func (n node) hasOnly(attributes ...string) bool {
	return !slices.ContainsFunc(n.Attribute, func(a *onnx.AttributeProto) bool { return !slices.Contains(attributes, a.GetName()) })
}

// used reports whether anything reads output i.
func (n node) used(i int) bool {
	v := n.Result(i)
	return v != nil && (v.IsOutput || len(v.Users) > 0)
}

// marked reports whether a rewrite has left its mark on the node. Exporters write doc strings too.
func (n node) marked() bool { return strings.HasPrefix(n.GetDocString(), "puretrt: ") }

func (n node) has(attribute string) bool { return n.Attr(attribute) != nil }

func (n node) dataType(i int) tensor.DataType { return n.OperandType(i).DataType() }

// fed reports whether operand i is an input of the model.
func (n node) fed(i int) bool {
	v := n.Operand(i).Through("Identity")
	return v != nil && v.IsInput
}

// constant returns the elements of operand i, and whether it is a constant.
func (n node) constant(i int) ([]float64, bool) { return n.numbers(n.Operand(i).Through("Identity")) }

// source returns the tensor of which operand i is a cast, rearranged or repeated copy, or else the operand.
func (n node) source(i int) *onnx.Value {
	return n.Operand(i).Through("Identity", "Cast", "Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
}

// holds reports whether operand i is a constant, or a rearranged one, with such an element.
func (n node) holds(i int, such func(float64) bool) bool {
	all, _ := n.numbers(n.source(i))
	return slices.ContainsFunc(all, such)
}

// declaresScales reports whether the file itself gives a quantizer several scales.
func (n node) declaresScales() bool { return n.given(1) && at(n.In[1].Declared.Shape, 0, -1) > 1 }

// producer returns the node that makes v, which is of use only if [onnx.Value.From] names one. v may be nil.
func (n node) producer(v *onnx.Value) node {
	if v == nil {
		return node{pass: n.pass}
	}
	return node{v.Producer, n.pass}
}

// usesExtraOutputs reports whether anything reads an output after the first.
func (n node) usesExtraOutputs() bool {
	return len(n.Out) > 1 && slices.ContainsFunc(n.Out[1:], func(v *onnx.Value) bool { return v != nil && (v.IsOutput || len(v.Users) > 0) })
}

// become returns one node of another operator, with n's name and outputs.
func (n node) become(op string, inputs ...string) []*onnx.NodeProto {
	return []*onnx.NodeProto{onnx.NewNode(op, n.GetName(), inputs, slices.Clone(n.Output))}
}

// elements returns a tensor that holds each of v's elements, if v is a constant or is filled with one. v may be nil.
func elements(v *onnx.Value) *onnx.TensorProto {
	switch {
	case v == nil:
		return nil
	case v.From() == "ConstantOfShape":
		return v.Producer.Attr("value").GetT()
	}
	return v.Constant
}

// dataOf returns v's elements, or else the one that fills it. The parser reports a tensor that cannot be read.
func dataOf(m *onnx.Model, v *onnx.Value) (tensor.Tensor, bool) {
	data, known := v.Folded()
	if t := elements(v); !known && t != nil {
		filler, err := m.Tensor(t)
		return filler, err == nil
	}
	return data, known
}

// numbers returns v's elements, and whether they are known.
func (n node) numbers(v *onnx.Value) ([]float64, bool) {
	data, known := dataOf(n.Graph.Model, v)
	if !known {
		return nil, false
	}
	if data.DataType() == tensor.TypeBool {
		data = tensor.FromBytes(tensor.TypeUint8, data.Bytes(), data.Shape()...)
	}
	wide := tensor.Zeros(tensor.TypeFloat64, data.Shape()...)
	if tensor.Convert(wide, data) != nil {
		return nil, false
	}
	all, err := tensor.Data[float64](wide)
	return all, err == nil
}

func at[T any](list []T, i int, otherwise T) T {
	if i < 0 || i >= len(list) {
		return otherwise
	}
	return list[i]
}
