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
