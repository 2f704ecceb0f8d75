package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// backend is a session, or a stand-in for one in tests.
type backend interface {
	prepare(ctx context.Context, shapes map[string]tensor.Shape) (call, error)
	Run(ctx context.Context, in, out tensor.Map) error
	Concurrency() int
	Close() error
}

// call is an execute.Call, or a stand-in for one in tests.
type call interface {
	Input(name string) ([]byte, error)
	// SendAhead starts to upload the first n bytes of an input, which must not change again.
	// It returns false for an input that is uploaded only as part of the run.
	SendAhead(name string, n int64) bool
	Run(ctx context.Context) error
	Output(name string) ([]byte, tensor.Shape, error)
	Release()
}

// model is one version of the model, with its own queue and instances. A swap replaces it whole.
type model struct {
	layout
	options  Options
	counters *counters
	backends []backend // by device
	queue    *queue
	workers  sync.WaitGroup
	// background has the sessions, if their engines are built in the background.
	background []*session.Session

	unbatched atomic.Pointer[string] // why, if batching was asked for and cannot be done
	probing   chan struct{}          // a lock on the probe, which can take as long as a build
	probed    atomic.Bool
}

// newModel returns a model that has no backend yet. whyUnbatched is a reason not to batch that shapes do not show.
func newModel(inputs, outputs []tensor.Info, whyUnbatched string, o Options, t *counters) (*model, error) {
	l, err := newLayout(inputs, outputs, o.Buckets)
	if err != nil {
		return nil, err
	}
	m := &model{layout: l, options: o, counters: t, probing: make(chan struct{}, 1)}
	if err := m.checkLengths(); err != nil {
		return nil, err
	}
	if o.MaxBatch == 1 {
		return m, nil
	}
	if whyUnbatched == "" {
		whyUnbatched = m.whyUnbatched()
	}
	if whyUnbatched != "" {
		m.stopJoining(whyUnbatched)
	} else {
		m.sizes = o.sizes()
	}
	return m, nil
}

// joining reports whether requests are taken as rows of a batch.
func (m *model) joining() bool { return m.options.MaxBatch > 1 && m.unbatched.Load() == nil }

// mayJoin reports whether requests can share a run: the probe has found that the outputs split by rows.
// The probe sets unbatched before probed, so they are read in the other order.
func (m *model) mayJoin() bool { return m.probed.Load() && m.joining() }

func (m *model) stopJoining(reason string) {
	m.unbatched.Store(&reason)
	cmp.Or(m.options.Session.Logger, slog.Default()).Warn("puretrt: the model cannot be batched, so each request runs by itself", "reason", reason)
}

// start warms up the backends and begins to serve.
func (m *model) start(ctx context.Context) error {
	if err := m.checkPadding(); err != nil {
		return err
	}
	if err := m.warmUp(ctx); err != nil {
		if len(m.options.WarmUp) == 0 && errors.Is(err, trt.ErrInput) {
			err = fmt.Errorf("%w: if the model cannot run on zeros, set WarmUp or NoWarmUp", err)
		}
		return fmt.Errorf("warm up: %w", err)
	}
	var workers [][]*worker
	m.queue, workers = newQueue(&m.layout, &m.options)
	for device := range workers {
		computeLimit := newComputeLimit(m.options.Instances)
		for _, w := range workers[device] {
			x := m.newInstance(device)
			x.computeLimit = computeLimit
			m.workers.Go(func() { x.serve(w) })
		}
	}
	return nil
}

func (m *model) run(ctx context.Context, inputs, outputs tensor.Map, t *Timing) error {
	r, err := m.newRequest(inputs, m.joining())
	if err != nil {
		return err
	}
	for i := range m.outputs {
		r.outputs[i] = outputs[m.outputs[i].Name]
	}
	if err := m.place(r); err != nil {
		return err
	}
	if err := m.checkFloats(r, inputs); err != nil {
		return err
	}
	if err := m.await(ctx, r); err != nil {
		return err
	}
	for i := range m.outputs {
		outputs[m.outputs[i].Name] = r.outputs[i]
	}
	*t = r.finishTiming()
	return nil
}

// await queues a request, and waits for its answer or for ctx to end.
func (m *model) await(ctx context.Context, r *request) error {
	if err := m.queue.add(r); err != nil {
		return err
	}
	select {
	case err := <-r.done:
		if err == nil && r.backend == session.BackendFallback {
			execute.TraceFallback(ctx) // for [session.Trace]
		}
		return err
	case <-ctx.Done():
		m.queue.remove(r)
		r.leave()
		return ctx.Err()
	}
}

// checkFloats makes the session's checks of float inputs for a request in host memory. The callers
// then share that work, which one goroutine could not do as fast as a large GPU takes batches.
func (m *model) checkFloats(r *request, inputs tensor.Map) error {
	if s, ok := m.backends[0].(sessionBackend); ok && r.onHost() {
		return s.CheckFloats(inputs)
	}
	return nil
}

// checkPadding makes those checks once for the values that requests are padded with.
func (m *model) checkPadding() error {
	s, ok := m.backends[0].(sessionBackend)
	for _, in := range m.inputs {
		if !ok || in.pad == nil {
			continue
		}
		if err := s.CheckFloats(tensor.Map{in.Name: tensor.FromBytes(in.DataType, in.pad)}); err != nil {
			return fmt.Errorf("pool options: cannot pad with the Value in Buckets: %w", err)
		}
	}
	return nil
}

func (m *model) describe(s *Stats) {
	s.Queued, s.Running = m.queue.load()
	s.MaxBatch = m.maxBatch()
	for _, one := range m.background {
		r := one.Report()
		s.Building, s.BuildFailure = s.Building || r.Building, cmp.Or(r.BuildFailure, s.BuildFailure)
	}
	if reason := m.unbatched.Load(); reason != nil {
		s.MaxBatch, s.Unbatched = 1, *reason
	}
}

// close answers the requests that the model has accepted, and frees it.
func (m *model) close() (err error) {
	m.queue.drain()
	m.workers.Wait()
	for _, b := range m.backends {
		err = errors.Join(err, b.Close())
	}
	return err
}
