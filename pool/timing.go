package pool

import (
	"context"
	"slices"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
)

// Timing says where a request that succeeded spent its time, and in which batch.
type Timing struct {
	Device cuda.Device
	// Queue is the wait for the batch to start, and Input the copying of the batch's inputs. Compute lasts
	// until the batch's outputs are in host memory, and Output until the request has its part of them.
	Queue, Input, Compute, Output time.Duration
	// BatchRows is how many rows the requests of the batch had, or 0 if the request ran by itself.
	BatchRows int
	// First is true for one request of each batch, so that batches can be counted.
	First bool
}

// RunTimed is [Pool.RunInto], and also returns the request's timing.
func (p *Pool) RunTimed(ctx context.Context, inputs, outputs tensor.Map) (Timing, error) {
	var t Timing
	err := p.run(ctx, inputs, outputs, &t)
	p.count(ctx, err)
	return t, err
}

// setTimings gives the requests of a batch that has just been computed their timing, all but Output.
func (x *instance) setTimings(b batch, start time.Time, report Batch) {
	t := Timing{Device: x.device, Input: max(x.gathered.Sub(start), 0)}
	t.Compute = report.ComputeTime - t.Input
	if x.joined {
		t.BatchRows = report.Rows
	}
	first := slices.IndexFunc(b, func(r *request) bool { return !r.hasLeft() })
	for i, r := range b {
		t.Queue, t.First = report.QueueTimes[i], i == first
		r.timing, r.backend = t, report.Backend
	}
}

// finishTiming returns the timing of a request that has its results.
func (r *request) finishTiming() Timing {
	t := r.timing
	t.Output = time.Since(r.arrived) - t.Queue - t.Input - t.Compute
	return t
}
