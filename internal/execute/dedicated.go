package execute

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
)

// TensorRT leaves a graph undefined once its context has changed, so a set of shapes that recurs gets a
// dedicated context. Making one takes as long as hundreds of runs, so it goes through these stages,
// and the lane's general context serves its shapes whenever it is busy:
//
//  1. In the background, the context and its staging memory are made.
//  2. A run uses it without a graph, as TensorRT needs before a capture.
//  3. In the background, the graph is captured.

const (
	// rememberedKeys is how many sets of shapes a lane can recognise when they come again.
	rememberedKeys = 4096
	// staleRuns is how many runs must pass a dedicated context by before other shapes may have its memory.
	// With more shapes than fit, contexts then stay and are not replaced in turn.
	staleRuns = 2048
)

// dedicated is an execution context for one set of shapes.
type dedicated struct {
	key      shapeKey
	lastUsed int64 // by the clock of its dedicatedContexts
	warm     bool  // it has been given to a run

	// busy says that the background has work to do on it. Otherwise it is the lane's.
	busy atomic.Bool
	// mu is held during that work, and to drop the context.
	mu      sync.Mutex
	context *boundContext // nil if it is not made yet, or could not be
	dropped bool
	bytes   int64 // taken from the budget
}

// dedicatedContexts are a lane's dedicated contexts for one engine.
type dedicatedContexts struct {
	byHash map[uint64]*dedicated
	seen   map[uint64]struct{} // the hashes of recent keys
	// uncaptured is the context that the last run was the first to use.
	uncaptured *dedicated
	clock      int64
	nextSweep  int64
}

type warmUpKey struct{}

// WarmUp marks the calls that are prepared under ctx as the warm-up of shapes that are known to recur.
// Such a call waits for a dedicated context, which is outside the memory budget and is never replaced.
func WarmUp(ctx context.Context) context.Context { return context.WithValue(ctx, warmUpKey{}, true) }

// selectDedicated returns the dedicated context for the lane's key, or nil if there is none that is ready.
func (l *lane) selectDedicated(cs *contexts) *boundContext {
	cs.clock++
	if d := cs.uncaptured; d != nil {
		cs.uncaptured = nil
		l.background.capture(d)
	}
	hash := l.key.hash()
	d := cs.byHash[hash]
	switch {
	case l.call.warmUp:
		return l.warmUpContext(cs, hash)
	case d == nil:
		// Shapes that only repeat one after another replay a graph on the general context.
		if cs.generalAt(l.key) == nil && cs.remember(hash) {
			l.requestDedicated(cs, hash)
		}
		return nil
	case !slices.Equal(d.key, l.key):
		return nil
	}
	busy := d.busy.Load()
	if !busy && d.context == nil {
		return nil // It found no room, and goes stale so that it can ask again.
	}
	d.lastUsed = max(d.lastUsed, cs.clock)
	if busy {
		return nil
	}
	if !d.warm {
		d.warm, cs.uncaptured = true, d
	}
	return d.context
}

// remember records the hash of a key, and reports whether it was seen lately.
func (cs *dedicatedContexts) remember(hash uint64) bool {
	if _, ok := cs.seen[hash]; ok {
		return true
	}
	if cs.seen == nil {
		cs.seen = make(map[uint64]struct{}, rememberedKeys)
	} else if len(cs.seen) == rememberedKeys {
		clear(cs.seen)
	}
	cs.seen[hash] = struct{}{}
	return false
}

// dedicatedProfile returns the profile for a dedicated context of the lane's key, if one would be of use.
func (l *lane) dedicatedProfile(cs *contexts) (profile int, ok bool) {
	e := cs.engine
	if e.noMoreContexts.Load() || e.whyUncaptured() != "" && !e.Library().Has(abi.FeatureOwnGraphs) {
		return 0, false
	}
	profile = e.firstProfile(l.key)
	return profile, profile >= 0 && cs.general[profile] != nil
}

// atLimit reports whether the lane has as many contexts for an engine as Options.MaxGraphs allows.
func (l *lane) atLimit(cs *contexts) bool {
	return l.options.MaxGraphs > 0 && len(cs.general)+len(cs.byHash) >= l.options.MaxGraphs
}

// requestDedicated has the background make a context for the lane's key, if there is room.
func (l *lane) requestDedicated(cs *contexts, hash uint64) {
	profile, ok := l.dedicatedProfile(cs)
	if !ok {
		return
	}
	e, bg := cs.engine, l.background
	bytes := e.contextSize.estimate()
	if l.atLimit(cs) || !bg.take(bytes) {
		l.evictStale(cs)
		return
	}
	d := cs.add(hash, l.key)
	d.bytes = bytes
	scratch := l.scratchOf(cs)
	bg.makeContext(d, func() { l.makeDedicated(d, e, profile, scratch) })
}

func (cs *dedicatedContexts) add(hash uint64, key shapeKey) *dedicated {
	if cs.byHash == nil {
		cs.byHash = map[uint64]*dedicated{}
	}
	d := &dedicated{key: slices.Clone(key), lastUsed: cs.clock}
	cs.byHash[hash] = d
	return d
}

// scratchOf returns the scratch memory that an engine's general contexts have, or nil if each has its own.
func (l *lane) scratchOf(cs *contexts) *cuda.Memory {
	if l.options.ShareMemory && cs.engine.scratchBytes >= 0 {
		return l.shared
	}
	return cs.scratch
}

// makeDedicated makes d's context, in the background. If its staging memory is beyond the budget, d stays without one.
func (l *lane) makeDedicated(d *dedicated, e *engine, profile int, scratch *cuda.Memory) {
	// The size of a context may have been measured since d asked for one.
	more := e.contextSize.estimate() - d.bytes
	if e.noMoreContexts.Load() || !l.background.take(more) {
		return
	}
	d.bytes += more
	var b *boundContext
	var err error
	e.contextSize.measure(l.options.Device, func() { b, err = l.bindContext(e, profile, scratch) })
	if err != nil {
		l.stopDedicating(e, err)
		return
	}
	staging, err := b.reserve(d.key, 0)
	if err == nil && l.background.take(staging) {
		d.bytes += staging
		if _, err := b.Reserve(staging); err == nil {
			d.context = b
			return
		}
	}
	_ = b.close() // Nothing ran. The general context reports shapes that do not fit together.
}

// stopDedicating ends the making of contexts for an engine: memory has run out, or line 8 gives each profile to one context only.
func (l *lane) stopDedicating(e *engine, cause error) {
	if !e.noMoreContexts.Swap(true) {
		l.options.Log.Info("further shapes get no execution context, and so no graph, of their own", "because", cause)
	}
}

// warmUpContext returns a dedicated context for the lane's key, which it makes if need be, or nil if there can be none.
func (l *lane) warmUpContext(cs *contexts, hash uint64) *boundContext {
	if d := cs.byHash[hash]; d != nil {
		if !slices.Equal(d.key, l.key) || d.busy.Load() {
			return nil
		}
		return d.context
	}
	profile, ok := l.dedicatedProfile(cs)
	if !ok || l.atLimit(cs) {
		return nil
	}
	b, err := l.bindContext(cs.engine, profile, l.scratchOf(cs))
	if err != nil {
		l.stopDedicating(cs.engine, err)
		return nil
	}
	if err := b.setShapes(l.key); err != nil {
		_ = b.close() // The general context fails in the same way, and reports it.
		return nil
	}
	d := cs.add(hash, l.key)
	d.context, d.warm, d.lastUsed = b, true, math.MaxInt64
	return b
}

// evictStale has the background free the contexts that runs no longer use. It looks only now and then.
func (l *lane) evictStale(cs *contexts) {
	if cs.clock < cs.nextSweep {
		return
	}
	cs.nextSweep = cs.clock + staleRuns/8
	for hash, d := range cs.byHash {
		if cs.clock-d.lastUsed > staleRuns && !d.busy.Load() {
			delete(cs.byHash, hash)
			l.background.jobs.Go(func() {
				if err := l.background.drop(d); err != nil {
					l.options.Log.Warn("freeing an execution context: %v", err)
				}
			})
		}
	}
}

// dropDedicated frees all of an engine's dedicated contexts.
func (l *lane) dropDedicated(cs *contexts) (err error) {
	for _, d := range cs.byHash {
		err = errors.Join(err, l.background.drop(d))
	}
	cs.dedicatedContexts = dedicatedContexts{}
	return err
}
