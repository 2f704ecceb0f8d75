package lower

import "github.com/puretrt/puretrt/internal/onnx"

// survey holds the facts about a whole model on which the rewrite of one node can depend.
type survey struct {
	// parserOpset is the opset to which [ForParser] moves the model, or 0 if it stays at its own.
	parserOpset int64
	// cumSums holds the settings of each CumSum.
	cumSums map[cumSumSettings]bool
	// branches holds the bodies of each If.
	branches map[*onnx.Graph]bool
}

// survey looks at the model once in each pass, when a rewrite or a rule first asks.
func (n node) survey() *survey {
	if n.facts != nil {
		return n.facts
	}
	n.facts = &survey{parserOpset: parserOpset(n.Graph.Model, n.target), cumSums: map[cumSumSettings]bool{}, branches: map[*onnx.Graph]bool{}}
	for _, other := range n.Graph.Main.AllNodes() {
		if other.Op() == "CumSum" {
			n.facts.cumSums[settingsOf(other)] = true
		}
		for _, body := range other.Bodies {
			n.facts.branches[body] = other.Op() == "If"
		}
	}
	return n.facts
}

// tooNew reports whether the parser does not know the node's operator, or gets the model at an opset that lacks it.
func (n node) tooNew() bool {
	opset := n.survey().parserOpset
	return !n.target.runs(n.GetOpType()) || opset != 0 && onnx.Introduced(n.GetOpType()) > opset
}

// ifTooNew limits a rewrite to the nodes that are [node.tooNew].
func ifTooNew(apply func(node) []*onnx.NodeProto) func(node) []*onnx.NodeProto {
	return func(n node) []*onnx.NodeProto {
		if !n.tooNew() {
			return nil
		}
		return apply(n)
	}
}
