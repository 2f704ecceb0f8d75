package execute

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// engine is a loaded plan, with what lanes need to know of it. It is safe for concurrent use.
type engine struct {
	*trt.Engine
	// inputs has the inputs under each profile.
	inputs  [][]trt.TensorBinding
	outputs []trt.TensorBinding
	// declared has the types that the model gives its inputs and outputs. The engine may use narrower ones.
	declared map[string]tensor.DataType
	// declaredTensors says that the engine has no tensor but those that the model declares, and in their types,
	// apart from int64 inputs that it takes as int32.
	declaredTensors bool
	// linearOutputs says that every output is row-major, under every profile.
	linearOutputs bool
	// hasShapeTensor says that a context cannot be selected before the inputs are filled.
	hasShapeTensor bool
	// dynamic says that runs can differ in their keys.
	dynamic      bool
	scratchBytes int64 // -1 if TensorRT would not say

	// sharesProfiles reports whether several contexts can use one profile. Its first call must come before any lane uses the engine.
	sharesProfiles func() bool
	contextSize    contextSize
	noMoreContexts atomic.Bool

	widened      []trt.Profile // see [program.Plan]
	kernels      program.Kernels
	runtimeCache *trt.RuntimeCache // nil unless TensorRT compiles kernels at run time

	// prepared has, by *lane, another *lane with its contexts for this engine. See [Executor.prepareContexts].
	prepared sync.Map

	// failedCaptures counts the steps of growing caches that could not be captured ahead.
	failedCaptures atomic.Int32

	runs, captures, replays atomic.Int64
	uncaptured              atomic.Pointer[string]
}

func newEngine(loaded *trt.Engine, inputs, outputs program.Signature) (*engine, error) {
	e := &engine{Engine: loaded, declared: map[string]tensor.DataType{}, scratchBytes: -1, linearOutputs: true, declaredTensors: true}
	for _, info := range slices.Concat(inputs, outputs) {
		e.declared[info.Name] = info.DataType
	}
	e.sharesProfiles = sync.OnceValue(e.tryToShareProfile)
	e.inputs = make([][]trt.TensorBinding, loaded.Profiles())
	for profile := range e.inputs {
		tensors, err := loaded.Tensors(profile)
		if err != nil {
			return nil, err
		}
		for _, t := range tensors {
			switch {
			case t.Input:
				e.inputs[profile] = append(e.inputs[profile], t)
				e.hasShapeTensor = e.hasShapeTensor || t.ShapeTensor
				e.dynamic = e.dynamic || t.ShapeTensor || t.Shape.Len() < 0
			case profile == 0 && outputs.Has(t.Name):
				e.outputs = append(e.outputs, t)
			}
			narrowed := t.Input && e.declared[t.Name] == tensor.TypeInt64 && t.DataType == tensor.TypeInt32
			e.declaredTensors = e.declaredTensors && (narrowed || e.declared[t.Name] == t.DataType) && (t.Input || outputs.Has(t.Name))
			e.linearOutputs = e.linearOutputs && (t.Input || t.Format == "LINEAR")
		}
	}
	if size, err := loaded.ContextMemory(); err == nil {
		e.scratchBytes = size
	}
	return e, nil
}

// whyUncaptured returns why the engine's runs cannot be captured as a CUDA graph, or "".
func (e *engine) whyUncaptured() string {
	if reason := e.uncaptured.Load(); reason != nil {
		return *reason
	}
	return ""
}

// profiles returns the engine's profiles, with the range of values for a shape tensor.
func (e *engine) profiles() []trt.Profile {
	profiles := make([]trt.Profile, len(e.inputs))
	for k, inputs := range e.inputs {
		profiles[k] = trt.Profile{}
		for _, in := range inputs {
			if r := cmp.Or(in.Values, in.Shapes); r != nil {
				profiles[k][in.Name] = trt.Range{Min: slices.Clone(r.Min), Opt: slices.Clone(r.Opt), Max: slices.Clone(r.Max)}
			}
		}
	}
	return profiles
}

// tryToShareProfile gives one profile to two contexts, which line 8 does not allow a dynamic plan that was built without profile sharing.
func (e *engine) tryToShareProfile() bool {
	if !e.dynamic {
		return true
	}
	for range 2 {
		context, err := e.NewExecutionContext(&trt.ContextOptions{UserMemory: true})
		if err != nil {
			return false
		}
		defer context.Close() //nolint:errcheck // Nothing ran.
		b, err := trt.NewBindings(context, &trt.BindingsOptions{Grow: true})
		if err != nil {
			return false
		}
		defer b.Close() //nolint:errcheck // Nothing ran.
	}
	return true
}

// A shapeKey is all that the state of an execution context depends on: input by input, the
// dimensions and, for a shape tensor, the values.
type shapeKey []int64

// hash is FNV-1a. A collision costs only a graph.
func (key shapeKey) hash() uint64 {
	const offset, prime = 14695981039346656037, 1099511628211
	hash := uint64(offset)
	for _, n := range key {
		hash = (hash ^ uint64(n)) * prime
	}
	return hash
}

// boundKey returns the key of one bound of a profile's ranges.
func (e *engine) boundKey(profile int, bound func(*trt.Range) []int64) (key shapeKey) {
	for _, input := range e.inputs[profile] {
		if input.Shapes != nil {
			key = append(key, bound(input.Shapes)...)
		} else {
			key = append(key, input.Shape...)
		}
		if input.Values != nil {
			key = append(key, bound(input.Values)...)
		}
	}
	return key
}

// appendKey appends the key of a run. shapeOf gives each input's shape, and in needs only the shape tensors.
func (e *engine) appendKey(key shapeKey, shapeOf func(name string) tensor.Shape, in tensor.Map) (_ shapeKey, err error) {
	for i := range e.inputs[0] {
		input := &e.inputs[0][i]
		shape := shapeOf(input.Name)
		if err := input.CheckShape(shape); err != nil {
			return key, fmt.Errorf("%w: %w", trt.ErrInput, err)
		}
		key = append(key, shape...)
		if input.Values != nil {
			key, err = appendValues(key, input.Name, in[input.Name])
			if err != nil {
				return key, err
			}
		}
	}
	return key, nil
}

// cut splits off the part of a key that belongs to the input of index i.
func (e *engine) cut(key shapeKey, i int) (shape, values []int64, rest shapeKey) {
	input := &e.inputs[0][i]
	rank, count := len(input.Shape), 0
	if input.Values != nil {
		count = int(input.Shape.Len())
	}
	return key[:rank], key[rank:][:count], key[rank+count:]
}

// appendValues appends the values of a shape tensor.
func appendValues(to []int64, name string, t tensor.Tensor) ([]int64, error) {
	if t.DataType() == tensor.TypeInt32 {
		values, err := tensor.Data[int32](t)
		for _, v := range values {
			to = append(to, int64(v))
		}
		return to, err
	}
	values, err := tensor.Data[int64](t)
	if err != nil {
		return to, fmt.Errorf("%w: shape tensor %q: %w", trt.ErrInput, name, err)
	}
	return append(to, values...), nil
}

// firstProfile returns the first profile that takes the key, or -1.
func (e *engine) firstProfile(key shapeKey) int {
	for profile := range e.inputs {
		if e.firstOutside(key, profile) == (outside{}) {
			return profile
		}
	}
	return -1
}

// findProfile is firstProfile with an error that says why each profile refuses.
func (e *engine) findProfile(key shapeKey) (int, error) {
	if profile := e.firstProfile(key); profile >= 0 {
		return profile, nil
	}
	reasons := make([]string, len(e.inputs))
	for profile := range e.inputs {
		o := e.firstOutside(key, profile)
		reasons[profile] = fmt.Sprintf("%s %d of %q is %d, and profile %d takes %d to %d", o.what, o.index, o.input, o.number, profile, o.min, o.max)
	}
	return 0, errOutsideProfiles(strings.Join(reasons, "; "))
}

// outside is a number of a key that a profile does not take.
type outside struct {
	input, what      string
	index            int
	number, min, max int64
}

func (e *engine) firstOutside(key shapeKey, profile int) outside {
	for i := range e.inputs[profile] {
		input := &e.inputs[profile][i]
		var shape, values []int64
		shape, values, key = e.cut(key, i)
		if o := findOutside(input.Name, "axis", input.Shapes, shape); o != (outside{}) {
			return o
		}
		if o := findOutside(input.Name, "value", input.Values, values); o != (outside{}) {
			return o
		}
	}
	return outside{}
}

func findOutside(input, what string, r *trt.Range, numbers []int64) outside {
	if r != nil {
		if i := r.Outside(numbers); i >= 0 {
			return outside{input, what, i, numbers[i], r.Min[i], r.Max[i]}
		}
	}
	return outside{}
}

func errOutsideProfiles(reasons string) error {
	return fmt.Errorf("%w: outside the engine's profiles: %s", trt.ErrInput, reasons)
}
