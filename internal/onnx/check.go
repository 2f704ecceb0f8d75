package onnx

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Check is CheckStructure and then CheckExternal. Call it before a model goes to
// NVIDIA's parser, which crashes on some invalid graphs and opens whatever files
// a model names.
func (m *Model) Check() error {
	err := m.CheckStructure()
	if err == nil {
		err = m.CheckExternal()
	}
	if err != nil && m.Path != "" {
		return fmt.Errorf("%s: %w", m.Path, err)
	}
	return err
}

// CheckStructure checks the graph without opening a file or inferring types and
// shapes. Its errors wrap ErrInvalid. Nodes that are out of order are sorted in
// place; a sorted model is not written to.
func (m *Model) CheckStructure() error {
	if err := m.checkStructure(); err != nil {
		return fmt.Errorf("%w: %w; export the model again, or fix the tool that edited it", ErrInvalid, err)
	}
	return nil
}

func (m *Model) checkStructure() error {
	g := m.GetGraph()
	switch {
	case g == nil:
		return errors.New("it has no graph")
	case len(m.OpsetImport) == 0:
		return errors.New("it imports no opset")
	}
	if err := (&scope{opset: m.Opset("")}).check(g); err != nil {
		return err
	}
	weights := g.initializerNames()
	for _, v := range g.Input {
		tt := v.GetType().GetTensorType()
		// An empty type, not a nil Value: kinds that onnx.proto lacks are unknown fields.
		untyped := proto.Size(v.GetType()) == 0 || tt != nil && dataType(tt.GetElemType()) == 0
		if untyped && !weights[v.GetName()] {
			return fmt.Errorf("input %q has no data type", v.GetName())
		}
	}
	return m.checkFunctions()
}

// scope holds the values that one graph defines. An inner graph may reuse an
// outer name: ONNX forbids it, but exporters do it and runtimes accept it.
type scope struct {
	outer *scope
	depth int
	opset int64
	// producer is the index of the node that gives each value, or given.
	producer map[string]int
}

// given stands for an input or initializer in scope.producer.
const given = -1

func (s *scope) defines(name string) bool {
	for ; s != nil; s = s.outer {
		if _, ok := s.producer[name]; ok {
			return true
		}
	}
	return false
}

func (s *scope) check(g *GraphProto) error {
	if s.depth > MaxNesting {
		return fmt.Errorf("graphs are nested more than %d deep, which is the limit", MaxNesting)
	}
	if err := s.define(g); err != nil {
		return err
	}
	for _, n := range g.GetNode() {
		if err := s.checkNode(n); err != nil {
			return fmt.Errorf("%s: %w", n.Describe(), err)
		}
	}
	if len(g.GetOutput()) == 0 {
		return errors.New("the graph has no outputs")
	}
	for _, v := range g.Output {
		if !s.defines(v.GetName()) {
			return fmt.Errorf("no node, input or initializer gives the graph's output %q", v.GetName())
		}
	}
	for _, v := range slices.Concat(g.Input, g.Output, g.ValueInfo) {
		if rank := len(v.GetType().GetTensorType().GetShape().GetDim()); rank > MaxRank {
			return fmt.Errorf("value %q has %d dimensions, and the limit is %d", v.GetName(), rank, MaxRank)
		}
	}
	return g.Sort()
}

func (s *scope) define(g *GraphProto) error {
	s.producer = make(map[string]int, len(g.GetNode())+len(g.GetInitializer()))
	for _, v := range g.GetInput() {
		if _, twice := s.producer[v.GetName()]; twice {
			return fmt.Errorf("two inputs are named %q", v.GetName())
		}
		s.producer[v.GetName()] = given
	}
	weights := map[string]*TensorProto{}
	for _, t := range appendSparse(slices.Clip(g.GetInitializer()), g.GetSparseInitializer()...) {
		if err := t.check(); err != nil {
			return fmt.Errorf("initializer %q: %w", t.GetName(), err)
		}
	}
	for _, t := range g.GetInitializer() {
		// Quantization tools repeat initializers, which is harmless if they agree.
		if first := weights[t.GetName()]; first != nil && !proto.Equal(first, t) {
			return fmt.Errorf("two different initializers are named %q", t.GetName())
		}
		weights[t.GetName()] = t
	}
	for name := range g.initializerNames() {
		s.producer[name] = given
	}
	if _, ok := s.producer[""]; ok {
		return errors.New("an input or initializer has no name")
	}
	for i, n := range g.GetNode() {
		for _, name := range n.GetOutput() {
			first, twice := s.producer[name]
			switch {
			case twice && first == given:
				return fmt.Errorf("%s: its output %q is already an input or initializer", n.Describe(), name)
			case twice:
				return fmt.Errorf("%s: its output %q is already given by %s", n.Describe(), name, g.Node[first].Describe())
			case name != "":
				s.producer[name] = i
			}
		}
	}
	return nil
}

func (s *scope) checkNode(n *NodeProto) error {
	if n.GetOpType() == "" {
		return errors.New("it has no operator")
	}
	if n.IsStandard() && s.opset < 1 {
		return errors.New("the model imports no opset for the standard operators")
	}
	if err := checkSignature(n, s.opset); err != nil {
		return err
	}
	for _, name := range n.Input {
		if name != "" && !s.defines(name) {
			return fmt.Errorf("no node, input or initializer gives its input %q", name)
		}
	}
	seen := map[string]*AttributeProto{}
	for _, a := range n.Attribute {
		if first := seen[a.GetName()]; first != nil && !proto.Equal(first, a) {
			return fmt.Errorf("it has two different attributes named %q", a.GetName())
		}
		seen[a.GetName()] = a
		if err := s.checkAttribute(a); err != nil {
			return fmt.Errorf("attribute %q: %w", a.GetName(), err)
		}
	}
	return nil
}

func (s *scope) checkAttribute(a *AttributeProto) error {
	if a.GetName() == "" {
		return errors.New("it has no name")
	}
	empty := a.GetType() == AttributeProto_TENSOR && a.T == nil || a.GetType() == AttributeProto_GRAPH && a.G == nil
	if empty && a.GetRefAttrName() == "" {
		return errors.New("it has no value")
	}
	for _, t := range a.storedTensors() {
		if err := t.check(); err != nil {
			return err
		}
	}
	for _, g := range (&NodeProto{Attribute: []*AttributeProto{a}}).Subgraphs() {
		if err := (&scope{outer: s, depth: s.depth + 1, opset: s.opset}).check(g); err != nil {
			return err
		}
	}
	return nil
}
