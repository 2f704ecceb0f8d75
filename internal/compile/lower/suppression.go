package lower

import (
	"fmt"
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Suppression is the name under which [Model] counts its rewrite of NonMaxSuppression.
const Suppression = "NonMaxSuppression"

var suppressionRewrites = []rewrite{
	{Suppression, onnx.Ops("NonMaxSuppression"), Target.hasSuppression, suppressEachClass},
}

// mostBoxes is how many boxes of a batch item TensorRT's NMS layer considers.
const mostBoxes = 5000

// refuseSuppression is the rule for a NonMaxSuppression.
func refuseSuppression(n node) string {
	reason := suppression(n)
	if reason != "" && !n.target.hasSuppression() {
		return "TensorRT for RTX does not have this operator"
	}
	return reason
}

// suppression says how TensorRT's layer may differ from a NonMaxSuppression, or returns "".
func suppression(n node) string {
	switch {
	case !n.given(2):
		return "without max_output_boxes_per_class, TensorRT's limit is undefined"
	case !n.given(4):
		return "without score_threshold, TensorRT drops the boxes whose score is not positive"
	case n.GetDocString() == checkedMark:
		return ""
	case n.dim(1, 1) != 1:
		return "TensorRT orders the boxes of several classes by score, not by class"
	case mayBeCrowded(n):
		return fmt.Sprintf("TensorRT considers only the best %d boxes, and there may be more", mostBoxes)
	}
	return ""
}

func mayBeCrowded(n node) bool {
	boxes := max(n.dim(0, 1), n.dim(1, 2))
	return boxes < 0 || boxes > mostBoxes
}

// suppressEachClass makes each class a batch item of its own, since TensorRT orders by batch item and then by score.
func suppressEachClass(n node) []*onnx.NodeProto {
	if !n.given(2) || suppression(n) == "" {
		return nil
	}
	e, boxes, scores := n.emit(), n.input(0), n.input(1)
	classes, severalClasses := e.dims(scores, 1), n.dim(1, 1) != 1
	if severalClasses {
		scores = e.unsqueeze(e.with(axis(2)).op("Flatten", scores), 1)
		boxes = e.op("Expand", e.unsqueeze(boxes, 1), e.concat(0, e.ints(1), classes, e.ints(1, 1)))
		boxes = e.op("Reshape", boxes, e.concat(0, e.dims(scores, 0, 2), e.ints(4)))
	}
	limit, threshold := n.input(2), n.input(4)
	if limits, known := n.Operand(2).Ints(); known && len(limits) == 1 {
		limit = e.ints(min(limits[0], math.MaxInt32))
	}
	if !n.given(4) {
		threshold = e.numbers(tensor.TypeFloat32, []float64{math.Inf(-1)}, 1)
	}
	selected := e.checked("NonMaxSuppression", boxes, scores, limit, n.input(3), threshold)
	if mayBeCrowded(n) {
		selected = e.failIfCrowded(selected, scores, limit, threshold)
	}
	switch {
	case !severalClasses:
		return e.finish(selected)
	case n.dim(1, 0) == 1:
		return e.finish(e.gather(selected, e.ints(1, 0, 2), 1))
	}
	row := e.gather(selected, e.ints(0), 1)
	item := e.trusted(e.div(row, classes))
	return e.finish(e.concat(1, item, e.trusted(e.sub(row, e.trusted(e.mul(item, classes)))), e.gather(selected, e.ints(2), 1)))
}

// failIfCrowded checks that the boxes beyond TensorRT's limit cannot matter: either
// none of them is above the threshold, or every class has reached its limit without them.
func (e *emitter) failIfCrowded(selected, scores, limit, threshold string) string {
	float := func(x string) string { return e.cast(x, tensor.TypeFloat32) }
	start := len(e.nodes)
	candidates := e.reduceAway("ReduceMax", e.reduce("ReduceSum", float(e.op("Greater", scores, threshold)), 2))
	room := e.mul(e.reduceAway("ReduceMax", e.reshape(float(limit), 1)), float(e.dim(scores, 0)))
	crowded := e.op("And", e.op("Greater", candidates, e.float32(mostBoxes)), e.op("Less", float(e.dim(selected, 0)), room))
	e.requireFloat32(start)
	return e.failIf(selected, crowded, fmt.Sprintf("has more than the %d boxes of one class above its score threshold that TensorRT considers", mostBoxes))
}
