package native

import "sync"

// CUDA's driver (seen on 580) can lose a stream's wait for an event if another thread launches a graph on that stream
// at the same moment. Later work then reads data that is not written yet. So each stream has a lock, which is held
// for writing by what may launch a graph, and for reading by what may queue a wait.

// streamLock is the lock of a stream. All handles of one stream share it.
type streamLock struct {
	sync.RWMutex
	handles int // guarded by streamsMu
}

type streamKey struct {
	device int
	ptr    Ptr
}

var streamLocks = map[streamKey]*streamLock{} // guarded by streamsMu

// NewStreamHandle is [NewHandle] for a stream.
func NewStreamHandle(ptr Ptr, scope *Scope, destroy func() error) *Handle {
	const defaultStream = 1 // It also goes by 0.
	key := streamKey{scope.Device, max(ptr, defaultStream)}
	streamsMu.Lock()
	defer streamsMu.Unlock()
	lock := streamLocks[key]
	if lock == nil {
		lock = &streamLock{}
		streamLocks[key] = lock
	}
	lock.handles++
	h := NewHandle("stream", ptr, scope, func() error {
		streamsMu.Lock()
		lock.handles--
		if lock.handles == 0 {
			delete(streamLocks, key)
		}
		streamsMu.Unlock()
		return destroy()
	})
	h.streamLock = lock
	return h
}

// WithoutLaunches calls queue, which may make the stream h wait for events, while no graph is launched on it.
func (h *Handle) WithoutLaunches(queue func()) {
	h.streamLock.RLock()
	defer h.streamLock.RUnlock()
	queue()
}

// WaitForEvent makes the stream's later work wait for an event.
func WaitForEvent(c *Call, stream *Handle, event Ptr) {
	stream.WithoutLaunches(func() { streamWaitEvent.Call(c, stream.Ptr, event, 0) })
}

// RunOn is [Call.Run] for steps that may launch a graph on the stream, or make it wait. TensorRT's enqueue can do both.
func (c *Call) RunOn(stream *Handle, steps []Step) error {
	c.locked = stream.streamLock
	c.locked.Lock()
	defer func() {
		c.locked.Unlock()
		c.locked = nil
	}()
	return c.Run(steps)
}
