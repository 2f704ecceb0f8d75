package builder

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Tensor is an input of a network, or an output of one of its layers. It has no values until a plan runs.
// The methods of a nil Tensor do nothing and return zero.
type Tensor struct {
	network *Network
	ptr     native.Ptr
}

// Input adds an input. A dimension of -1 is known only at run time, within a range of Config.Profiles.
func (n *Network) Input(name string, dataType tensor.DataType, dims ...int64) (t *Tensor) {
	n.edit(fmt.Sprintf("add the input %q", name), func(e *editor) {
		e.checkName(name, 0)
		if slices.ContainsFunc(dims, func(d int64) bool { return d < -1 }) {
			e.fail("the shape %v has a dimension below -1", dims)
		}
		t = e.result(networkAddInput.Call(e.c, e.network, name, e.c.DataTypeValue(dataType), native.DimsOf(dims)))
	})
	return t
}

// Output makes t an output of the network under a name, which becomes the tensor's.
// A tensor that is an input or an output already keeps its name, and a copy of it is the new output.
func (n *Network) Output(name string, t *Tensor) {
	n.edit(fmt.Sprintf("mark the output %q", name), func(e *editor) {
		ptr := e.tensor(t)
		if tensorIsNetworkInput.Call(e.c, ptr) || tensorIsNetworkOutput.Call(e.c, ptr) {
			ptr = e.output(networkAddIdentity.Call(e.c, e.network, ptr))
		}
		e.checkName(name, ptr)
		dataType := tensorGetType.Call(e.c, ptr)
		if n.weaklyTyped() && e.typeOf(ptr) == tensor.TypeFloat32 && e.findHalves(e.graph())[ptr] {
			dataType = e.c.DataTypeValue(tensor.TypeFloat16)
		}
		tensorSetName.Call(e.c, ptr, name)
		networkMarkOutput.Call(e.c, e.network, ptr)
		// A weakly typed network would make every floating-point output float32.
		if n.weaklyTyped() {
			tensorSetType.Call(e.c, ptr, dataType)
		}
	})
}

// weaklyTyped reports whether TensorRT takes the network so, as line 8 does even where strong typing is asked for.
func (n *Network) weaklyTyped() bool { return !n.strong || !n.builder.has(abi.FeatureStrongTyping) }

// UnmarkOutput makes an output an ordinary tensor again. Layers that no output needs are left out of the plan.
func (n *Network) UnmarkOutput(t *Tensor) {
	n.edit("unmark an output", func(e *editor) {
		if !tensorIsNetworkOutput.Call(e.c, e.tensor(t)) {
			e.fail("%q is not an output", tensorGetName.Call(e.c, e.tensor(t)))
		}
		networkUnmarkOutput.Call(e.c, e.network, e.tensor(t))
	})
}

// Tensor returns the tensor of a name. In a parsed network most have the names of the model's values.
func (n *Network) Tensor(name string) (t *Tensor) {
	n.read(fmt.Sprintf("find the tensor %q", name), func(e *editor) {
		t = e.wrap(e.find(name))
		if t == nil {
			e.fail("there is none")
		}
	})
	return t
}

// find returns the tensor of a name, or 0.
func (e *editor) find(name string) native.Ptr {
	all := e.list(e.network, networkGetNbInputs, networkGetInput)
	for _, l := range e.layers() {
		all = append(all, e.list(l.ptr, layerGetNbOutputs, layerGetOutput)...)
	}
	if i := slices.IndexFunc(all, func(ptr native.Ptr) bool { return tensorGetName.Call(e.c, ptr) == name }); i >= 0 {
		return all[i]
	}
	return 0
}

// checkName refuses a name that a tensor other than owner has.
func (e *editor) checkName(name string, owner native.Ptr) {
	if name == "" {
		e.fail("the name is empty")
	}
	if found := e.find(name); found != 0 && found != owner {
		e.fail("another tensor has that name")
	}
}

// Name returns the tensor's name. TensorRT makes one up until it is given one.
func (t *Tensor) Name() (name string) {
	orZero(t).network.read("read a tensor's name", func(e *editor) { name = tensorGetName.Call(e.c, t.ptr) })
	return name
}

// SetName names the tensor, as Config.Ranges and the engine's inspector know it.
func (t *Tensor) SetName(name string) {
	orZero(t).network.edit(fmt.Sprintf("name a tensor %q", name), func(e *editor) {
		e.checkName(name, t.ptr)
		tensorSetName.Call(e.c, t.ptr, name)
	})
}

// DataType returns the type of the elements. A network that is not strongly typed may compute in another.
func (t *Tensor) DataType() (dataType tensor.DataType) {
	orZero(t).network.read("read a tensor's type", func(e *editor) { dataType = e.typeOf(t.ptr) })
	return dataType
}

// Shape returns the dimensions, with -1 for each that is known only at run time.
func (t *Tensor) Shape() (shape tensor.Shape) {
	orZero(t).network.read("read a tensor's shape", func(e *editor) { shape = e.shape(t.ptr) })
	return shape
}

// SetDimensionName names a dynamic dimension of an input. Dimensions of one name must be equal, which helps the optimizer.
func (t *Tensor) SetDimensionName(axis int, name string) {
	orZero(t).network.edit(fmt.Sprintf("name a dimension %q", name), func(e *editor) {
		tensorSetDimensionName.Call(e.c, t.ptr, e.axis(axis, e.rank(t.ptr)), name)
	})
}

// Layer returns the layer that computes the tensor, or nil for an input of the network.
func (t *Tensor) Layer() (l *Layer) {
	orZero(t).network.read("find a tensor's layer", func(e *editor) {
		for _, candidate := range slices.Backward(e.layers()) {
			if slices.Contains(e.list(candidate.ptr, layerGetNbOutputs, layerGetOutput), t.ptr) {
				l = candidate
				return
			}
		}
	})
	return l
}
