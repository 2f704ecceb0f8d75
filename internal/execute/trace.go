package execute

import (
	"context"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/program"
)

type traceKey struct{}

// WithTrace returns a context whose runs set onFallback if the fallback takes the place of an engine, or has the whole model.
// A run on the engines never looks for it, and so pays nothing.
func WithTrace(ctx context.Context, onFallback *atomic.Bool) context.Context {
	return context.WithValue(ctx, traceKey{}, onFallback)
}

// TraceFallback records such a run, if ctx comes from [WithTrace].
func TraceFallback(ctx context.Context) {
	if onFallback, ok := ctx.Value(traceKey{}).(*atomic.Bool); ok {
		onFallback.Store(true)
	}
}

// trace records a run of a step that is on the fallback, unless it is only the part of the model that TensorRT does not take.
func (c *Call) trace(ctx context.Context, s *step) {
	inPlaceOfEngine := c.beyondLimits || s.Backend != program.Fallback && s.divided.Load() == nil
	if inPlaceOfEngine || s.Backend == program.Fallback && len(c.x.steps) == 1 {
		TraceFallback(ctx)
	}
}
