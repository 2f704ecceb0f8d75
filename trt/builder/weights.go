package builder

import (
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// weightsKey identifies a tensor by its memory, so that a reshaped view is the same weight.
type weightsKey struct {
	data     *byte
	size     int
	dataType tensor.DataType
}

func keyOf(t tensor.Tensor) weightsKey {
	return weightsKey{unsafe.SliceData(t.Bytes()), len(t.Bytes()), t.DataType()}
}

// namedWeights is a weight of [Network.NameWeights]. The layers that take it share one copy.
type namedWeights struct {
	name string
	copy native.Weights
}

// NameWeights gives each of these tensors, when a later layer takes it, the name by which a [Refitter] sets it.
// Of several names for the same memory, the first in sorted order holds.
func (n *Network) NameWeights(weights tensor.Map) {
	n.edit("name the weights", func(*editor) {
		for _, name := range slices.Sorted(maps.Keys(weights)) {
			if key := keyOf(weights[name]); key.size > 0 && n.named[key] == nil {
				n.named[key] = &namedWeights{name: name}
			}
		}
	})
}

// Constant adds a tensor with fixed values. Like every layer, it keeps a copy of its weights.
// On line 8, which has no int64, such values become int32, as shapes are there.
func (n *Network) Constant(values tensor.Tensor) *Tensor {
	return n.add("Constant", func(e *editor) native.Ptr {
		return networkAddConstant.Call(e.c, e.network, native.DimsOf(values.Shape()), e.weights("the constant", values))
	})
}

// constant returns a tensor that another layer takes an option as.
func (e *editor) constant(values tensor.Tensor) native.Ptr {
	return e.output(networkAddConstant.Call(e.c, e.network, native.DimsOf(values.Shape()), e.weights("an option", values)))
}

func absent(t tensor.Tensor) bool { return t.DataType() == tensor.TypeUndefined && t.Bytes() == nil }

// weights returns a copy of t that lasts as long as the network. TensorRT reads weights as late
// as the build, by when the caller's memory may have been reused or, if it is not Go's, freed.
func (e *editor) weights(role string, t tensor.Tensor) native.Weights {
	if absent(t) {
		e.fail("%s is the zero Tensor: is a weight missing?", role)
	}
	if err := t.Validate(); err != nil {
		e.fail("%s: %w", role, err)
	}
	if t.Device() != nil {
		e.fail("%s is on a GPU: download it first", role)
	}
	if e.c.Failed() {
		return native.Weights{}
	}
	named := e.n.named[keyOf(t)]
	if t.DataType() == tensor.TypeInt64 && !e.n.builder.has(abi.FeatureInt64) {
		wide := t
		t = tensor.Zeros(tensor.TypeInt32, wide.Shape()...)
		if err := tensor.Convert(t, wide); err != nil {
			e.fail("%s: %w: %w", role, err, e.c.Lib().Require(abi.FeatureInt64))
		}
	}
	if named != nil && slices.Equal(native.Bytes(named.copy.Values, len(t.Bytes())), t.Bytes()) {
		return named.copy
	}
	aligned := make([]uint64, (len(t.Bytes())+7)/8)
	w := native.Weights{Type: e.c.DataTypeValue(t.DataType()), Values: hold(e, aligned), Count: t.Shape().Len()}
	copy(native.Bytes(w.Values, len(t.Bytes())), t.Bytes())
	switch {
	case named == nil:
	case named.copy.Values != 0:
		e.fail("%s: the weight %q has changed since another layer took it", role, named.name)
	default:
		named.copy = w
		e.unnamed = append(e.unnamed, named)
	}
	return w
}

// optionalWeights is weights for a tensor that is absent, or has count elements. Absent weights still have a type.
func (e *editor) optionalWeights(role string, t tensor.Tensor, count int64, like int32) native.Weights {
	if absent(t) {
		return native.Weights{Type: like}
	}
	w := e.weights(role, t)
	if w.Count != count {
		e.fail("%s is %v, and needs %d values", role, t, count)
	}
	return w
}

func (e *editor) nameWeights() {
	for _, w := range e.unnamed {
		e.accepted(networkSetWeightsName.Call(e.c, e.network, w.copy, w.name), fmt.Sprintf("the name %q for a weight", w.name))
	}
}
