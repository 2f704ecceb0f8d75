package trt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	engineCreateContext           = native.Method0[native.Ptr]("VCudaEngine", "createExecutionContext")
	engineCreateContextByStrategy = native.Method1[native.Ptr, int32]("VCudaEngine", "createExecutionContext")
	engineCreateBareContext       = native.Method0[native.Ptr]("VCudaEngine", "createExecutionContextWithoutDeviceMemory")
	engineCreateContextByConfig   = native.Method1[native.Ptr, native.Ptr]("VCudaEngine", "createExecutionContextWithRuntimeConfig")
	engineCreateConfig            = native.Method0[native.Ptr]("VCudaEngine", "createRuntimeConfig")
	configSetStrategy             = native.Method1[native.Void, int32]("VRuntimeConfig", "setExecutionContextAllocationStrategy")
	configSetGraphs               = native.Method1[bool, int32]("VRuntimeConfig", "setCudaGraphStrategy")

	contextSetMemory   = native.Method1[native.Void, native.Ptr]("VExecutionContext", "setDeviceMemory")
	contextSetMemoryV2 = native.Method2[native.Void, native.Ptr, int64]("VExecutionContext", "setDeviceMemoryV2")
)

// GraphMode says whether [Bindings.Run] uses a CUDA graph, which removes most of the CPU's work from a run.
type GraphMode int

// The graph modes.
const (
	// GraphsAuto replays a graph once shapes repeat, if the engine can be captured.
	GraphsAuto GraphMode = iota
	// GraphsOff never captures.
	GraphsOff
	// GraphsRequired is like GraphsAuto, but a run fails if the engine cannot be captured.
	GraphsRequired
)

// ContextOptions are the options of [Engine.NewExecutionContext].
type ContextOptions struct {
	Graphs GraphMode
	// UserMemory gives the context no scratch memory of its own: see [ExecutionContext.SetMemory].
	UserMemory bool
	// RuntimeCache keeps the kernels that TensorRT-RTX compiles. It is from [Engine.NewRuntimeCache].
	RuntimeCache *RuntimeCache
}

// ExecutionContext holds the state of one inference at a time. It is run through [Bindings].
type ExecutionContext struct {
	owned
	engine *Engine
	*contextState
}

// contextState is the state of an ExecutionContext. The destructor refers to this and not to
// the public object, so that one which is never closed can still be collected and logged as a leak.
type contextState struct {
	options ContextOptions
	busy    atomic.Bool
	// bindings is the one open set of bindings, which owns the context's shapes and addresses.
	bindings   *bindings
	memory     *native.Handle
	auxStreams []native.Ptr // pinned
	// uncapturable holds, by the setting that causes it, each reason why runs cannot be replayed.
	uncapturable map[string]string
	// dataDependent names the outputs whose shape is known to depend on the data.
	dataDependent []string
	// release undoes each setting, by name, once the context is gone.
	release map[string]func() error
}

// NewExecutionContext returns a context. opts may be nil. Each has its own scratch
// memory, so contexts can run side by side.
func (e *Engine) NewExecutionContext(opts *ContextOptions) (*ExecutionContext, error) {
	state := &contextState{options: *cmp.Or(opts, &ContextOptions{}), uncapturable: map[string]string{}, release: map[string]func() error{}}
	h := native.HandleOf(e)
	return native.Get(h, "create an execution context", func(c *native.Call) (*ExecutionContext, error) {
		e.state.Mu.Lock()
		defer e.state.Mu.Unlock()
		// Line 8's lean runtime crashes if it is refused memory here. So it gets the
		// memory all the same, and the refusal takes effect when the call is over.
		if e.mayBeLean && e.builtOn == abi.Line8 {
			c.DeferRefusals()
		}
		ptr, config := e.createContext(c, state.options)
		if !native.Valid(ptr) {
			return nil, errors.Join(c.Fail(nil), config.Release())
		}
		if c.Refused() {
			return nil, errors.Join(c.Fail(nil), h.Scope.Destroy(ptr), config.Release())
		}
		// Line 8 logs an error when profile 0 is taken. NewBindings deals with that.
		c.Reset()
		e.contexts.Add(1)
		if e.streamsWeights {
			state.uncapturable["weight budget"] = "weights are streamed from host memory"
		}
		if e.state.Uncapturable != "" {
			state.uncapturable["plugin"] = e.state.Uncapturable
		}
		return native.Own(&ExecutionContext{engine: e, contextState: state}, native.NewHandle("execution context", ptr, h.Scope, func() error {
			defer e.contexts.Add(-1)
			err := h.Scope.Destroy(ptr)
			for _, release := range state.release {
				err = errors.Join(err, release())
			}
			return errors.Join(err, config.Release())
		}, h)), nil
	})
}

// createContext also returns the runtime configuration, if it needed one, which must outlive the context.
func (e *Engine) createContext(c *native.Call, o ContextOptions) (ptr native.Ptr, config *native.Handle) {
	h := native.HandleOf(e)
	strategy := "kSTATIC"
	if o.UserMemory {
		strategy = "kUSER_MANAGED"
	}
	switch {
	case o.RuntimeCache != nil && !e.Library().Has(abi.FeatureRuntimeCache):
		c.Abort(e.Library().Require(abi.FeatureRuntimeCache))
		return 0, nil
	case e.Library().Has(abi.FeatureOwnGraphs):
		ptr := engineCreateConfig.Call(c, h.Ptr)
		if !native.Valid(ptr) {
			return 0, nil
		}
		config = h.Scope.NewHandle("runtime configuration", ptr)
		configSetStrategy.Call(c, ptr, c.Enum("ExecutionContextAllocationStrategy", strategy))
		if o.Graphs != GraphsOff && e.state.Uncapturable == "" && !configSetGraphs.Call(c, ptr, c.Enum("CudaGraphStrategy", "kWHOLE_GRAPH_CAPTURE")) {
			return 0, config
		}
		if !o.RuntimeCache.attach(c, e, config) {
			return 0, config
		}
		return engineCreateContextByConfig.Call(c, h.Ptr, ptr), config
	case o.UserMemory && engineCreateBareContext.In(c.Lib()):
		// The older call is also the one that a version-compatible plan's own runtime knows.
		return engineCreateBareContext.Call(c, h.Ptr), nil
	case engineCreateContext.In(c.Lib()):
		return engineCreateContext.Call(c, h.Ptr), nil
	}
	return engineCreateContextByStrategy.Call(c, h.Ptr, c.Enum("ExecutionContextAllocationStrategy", strategy)), nil
}

// Engine returns the engine that the context is from.
func (x *ExecutionContext) Engine() *Engine { return x.engine }

var errBusy = errors.New("the execution context is in use by another goroutine: give each its own, or use a session")

// exclusive runs fn unless another goroutine is using the context, whose inputs would get mixed with the caller's.
func (s *contextState) exclusive(c *native.Call, fn func(*native.Call) error) error {
	if !s.busy.CompareAndSwap(false, true) {
		return c.Fail(errBusy)
	}
	defer s.busy.Store(false)
	return fn(c)
}

// do runs one operation on the context.
func (x *ExecutionContext) do(op string, fn func(*native.Call) error) error {
	return native.HandleOf(x).Do(op, func(c *native.Call) error { return x.exclusive(c, fn) })
}

// change applies a setting. It first waits for the context's work and drops its
// graph, which has the old setting baked in.
func (x *ExecutionContext) change(op string, apply func(c *native.Call, ptr native.Ptr) error) error {
	return x.do(op, func(c *native.Call) error {
		if b := x.bindings; b != nil {
			if err := b.waitIdle(); err != nil {
				return err
			}
			b.invalidateSteps()
		}
		return apply(c, native.HandleOf(x).Ptr)
	})
}

// keep records how to undo a setting, and undoes the setting's previous value. release may be nil.
// uncapturable is why the setting rules out CUDA graphs, if it does.
func (s *contextState) keep(setting, uncapturable string, release func() error) (err error) {
	if old := s.release[setting]; old != nil {
		err = old()
	}
	delete(s.release, setting)
	delete(s.uncapturable, setting)
	if release != nil {
		s.release[setting] = release
	}
	if uncapturable != "" {
		s.uncapturable[setting] = uncapturable
	}
	return err
}

// SetMemory gives scratch memory to a context made with [ContextOptions.UserMemory].
// It must hold [Engine.ContextMemory] bytes. Contexts that never run at the same
// time can share one block.
func (x *ExecutionContext) SetMemory(m *cuda.Memory) error {
	return x.change("set context memory", func(c *native.Call, ptr native.Ptr) error {
		if !x.options.UserMemory {
			return c.Fail(errors.New("the context has its own memory: create it with ContextOptions.UserMemory"))
		}
		h, err := x.engine.borrowMemory(m)
		if err != nil {
			return c.Fail(err)
		}
		if need := x.engine.contextMemory(c); m.Len() < need {
			c.Abort(fmt.Errorf("the context needs %d bytes, and the memory has %d", need, m.Len()))
		}
		either(c, contextSetMemory.Method,
			func() native.Void { return contextSetMemoryV2.Call(c, ptr, h.Ptr, m.Len()) },
			func() native.Void { return contextSetMemory.Call(c, ptr, h.Ptr) })
		if c.Failed() {
			return errors.Join(c.Err(), h.Release())
		}
		x.memory = h
		return x.keep("memory", "", h.Release)
	})
}

// borrow retains one of the caller's CUDA objects, which must be open and on the engine's GPU.
func (e *Engine) borrow(what string, h *native.Handle) error {
	if err := h.Borrow(); err != nil {
		return fmt.Errorf("the %s: %w", what, err)
	}
	if h.Scope.Device != int(e.Device()) {
		return errors.Join(fmt.Errorf("the %s is on GPU %d and the engine on GPU %d", what, h.Scope.Device, e.Device()), h.Release())
	}
	return nil
}

func (e *Engine) borrowMemory(m *cuda.Memory) (*native.Handle, error) {
	const alignment = 256
	h := native.HandleOf(m)
	if h != nil && h.Ptr%alignment != 0 {
		return nil, fmt.Errorf("TensorRT needs memory that starts at a multiple of %d bytes", alignment)
	}
	return h, e.borrow("memory", h)
}

// Close ends the context. Its bindings go on working.
func (x *ExecutionContext) Close() error { return native.HandleOf(x).Close() }

var (
	contextSetAuxStreams    = native.Method2[native.Void, native.Ptr, int32]("VExecutionContext", "setAuxStreams")
	contextSetInputConsumed = native.Method1[bool, native.Ptr]("VExecutionContext", "setInputConsumedEvent")
)

// SetAuxStreams gives the streams on which runs do work beside their main stream; none
// goes back to streams that TensorRT makes. The engine uses as many as it was built for.
// They must differ from each other, from the main stream and from the default stream.
// While they are set, runs use no CUDA graph, since a graph would not run on them.
func (x *ExecutionContext) SetAuxStreams(streams ...*cuda.Stream) error {
	const setting, reason = "auxiliary streams", "the auxiliary streams are the caller's"
	return x.change("set auxiliary streams", func(c *native.Call, ptr native.Ptr) error {
		if err := c.Lib().Require(abi.FeatureAuxStreams); err != nil {
			return err
		}
		if len(streams) == 0 {
			if x.auxStreams != nil {
				// A run that failed early may have left them with TensorRT.
				contextSetAuxStreams.Call(c, ptr, native.Ptr(native.Data(x.auxStreams)), 0)
			}
			x.auxStreams = nil
			return x.keep(setting, "", nil)
		}
		if x.options.Graphs == GraphsRequired {
			return c.Fail(errUncapturable(reason))
		}
		var handles []*native.Handle
		var raw []native.Ptr
		for i, stream := range streams {
			const lastDefaultStream = 2 // null, legacy and per-thread
			h := native.HandleOf(stream)
			err := x.engine.borrow("stream", h)
			if err == nil {
				handles = append(handles, h)
				if h.Ptr <= lastDefaultStream || slices.Contains(raw, h.Ptr) {
					err = errors.New("it is the default stream or is given twice, which can deadlock")
				}
			}
			if err != nil {
				return errors.Join(c.Fail(fmt.Errorf("stream %d: %w", i, err)), native.ReleaseAll(handles))
			}
			raw = append(raw, h.Ptr)
		}
		unpin := native.Pin(&raw[0])
		x.auxStreams = raw
		return x.keep(setting, reason, func() error {
			unpin()
			return native.ReleaseAll(handles)
		})
	})
}

// setAuxStreams gives the context its auxiliary streams, which TensorRT forgets after each enqueue.
func (b *bindings) setAuxStreams(c *native.Call, main native.Ptr) {
	streams := b.state.auxStreams
	if streams == nil {
		return
	}
	if slices.Contains(streams, main) {
		c.Abort(errors.New("the run's stream is also one of the context's auxiliary streams, which can deadlock"))
	}
	contextSetAuxStreams.Call(c, b.context.Ptr, native.Ptr(native.Data(streams)), int32(len(streams)))
}

// SetInputConsumedEvent has each run record an event once it has read its inputs, after which
// their GPU memory can be filled for the next run; nil ends that. It pays with [Bindings.Enqueue].
// While it is set, runs use no CUDA graph, since a replay would not record the event.
func (x *ExecutionContext) SetInputConsumedEvent(event *cuda.Event) error {
	const setting, reason = "input-consumed event", "an input-consumed event is set"
	return x.change("set the input-consumed event", func(c *native.Call, ptr native.Ptr) error {
		if event == nil {
			if err := c.Check(contextSetInputConsumed.Call(c, ptr, 0)); err != nil {
				return err
			}
			return x.keep(setting, "", nil)
		}
		if x.options.Graphs == GraphsRequired {
			return c.Fail(errUncapturable(reason))
		}
		h := native.HandleOf(event)
		if err := x.engine.borrow("event", h); err != nil {
			return c.Fail(err)
		}
		if !contextSetInputConsumed.Call(c, ptr, h.Ptr) {
			return errors.Join(c.Fail(nil), h.Release())
		}
		return x.keep(setting, reason, h.Release)
	})
}
