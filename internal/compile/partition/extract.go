package partition

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Extract makes a model of some of a checked model's nodes, given by index. Its
// outputs are the values that the rest of the model needs from them. Types at
// the edges come from the file and the built-in rules. Like a Part's model, it
// shares nodes and weights with the original.
func Extract(model *onnx.Model, indices []int) (*onnx.Model, error) {
	g, err := newGraph(model, nil)
	if err != nil {
		return nil, err
	}
	protos := model.GetGraph().GetNode()
	var nodes []*node
	for _, i := range indices {
		if i < 0 || i >= len(protos) {
			return nil, fmt.Errorf("there is no node %d in a graph of %d", i, len(protos))
		}
		nodes = append(nodes, g.byProto[protos[i]])
	}
	slices.SortFunc(nodes, byPosition)
	nodes = slices.Compact(nodes)
	inputs, outputs := edges(nodes)
	return g.extract(nodes, inputs, outputs), nil
}

// edges returns what the nodes must be fed, and what others need from them.
func edges(nodes []*node) (inputs, outputs []*value) {
	inside, seen := setOf(nodes), map[*value]bool{}
	outside := func(n *node) bool { return !inside[n] }
	for _, n := range nodes {
		for _, v := range n.reads {
			if !v.constant() && outside(v.producer) && !seen[v] {
				seen[v] = true
				inputs = append(inputs, v)
			}
		}
		for _, v := range n.writes {
			if v.output || v.computed() && slices.ContainsFunc(v.consumers, outside) {
				outputs = append(outputs, v)
			}
		}
	}
	return inputs, outputs
}

// extract makes a model of the nodes, with the constants and functions that they use.
func (g *graph) extract(nodes []*node, inputs, outputs []*value) *onnx.Model {
	proto := &onnx.GraphProto{Name: g.model.GetGraph().Name}
	nodes = slices.Clone(nodes)
	inside, stored := setOf(nodes), map[*value]bool{}
	for i := 0; i < len(nodes); i++ {
		for _, v := range nodes[i].reads {
			if !v.constant() || stored[v] {
				continue
			}
			stored[v] = true
			switch {
			case v.Sparse != nil:
				proto.SparseInitializer = append(proto.SparseInitializer, v.Sparse)
			case v.producer == nil:
				proto.Initializer = append(proto.Initializer, v.Constant)
			case !inside[v.producer]:
				inside[v.producer] = true
				nodes = append(nodes, v.producer)
			}
		}
	}
	slices.SortFunc(nodes, byPosition)

	called := map[*onnx.FunctionProto]bool{}
	for _, n := range nodes {
		proto.Node = append(proto.Node, n.proto)
		for _, inner := range g.within(n.proto) {
			called[g.callee(inner)] = true
		}
	}
	for _, v := range inputs {
		proto.Input = append(proto.Input, v.valueInfo())
	}
	for _, v := range outputs {
		proto.Output = append(proto.Output, v.valueInfo())
	}
	return g.model.With(&onnx.ModelProto{
		IrVersion:   new(max(g.model.GetIrVersion(), 4)), // before 4, initializers had to be inputs too
		OpsetImport: g.model.GetOpsetImport(),
		Graph:       proto,
		Functions:   slices.DeleteFunc(slices.Clone(g.model.GetFunctions()), func(f *onnx.FunctionProto) bool { return !called[f] }),
	})
}

// valueInfo describes v at an edge. Only the model's own inputs keep the names
// of their dimensions: TensorRT holds dimensions of one name to be equal.
func (v *value) valueInfo() *onnx.ValueInfoProto {
	switch {
	case v.IsInput:
		return v.Info
	case v.Type.DataType() != tensor.TypeUndefined:
		return onnx.NewValueInfo(tensor.Info{Name: v.Name, DataType: v.Type.DataType(), Shape: v.Type.Shape})
	case v.Info != nil:
		return v.Info
	}
	return &onnx.ValueInfoProto{Name: &v.Name}
}
