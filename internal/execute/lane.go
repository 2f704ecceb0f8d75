package execute

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// reserveLimit is the most staging memory that a general context sets aside for shapes that it has not seen.
const reserveLimit = 16 << 20

// lane is what one run at a time needs: a stream, execution contexts and scratch memory. It is not safe for concurrent use.
type lane struct {
	options    *Options
	background *background
	graphs     trt.GraphMode
	stream     *cuda.Stream // nil if no engine can run
	lateStream bool         // the stream could not be made with the lane, so only the lane's holder may use that field
	steps      []contexts
	shared     *cuda.Memory // the scratch memory under Options.ShareMemory
	call       *Call        // the state of the last run, for the next. It is nil while that run waits for a build
	key        shapeKey

	scratchBytes atomic.Int64
}

// contexts are a lane's execution contexts for one step's engine.
type contexts struct {
	engine *engine
	// general has a context for each profile, or nil. It takes the shapes that have no dedicated context.
	general   []*boundContext
	scratch   *cuda.Memory // unless it is shared
	lookahead *lookahead   // or nil
	dedicatedContexts
}

// newLane returns a lane with a general context for each profile of the engines that are loaded, so that no run
// waits for one. A context that cannot be made now is left to the run that needs it, which reports the failure.
func (x *Executor) newLane() *lane {
	l := &lane{options: &x.options, background: &x.background, graphs: x.options.Graphs, stream: x.options.Stream, steps: make([]contexts, len(x.steps))}
	if l.stream == nil && x.options.Runtime != nil {
		l.stream, _ = x.options.Device.NewStream() // The first context tries again.
		l.lateStream = l.stream == nil
	}
	// Of several engines, it is enough that one can be captured.
	if l.graphs == trt.GraphsRequired && x.engineSteps() > 1 {
		l.graphs = trt.GraphsAuto
	}
	for i, s := range x.steps {
		// A profile that serves one context only stays free for the users of [Executor.Engines].
		if e := s.engine.Load(); e != nil && x.sharesProfiles(s) {
			cs := l.use(i, e)
			for profile := range cs.general {
				_, _ = l.general(cs, profile)
			}
			l.openLookahead(cs)
		}
	}
	return l
}

// use returns the lane's contexts for a step's engine, and frees those of its previous one.
func (l *lane) use(step int, e *engine) *contexts {
	cs := &l.steps[step]
	if cs.engine != e && !l.adopt(step, e) {
		if err := l.free(cs); err != nil {
			l.options.Log.Warn("freeing an old engine: %v", err)
		}
		cs.engine = e
		if e != nil {
			cs.general = make([]*boundContext, len(e.inputs))
		}
	}
	return cs
}

// selectContext returns the context to run a step's engine in, with its shapes set. shapeOf gives
// each input's shape, and in needs only the shape tensors. The context is valid until the lane's next call.
func (l *lane) selectContext(step int, e *engine, shapeOf func(name string) tensor.Shape, in tensor.Map) (b *boundContext, err error) {
	cs := l.use(step, e)
	l.key, err = e.appendKey(l.key[:0], shapeOf, in)
	if err != nil {
		return nil, err
	}
	if state := l.call.state; state != nil && state.growing() != nil {
		// A growing cache has each shape once, and other addresses for each state, so a dedicated context would be wasted.
		l.lookAhead(cs)
	} else if e.dynamic && l.graphs != trt.GraphsOff {
		if b := l.selectDedicated(cs); b != nil {
			return b, nil
		}
	}
	if b := cs.generalAt(l.key); b != nil {
		return b, nil
	}
	profile, err := e.findProfile(l.key)
	if err != nil {
		return nil, err
	}
	b, err = l.general(cs, profile)
	if err != nil {
		return nil, err
	}
	return b, b.setShapes(l.key)
}

// generalAt returns the general context that has the shapes of key already, or nil.
func (cs *contexts) generalAt(key shapeKey) *boundContext {
	for _, b := range cs.general {
		if b != nil && b.hasKey && slices.Equal(b.key, key) {
			return b
		}
	}
	return nil
}

// general returns the general context of a profile, which it makes if need be.
func (l *lane) general(cs *contexts, profile int) (*boundContext, error) {
	if b := cs.general[profile]; b != nil {
		return b, nil
	}
	b, err := l.newContext(cs, profile)
	if err != nil {
		return nil, err
	}
	cs.general[profile] = b
	// Allocating stalls a run, so there is room for the profile's largest shapes or, failing that, its optimal ones.
	for _, bound := range []func(*trt.Range) []int64{func(r *trt.Range) []int64 { return r.Max }, func(r *trt.Range) []int64 { return r.Opt }} {
		if size, err := b.reserve(cs.engine.boundKey(profile, bound), reserveLimit); err == nil && size <= reserveLimit {
			break
		}
	}
	b.hasKey = false // An earlier profile may take those shapes.
	return b, nil
}

// newContext returns a context that runs on the lane's stream, in its scratch memory.
func (l *lane) newContext(cs *contexts, profile int) (_ *boundContext, err error) {
	if l.stream == nil {
		l.stream, err = l.options.Device.NewStream()
		if err != nil {
			return nil, err
		}
	}
	scratch, err := l.scratchFor(cs)
	if err != nil {
		return nil, err
	}
	return l.bindContext(cs.engine, profile, scratch)
}

// bindContext makes a context with its bindings. It changes nothing in the lane, so any goroutine may call it.
func (l *lane) bindContext(e *engine, profile int, scratch *cuda.Memory) (_ *boundContext, err error) {
	b := &boundContext{engine: e, onDevice: map[string]*cuda.Tensor{}, capturesItself: l.graphs != trt.GraphsOff && e.Library().Has(abi.FeatureOwnGraphs)}
	b.context, err = e.NewExecutionContext(&trt.ContextOptions{Graphs: l.graphs, UserMemory: scratch != nil, RuntimeCache: e.runtimeCache})
	if err != nil {
		return nil, err
	}
	if scratch != nil {
		err = b.context.SetMemory(scratch)
	}
	if err == nil {
		b.Bindings, err = trt.NewBindings(b.context, &trt.BindingsOptions{Profile: profile, Stream: l.stream, Sleep: l.options.Sleep, Grow: true})
	}
	if err != nil {
		return nil, errors.Join(err, b.context.Close())
	}
	return b, nil
}

// reserve gives the context the shapes of a key, and staging memory for them unless that is more than limit. It returns that memory's size.
func (b *boundContext) reserve(key shapeKey, limit int64) (int64, error) {
	if err := b.setShapes(key); err != nil {
		return 0, err
	}
	for i, input := range b.engine.inputs[0] {
		var shape, values []int64
		shape, values, key = b.engine.cut(key, i)
		if input.Values == nil {
			continue
		}
		if err := b.Write(input.Name, tensor.Of(values, shape...)); err != nil {
			return 0, err
		}
	}
	return b.Reserve(limit)
}

// scratchFor returns the scratch memory of an engine, or the lane's shared block, which it
// grows if need be. It returns nil if the engine's contexts must have their own.
func (l *lane) scratchFor(cs *contexts) (*cuda.Memory, error) {
	block, need := &cs.scratch, cs.engine.scratchBytes
	if l.options.ShareMemory {
		block = &l.shared
	}
	old := *block
	switch {
	case need < 0:
		return nil, nil
	case old != nil && old.Len() >= need:
		return old, nil
	}
	grown, err := l.options.Device.Allocate(need)
	if err != nil {
		return nil, err
	}
	*block = grown
	l.scratchBytes.Add(grown.Len())
	if old == nil {
		return grown, nil
	}
	l.scratchBytes.Add(-old.Len())
	return grown, errors.Join(l.moveScratch(grown), old.Close())
}

// moveScratch points every context at a larger shared block.
func (l *lane) moveScratch(to *cuda.Memory) (err error) {
	for i := range l.steps {
		cs := &l.steps[i]
		err = errors.Join(err, l.dropDedicated(cs)) // Their graphs have the old address.
		for _, b := range slices.Concat(cs.general, cs.lookahead.idle()) {
			if b != nil && b.engine.scratchBytes >= 0 {
				err = errors.Join(err, b.context.SetMemory(to))
			}
		}
	}
	return err
}

func (l *lane) free(cs *contexts) error {
	err := l.dropDedicated(cs)
	for _, b := range slices.Concat(cs.general, cs.lookahead.idle()) {
		if b != nil {
			err = errors.Join(err, b.close())
		}
	}
	if cs.scratch != nil {
		l.scratchBytes.Add(-cs.scratch.Len())
		err = errors.Join(err, cs.scratch.Close())
	}
	*cs = contexts{}
	return err
}

func (l *lane) freeAll() (err error) {
	for i := range l.steps {
		err = errors.Join(err, l.free(&l.steps[i]))
	}
	return err
}

// close frees everything but the caller's stream and the engines.
func (l *lane) close() error {
	err := l.freeAll()
	if l.stream != l.options.Stream {
		err = errors.Join(err, l.stream.Close())
	}
	l.scratchBytes.Store(0)
	return errors.Join(err, l.shared.Close())
}
