package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// splitter holds the state of one Split. Nodes only ever move from TensorRT to
// the fallback, which is why it ends.
type splitter struct {
	*graph
	Options
	inferred bool
	// fine says that the cuts have all that is known of their shapes. doubtful says that
	// they have less, and that a node was refused whose operands are among those concerned.
	fine, doubtful bool
	accepted       map[string]bool // segments that the parser has passed, by segment.key
	unsure         map[*node]bool  // refused in a window whose inputs had vague shapes
}

// Split divides a model into parts, in the order in which they must run. A
// model that TensorRT takes whole costs one call of the parser and comes back as
// itself. Otherwise nodes that no output needs are dropped, and each TensorRT
// part has been passed by the parser as it is returned.
//
// The shapes at the cuts are in the parts' cache keys. So that those do not change whenever
// inference learns more, they are ONNX Runtime's, unless finer ones keep more nodes on TensorRT.
func Split(ctx context.Context, model *onnx.Model, options Options) ([]Part, error) {
	s := &splitter{Options: options}
	parts, err := s.split(ctx, model)
	if err != nil || !s.doubtful {
		return parts, err
	}
	finer := &splitter{Options: options, fine: true}
	if better, err := finer.split(ctx, model); err == nil && len(finer.on(Fallback)) < len(s.on(Fallback)) {
		return better, nil
	}
	return parts, ctx.Err()
}

func (s *splitter) split(ctx context.Context, model *onnx.Model) ([]Part, error) {
	g, err := newGraph(model, s.ExcludeOps)
	if err != nil {
		return nil, err
	}
	s.graph, s.accepted, s.unsure = g, map[string]bool{}, map[*node]bool{}
	round := 1
	if s.markObvious() {
		a, err := s.ask(ctx, model)
		if err != nil {
			return nil, err
		}
		if a.supported {
			whole := []segment{{TensorRT, s.work}}
			s.dropSmall(whole)
			if s.NoFallback && whole[0].backend == Fallback {
				return nil, s.unsupported()
			}
			return []Part{{Backend: whole[0].backend, Nodes: describe(s.work), Model: model}}, nil
		}
		s.reject(a.refused)
		round++
	}

	segments, err := s.refine(ctx, round)
	if err != nil {
		return nil, err
	}
	s.dropSmall(segments)
	if s.WeighCuts {
		s.dropUnprofitable(segments)
	}
	if s.NoFallback && s.uses(Fallback) {
		return nil, s.unsupported()
	}
	return s.parts(merge(segments))
}

// refine proposes segments until the parser passes all of those meant for TensorRT.
func (s *splitter) refine(ctx context.Context, round int) ([]segment, error) {
	limit := cmp.Or(s.MaxIterations, DefaultMaxIterations)
	for ; ; round++ {
		if s.NoFallback && s.uses(Fallback) {
			return nil, s.listUnsupported(ctx)
		}
		if round > limit {
			for _, n := range s.work {
				n.demote(fmt.Sprintf("partitioning did not finish within the limit of %d iterations (trt_max_partition_iterations)", limit))
			}
		}
		segments, err := s.scheduleFit(ctx)
		if err != nil {
			return nil, err
		}
		done := true
		for _, r := range segments {
			if r.backend != TensorRT || s.accepted[r.key()] {
				continue
			}
			ok, err := s.verify(ctx, r.nodes)
			if err != nil {
				return nil, err
			}
			s.accepted[r.key()] = ok
			done = done && ok
		}
		if done {
			return segments, nil
		}
	}
}

// markObvious demotes what needs no parser to be ruled out, and tells whether
// the model is worth showing to the parser as it is.
func (s *splitter) markObvious() (whole bool) {
	whole = len(s.work) > 0
	for _, n := range s.nodes {
		if reason, failed := s.Unbuildable[NodeKey(n.proto)]; failed {
			n.demote(reason)
		}
		for _, inner := range s.within(n.proto) {
			if !slices.Contains(s.ExcludeOps, inner.GetOpType()) {
				continue
			}
			if inner == n.proto {
				n.demote("excluded by trt_op_types_to_exclude")
			} else {
				n.demote("holds a " + inner.GetOpType() + " node, which is excluded by trt_op_types_to_exclude")
			}
		}
		whole = whole && n.backend == TensorRT
	}
	for _, v := range s.inputs {
		// The parser would take an input of unknown rank for a scalar.
		if why := s.unfitInput(v); why != "" {
			whole = false
			for _, n := range v.consumers {
				n.demote(why)
			}
		}
	}
	for _, v := range s.outputs {
		switch why := s.unfitOutput(v); {
		// The parser renames an input that is also an output.
		case v.producer == nil:
			whole = false
		case why != "" && v.Declared.Known():
			whole = false
			v.producer.demote(why)
		case v.Info.Info().DataType == tensor.TypeUndefined: // it has to be inferred first
			whole = false
		}
	}
	return whole
}

// dropSmall sends the segments below MinSubgraphSize to the fallback.
func (s *splitter) dropSmall(segments []segment) {
	for i, r := range segments {
		if r.backend != TensorRT || len(r.nodes) >= s.MinSubgraphSize {
			continue
		}
		segments[i].backend = Fallback
		for _, n := range r.nodes {
			n.demote(fmt.Sprintf("its partition of %d nodes is smaller than the minimum of %d (trt_min_subgraph_size)",
				len(r.nodes), s.MinSubgraphSize))
		}
	}
}

// on returns the nodes that a backend has.
func (s *splitter) on(b Backend) []*node {
	return slices.DeleteFunc(slices.Clone(s.work), func(n *node) bool { return n.backend != b })
}

func (s *splitter) uses(b Backend) bool {
	return slices.ContainsFunc(s.work, func(n *node) bool { return n.backend == b })
}

func (s *splitter) parts(segments []segment) ([]Part, error) {
	var errs []error
	parts := make([]Part, len(segments))
	for i, r := range segments {
		inputs, outputs := edges(r.nodes)
		parts[i] = Part{Backend: r.backend, Nodes: describe(r.nodes), Model: s.extract(r.nodes, inputs, outputs)}
		for _, v := range inputs {
			if r.backend == Fallback && v.producer != nil && !v.Type.Known() {
				errs = append(errs, fmt.Errorf("the type of %q, an output of node %q, cannot be inferred: add it to the model's value_info",
					v.Name, v.producer.name()))
			}
		}
	}
	return parts, errors.Join(errs...)
}
