package partition

import (
	"context"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// maxRank is the most dimensions that a TensorRT tensor has.
const maxRank = 8

// unfitOutput says why an engine cannot have v as an output, or nothing.
func (s *splitter) unfitOutput(v *value) string {
	switch t := v.Type; {
	case !t.Known():
		return fmt.Sprintf("the type of %q is not known, so it cannot enter or leave an engine", v.Name)
	case t.DataType() == tensor.TypeUndefined:
		return fmt.Sprintf("%q is not a tensor, so it cannot enter or leave an engine", v.Name)
	case v.opaque() || s.EdgeType != nil && !s.EdgeType(t.Elem):
		return fmt.Sprintf("%q has type %s, which cannot enter or leave an engine", v.Name, t.Elem)
	case len(t.Shape) > maxRank:
		return fmt.Sprintf("%q has %d dimensions, and TensorRT allows %d", v.Name, len(t.Shape), maxRank)
	}
	return ""
}

// unfitInput says why an engine cannot have v as an input, or nothing.
func (s *splitter) unfitInput(v *value) string {
	why := s.unfitOutput(v)
	if why == "" && v.Type.Shape == nil {
		return fmt.Sprintf("the rank of %q is not known, so it cannot enter an engine", v.Name)
	}
	return why
}

// scheduleFit returns segments in which every engine has inputs and outputs that an
// engine can have, and demotes nodes until that is so.
func (s *splitter) scheduleFit(ctx context.Context) ([]segment, error) {
	for {
		if s.uses(Fallback) && s.uses(TensorRT) {
			if err := s.inferOnce(ctx); err != nil {
				return nil, err
			}
		}
		if !s.NoFallback {
			s.spread()
		}
		segments, changed := s.schedule()
		if !s.inferred && needsInference(segments) {
			if err := s.inferOnce(ctx); err != nil {
				return nil, err
			}
			continue
		}
		mixed := s.uses(Fallback)
		for _, r := range segments {
			if r.backend == TensorRT {
				changed = s.checkEngine(r.nodes, mixed) || changed
			}
		}
		if s.NoFallback && changed {
			return nil, s.unsupported()
		}
		if !changed {
			return segments, nil
		}
	}
}

// needsInference tells whether some edge has a type that the file cannot be trusted for.
func needsInference(segments []segment) bool {
	if len(segments) == 1 && segments[0].backend == Fallback {
		return false
	}
	return slices.ContainsFunc(segments, func(r segment) bool {
		inputs, outputs := edges(r.nodes)
		return slices.ContainsFunc(inputs, func(v *value) bool { return v.producer != nil && v.producer.backend != EPContext }) ||
			r.backend == TensorRT && slices.ContainsFunc(outputs, func(v *value) bool { return !v.Type.Known() })
	})
}

// checkEngine demotes the nodes at those inputs and outputs that an engine cannot have.
func (s *splitter) checkEngine(nodes []*node, mixed bool) (changed bool) {
	inputs, outputs := edges(nodes)
	unfit := map[*value]string{}
	for _, v := range inputs {
		unfit[v] = s.unfitInput(v)
	}
	for _, n := range nodes {
		if mixed && len(inputs) == 0 {
			changed = n.demote("it depends on no input, and is not worth an engine of its own") || changed
		}
		for _, v := range n.reads {
			changed = unfit[v] != "" && n.demote(unfit[v]) || changed
		}
	}
	for _, v := range outputs {
		why := s.unfitOutput(v)
		changed = why != "" && v.producer.demote(why) || changed
	}
	return changed
}

// spread demotes the neighbours of fallback nodes where the value between them cannot
// enter or leave an engine, and their neighbours in turn. checkEngine would
// find the same nodes, but only one step for each schedule.
func (s *splitter) spread() {
	queue := s.on(Fallback)
	for i := 0; i < len(queue); i++ {
		for _, v := range queue[i].reads {
			if v.computed() {
				if why := s.unfitOutput(v); why != "" && v.producer.demote(why) {
					queue = append(queue, v.producer)
				}
			}
		}
		for _, v := range queue[i].writes {
			if why := s.unfitInput(v); why != "" && v.computed() {
				for _, n := range v.consumers {
					if n.demote(why) {
						queue = append(queue, n)
					}
				}
			}
		}
	}
}
