package builder

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var builderCreateNetwork = native.Method1[native.Ptr, uint32]("VBuilder", "createNetworkV2")

// Network is a graph of layers: a parsed model, or one that [Builder.NewNetwork] began. Either
// can be edited, and built any number of times by its builder. It holds its weights until it is closed.
//
// The methods that add a layer or change one return no error. The first to fail is kept, with the
// layer and the caller's line, for [Network.Err] and [Builder.Build]. From then on they do nothing
// and return nil, which every method accepts. Options may be nil, and an axis may be negative, to
// count from the last. What the loaded release lacks is a [*trt.UnsupportedError].
type Network struct {
	owned
	builder  *Builder
	held     *heldByNetwork
	declared map[string]tensor.DataType // the inputs' types in a parsed model
	strong   bool

	// mu guards the next four, which are read without the builder's lock and written with it.
	mu              sync.Mutex
	err             error
	inputs, outputs []TensorInfo
	changed         bool // since inputs and outputs were read

	tensors           map[string]native.Ptr // the inputs and outputs
	wrappers          map[native.Ptr]*Tensor
	layers            []*Layer
	named             map[weightsKey]*namedWeights
	unfinished        map[*Tensor]recurrence
	dynamicQuantizers []native.Ptr
	constrained       bool // a layer has been given a precision

	// edited is what a Config has done to the layers and tensors, which cannot be undone.
	edited *edits
	// halfEdited says that those edits failed halfway.
	halfEdited bool
	effects    effects
}

// heldByNetwork is what the native network points to.
type heldByNetwork struct {
	parser  native.Ptr // owns a parsed model's weights
	memory  runtime.Pinner
	plugins []func(*native.Call) // each destroys one
}

// NetworkOptions are the options of [Builder.NewNetwork].
type NetworkOptions struct {
	// StronglyTyped computes in the types of the tensors, as [ParseOptions.StronglyTyped] does.
	StronglyTyped bool
}

// TensorInfo describes a network's input or output. Line 8 makes int64 tensors int32.
type TensorInfo struct {
	tensor.Info
	// ShapeTensor says that the tensor's values are shapes. A [trt.Profile] gives
	// such an input a range of values, not of dimensions.
	ShapeTensor bool `json:"shape_tensor"`
}

// needsProfile reports whether an input must be in every profile.
func (t TensorInfo) needsProfile() bool { return t.ShapeTensor || slices.Contains(t.Shape, -1) }

// NewNetwork returns an empty network. opts may be nil.
func (b *Builder) NewNetwork(opts *NetworkOptions) (n *Network, err error) {
	err = b.do(context.Background(), "create a network", func(c *native.Call, h *native.Handle) error {
		n, err = b.newNetwork(c, h, orZero(opts).StronglyTyped)
		return err
	})
	return n, err
}

func (b *Builder) newNetwork(c *native.Call, h *native.Handle, strong bool) (*Network, error) {
	strong = strong || !b.has(abi.FeatureWeakTyping)
	var flags uint32
	switch {
	case !b.has(abi.FeatureStrongTyping):
		flags = 1 << c.Enum("NetworkDefinitionCreationFlag", "kEXPLICIT_BATCH")
	case strong:
		flags = 1 << c.Enum("NetworkDefinitionCreationFlag", "kSTRONGLY_TYPED")
	}
	ptr := builderCreateNetwork.Call(c, h.Ptr, flags)
	if err := c.Check(native.Valid(ptr)); err != nil {
		return nil, err
	}
	held := &heldByNetwork{}
	n := &Network{
		builder: b, held: held, strong: strong, declared: map[string]tensor.DataType{},
		wrappers: map[native.Ptr]*Tensor{}, named: map[weightsKey]*namedWeights{}, unfinished: map[*Tensor]recurrence{},
	}
	// A Pinner that is collected with memory still pinned panics, so this one lives until the network is destroyed.
	liveNetworks.Store(held, nil)
	return native.Own(n, native.NewHandle("network", ptr, h.Scope, func() error { return held.destroy(h.Scope, ptr) }, h)), nil
}

// liveNetworks has a key for each *heldByNetwork whose network exists.
var liveNetworks sync.Map

func (held *heldByNetwork) destroy(scope *native.Scope, network native.Ptr) error {
	c := scope.Begin("destroy a network")
	defer c.End()
	if held.parser != 0 {
		parserDelete.Call(c, held.parser)
	}
	c.Destroy(network)
	for _, destroy := range held.plugins {
		destroy(c)
	}
	held.memory.Unpin()
	liveNetworks.Delete(held)
	return c.Err()
}

// describe reads the inputs and outputs.
func (n *Network) describe(c *native.Call) {
	network := native.HandleOf(n).Ptr
	n.tensors = map[string]native.Ptr{}
	list := func(count native.Fn0[int32], get native.Fn1[native.Ptr, int32]) (infos []TensorInfo) {
		for i := range count.Call(c, network) {
			ptr := get.Call(c, network, i)
			name, dims := tensorGetName.Call(c, ptr), tensorGetDimensions.Call(c, ptr)
			n.tensors[name] = ptr
			infos = append(infos, TensorInfo{
				Info:        tensor.Info{Name: name, DataType: c.DataType(tensorGetType.Call(c, ptr)), Shape: slices.Clone(dims.Shape())},
				ShapeTensor: tensorIsShapeTensor.Call(c, ptr),
			})
		}
		return infos
	}
	inputs, outputs := list(networkGetNbInputs, networkGetInput), list(networkGetNbOutputs, networkGetOutput)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.inputs, n.outputs, n.changed = inputs, outputs, c.Failed()
}

// checkNetwork refuses a network that is not complete.
func (j *job) checkNetwork() {
	n := j.n
	for _, r := range n.unfinished {
		j.fail("the value that Loop.Carry began at %s needs a Loop.Next", r.caller)
	}
	j.checkDynamicQuantizers()
	if n.changed {
		n.describe(j.c)
	}
	if n.outputs == nil {
		j.c.Abort(errors.New("the network has no outputs: mark one with Network.Output"))
	}
}

// Inputs describes the inputs, in the order of the model or of their addition.
func (n *Network) Inputs() []TensorInfo { return n.current(&n.inputs) }

// Outputs describes the outputs, in the order of the model or of their marking.
func (n *Network) Outputs() []TensorInfo { return n.current(&n.outputs) }

// current returns a copy of the inputs or the outputs. During a build they are up to date, so a callback may ask.
func (n *Network) current(infos *[]TensorInfo) []TensorInfo {
	n.mu.Lock()
	changed := n.changed
	n.mu.Unlock()
	if changed {
		n.read("describe the network", func(e *editor) { n.describe(e.c) })
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	copies := slices.Clone(*infos)
	for i := range copies {
		copies[i].Shape = slices.Clone(copies[i].Shape)
	}
	return copies
}

// Close frees the network and its weights. Plans built from it stay valid.
func (n *Network) Close() error { return native.HandleOf(n).Close() }
