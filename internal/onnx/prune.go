package onnx

import (
	"errors"
	"slices"
)

// DropNonTensorOutputs removes, in place, the outputs that are sequences or maps,
// and the nodes that only they need. A session cannot return such values, and
// scikit-learn's classifiers have one beside their label. The model must have
// passed CheckStructure. It is an error if no output would be left.
func (m *Model) DropNonTensorOutputs() error {
	g := m.GetGraph()
	kept := slices.DeleteFunc(slices.Clone(g.GetOutput()), func(v *ValueInfoProto) bool { return isContainer(v.GetType()) })
	if len(kept) == len(g.GetOutput()) {
		return nil
	}
	if len(kept) == 0 {
		return errors.New("every output of the model is a sequence or a map, and only tensors can be returned: export it with tensor outputs (for scikit-learn, with zipmap=False)")
	}
	g.Output, g.Node = kept, LiveNodes(g.Node, NameSet(kept))
	return nil
}

func isContainer(t *TypeProto) bool {
	if optional := t.GetOptionalType(); optional != nil {
		return isContainer(optional.GetElemType())
	}
	return t.GetSequenceType() != nil || t.GetMapType() != nil
}

// LiveNodes returns those of some sorted nodes that the needed values depend on, and adds what they use to needed.
func LiveNodes(nodes []*NodeProto, needed map[string]bool) (live []*NodeProto) {
	for _, n := range slices.Backward(nodes) {
		if slices.ContainsFunc(n.Output, func(name string) bool { return needed[name] }) {
			live = append(live, n)
			for _, name := range n.Uses() {
				needed[name] = true
			}
		}
	}
	slices.Reverse(live)
	return live
}

// Pruned returns the model without the nodes and initializers that no output depends
// on, in bodies too. g must be a main graph. As with Replace, its model is left as it is.
func (g *Graph) Pruned() *Model {
	live, dead := make([]bool, g.values), map[*Node][]*NodeProto{}
	g.markLive(live, dead)
	m := g.Replace(dead)
	g.dropUnused(m.Graph, live, dead)
	return m
}

func (g *Graph) markLive(live []bool, dead map[*Node][]*NodeProto) {
	for _, v := range g.Outputs {
		live[v.ID] = true
	}
	for _, n := range slices.Backward(g.Nodes) {
		if !slices.ContainsFunc(n.Out, func(v *Value) bool { return v != nil && live[v.ID] }) {
			dead[n] = nil
			continue
		}
		for _, v := range n.In {
			if v != nil {
				live[v.ID] = true
			}
		}
		for _, body := range n.Bodies {
			body.markLive(live, dead)
		}
	}
}

// dropUnused removes from p, which is g without its dead nodes, the initializers that are not live.
func (g *Graph) dropUnused(p *GraphProto, live []bool, dead map[*Node][]*NodeProto) {
	unused := func(name string) bool {
		v := g.names[name]
		return !live[v.ID] && (v.Constant != nil || v.Sparse != nil)
	}
	p.Initializer = slices.DeleteFunc(slices.Clone(p.Initializer), func(t *TensorProto) bool { return unused(t.GetName()) })
	p.SparseInitializer = slices.DeleteFunc(slices.Clone(p.SparseInitializer), func(t *SparseTensorProto) bool { return unused(t.GetValues().GetName()) })
	p.Input = slices.DeleteFunc(slices.Clone(p.Input), func(v *ValueInfoProto) bool { return unused(v.GetName()) })
	kept := p.Node
	for _, n := range g.Nodes {
		if _, gone := dead[n]; gone {
			continue
		}
		for i, body := range n.Bodies {
			body.dropUnused(kept[0].Subgraphs()[i], live, dead)
		}
		kept = kept[1:]
	}
}
