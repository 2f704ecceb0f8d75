package lower

import (
	"cmp"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
)

// TensorRT folds constants by itself, and a model that it takes as it is must keep its
// cache key. So a value is folded here only where the parser would otherwise not get that far.

// The names under which folding is counted.
const (
	foldedOperand = "operand folded"
	foldedNode    = "node folded"
	scalarRange   = "Range of scalars"
	foldedIf      = "If decided"
)

// fold is the last rewrite that is tried on a node.
func (n node) fold() (name string, nodes []*onnx.NodeProto) {
	if nodes := n.foldNode(); nodes != nil {
		return foldedNode, nodes
	}
	if branch := n.TakenBranch(); branch != nil && n.needsDeciding() {
		return foldedIf, branch.Hoist(n.freshNames(), n.Output)
	}
	if n.Op() == "Range" && n.needsScalars() {
		return scalarRange, n.rangeOfScalars()
	}
	return foldedOperand, n.foldOperands()
}

// needsScalars reports whether a Range has a vector of one element that would fail. Line 8's parser crashes on a mix of
// ranks. ONNX Runtime takes a vector only while it cannot fold it, which the other rewrites may have made possible.
func (n node) needsScalars() bool {
	hasRank := func(rank int) bool {
		return slices.ContainsFunc(n.In, func(v *onnx.Value) bool { return v.Rank() == rank })
	}
	return n.target.hasOlderParser() && hasRank(0) && hasRank(1) ||
		n.laterRound && slices.ContainsFunc(n.In, func(v *onnx.Value) bool { return v.Rank() > 0 && v.MayFold() })
}

func (n node) rangeOfScalars() []*onnx.NodeProto {
	e := n.emit()
	scalar := func(i int) string {
		if n.rank(i) > 0 {
			return e.squeeze(n.input(i), axisRange(0, int64(n.rank(i)))...)
		}
		return n.input(i)
	}
	return e.finish(e.op("Range", scalar(0), scalar(1), scalar(2)))
}

// neverParsed are operators that can be folded, and that the parsers of every line claim and refuse.
var neverParsed = onnx.Ops("BitwiseAnd BitwiseNot BitwiseOr BitwiseXor")

// unfit reports whether the target is known not to take the node.
func (n node) unfit() bool {
	lacked := onnx.Introduced(n.Op()) > 0 && n.tooNew() && !slices.Contains(n.target.Plugins, n.Op())
	return lacked || neverParsed[n.Op()] || n.refusal(n.Node) != ""
}

// foldNode replaces an unfit node by its results. Its users follow at once, since
// such a result, a wide integer for one, could make each of a long chain unfit in turn.
func (n node) foldNode() []*onnx.NodeProto {
	if n.Op() == "Constant" || len(n.Bodies) > 0 || !n.Result(0).MayFold() {
		return nil
	}
	if !n.unfit() && !slices.ContainsFunc(n.In, func(v *onnx.Value) bool { return n.folded[v] }) {
		return nil
	}
	e, results := n.emit(), make([]string, len(n.Out))
	for i, v := range n.Out {
		data, known := v.Folded()
		if !known {
			return nil
		}
		results[i] = e.tensor(data)
	}
	for _, v := range n.Out {
		n.folded[v] = true
	}
	return e.finish(results...)
}

// needsDeciding reports whether the parser would fail on an If. It does take a constant condition, and reads one branch then.
func (n node) needsDeciding() bool {
	for _, body := range n.Bodies {
		if slices.ContainsFunc(body.AllNodes(), func(inner *onnx.Node) bool { return node{inner, n.pass}.unfit() }) {
			return true
		}
	}
	if n.Operand(0).Constant != nil {
		return false
	}
	if n.Graph.HasNegativeSize() { // which is valid in a branch that is not taken
		return true
	}
	for i := range n.Out {
		results := n.BodyResults(i)
		a, b := at(results, 0, nil), at(results, 1, nil)
		if a.Rank() != b.Rank() {
			return true
		}
		for axis := range a.Rank() {
			if _, fixed := a.Dim(axis).Sub(b.Dim(axis)).Int(); fixed && !a.Dim(axis).Equal(b.Dim(axis)) && n.target.Version.Line != abi.LineRTX {
				return true
			}
		}
	}
	return false
}

// constantOperands lists, by operator, the operands that a parser takes only as an initializer or from a Constant node.
var constantOperands = []struct {
	ops      onnx.OpSet
	operands []int
	needed   func(n node, v *onnx.Value) bool
}{
	{onnx.Ops(reductions, "ReduceLogSum ReduceLogSumExp ReduceSum"), []int{1}, func(n node, v *onnx.Value) bool {
		resolves := n.target.Version.Line == abi.LineRTX && !n.target.before(abi.LineRTX, 7)
		return !resolves || v.Through("Identity", "Cast").Constant == nil
	}},
	{onnx.Ops("Dropout"), []int{2}, func(node, *onnx.Value) bool { return true }},
	{onnx.Ops("CumSum Squeeze Unsqueeze"), []int{1}, untilLine10(7)},
	{onnx.Ops("Slice"), []int{3}, untilLine10(2)},
	{onnx.Ops("InstanceNormalization"), []int{1, 2}, untilLine10(0)},
	{onnx.Ops("ConvTranspose"), []int{2}, func(n node, _ *onnx.Value) bool { return transposedPadding(n) != "" }},
	{onnx.Ops(quantizers), []int{2}, func(n node, v *onnx.Value) bool {
		// Line 8 parses an int8 constant that reaches the node through an Identity, and then does not build it.
		return n.target.hasOlderParser() && v.From() != "ConstantOfShape" || elements(v.Through("Identity", "Cast")) == nil
	}},
}

// untilLine10 holds for line 8, and for line 10 before one of its minor releases.
func untilLine10(minor int) func(node, *onnx.Value) bool {
	return func(n node, _ *onnx.Value) bool {
		return n.target.hasOlderParser() || n.target.before(abi.Line10, minor)
	}
}

func (n node) foldOperands() []*onnx.NodeProto {
	e := n.emit()
	var c *onnx.NodeProto
	for _, row := range constantOperands {
		for _, i := range row.operands {
			v := n.Operand(i)
			if !v.MayFold() || v.Constant != nil || !row.ops[n.Op()] || !row.needed(n, v) {
				continue
			}
			if data, known := v.Folded(); known {
				c = cmp.Or(c, n.Copy())
				c.Input[i] = e.tensor(data)
			}
		}
	}
	if c == nil {
		return nil
	}
	return append(e.nodes, c)
}
