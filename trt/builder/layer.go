package builder

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Layer is one of a network's layers. The methods of a nil Layer do nothing and return zero.
type Layer struct {
	network *Network
	ptr     native.Ptr
	kind    LayerType
}

// Layers lists the layers in the order in which they were added.
func (n *Network) Layers() (layers []*Layer) {
	n.read("list the layers", func(e *editor) { layers = slices.Clone(e.layers()) })
	return layers
}

// layers brings the network's list up to date. TensorRT never removes a layer.
func (e *editor) layers() []*Layer {
	for i, count := int32(len(e.n.layers)), networkGetNbLayers.Call(e.c, e.network); i < count; i++ {
		ptr := networkGetLayer.Call(e.c, e.network, i)
		e.n.layers = append(e.n.layers, &Layer{e.n, ptr, LayerType(e.c.Lib().EnumName("LayerType", layerGetType.Call(e.c, ptr)))})
	}
	return e.n.layers
}

// list returns a layer's inputs or outputs.
func (e *editor) list(layer native.Ptr, count native.Fn0[int32], get native.Fn1[native.Ptr, int32]) (ptrs []native.Ptr) {
	for i := range count.Call(e.c, layer) {
		ptrs = append(ptrs, get.Call(e.c, layer, i))
	}
	return ptrs
}

// Type returns the kind of layer.
func (l *Layer) Type() LayerType { return orZero(l).kind }

// Name returns the layer's name: that of its ONNX node, or its kind and the line that added it.
func (l *Layer) Name() (name string) {
	orZero(l).network.read("read a layer's name", func(e *editor) { name = layerGetName.Call(e.c, l.ptr) })
	return name
}

// SetName names the layer, as errors, profiles and Config.FP32Layers know it.
func (l *Layer) SetName(name string) {
	orZero(l).network.edit(fmt.Sprintf("name a layer %q", name), func(e *editor) { layerSetName.Call(e.c, l.ptr, name) })
}

// SetMetadata attaches text that the engine's inspector shows with whatever layer this one is fused into.
func (l *Layer) SetMetadata(text string) {
	l.change("set the metadata", func(e *editor) { layerSetMetadata.Call(e.c, l.ptr, text) })
}

// Inputs returns the layer's inputs, with nil for an optional one that it lacks.
func (l *Layer) Inputs() []*Tensor { return l.tensors(layerGetNbInputs, layerGetInput) }

// Outputs returns the layer's outputs.
func (l *Layer) Outputs() []*Tensor { return l.tensors(layerGetNbOutputs, layerGetOutput) }

func (l *Layer) tensors(count native.Fn0[int32], get native.Fn1[native.Ptr, int32]) (all []*Tensor) {
	orZero(l).network.read("list a layer's tensors", func(e *editor) {
		for _, ptr := range e.list(l.ptr, count, get) {
			all = append(all, e.wrap(ptr))
		}
	})
	return all
}

// change runs an edit whose error names the layer.
func (l *Layer) change(op string, fn func(e *editor)) {
	orZero(l).network.edit(fmt.Sprintf("%s of layer %q", op, l.Name()), fn)
}

// SetInput replaces one of the layer's inputs.
func (l *Layer) SetInput(index int, t *Tensor) {
	l.change(fmt.Sprintf("set input %d", index), func(e *editor) {
		switch count := int(layerGetNbInputs.Call(e.c, l.ptr)); {
		case index < 0 || index >= count:
			e.fail("it has %d inputs", count)
		case (l.kind != LayerRecurrence || index == 0) && e.dependsOn(e.tensor(t), l):
			e.fail("the tensor is computed from the layer's own output")
		}
		layerSetInput.Call(e.c, l.ptr, int32(index), e.tensor(t))
		for _, out := range e.list(l.ptr, layerGetNbOutputs, layerGetOutput) {
			e.result(out)
		}
	})
}

// dependsOn reports whether a tensor is computed from a layer's outputs, other than in an earlier iteration of a loop.
func (e *editor) dependsOn(t native.Ptr, on *Layer) bool {
	needed := e.upstream([]native.Ptr{t}, false)
	return slices.ContainsFunc(e.list(on.ptr, layerGetNbOutputs, layerGetOutput), func(out native.Ptr) bool { return needed[out] })
}

// upstream returns some tensors and all that they are computed from, with or without the next values of loops.
func (e *editor) upstream(pending []native.Ptr, nextValues bool) map[native.Ptr]bool {
	inputs, found := map[native.Ptr][]native.Ptr{}, map[native.Ptr]bool{}
	for _, l := range e.graph() {
		if l.kind == LayerRecurrence && !nextValues {
			l.inputs = l.inputs[:min(1, len(l.inputs))]
		}
		for _, out := range l.outputs {
			inputs[out] = l.inputs
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		if !found[pending[0]] {
			found[pending[0]] = true
			pending = append(pending, inputs[pending[0]]...)
		}
	}
	return found
}

// SetPrecision makes the layer compute in a type, which the Config must allow. It needs a network that
// is not strongly typed, and so line 8 or 10. In any other, [Network.Cast] the layer's inputs.
func (l *Layer) SetPrecision(dataType tensor.DataType) {
	l.change("set the precision", func(e *editor) {
		e.constrain()
		layerSetPrecision.Call(e.c, l.ptr, e.c.DataTypeValue(dataType))
	})
}

// SetOutputType makes the layer store an output in a type. It needs what [Layer.SetPrecision] does.
func (l *Layer) SetOutputType(index int, dataType tensor.DataType) {
	l.change(fmt.Sprintf("set the type of output %d", index), func(e *editor) {
		e.constrain()
		if count := int(layerGetNbOutputs.Call(e.c, l.ptr)); index < 0 || index >= count {
			e.fail("it has %d outputs", count)
		}
		layerSetOutputType.Call(e.c, l.ptr, int32(index), e.c.DataTypeValue(dataType))
	})
}

// constrain has the build obey the layers' precisions, which are otherwise only hints.
func (e *editor) constrain() {
	if require(e.c, "a layer's precision", abi.FeatureWeakTyping) && e.n.strong {
		e.fail("the network is strongly typed: cast the layer's inputs")
	}
	e.n.constrained = true
}
