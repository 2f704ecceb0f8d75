package partition

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

const (
	firstWindow = 32  // nodes in the first candidate after a rejected node
	maxContext  = 128 // earlier nodes added to a window, see withContext
)

// answer is the parser's Support, traced back to the graph's nodes.
type answer struct {
	supported bool
	refused   map[*node]string
	reason    string // for a refusal that points at no node
	vague     bool   // the candidate was cut where a shape is not fully known
}

// verify asks the parser about a segment. If it refuses, at least one node is demoted.
func (s *splitter) verify(ctx context.Context, nodes []*node) (bool, error) {
	inputs, outputs := edges(nodes)
	a, err := s.ask(ctx, s.extract(nodes, inputs, outputs))
	if err != nil || a.supported {
		return a.supported, err
	}
	if err := s.inferOnce(ctx); err != nil {
		return false, err
	}
	s.reject(a.refused)
	demoted := func(n *node) bool { return n.backend != TensorRT }
	if err := s.scan(ctx, nodes[slices.IndexFunc(nodes, demoted)+1:]); err != nil {
		return false, err
	}
	if !slices.ContainsFunc(nodes, demoted) {
		for _, n := range nodes {
			s.reject(map[*node]string{n: a.reason})
		}
	}
	return false, nil
}

// scan demotes every node of the list that the parser refuses.
//
// The parser often stops at its first error, so showing it all that is left
// after each one would take quadratic time. Instead a window starts after the
// last refused node and doubles until it holds the next, which costs a few
// times the distance between the two.
func (s *splitter) scan(ctx context.Context, nodes []*node) error {
	for len(nodes) > 0 {
		good, bad := 0, min(firstWindow, len(nodes))
		a, err := s.askWindow(ctx, nodes[:bad])
		for err == nil && a.supported {
			if bad == len(nodes) {
				return nil
			}
			good, bad = bad, min(2*bad, len(nodes))
			a, err = s.askWindow(ctx, nodes[:bad])
		}
		// If the parser names no node, the shortest refused window ends in it.
		for err == nil && len(a.refused) == 0 && bad-good > 1 {
			middle := (good + bad) / 2
			var half answer
			half, err = s.askWindow(ctx, nodes[:middle])
			if half.supported {
				good = middle
			} else {
				a, bad = half, middle
			}
		}
		if err != nil {
			return err
		}
		if len(a.refused) == 0 {
			a.refused = map[*node]string{nodes[bad-1]: a.reason}
		}
		s.reject(a.refused)
		for n := range a.refused {
			s.unsure[n] = a.vague
		}
		nodes = nodes[slices.IndexFunc(nodes, func(n *node) bool { return a.refused[n] != "" })+1:]
	}
	return nil
}

// askWindow asks about as much of a window as can be made into a model. The answer
// names only nodes of the window.
func (s *splitter) askWindow(ctx context.Context, window []*node) (answer, error) {
	window = slices.DeleteFunc(slices.Clone(window), func(n *node) bool { return n.backend != TensorRT })
	members := setOf(window)
	for _, nodes := range [][]*node{withContext(window), window} {
		nodes = reachable(nodes, func(v *value) bool { return v.constant() || s.unfitInput(v) == "" })
		inputs, outputs := edges(nodes)
		outputs = slices.DeleteFunc(outputs, func(v *value) bool { return s.unfitOutput(v) != "" })
		if len(outputs) == 0 {
			break
		}
		a, err := s.ask(ctx, s.extract(nodes, inputs, outputs))
		a.vague = slices.ContainsFunc(inputs, func(v *value) bool { return !v.IsInput && !v.plainData() })
		named := len(a.refused)
		maps.DeleteFunc(a.refused, func(n *node, _ string) bool { return !members[n] })
		if err != nil || named == 0 || len(a.refused) > 0 {
			return a, err
		}
		// It stopped in the context, which was itself cut short: try without.
	}
	return answer{supported: true}, nil
}

// withContext adds the nearest ancestors behind a window's dynamic and integer
// inputs. The parser may need to work out those shapes itself, and would refuse
// a good node for a cut that the real part will not have.
func withContext(window []*node) []*node {
	nodes, seen := slices.Clone(window), setOf(window)
	for i := 0; i < len(nodes); i++ {
		for _, v := range nodes[i].reads {
			if v.computed() && !v.plainData() && v.producer.backend == TensorRT && !seen[v.producer] &&
				len(nodes) < len(window)+maxContext {
				seen[v.producer] = true
				nodes = append(nodes, v.producer)
			}
		}
	}
	slices.SortFunc(nodes, byPosition)
	return nodes
}

// reachable leaves out the nodes that read a value which no kept node makes, and which is not available from outside.
func reachable(nodes []*node, available func(*value) bool) (kept []*node) {
	inside := map[*node]bool{}
	for _, n := range nodes {
		if !slices.ContainsFunc(n.reads, func(v *value) bool { return !inside[v.producer] && !available(v) }) {
			inside[n] = true
			kept = append(kept, n)
		}
	}
	return kept
}

func (s *splitter) reject(refused map[*node]string) {
	for n, reason := range refused {
		if n.demote(reason) && slices.ContainsFunc(n.reads, func(v *value) bool { return v.coarse }) {
			s.doubtful = true
		}
	}
}

// ask puts a candidate to the parser, and works out which nodes its errors are about.
func (s *splitter) ask(ctx context.Context, candidate *onnx.Model) (answer, error) {
	if err := ctx.Err(); err != nil {
		return answer{}, err
	}
	support, err := s.Supports(ctx, candidate)
	if err != nil || support.Supported {
		return answer{supported: err == nil}, err
	}
	protos := candidate.GetGraph().GetNode()
	a := answer{refused: map[*node]string{}, reason: "the parser refused it without giving a reason"}
	refuse := func(i int, reason string) {
		if n := s.byProto[protos[i]]; n != nil && a.refused[n] == "" {
			a.refused[n] = reason
		}
	}
	locate := s.locator(protos)
	for _, e := range slices.Backward(support.Errors) {
		a.reason = cmp.Or(readable(e.Reason), a.reason)
	}
	for _, e := range support.Errors {
		if i := locate(e); i >= 0 {
			refuse(i, cmp.Or(readable(e.Reason), a.reason))
		}
	}
	// Beside an error the groups add nothing sure: they can be cut at an index
	// into a body, or at any node that omits an optional input.
	if len(support.Errors) == 0 && len(support.Groups) > 0 {
		proposed := setOf(slices.Concat(support.Groups...))
		for i := range protos {
			if !proposed[i] {
				refuse(i, "the parser left it out of the subgraphs that it supports")
			}
		}
	}
	// A refused constant takes its users with it, since each would get a copy.
	for _, p := range protos {
		if n := s.byProto[p]; n != nil && a.refused[n] == "" {
			for _, v := range n.reads {
				if v.constant() && a.refused[v.producer] != "" {
					a.refused[n] = a.refused[v.producer]
				}
			}
		}
	}
	return a, nil
}

// locator returns a function that finds the node an error is about, or -1. For
// an error inside a body or a function, the parser's index counts in there.
func (s *splitter) locator(protos []*onnx.NodeProto) func(onnx.NodeError) int {
	type key struct{ name, op string }
	owners := map[key]int{} // -1 where several nodes match
	for i, p := range protos {
		for _, inner := range s.within(p) {
			for _, k := range []key{{nodeName(inner), inner.GetOpType()}, {nodeName(inner), ""}} {
				if owner, taken := owners[k]; taken && owner != i {
					owners[k] = -1
				} else {
					owners[k] = i
				}
			}
		}
	}
	return func(e onnx.NodeError) int {
		// Newer parsers call a node that has no name after its first output.
		for _, name := range []string{e.Name, strings.TrimPrefix(e.Name, "node_of_")} {
			if owner, ok := owners[key{name, e.Op}]; ok && owner >= 0 && name != "" {
				return owner
			}
		}
		if e.Index >= 0 && e.Index < len(protos) && (e.Op == "" || e.Op == protos[e.Index].GetOpType()) {
			return e.Index
		}
		return -1
	}
}

// readable puts a reason on one line. For an operator that it never supports,
// the parser quotes only the condition that failed.
func readable(reason string) string {
	reason = strings.Join(strings.Fields(reason), " ")
	if reason == "false" {
		return "the parser does not support this operator"
	}
	return reason
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
