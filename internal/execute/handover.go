package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// firstRunWait is how long a handover waits for a first run to begin. Loading TensorRT holds the locks
// of the dynamic loader and of CUDA's driver, so it starts only once that run has its answer.
const firstRunWait = 100 * time.Millisecond

// Handover moves a session's runs from an interim executor, which has the whole model on the fallback, to a
// successor with engines. It also counts the builds that no run waits for. It is safe for concurrent use.
//
// Callers keep using the interim executor, which forwards to its successor once there is one.
type Handover struct {
	interim *Executor
	// profiles has the user's profiles as an engine that never runs would, or is nil without any.
	profiles *engine
	samples  samples

	// ctx ends every build, the successor's too.
	ctx    context.Context
	cancel context.CancelFunc

	runBegun atomic.Bool
	answered chan struct{} // closed when the first run has ended
	answer   func()
	// serving is held for reading by each run on the interim executor.
	serving sync.RWMutex

	mu      sync.Mutex
	builds  int
	idle    chan struct{} // closed while builds is 0
	failure error         // of the first build that failed
}

// NewHandover makes x, which must be one step on the fallback and have had no run, an interim executor. It refuses the
// runs that an engine with these profiles would. The caller must call [Handover.Start].
func NewHandover(x *Executor, profiles []trt.Profile) *Handover {
	h := &Handover{interim: x, profiles: profileBounds(x.Inputs, profiles), answered: make(chan struct{})}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.answer = sync.OnceFunc(func() { close(h.answered) })
	x.handover = h
	return h
}

type warmUpFuncKey struct{}

// WithWarmUp returns a context for [Handover.Start] that has warmUp called with the successor, before any run reaches it.
func WithWarmUp(ctx context.Context, warmUp func(context.Context, *Executor) error) context.Context {
	return context.WithValue(ctx, warmUpFuncKey{}, warmUp)
}

// Start calls load in the background, and moves the runs to the executor that it returns, whose [Options.Handover] must be h.
// The caller closes that executor, after [Handover.Stop]. Only the values of ctx are used.
func (h *Handover) Start(ctx context.Context, load func(context.Context) (*Executor, error)) {
	warmUp, _ := ctx.Value(warmUpFuncKey{}).(func(context.Context, *Executor) error)
	h.beginBuild()
	go func() {
		defer h.endBuild()
		defer h.samples.stop()
		h.awaitFirstAnswer()
		if h.ctx.Err() != nil {
			return
		}
		next, err := load(h.ctx)
		if err != nil {
			h.fail("the model", err)
			return
		}
		h.warm(next, warmUp)
		h.moveTo(next)
	}()
}

func (h *Handover) awaitFirstAnswer() {
	select {
	case <-h.ctx.Done():
	case <-h.answered:
	case <-time.After(firstRunWait):
		if h.runBegun.Load() {
			<-h.answered
		}
	}
}

// warm runs the largest sample on next, which builds the engines that wait for shapes and loads their kernels. The
// caller's stream is not ours between runs, so nothing is warmed up on that.
func (h *Handover) warm(next *Executor, warmUp func(context.Context, *Executor) error) {
	if next.options.Stream != nil {
		return
	}
	if warmUp != nil {
		if err := warmUp(h.ctx, next); err != nil && h.ctx.Err() == nil {
			h.interim.options.Log.Warn("the engines take over without a full warm-up: %v", err)
		}
	}
	// A step that does not build is divided, and its parts wait for the shapes of a further run.
	for in, before := h.samples.largest(), -1; in != nil && next.divisions() > before; {
		before = next.divisions()
		_ = next.Run(WarmUp(h.ctx), in, tensor.Map{}) // A build reports its own failure.
	}
}

// divisions counts the steps that have been divided, at any depth.
func (x *Executor) divisions() (n int) {
	for _, s := range x.steps {
		if d := s.divided.Load(); d != nil {
			n += 1 + d.divisions()
		}
	}
	return n
}

// moveTo sends new runs to next, and frees the interim executor's fallback once its own runs have ended.
func (h *Handover) moveTo(next *Executor) {
	x := h.interim
	h.mu.Lock()
	if h.ctx.Err() == nil {
		x.successor.Store(next)
	}
	h.mu.Unlock()
	if !h.Moved() {
		return
	}
	x.options.Log.Info("the engines have taken over from the fallback")
	h.freeFallback()
	// Each sample that is outside the engines' profiles asks for a wider engine.
	for _, in := range h.samples.stop() {
		if next.widens() {
			_ = next.Run(h.ctx, in, tensor.Map{})
		}
	}
}

func (h *Handover) freeFallback() {
	x := h.interim
	h.serving.Lock()
	defer h.serving.Unlock()
	x.lanes.eachIdle(func(l *lane) {
		l.call.discard()
		l.call = nil
	})
	if err := x.closeSteps(); err != nil {
		x.options.Log.Warn("freeing the fallback: %v", err)
	}
}

// dispatch is [Call.run] for a call that may be an interim executor's.
func (c *Call) dispatch(ctx context.Context, in, out tensor.Map) error {
	h := c.x.handover
	if h == nil {
		return c.run(ctx, in, out)
	}
	if c.x.successor.Load() == nil {
		if ran, err := h.runInterim(ctx, c, in, out); ran {
			return err
		}
	}
	return c.x.successor.Load().Run(ctx, in, out)
}

// runInterim runs a call on the fallback, unless the successor has taken over.
func (h *Handover) runInterim(ctx context.Context, c *Call, in, out tensor.Map) (ran bool, err error) {
	if !h.serving.TryRLock() {
		return false, nil // The fallback is being freed.
	}
	defer h.serving.RUnlock()
	if c.x.successor.Load() != nil {
		return false, nil
	}
	h.runBegun.Store(true)
	defer h.answer()
	if err := h.checkRun(in); err != nil {
		return true, err
	}
	sample := h.samples.copyIfNew(c.x.Inputs, in) // The run may overwrite its inputs.
	if err := c.run(ctx, in, out); err != nil {
		return true, err
	}
	h.samples.add(sample)
	c.x.steps[0].interimRuns.Add(1)
	return true, nil
}

// current returns the executor that new runs go to.
func (x *Executor) current() *Executor {
	if next := x.successor.Load(); next != nil {
		return next
	}
	return x
}

// Moved reports whether the successor has taken over.
func (h *Handover) Moved() bool { return h.interim.successor.Load() != nil }

func (h *Handover) beginBuild() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.builds == 0 {
		h.idle = make(chan struct{})
	}
	h.builds++
}

func (h *Handover) endBuild() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.builds--
	if h.builds == 0 {
		close(h.idle)
	}
}

// fail records and logs that the fallback keeps serving what, because a build has failed.
func (h *Handover) fail(what string, cause error) {
	if err := h.record(what, cause); err != nil {
		h.interim.options.Log.Warn("%v", err)
	}
}

// record is fail without the log. It returns the failure, or nil if h is nil or the build was stopped.
func (h *Handover) record(what string, cause error) error {
	if h == nil || h.ctx.Err() != nil {
		return nil
	}
	err := fmt.Errorf("the fallback goes on serving %s: %w", what, cause)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failure = cmp.Or(h.failure, err)
	return err
}

// Status reports whether a build is running or about to, and the first failure of one.
func (h *Handover) Status() (building bool, failure error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.builds > 0, h.failure
}

// Idle returns a channel that is closed when no build is running.
func (h *Handover) Idle() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.idle
}

// Wait waits until no build is running, and returns the first failure of one.
func (h *Handover) Wait(ctx context.Context) error {
	select {
	case <-h.Idle():
	case <-h.ctx.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	_, failure := h.Status()
	if h.ctx.Err() != nil {
		return errors.Join(errClosed, failure)
	}
	return failure
}

// Stop tells the builds to end, refuses new runs, and waits for those that have begun and for each [Call] to be released.
// The executors can be closed once [Handover.Idle] is.
func (h *Handover) Stop() {
	h.interim.lanes.close()
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.interim.current().lanes.close()
}
