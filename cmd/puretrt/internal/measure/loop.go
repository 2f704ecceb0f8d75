package measure

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Limits say how long to measure. Duration and Iterations are both minimums, for each caller or stream.
type Limits struct {
	// WarmUp is the time whose runs do not count.
	WarmUp time.Duration
	// Duration, if negative, goes on until the context ends and counts nothing.
	Duration   time.Duration
	Iterations int
}

// schedule applies the limits to one caller: it decides which runs are measured, and when to stop.
type schedule struct {
	Limits
	counted int
	first   time.Duration
}

// next takes the time since the start, and says whether to make another run and whether that one is measured.
func (p *schedule) next(now time.Duration) (run, counts bool) {
	switch {
	case p.Duration < 0 || now < p.WarmUp:
		return true, false
	case p.counted == 0:
		p.first = now
	case p.counted >= p.Iterations && now-p.first >= p.Duration:
		return false, false
	}
	p.counted++
	return true, true
}

// inParallel runs work on n goroutines, and cancels them all at the first error.
func inParallel(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() {
			if err := work(ctx, i); err != nil {
				stop(err)
			}
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

// timeCalls has each of several callers make one call after another. It returns how long the
// calls took, and the time from the start of the first that counts to the end of the last.
func timeCalls(ctx context.Context, callers int, limits Limits, call func(ctx context.Context, caller int) error) (Times, time.Duration, error) {
	took := make([]Times, callers)
	first, last := make([]time.Duration, callers), make([]time.Duration, callers)
	start := startStopwatch()
	err := inParallel(ctx, callers, func(ctx context.Context, i int) error {
		p := schedule{Limits: limits}
		var mine Times // not in took, whose elements share cache lines
		for ctx.Err() == nil {
			began := start.elapsed()
			run, counts := p.next(began)
			if !run {
				took[i], first[i], last[i] = mine, p.first, began
				break
			}
			if err := call(ctx, i); err != nil {
				return err
			}
			if counts {
				mine = append(mine, Ms(start.elapsed()-began))
			}
		}
		return nil
	})
	all := slices.Concat(took...)
	slices.Sort(all)
	return all, slices.Max(last) - slices.Min(first), err
}
