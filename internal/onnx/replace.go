package onnx

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Replace returns a model in which each node in the map has given way to a sorted
// list of others. g must be a main graph. The indexed model is left as it is, and
// shares with the result the nodes and weights that did not change.
func (g *Graph) Replace(replacements map[*Node][]*NodeProto) *Model {
	m := g.Model.With(shallowCopy(g.Model.ModelProto))
	m.Graph = g.replace(replacements)
	return m
}

func (g *Graph) replace(replacements map[*Node][]*NodeProto) *GraphProto {
	p := shallowCopy(g.Proto)
	p.Node = make([]*NodeProto, 0, len(g.Nodes))
	for _, n := range g.Nodes {
		if nodes, ok := replacements[n]; ok {
			p.Node = append(p.Node, nodes...)
		} else {
			p.Node = append(p.Node, n.replaceInBodies(replacements))
		}
	}
	return p
}

func (n *Node) replaceInBodies(replacements map[*Node][]*NodeProto) *NodeProto {
	if len(n.Bodies) == 0 {
		return n.NodeProto
	}
	bodies := map[*GraphProto]*GraphProto{}
	for _, body := range n.Bodies {
		bodies[body.Proto] = body.replace(replacements)
	}
	c := n.Copy()
	for i, a := range c.Attribute {
		b := shallowCopy(a)
		b.G, b.Graphs = bodies[a.G], each(a.Graphs, func(g *GraphProto) *GraphProto { return bodies[g] })
		c.Attribute[i] = b
	}
	return c
}

// Copy returns a node with its own lists of inputs, outputs and attributes. The attributes themselves are shared.
func (n *NodeProto) Copy() *NodeProto {
	c := shallowCopy(n)
	c.Input, c.Output, c.Attribute = slices.Clone(n.Input), slices.Clone(n.Output), slices.Clone(n.Attribute)
	return c
}

func shallowCopy[M proto.Message](m M) M {
	src := m.ProtoReflect()
	dst := src.New()
	src.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		dst.Set(field, v)
		return true
	})
	dst.SetUnknown(src.GetUnknown())
	c, _ := dst.Interface().(M)
	return c
}
