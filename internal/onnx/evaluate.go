package onnx

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// Values are evaluated when they are asked for, and once. Those of more than MaxElements
// are limited one by one and all together, so that time stays in proportion to the graph.
const maxFolded, foldBudget = 1 << 18, 1 << 21

// number is an element of a tensor: an integer or a bool in Dim, or a float, whose Dim says only whether it is known.
type number struct {
	Dim
	float float64
}

func (x number) fixed() bool { return x.known && x.sum == nil }

func whole(d Dim) number { return number{Dim: d} }

func floating(f float64) number { return number{Fixed(0), f} }

// IsFloat reports whether t is a float of 16 bits or more.
func IsFloat(t tensor.DataType) bool {
	return t == tensor.TypeFloat32 || t == tensor.TypeFloat64 || t == tensor.TypeFloat16 || t == tensor.TypeBFloat16
}

// wholeRanges has the limits of each integer type, as far as int64 holds them.
var wholeRanges = map[tensor.DataType]interval{
	tensor.TypeBool: {0, 1}, tensor.TypeInt64: unbounded, tensor.TypeUint64: {0, math.MaxInt64},
	tensor.TypeInt8: {math.MinInt8, math.MaxInt8}, tensor.TypeUint8: {0, math.MaxUint8},
	tensor.TypeInt16: {math.MinInt16, math.MaxInt16}, tensor.TypeUint16: {0, math.MaxUint16},
	tensor.TypeInt32: {math.MinInt32, math.MaxInt32}, tensor.TypeUint32: {0, math.MaxUint32},
}

func isWhole(t tensor.DataType) bool { return wholeRanges[t] != interval{} }

// as rounds a float to a type. An integer that does not fit becomes unknown, but sizes are taken to fit int32.
func (x number) as(t tensor.DataType) number {
	switch t {
	case tensor.TypeInt64, tensor.TypeFloat64:
	case tensor.TypeFloat32:
		x.float = float64(float32(x.float))
	case tensor.TypeFloat16:
		x.float = float64(tensor.NewFloat16(float32(x.float)).Float32())
	case tensor.TypeBFloat16:
		x.float = float64(tensor.NewBFloat16(float32(x.float)).Float32())
	default:
		limits, b := wholeRanges[t], x.bounds(nil)
		if (b.low < limits.low || b.high > limits.high) && (t != tensor.TypeInt32 || x.sum == nil) {
			return number{}
		}
	}
	return x
}

// evaluatedOps are the operators that compute knows, besides arithmetics and comparisons.
var evaluatedOps = Ops(`Cast Clip ConstantOfShape Expand Flatten Gather Identity If Range ReduceMax ReduceMin ReduceProd ReduceSum
	Reshape Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where`)

// followsFromShapes reports whether some of v's elements might follow from constants and shapes.
func (v *Value) followsFromShapes() bool {
	n := v.Producer
	if v.Constant != nil || n == nil || !n.IsStandard() {
		return v.Constant != nil
	}
	evaluable := func(operand *Value) bool { return operand == nil || operand.evaluable }
	switch op := n.GetOpType(); op {
	case "Shape", "Size", "EyeLike":
		return true
	case "Concat":
		return slices.ContainsFunc(n.In, evaluable)
	case "CastLike":
		return evaluable(n.Operand(0))
	default:
		if slices.ContainsFunc(n.In, func(operand *Value) bool { return !evaluable(operand) }) {
			return false
		}
		_, computes := arithmetics[op]
		_, compares := comparisons[op]
		return computes || compares || evaluatedOps[op]
	}
}

// evaluate returns v's elements in row-major order, or nil if none is known. v may be nil.
func (v *Value) evaluate() []number {
	if v == nil || !v.evaluable || v.Dims == nil {
		return nil
	}
	if v.evaluated {
		return v.numbers
	}
	v.evaluated = true
	t, count := v.Type.Elem, v.Type.Shape.Len()
	if count < 0 || count > MaxElements && count > min(maxFolded, v.graph.budget) || !IsFloat(t) && !isWhole(t) {
		return nil
	}
	if count > MaxElements {
		v.graph.budget -= count
	}
	var numbers []number
	if v.Constant != nil {
		numbers = v.graph.read(v.Constant)
	} else {
		numbers = operands{v.Producer, slices.Index(v.Producer.Out, v)}.compute(v.Type.Shape)
	}
	if int64(len(numbers)) == count {
		v.numbers = numbers
	}
	return v.numbers
}

func (g *Graph) read(t *TensorProto) []number {
	data, err := g.Model.Tensor(t)
	if err != nil {
		return nil
	}
	if IsFloat(data.DataType()) {
		floats, _ := widen[float64](data)
		return each(floats, floating)
	}
	ints, _ := widen[int64](data)
	return each(ints, func(n int64) number { return whole(Fixed(n)) })
}

// floats returns the elements of a float tensor, or nil unless all are known. v may be nil.
func (v *Value) floats() []float64 {
	numbers := v.evaluate()
	if numbers == nil || !IsFloat(v.Type.Elem) || slices.ContainsFunc(numbers, func(x number) bool { return !x.known }) {
		return nil
	}
	return each(numbers, func(x number) float64 { return x.float })
}

// compute returns the elements of a result, which has a fixed shape.
func (o operands) compute(shape tensor.Shape) []number {
	switch o.Op() {
	case "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return o.Operand(0).evaluate()
	case "Shape":
		return each(o.shapeResult(), whole)
	case "Size":
		if o.rank(0) < 0 {
			return nil
		}
		return []number{whole(Product(o.dims(0)))}
	case "If":
		if branch := o.TakenBranch(); branch != nil {
			return at(branch.Outputs, o.result, nil).evaluate()
		}
		return nil
	case "ConstantOfShape":
		value := []number{floating(0)}
		if t := o.Attr("value").GetT(); t != nil {
			value = o.Graph.read(t)
		}
		return fill(shape, func([]int64) number { return at(value, 0, number{}) })
	case "EyeLike":
		return fill(shape, func(i []int64) number {
			if at(i, 1, 0)-at(i, 0, 0) == o.AttrInt("k", 0) {
				return o.constant(1)
			}
			return o.constant(0)
		})
	case "Range":
		return o.computeRange(shape)
	case "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum":
		return o.reduce(shape)
	}
	if pick := o.picker(); pick != nil {
		return fill(shape, pick)
	}
	return o.elementwise(shape)
}

// constant returns n in the type of the result.
func (o operands) constant(n int64) number {
	if IsFloat(o.Out[o.result].Type.Elem) {
		return floating(float64(n))
	}
	return whole(Fixed(n))
}

// fill makes a tensor's elements from their indices, which f may change.
func fill(shape tensor.Shape, f func(index []int64) number) []number {
	numbers, index := make([]number, shape.Len()), make([]int64, len(shape))
	for i := range numbers {
		rest := int64(i)
		for axis, size := range slices.Backward(shape) {
			index[axis], rest = rest%size, rest/size
		}
		numbers[i] = f(index)
	}
	return numbers
}

// element returns v's element at an index, whose last axes are v's and which is broadcast. Outside v it is unknown.
func (v *Value) element(index []int64) number {
	numbers := v.evaluate()
	if numbers == nil || len(index) < v.Rank() {
		return number{}
	}
	var offset int64
	for axis, i := range index[len(index)-v.Rank():] {
		size := v.Type.Shape[axis]
		if size == 1 {
			continue
		}
		if i < 0 || i >= size {
			return number{}
		}
		offset = offset*size + i
	}
	return numbers[offset]
}

// picker returns the function that finds each element of an operator that only moves them, or nil.
func (o operands) picker() func(index []int64) number {
	x, rank := o.Operand(0), o.rank(0)
	unknown := func([]int64) number { return number{} }
	if o.Op() != "Concat" && x.evaluate() == nil {
		return nil
	}
	switch o.Op() {
	case "Expand":
		return x.element
	case "Concat":
		axis, ends := o.axis(1, o.Out[o.result].Rank()), []int64{0}
		for i := range o.In {
			size, fixed := o.dim(i, axis).Int()
			if !fixed || axis < 0 {
				return unknown
			}
			ends = append(ends, ends[i]+size)
		}
		return func(index []int64) number {
			next, _ := slices.BinarySearch(ends, index[axis]+1)
			index[axis] -= ends[next-1]
			return o.Operand(next - 1).element(index)
		}
	case "Gather":
		axis, indices := o.axis(0, rank), o.Operand(1)
		if axis < 0 || o.Out[o.result].Rank() != rank+indices.Rank()-1 || indices.Rank() < 0 {
			return unknown
		}
		return func(index []int64) number {
			end := axis + indices.Rank()
			i, fixed := indices.element(index[axis:end]).position(x.Dims[axis]).Int()
			if !fixed || i < 0 || i >= x.Dims[axis].n {
				return number{}
			}
			return x.element(slices.Concat(index[:axis], []int64{i}, index[end:]))
		}
	}
	if o.Out[o.result].Rank() != rank {
		return nil
	}
	switch o.Op() {
	case "Transpose":
		perm, source := o.permutation(), make([]int64, rank)
		return func(index []int64) number {
			for axis, from := range perm {
				source[from] = index[axis]
			}
			return x.element(source)
		}
	case "Tile":
		return func(index []int64) number {
			for axis, size := range x.Type.Shape {
				index[axis] %= max(size, 1)
			}
			return x.element(index)
		}
	case "Slice", "Split":
		cuts := o.cuts()
		if o.Op() == "Split" {
			cuts = o.splitCuts()
		}
		if len(cuts) != rank || slices.ContainsFunc(cuts, func(c cut) bool { return !whole(c.first).fixed() || !whole(c.step).fixed() }) {
			return unknown
		}
		return func(index []int64) number {
			for axis, c := range cuts {
				index[axis] = c.first.n + index[axis]*c.step.n
			}
			return x.element(index)
		}
	case "Trilu":
		k, fixed := o.scalar(1).Int()
		if o.Operand(1) != nil && !fixed || rank < 2 {
			return unknown
		}
		return func(index []int64) number {
			if d, upper := index[rank-1]-index[rank-2], o.AttrInt("upper", 1) != 0; upper && d < k || !upper && d > k {
				return o.constant(0)
			}
			return x.element(index)
		}
	}
	return nil
}

// splitCuts describes an output of a Split node as a slice.
func (o operands) splitCuts() []cut {
	cuts, axis := each(o.dims(0), func(size Dim) cut { return cut{Fixed(0), Fixed(1), size} }), o.axis(0, o.rank(0))
	if axis < 0 {
		return nil
	}
	for i := range o.result {
		cuts[axis].first = cuts[axis].first.Add(o.splitSize(o.dim(0, axis), i))
	}
	return cuts
}

func (o operands) computeRange(shape tensor.Shape) []number {
	t, start, step := o.OperandType(0).Elem, at(o.Operand(0).evaluate(), 0, number{}), at(o.Operand(2).evaluate(), 0, number{})
	sum := start
	return fill(shape, func(index []int64) number {
		if !IsFloat(t) {
			return whole(start.Add(step.Mul(Fixed(at(index, 0, 0)))))
		}
		// Runtimes add the step up or multiply it, so an element is known only where that makes no difference.
		added := sum
		sum = floating(sum.float + step.float).as(t)
		if !start.known || !step.known || added.float != start.float+float64(at(index, 0, 0))*step.float {
			return number{}
		}
		return added
	})
}
