package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// operandRewrites are for optional inputs and outputs, layouts and types that the parser misreads.
var operandRewrites = []rewrite{
	{"empty axes", onnx.Ops(reductions, "ReduceLogSum ReduceSum"), Target.hasOlderParser, dropEmptyAxes},
	{"reduction of bools", onnx.Ops("ReduceMax ReduceMin"), everyTarget, reduceBools},
	{"Slice axes", onnx.Ops("Slice"), Target.hasOlderParser, spellOutSliceAxes},
	{"negative pads", onnx.Ops("Pad"), Target.hasOlderParser, cropBySlicing},
	{"ArgMax of a vector", onnx.Ops("ArgMax ArgMin"), Target.hasOlderParser, searchAsRow},
	{"Scan axes", onnx.Ops("Scan"), everyTarget, countScanAxesFromStart},
	{"batch-first layout", onnx.Ops("GRU LSTM RNN"), everyTarget, transposeRecurrence},
	{"Dropout mask", onnx.Ops("Dropout"), everyTarget, keepEverything},
	{"LayerNormalization statistics", onnx.Ops("LayerNormalization"), everyTarget, computeLayerStatistics},
	{"BatchNormalization statistics", onnx.Ops("BatchNormalization"), everyTarget, computeBatchStatistics},
	{"float16 InstanceNormalization", onnx.Ops("InstanceNormalization"), Target.hasOlderParser, widenInstanceNormalization},
	{"InstanceNormalization of one element", onnx.Ops("InstanceNormalization"), Target.from107, normalizeOneElement},
}

func hasEmptyAxes(n node) bool {
	axes, known := n.writtenAxes()
	return known && len(axes) == 0 && (n.given(1) || n.AttrInt("noop_with_empty_axes", 0) != 0)
}

// dropEmptyAxes leaves out axes that are empty. What is left of noop_with_empty_axes is then for [reduceNoAxes].
func dropEmptyAxes(n node) []*onnx.NodeProto {
	switch {
	case !hasEmptyAxes(n):
		return nil
	case len(n.In) == 1:
		return n.become("Identity", n.input(0))
	}
	c := n.Copy()
	c.Input = c.Input[:1]
	return []*onnx.NodeProto{c}
}

func reduceBools(n node) []*onnx.NodeProto {
	if n.dataType(0) != tensor.TypeBool {
		return nil
	}
	e := n.emit()
	// Over no elements the maximum is -Inf and the minimum Inf, which compare as they should.
	y := e.with(n.Attribute...).op(n.GetOpType(), e.cast(n.input(0), tensor.TypeFloat32), n.input(1))
	return e.finish(e.op("Greater", y, e.float32(0)))
}

// spellOutSliceAxes writes out the leading axes. Line 8's parser takes none to mean all, and misreads steps that follow none.
func spellOutSliceAxes(n node) []*onnx.NodeProto {
	if n.given(3) || !n.given(4) && n.dim(1, 0) >= int64(n.rank(0)) || n.dim(1, 0) < 1 || n.dim(1, 0) > onnx.MaxRank {
		return nil
	}
	e, axes := n.emit(), axisRange(0, n.dim(1, 0))
	return e.finish(e.op("Slice", n.input(0), n.input(1), n.input(2), e.ints(axes...), n.input(4)))
}

func countScanAxesFromStart(n node) []*onnx.NodeProto {
	if !hasNegativeScanAxis(n) || len(n.Bodies) != 1 {
		return nil
	}
	c, states := n.Copy(), len(n.In)-int(n.AttrInt("num_scan_inputs", 0))
	for attribute, values := range map[string][]*onnx.Value{"scan_input_axes": n.In, "scan_output_axes": n.Out} {
		axes := slices.Clone(n.AttrInts(attribute))
		for i, a := range axes {
			if a < 0 {
				axes[i] += int64(at(values, states+i, nil).Rank())
			}
		}
		if slices.ContainsFunc(axes, negative) {
			return nil
		}
		if axes != nil {
			c.SetAttr(onnx.IntsAttr(attribute, axes...))
		}
	}
	return []*onnx.NodeProto{c}
}

func hasNegativeScanAxis(n node) bool {
	return slices.ContainsFunc(slices.Concat(n.AttrInts("scan_input_axes"), n.AttrInts("scan_output_axes")), negative)
}

// transposeRecurrence puts the sequence before the batch, as layout 0 has it.
func transposeRecurrence(n node) []*onnx.NodeProto {
	if n.AttrInt("layout", 0) != 1 {
		return nil
	}
	e, c := n.emit(), n.Copy()
	c.DeleteAttr("layout")
	for _, i := range []int{0, 5, 6} { // the data and the initial states
		if n.given(i) {
			c.Input[i] = e.transpose(n.input(i), 1, 0, 2)
		}
	}
	results := e.with(c.Attribute...).outputs(len(n.Output), n.GetOpType(), c.Input...)
	for i, result := range results {
		results[i] = e.transpose(result, at([][]int64{{2, 0, 1, 3}}, i, []int64{1, 0, 2})...)
	}
	return e.finish(results...)
}

func dropsWrongMask(n node) bool { return n.opset() < 12 && n.usesExtraOutputs() }
func renamesInput(n node) bool   { return len(n.Output) > 1 && n.fed(0) }

// keepEverything is a Dropout outside training.
func keepEverything(n node) []*onnx.NodeProto {
	training, known := n.Operand(2).Ints()
	if !dropsWrongMask(n) && (!n.target.hasOlderParser() || !renamesInput(n)) || n.opset() < 8 || n.given(2) && (!known || at(training, 0, 1) != 0) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	kept := e.scalar(tensor.TypeBool, 1)
	if n.opset() < 10 {
		kept = e.number(1)
	}
	return e.finish(x, e.op("Expand", kept, e.op("Shape", x)))
}

// moments emits the mean and the variance along the axes, which keep the size 1.
func (e *emitter) moments(x string, axes ...int64) (mean, variance string) {
	mean = e.reduce("ReduceMean", x, axes...)
	centred := e.sub(x, mean)
	return mean, e.reduce("ReduceMean", e.mul(centred, centred), axes...)
}

// computeLayerStatistics computes the outputs after the first beside the node. Line 8 must not even see their names.
func computeLayerStatistics(n node) []*onnx.NodeProto {
	axes := n.axesFrom(n.AttrInt("axis", -1))
	if !n.usesExtraOutputs() && (!n.target.hasOlderParser() || len(n.Output) == 1) || axes == nil || !n.isFloat(0) || n.AttrInt("stash_type", 1) != 1 {
		return nil
	}
	e := n.emit()
	mean, variance := e.moments(e.convert(n.input(0), n.dataType(0), tensor.TypeFloat32), axes...)
	inverse := e.op("Reciprocal", e.op("Sqrt", e.add(variance, e.float32(float64(n.AttrFloat("epsilon", 1e-5))))))
	return e.finish(e.with(n.Attribute...).op("LayerNormalization", n.Input...), mean, inverse)
}

// computeBatchStatistics spells out a BatchNormalization in training mode.
func computeBatchStatistics(n node) []*onnx.NodeProto {
	dt, rank := n.dataType(0), n.rank(0)
	if n.AttrInt("training_mode", 0) == 0 || rank < 2 || dt != tensor.TypeFloat32 || n.dataType(1) != dt || n.dataType(3) != dt {
		return nil
	}
	e, x := n.emit(), n.input(0)
	mean, variance := e.moments(x, append(n.axesFrom(2), 0)...)
	y := e.div(e.sub(x, mean), e.op("Sqrt", e.add(variance, e.number(float64(n.AttrFloat("epsilon", 1e-5))))))
	momentum := float64(n.AttrFloat("momentum", 0.9))
	running := func(old, current string) string {
		return e.add(e.mul(old, e.number(momentum)), e.mul(e.reshape(current, -1), e.number(1-momentum)))
	}
	return e.finish(e.add(e.mul(y, e.layAlong(n.input(1), 1, rank)), e.layAlong(n.input(2), 1, rank)), running(n.input(3), mean), running(n.input(4), variance))
}

func widenInstanceNormalization(n node) []*onnx.NodeProto {
	scale, scaleKnown := n.constant(1)
	bias, biasKnown := n.constant(2)
	if n.dataType(1) != tensor.TypeFloat16 || !scaleKnown || !biasKnown || int64(len(scale)) != n.dim(1, 0) || len(bias) != len(scale) {
		return nil
	}
	e, wide, channels := n.emit(), tensor.TypeFloat32, int64(len(scale))
	y := e.with(n.Attribute...).op("InstanceNormalization", e.cast(n.input(0), wide), e.numbers(wide, scale, channels), e.numbers(wide, bias, channels))
	return e.finish(e.cast(y, tensor.TypeFloat16))
}

// normalizeOneElement spells out an InstanceNormalization with one element for each channel, which does not build. That is its own mean.
func normalizeOneElement(n node) []*onnx.NodeProto {
	if n.rank(0) < 3 || !onnx.Product(n.Operand(0).Dims[2:]).Is(1) {
		return nil
	}
	e, x := n.emit(), n.input(0)
	return e.finish(e.add(e.sub(x, x), e.layAlong(n.input(2), 1, n.rank(0))))
}

// cropBySlicing leaves a Pad only its positive amounts, since line 8's parser rejects a negative constant.
func cropBySlicing(n node) []*onnx.NodeProto {
	pads, _ := n.Operand(1).Ints()
	if !slices.ContainsFunc(pads, negative) || n.In[1].Data() == nil || n.given(3) || n.AttrString("mode", "constant") != "constant" || len(pads) != 2*n.rank(0) {
		return nil
	}
	e, positive := n.emit(), make([]int64, len(pads))
	for i, amount := range pads {
		positive[i] = max(amount, 0)
	}
	y := e.op("Pad", n.input(0), e.ints(positive...), n.input(2))
	for i, amount := range pads {
		switch along := int64(i % n.rank(0)); {
		case amount >= 0:
		case i < n.rank(0):
			y = e.slice(y, along, -amount, math.MaxInt32)
		default:
			y = e.slice(y, along, 0, amount)
		}
	}
	return e.finish(y)
}

// searchAsRow gives an ArgMax or ArgMin the second axis that line 8 needs.
func searchAsRow(n node) []*onnx.NodeProto {
	if n.rank(0) != 1 {
		return nil
	}
	e := n.emit()
	index := e.with(axis(1), n.Attr("keepdims"), n.Attr("select_last_index")).op(n.Op(), e.unsqueeze(n.input(0), 0))
	return e.finish(e.squeeze(index, 0))
}
