package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// opaque reports whether v cannot be passed between parts at all.
func (v *value) opaque() bool { return v.Type.DataType().Bits() == 0 }

// plainData reports whether v's type says all that the parser could find out by
// seeing how it is made: the shape is fixed, and it is no shape itself.
func (v *value) plainData() bool {
	t := v.Type
	return t.Shape != nil && t.Shape.Len() >= 0 && t.Elem != tensor.TypeInt64 && t.Elem != tensor.TypeInt32
}

// setTypes gives each value the type that ONNX Runtime inferred, and the index's rules fill the gaps.
// The file's sizes count only for an operator that neither knows, such as a plugin. Unless
// fine is set, a shape has no more than ONNX Runtime tells, and nothing from a computed Reshape.
func (g *graph) setTypes(inferred map[string]tensor.Info, fine bool) {
	own := map[*onnx.Value]tensor.Shape{}
	for _, n := range g.nodes {
		for _, v := range n.writes {
			own[v.Value] = v.Type.Shape
		}
	}
	g.index.Infer(func(v *onnx.Value) onnx.Type {
		info, ok := inferred[v.Name]
		switch {
		case ok && v.Producer.Graph == g.index:
		case v.Producer.KnownOperator():
			return onnx.Type{}
		default:
			return v.Declared
		}
		t := onnx.Type{Elem: info.DataType, Shape: slices.Clone(info.Shape), Other: info.DataType == tensor.TypeUndefined}
		if t.Shape == nil && own[v] != nil && (fine || v.From() == "Reshape") {
			t.Shape = slices.Repeat(tensor.Shape{-1}, len(own[v]))
		}
		for axis, size := range own[v] {
			if fine && size >= 0 && axis < len(t.Shape) {
				t.Shape[axis] = size
			}
		}
		return t
	})
	for _, n := range g.nodes {
		for _, v := range n.writes {
			v.coarse = !fine && own[v.Value] != nil && !slices.Equal(own[v.Value], v.Type.Shape)
		}
	}
}

// inferOnce replaces the file's types by inferred ones. Inference fails as a
// whole on an operator that ONNX Runtime lacks, such as a TensorRT plugin, so
// it is tried again without the operators that its error names.
func (s *splitter) inferOnce(ctx context.Context) error {
	if s.inferred || s.Infer == nil || s.NoFallback {
		s.inferred = true
		return nil
	}
	s.inferred = true
	without := map[string]bool{"EPContext": true}
	for {
		nodes := s.inferable(without)
		inputs, _ := edges(nodes)
		var names []string
		for _, n := range nodes {
			for _, v := range n.writes {
				if v.output || len(v.consumers) > 0 {
					names = append(names, v.Name)
				}
			}
		}
		infos, err := s.Infer(ctx, s.extract(nodes, inputs, nil), names)
		if err == nil {
			s.setTypes(infos, s.fine)
			return nil
		}
		words := setOf(strings.FieldsFunc(err.Error(), func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }))
		before := len(without)
		for _, n := range nodes {
			for _, inner := range s.within(n.proto) {
				if words[inner.GetOpType()] {
					without[inner.GetOpType()] = true
				}
			}
		}
		if len(without) == before {
			return fmt.Errorf("inferring the types at partition edges: %w", err)
		}
	}
}

// inferable returns the nodes that hold none of the operators, and whose inputs
// come from such nodes or have a type already.
func (s *splitter) inferable(without map[string]bool) []*node {
	nodes := slices.DeleteFunc(slices.Clone(s.work), func(n *node) bool {
		return slices.ContainsFunc(s.within(n.proto), func(p *onnx.NodeProto) bool { return without[p.GetOpType()] })
	})
	return reachable(nodes, func(v *value) bool { return !v.computed() || !v.opaque() })
}
