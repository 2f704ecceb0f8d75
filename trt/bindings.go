package trt

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	contextProfile    = native.Method0[int32]("VExecutionContext", "getOptimizationProfile")
	contextSetProfile = native.Method2[bool, int32, native.Ptr]("VExecutionContext", "setOptimizationProfileAsync")
)

// Bindings connects an execution context's tensors to memory, and runs it.
//
// A tensor is staged by default: [Bindings.Write], [Input] and [Output] give it
// pinned host memory, and each run moves it to or from the GPU. After
// [Bindings.Allocate] or [Bindings.Use] it lives in device memory instead, and
// moves only when it is written or read.
//
// Whatever the way, a run first checks every shape against the profile and
// every buffer against its shape, so the GPU cannot overrun a buffer.
type Bindings struct {
	owned
	*bindings
	sharedHook
}

// sharedHook gives package execute the address of [bindings.whileRunning].
type sharedHook = native.Shared[*func() error]

// BindingsOptions are the options of [NewBindings].
type BindingsOptions struct {
	// Profile is the optimization profile, which is selected on the context.
	Profile int
	// Stream is the stream that Run uses. It is never destroyed. Nil makes a non-blocking one.
	Stream *cuda.Stream
	// Sleep gives up the CPU core while waiting for the GPU. Spinning, the default, has the lower latency.
	Sleep bool
	// Grow sizes staging memory for the shapes that are seen. By default an input's
	// is sized for the profile's largest shape, up to 256 MiB, so that it never moves.
	Grow bool
}

// bindings is the state of a Bindings. The context points to this and not to the public
// object, so that one which is never closed can still be collected and logged as a leak.
type bindings struct {
	engine  *Engine
	context *native.Handle
	state   *contextState
	options BindingsOptions

	tensors []*tensorState
	byName  map[string]*tensorState
	// attached are the tensors that RunWith was given device tensors for, in the order of locking.
	attached []*tensorState
	packing  packing

	// mapsAll binds every staged tensor's pinned memory directly; mapsOutputs, that of small outputs.
	mapsAll, mapsOutputs bool
	// ownGraphs leaves capture to a library that swaps in better kernels as it runs, which a graph of ours would miss.
	ownGraphs bool

	stream *native.Handle
	waiter waiter
	// whileRunning, if set, is called once, between the launch of the next run and the wait for it. Its error fails that run.
	whileRunning func() error
	// pending is the stream of the last Enqueue, until it has been waited for.
	pending *native.Handle
	// captured stands for the context's present state in the caller's graphs of Enqueue.
	captured *native.Handle

	// measured says that the outputs' shapes are up to date with the inputs.
	measured bool
	// inferred says that TensorRT's shape inference has accepted the present inputs.
	inferred bool
	// ran says that the outputs hold the results of a run, or will once it is waited for.
	ran   bool
	steps steps
	graph graph
}

// NewBindings returns bindings for a context, which can have one open set at a time. opts may be nil.
func NewBindings(x *ExecutionContext, opts *BindingsOptions) (public *Bindings, err error) {
	h := native.HandleOf(x)
	err = x.do("create bindings", func(c *native.Call) error {
		if x.bindings != nil {
			return c.Fail(errors.New("the execution context already has bindings: close them first"))
		}
		b := &bindings{engine: x.engine, context: h, state: x.contextState, options: *cmp.Or(opts, &BindingsOptions{}), byName: map[string]*tensorState{}}
		b.ownGraphs = x.engine.Library().Has(abi.FeatureOwnGraphs)
		if err := b.open(c); err != nil {
			return errors.Join(c.Fail(err), b.release())
		}
		x.bindings = b
		public = native.Own(&Bindings{bindings: b, sharedHook: native.Share(&b.whileRunning)}, native.NewHandle("bindings", 0, h.Scope, b.destroy, h))
		return nil
	})
	return public, err
}

func (b *bindings) open(c *native.Call) error {
	if err := b.engine.checkProfile(b.options.Profile); err != nil {
		return err
	}
	if err := b.openStream(); err != nil {
		return err
	}
	if err := b.chooseMemory(); err != nil {
		return err
	}
	if profile := int32(b.options.Profile); contextProfile.Call(c, b.context.Ptr) != profile {
		if !contextSetProfile.Call(c, b.context.Ptr, profile, b.stream.Ptr) {
			return fmt.Errorf("cannot select profile %d; on line 8, contexts share a profile only if the plan was built with profile sharing", profile)
		}
		native.StreamSynchronize.Call(c, b.stream.Ptr)
	}
	for _, t := range b.engine.describe(c, b.options.Profile) {
		if t.Format == "" {
			return fmt.Errorf("tensor %q: %s", t.Name, strings.Join(t.Diagnostics, "; "))
		}
		s := &tensorState{TensorBinding: t, layout: layout{dims: native.Dims{Rank: -1}}}
		b.tensors, b.byName[t.Name] = append(b.tensors, s), s
	}
	for _, s := range b.tensors {
		if in := b.byName[s.AliasedInput]; in != nil {
			if in.updatedBy != nil {
				return fmt.Errorf("outputs %q and %q both update input %q in place, and would overwrite each other", in.updatedBy.Name, s.Name, in.Name)
			}
			in.updatedBy = s
		}
		if s.Input && s.Shape.Len() >= 0 {
			if err := b.setShape(c, s, s.Shape); err != nil {
				return err
			}
		}
	}
	return c.Err()
}

func (b *bindings) openStream() (err error) {
	stream := b.options.Stream
	if stream == nil {
		stream, err = b.engine.Device().NewStream()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, stream.Close()) }()
	}
	if err := b.engine.borrow("stream", native.HandleOf(stream)); err != nil {
		return err
	}
	b.stream = native.HandleOf(stream)
	return nil
}

// chooseMemory decides what goes in mapped host memory, and with that how Run waits. An integrated GPU shares
// the host's memory, and NVIDIA's own server binds pinned memory there. Nothing says that a DLA can use it.
func (b *bindings) chooseMemory() error {
	gpu, err := b.engine.Device().Properties()
	if err != nil {
		return err
	}
	b.mapsAll = gpu.Integrated && b.engine.runtime.options.DLACore == nil && b.engine.Library().Version().Line != abi.LineRTX
	b.mapsOutputs = !gpu.Integrated && native.SubmitsAtOnce && b.engine.Library().Has(abi.FeatureMappedMemory)
	return b.waiter.open(b.engine.Device(), b.options.Sleep, b.mapsOutputs)
}

// destroy runs after the last call on the bindings, but the context may still be in a call of its own.
func (b *bindings) destroy() error {
	for !b.state.busy.CompareAndSwap(false, true) {
		runtime.Gosched()
	}
	defer b.state.busy.Store(false)
	b.state.bindings = nil
	return b.release()
}

func (b *bindings) release() (err error) {
	if b.stream != nil {
		err = errors.Join(b.waitIdle(), native.Synchronize(b.stream))
	}
	b.invalidateSteps()
	b.destroyGraph(&b.graph.recycled)
	for _, s := range b.tensors {
		err = errors.Join(err, b.releaseTensor(s))
	}
	return errors.Join(err, b.packing.close(), b.waiter.close(), b.graph.stream.Close(), b.stream.Release())
}

// do runs one operation on the bindings.
func (b *Bindings) do(op string, fn func(c *native.Call) error) error {
	return native.HandleOf(b).Do(op, func(c *native.Call) error { return b.state.exclusive(c, fn) })
}

// running is do for an operation that runs the engine or records a run, which a refit must not meet.
func (b *Bindings) running(op string, fn func(c *native.Call) error) error {
	return b.do(op, func(c *native.Call) error {
		b.engine.state.Running.RLock()
		defer b.engine.state.Running.RUnlock()
		return fn(c)
	})
}

// role says which tensors an operation takes.
type role string

const (
	anyTensor    role = "tensor"
	inputTensor  role = "input"
	outputTensor role = "output"
)

func (r role) takes(input bool) bool { return r == anyTensor || input == (r == inputTensor) }

// with runs one operation on a tensor.
func (b *Bindings) with(op string, r role, name string, fn func(c *native.Call, s *tensorState) error) error {
	return b.do(op, func(c *native.Call) error {
		s := b.byName[name]
		if s == nil || !r.takes(s.Input) {
			return b.engine.unknown(r, name)
		}
		return fn(c, s)
	})
}

// Profile returns the optimization profile that the bindings use.
func (b *Bindings) Profile() int { return b.options.Profile }

// Close waits for work in flight and frees the memory that the bindings own.
// Memory given to [Bindings.Use] stays the caller's.
func (b *Bindings) Close() error { return native.HandleOf(b).Close() }
