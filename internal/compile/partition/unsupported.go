package partition

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// listUnsupported looks past the nodes known to be unsupported for the others,
// and returns them all as an *UnsupportedError.
//
// Without inference, shapes behind the first such node are vague, and the parser
// refuses good nodes for that. So a refusal that rests on vague shapes counts
// only if it stays the same, word for word, when the node is shown fixed ones.
func (s *splitter) listUnsupported(ctx context.Context) error {
	if err := s.scan(ctx, s.work); err != nil {
		return err
	}
	type refusal struct{ op, words string }
	refusalOf := func(n *node, reason string) refusal {
		return refusal{n.proto.Op(), strings.ReplaceAll(reason, n.name(), "")}
	}
	refusals, ops := map[refusal]bool{}, map[string]bool{}
	var unconfirmed []*node
	for _, n := range s.on(Fallback) {
		if s.unsure[n] {
			reason, err := s.askAlone(ctx, n)
			if err != nil {
				return err
			}
			if reason != n.reason {
				unconfirmed = append(unconfirmed, n)
				continue
			}
		}
		refusals[refusalOf(n, n.reason)], ops[n.proto.Op()] = true, true
	}
	if len(refusals) == 0 {
		return s.unsupported()
	}
	for _, n := range unconfirmed {
		n.backend, n.reason = TensorRT, ""
	}
	// The scan cannot reach nodes whose inputs have no known type. Those that
	// draw a refusal already seen are unsupported all the same.
	for _, n := range s.work {
		if n.backend == TensorRT && ops[n.proto.Op()] {
			reason, err := s.askAlone(ctx, n)
			if err != nil {
				return err
			}
			if reason != "" && refusals[refusalOf(n, reason)] {
				n.demote(reason)
			}
		}
	}
	return s.unsupported()
}

// askAlone returns the parser's reason for refusing a node whose inputs have
// made-up fixed shapes, or nothing if it takes the node.
func (s *splitter) askAlone(ctx context.Context, n *node) (string, error) {
	inputs, _ := edges([]*node{n})
	candidate := s.extract([]*node{n}, nil, nil)
	standIn := func(v *value) *onnx.ValueInfoProto {
		info := tensor.Info{Name: v.Name, DataType: v.Type.DataType(), Shape: slices.Clone(v.Type.Shape)}
		if s.unfitOutput(v) != "" {
			info.DataType, info.Shape = tensor.TypeFloat32, nil
		}
		if info.Shape == nil {
			info.Shape = tensor.Shape{1, 1}
		}
		for i, size := range info.Shape {
			if size < 0 {
				info.Shape[i] = 1
			}
		}
		return onnx.NewValueInfo(info)
	}
	for _, v := range inputs {
		candidate.Graph.Input = append(candidate.Graph.Input, standIn(v))
	}
	for _, v := range n.writes {
		candidate.Graph.Output = append(candidate.Graph.Output, standIn(v))
	}
	a, err := s.ask(ctx, candidate)
	return cmp.Or(a.refused[n], a.reason), err
}

func (s *splitter) unsupported() error {
	nodes := s.on(Fallback)
	return &UnsupportedError{describe(nodes), slices.ContainsFunc(nodes, func(n *node) bool { return s.callee(n.proto) == nil && NeedsPlugin(n.proto) })}
}
