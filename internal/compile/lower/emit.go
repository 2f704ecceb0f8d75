package lower

import (
	"cmp"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// emitter collects the nodes that replace one node. Its methods take and return
// the names of values, so that a rewrite reads like its formula:
//
//	e, x := n.emit(), n.input(0)
//	return e.finish(e.mul(x, e.op("Sigmoid", x)))
//
// It spells operators as the model's opset does. What it emits is lowered in turn.
type emitter struct {
	n     node
	nodes []*onnx.NodeProto
}

// emit starts the replacement of n.
func (n node) emit() *emitter { return &emitter{n: n} }

// fresh returns an unused name that shows which node it came from.
func (e *emitter) fresh(suffix string) string {
	return e.n.freshNames().Fresh(cmp.Or(e.n.GetName(), at(e.n.Output, 0, "")) + "/" + suffix)
}

func (n node) freshNames() *onnx.Names {
	if n.names == nil {
		n.names = n.Graph.Model.Names()
	}
	return n.names
}

// attributed is an emitter with the attributes for one node.
type attributed struct {
	e     *emitter
	attrs []*onnx.AttributeProto
}

// with gives attributes to a node: e.with(axis(-1)).op("Softmax", x). Nil ones are skipped.
func (e *emitter) with(attrs ...*onnx.AttributeProto) attributed {
	return attributed{e, slices.DeleteFunc(slices.Clone(attrs), func(a *onnx.AttributeProto) bool { return a == nil })}
}

func axis(a int64) *onnx.AttributeProto { return onnx.IntAttr("axis", a) }

// outputs emits a node with that many outputs. An empty name leaves an input out.
func (a attributed) outputs(count int, op string, inputs ...string) []string {
	for len(inputs) > 0 && inputs[len(inputs)-1] == "" {
		inputs = inputs[:len(inputs)-1]
	}
	name, outputs := a.e.fresh(op), make([]string, count)
	for i := range outputs {
		outputs[i] = a.e.n.names.Fresh(name + "_output")
	}
	a.e.nodes = append(a.e.nodes, onnx.NewNode(op, name, slices.Clone(inputs), slices.Clone(outputs), slices.Clone(a.attrs)...))
	return outputs
}

func (a attributed) op(op string, inputs ...string) string { return a.outputs(1, op, inputs...)[0] }

// op emits a node with one output and no attributes.
func (e *emitter) op(op string, inputs ...string) string { return e.with().op(op, inputs...) }

// finish returns the replacement, in which the results are the node's outputs, in order.
// Nodes that no output needs are left out. An output that nothing reads may have the result "".
func (e *emitter) finish(results ...string) []*onnx.NodeProto {
	made, renamed, needed := map[string]bool{}, map[string]string{}, map[string]bool{}
	for _, n := range e.nodes {
		for _, name := range n.Output {
			made[name] = true
		}
		for _, name := range n.OuterValues() {
			made[name] = false // a body would not follow a new name
		}
	}
	for i, result := range results {
		output := at(e.n.Output, i, "")
		if output == "" || result == "" {
			continue
		}
		if !made[result] || renamed[result] != "" {
			result = e.op("Identity", result)
		}
		renamed[result], needed[result] = output, true
	}
	live := onnx.LiveNodes(e.nodes, needed)
	for _, n := range live {
		for _, names := range [][]string{n.Input, n.Output} {
			for i, name := range names {
				names[i] = cmp.Or(renamed[name], name)
			}
		}
	}
	return live
}

// combine applies an operator to two values, or returns the second if the first is "".
func (e *emitter) combine(op, a, b string) string {
	if a == "" {
		return b
	}
	return e.op(op, a, b)
}

// mark gives the node that was emitted last a doc string, by which a later round or stage knows it.
func (e *emitter) mark(doc string) { e.nodes[len(e.nodes)-1].DocString = &doc }

// checkedMark is the doc string of a node whose rewrite has made sure that TensorRT computes it exactly, or that the run says otherwise.
const checkedMark = "puretrt: checked"

// checked emits an operator with the node's attributes and [checkedMark], so that the rewrite does not take it up again.
func (e *emitter) checked(op string, inputs ...string) string {
	y := e.with(e.n.Attribute...).op(op, inputs...)
	e.mark(checkedMark)
	return y
}

// tensor emits a constant.
func (e *emitter) tensor(t tensor.Tensor) string {
	return e.with(onnx.TensorAttr("value", onnx.NewTensor("", t))).op("Constant")
}

// ints emits a vector of int64, such as axes or a shape.
func (e *emitter) ints(v ...int64) string { return e.tensor(tensor.Of(v, int64(len(v)))) }

// int emits a scalar of int64.
func (e *emitter) int(v int64) string { return e.tensor(tensor.Of([]int64{v})) }

// numbers emits a constant of a type and shape. Values that the type cannot hold are left to a Cast.
func (e *emitter) numbers(dt tensor.DataType, v []float64, shape ...int64) string {
	wide := tensor.Of(v, shape...)
	if dt.Bits() > 0 {
		if t := tensor.Zeros(dt, shape...); tensor.Convert(t, wide) == nil {
			return e.tensor(t)
		}
	}
	return e.cast(e.tensor(wide), dt)
}

// scalar emits a scalar of a type.
func (e *emitter) scalar(dt tensor.DataType, v float64) string { return e.numbers(dt, []float64{v}) }

// number emits a scalar of the type of the node's first operand, which must be known.
func (e *emitter) number(v float64) string { return e.scalar(e.n.dataType(0), v) }

// float32 emits a scalar of float32.
func (e *emitter) float32(v float64) string { return e.scalar(tensor.TypeFloat32, v) }

func (e *emitter) add(a, b string) string { return e.op("Add", a, b) }
func (e *emitter) sub(a, b string) string { return e.op("Sub", a, b) }
func (e *emitter) mul(a, b string) string { return e.op("Mul", a, b) }
func (e *emitter) div(a, b string) string { return e.op("Div", a, b) }

func (e *emitter) where(condition, then, otherwise string) string {
	return e.op("Where", condition, then, otherwise)
}

func (e *emitter) cast(x string, to tensor.DataType) string {
	return e.with(onnx.IntAttr("to", int64(to))).op("Cast", x)
}

// convert casts x, unless the two types are the same.
func (e *emitter) convert(x string, from, to tensor.DataType) string {
	if from == to {
		return x
	}
	return e.cast(x, to)
}

func (e *emitter) concat(along int64, parts ...string) string {
	return e.with(axis(along)).op("Concat", parts...)
}

func (e *emitter) gather(x, indices string, along int64) string {
	return e.with(axis(along)).op("Gather", x, indices)
}

func (e *emitter) transpose(x string, perm ...int64) string {
	return e.with(onnx.IntsAttr("perm", perm...)).op("Transpose", x)
}

// reshape takes a constant shape, in which 0 keeps a size and -1 takes the rest.
func (e *emitter) reshape(x string, shape ...int64) string {
	return e.op("Reshape", x, e.ints(shape...))
}

// layAlong reshapes a vector so that it broadcasts along one axis of a tensor of that rank.
func (e *emitter) layAlong(x string, axis int64, rank int) string {
	return e.reshape(x, append([]int64{-1}, slices.Repeat([]int64{1}, rank-1-int(axis))...)...)
}

// dims emits the sizes of some of x's axes, as a vector. The axes must not be negative.
func (e *emitter) dims(x string, axes ...int64) string {
	return e.gather(e.op("Shape", x), e.ints(axes...), 0)
}

// dim emits the size of one of x's axes, as a scalar. The axis must not be negative.
func (e *emitter) dim(x string, axis int64) string { return e.gather(e.op("Shape", x), e.int(axis), 0) }

// iota emits the int64 vector from 0 up to a scalar.
func (e *emitter) iota(count string) string { return e.op("Range", e.int(0), count, e.int(1)) }

// slice emits x[start:end] along one axis.
func (e *emitter) slice(x string, along, start, end int64) string {
	if e.n.opset() < 10 {
		return e.with(onnx.IntsAttr("starts", start), onnx.IntsAttr("ends", end), onnx.IntsAttr("axes", along)).op("Slice", x)
	}
	return e.op("Slice", x, e.ints(start), e.ints(end), e.ints(along))
}

// split cuts x into parts of the given sizes.
func (e *emitter) split(x string, along int64, sizes ...int64) []string {
	if e.n.opset() < 13 {
		return e.with(axis(along), onnx.IntsAttr("split", sizes...)).outputs(len(sizes), "Split", x)
	}
	return e.with(axis(along)).outputs(len(sizes), "Split", x, e.ints(sizes...))
}

func (e *emitter) squeeze(x string, axes ...int64) string { return e.overAxes("Squeeze", 13, x, axes) }

func (e *emitter) unsqueeze(x string, axes ...int64) string {
	return e.overAxes("Unsqueeze", 13, x, axes)
}

// reduce emits a reduction, such as "ReduceMax", that keeps its axes with size 1. No axes mean all.
func (e *emitter) reduce(op, x string, axes ...int64) string {
	return e.overAxes(op, axesInputSince(op), x, axes)
}

// reduceAway emits a reduction that drops its axes.
func (e *emitter) reduceAway(op, x string, axes ...int64) string {
	return e.overAxes(op, axesInputSince(op), x, axes, onnx.IntAttr("keepdims", 0))
}

// axesInputSince returns the opset from which a reduction takes its axes as an input.
func axesInputSince(op string) int64 {
	if op == "ReduceSum" {
		return 13
	}
	return 18
}

// overAxes emits an operator whose axes are an attribute before an opset, and an input from then on.
func (e *emitter) overAxes(op string, since int64, x string, axes []int64, attrs ...*onnx.AttributeProto) string {
	switch {
	case len(axes) == 0:
		return e.with(attrs...).op(op, x)
	case e.n.opset() < since:
		return e.with(append(attrs, onnx.IntsAttr("axes", axes...))...).op(op, x)
	}
	return e.with(attrs...).op(op, x, e.ints(axes...))
}

// requireFloat32 keeps the nodes that were emitted from the given one on out of 16 bits,
// whatever precision is asked for. A node that has another mark keeps that.
func (e *emitter) requireFloat32(from int) {
	for _, n := range e.nodes[from:] {
		if n.GetDocString() == "" {
			n.RequireFloat32()
		}
	}
}
