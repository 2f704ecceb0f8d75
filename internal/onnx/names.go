package onnx

import (
	"maps"
	"slices"
	"strconv"
)

// named is a value, an initializer, a node or an attribute.
type named interface{ GetName() string }

// NameSet returns the names in a list.
func NameSet[T named](list []T) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, item := range list {
		set[item.GetName()] = true
	}
	return set
}

// HasName reports whether something in a list has the name.
func HasName[T named](list []T, name string) bool {
	return slices.ContainsFunc(list, func(item T) bool { return item.GetName() == name })
}

// Names hands out names that no value or node of a model has, in any of its graphs.
type Names struct {
	taken map[string]bool
	next  map[string]int // the last suffix tried for each base name
}

// Names collects the names in use.
func (m *Model) Names() *Names {
	taken := map[string]bool{"": true}
	for g := range m.GetGraph().AllGraphs() {
		maps.Copy(taken, NameSet(slices.Concat(g.GetInput(), g.GetOutput(), g.GetValueInfo())))
		maps.Copy(taken, g.initializerNames())
		for _, n := range g.GetNode() {
			taken[n.GetName()] = true
			for _, name := range slices.Concat(n.GetInput(), n.GetOutput()) {
				taken[name] = true
			}
		}
	}
	return &Names{taken, map[string]int{}}
}

// Fresh returns base, or base with a number if that name is in use.
func (s *Names) Fresh(base string) string {
	name := base
	for s.taken[name] {
		s.next[base]++
		name = base + "_" + strconv.Itoa(s.next[base])
	}
	s.taken[name] = true
	return name
}

// NewNode makes a node of the standard domain with one output, and names it after that.
func (s *Names) NewNode(op string, inputs []string, output string, attrs ...*AttributeProto) *NodeProto {
	return NewNode(op, s.Fresh(output+"_"+op), inputs, []string{output}, attrs...)
}
