package lower

import (
	"fmt"
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// dataRewrites lower the types, containers and sizes that TensorRT lacks.
var dataRewrites = []rewrite{
	{"8-bit data as floats", onnx.Ops(moveList, inspectList), everyTarget, moveBytes},
	{"8-bit data as floats", onnx.Ops("Cast"), everyTarget, castFloats},
	{"sequence", onnx.Ops("SequenceAt"), everyTarget, sequenceAt},
	{"sequence", onnx.Ops("SequenceLength"), everyTarget, sequenceLength},
	{"sequence", onnx.Ops("ConcatFromSequence"), everyTarget, concatFromSequence},
	{"long TopK", onnx.Ops("TopK"), everyTarget, longTopK},
	{"TopK of infinities", onnx.Ops("TopK"), Target.losesInfinitiesInTopK, finiteTopK},
	{"GridSample by gathering", onnx.Ops("GridSample"), everyTarget, gatherGridSample},
}

const (
	// mostTopK is the greatest K of TensorRT's TopK layer.
	mostTopK = 3840
	// mostTopKPasses bounds the layers that one TopK becomes.
	mostTopKPasses = 64
)

// topK returns the K of a TopK, or 0 if it is not constant.
func (n node) topK() int64 {
	if k, known := n.Operand(1).Ints(); known && len(k) == 1 {
		return k[0]
	}
	return n.AttrInt("k", 0)
}

// tooLongTopK refuses a TopK that parses, and then does not build.
func tooLongTopK(n node) string {
	if n.Op() != "TopK" || n.topK() <= mostTopK {
		return ""
	}
	return fmt.Sprintf("TensorRT finds at most %d elements at once, and only a TopK of up to %d floats can be done in passes", mostTopK, mostTopK*mostTopKPasses)
}

// longTopK finds the elements in passes, each of which strikes out what it has found.
func longTopK(n node) []*onnx.NodeProto {
	k, dt := n.topK(), n.dataType(0)
	if k <= mostTopK || k > mostTopK*mostTopKPasses || !n.isFloat(0) || dt == tensor.TypeFloat64 || n.opset() < 11 {
		return nil
	}
	e, along := n.emit(), n.AttrInt("axis", -1)
	const struck = -math.MaxFloat32
	keys := e.finiteKeys(n.AttrInt("largest", 1) != 0)
	var found []string
	for ; k > 0; k -= mostTopK {
		indices := e.with(axis(along)).outputs(2, "TopK", keys, e.ints(min(k, mostTopK)))[1]
		keys = e.trusted(e.with(axis(along)).op("ScatterElements", keys, indices, e.op("Expand", e.float32(struck), e.op("Shape", indices))))
		found = append(found, indices)
	}
	e.requireFloat32(0)
	return e.finishTopK(e.concat(along, found...))
}

// finiteTopK avoids the index -1, which TensorRT gives where fewer than K elements are not masked out.
func finiteTopK(n node) []*onnx.NodeProto {
	if !n.searchesExtremes() || n.topK() > mostTopK {
		return nil
	}
	e := n.emit()
	indices := e.with(n.Attr("axis")).outputs(2, "TopK", e.finiteKeys(n.AttrInt("largest", 1) != 0), n.input(1))[1]
	e.requireFloat32(0)
	return e.finishTopK(indices)
}

// finishTopK gathers a TopK's values at its indices.
func (e *emitter) finishTopK(indices string) []*onnx.NodeProto {
	values := e.trusted(e.with(axis(e.n.AttrInt("axis", -1))).op("GatherElements", e.n.input(0), indices))
	return e.finish(values, indices)
}
