// Package lower fits a model to one TensorRT. [Model] rewrites the nodes that its
// parser would misread into standard ONNX that it computes exactly, and [Refusals]
// lists those for which there is no such form. It calls no native code.
// README.md has the tables of both.
//
// The rules come from comparing the parsers of 8.5, 8.6 and 10.1 with ONNX's
// operator specification. What 10.1 gets wrong is assumed of all later releases,
// unless one was seen to get it right.
package lower

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// Version is in the cache key of every engine, so raising it makes them all miss.
// A new rewrite or refusal does not need that: the counts that [Model] returns go
// into the key of just the models that it changes, and refusals come before the cache.
const Version = 4

// The names under which [Model] counts what is not a row of the table of rewrites.
const (
	Inlined       = "function inlined"
	repaired      = "node of a function repaired"
	resultChecked = "result checked for NaN"
)

// maxRounds bounds how often the result of a rewrite is rewritten in turn. Each level of bodies can take a round.
const maxRounds = 16 + onnx.MaxNesting

// Result is what a stage of lowering gives.
type Result struct {
	// Model is the one that was given, if there are no Counts.
	Model *onnx.Model
	// Counts has the rewrites by name.
	Counts map[string]int
	// Checks are evaluated on the host, and leave the model as it is.
	Checks []program.Check
}

// Model rewrites a checked model into a form that the target computes exactly, and finds the checks of its float inputs.
// It does not change the original, whose weights the result shares. What the rewrites leave unused is dropped.
func Model(original *onnx.Model, t Target) (Result, error) {
	counts := map[string]int{}
	m, err := inline(original, t, counts)
	if err != nil {
		return Result{}, fmt.Errorf("inlining the model's functions: %w", err)
	}
	m = raiseOpset(m, t)
	g, first, beforeIntegers := m.Index(), newPass(t), map[string]bool{}
	checks := first.checkFloatInputs(g)
	if replacements := first.checkResults(g); len(replacements) > 0 {
		m, counts[resultChecked] = g.Replace(replacements), len(replacements)
		g = m.Index()
	}
	for round := range maxRounds {
		p := newPass(t)
		p.laterRound, p.beforeIntegers, p.overflowed = round > 0, beforeIntegers, first.overflowed
		replacements := map[*onnx.Node][]*onnx.NodeProto{}
		p.rewriteGraph(g, replacements, counts)
		if len(replacements) > 0 {
			m = g.Replace(replacements)
			g = m.Index()
			continue
		}
		countRespelt(g, t, counts)
		if round > 0 {
			m = g.Pruned()
		} else if len(counts) == 0 {
			m = original
		}
		return Result{m, counts, checks}, nil
	}
	return Result{}, errors.New("lowering the model does not come to an end, which is a bug in puretrt")
}

// inline replaces the calls of a model's own functions with their bodies, since the
// parser would run its own operator in place of a function of the same name.
func inline(m *onnx.Model, t Target, counts map[string]int) (*onnx.Model, error) {
	if len(m.GetFunctions()) == 0 {
		return m, nil
	}
	keep := slices.Clone(t.ExcludeOps)
	for _, f := range m.GetFunctions() {
		if t.prefersPlugin(f.GetName()) {
			keep = append(keep, f.GetName())
		}
	}
	inlined := m.Clone()
	calls, err := inlined.InlineFunctions(inlined.Names(), keep...)
	if err != nil || calls == 0 {
		return m, err
	}
	counts[Inlined] = calls
	// The arguments of a call can leave a node in need of repair.
	if changed := repairGraph(inlined.IndexTypes()); changed > 0 {
		counts[repaired] = changed
	}
	return inlined, nil
}

// rewriteGraph finds the replacement of each node that has one. The bodies of a replaced node wait for the next round.
func (p *pass) rewriteGraph(g *onnx.Graph, replacements map[*onnx.Node][]*onnx.NodeProto, counts map[string]int) {
	for _, n := range g.Nodes {
		if name, nodes := p.rewriteNode(n); nodes != nil {
			replacements[n] = nodes
			counts[name]++
			p.inheritOverflow(n, nodes)
			continue
		}
		for _, body := range n.Bodies {
			p.rewriteGraph(body, replacements, counts)
		}
	}
}

func (p *pass) rewriteNode(n *onnx.Node) (name string, nodes []*onnx.NodeProto) {
	if slices.Contains(p.target.ExcludeOps, n.GetOpType()) || (node{n, p}).isCustom() {
		return "", nil
	}
	for _, r := range rewrites {
		if r.ops[n.Op()] && r.needed(p.target) {
			if nodes := r.apply(node{n, p}); nodes != nil {
				return r.name, nodes
			}
		}
	}
	return node{n, p}.fold()
}
