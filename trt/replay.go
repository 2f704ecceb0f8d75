package trt

import (
	"sync/atomic"
	"unsafe"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Replay does in one call what [Bindings.Write] for each input, [Bindings.Run] and [Bindings.ReadInto] for each
// output do, and makes room in out while the GPU works. It is only for a run that differs from the last in nothing
// but its data: there must be a graph, every tensor must be staged and row-major, and in must have each input in its
// present shape and a type that Write takes, none of them large enough to be sent in pieces. Otherwise it does nothing, and returns false.
func (b *Bindings) Replay(in, out tensor.Map) (replayed bool, err error) {
	err = b.running("run", func(c *native.Call) error {
		replayed = b.canReplay(in, out)
		if !replayed {
			return nil
		}
		return b.endRun(b.replay(c, in, out))
	})
	return replayed, err
}

func (b *bindings) canReplay(in, out tensor.Map) bool {
	if b.graph.exec == 0 || b.pending != nil || b.graph.refits != b.engine.state.Refits.Load() || out == nil {
		return false
	}
	for _, s := range b.tensors {
		if !s.staged || s.explicit || s.Format != formatLinear || s.readOnHost() || b.uploadsInChunks(s) {
			return false
		}
		if !s.Input {
			if out[s.Name].Device() != nil {
				return false
			}
		} else if t := in[s.Name]; t.Device() != nil || !s.shape().Equal(t.Shape()) || !s.accept(t) {
			return false
		}
	}
	return true
}

// accept reports whether t's data fills the input. int64 data for an int32 input is left in scratch.
func (s *tensorState) accept(t tensor.Tensor) bool {
	if !s.narrows(t) {
		return t.DataType() == s.DataType && int64(len(t.Bytes())) == s.size
	}
	s.scratch = s.scratch.Resize(s.DataType, t.Shape())
	return tensor.Convert(s.scratch, t) == nil
}

func (b *bindings) replay(c *native.Call, in, out tensor.Map) error {
	for _, s := range b.tensors {
		if s.Input {
			t := in[s.Name]
			if s.narrows(t) {
				t = s.scratch
			}
			copy(s.host.host, t.Bytes())
			s.filled = true
		}
	}
	launch, wait := b.steps.replay[:1], b.steps.replay[1:]
	if err := b.queue(c, launch); err != nil {
		return err
	}
	b.graph.countReplay()
	for _, s := range b.tensors {
		if !s.Input {
			out[s.Name] = out[s.Name].Resize(s.DataType, s.shape())
		}
	}
	if !b.waiter.poll() {
		if err := c.Run(wait); err != nil {
			return err
		}
	}
	for _, s := range b.tensors {
		if !s.Input {
			copy(out[s.Name].Bytes(), s.host.host)
		}
	}
	return nil
}

// poll watches the flag, if there is one, for some tens of microseconds, and lowers it if it is raised by then.
// For the shortest runs that saves the way back from a native call.
func (w *waiter) poll() (raised bool) {
	const loads = 1 << 16
	if w.flag.memory == nil {
		return false
	}
	flag := (*int32)(unsafe.Pointer(unsafe.SliceData(w.flag.host)))
	for range loads {
		if atomic.LoadInt32(flag) != 0 {
			clear(w.flag.host)
			return true
		}
	}
	return false
}
