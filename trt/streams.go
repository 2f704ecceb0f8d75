package trt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	contextSetAuxStreams    = native.Method2[native.Void, native.Ptr, int32]("VExecutionContext", "setAuxStreams")
	contextSetInputConsumed = native.Method1[bool, native.Ptr]("VExecutionContext", "setInputConsumedEvent")
)

// SetAuxStreams gives the streams on which runs do work beside their main stream; none
// goes back to streams that TensorRT makes. The engine uses as many as it was built for.
// They must differ from each other, from the main stream and from the default stream.
// While they are set, runs use no CUDA graph, since a graph would not run on them.
func (x *ExecutionContext) SetAuxStreams(streams ...*cuda.Stream) error {
	const setting, reason = "auxiliary streams", "the auxiliary streams are the caller's"
	return x.change("set auxiliary streams", func(c *native.Call, ptr native.Ptr) error {
		if err := c.Lib().Require(abi.FeatureAuxStreams); err != nil {
			return err
		}
		if len(streams) == 0 {
			if x.auxStreams != nil {
				// A run that failed early may have left them with TensorRT.
				contextSetAuxStreams.Call(c, ptr, native.Ptr(native.Data(x.auxStreams)), 0)
			}
			x.auxStreams = nil
			delete(x.uncapturable, setting)
			return x.keep(setting, nil)
		}
		if x.options.Graphs == GraphsRequired {
			return c.Fail(errUncapturable(reason))
		}
		var handles []*native.Handle
		var raw []native.Ptr
		for i, stream := range streams {
			const lastDefaultStream = 2 // null, legacy and per-thread
			h := native.HandleOf(stream)
			err := x.engine.borrow("stream", h)
			if err == nil {
				if handles = append(handles, h); h.Ptr <= lastDefaultStream || slices.Contains(raw, h.Ptr) {
					err = errors.New("it is the default stream or is given twice, which can deadlock")
				}
			}
			if err != nil {
				return errors.Join(c.Fail(fmt.Errorf("stream %d: %w", i, err)), native.ReleaseAll(handles))
			}
			raw = append(raw, h.Ptr)
		}
		_, unpin := pinned(raw)
		x.auxStreams, x.uncapturable[setting] = raw, reason
		return x.keep(setting, func() error {
			unpin()
			return native.ReleaseAll(handles)
		})
	})
}

// lendAuxStreams comes before each enqueue, as TensorRT takes them for one at a time.
func (b *bindings) lendAuxStreams(c *native.Call, main native.Ptr) {
	streams := b.state.auxStreams
	if streams == nil {
		return
	}
	if slices.Contains(streams, main) {
		c.Abort(errors.New("the run's stream is also one of the context's auxiliary streams, which can deadlock"))
	}
	contextSetAuxStreams.Call(c, b.context.Ptr, native.Ptr(native.Data(streams)), int32(len(streams)))
}

// SetInputConsumedEvent has each run record an event once it has read its inputs, after which
// their GPU memory can be filled for the next run; nil ends that. It pays with [Bindings.Enqueue].
// While it is set, runs use no CUDA graph, since a replay would not record the event.
func (x *ExecutionContext) SetInputConsumedEvent(event *cuda.Event) error {
	const setting, reason = "input-consumed event", "an input-consumed event is set"
	return x.change("set the input-consumed event", func(c *native.Call, ptr native.Ptr) error {
		if event == nil {
			if err := c.Check(contextSetInputConsumed.Call(c, ptr, 0)); err != nil {
				return err
			}
			delete(x.uncapturable, setting)
			return x.keep(setting, nil)
		}
		if x.options.Graphs == GraphsRequired {
			return c.Fail(errUncapturable(reason))
		}
		h := native.HandleOf(event)
		if err := x.engine.borrow("event", h); err != nil {
			return c.Fail(err)
		}
		if !contextSetInputConsumed.Call(c, ptr, h.Ptr) {
			return errors.Join(c.Fail(nil), h.Release())
		}
		x.uncapturable[setting] = reason
		return x.keep(setting, h.Release)
	})
}
