package onnx

import (
	"slices"
	"strings"
)

// operands is what a rule is given: a node, and the number of the output in question.
// Its answers are unknown, and never a panic, where the node is malformed.
type operands struct {
	*Node
	result int
}

func (o operands) dims(i int) []Dim { return valueDims(o.Operand(i)) }

func (o operands) rank(i int) int { return o.Operand(i).Rank() }

func (o operands) dim(i, axis int) Dim { return o.Operand(i).Dim(axis) }

func (o operands) attr(name string, otherwise int64) Dim { return Fixed(o.AttrInt(name, otherwise)) }

func (o operands) flag(name string) bool { return o.AttrInt(name, 0) != 0 }

// scalar returns the one element of an integer operand.
func (o operands) scalar(i int) Dim {
	if elements := o.Operand(i).Elements(); len(elements) == 1 {
		return elements[0]
	}
	return Dim{}
}

// list returns integers that are an attribute or, in later opsets, operand i. It is nil if their count is unknown.
func (o operands) list(name string, i int) []Dim {
	if a := o.Attr(name); a != nil {
		return each(a.GetInts(), Fixed)
	}
	return o.Operand(i).Elements()
}

func (o operands) has(name string, i int) bool { return o.Attr(name) != nil || o.Operand(i) != nil }

// axis returns the attribute "axis", counted from the start, or -1 if a tensor of that rank has none such.
func (o operands) axis(otherwise int64, rank int) int {
	return normalAxis(o.AttrInt("axis", otherwise), rank)
}

func normalAxis(axis int64, rank int) int {
	if axis < 0 {
		axis += int64(rank)
	}
	if axis < 0 || axis >= int64(rank) {
		return -1
	}
	return int(axis)
}

// axes returns the attribute "axes" or operand i, counted from the start. Where there
// is neither, they are the first count axes. It is nil if they are not all known.
func (o operands) axes(i, rank, count int) []int {
	list := o.list("axes", i)
	if !o.has("axes", i) && count >= 0 {
		list = make([]Dim, count)
		for axis := range list {
			list[axis] = Fixed(int64(axis))
		}
	}
	if list == nil {
		return nil
	}
	axes := make([]int, len(list))
	for k, d := range list {
		n, fixed := d.Int()
		axes[k] = normalAxis(n, rank)
		if !fixed || axes[k] < 0 || slices.Contains(axes[:k], axes[k]) {
			return nil
		}
	}
	return axes
}

// dynamic returns unknown sizes, or nil for an unknown rank.
func dynamic(rank int) []Dim {
	if rank < 0 || rank > MaxRank {
		return nil
	}
	return make([]Dim, rank)
}

// with returns dims with another size on one axis, which counts from the end if it is negative.
func with(dims []Dim, axis int, size Dim) []Dim {
	axis = normalAxis(int64(axis), len(dims))
	if axis < 0 {
		return nil
	}
	dims = slices.Clone(dims)
	dims[axis] = size
	return dims
}

// span returns the sizes from one axis up to another, or nil if there are none such.
func span(dims []Dim, from, to int) []Dim {
	if from < 0 || from > to || to > len(dims) {
		return nil
	}
	return dims[from:to:to]
}

// join concatenates lists of sizes, all of which must have a known length.
func join(lists ...[]Dim) []Dim {
	dims := []Dim{}
	for _, list := range lists {
		if list == nil {
			return nil
		}
		dims = append(dims, list...)
	}
	return dims
}

// either returns the more telling of two sizes that must be the same.
func either(a, b Dim) Dim {
	if !a.known || a.sum != nil && b.known && b.sum == nil {
		return b
	}
	return a
}

// narrow combines two true descriptions of one shape. The first gives the rank.
func narrow(dims, other []Dim) []Dim {
	if dims == nil {
		return other
	}
	if len(other) != len(dims) {
		return dims
	}
	dims = slices.Clone(dims)
	for i := range dims {
		dims[i] = either(dims[i], other[i])
	}
	return dims
}

// common returns what holds of a shape that is one of two.
func common(a, b []Dim) []Dim {
	if a == nil || b == nil || len(a) != len(b) {
		return nil
	}
	dims := dynamic(len(a))
	for i := range dims {
		if a[i].Equal(b[i]) {
			dims[i] = a[i]
		}
	}
	return dims
}

func broadcast(a, b []Dim) []Dim {
	if a == nil || b == nil {
		return nil
	}
	if len(a) < len(b) {
		a, b = b, a
	}
	if len(b) == 0 {
		return a
	}
	dims := slices.Clone(a)
	for i, size := range b {
		axis := len(a) - len(b) + i
		dims[axis] = dims[axis].broadcast(size)
	}
	return dims
}

func at[T any](list []T, i int, otherwise T) T {
	if i < 0 || i >= len(list) {
		return otherwise
	}
	return list[i]
}

// each maps a list. Its result is never nil.
func each[T, U any](list []T, f func(T) U) []U {
	mapped := make([]U, len(list))
	for i, x := range list {
		mapped[i] = f(x)
	}
	return mapped
}

// byOperator takes rules under lists of operators that are separated by spaces, and puts a domain before each.
func byOperator[R any](domain string, tables ...map[string]R) map[string]R {
	byOp := map[string]R{}
	for _, table := range tables {
		for list, r := range table {
			for op := range strings.FieldsSeq(list) {
				byOp[domain+op] = r
			}
		}
	}
	return byOp
}
