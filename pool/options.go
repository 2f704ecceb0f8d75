package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// Options are the options of a pool. The zero value runs each request by itself, on one GPU.
type Options struct {
	// Session is used for the session on each GPU. Where it has no Profiles or Axes, the pool
	// makes one if MaxBatch and Buckets account for every dynamic axis.
	Session session.Options
	// Devices are the GPUs to use. Empty means Session.Device.
	Devices []cuda.Device
	// Instances is how many batches each GPU has in flight, so that the copies of one
	// overlap the computing of another. Zero means Session.Concurrency, or else 4.
	Instances int

	// MaxBatch, if above 1, joins requests along the first axis of every input, up to this
	// many rows. Set it only if a row's result does not depend on the other rows. A model
	// that cannot be batched runs each request by itself, and [Stats.Unbatched] says why.
	// Where the profiles take fewer rows, they are the limit.
	MaxBatch int
	// BatchSizes are the numbers of rows that the model is run with, in rising order. A batch is
	// filled up to the next with copies of its first row. MaxBatch is always one. Empty picks a short series.
	BatchSizes []int
	// MaxDelay is the longest that a request waits for others while its GPU is busy and
	// an instance is free. On an idle GPU it does not wait. Zero means 2 ms, and a negative value none.
	MaxDelay time.Duration
	// QueueLength is how many requests may wait; more get [ErrOverloaded]. Zero means 1024, or four batches if that is more.
	QueueLength int
	// Buckets pads requests of different lengths, so that they can share a batch.
	Buckets Buckets

	// WarmUp are typical requests, for a model whose shapes the pool cannot work out.
	// Each is run at every batch size before the model serves.
	WarmUp []tensor.Map
	// NoWarmUp leaves it to the first requests of each shape to allocate buffers and capture graphs.
	NoWarmUp bool

	// OnBatch, if not nil, is called after each run of the model, before its requests return. Calls
	// come from several goroutines and hold up an instance. It must not call Run, Swap or Close.
	OnBatch func(Batch)
}

// Buckets pads one axis of some inputs to one of a few lengths. Use it only if padding
// does not change the result, as with an attention mask that is padded with zeros.
type Buckets struct {
	// Lengths are the padded lengths, in rising order. A longer request is refused.
	// A request may be padded beyond the first length that holds it, to fill a batch.
	Lengths []int
	// Inputs are the inputs to pad, by name. In a request they must all have one length.
	Inputs map[string]Padding
	// Outputs are the outputs to cut back to the request's length, each with the axis to cut.
	// As in [Padding], zero means 1.
	Outputs map[string]int
}

// Padding says how to pad one input.
type Padding struct {
	// Axis is the axis to pad at its end. Zero means 1, since the first axis is the batch.
	Axis int
	// Value is what to pad with. It must fit the input's type, and pass the session's checks of that input.
	Value float64
}

const (
	defaultInstances   = 4
	defaultMaxDelay    = 2 * time.Millisecond
	defaultQueueLength = 1024
)

// resolve returns the options with their defaults, checked as far as is possible without the model.
func (o *Options) resolve() (Options, error) {
	var r Options
	if o != nil {
		r = *o
	}
	if err := r.check(); err != nil {
		return r, fmt.Errorf("pool options: %w", err)
	}
	// The pool reads these for as long as it lives.
	r.Devices, r.BatchSizes = slices.Clone(r.Devices), slices.Clone(r.BatchSizes)
	r.Buckets = Buckets{slices.Clone(r.Buckets.Lengths), maps.Clone(r.Buckets.Inputs), maps.Clone(r.Buckets.Outputs)}
	if len(r.Devices) == 0 {
		r.Devices = []cuda.Device{r.Session.Device}
	}
	r.Instances = cmp.Or(r.Instances, r.Session.Concurrency, defaultInstances)
	r.MaxBatch = max(r.MaxBatch, 1)
	r.MaxDelay = cmp.Or(r.MaxDelay, defaultMaxDelay)
	r.QueueLength = cmp.Or(r.QueueLength, max(defaultQueueLength, 4*r.MaxBatch))
	return r, nil
}

func (o *Options) check() error {
	b := o.Buckets
	switch {
	case o.Instances < 0 || o.MaxBatch < 0 || o.QueueLength < 0 || o.Session.Concurrency < 0:
		return errors.New("none of Instances, MaxBatch, QueueLength and Session.Concurrency may be negative")
	case o.Instances > 0 && o.Session.Concurrency > 0 && o.Instances != o.Session.Concurrency:
		return fmt.Errorf("set only one of Instances (%d) and Session.Concurrency (%d)", o.Instances, o.Session.Concurrency)
	case len(slices.Compact(slices.Sorted(slices.Values(o.Devices)))) < len(o.Devices):
		return fmt.Errorf("a GPU is twice in Devices %v: raise Instances instead", o.Devices)
	case len(o.Devices) > 1 && o.Session.Stream != nil:
		return errors.New("a stream belongs to one GPU: leave out Session.Stream, or give one device")
	case !rising(o.BatchSizes) || len(o.BatchSizes) > 0 && slices.Max(o.BatchSizes) > o.MaxBatch:
		return fmt.Errorf("BatchSizes %v must rise, from at least 1 to at most MaxBatch (%d)", o.BatchSizes, o.MaxBatch)
	case !rising(b.Lengths):
		return fmt.Errorf("the lengths of Buckets, %v, must be positive and rise", b.Lengths)
	case len(b.Lengths)+len(b.Inputs)+len(b.Outputs) > 0 && (len(b.Lengths) == 0 || len(b.Inputs) == 0):
		return errors.New("set both Lengths and Inputs of Buckets")
	case o.NoWarmUp && len(o.WarmUp) > 0:
		return errors.New("set only one of WarmUp and NoWarmUp")
	}
	return nil
}

// sizes returns the numbers of rows to run a model with, if it can be batched.
func (o *Options) sizes() []int {
	if len(o.BatchSizes) == 0 {
		return defaultSizes(o.MaxBatch, len(o.Buckets.Lengths))
	}
	return slices.Compact(append(slices.Clone(o.BatchSizes), o.MaxBatch))
}

func rising(numbers []int) bool {
	last := 0
	for _, n := range numbers {
		if n <= last {
			return false
		}
		last = n
	}
	return true
}
