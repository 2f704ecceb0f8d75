package onnx

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// NewNode makes a node of the standard domain.
func NewNode(op, name string, inputs, outputs []string, attrs ...*AttributeProto) *NodeProto {
	return &NodeProto{OpType: &op, Name: &name, Input: inputs, Output: outputs, Attribute: attrs}
}

// IsStandard reports whether the node's operator is one of ONNX's own domain.
func (n *NodeProto) IsStandard() bool { return standardDomain(n.GetDomain()) }

// Op returns the operator, with its domain unless that is the standard one:
// "Conv", "com.microsoft.Attention".
func (n *NodeProto) Op() string {
	if n.IsStandard() {
		return n.GetOpType()
	}
	return n.GetDomain() + "." + n.GetOpType()
}

// TrimInputs drops the last inputs where they are left out by an empty name, and reports whether there were any.
func (n *NodeProto) TrimInputs() (trimmed bool) {
	for last := len(n.Input) - 1; last > 0 && n.Input[last] == ""; last-- {
		n.Input, trimmed = n.Input[:last], true
	}
	return trimmed
}

// Describe names the node for a message, by its output if it has no name.
func (n *NodeProto) Describe() string {
	op := fmt.Sprintf("%q", n.Op()) // quoted to escape control characters
	op = op[1 : len(op)-1]
	switch {
	case n.GetName() != "":
		return fmt.Sprintf("node %q (%s)", n.GetName(), op)
	case len(n.GetOutput()) > 0 && n.Output[0] != "":
		return fmt.Sprintf("the %s node that gives %q", op, n.Output[0])
	}
	return "an unnamed " + op + " node"
}

// NodeError says why TensorRT cannot take a node. It is stored as JSON in .partitions files.
type NodeError struct {
	Index            int // into the graph's nodes, or -1 if unknown
	Name, Op, Reason string
}

// Subgraphs returns the graphs in the node's attributes, such as If's branches.
func (n *NodeProto) Subgraphs() []*GraphProto {
	var graphs []*GraphProto
	for _, a := range n.GetAttribute() {
		if a.GetG() != nil {
			graphs = append(graphs, a.G)
		}
		graphs = append(graphs, a.GetGraphs()...)
	}
	return graphs
}

// OuterValues returns the values that the node's subgraphs, at any depth, take
// from the graphs around them, once each and in order of first use.
func (n *NodeProto) OuterValues() []string {
	var outer []string
	seen := map[string]bool{"": true}
	for _, g := range n.Subgraphs() {
		local := g.initializerNames()
		maps.Copy(local, NameSet(g.GetInput()))
		var used []string
		for _, inner := range g.GetNode() {
			used = append(append(used, inner.GetInput()...), inner.OuterValues()...)
			for _, name := range inner.GetOutput() {
				local[name] = true
			}
		}
		for _, name := range append(used, each(g.GetOutput(), (*ValueInfoProto).GetName)...) {
			if !local[name] && !seen[name] {
				seen[name] = true
				outer = append(outer, name)
			}
		}
	}
	return outer
}

// Uses returns every value that the node needs: its inputs, less those left
// empty, and then its OuterValues. A name may appear more than once.
func (n *NodeProto) Uses() []string {
	names := slices.DeleteFunc(slices.Clone(n.GetInput()), func(name string) bool { return name == "" })
	return append(names, n.OuterValues()...)
}

// AllGraphs yields g and every graph nested in it, outer ones first.
func (g *GraphProto) AllGraphs() iter.Seq[*GraphProto] {
	return func(yield func(*GraphProto) bool) { g.walk(yield) }
}

func (g *GraphProto) walk(yield func(*GraphProto) bool) bool {
	if g == nil {
		return true
	}
	if !yield(g) {
		return false
	}
	for _, n := range g.Node {
		for _, sub := range n.Subgraphs() {
			if !sub.walk(yield) {
				return false
			}
		}
	}
	return true
}

// AllNodes yields the nodes of g and of every graph nested in it.
func (g *GraphProto) AllNodes() iter.Seq[*NodeProto] {
	return func(yield func(*NodeProto) bool) {
		for sub := range g.AllGraphs() {
			for _, n := range sub.Node {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// HasNode reports whether test holds for one of [GraphProto.AllNodes].
func (g *GraphProto) HasNode(test func(*NodeProto) bool) bool {
	return !g.walk(func(sub *GraphProto) bool { return !slices.ContainsFunc(sub.Node, test) })
}

// HasNode is [GraphProto.HasNode] for the main graph and the model's functions.
func (m *Model) HasNode(test func(*NodeProto) bool) bool {
	return m.GetGraph().HasNode(test) ||
		slices.ContainsFunc(m.GetFunctions(), func(f *FunctionProto) bool { return (&GraphProto{Node: f.GetNode()}).HasNode(test) })
}

// AllTensors returns every tensor stored in the model: initializers and
// attributes, in nested graphs and in functions too.
func (m *Model) AllTensors() []*TensorProto {
	var all []*TensorProto
	roots := []*GraphProto{m.GetGraph()}
	for _, f := range m.GetFunctions() {
		defaults := &NodeProto{Attribute: f.GetAttributeProto()}
		roots = append(roots, &GraphProto{Node: append(slices.Clip(f.GetNode()), defaults)})
	}
	for _, root := range roots {
		for g := range root.AllGraphs() {
			all = appendSparse(append(all, g.Initializer...), g.SparseInitializer...)
			for _, n := range g.Node {
				for _, a := range n.GetAttribute() {
					all = append(all, a.storedTensors()...)
				}
			}
		}
	}
	return all
}

func (a *AttributeProto) storedTensors() []*TensorProto {
	all := slices.Clip(a.GetTensors())
	if a.GetT() != nil {
		all = append(all, a.T)
	}
	return appendSparse(appendSparse(all, a.GetSparseTensor()), a.GetSparseTensors()...)
}

func appendSparse(all []*TensorProto, sparse ...*SparseTensorProto) []*TensorProto {
	for _, s := range sparse {
		for _, t := range [...]*TensorProto{s.GetValues(), s.GetIndices()} {
			if t != nil {
				all = append(all, t)
			}
		}
	}
	return all
}

func (g *GraphProto) initializerNames() map[string]bool {
	names := NameSet(g.GetInitializer())
	for _, s := range g.GetSparseInitializer() {
		names[s.GetValues().GetName()] = true
	}
	return names
}

// Info returns the value's name, type and shape. An unknown rank is a nil Shape,
// and what is not a tensor, such as a sequence, has TypeUndefined.
func (v *ValueInfoProto) Info() tensor.Info {
	tt := v.GetType().GetTensorType()
	info := tensor.Info{Name: v.GetName(), DataType: dataType(tt.GetElemType())}
	if tt.GetShape() != nil {
		info.Shape = make(tensor.Shape, len(tt.Shape.Dim))
		for i, d := range tt.Shape.Dim {
			info.Shape[i] = -1
			if fixed, ok := d.GetValue().(*TensorShapeProto_Dimension_DimValue); ok && fixed.DimValue >= 0 {
				info.Shape[i] = fixed.DimValue
			}
		}
	}
	return info
}

// DimNames returns each dimension's symbolic name, or "" where it has none.
func (v *ValueInfoProto) DimNames() []string {
	return each(v.GetType().GetTensorType().GetShape().GetDim(), (*TensorShapeProto_Dimension).GetDimParam)
}

// NewValueInfo is the reverse of [ValueInfoProto.Info]. Dynamic dimensions get
// no name, so that nothing takes two of them to be equal.
func NewValueInfo(info tensor.Info) *ValueInfoProto {
	tt := &TypeProto_Tensor{ElemType: new(int32(info.DataType))}
	if info.Shape != nil {
		tt.Shape = &TensorShapeProto{}
		for _, size := range info.Shape {
			d := &TensorShapeProto_Dimension{}
			if size >= 0 {
				d.Value = &TensorShapeProto_Dimension_DimValue{DimValue: size}
			}
			tt.Shape.Dim = append(tt.Shape.Dim, d)
		}
	}
	return &ValueInfoProto{Name: &info.Name, Type: &TypeProto{Value: &TypeProto_TensorType{TensorType: tt}}}
}

// dataType keeps a wild number from wrapping around to a real type.
func dataType(n int32) tensor.DataType {
	if n < 0 || n > 255 {
		return tensor.TypeUndefined
	}
	return tensor.DataType(n)
}
