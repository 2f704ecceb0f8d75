package server

import (
	"context"
	"errors"
	"time"

	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
)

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
