package builder

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

var (
	engineRefittable = native.Method0[bool]("VCudaEngine", "isRefittable")

	refitterSetErrorRecorder = native.Method1[native.Void, native.Ptr]("VRefitter", "setErrorRecorder")
	refitterSetMaxThreads    = native.Method1[bool, int32]("VRefitter", "setMaxThreads")
	refitterAll              = native.Method2[int32, int32, unsafe.Pointer]("VRefitter", "getAllWeights")
	refitterMissing          = native.Method2[int32, int32, unsafe.Pointer]("VRefitter", "getMissingWeights")
	refitterSet              = native.Method2[bool, string, native.Weights]("VRefitter", "setNamedWeights")
	refitterRefit            = native.Method0[bool]("VRefitter", "refitCudaEngine")

	onnxRefitterLoad   = native.Method3[bool, unsafe.Pointer, uint64, string]("IParserRefitter", "refitFromBytes")
	onnxRefitterDelete = native.Method0[native.Void]("IParserRefitter", "~delete")
	onnxRefitterErrors = declareErrorList("IParserRefitter")
)

// Refitter gives an engine new weights without a new build. It logs where the
// engine's runtime does, and keeps the weights that it was given until it is closed.
type Refitter struct {
	owned
	engine *trt.Engine

	mu   sync.Mutex
	held *heldWeights
}

// heldWeights is the memory that the native refitter points to.
type heldWeights struct {
	unpin   map[string]func()
	parsers []native.Ptr
}

// RefitOptions are the options of [NewRefitter].
type RefitOptions struct {
	// Threads is the most CPU threads that a refit may use. Zero is TensorRT's default, 1.
	Threads int
}

// NewRefitter returns a refitter of an engine that was built with
// Config.Refittable or Config.StripWeights. opts may be nil.
func NewRefitter(engine *trt.Engine, opts *RefitOptions) (r *Refitter, err error) {
	h := native.HandleOf(engine)
	err = h.Do("create a refitter", func(c *native.Call) error {
		if !engineRefittable.Call(c, h.Ptr) {
			return c.Fail(errors.New("the engine is not refittable: build it with Config.Refittable"))
		}
		ptr := c.Create(c.Lib().Library, "createInferRefitter_INTERNAL", h.Ptr, c.Lib().Logger(), c.Lib().Number)
		if ptr == 0 {
			return c.Fail(nil)
		}
		held := &heldWeights{unpin: map[string]func(){}}
		r = native.Own(&Refitter{engine: engine, held: held}, native.NewHandle("refitter", ptr, h.Scope, func() error { return held.destroy(h.Scope, ptr) }, h))
		refitterSetErrorRecorder.Call(c, ptr, h.Scope.Recorder())
		if threads := orZero(opts).Threads; threads != 0 && !refitterSetMaxThreads.Call(c, ptr, int32(threads)) {
			return c.Fail(fmt.Errorf("TensorRT refused %d for RefitOptions.Threads", threads))
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (w *heldWeights) destroy(scope *native.Scope, refitter native.Ptr) error {
	c := scope.Begin("destroy a refitter")
	defer c.End()
	for _, parser := range w.parsers {
		onnxRefitterDelete.Call(c, parser)
	}
	c.Destroy(refitter)
	for _, unpin := range w.unpin {
		unpin()
	}
	return c.Err()
}

func (r *Refitter) do(op string, fn func(c *native.Call, ptr native.Ptr) error) error {
	h := native.HandleOf(r)
	return h.Do(op, func(c *native.Call) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return fn(c, h.Ptr)
	})
}

// Weights returns the sorted names of the weights that can be set, which are those of the model's initializers
// or of [Network.NameWeights].
func (r *Refitter) Weights() ([]string, error) { return r.list(refitterAll) }

// Missing returns the sorted names of the weights that must be set before
// [Refitter.Refit]: those that the plan lacks, or has merged with one that was set.
func (r *Refitter) Missing() ([]string, error) { return r.list(refitterMissing) }

type nameList = native.Fn2[int32, int32, unsafe.Pointer]

func (r *Refitter) list(method nameList) (names []string, err error) {
	err = r.do("list an engine's weights", func(c *native.Call, ptr native.Ptr) error {
		names = readNames(c, ptr, method)
		return nil
	})
	return names, err
}

func readNames(c *native.Call, refitter native.Ptr, method nameList) (names []string) {
	count := method.Call(c, refitter, 0, nil)
	if count <= 0 {
		return nil
	}
	texts := make([]native.Ptr, count)
	method.Call(c, refitter, count, native.Data(texts))
	for _, text := range texts {
		names = append(names, native.GoString(text))
	}
	slices.Sort(names)
	return names
}

// Set takes a copy of new values for a weight, which [Refitter.Refit] puts into
// the engine. They must have the old ones' type and number, in the same order.
func (r *Refitter) Set(name string, values tensor.Tensor) error {
	return r.do(fmt.Sprintf("set the weight %q", name), func(c *native.Call, ptr native.Ptr) error {
		if err := values.Validate(); err != nil {
			return c.Fail(err)
		}
		// One more byte gives even an empty tensor an address.
		data := append(append(make([]byte, 0, len(values.Bytes())+1), values.Bytes()...), 0)
		unpin := native.Pin(&data[0])
		weights := native.Weights{Type: c.DataTypeValue(values.DataType()), Values: native.Ptr(native.Data(data)), Count: values.Shape().Len()}
		if !refitterSet.Call(c, ptr, name, weights) {
			unpin()
			if c.Check(true) == nil && !slices.Contains(readNames(c, ptr, refitterAll), name) {
				return c.Fail(errors.New("the engine has no such weight: Refitter.Weights lists them"))
			}
			return c.Fail(fmt.Errorf("%v does not have the weight's type and number of values", values))
		}
		if old := r.held.unpin[name]; old != nil {
			old()
		}
		r.held.unpin[name] = unpin
		return nil
	})
}

// SetAll is [Refitter.Set] for each of the engine's weights that the map has, such as one from package safetensors.
// It passes over the map's other tensors, and fails if there are only such.
func (r *Refitter) SetAll(weights tensor.Map) error {
	names, err := r.Weights()
	if err != nil {
		return err
	}
	known := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return absent(weights[name]) })
	if len(known) == 0 {
		return fmt.Errorf("set the weights: none of the %d tensors has the name of one of the engine's, such as %q", len(weights), names[:min(len(names), 3)])
	}
	for _, name := range known {
		if err := r.Set(name, weights[name]); err != nil {
			return err
		}
	}
	return nil
}

// Refit puts the weights that were set into the engine. It is refused, and changes nothing,
// while a run of the engine is in progress or is queued on a stream that has not finished.
// A Run or Enqueue that starts during a refit waits for it. The engine's execution
// contexts stay valid, and its bindings capture their CUDA graphs anew.
func (r *Refitter) Refit() error {
	return r.do("refit the engine", func(c *native.Call, ptr native.Ptr) error {
		return r.whenIdle(c, func() error { return refit(c, ptr) })
	})
}

func (r *Refitter) whenIdle(c *native.Call, refit func() error) error {
	return native.SharedBy(r.engine).Refit(c, native.HandleOf(r.engine), refit)
}

func refit(c *native.Call, ptr native.Ptr) error {
	if missing := readNames(c, ptr, refitterMissing); missing != nil {
		return c.Fail(fmt.Errorf("these weights must be set too: %s", strings.Join(missing, ", ")))
	}
	return c.Check(refitterRefit.Call(c, ptr))
}

// RefitFromONNX sets every weight from a model, which must have the graph that
// the engine was built from, and then does as [Refitter.Refit]. dir is the folder
// of the model's external weights, if it has any. Line 8 cannot do this.
func (r *Refitter) RefitFromONNX(model []byte, dir string) error {
	return r.do("refit the engine from a model", func(c *native.Call, ptr native.Ptr) error {
		if err := c.Lib().Require(abi.FeatureONNXRefit); err != nil {
			return c.Fail(err)
		}
		s, err := checkModel(model, dir, "")
		if err != nil {
			return c.Fail(err)
		}
		parser := createParser(c, "createNvOnnxParserRefitter_INTERNAL", ptr)
		if parser == 0 {
			return c.Fail(nil)
		}
		// Even after a failure the refitter may point to weights that the parser owns.
		r.held.parsers = append(r.held.parsers, parser)
		return r.whenIdle(c, func() error {
			if !onnxRefitterLoad.Call(c, parser, native.Data(s.data), uint64(len(s.data)), s.path) {
				return onnxRefitterErrors.failure(c, parser, s)
			}
			return refit(c, ptr)
		})
	})
}

// Close ends the refitter. The engine keeps its new weights.
func (r *Refitter) Close() error { return native.HandleOf(r).Close() }
