package onnx

import (
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// Graph is the index of a GraphProto: its names are resolved to values, each with
// its producer, users, constant data, type and shape. It describes the model as it
// was when [Model.Index] was called. A pass keeps its own facts about nodes and
// values in slices that it indexes by ID.
type Graph struct {
	Model   *Model
	Proto   *GraphProto
	Parent  *Graph   // nil for the main graph
	Nodes   []*Node  // in the order of Proto.Node
	Inputs  []*Value // in the order of Proto.Input, so some may be initializers
	Outputs []*Value
	Sources []*Value // the initializers, and then the other inputs

	names map[string]*Value // sibling bodies may use one name for different values
	*shared
}

// shared is what the main graph and those nested in it have in common.
type shared struct {
	Main          *Graph
	opset         int64
	nodes, values int

	// The state of inference.
	typesOnly bool
	trusted   func(*Value) Type
	symbols   int   // for sizes that only a run reveals
	budget    int64 // elements that may still be folded

	negativeSize bool // see HasNegativeSize
}

// Node is a node of an indexed graph.
type Node struct {
	*NodeProto
	ID      int // below [Graph.NodeCount]
	Graph   *Graph
	In, Out []*Value // nil where an optional one is left out
	Bodies  []*Graph // in the order of Subgraphs
}

// Value is an input, an initializer or a node's output.
type Value struct {
	ID       int // below [Graph.ValueCount]
	Name     string
	Producer *Node   // nil for an input or initializer
	Users    []*Node // once for each use, in nested graphs too
	IsInput  bool    // the model's caller feeds it; an initializer counts as a constant, as it does for TensorRT
	IsOutput bool    // of its own graph, or of one nested in that

	Constant *TensorProto       // the data of a dense initializer or of a Constant node
	Sparse   *SparseTensorProto // the data of a sparse initializer

	Info     *ValueInfoProto // its entry among the graph's inputs, outputs or value_info, if any
	Declared Type            // what the file says
	Type     Type            // what [Graph.Infer] found
	// Dims is Type.Shape with formulas for the sizes that vary, or nil if the rank is unknown.
	Dims []Dim

	graph                *Graph
	evaluable, evaluated bool
	numbers              []number // nil if none is known
}

// Index indexes the main graph and those nested in it, in linear time. The nodes
// must be sorted, which CheckStructure sees to. It checks nothing itself: a name
// that nothing defines becomes a value with no producer and no type.
func (m *Model) Index() *Graph { return m.indexMain(&shared{opset: m.Opset("")}) }

// IndexTypes is [Model.Index] with no shapes and nothing folded. Its element types come from the file and
// from a fixed set of standard operators, so a rewrite that uses it gives the same engine when inference learns more.
func (m *Model) IndexTypes() *Graph { return m.indexMain(&shared{opset: m.Opset(""), typesOnly: true}) }

func (m *Model) indexMain(s *shared) *Graph {
	g := m.index(m.GetGraph(), nil, s)
	s.Main = g
	for _, v := range g.Inputs {
		v.IsInput = v.Constant == nil && v.Sparse == nil
	}
	g.Infer(nil)
	return g
}

func (m *Model) index(p *GraphProto, parent *Graph, s *shared) *Graph {
	g := &Graph{Model: m, Proto: p, Parent: parent, shared: s, names: make(map[string]*Value, len(p.GetNode())+len(p.GetInitializer()))}
	g.addSources()
	infos := map[string]*ValueInfoProto{}
	for _, info := range slices.Concat(p.GetValueInfo(), p.GetOutput()) {
		if infos[info.GetName()] == nil || declaredType(info.GetType()).Known() {
			infos[info.GetName()] = info
		}
	}
	for _, n := range p.GetNode() {
		g.addNode(n, infos)
	}
	for _, info := range p.GetOutput() {
		v := g.use(info.GetName())
		v.IsOutput = true
		g.Outputs = append(g.Outputs, v)
	}
	return g
}

func (g *Graph) addSources() {
	add := func(v *Value) *Value {
		if g.names[v.Name] == nil {
			g.Sources = append(g.Sources, g.define(v))
		}
		return g.names[v.Name]
	}
	for _, t := range g.Proto.GetInitializer() {
		add(&Value{Name: t.GetName(), Constant: t, Declared: TensorType(t.Info())})
	}
	for _, t := range g.Proto.GetSparseInitializer() {
		add(&Value{Name: t.GetValues().GetName(), Sparse: t, Declared: Type{Elem: dataType(t.GetValues().GetDataType()), Shape: t.GetDims()}})
	}
	for _, info := range g.Proto.GetInput() {
		g.Inputs = append(g.Inputs, add(&Value{Name: info.GetName(), Info: info, Declared: declaredType(info.GetType())}))
	}
}

func (g *Graph) addNode(p *NodeProto, infos map[string]*ValueInfoProto) {
	n := &Node{NodeProto: p, ID: g.nodes, Graph: g, In: make([]*Value, len(p.GetInput())), Out: make([]*Value, len(p.GetOutput()))}
	g.nodes++
	for i, name := range p.GetInput() {
		if name != "" {
			n.In[i] = g.use(name)
			n.In[i].Users = append(n.In[i].Users, n)
		}
	}
	for _, body := range p.Subgraphs() {
		n.Bodies = append(n.Bodies, g.Model.index(body, g, g.shared))
	}
	for i, name := range p.GetOutput() {
		if name != "" {
			n.Out[i] = g.define(&Value{Name: name, Producer: n, Info: infos[name], Declared: declaredType(infos[name].GetType())})
		}
	}
	if v := n.Result(0); v != nil && p.Op() == "Constant" {
		v.Constant = constantOf(p)
		if t := p.Attr("value").GetT(); t != nil {
			v.Declared = TensorType(t.Info())
		}
	}
	g.Nodes = append(g.Nodes, n)
}

func (g *Graph) define(v *Value) *Value {
	v.ID, v.graph, g.names[v.Name] = g.values, g, v
	g.values++
	return v
}

func (g *Graph) use(name string) *Value {
	if v := g.Lookup(name); v != nil {
		return v
	}
	return g.define(&Value{Name: name})
}

// constantOf returns the dense numbers of a Constant node, however they are written, or nil.
func constantOf(n *NodeProto) *TensorProto {
	for _, a := range n.GetAttribute() {
		switch a.GetName() {
		case "value":
			return a.GetT()
		case "value_float":
			return NewTensor("", tensor.Of([]float32{a.GetF()}))
		case "value_floats":
			return NewTensor("", flat(a.GetFloats()))
		case "value_int":
			return NewTensor("", tensor.Of([]int64{a.GetI()}))
		case "value_ints":
			return NewTensor("", flat(a.GetInts()))
		}
	}
	return nil
}

// NodeCount is the number of nodes in the main graph and all that are nested in it.
func (g *Graph) NodeCount() int { return g.nodes }

// ValueCount is the number of values in the main graph and all that are nested in it.
func (g *Graph) ValueCount() int { return g.values }

// Opset is the version of the standard operators.
func (g *Graph) Opset() int64 { return g.opset }

// Lookup finds a value in g or in the graphs around it, or returns nil.
func (g *Graph) Lookup(name string) *Value {
	for ; g != nil; g = g.Parent {
		if v := g.names[name]; v != nil {
			return v
		}
	}
	return nil
}

// AllNodes returns the nodes of g and of its bodies, each after those that it depends on.
func (g *Graph) AllNodes() []*Node { return g.appendNodes(nil) }

func (g *Graph) appendNodes(all []*Node) []*Node {
	for _, n := range g.Nodes {
		for _, body := range n.Bodies {
			all = body.appendNodes(all)
		}
		all = append(all, n)
	}
	return all
}

// Operand returns input i, or nil if it is left out.
func (n *Node) Operand(i int) *Value { return at(n.In, i, nil) }

// Result returns output i, or nil if it is left out.
func (n *Node) Result(i int) *Value { return at(n.Out, i, nil) }

// OperandType returns the type of input i, which is unknown if that is left out.
func (n *Node) OperandType(i int) Type {
	if v := n.Operand(i); v != nil {
		return v.Type
	}
	return Type{}
}

// BodyResults returns the outputs of a control flow node's bodies that become its output i.
func (n *Node) BodyResults(i int) []*Value {
	if n.Op() == "Loop" {
		i++ // the condition comes first
	}
	var results []*Value
	for _, body := range n.Bodies {
		if i < len(body.Outputs) {
			results = append(results, body.Outputs[i])
		}
	}
	return results
}

// From returns the operator that makes v, or "" if no node does. v may be nil.
func (v *Value) From() string {
	if v == nil || v.Producer == nil {
		return ""
	}
	return v.Producer.Op()
}

// Through follows v back through the first input of the given operators. v may be nil, and so may the result.
func (v *Value) Through(ops ...string) *Value {
	for slices.Contains(ops, v.From()) {
		v = v.Producer.Operand(0)
	}
	return v
}

// Data returns the constant that v is, or nil. It looks through Identity nodes,
// with which exporters share equal weights. v may be nil.
func (v *Value) Data() *TensorProto {
	if source := v.Through("Identity"); source != nil {
		return source.Constant
	}
	return nil
}
