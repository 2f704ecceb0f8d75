package cuda

import (
	"errors"
	"fmt"
	"sync"
	"weak"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	streamCreate  = native.DeclareCUDA("cudaStreamCreateWithFlags")
	streamDestroy = native.DeclareCUDA("cudaStreamDestroy")
	memcpy2DAsync = native.DeclareCUDA("cudaMemcpy2DAsync")
	memsetAsync   = native.DeclareCUDA("cudaMemsetAsync")
)

// Stream is a queue of work on one GPU, done in order. Its methods queue work and
// return, except Synchronize and Close. It is safe for concurrent use, except
// during [Stream.Capture].
//
// CUDA can lose a wait for an event that meets another thread's launch of a graph on the same stream. So Wait, Launch
// and the runs of engines take turns on a stream. Other libraries must not make those calls on it at the same time.
type Stream struct{ owned }

// NewStream returns a non-blocking stream: one that does not wait for CUDA's default stream.
func (d Device) NewStream() (*Stream, error) {
	const nonBlocking = 1
	var ptr native.Ptr
	scope, err := d.do("create a stream", func(c *native.Call) { ptr = streamCreate.Make(c, nonBlocking) })
	if err != nil {
		return nil, err
	}
	return newStream(scope, ptr, destructor(scope, "a stream", streamDestroy, ptr)), nil
}

// WrapStream returns a Stream for a cudaStream_t that other code has made on the
// device. Close does not destroy it, and it must outlive every use.
func (d Device) WrapStream(handle uintptr) (*Stream, error) {
	const perThread = 2
	if handle == perThread {
		return nil, errors.New("cannot wrap the per-thread default stream, since goroutines change threads: create a stream")
	}
	scope, err := native.DeviceScope(int(d))
	if err != nil {
		return nil, err
	}
	return newStream(scope, handle, func() error { return nil }), nil
}

// openStreams holds each open Stream by its handle, weakly, so that a leaked one is still collected and logged.
var (
	openStreamsMu sync.Mutex
	openStreams   = map[uintptr]weak.Pointer[Stream]{}
)

// FindStream returns the open Stream whose [Stream.Handle] is handle, or nil. It makes
// an address that came as text safe to use: CUDA crashes on one that is not a stream.
func FindStream(handle uintptr) *Stream {
	openStreamsMu.Lock()
	defer openStreamsMu.Unlock()
	return openStreams[handle].Value()
}

func newStream(scope *native.Scope, ptr native.Ptr, destroy func() error) *Stream {
	wait := destructor(scope, "a stream", native.StreamSynchronize, ptr)
	s := &Stream{}
	ref := weak.Make(s)
	native.Own(s, native.NewStreamHandle(ptr, scope, func() error {
		openStreamsMu.Lock()
		if openStreams[ptr] == ref {
			delete(openStreams, ptr)
		}
		openStreamsMu.Unlock()
		return errors.Join(wait(), destroy())
	}))
	openStreamsMu.Lock()
	defer openStreamsMu.Unlock()
	openStreams[ptr] = ref
	return s
}

// Device returns the stream's GPU.
func (s *Stream) Device() Device { return deviceOf(native.HandleOf(s)) }

// Handle returns the cudaStream_t, for other CUDA code. It is valid until Close.
func (s *Stream) Handle() uintptr { return native.HandleOf(s).Ptr }

// queue adds work that uses the given objects, and keeps them alive for it.
func (s *Stream) queue(op string, fn func(c *native.Call, stream native.Ptr) error, used ...*native.Handle) error {
	h := native.HandleOf(s)
	return h.Do(op, func(c *native.Call) error {
		entered := 0
		defer func() { // One for each object would allocate.
			for _, u := range used[:entered] {
				u.Leave()
			}
		}()
		for _, u := range used {
			if err := u.Enter(); err != nil {
				return c.Fail(err)
			}
			entered++
		}
		if err := fn(c, h.Ptr); err != nil {
			return c.Fail(err)
		}
		h.Hold(used...)
		return nil
	})
}

func (s *Stream) sameDevice(what string, h *native.Handle) error {
	if deviceOf(h) != s.Device() {
		return fmt.Errorf("the %s is on GPU %d and the stream on GPU %d", what, deviceOf(h), s.Device())
	}
	return nil
}

// Copy copies the first size bytes of src to dst. Either may be pinned memory or
// be on another GPU. [Memory.Slice] gives other parts of a block.
func (s *Stream) Copy(dst, src *Memory, size int64) error {
	return s.queue("copy", func(c *native.Call, stream native.Ptr) error {
		err := errors.Join(dst.checkRange(0, size), src.checkRange(0, size))
		if err == nil && size > 0 {
			native.MemcpyAsync.Call(c, dst.Pointer(), src.Pointer(), uintptr(size), native.CopyDefault, stream)
		}
		return err
	}, native.HandleOf(dst), native.HandleOf(src))
}

// CopyRows copies rows of width bytes, which start srcPitch bytes apart in src and dstPitch bytes apart in dst.
func (s *Stream) CopyRows(dst *Memory, dstPitch int64, src *Memory, srcPitch, width, rows int64) error {
	return s.queue("copy rows", func(c *native.Call, stream native.Ptr) error {
		err := errors.Join(dst.checkRows(dstPitch, width, rows), src.checkRows(srcPitch, width, rows))
		if err == nil && width > 0 && rows > 0 {
			memcpy2DAsync.Call(c, dst.Pointer(), uintptr(dstPitch), src.Pointer(), uintptr(srcPitch), uintptr(width), uintptr(rows), native.CopyDefault, stream)
		}
		return err
	}, native.HandleOf(dst), native.HandleOf(src))
}

// Fill sets every byte of dst.
func (s *Stream) Fill(dst *Memory, value byte) error {
	return s.queue("fill", func(c *native.Call, stream native.Ptr) error {
		err := s.sameDevice("memory", native.HandleOf(dst))
		if err == nil && dst.Len() > 0 {
			memsetAsync.Call(c, dst.Pointer(), uintptr(value), uintptr(dst.Len()), stream)
		}
		return err
	}, native.HandleOf(dst))
}

// Record makes e complete when the work queued so far is done.
func (s *Stream) Record(e *Event) error {
	h := native.HandleOf(e)
	return s.queue("record an event", func(c *native.Call, stream native.Ptr) error {
		err := s.sameDevice("event", h)
		if err == nil {
			native.EventRecord.Call(c, h.Ptr, stream)
		}
		return err
	}, h)
}

// Wait makes later work wait for e, which may be on another GPU.
func (s *Stream) Wait(e *Event) error {
	h := native.HandleOf(e)
	return s.queue("wait for an event", func(c *native.Call, _ native.Ptr) error {
		native.WaitForEvent(c, native.HandleOf(s), h.Ptr)
		return nil
	}, h)
}

// Done reports, without waiting, whether all queued work is done.
func (s *Stream) Done() (bool, error) { return isDone(native.HandleOf(s), native.StreamQuery) }

func isDone(h *native.Handle, query native.CUDAFunc) (bool, error) {
	return native.Get(h, "ask whether work is done", func(c *native.Call) (bool, error) { return query.Query(c, h.Ptr), nil })
}

// Synchronize waits until all queued work is done.
func (s *Stream) Synchronize() error {
	h := native.HandleOf(s)
	if err := h.Enter(); err != nil {
		return err
	}
	defer h.Leave()
	return native.Synchronize(h)
}

// Close waits for the queued work and destroys the stream, once no binding uses it.
func (s *Stream) Close() error {
	// What the queued work holds may in turn hold the stream, so let go of it first.
	err := s.Synchronize()
	if s == nil || errors.Is(err, ErrClosed) {
		err = nil
	}
	return errors.Join(err, native.HandleOf(s).Close())
}
