package native

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Handle owns one native object. The user's Close ends the user's access; the
// object itself goes when its children have gone too. That is what makes any
// order of Close calls safe.
type Handle struct {
	Ptr   Ptr
	Scope *Scope
	// Size is the bytes of a block of memory, and Host its address on the CPU if it is pinned.
	Size int64
	Host Ptr

	streamLock *streamLock // nil unless it is a stream

	kind    string
	destroy func() error
	refs    atomic.Int32
	stale   atomic.Bool

	users   atomic.Int64 // calls in progress, plus closedBit
	drained chan struct{}
	closing sync.Once

	mu      sync.Mutex
	parents []*Handle
	// held is what the work queued on a stream uses, each with the number of the last Hold that named it.
	held  map[*Handle]uint64
	holds uint64
}

const closedBit = 1 << 62

var (
	liveMu sync.Mutex
	live   = map[string]int{}
)

func count(kind string, n int) {
	liveMu.Lock()
	defer liveMu.Unlock()
	live[kind] += n
	if live[kind] == 0 {
		delete(live, kind)
	}
}

// Live counts the native objects that exist, by kind.
func Live() map[string]int {
	liveMu.Lock()
	defer liveMu.Unlock()
	return maps.Clone(live)
}

// NewHandle owns ptr and retains its parents, of which any may be nil. The
// caller must have entered or retained each parent. A nil destroy does nothing.
func NewHandle(kind string, ptr Ptr, scope *Scope, destroy func() error, parents ...*Handle) *Handle {
	h := &Handle{Ptr: ptr, Scope: scope, kind: kind, destroy: destroy, drained: make(chan struct{}, 1)}
	h.refs.Store(1)
	for _, p := range parents {
		h.Keep(p)
	}
	count(kind, 1)
	return h
}

// NewHandle is [NewHandle] for an ordinary TensorRT object.
func (s *Scope) NewHandle(kind string, obj Ptr, parents ...*Handle) *Handle {
	return NewHandle(kind, obj, s, func() error { return s.Destroy(obj) }, parents...)
}

// Destroy destroys an ordinary TensorRT object in an operation of its own, and so even after another has failed.
func (s *Scope) Destroy(obj Ptr) error { return s.Do("destroy", func(c *Call) { c.Destroy(obj) }) }

// Keep makes p, which may be nil, one more parent of h.
func (h *Handle) Keep(p *Handle) {
	if p != nil {
		p.Retain()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.parents = append(h.parents, p)
	}
}

// Contains reports whether h, which may be nil, is a block of memory that has the address.
func (h *Handle) Contains(p Ptr) bool {
	return h != nil && (p-h.Ptr < uintptr(h.Size) || h.Host != 0 && p-h.Host < uintptr(h.Size))
}

// Outdate marks a handle that stands for some state, once that state has changed.
func (h *Handle) Outdate() { h.stale.Store(true) }

// Outdated reports whether a parent of h has been marked by [Handle.Outdate].
func (h *Handle) Outdated() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.parents, func(p *Handle) bool { return p.stale.Load() })
}

// Enter starts a use by the user. It fails after Close, and Close waits for its [Handle.Leave].
func (h *Handle) Enter() error {
	if h == nil {
		return errors.New("use of a nil or zero object")
	}
	if h.users.Add(1)&closedBit != 0 {
		h.Leave()
		return fmt.Errorf("%s: %w", h.kind, ErrClosed)
	}
	return nil
}

// Closed reports whether the user has called Close.
func (h *Handle) Closed() bool { return h.users.Load()&closedBit != 0 }

// Leave ends a use.
func (h *Handle) Leave() {
	if h.users.Add(-1) == closedBit {
		select {
		case h.drained <- struct{}{}:
		default:
		}
	}
}

// Do runs one operation on the object, between Enter and Leave. It returns fn's
// error, or else the operation's own.
func (h *Handle) Do(op string, fn func(c *Call) error) error {
	if err := h.Enter(); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	defer h.Leave()
	c := h.Scope.Begin(op)
	defer c.End()
	if err := fn(c); err != nil {
		return err
	}
	return c.Err()
}

// Get is [Handle.Do] for an operation that has a result, which is zero after an error.
func Get[T any](h *Handle, op string, fn func(c *Call) (T, error)) (result T, err error) {
	err = h.Do(op, func(c *Call) error {
		result, err = fn(c)
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return result, nil
}

// Retain keeps the native object alive until a matching Release.
func (h *Handle) Retain() { h.refs.Add(1) }

// TryRetain is Retain for an object that may be gone. It reports whether it was not.
func (h *Handle) TryRetain() bool {
	for {
		refs := h.refs.Load()
		if refs <= 0 || h.refs.CompareAndSwap(refs, refs+1) {
			return refs > 0
		}
	}
}

// Borrow retains an object that the user passed in, unless it is closed.
func (h *Handle) Borrow() error {
	if err := h.Enter(); err != nil {
		return err
	}
	h.Retain()
	h.Leave()
	return nil
}

// Release drops a reference, and with the last one destroys the object. h may be nil.
func (h *Handle) Release() error {
	if h == nil || h.refs.Add(-1) > 0 {
		return nil
	}
	forgetStream(h)
	var err error
	if h.destroy != nil {
		err = h.destroy()
	}
	count(h.kind, -1)
	return errors.Join(err, ReleaseAll(h.TakeHeld()), ReleaseAll(h.parents))
}

// ReleaseAll releases each handle.
func ReleaseAll(handles []*Handle) (err error) {
	for _, h := range handles {
		err = errors.Join(err, h.Release())
	}
	return err
}

// Close waits for the uses in progress and drops the user's reference. It is repeatable.
func (h *Handle) Close() (err error) {
	if h == nil {
		return nil
	}
	h.closing.Do(func() {
		if h.users.Add(closedBit) != closedBit {
			<-h.drained
		}
		err = h.Release()
	})
	return err
}
