package builder

import (
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// layer is one of a network's layers, with its tensors as they are now.
type layer struct {
	*Layer
	inputs, outputs []native.Ptr // an optional input that is absent is 0
}

// graph lists the layers in the parser's order, in which inputs come first except within loops.
func (e *editor) graph() (all []layer) {
	for _, l := range e.layers() {
		all = append(all, layer{l, e.list(l.ptr, layerGetNbInputs, layerGetInput), e.list(l.ptr, layerGetNbOutputs, layerGetOutput)})
	}
	return all
}

func (l layer) is(kinds ...LayerType) bool { return slices.Contains(kinds, l.kind) }

func (l layer) readsAny(tensors map[native.Ptr]bool) bool {
	return slices.ContainsFunc(l.inputs, func(in native.Ptr) bool { return tensors[in] })
}

func quantized(layers []layer) bool {
	return slices.ContainsFunc(layers, func(l layer) bool { return l.is("QUANTIZE", "DEQUANTIZE") })
}

func (j *job) isFloat(t native.Ptr) bool {
	return t != 0 && slices.Contains([]tensor.DataType{tensor.TypeFloat32, tensor.TypeFloat16, tensor.TypeBFloat16}, j.typeOf(t))
}

// computesFloats tells the layers that can be given a floating-point precision.
func (j *job) computesFloats(l layer) bool {
	return slices.ContainsFunc(slices.Concat(l.inputs, l.outputs), j.isFloat)
}

func (j *job) planPins() (steps []func()) {
	if j.n.strong && !j.has(abi.FeatureStrongTyping) {
		return j.planStatedTypes()
	}
	if !j.cfg.LayerNormFP32 && len(j.cfg.FP32Layers) == 0 {
		return nil
	}
	layers, chosen := j.graph(), map[native.Ptr]bool{}
	if j.cfg.LayerNormFP32 {
		j.findLayerNorms(layers, chosen)
	}
	names := make([]string, len(layers))
	for i, l := range layers {
		names[i] = layerGetName.Call(j.c, l.ptr)
	}
	for _, name := range j.cfg.FP32Layers {
		switch i := slices.Index(names, name); {
		case i < 0:
			j.fail("Config.FP32Layers: there is no layer named %q: layers have the names of the model's nodes", name)
		case !j.computesFloats(layers[i]):
			j.fail("Config.FP32Layers: layer %q has no floating-point input or output", name)
		default:
			chosen[layers[i].ptr] = true
		}
	}
	for _, l := range layers {
		if chosen[l.ptr] {
			steps = append(steps, func() { j.pin(l, "kFLOAT") })
		}
	}
	return steps
}

// findLayerNorms chooses each power that feeds a reduction, and that reduction.
// The parser puts other layers between the two, so their order says nothing.
// A variance is as large as the squares, so the steps to its root are chosen too.
func (j *job) findLayerNorms(layers []layer, chosen map[native.Ptr]bool) {
	powers := map[native.Ptr]native.Ptr{} // by their output
	const toRoot = 3                      // a division, an epsilon and the root
	stepsLeft := map[native.Ptr]int{}     // by the tensor that holds a variance
	for _, l := range layers {
		switch {
		case l.is("ELEMENTWISE", "UNARY") && j.computesFloats(l):
			power := l.is("ELEMENTWISE") && elementWiseGetOperation.Call(j.c, l.ptr) == j.c.Enum("ElementWiseOperation", "kPOW")
			if power {
				powers[l.outputs[0]] = l.ptr
			}
			for _, in := range l.inputs {
				if stepsLeft[in] == 0 {
					continue
				}
				chosen[l.ptr] = true
				if !power && !l.is("UNARY") {
					stepsLeft[l.outputs[0]] = stepsLeft[in] - 1
				}
			}
		case l.is("REDUCE") && powers[l.inputs[0]] != 0:
			chosen[powers[l.inputs[0]]], chosen[l.ptr] = true, true
			stepsLeft[l.outputs[0]] = toRoot
		}
	}
}

func (j *job) pin(l layer, dataType string) {
	value := j.c.Enum("DataType", dataType)
	layerSetPrecision.Call(j.c, l.ptr, value)
	for i, out := range l.outputs {
		// The type of a network's output is the model's, or that of Config.Formats.
		if j.isFloat(out) && !slices.ContainsFunc(j.n.outputs, func(t TensorInfo) bool { return j.n.tensors[t.Name] == out }) {
			layerSetOutputType.Call(j.c, l.ptr, int32(i), value)
		}
	}
	j.n.effects.pinned++
}

// planStatedTypes stands in for strong typing. If the model has float16 anywhere,
// the flag for that frees every layer to use it, so the float32 ones are pinned.
// Of the float16 ones only products are, since not every layer has such a kernel.
func (j *job) planStatedTypes() (steps []func()) {
	layers := j.graph()
	half := j.findHalves(layers)
	steps = append(steps, func() { j.n.effects.half, j.n.effects.quantized = len(half) > 0, quantized(layers) })
	if len(half) == 0 {
		return steps
	}
	dequantized := map[native.Ptr]bool{}
	for _, l := range layers {
		switch {
		case l.is("DEQUANTIZE") || l.is("SHUFFLE") && l.readsAny(dequantized):
			dequantized[l.outputs[0]] = true
		case l.readsAny(dequantized):
			// A pin would keep it from running in INT8.
		case l.is("CAST", "IDENTITY", "SHAPE", "QUANTIZE", "ASSERTION", "TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT",
			"CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT", "PLUGIN", "PLUGIN_V2"):
		case len(l.outputs) == 0 || !j.computesFloats(l) || tensorIsShapeTensor.Call(j.c, l.outputs[0]):
		case !l.readsAny(half) && !half[l.outputs[0]]:
			steps = append(steps, func() { j.pin(l, "kFLOAT") })
		case l.is("CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "FULLY_CONNECTED"):
			steps = append(steps, func() { j.pin(l, "kHALF") })
		}
	}
	return steps
}

// findHalves follows float16 through the network, where a weakly typed one may call it float32.
func (e *editor) findHalves(layers []layer) map[native.Ptr]bool {
	c, half := e.c, map[native.Ptr]bool{}
	for _, in := range e.list(e.network, networkGetNbInputs, networkGetInput) {
		if e.typeOf(in) == tensor.TypeFloat16 {
			half[in] = true
		}
	}
	for _, l := range layers {
		for i, out := range l.outputs {
			if out == 0 {
				continue
			}
			stated := e.typeOf(out)
			switch {
			case l.is("CAST", "IDENTITY") && layerOutputTypeIsSet.Call(c, l.ptr, int32(i)):
				stated = c.DataType(layerGetOutputType.Call(c, l.ptr, int32(i)))
			case l.is("CONSTANT"):
				stated = c.DataType(constantGetWeights.Call(c, l.ptr).Type)
			case !l.is("CAST") && stated == tensor.TypeFloat32 && l.readsAny(half):
				stated = tensor.TypeFloat16
			}
			if stated == tensor.TypeFloat16 {
				half[out] = true
			}
		}
	}
	return half
}
