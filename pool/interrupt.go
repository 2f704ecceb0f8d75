package pool

import (
	"context"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/execute"
)

// interrupt cancels an instance's run once every caller in its batch has given up. That stops
// work on the CPU at its next node. Work on the GPU cannot be stopped, and the run waits for it.
type interrupt struct {
	ctx     context.Context // reused until it is canceled, so that a batch allocates nothing
	finite  context.Context // ctx for a batch whose callers have checked their floats
	cancel  context.CancelFunc
	callers atomic.Int32 // of the batch, who still wait
	// onFallback is set, through ctx, by a run that the fallback answers.
	onFallback atomic.Bool
}

// watch returns the context for running b. It must be followed by [batch.unwatch].
func (i *interrupt) watch(b batch) context.Context {
	if i.ctx == nil || i.ctx.Err() != nil {
		i.ctx, i.cancel = context.WithCancel(execute.WithTrace(context.Background(), &i.onFallback))
		i.finite = execute.Finite(i.ctx)
	}
	i.onFallback.Store(false)
	i.callers.Store(int32(len(b)))
	for _, r := range b {
		r.mu.Lock()
		if r.left {
			i.callerLeft()
		} else {
			r.interrupt = i
		}
		r.mu.Unlock()
	}
	if b[0].onHost() {
		return i.finite
	}
	return i.ctx
}

func (i *interrupt) callerLeft() {
	if i.callers.Add(-1) == 0 {
		i.cancel()
	}
}

// unwatch keeps a caller who leaves late from canceling the instance's next run.
func (b batch) unwatch() {
	for _, r := range b {
		r.mu.Lock()
		r.interrupt = nil
		r.mu.Unlock()
	}
}
