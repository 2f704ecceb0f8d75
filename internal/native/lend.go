package native

// NewLent returns a public object, such as a cuda.Stream, for what TensorRT lends to a callback. It can be used
// only between [Handle.Lend] and [Handle.Reclaim], and [Handle.Release] frees it.
func NewLent[T any, P owner[T]](kind string, scope *Scope) P {
	h := NewHandle(kind, 0, scope, nil)
	h.closing.Do(func() {}) // It is not the user's to close.
	h.Reclaim()
	object := P(new(T))
	object.adopt(h)
	return object
}

// Lend makes the handle stand for a native object, or for size bytes of memory.
func (h *Handle) Lend(ptr Ptr, size int64) {
	h.Ptr, h.Size = ptr, size
	h.users.And(^closedBit)
}

// HoldsClosed reports whether the work on a stream keeps alive an object that the user has closed.
func (h *Handle) HoldsClosed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for used := range h.held {
		if used.Closed() {
			return true
		}
	}
	return false
}

// Reclaim makes any use of the handle an error, as after Close.
func (h *Handle) Reclaim() { h.users.Or(closedBit) }
