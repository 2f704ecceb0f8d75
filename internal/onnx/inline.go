package onnx

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Functions that call each other twice over grow exponentially.
const (
	maxInlineDepth = 100
	maxInlineNodes = 1 << 20
)

// inliner replaces calls with the bodies of their functions.
type inliner struct {
	*Names
	callee      func(*NodeProto) *FunctionProto
	keep        []string
	calls, made int
	kept        bool // some call was left as it is
}

// InlineFunctions replaces, in place, each call of one of the model's own functions
// with that function's body, and returns the number of calls. The calls of the
// functions named in keep stay. New names come from names.
func (m *Model) InlineFunctions(names *Names, keep ...string) (int, error) {
	if len(m.Functions) == 0 {
		return 0, nil
	}
	in := &inliner{Names: names, callee: m.CalleeFinder(), keep: keep}
	for _, f := range m.Functions {
		for _, o := range f.GetOpsetImport() {
			if m.Opset(o.GetDomain()) == 0 {
				m.SetOpset(o.GetDomain(), o.GetVersion())
			}
		}
	}
	if err := in.expand(m.Graph, 0); err != nil {
		return 0, err
	}
	if !in.kept {
		m.Functions = nil
	}
	// Only now can the nodes be checked with the arguments that they really get.
	return in.calls, m.CheckStructure()
}

func (in *inliner) expand(g *GraphProto, depth int) error {
	var nodes []*NodeProto
	for _, n := range g.GetNode() {
		f := in.callee(n)
		if f == nil || slices.Contains(in.keep, f.GetName()) {
			in.kept = in.kept || f != nil
			for _, b := range n.Subgraphs() {
				if err := in.expand(b, depth); err != nil {
					return err
				}
			}
			nodes = append(nodes, n)
			continue
		}
		if depth > maxInlineDepth || in.made > maxInlineNodes {
			return fmt.Errorf("the function %q calls itself, or expands to over %d nodes: export the model without local functions", f.GetName(), maxInlineNodes)
		}
		in.calls++
		body := in.instantiate(f, n)
		if err := in.expand(body, depth+1); err != nil {
			return err
		}
		nodes = append(nodes, body.Node...)
		g.ValueInfo = append(g.ValueInfo, body.ValueInfo...)
	}
	g.Node = nodes
	return nil
}

// instantiate returns f's body with the names and attributes of one call.
func (in *inliner) instantiate(f *FunctionProto, call *NodeProto) *GraphProto {
	prefix := call.GetName()
	if prefix == "" {
		prefix = in.Fresh(f.GetName())
	}
	names := map[string]string{"": ""}
	for i, formal := range f.GetInput() {
		names[formal] = at(call.Input, i, "")
	}
	var copies []*NodeProto
	for i, actual := range call.Output[:min(len(call.Output), len(f.Output))] {
		if other, bound := names[f.Output[i]]; bound && actual != "" {
			copies = append(copies, in.NewNode("Identity", []string{other}, actual))
		} else if actual != "" {
			names[f.Output[i]] = actual
		}
	}
	rename := func(name string) string {
		if _, ok := names[name]; !ok {
			names[name] = in.Fresh(prefix + "/" + name)
		}
		return names[name]
	}
	body := proto.CloneOf(&GraphProto{Node: f.Node, ValueInfo: f.ValueInfo})
	body.ValueInfo = slices.DeleteFunc(body.ValueInfo, func(v *ValueInfoProto) bool {
		_, edge := names[v.GetName()]
		return edge
	})
	body.rename(rename)
	// Collected first: a graph passed as an attribute has the caller's names.
	for _, n := range slices.Collect(body.AllNodes()) {
		in.made++
		n.Name = new(in.Fresh(prefix + "/" + n.GetOpType()))
		bindAttributes(n, f, call)
	}
	body.Node = append(body.Node, copies...)
	return body
}

// bindAttributes replaces n's references to attributes with the call's values, or the function's defaults.
func bindAttributes(n *NodeProto, f *FunctionProto, call *NodeProto) {
	defaults := &NodeProto{Attribute: f.GetAttributeProto()}
	var bound []*AttributeProto
	for _, a := range n.Attribute {
		if ref := a.GetRefAttrName(); ref != "" {
			given := cmp.Or(call.Attr(ref), defaults.Attr(ref))
			if given == nil {
				continue
			}
			given = proto.CloneOf(given)
			given.Name = a.Name
			a = given
		}
		bound = append(bound, a)
	}
	n.Attribute = bound
}

// Hoist returns nodes that compute, in the graph around it, the outputs of a body that takes no inputs, such as
// a branch of an If. Its own values get fresh names, and its initializers become Constant nodes. g is left as it is.
func (g *Graph) Hoist(names *Names, outputs []string) []*NodeProto {
	body := &GraphProto{}
	cloneInto(body.ProtoReflect(), g.Proto.ProtoReflect())
	var nodes, copies []*NodeProto
	for _, t := range body.Initializer {
		nodes = append(nodes, names.NewNode("Constant", nil, t.GetName(), TensorAttr("value", t)))
	}
	for _, t := range body.SparseInitializer {
		nodes = append(nodes, names.NewNode("Constant", nil, t.GetValues().GetName(), SparseAttr("sparse_value", t)))
	}
	body.Node, body.Initializer, body.SparseInitializer = append(nodes, body.Node...), nil, nil

	renamed := map[string]string{}
	for i, v := range g.Outputs {
		switch output := at(outputs, i, ""); {
		case output == "":
		case v.graph == g && renamed[v.Name] == "":
			renamed[v.Name] = output
		default:
			copies = append(copies, names.NewNode("Identity", []string{cmp.Or(renamed[v.Name], v.Name)}, output))
		}
	}
	for _, n := range body.Node {
		if n.GetName() != "" {
			n.Name = new(names.Fresh(n.GetName())) // Another body may have the same.
		}
		for _, name := range n.Output {
			if name != "" && renamed[name] == "" {
				renamed[name] = names.Fresh(name)
			}
		}
	}
	body.rename(func(name string) string { return cmp.Or(renamed[name], name) })
	return append(body.Node, copies...)
}

// rename gives new names to all values in g and in the graphs nested in it.
func (g *GraphProto) rename(to func(string) string) {
	for inner := range g.AllGraphs() {
		for _, v := range slices.Concat(inner.Input, inner.Output, inner.ValueInfo) {
			v.Name = new(to(v.GetName()))
		}
		for _, t := range inner.Initializer {
			t.Name = new(to(t.GetName()))
		}
		for _, t := range inner.SparseInitializer {
			if t.Values != nil {
				t.Values.Name = new(to(t.Values.GetName()))
			}
		}
		for _, n := range inner.Node {
			for _, list := range [][]string{n.Input, n.Output} {
				for i, name := range list {
					list[i] = to(name)
				}
			}
		}
	}
}
