// Package program is the plain data that passes from package compile to package execute.
package program

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Program is a model as a list of steps. Each step takes its inputs, by name, from
// the program's inputs and the outputs of the steps before it.
type Program struct {
	Inputs, Outputs Signature
	Steps           []Step
	// Checks come before each run. The checks in the graph are among Outputs: see [FlagName].
	Checks []Check
	// Constants names what the model lists as an input and also gives an initializer. It is built in, and cannot be fed.
	Constants []string
	// Profiles are the user's optimization profiles.
	Profiles []trt.Profile
	// AxisNames has the names of the dimensions of the inputs and outputs, with "" for one that has none.
	AxisNames map[string][]string
	// BarePlan says that the program is one plan with no model. Its inputs and outputs are those of the engine.
	BarePlan bool
}

// Backend is what runs a step.
type Backend int

// The backends.
const (
	TensorRT Backend = iota // an engine that is built from the step's model, or cached
	Prebuilt                // an engine that came as a plan, or in a context model
	Fallback                // ONNX Runtime
)

// Step is one partition of a model.
type Step struct {
	// Name is what messages call the step: "the model" or "partition 2".
	Name            string
	Backend         Backend
	Nodes           []Node
	Inputs, Outputs Signature
	// EqualAxes pairs the input axes that have one name. TensorRT takes their sizes to be equal.
	EqualAxes [][2]Axis
	// Model is the step as a model that stands alone, for the fallback.
	Model *onnx.Model
}

// Node is a node of the model.
type Node struct {
	Name, Op string
	// Reason says why the node runs on the fallback.
	Reason string
}

// Axis is a named dimension of an input.
type Axis struct {
	Input, Name string
	Index       int
}

// Signature lists the inputs, or the outputs, of a program or step.
type Signature []tensor.Info

// Index returns the position of the named tensor, or -1.
func (s Signature) Index(name string) int {
	for i := range s {
		if s[i].Name == name {
			return i
		}
	}
	return -1
}

// Has reports whether the named tensor is listed.
func (s Signature) Has(name string) bool { return s.Index(name) >= 0 }

// SameNames reports whether other lists the same tensors, in any order.
func (s Signature) SameNames(other Signature) bool {
	return len(s) == len(other) && !slices.ContainsFunc(other, func(info tensor.Info) bool { return !s.Has(info.Name) })
}

// Clone returns a copy that shares no memory.
func (s Signature) Clone() Signature {
	s = slices.Clone(s)
	for i := range s {
		s[i].Shape = slices.Clone(s[i].Shape)
	}
	return s
}

// Names quotes the names, for a message.
func (s Signature) Names() string {
	if len(s) == 0 {
		return "none"
	}
	names := make([]string, len(s))
	for i, info := range s {
		names[i] = strconv.Quote(info.Name)
	}
	return strings.Join(names, ", ")
}

// FallbackSummary says in one line which nodes run on the fallback, which is at place, or returns "" if none does.
func (p *Program) FallbackSummary(place string) string {
	const shown = 5
	var nodes []string
	total, engines := 0, 0
	for _, step := range p.Steps {
		total += len(step.Nodes)
		if step.Backend != Fallback {
			engines++
			continue
		}
		for _, n := range step.Nodes {
			nodes = append(nodes, fmt.Sprintf("%q (%s): %s", n.Name, n.Op, n.Reason))
		}
	}
	count := len(nodes)
	if count == 0 {
		return ""
	}
	if count > shown {
		nodes = append(nodes[:shown], "the report has the rest")
	}
	return fmt.Sprintf("%d of %d nodes run %s, on ONNX Runtime, and the others in %d engines: %s", count, total, place, engines, strings.Join(nodes, "; "))
}
