package partition

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// graph is what scheduling needs to know of a model's main graph, on top of its index.
type graph struct {
	model           *onnx.Model
	index           *onnx.Graph
	nodes           []*node // all, in topological order
	work            []*node // those that need a part: not dead, and not merely copied
	inputs, outputs []*value
	byProto         map[*onnx.NodeProto]*node
	callee          func(*onnx.NodeProto) *onnx.FunctionProto
}

// node is a node of the main graph together with its bodies, which always run where it does.
type node struct {
	proto         *onnx.NodeProto
	position      int
	reads, writes []*value // reads has the outer values of bodies too
	variable      bool     // depends on one of the model's inputs
	// copies is how many nodes it takes to compute this constant, or 0 if the
	// node is not one that is copied into each part that uses it.
	copies  int
	backend Backend
	reason  string // why it went to the fallback
}

// value is an edge between such nodes.
type value struct {
	*onnx.Value
	producer  *node
	consumers []*node // live ones only
	output    bool    // of the model
	coarse    bool    // its Type may have fewer sizes than are known
}

// copiedOps are copied when all their inputs are constant. TensorRT needs many
// operands at build time, and quantized weights next to the node that uses them.
var copiedOps = onnx.Ops("Constant Identity Cast QuantizeLinear DequantizeLinear Reshape Squeeze Unsqueeze Transpose Concat")

// maxCopies keeps long constant chains with many users from growing quadratically.
const maxCopies = 16

// constant tells whether each part gets its own copy of v.
func (v *value) constant() bool {
	return v.producer == nil && !v.IsInput || v.producer != nil && v.producer.copies > 0
}

// computed tells whether v is made in one part, and passed to the others.
func (v *value) computed() bool { return v.producer != nil && v.producer.copies == 0 }

func (n *node) users() (users []*node) {
	for _, v := range n.writes {
		if v.computed() {
			users = append(users, v.consumers...)
		}
	}
	return users
}

// demote moves a TensorRT node to the fallback, and tells whether it did.
func (n *node) demote(reason string) bool {
	if n.backend != TensorRT {
		return false
	}
	n.backend, n.reason = Fallback, reason
	return true
}

func (n *node) name() string { return nodeName(n.proto) }

func nodeName(p *onnx.NodeProto) string { return cmp.Or(p.GetName(), cmp.Or(p.GetOutput()...)) }

func byPosition(a, b *node) int { return a.position - b.position }

func newGraph(model *onnx.Model, excludeOps []string) (*graph, error) {
	if err := model.GetGraph().Sort(); err != nil {
		return nil, err
	}
	g := &graph{model: model, index: withOutputNodes(model).Index(), byProto: map[*onnx.NodeProto]*node{}, callee: model.CalleeFinder()}
	values := make(map[*onnx.Value]*value, g.index.ValueCount())
	for _, v := range g.index.Sources {
		values[v] = &value{Value: v}
		if v.IsInput {
			g.inputs = append(g.inputs, values[v])
		}
	}
	for i, indexed := range g.index.Nodes {
		n := &node{proto: indexed.NodeProto, position: i}
		for _, name := range indexed.Uses() {
			v := values[g.index.Lookup(name)]
			if v == nil {
				return nil, fmt.Errorf("%w: %s uses %q, which nothing gives", onnx.ErrInvalid, indexed.Describe(), name)
			}
			n.reads = append(n.reads, v)
		}
		for _, v := range indexed.Out {
			if v != nil {
				values[v] = &value{Value: v, producer: n}
				n.writes = append(n.writes, values[v])
			}
		}
		n.classify(excludeOps)
		g.nodes, g.byProto[n.proto] = append(g.nodes, n), n
	}
	for _, out := range g.index.Outputs {
		v := values[out]
		if v == nil {
			return nil, fmt.Errorf("%w: nothing gives the output %q", onnx.ErrInvalid, out.Name)
		}
		v.output = true
		g.outputs = append(g.outputs, v)
	}
	g.findWork()
	if slices.ContainsFunc(g.nodes, func(n *node) bool { return !g.index.Nodes[n.position].KnownOperator() }) {
		g.setTypes(nil, true)
	}
	return g, nil
}

// withOutputNodes puts a Constant node in front for each initializer that is an
// output of the model, since only a node can belong to a part.
func withOutputNodes(model *onnx.Model) *onnx.Model {
	p := model.GetGraph()
	isOutput := onnx.NameSet(p.GetOutput())
	var nodes []*onnx.NodeProto
	add := func(name string, data *onnx.AttributeProto) {
		nodes = append(nodes, onnx.NewNode("Constant", "", nil, []string{name}, data))
		delete(isOutput, name)
	}
	for _, t := range p.GetInitializer() {
		if isOutput[t.GetName()] {
			add(t.GetName(), onnx.TensorAttr("value", t))
		}
	}
	for _, t := range p.GetSparseInitializer() {
		if name := t.GetValues().GetName(); isOutput[name] {
			add(name, onnx.SparseAttr("sparse_value", t))
		}
	}
	return &onnx.Model{ModelProto: &onnx.ModelProto{OpsetImport: model.GetOpsetImport(), Graph: &onnx.GraphProto{
		Node: append(nodes, p.GetNode()...), Input: p.GetInput(), Output: p.GetOutput(), ValueInfo: p.GetValueInfo(),
		Initializer: p.GetInitializer(), SparseInitializer: p.GetSparseInitializer(),
	}}}
}

// classify finds out whether n is an engine already, depends on an input, or is a constant to copy.
func (n *node) classify(excludeOps []string) {
	op := n.proto.GetOpType()
	if op == "EPContext" {
		n.backend = EPContext
	}
	copies, copied := 1, n.proto.IsStandard() && copiedOps[op] && !slices.Contains(excludeOps, op)
	for _, v := range n.reads {
		copied = copied && v.constant()
		n.variable = n.variable || v.IsInput
		if v.producer != nil {
			copies += v.producer.copies
			n.variable = n.variable || v.producer.variable
		}
	}
	if copied && copies <= maxCopies {
		n.copies = copies
	}
}

// findWork walks back from the outputs, so that dead nodes are nobody's consumers.
func (g *graph) findWork() {
	for _, n := range slices.Backward(g.nodes) {
		output := slices.ContainsFunc(n.writes, func(v *value) bool { return v.output })
		if !output && !slices.ContainsFunc(n.writes, func(v *value) bool { return len(v.consumers) > 0 }) {
			continue
		}
		for _, v := range n.reads {
			v.consumers = append(v.consumers, n)
		}
		if output || n.copies == 0 {
			g.work = append(g.work, n)
		}
	}
	slices.Reverse(g.work)
}

// within returns p and the nodes of its bodies and of the functions that it calls, at any depth.
func (g *graph) within(p *onnx.NodeProto) []*onnx.NodeProto {
	all := []*onnx.NodeProto{p}
	var called []*onnx.FunctionProto
	for i := 0; i < len(all); i++ {
		for _, body := range all[i].Subgraphs() {
			all = append(all, body.GetNode()...)
		}
		if f := g.callee(all[i]); f != nil && !slices.Contains(called, f) {
			called = append(called, f)
			all = append(all, f.GetNode()...)
		}
	}
	return all
}
