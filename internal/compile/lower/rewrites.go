package lower

import (
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
)

// A rewrite replaces a node with standard ONNX of the same meaning, which the fallback can run too.
type rewrite struct {
	name   string // in reports and cache keys
	ops    onnx.OpSet
	needed func(Target) bool
	// apply returns sorted nodes that give the same outputs, or nil to leave the
	// node alone. It must not change the node. What it returns is lowered in turn.
	apply func(n node) []*onnx.NodeProto
}

// rewrites are tried in order, and the first that applies to a node is used.
var rewrites = slices.Concat(spellingRewrites, opsetRewrites, attentionRewrites,
	arithmeticRewrites, resizeRewrites, spatialRewrites, suppressionRewrites, operandRewrites, lossRewrites, matrixRewrites,
	signalRewrites, fusedRewrites, quantizedRewrites, dataRewrites, integerRewrites, roundingRewrites, extremeRewrites, layerRewrites)

// spellingRewrites say the same in words that the parser reads rightly.
var spellingRewrites = []rewrite{
	{"GridSample mode", onnx.Ops("GridSample"), Target.misreadsGridSampleModes, defaultGridSampleMode},
	{"reduction over no axes", onnx.Ops("ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare"), everyTarget, reduceNoAxes},
	{"per-channel axis", onnx.Ops(quantizers), everyTarget, spellOutChannelAxis},
}

// defaultGridSampleMode drops the mode "linear". It is the default, for ONNX and under its older name for the parser.
func defaultGridSampleMode(n node) []*onnx.NodeProto {
	if n.AttrString("mode", "") != "linear" {
		return nil
	}
	c := n.Copy()
	c.DeleteAttr("mode")
	return []*onnx.NodeProto{c}
}

// reduceNoAxes keeps the elementwise part of a reduction that noop_with_empty_axes
// leaves nothing to reduce. The parser skips that part too, unless there is an axes input.
func reduceNoAxes(n node) []*onnx.NodeProto {
	if n.AttrInt("noop_with_empty_axes", 0) == 0 || len(n.In) > 1 || n.has("axes") {
		return nil
	}
	x := n.Input[0]
	switch n.Op() {
	case "ReduceSumSquare":
		return n.become("Mul", x, x)
	case "ReduceLogSum":
		return n.become("Log", x)
	}
	return n.become("Abs", x)
}

// spellOutChannelAxis writes out the default axis, which is 1 for ONNX and 0 for the
// parser. [Repair] has done so where the file itself says that there are several scales.
func spellOutChannelAxis(n node) []*onnx.NodeProto {
	if n.has("axis") || n.AttrInt("block_size", 0) != 0 || at(n.OperandType(1).Shape, 0, -1) <= 1 {
		return nil
	}
	c := n.Copy()
	c.SetAttr(onnx.IntAttr("axis", 1))
	return []*onnx.NodeProto{c}
}
