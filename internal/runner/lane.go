package runner

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// DefaultMaxShapes is how many contexts, and so graphs, a lane keeps for one engine.
const DefaultMaxShapes = 16

// remembered is how many recent shapes a lane can recognise when they come again.
const remembered = 64

// Options are the options of [NewLane].
type Options struct {
	// Context is used for every context, but for UserMemory and RuntimeCache.
	Context trt.ContextOptions
	// Stream is the caller's stream. Nil makes one.
	Stream *cuda.Stream
	Sleep  bool
	// MaxShapes is DefaultMaxShapes if 0.
	MaxShapes int
	// ShareMemory makes the lane's engines use one block of scratch memory.
	ShareMemory bool
}

// Lane runs engines one at a time, on one stream. It is not safe for concurrent use.
type Lane struct {
	options Options
	device  cuda.Device
	stream  *cuda.Stream
	engines map[*Engine]*contexts
	shared  *cuda.Memory
	key     []int64
	clock   int64
	scratch atomic.Int64
}

// contexts are those of one engine in one lane.
type contexts struct {
	all     []*Context
	limit   int
	scratch *cuda.Memory // unless it is shared
	seen    [remembered]uint64
	next    int
}

// NewLane returns a lane, which holds nothing until it is used.
func NewLane(device cuda.Device, opts Options) *Lane {
	opts.MaxShapes = cmp.Or(opts.MaxShapes, DefaultMaxShapes)
	if opts.Context.Graphs == trt.GraphsOff {
		opts.MaxShapes = 1
	}
	return &Lane{options: opts, device: device, stream: opts.Stream, engines: map[*Engine]*contexts{}}
}

// Select returns the context to use for these inputs, with their shapes set. Only
// shape tensors need their data. The context is valid until the lane's next call.
func (l *Lane) Select(e *Engine, inputs tensor.Map) (x *Context, err error) {
	if l.key, err = e.key(l.key[:0], inputs); err != nil {
		return nil, err
	}
	return l.selectKey(e)
}

// SelectShapes is Select for an engine that has no shape tensor among its inputs.
func (l *Lane) SelectShapes(e *Engine, shapes map[string]tensor.Shape) (*Context, error) {
	l.key = l.key[:0]
	for i := range e.Ranges[0] {
		in := &e.Ranges[0][i]
		shape, ok := shapes[in.Name]
		if err := checkShape(in, shape, ok); err != nil {
			return nil, err
		}
		l.key = append(l.key, shape...)
	}
	return l.selectKey(e)
}

func (l *Lane) selectKey(e *Engine) (x *Context, err error) {
	cs := l.engines[e]
	if cs == nil {
		cs = &contexts{limit: l.options.MaxShapes}
		l.engines[e] = cs
	}
	l.clock++
	for _, x := range cs.all {
		if x.set && slices.Equal(x.key, l.key) {
			x.used, x.recurred = l.clock, true
			return x, nil
		}
	}
	if x, err = l.assign(e, cs); err != nil {
		return nil, err
	}
	x.key, x.used, x.recurred, x.set = append(x.key[:0], l.key...), l.clock, false, false
	rest := l.key
	for _, in := range e.Ranges[0] {
		if err := x.SetInputShape(in.Name, rest[:len(in.Shape)]...); err != nil {
			return nil, err
		}
		if rest = rest[len(in.Shape):]; in.Values != nil {
			rest = rest[in.Shape.Len():]
		}
	}
	x.set = true
	return x, nil
}

// assign finds a context for shapes that none has. Shapes that come once take
// turns on one context, and those that come again get their own.
func (l *Lane) assign(e *Engine, cs *contexts) (*Context, error) {
	profile, err := e.profile(l.key)
	if err != nil {
		return nil, err
	}
	var oldest, spare *Context
	for _, x := range cs.all {
		if x.Profile() != profile {
			continue
		}
		if oldest == nil || x.used < oldest.used {
			oldest = x
		}
		if !x.recurred && (spare == nil || x.used < spare.used) {
			spare = x
		}
	}
	full := len(cs.all) >= cs.limit
	switch recurs := cs.remember(l.key); {
	case spare != nil && (!recurs || full):
		return spare, nil
	case oldest != nil && full:
		return oldest, nil
	}
	x, err := l.newContext(e, cs, profile)
	if err != nil && oldest != nil {
		// Memory has run out, or line 8 gives each profile to one context only.
		cs.limit = len(cs.all)
		return oldest, nil
	}
	if err == nil {
		cs.all = append(cs.all, x)
	}
	return x, err
}

// remember reports whether key was seen lately. A false yes costs only a context.
func (cs *contexts) remember(key []int64) bool {
	const offset, prime = 14695981039346656037, 1099511628211
	hash := uint64(offset)
	for _, n := range key {
		hash = (hash ^ uint64(n)) * prime
	}
	if slices.Contains(cs.seen[:], hash) {
		return true
	}
	cs.seen[cs.next], cs.next = hash, (cs.next+1)%remembered
	return false
}

func (l *Lane) newContext(e *Engine, cs *contexts, profile int) (x *Context, err error) {
	if l.stream == nil {
		if l.stream, err = l.device.NewStream(); err != nil {
			return nil, err
		}
	}
	options := l.options.Context
	options.UserMemory, options.RuntimeCache = e.scratch >= 0, e.RuntimeCache
	x = &Context{engine: e}
	if x.exec, err = e.NewExecutionContext(&options); err != nil {
		return nil, err
	}
	if options.UserMemory {
		err = l.giveScratch(x, cs)
	}
	if err == nil {
		x.Bindings, err = trt.NewBindings(x.exec, &trt.BindingsOptions{Profile: profile, Stream: l.stream, Sleep: l.options.Sleep, Grow: true})
	}
	if err != nil {
		return nil, errors.Join(err, x.exec.Close())
	}
	return x, nil
}

func (l *Lane) giveScratch(x *Context, cs *contexts) error {
	block := &cs.scratch
	if l.options.ShareMemory {
		block = &l.shared
	}
	if old := *block; old == nil || old.Len() < x.engine.scratch {
		grown, err := l.device.Allocate(x.engine.scratch)
		if err != nil {
			return err
		}
		*block = grown
		l.scratch.Add(grown.Len())
		if old != nil {
			l.scratch.Add(-old.Len())
			if err := errors.Join(l.moveScratch(grown), old.Close()); err != nil {
				return err
			}
		}
	}
	return x.exec.SetMemory(*block)
}

// moveScratch points every context at a larger shared block.
func (l *Lane) moveScratch(to *cuda.Memory) (err error) {
	for e, cs := range l.engines {
		for _, x := range cs.all {
			if e.scratch >= 0 {
				err = errors.Join(err, x.exec.SetMemory(to))
			}
		}
	}
	return err
}

// Scratch returns the bytes of scratch memory that the lane holds. Any goroutine may call it.
func (l *Lane) Scratch() int64 { return l.scratch.Load() }

// Forget frees what the lane holds for an engine that is being replaced.
func (l *Lane) Forget(e *Engine) (err error) {
	if cs := l.engines[e]; cs != nil {
		for _, x := range cs.all {
			err = errors.Join(err, x.Close(), x.exec.Close())
		}
		delete(l.engines, e)
		if cs.scratch != nil {
			l.scratch.Add(-cs.scratch.Len())
		}
		err = errors.Join(err, cs.scratch.Close())
	}
	return err
}

// Close frees everything but the caller's stream and the engines.
func (l *Lane) Close() (err error) {
	for e := range l.engines {
		err = errors.Join(err, l.Forget(e))
	}
	if l.stream != l.options.Stream {
		err = errors.Join(err, l.stream.Close())
	}
	l.scratch.Store(0)
	return errors.Join(err, l.shared.Close())
}
