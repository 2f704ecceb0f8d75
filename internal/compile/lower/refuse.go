package lower

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

// Refusals lists the nodes of a lowered model, or of a part of one, that must be kept
// from the target whatever its parser says. It takes time in proportion to the graph.
func Refusals(m *onnx.Model, t Target) (refused []onnx.NodeError) {
	p := newPass(t)
	for i, n := range m.Index().Nodes {
		if reason := p.refusal(n); reason != "" {
			refused = append(refused, onnx.NodeError{Index: i, Op: n.GetOpType(), Reason: reason})
		}
	}
	return refused
}

// refusal says why a node, or one in its bodies, is refused, or returns "".
func (p *pass) refusal(indexed *onnx.Node) string {
	n := node{indexed, p}
	// The last of these must see every node, in order.
	if reason := cmp.Or(wideOperand(n), unsupportedForm(n), tooLongTopK(n), gridSampleRank(n), mistakenForStandard(n), brokenRule(n), losesNaNInOldOpset(n), computesFloat64(n)); reason != "" {
		return reason
	}
	for _, body := range n.Bodies {
		for _, inner := range body.Nodes {
			if reason := p.refusal(inner); reason != "" {
				return fmt.Sprintf("%s in its body: %s", inner.Describe(), reason)
			}
		}
	}
	return ""
}

func brokenRule(n node) string {
	if !n.IsStandard() && n.GetDomain() != "com.microsoft" || n.isCustom() {
		return ""
	}
	rules := everyParser[n.GetOpType()]
	if n.target.hasOlderParser() {
		rules = slices.Concat(rules, olderParser[n.GetOpType()])
	}
	for _, r := range rules {
		if reason := r(n); reason != "" {
			return reason
		}
	}
	return ""
}

// A rule returns why a node is refused, or "".
type rule func(n node) string

// ruleSet holds the rules of each operator.
type ruleSet map[string][]rule

// byOperator takes rules under lists of operators that are separated by spaces.
func byOperator(lists ruleSet) ruleSet {
	set := ruleSet{}
	for _, ops := range slices.Sorted(maps.Keys(lists)) {
		for op := range strings.FieldsSeq(ops) {
			set[op] = append(set[op], lists[ops]...)
		}
	}
	return set
}

func when(reason string, holds func(n node) bool) rule {
	return func(n node) string {
		if holds(n) {
			return reason
		}
		return ""
	}
}
