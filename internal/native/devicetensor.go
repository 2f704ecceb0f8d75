package native

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/tensor"
)

// DeviceTensor is the state of a cuda.Tensor, which package trt binds to engines.
//
// A use takes the lock, calls Await, queues its work, calls Mark and unlocks. The lock orders the
// uses on the host, and events order their work on the GPU, so nobody waits for that work.
type DeviceTensor struct {
	// Serial is the order in which to lock several tensors.
	Serial uint64
	Scope  *Scope
	Type   tensor.DataType
	Shape  tensor.Shape
	Size   int64 // the bytes that Shape needs
	Memory *Handle
	// Wrapped says that the memory is the caller's, and cannot grow.
	Wrapped bool
	// Home, if not nil, is the stream on which other code uses the memory. Each use is ordered as if it were on that stream.
	Home *Handle

	lock   sync.RWMutex
	closed bool

	mu     sync.Mutex // guards the events, which readers share
	events []useEvent
}

// useEvent follows the last use of a tensor on one stream.
type useEvent struct {
	event   Ptr
	stream  *Handle // only compared
	pending bool    // the use may be unfinished
	wrote   bool    // readers must wait for it too
}

var tensorSerial atomic.Uint64

// NewDeviceTensor returns a tensor with no memory and no type.
func NewDeviceTensor(scope *Scope) *DeviceTensor {
	return &DeviceTensor{Serial: tensorSerial.Add(1), Scope: scope}
}

// ErrTensorClosed is the use of a device tensor after its Close.
var ErrTensorClosed = fmt.Errorf("device tensor: %w", ErrClosed)

// Lock starts a use, unless the tensor is closed. Readers share the lock.
func (t *DeviceTensor) Lock(write bool) error {
	if write {
		t.lock.Lock()
	} else {
		t.lock.RLock()
	}
	if t.closed {
		t.Unlock(write)
		return ErrTensorClosed
	}
	return nil
}

// Unlock ends a use.
func (t *DeviceTensor) Unlock(write bool) {
	if write {
		t.lock.Unlock()
	} else {
		t.lock.RUnlock()
	}
}

// Resize sets the type and shape, under the lock for writing. If the memory has to grow, the contents are lost.
func (t *DeviceTensor) Resize(c *Call, dt tensor.DataType, shape tensor.Shape) error {
	if t.Shape != nil && dt == t.Type && t.Shape.Equal(shape) {
		return nil
	}
	size, err := tensor.ByteSize(dt, shape)
	if err != nil {
		return err
	}
	if t.Memory == nil || size > t.Memory.Size {
		if t.Wrapped {
			return fmt.Errorf("%s%s needs %d bytes, and the wrapped memory has %d", dt, shape.String(), size, t.Memory.Size)
		}
		if err := t.grow(c, size); err != nil {
			return err
		}
	}
	t.Type, t.Size, t.Shape = dt, size, append(t.Shape[:0], shape...)
	if t.Shape == nil {
		t.Shape = tensor.Shape{}
	}
	return nil
}

func (t *DeviceTensor) grow(c *Call, size int64) error {
	// Doubling keeps the moves few while a shape grows. An empty tensor still needs an address.
	const mostSpare = 256 << 20
	if t.Memory != nil {
		size = max(size, min(2*t.Memory.Size, size+mostSpare))
	}
	t.Synchronize(c)
	scope, ptr := t.Scope, Malloc.Make(c, uintptr(max(size, 1)))
	if c.Failed() {
		return fmt.Errorf("%d bytes on GPU %d: %w", size, scope.Device, c.Err())
	}
	err := t.Memory.Release()
	t.Memory = NewHandle("device memory", ptr, scope, func() error {
		return scope.Do("free a device tensor", func(c *Call) { Free.Call(c, ptr) })
	})
	t.Memory.Size = size
	return err
}

// Await makes the stream wait for the last write and, before a write, for the reads too.
func (t *DeviceTensor) Await(c *Call, stream *Handle, write bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Home != nil && t.Home.Ptr != stream.Ptr {
		t.record(c, t.Home, true)
	}
	for _, e := range t.events {
		if e.pending && e.stream != stream && (write || e.wrote) {
			WaitForEvent(c, stream, e.event)
		}
	}
}

// Mark notes that the work queued on the stream so far uses the tensor. A use that has been waited for needs no mark.
func (t *DeviceTensor) Mark(c *Call, stream *Handle, write bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if write {
		t.forget()
	}
	event := t.record(c, stream, write)
	if t.Home != nil && t.Home.Ptr != stream.Ptr {
		WaitForEvent(c, t.Home, event)
	}
}

// Written notes that a write, and so every use before it, has been waited for.
func (t *DeviceTensor) Written() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget()
}

func (t *DeviceTensor) forget() {
	for i := range t.events {
		t.events[i].pending, t.events[i].wrote = false, false
	}
}

// record records the stream's own event, or else one whose use is over, or else a new one.
func (t *DeviceTensor) record(c *Call, stream *Handle, wrote bool) Ptr {
	const disableTiming = 2
	i := slices.IndexFunc(t.events, func(e useEvent) bool { return e.stream == stream })
	if i < 0 {
		i = slices.IndexFunc(t.events, func(e useEvent) bool { return !e.pending || EventQuery.Query(c, e.event) })
	}
	if i < 0 {
		event := EventCreate.Make(c, disableTiming)
		if c.Failed() {
			return 0
		}
		i, t.events = len(t.events), append(t.events, useEvent{event: event})
	}
	e := &t.events[i]
	EventRecord.Call(c, e.event, stream.Ptr)
	e.stream, e.pending, e.wrote = stream, true, wrote || e.wrote && e.stream == stream
	return e.event
}

// Synchronize waits on the host for every use so far.
func (t *DeviceTensor) Synchronize(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.events {
		if e.pending {
			EventSynchronize.Call(c, e.event)
		}
	}
	if !c.Failed() {
		t.forget()
	}
}

// Destroy waits for the uses in progress and for their work, and frees what the tensor owns.
func (t *DeviceTensor) Destroy() error {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.closed = true
	err := t.Scope.Do("close a device tensor", t.Synchronize)
	for _, e := range t.events {
		_ = t.Scope.Do("free an event", func(c *Call) { EventDestroy.Call(c, e.event) })
	}
	return errors.Join(err, t.Memory.Release(), t.Home.Release())
}
