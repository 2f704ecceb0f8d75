package trt

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var runtimeSetAllocator = native.Method1[native.Void, native.Ptr]("VRuntime", "setGpuAllocator")

// attachToBuilder is a [native.BuilderAllocator].
func (a *Allocator) attachToBuilder(c *native.Call, builder *native.Handle, set native.Fn1[native.Void, native.Ptr]) (func(*native.Call) error, error) {
	detach := func(c *native.Call) error { return setAllocator(c, builder, TargetBuilder, set, nil) }
	return detach, setAllocator(c, builder, TargetBuilder, set, a)
}

// SetAllocator attaches an allocator in place of the present one; nil only detaches.
// It applies to later loads: an engine keeps the allocator that it was loaded with.
func (r *Runtime) SetAllocator(a *Allocator) error {
	h := native.HandleOf(r)
	return h.Do("set the allocator", func(c *native.Call) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return setAllocator(c, h, TargetRuntime, runtimeSetAllocator, a)
	})
}

// allocatorState is the IGpuAllocator side of one runtime or builder: its native allocator objects, and the blocks that they gave out.
//
// TensorRT does not promise to return a block to the allocator that it came from
// once that has been replaced, nor say when it has forgotten one. So a detach installs
// a plain allocator of ours, all of a target's allocators share one table of blocks, and
// their native objects last as long as the target.
type allocatorState struct {
	target *native.Handle
	plain  *ledger // serves when no allocator is attached

	mu       sync.Mutex
	objects  map[*ledger]*native.Object
	attached *Allocator
	blocks   map[native.Ptr]block
	// lastEvents has, for each stream, an event that follows the last request on it. The stream itself may be gone.
	lastEvents map[native.Ptr]native.Ptr
}

// allocatorStates maps the handle of each target that has ever had an allocator to its *allocatorState.
var allocatorStates sync.Map

// setAllocator must not be called for one target from two goroutines at once.
func setAllocator(c *native.Call, target *native.Handle, kind AllocatorTarget, set native.Fn1[native.Void, native.Ptr], a *Allocator) error {
	s := allocatorStateOf(target)
	if s == nil && a == nil || s != nil && s.attached == a {
		return nil
	}
	if a != nil {
		if err := a.claim(target, kind); err != nil {
			return c.Fail(err)
		}
	}
	if s == nil {
		s = newAllocatorState(target)
	}
	l := s.plain
	if a != nil {
		l = a.ledger
	}
	if object, err := s.object(l); err != nil {
		c.Abort(err)
	} else {
		set.Call(c, target.Ptr, object.Ptr())
	}
	if c.Failed() {
		return errors.Join(c.Err(), a.leave(target))
	}
	s.mu.Lock()
	old := s.attached
	s.attached = a
	s.mu.Unlock()
	return old.leave(target)
}

// claim makes target the allocator's one target, which retains it.
func (a *Allocator) claim(target *native.Handle, kind AllocatorTarget) (err error) {
	h := native.HandleOf(a)
	if err := h.Borrow(); err != nil {
		return err
	}
	a.ledger.update(func(s *AllocatorSnapshot) {
		if s.Attached() {
			err = fmt.Errorf("the allocator is attached to a %s already: detach it there, or use Allocator.Share", s.Target)
			return
		}
		a.ledger.target, s.Target, s.Line = target, kind, target.Scope.Lib.Version.Line
		s.Attaches++
	})
	if err != nil {
		return errors.Join(err, h.Release())
	}
	return nil
}

// leave undoes claim, once no call is in the policy. a may be nil.
func (a *Allocator) leave(target *native.Handle) error {
	if a == nil {
		return nil
	}
	a.ledger.update(func(s *AllocatorSnapshot) {
		for a.ledger.target == target && s.InFlight > 0 {
			a.ledger.idle.Wait()
		}
		a.ledger.detach(target)
	})
	return native.HandleOf(a).Release()
}

func allocatorStateOf(target *native.Handle) *allocatorState {
	found, _ := allocatorStates.Load(target)
	s, _ := found.(*allocatorState)
	return s
}

func newAllocatorState(target *native.Handle) *allocatorState {
	s := &allocatorState{
		target: target, plain: newLedger(nil, &budget{}),
		objects: map[*ledger]*native.Object{}, blocks: map[native.Ptr]block{}, lastEvents: map[native.Ptr]native.Ptr{},
	}
	allocatorStates.Store(target, s)
	// As a parent of the target, the state ends just after it.
	h := native.NewHandle("allocator attachment", 0, target.Scope, s.destroy)
	target.Keep(h)
	_ = h.Close() // Not the last reference.
	return s
}

// object returns the IGpuAllocator that serves the target from l.
func (s *allocatorState) object(l *ledger) (o *native.Object, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o = s.objects[l]
	if o == nil {
		o, err = s.target.Scope.Lib.NewObject("IGpuAllocator", s.methods(l))
		if err == nil {
			s.objects[l] = o
		}
	}
	return o, err
}

func (s *allocatorState) destroy() error {
	allocatorStates.Delete(s.target)
	for _, o := range s.objects {
		s.target.Scope.Lib.Free(o)
	}
	return errors.Join(s.freeAll(), s.attached.leave(s.target))
}

// leaseAllocator makes an engine that target has just loaded hold on to target's allocator, if it has one.
func leaseAllocator(engine, target *native.Handle) {
	s := allocatorStateOf(target)
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attached == nil {
		return
	}
	l := s.attached.ledger
	l.update(func(s *AllocatorSnapshot) { s.Leases++ })
	lease := native.NewHandle("allocator lease", 0, nil, func() error {
		l.update(func(s *AllocatorSnapshot) { s.Leases-- })
		return nil
	}, native.HandleOf(s.attached))
	engine.Keep(lease)
	_ = lease.Close() // Not the last reference.
}

var (
	gpuMallocAsync = native.DeclareCUDA("cudaMallocAsync")
	gpuFreeAsync   = native.DeclareCUDA("cudaFreeAsync")

	errNoMemoryPools error = &cuda.Error{Code: 801}
	errUnknownBlock        = fmt.Errorf("%w: TensorRT named a block that no allocator gave it", ErrAllocatorCUDA)
)

// block is GPU memory that TensorRT holds. base is CUDA's address, and TensorRT has that rounded up to the alignment.
type block struct {
	owner *ledger
	base  native.Ptr
	size  int64
}

// request is one call of an IGpuAllocator.
type request struct {
	AllocatorRequest
	memory, stream native.Ptr
}

func newRequest(call AllocatorCall, size, alignment, flags uintptr, memory, stream native.Ptr) request {
	// The cap is beyond any GPU's memory, and low enough that sums of sizes cannot overflow.
	clamp := func(n uintptr) int64 { return int64(min(uint64(n), math.MaxInt64>>8)) }
	return request{AllocatorRequest{call, clamp(size), clamp(alignment), uint32(flags), memory != 0, stream != 0}, memory, stream}
}

func (r request) async() bool { return r.Call == CallAllocateAsync || r.Call == CallDeallocateAsync }

func (s *allocatorState) methods(l *ledger) native.Methods {
	deallocate := func(a native.Args) uintptr { return s.serve(a, l, newRequest(CallDeallocate, 0, 0, 0, a.Word(0), 0)) }
	return native.Methods{
		"allocate": func(a native.Args) uintptr {
			return s.serve(a, l, newRequest(CallAllocate, a.Word(0), a.Word(1), a.Word(2), 0, 0))
		},
		"allocateAsync": func(a native.Args) uintptr {
			return s.serve(a, l, newRequest(CallAllocateAsync, a.Word(0), a.Word(1), a.Word(2), 0, a.Word(3)))
		},
		"reallocate": func(a native.Args) uintptr {
			return s.serve(a, l, newRequest(CallReallocate, a.Word(2), a.Word(1), 0, a.Word(0), 0))
		},
		"free":       deallocate,
		"deallocate": deallocate,
		"deallocateAsync": func(a native.Args) uintptr {
			return s.serve(a, l, newRequest(CallDeallocateAsync, 0, 0, 0, a.Word(0), a.Word(1)))
		},
	}
}

// serve answers a request with an address or, for a free, a bool.
func (s *allocatorState) serve(a native.Args, l *ledger, r request) uintptr {
	s.mu.Lock()
	old, known := s.blocks[r.memory]
	s.mu.Unlock()
	if known {
		l = old.owner
	}
	freeing := r.Call == CallDeallocate || r.Call == CallDeallocateAsync
	if freeing {
		r.Size = old.size
	}

	var result uintptr
	refusal := l.ask(r.AllocatorRequest)
	var err error
	switch {
	case refusal != nil && !freeing:
		err, refusal = refusal, nil
	case r.HasMemory && !known:
		err = errUnknownBlock
	case freeing:
		err = s.release(r, old)
		result = native.Bool(err == nil)
	case r.Size == 0:
		err = s.release(r, old)
	default:
		result, err = s.acquire(l, r, old)
	}
	succeeded := err == nil
	err = errors.Join(refusal, err)
	if err != nil {
		a.SetCause(s.target.Scope, err)
	}
	l.finish(r.AllocatorRequest, succeeded, err)
	if !succeeded && !r.HasMemory && r.Size > 0 && a.RefusalsDeferred() {
		result, _ = s.acquire(s.plain, r, block{}) // The refusal is the error to report.
	}
	return result
}

// onGPU makes CUDA calls on the target's GPU, which TensorRT's own threads may not have selected.
func (s *allocatorState) onGPU(op string, calls func(c *native.Call)) error {
	scope, err := native.DeviceScope(max(s.target.Scope.Device, 0))
	if err == nil {
		err = scope.Do(op, calls)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrAllocatorCUDA, err)
	}
	return nil
}

// acquire makes a block, and moves old into it if there is one. A failure leaves old as it was.
func (s *allocatorState) acquire(l *ledger, r request, old block) (address native.Ptr, err error) {
	growth := max(r.Size-old.size, 0)
	if err := l.budget.take(growth); err != nil {
		return 0, err
	}
	b := block{owner: l, size: r.Size}
	err = s.onGPU(fmt.Sprintf("allocate %d bytes", r.Size), func(c *native.Call) {
		alignment := uintptr(max(r.Alignment, 1))
		// Padding at once could cost a whole page more, for an alignment that CUDA nearly always meets.
		b.base = s.malloc(c, r, uintptr(r.Size))
		if b.base%alignment != 0 {
			s.free(c, r, b.base)
			b.base = s.malloc(c, r, uintptr(r.Size)+alignment-1)
		}
		address = (b.base + alignment - 1) / alignment * alignment
		if r.HasMemory {
			native.MemcpyAsync.Call(c, address, r.memory, uintptr(min(old.size, r.Size)), native.CopyDefault, 0)
			native.StreamSynchronize.Call(c, 0)
		}
	})
	if err != nil {
		if b.base != 0 {
			_ = s.onGPU("free", func(c *native.Call) { s.free(c, r, b.base) }) // The first failure is the one to report.
		}
		_ = l.budget.take(-growth) // Giving back cannot fail.
		return 0, err
	}
	s.mu.Lock()
	delete(s.blocks, r.memory)
	s.blocks[address] = b
	s.mu.Unlock()
	l.live(int64(native.Bool(!r.HasMemory)), r.Size-old.size)
	if r.HasMemory {
		err = s.onGPU("free", func(c *native.Call) { s.free(c, r, old.base) })
	}
	return address, err
}

// release frees a block, and forgets it even if CUDA fails: TensorRT does not ask twice.
func (s *allocatorState) release(r request, b block) error {
	if !r.HasMemory {
		return nil
	}
	// First, because another thread may be given the same address as soon as it is free.
	s.mu.Lock()
	delete(s.blocks, r.memory)
	s.mu.Unlock()
	defer b.owner.live(-1, -b.size)
	return s.onGPU("free", func(c *native.Call) { s.free(c, r, b.base) })
}

func (s *allocatorState) malloc(c *native.Call, r request, size uintptr) (base native.Ptr) {
	if !r.async() || !s.inStreamOrder(c, r.stream, func() { base = gpuMallocAsync.Make(c, size, r.stream) }) {
		base = native.Malloc.Make(c, size)
	}
	return base
}

func (s *allocatorState) free(c *native.Call, r request, base native.Ptr) {
	if r.async() {
		if s.inStreamOrder(c, r.stream, func() { gpuFreeAsync.Call(c, base, r.stream) }) {
			return
		}
		native.StreamSynchronize.Call(c, r.stream)
	}
	native.Free.Call(c, base)
}

// inStreamOrder makes a stream-ordered call. It returns false if the GPU or the CUDA runtime has no such calls.
func (s *allocatorState) inStreamOrder(c *native.Call, stream native.Ptr, call func()) bool {
	if c.Failed() {
		return true
	}
	switch err := c.Try(call); {
	case errors.Is(err, errNoMemoryPools), errors.Is(err, errors.ErrUnsupported):
		return false
	case err != nil:
		c.Abort(errors.Unwrap(err))
	default:
		// The call has been made, so it must not be reported as failed for want of an event.
		_ = c.Try(func() { s.recordEvent(c, stream) })
	}
	return true
}

// recordEvent records an event after a stream-ordered call, for freeAll to wait on. A captured call has not run, and needs none.
func (s *allocatorState) recordEvent(c *native.Call, stream native.Ptr) {
	const disableTiming = 2
	if native.Capturing(c, stream) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastEvents[stream] == 0 {
		event := native.EventCreate.Make(c, disableTiming)
		if c.Failed() {
			return
		}
		s.lastEvents[stream] = event
	}
	native.EventRecord.Call(c, s.lastEvents[stream], stream)
}

// freeAll waits for the stream-ordered calls and frees what TensorRT has left behind.
func (s *allocatorState) freeAll() (err error) {
	for _, event := range s.lastEvents {
		err = errors.Join(err,
			s.onGPU("wait for a stream", func(c *native.Call) { native.EventSynchronize.Call(c, event) }),
			s.onGPU("free an event", func(c *native.Call) { native.EventDestroy.Call(c, event) }))
	}
	for address, b := range s.blocks {
		err = errors.Join(err, s.release(newRequest(CallDeallocate, 0, 0, 0, address, 0), b))
	}
	return err
}
