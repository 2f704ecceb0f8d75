package epcontext

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/onnx"
)

// Part is one piece of a partitioned model.
type Part struct {
	// Model is the piece as a model of its own. For an engine only its
	// inputs and outputs are used.
	Model *onnx.Model
	// Engine is nil for a piece that runs on the fallback.
	Engine *Engine
}

// Assemble joins the parts into a model with the inputs and outputs of
// original: an EPContext node for each engine, and for the other parts their
// nodes and the weights that those need. External weights still point into
// the original's folder; Write moves them.
func Assemble(original *onnx.Model, parts []Part) (*onnx.Model, error) {
	from := original.GetGraph()
	g := &onnx.GraphProto{Name: new(cmp.Or(from.GetName(), "context")), Output: from.GetOutput()}
	m := original.With(&onnx.ModelProto{
		IrVersion:     new(max(original.GetIrVersion(), 4)), // initializers need not be inputs
		ProducerName:  new("puretrt"),
		Domain:        original.Domain,
		ModelVersion:  original.ModelVersion,
		DocString:     original.DocString,
		MetadataProps: original.GetMetadataProps(),
		OpsetImport:   original.GetOpsetImport(),
		Graph:         g,
	})
	// Parts repeat the constants that they share.
	defined, described := nameSet{}, nameSet{}
	for _, in := range original.Inputs() {
		defined.add(in.Name)
	}
	for _, v := range from.GetInput() {
		if defined[v.GetName()] && described.add(v.GetName()) {
			g.Input = append(g.Input, v)
		}
	}
	maps.Copy(described, onnx.NameSet(g.Output))
	for _, p := range parts {
		if p.Engine != nil {
			maps.Copy(defined, onnx.NameSet(p.Model.GetGraph().GetOutput()))
		}
	}
	for i, p := range parts {
		pg := p.Model.GetGraph()
		for _, v := range slices.Concat(pg.GetOutput(), pg.GetInput()) {
			if !onnx.HasName(pg.GetInitializer(), v.GetName()) && v.GetType() != nil && described.add(v.GetName()) {
				g.ValueInfo = append(g.ValueInfo, v)
			}
		}
		if p.Engine != nil {
			e := *p.Engine
			e.Name = cmp.Or(e.Name, fmt.Sprintf("puretrt_engine_%d", i))
			n, err := NewNode(e, p.Model)
			if err != nil {
				return nil, err
			}
			g.Node = append(g.Node, n)
			continue
		}
		m.Functions = original.GetFunctions()
		addWeights(g, pg, defined.add)
		for _, n := range pg.GetNode() {
			fresh := false
			for _, out := range n.GetOutput() {
				fresh = out != "" && defined.add(out) || fresh
			}
			if fresh {
				g.Node = append(g.Node, n)
			}
		}
	}
	// An output may be a bare initializer, which no part computes.
	addWeights(g, from, func(name string) bool { return onnx.HasName(g.Output, name) && defined.add(name) })

	m = m.Clone()
	m.SetOpset(domain, max(m.Opset(domain), 1))
	if err := m.CheckStructure(); err != nil {
		return nil, fmt.Errorf("the parts do not make up the model: %w", err)
	}
	if size := proto.Size(m.ModelProto); size > onnx.MaxFileSize {
		return nil, errTooLarge(int64(size))
	}
	return m, nil
}

type nameSet map[string]bool

// add reports whether name is new.
func (s nameSet) add(name string) bool {
	had := s[name]
	s[name] = true
	return !had
}

func addWeights(to, from *onnx.GraphProto, wanted func(name string) bool) {
	for _, t := range from.GetInitializer() {
		if wanted(t.GetName()) {
			to.Initializer = append(to.Initializer, t)
		}
	}
	for _, t := range from.GetSparseInitializer() {
		if wanted(t.GetValues().GetName()) {
			to.SparseInitializer = append(to.SparseInitializer, t)
		}
	}
}
