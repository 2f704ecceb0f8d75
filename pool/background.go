package pool

import (
	"context"
	"errors"

	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/session"
)

// WaitForEngines is [session.Session.WaitForEngines] for the present model, on every GPU.
func (p *Pool) WaitForEngines(ctx context.Context) error {
	for {
		m := p.current.Load()
		var err error
		for _, s := range m.background {
			err = errors.Join(err, s.WaitForEngines(ctx))
		}
		if p.current.Load() == m {
			return err
		}
	}
}

// lateWarmUp warms up a model whose engines are built in the background. The fallback has no use
// for that, so each GPU's engines are warmed up just before they take over.
type lateWarmUp struct {
	ready    chan struct{} // closed once the fields below are set
	model    *model
	examples []*request
}

// context returns the context to open the session of a device with.
func (w *lateWarmUp) context(ctx context.Context, device int) context.Context {
	return execute.WithWarmUp(ctx, func(ctx context.Context, x *execute.Executor) error {
		select {
		case <-w.ready:
			return w.model.warmBackend(ctx, device, sessionBackend{Executor: x}, w.examples)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// allow lets the warm-up of m begin. It copies the user's requests, since by then Open has returned.
func (w *lateWarmUp) allow(m *model) (err error) {
	if !m.options.NoWarmUp {
		w.examples, err = m.examples()
		if err != nil {
			return err
		}
	}
	w.model = m
	close(w.ready)
	return nil
}

// backend returns what has answered the run that i watches.
func (i *interrupt) backend() session.Backend {
	if i.onFallback.Load() {
		return session.BackendFallback
	}
	return session.BackendTensorRT
}
