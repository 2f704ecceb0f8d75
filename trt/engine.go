package trt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

var (
	engineName           = native.Method0[string]("VCudaEngine", "getName")
	engineProfiles       = native.Method0[int32]("VCudaEngine", "getNbOptimizationProfiles")
	engineTensorCount    = native.Method0[int32]("VCudaEngine", "getNbIOTensors")
	engineTensorName     = native.Method1[string, int32]("VCudaEngine", "getIOTensorName")
	engineTensorMode     = native.Method1[int32, string]("VCudaEngine", "getTensorIOMode")
	engineTensorType     = native.Method1[int32, string]("VCudaEngine", "getTensorDataType")
	engineTensorShape    = native.Method1[native.Dims, string]("VCudaEngine", "getTensorShape")
	engineTensorLocation = native.Method1[int32, string]("VCudaEngine", "getTensorLocation")
	engineIsShapeTensor  = native.Method1[bool, string]("VCudaEngine", "isShapeInferenceIO")
	engineMemorySize     = native.Method0[uint64]("VCudaEngine", "getDeviceMemorySize")
	engineMemorySizeV2   = native.Method0[int64]("VCudaEngine", "getDeviceMemorySizeV2")
)

// Engine is a plan loaded on a GPU.
type Engine struct {
	owned
	sharedState
	state    *native.EngineState // what sharedState holds
	runtime  *Runtime
	name     string
	profiles int
	tensors  []TensorBinding // without what depends on the profile
	metadata json.RawMessage

	contexts       atomic.Int32
	streamsWeights bool
	// mayBeLean says that a lean runtime may be running the engine, and builtOn is its plan's line.
	mayBeLean bool
	builtOn   abi.Line
}

type sharedState = native.Shared[*native.EngineState]

// newEngine takes over a deserialized engine, which retains the runtime.
func (r *Runtime) newEngine(c *native.Call, ptr native.Ptr) (*Engine, error) {
	h := native.HandleOf(r)
	state := &native.EngineState{Uncapturable: c.Uncapturable()}
	e := native.Own(&Engine{sharedState: native.Share(state), state: state, runtime: r}, h.Scope.NewHandle("engine", ptr, h))
	leaseAllocator(native.HandleOf(e), h)
	e.name, e.profiles = engineName.Call(c, ptr), int(engineProfiles.Call(c, ptr))
	for i := range engineTensorCount.Call(c, ptr) {
		name := engineTensorName.Call(c, ptr, i)
		shape := engineTensorShape.Call(c, ptr, name)
		e.tensors = append(e.tensors, TensorBinding{
			Info:        tensor.Info{Name: name, DataType: c.DataType(engineTensorType.Call(c, ptr, name)), Shape: slices.Clone(shape.Shape())},
			Index:       int(i),
			Input:       engineTensorMode.Call(c, ptr, name) == c.Enum("TensorIOMode", "kINPUT"),
			OnHost:      engineTensorLocation.Call(c, ptr, name) == c.Enum("TensorLocation", "kHOST"),
			ShapeTensor: engineIsShapeTensor.Call(c, ptr, name),
		})
	}
	if err := c.Err(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Name returns the name of the network that the engine was built from.
func (e *Engine) Name() string { return e.name }

// Metadata returns the JSON that Ultralytics puts before a plan, with class names and the like, or nil.
func (e *Engine) Metadata() json.RawMessage { return bytes.Clone(e.metadata) }

// Library returns the library that runs the engine.
func (e *Engine) Library() *Library { return e.runtime.lib }

// Device returns the engine's GPU.
func (e *Engine) Device() cuda.Device { return e.runtime.options.Device }

// Profiles returns the number of optimization profiles, which is at least 1.
func (e *Engine) Profiles() int { return e.profiles }

// Inputs describes the inputs, in the engine's order.
func (e *Engine) Inputs() []tensor.Info { return e.infos(inputTensor) }

// Outputs describes the outputs, in the engine's order.
func (e *Engine) Outputs() []tensor.Info { return e.infos(outputTensor) }

func (e *Engine) infos(r role) (infos []tensor.Info) {
	for _, t := range e.tensors {
		if r.takes(t.Input) {
			infos = append(infos, t.clone().Info)
		}
	}
	return infos
}

// unknown is the error for a name that no tensor of the role has.
func (e *Engine) unknown(r role, name string) error {
	var names []string
	for _, info := range e.infos(r) {
		names = append(names, strconv.Quote(info.Name))
	}
	return fmt.Errorf("%w: there is no %s named %q, only %s", ErrInput, r, name, strings.Join(names, ", "))
}

// ContextMemory returns the most scratch memory, in bytes, that an execution
// context needs. See [ContextOptions.UserMemory].
func (e *Engine) ContextMemory() (int64, error) {
	return native.Get(native.HandleOf(e), "read the size of context memory", func(c *native.Call) (int64, error) { return e.contextMemory(c), nil })
}

func (e *Engine) contextMemory(c *native.Call) int64 {
	ptr := native.HandleOf(e).Ptr
	return either(c, engineMemorySize.Method,
		func() int64 { return engineMemorySizeV2.Call(c, ptr) },
		func() int64 { return int64(engineMemorySize.Call(c, ptr)) })
}

// either makes a call in its newer form and, if that fails and the library has
// the older form, in that. Asking the table is not enough: a version-compatible
// plan brings its own older runtime, which refuses the newer calls.
func either[T any](c *native.Call, older *native.Method, callNewer, callOlder func() T) T {
	if c.Failed() || !older.In(c.Lib()) {
		return callNewer()
	}
	var result T
	if c.Try(func() { result = callNewer() }) != nil {
		result = callOlder()
	}
	return result
}

func (e *Engine) checkProfile(profile int) error {
	if profile < 0 || profile >= e.profiles {
		return fmt.Errorf("there is no profile %d: the engine has %d, numbered from 0", profile, e.profiles)
	}
	return nil
}

// Close ends the engine. Its execution contexts go on working.
func (e *Engine) Close() error { return native.HandleOf(e).Close() }

var (
	engineSerialize           = native.Method0[native.Ptr]("VCudaEngine", "serialize")
	engineSerializeWithConfig = native.Method1[native.Ptr, native.Ptr]("VCudaEngine", "serializeWithConfig")
	engineSerializationConfig = native.Method0[native.Ptr]("VCudaEngine", "createSerializationConfig")
	serializationSetFlag      = native.Method1[bool, int32]("VSerializationConfig", "setFlag")
	serializationClearFlag    = native.Method1[bool, int32]("VSerializationConfig", "clearFlag")
)

// SerializeOptions are the options of [Engine.Serialize]. Line 8 has none of them.
type SerializeOptions struct {
	// ExcludeWeights leaves out the weights that can be refitted. The engine must be refittable.
	ExcludeWeights bool
	// IncludeWeights makes a whole plan of a weight-stripped engine that has been refitted.
	IncludeWeights bool
	// ExcludeLeanRuntime leaves the lean runtime out of a version-compatible plan. See [RuntimeOptions.LeanRuntime].
	ExcludeLeanRuntime bool
}

// Serialize returns the engine as a plan, with its current weights and without [Engine.Metadata]. opts may be nil.
func (e *Engine) Serialize(opts *SerializeOptions) (*HostMemory, error) {
	h, o := native.HandleOf(e), *cmp.Or(opts, &SerializeOptions{})
	return native.Get(h, "serialize an engine", func(c *native.Call) (*HostMemory, error) {
		if o.ExcludeWeights && o.IncludeWeights {
			return nil, c.Fail(errors.New("ExcludeWeights and IncludeWeights are both set"))
		}
		e.state.Mu.Lock()
		defer e.state.Mu.Unlock()
		if o.IncludeWeights && e.LacksWeights() {
			return nil, c.Fail(errors.New("the engine's weights are stripped, so there are none to include: refit it first"))
		}
		// The plan retains the runtime alone, so that it holds no GPU memory.
		parent := native.HandleOf(e.runtime)
		if o == (SerializeOptions{}) {
			ptr := engineSerialize.Call(c, h.Ptr)
			if !native.Valid(ptr) && e.mayBeLean {
				return nil, c.Fail(fmt.Errorf("a lean runtime, which version-compatible plans run in, cannot serialize: %w", errors.ErrUnsupported))
			}
			return newHostMemory(c, ptr, parent)
		}
		config := engineSerializationConfig.Call(c, h.Ptr)
		if !native.Valid(config) {
			return nil, c.Fail(nil)
		}
		flag := func(wanted bool, change native.Fn1[bool, int32], name string) {
			if wanted && !change.Call(c, config, c.Enum("SerializationFlag", name)) {
				c.Abort(errors.New("the engine does not take the flag " + name))
			}
		}
		flag(o.ExcludeWeights, serializationSetFlag, "kEXCLUDE_WEIGHTS")
		flag(o.IncludeWeights, serializationClearFlag, "kEXCLUDE_WEIGHTS")
		flag(o.ExcludeLeanRuntime, serializationSetFlag, "kEXCLUDE_LEAN_RUNTIME")
		plan, err := newHostMemory(c, engineSerializeWithConfig.Call(c, h.Ptr, config), parent)
		if destroyErr := h.Scope.Destroy(config); destroyErr != nil {
			return nil, errors.Join(err, destroyErr, plan.Close())
		}
		return plan, err
	})
}

var engineSetBudget = native.Method1[bool, int64]("VCudaEngine", "setWeightStreamingBudgetV2")

// The budgets for [Engine.SetWeightBudget] that are not a number of bytes.
const (
	// WeightBudgetAuto lets TensorRT choose, by the GPU memory that is free now.
	WeightBudgetAuto int64 = -1
	// WeightBudgetOff keeps every weight on the GPU, as after loading.
	WeightBudgetOff int64 = -2
)

// SetWeightBudget limits the bytes of weights that stay on the GPU. The others are copied
// in during each run, which then uses no CUDA graph. It returns the budget in effect,
// which is at most the size of the weights that can be streamed.
//
// The plan must have been built with weight streaming, and the engine must have no execution context.
func (e *Engine) SetWeightBudget(budget int64) (effective int64, err error) {
	h := native.HandleOf(e)
	err = h.Do("set the weight budget", func(c *native.Call) error {
		if err := e.Library().Require(abi.FeatureWeightStreaming); err != nil {
			return err
		}
		if budget < WeightBudgetOff {
			return c.Fail(fmt.Errorf("%d is not a number of bytes, WeightBudgetAuto or WeightBudgetOff", budget))
		}
		e.state.Mu.Lock()
		defer e.state.Mu.Unlock()
		if n := e.contexts.Load(); n > 0 {
			return c.Fail(fmt.Errorf("the engine has execution contexts (%d): close them and their bindings first", n))
		}
		all := snapshotStreamable.Call(c, h.Ptr)
		switch {
		case c.Failed() || all < 0:
			// A version-compatible plan brings its own runtime, which may be older.
			return c.Fail(fmt.Errorf("the plan's own runtime cannot stream weights: %w", errors.ErrUnsupported))
		case all == 0 && budget == WeightBudgetOff:
			return nil
		case all == 0:
			return c.Fail(errors.New("the engine has no weights that can be streamed: build it with weight streaming"))
		case budget == WeightBudgetOff:
			budget = all
		case budget == WeightBudgetAuto:
			budget = snapshotAutomaticBudget.Call(c, h.Ptr)
		}
		budget = min(budget, all)
		if c.Failed() || !engineSetBudget.Call(c, h.Ptr, budget) {
			return c.Fail(nil)
		}
		effective, e.streamsWeights = budget, budget < all
		return nil
	})
	return effective, err
}

var refitterCountMissing = native.Method2[int32, int32, native.Ptr]("VRefitter", "getMissingWeights")

// LacksWeights reports whether the engine is from a weight-stripped plan and has
// not been refitted. TensorRT would run it on garbage, so bindings refuse to.
func (e *Engine) LacksWeights() bool { return e.state.Stripped.Load() }

// detectStripped finds out whether the engine is stripped. It asks a refitter, since only that works on every release.
func (e *Engine) detectStripped(c *native.Call) {
	lib, ptr := c.Lib(), native.HandleOf(e).Ptr
	if !e.Library().Has(abi.FeatureWeightStripping) || e.builtOn == abi.Line8 {
		return
	}
	// A stripped engine is refittable, so one that cannot be asked is whole.
	_ = c.Try(func() {
		if !engineRefittable.Call(c, ptr) {
			return
		}
		if refitter := c.Create(lib.Library, "createInferRefitter_INTERNAL", ptr, lib.Logger(), lib.Number); refitter != 0 {
			e.state.Stripped.Store(refitterCountMissing.Call(c, refitter, 0, 0) > 0)
			c.Destroy(refitter)
		}
	})
}
