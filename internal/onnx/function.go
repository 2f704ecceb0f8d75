package onnx

import (
	"cmp"
	"fmt"
)

type functionKey struct{ domain, name, overload string }

// expansion is what a call comes to when it is inlined, as parsers do.
type expansion struct{ height, nodes int }

// functions are a model's own operators.
type functions struct {
	bodies map[functionKey]*GraphProto
	known  map[functionKey]expansion
}

// checkFunctions checks each body like a graph, and that calls come to an end.
func (m *Model) checkFunctions() error {
	fs := functions{map[functionKey]*GraphProto{}, map[functionKey]expansion{}}
	var keys []functionKey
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
		k := functionKey{f.GetDomain(), f.GetName(), f.GetOverload()}
		fs.bodies[k], keys = g, append(keys, k)
	}
	for _, k := range keys {
		if fs.call(k, 0).height > MaxNesting {
			return fmt.Errorf("function %q is recursive, or its calls nest more than %d deep", k.name, MaxNesting)
		}
	}
	if keys != nil && fs.expand(m.Graph, 0).nodes > MaxMessages {
		return fmt.Errorf("its functions expand to more than %d nodes, which is the limit", MaxMessages)
	}
	return nil
}

func (fs functions) call(k functionKey, depth int) expansion {
	if e, done := fs.known[k]; done {
		return e
	}
	switch {
	case fs.bodies[k] == nil:
		return expansion{nodes: 1}
	case depth > MaxNesting:
		return expansion{height: depth}
	}
	fs.known[k] = expansion{height: MaxNesting + 1} // what a call back to k finds
	e := fs.expand(fs.bodies[k], depth+1)
	e.height++
	fs.known[k] = e
	return e
}

func (fs functions) expand(g *GraphProto, depth int) (e expansion) {
	for n := range g.AllNodes() {
		callee := fs.call(functionKey{n.GetDomain(), n.GetOpType(), n.GetOverload()}, depth)
		e = expansion{max(e.height, callee.height), min(e.nodes+callee.nodes, MaxMessages+1)}
	}
	return e
}
