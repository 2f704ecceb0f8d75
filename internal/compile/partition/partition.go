// Package partition splits a model into the parts that TensorRT can take and
// the parts that go to the fallback. It calls no native code: TensorRT's parser
// and ONNX Runtime's type inference are handed in as functions.
package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// Backend is what runs a part.
type Backend int

// The backends.
const (
	TensorRT  Backend = iota
	Fallback          // ONNX Runtime
	EPContext         // one node that holds, or points to, a built engine
	backends
)

func (b Backend) String() string {
	return [backends]string{"TensorRT", "fallback", "EPContext"}[b]
}

// Support is the parser's answer about a candidate.
type Support struct {
	Supported bool
	Groups    [][]int // runs of nodes that might be supported, as indices into the candidate
	Errors    []onnx.NodeError
}

// Supports asks a fresh parser about a candidate, which it must not change. An
// error means that the question could not be asked, and ends the split.
type Supports func(ctx context.Context, candidate *onnx.Model) (Support, error)

// Infer finds the types of the named values of a model, as ort.Infer does. A
// value that is not a tensor has TypeUndefined; one it cannot tell is left out.
type Infer func(ctx context.Context, model *onnx.Model, names []string) (map[string]tensor.Info, error)

// DefaultMaxIterations is what a zero Options.MaxIterations stands for.
const DefaultMaxIterations = 1000

// Options steer Split.
type Options struct {
	Supports Supports
	// Infer is called only if the model has to be cut. Without it, types come
	// from the file and from a few built-in rules.
	Infer Infer
	// NoFallback makes Split return an *UnsupportedError instead of any
	// Fallback part. Infer is then never called.
	NoFallback bool
	// MinSubgraphSize sends TensorRT parts of fewer nodes to the fallback.
	// Constants do not count.
	MinSubgraphSize int
	// WeighCuts sends there the parts that gain less than their cuts cost, when the fallback is on the GPU.
	WeighCuts bool
	// MaxIterations limits the rounds of proposing parts and asking the parser
	// about them. Past it, TensorRT gets nothing.
	MaxIterations int
	// ExcludeOps are operator types to keep from TensorRT, also where they are
	// inside a control flow body or a function.
	ExcludeOps []string
	// Unbuildable gives, by [NodeKey], the reasons of the nodes that the parser takes and that do not build.
	Unbuildable map[string]string
	// EdgeType tells whether an engine's input or output may have this type.
	// Nil allows every type of fixed size.
	EdgeType func(tensor.DataType) bool
}

// Node names one node of a part.
type Node = program.Node

// Part is a piece of a model. To run the model, start with a map of its inputs,
// let each part in turn read from and add to that map, and pick the model's
// outputs from it. An output that is also an input comes from no part.
type Part struct {
	Backend Backend
	// Nodes leaves out constants, which are copied into every part that uses them.
	Nodes []Node
	// Model stands alone, so a TensorRT part that fails to build can be given
	// to the fallback as it is. It shares nodes and weights with the original:
	// clone before changing them.
	Model *onnx.Model
}

// UnsupportedError lists the nodes that would need the fallback. Where a type
// behind an unsupported node cannot be worked out, it may miss later ones.
type UnsupportedError struct {
	Nodes []Node
	// NeedsPlugin says that the fallback would not help, since it lacks an operator too.
	NeedsPlugin bool
}

func (e *UnsupportedError) Error() string {
	var b strings.Builder
	advice := "turn the fallback on (--fallback) to run them on ONNX Runtime"
	if e.NeedsPlugin {
		advice = "ONNX Runtime cannot stand in for a plugin"
	}
	fmt.Fprintf(&b, "TensorRT cannot run %d of the model's nodes; %s:", len(e.Nodes), advice)
	for _, n := range e.Nodes {
		fmt.Fprintf(&b, "\n  node %q (%s): %s", n.Name, n.Op, n.Reason)
	}
	return b.String()
}

// NeedsPlugin reports whether a node that calls no function is of an operator that ONNX Runtime lacks for certain.
func NeedsPlugin(n *onnx.NodeProto) bool {
	if n.IsStandard() {
		return strings.HasSuffix(n.GetOpType(), "_TRT")
	}
	return !strings.HasPrefix(n.GetDomain(), "ai.onnx") && !strings.HasPrefix(n.GetDomain(), "com.microsoft") && !strings.HasPrefix(n.GetDomain(), "com.ms.")
}

// CheckFallback returns an *UnsupportedError if a Fallback part has a node that only a plugin can run.
func CheckFallback(parts []Part) error {
	e := &UnsupportedError{NeedsPlugin: true}
	for _, part := range parts {
		if part.Backend != Fallback || len(part.Model.GetFunctions()) > 0 {
			continue
		}
		plugins := map[string]bool{}
		for _, n := range part.Model.GetGraph().GetNode() {
			plugins[nodeName(n)] = NeedsPlugin(n)
		}
		e.Nodes = append(e.Nodes, slices.DeleteFunc(slices.Clone(part.Nodes), func(n Node) bool { return !plugins[n.Name] })...)
	}
	if len(e.Nodes) == 0 {
		return nil
	}
	return e
}

// Whole returns all of a model as one Fallback part, for when there is no
// TensorRT to ask.
func Whole(model *onnx.Model, reason string) (Part, error) {
	g, err := newGraph(model, nil)
	if err != nil {
		return Part{}, err
	}
	for _, n := range g.work {
		n.reason = reason
	}
	return Part{Backend: Fallback, Nodes: describe(g.work), Model: model}, nil
}

func describe(nodes []*node) []Node {
	described := make([]Node, len(nodes))
	for i, n := range nodes {
		described[i] = Node{Name: n.name(), Op: n.proto.GetOpType(), Reason: n.reason}
	}
	return described
}
