package trt

import (
	"cmp"
	"context"
	"errors"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

// EnqueueOptions are the options of [Bindings.Enqueue].
type EnqueueOptions struct {
	// Wait waits for the stream before returning.
	Wait bool
	// SkipShapeInference leaves out TensorRT's check that the inputs agree with one another.
	SkipShapeInference bool
}

// EnqueueSummary says what [Bindings.Enqueue] did.
type EnqueueSummary struct {
	Profile      int       `json:"profile"`
	Buffers      int       `json:"buffers"` // how many tensors were bound
	Synchronized bool      `json:"synchronized"`
	Readiness    Readiness `json:"readiness"`
}

// Enqueue binds every tensor, checks readiness and queues a run, with the
// moves of the staged tensors, on a stream; nil means the bindings' own. It uses
// no graph, and can itself be captured by [cuda.Stream.Capture] after one run at the
// same shapes. Every output needs memory, unless its shape depends on the data:
// then Enqueue also blocks until that shape is known. opts may be nil.
//
// The bindings do not know when such a graph is launched: wait for its stream before using
// them again. After a change of shape, buffer or setting, the graph can no longer be launched.
func (b *Bindings) Enqueue(ctx context.Context, stream *cuda.Stream, opts *EnqueueOptions) (summary EnqueueSummary, err error) {
	o := *cmp.Or(opts, &EnqueueOptions{})
	if err := ctx.Err(); err != nil {
		return EnqueueSummary{}, err
	}
	err = b.running("enqueue", func(c *native.Call) error {
		h := native.HandleOf(stream)
		if stream == nil {
			h = b.stream
			h.Retain()
		} else if err := b.engine.borrow("stream", h); err != nil {
			return c.Fail(err)
		}
		if err := errors.Join(b.enqueueOn(c, h, o), h.Release()); err != nil {
			return err
		}
		summary = EnqueueSummary{Profile: b.options.Profile, Buffers: len(b.tensors), Synchronized: o.Wait, Readiness: b.readiness(c, nil, !o.SkipShapeInference)}
		return nil
	})
	return summary, err
}

func (b *bindings) enqueueOn(c *native.Call, stream *native.Handle, o EnqueueOptions) error {
	capturing := native.Capturing(c, stream.Ptr)
	if err := b.waitUnlessOrdered(stream, capturing); err != nil {
		return err
	}
	b.ran = false
	b.detachAll()
	if err := b.prepare(c, false, !o.SkipShapeInference); err != nil {
		return err
	}
	if err := b.enqueue(c, stream, capturing); err != nil {
		if !capturing {
			b.abandon(stream)
		}
		return err
	}
	b.ran = true
	stream.Hold(b.context, b.state.memory)
	for _, s := range b.tensors {
		stream.Hold(s.host.handle, s.device.handle)
	}
	if capturing {
		if b.captured == nil {
			b.captured = native.NewCapturedRun()
		}
		stream.Hold(b.captured)
	} else if b.pending == nil {
		stream.Retain()
		b.pending = stream
	}
	if o.Wait {
		if capturing {
			return c.Fail(errors.New("cannot wait for a stream that is being captured"))
		}
		return b.waitEnqueued()
	}
	return nil
}

// waitUnlessOrdered waits for the bindings' earlier work, unless it is on the given stream and so ordered already.
func (b *bindings) waitUnlessOrdered(stream *native.Handle, capturing bool) (err error) {
	if b.pending != stream || b.dependsOnData() {
		err = b.waitEnqueued()
	}
	if stream != b.stream && !capturing && b.takeUploads() {
		err = errors.Join(err, native.Synchronize(b.stream))
	}
	return err
}

// outdateCaptures keeps the caller's graphs of Enqueue from being launched again.
func (b *bindings) outdateCaptures() {
	if b.captured != nil {
		b.captured.Outdate()
		_ = b.captured.Release() // It owns nothing.
		b.captured = nil
	}
}
