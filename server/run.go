package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// errReplaced says that a version was closed after find returned it, and has not run the request. Its successor can.
var errReplaced = errors.New("the version has been replaced")

// serve checks, runs and counts a request of a client or of an ensemble. Its time limit runs from arrived.
func (v *version) serve(ctx context.Context, arrived time.Time, r *wire.Request, outputs tensor.Map) (timing pool.Timing, err error) {
	began := time.Now()
	// A context that ends sooner already needs no further timer.
	deadline := arrived.Add(v.timeout)
	if present, ok := ctx.Deadline(); !ok || present.After(deadline) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	timing, err = v.run(ctx, r, outputs)
	if errors.Is(err, trt.ErrClosed) {
		if now, _ := v.model.server.find(r.Model, r.Version); now != v {
			return timing, errReplaced
		}
	}
	v.stats.record(v.rows(r.Inputs), began, timing, err)
	if errors.Is(err, context.DeadlineExceeded) {
		return timing, refuse(timedOut, "the request ran out of time: the limit for model %q is %v", r.Model, v.timeout)
	}
	return timing, err
}

func (v *version) run(ctx context.Context, r *wire.Request, outputs tensor.Map) (timing pool.Timing, err error) {
	if err := v.checkRequest(r); err != nil {
		return timing, err
	}
	inputs, err := v.reshapeInputs(r.Inputs)
	if err != nil {
		return timing, err
	}
	if v.ensemble != nil {
		timing, err = v.ensemble.run(ctx, r, inputs, outputs)
	} else {
		timing, err = v.runPool(ctx, inputs, outputs)
	}
	if err != nil {
		return timing, err
	}
	return timing, v.reshapeOutputs(outputs)
}

// runPool runs the model. The tensors of an ensemble that are on a GPU where it does not run go through the host.
func (v *version) runPool(ctx context.Context, inputs, outputs tensor.Map) (pool.Timing, error) {
	isElsewhere := func(_ string, t tensor.Tensor) bool {
		d := deviceTensor(t)
		return d != nil && !slices.Contains(v.gpus(), d.Device())
	}
	maps.DeleteFunc(outputs, isElsewhere)
	for name, t := range inputs {
		if isElsewhere(name, t) {
			onHost, err := download(t, tensor.Tensor{})
			if err != nil {
				return pool.Timing{}, err
			}
			inputs[name] = onHost
		}
	}
	return v.pool.RunTimed(ctx, inputs, outputs)
}

// infer runs x.request, and fills in x.response.
func (s *Server) infer(ctx context.Context, x *exchange) error {
	r := &x.request
	for {
		v, err := s.find(r.Model, r.Version)
		if err != nil {
			return err
		}
		outputs := v.results.Get().(tensor.Map)
		if _, err := v.serve(ctx, x.began, r, outputs); errors.Is(err, errReplaced) {
			continue
		} else if err != nil {
			return err
		}
		if len(r.Outputs) == 0 {
			for _, out := range v.outputs {
				r.Outputs = append(r.Outputs, wire.Output{Name: out.Name, Binary: r.Binary})
			}
		}
		x.version, x.response = v, wire.Response{Model: r.Model, Version: v.number, ID: r.ID, Outputs: r.Outputs, Tensors: outputs}
		var size int64
		for _, t := range outputs {
			size += int64(len(t.Bytes()))
		}
		if err := x.memory.add(size); err != nil {
			return err
		}
		return x.classify()
	}
}

// record counts and logs the end of an inference request. Unknown model names
// share one label, so that a client cannot create any number of series.
func (s *Server) record(name string, began time.Time, err error) {
	counts, log := &s.metrics.unknown, s.log
	if m := s.lookUp(name); m != nil {
		counts, log = &m.metrics, m.log
	}
	if err == nil {
		counts.succeeded.Inc()
		counts.requestTime.Observe(time.Since(began).Seconds())
		return
	}
	s.recordFatal(err)
	o := outcomeOf(err)
	counts.requests.WithLabelValues(o.label).Inc()
	if o == failed {
		log.Error("inference failed", "error", err)
	} else {
		log.Debug("request refused", "outcome", o.label, "error", err)
	}
}
