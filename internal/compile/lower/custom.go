package lower

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// isCustom reports whether the node means what a plugin says, so that no rewrite or rule applies to it.
func (n node) isCustom() bool { return n.isPlugin() || n.borrowsName() }

// isPlugin reports whether the parser runs a registered plugin for the node.
func (n node) isPlugin() bool {
	return slices.Contains(n.target.Plugins, n.GetOpType()) && !n.target.claims(n.GetOpType())
}

// borrowsName reports whether the node is a custom operator in ONNX's own domain, whose name a later opset has taken.
// Tools do put operators from before opset 23, such as LayerNormalization, into older models, for the parser to run.
func (n node) borrowsName() bool {
	since := onnx.Introduced(n.Op())
	return since > n.opset() && (since >= 23 || !n.target.claims(n.Op()) || !n.FitsLatestSignature())
}

// mistakenForStandard refuses a custom operator that the parser, which goes by names alone, takes for the standard one.
func mistakenForStandard(n node) string {
	op, domain := n.GetOpType(), n.GetDomain()
	// ONNX Runtime's operators agree with the standard ones of their names, except for
	// those of opset 23 on: its Attention and RotaryEmbedding have other operands.
	same := n.IsStandard() || domain == "trt" || domain == "com.microsoft" && onnx.Introduced(op) < 23
	switch {
	case !n.target.claims(op):
		return ""
	case n.borrowsName():
		return fmt.Sprintf("TensorRT would take it for ONNX's own %s, which came with opset %d: rename the operator, or raise the opset", op, onnx.Introduced(op))
	case !same:
		return fmt.Sprintf("TensorRT ignores the domain %q, and would take it for ONNX's own %s: rename the operator", domain, op)
	}
	return ""
}
