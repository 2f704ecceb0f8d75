package onnx

import (
	"cmp"
	"fmt"
)

// CalleeFinder returns a look-up of the model's own function that a node calls. It gives nil for any other node.
func (m *Model) CalleeFinder() func(*NodeProto) *FunctionProto {
	type key struct{ domain, name, overload string }
	byKey := map[key]*FunctionProto{}
	for _, f := range m.GetFunctions() {
		byKey[key{f.GetDomain(), f.GetName(), f.GetOverload()}] = f
	}
	return func(n *NodeProto) *FunctionProto { return byKey[key{n.GetDomain(), n.GetOpType(), n.GetOverload()}] }
}

// expansion is what a call comes to when it is inlined, as parsers do.
type expansion struct{ height, nodes int }

// functions are a model's own operators.
type functions struct {
	callee func(*NodeProto) *FunctionProto
	known  map[*FunctionProto]expansion
}

// checkFunctions checks each body like a graph, and that calls come to an end.
func (m *Model) checkFunctions() error {
	for _, f := range m.Functions {
		g := &GraphProto{Node: f.GetNode()}
		for _, name := range f.GetInput() {
			g.Input = append(g.Input, &ValueInfoProto{Name: &name})
		}
		for _, name := range f.GetOutput() {
			g.Output = append(g.Output, &ValueInfoProto{Name: &name})
		}
		if err := (&scope{opset: cmp.Or(opset(f.GetOpsetImport(), ""), m.Opset(""))}).check(g); err != nil {
			return fmt.Errorf("function %q: %w", f.GetName(), err)
		}
	}
	fs := functions{m.CalleeFinder(), map[*FunctionProto]expansion{}}
	for _, f := range m.Functions {
		if fs.call(f, 0).height > MaxNesting {
			return fmt.Errorf("function %q is recursive, or its calls nest more than %d deep", f.GetName(), MaxNesting)
		}
	}
	if len(m.Functions) > 0 && fs.expand(m.Graph, 0).nodes > MaxMessages {
		return fmt.Errorf("its functions expand to more than %d nodes, which is the limit", MaxMessages)
	}
	return nil
}

func (fs functions) call(f *FunctionProto, depth int) expansion {
	if e, done := fs.known[f]; done {
		return e
	}
	switch {
	case f == nil:
		return expansion{nodes: 1}
	case depth > MaxNesting:
		return expansion{height: depth}
	}
	fs.known[f] = expansion{height: MaxNesting + 1} // what a call back to f finds
	e := fs.expand(&GraphProto{Node: f.Node}, depth+1)
	e.height++
	fs.known[f] = e
	return e
}

func (fs functions) expand(g *GraphProto, depth int) (e expansion) {
	for n := range g.AllNodes() {
		callee := fs.call(fs.callee(n), depth)
		e = expansion{max(e.height, callee.height), min(e.nodes+callee.nodes, MaxMessages+1)}
	}
	return e
}
