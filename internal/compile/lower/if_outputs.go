package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// The parser of 8.6 takes a branch's outputs in the order of a hash table, and so mixes up those of an If that has several.

const oneIfPerOutput = "If for each output"

// mostSplit is the most outputs of an If that each get their own, since the work that they share is repeated.
const mostSplit = 8

// mixesOutputs reports whether the parser would build a conditional for an If. It inlines one whose condition is a constant.
func (n node) mixesOutputs() bool {
	return n.Op() == "If" && n.target.hasOlderParser() && n.Operand(0).Data() == nil
}

var wideIf = when("this TensorRT mixes up the outputs of an If", func(n node) bool { return n.mixesOutputs() && len(n.Out) > mostSplit })

// splitIf emits an If for each output of c.
func (e *emitter) splitIf(c *onnx.NodeProto) {
	for i, output := range c.Output {
		if output == "" {
			continue
		}
		single := onnx.NewNode("If", e.fresh("If"), slices.Clone(c.Input), []string{output})
		for _, a := range c.Attribute {
			if branch := a.GetG(); i < len(branch.GetOutput()) {
				single.SetAttr(onnx.GraphAttr(a.GetName(), branchFor(branch, branch.Output[i])))
			}
		}
		e.nodes = append(e.nodes, single)
	}
}

// branchFor returns the part of a branch that one of its outputs needs.
func branchFor(branch *onnx.GraphProto, output *onnx.ValueInfoProto) *onnx.GraphProto {
	part := &onnx.GraphProto{Name: branch.Name, Output: []*onnx.ValueInfoProto{output}, SparseInitializer: branch.SparseInitializer}
	needed := map[string]bool{output.GetName(): true}
	part.Node = onnx.LiveNodes(branch.Node, needed)
	part.Initializer = slices.DeleteFunc(slices.Clone(branch.Initializer), func(t *onnx.TensorProto) bool { return !needed[t.GetName()] })
	part.ValueInfo = slices.DeleteFunc(slices.Clone(branch.ValueInfo), func(v *onnx.ValueInfoProto) bool { return !needed[v.GetName()] })
	return part
}
