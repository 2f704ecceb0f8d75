package trt

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

// The reasons why an [Allocator] gives TensorRT no memory. The error of the load,
// context, build or run that fails as a result matches one in [errors.Is].
var (
	// ErrAllocatorRejected is a request that the policy or the budget turned down.
	ErrAllocatorRejected = errors.New("the allocator rejected a request")
	// ErrAllocatorBudget is a rejection by the budget. It also matches ErrAllocatorRejected.
	ErrAllocatorBudget = fmt.Errorf("%w beyond its budget", ErrAllocatorRejected)
	// ErrAllocatorPanic is a panic in the policy.
	ErrAllocatorPanic = errors.New("the allocator's policy panicked")
	// ErrAllocatorCUDA is a request that CUDA failed. The error also matches CUDA's own, such as cuda.ErrOutOfMemory.
	ErrAllocatorCUDA = errors.New("the allocator's CUDA call failed")
)

// AllocatorCall is a kind of request that TensorRT makes of an allocator.
type AllocatorCall string

// The kinds of request. Line 8 makes no asynchronous ones.
const (
	CallAllocate        AllocatorCall = "allocate"
	CallAllocateAsync   AllocatorCall = "allocate_async"
	CallReallocate      AllocatorCall = "reallocate"
	CallDeallocate      AllocatorCall = "deallocate"
	CallDeallocateAsync AllocatorCall = "deallocate_async"
)

// AllocatorRequest is what a policy is told of a request. It holds no address.
type AllocatorRequest struct {
	Call AllocatorCall `json:"call"`
	// Size is the bytes wanted, or the bytes being freed.
	Size int64 `json:"size"`
	// Alignment is in bytes, and 0 if any will do.
	Alignment int64 `json:"alignment"`
	// Flags are TensorRT's AllocatorFlags.
	Flags uint32 `json:"flags"`
	// HasMemory says that the request is about an existing block.
	HasMemory bool `json:"has_memory"`
	// HasStream says that the request names a stream other than the default one.
	HasStream bool `json:"has_stream"`
}

// AllocatorOptions are the options of [NewAllocator].
type AllocatorOptions struct {
	// Budget is the most bytes that may be live at once. 0 means no limit.
	Budget int64
	// Policy says whether to grant a request; nil grants all. It is also told of each
	// free, which it cannot prevent. It is called from any thread, concurrently, while
	// TensorRT waits: it may take a Snapshot, and must call nothing else in this module.
	Policy func(AllocatorRequest) bool
}

// Allocator supplies, limits and counts the GPU memory that TensorRT itself takes:
// weights, contexts' scratch memory and a build's workspace. The buffers of [Bindings]
// are not among it. It serves one runtime or builder at a time, of any line and on
// any GPU; see [RuntimeOptions], [Runtime.SetAllocator] and [Allocator.Share].
// It is safe for concurrent use.
//
// A request that fails gives the caller of TensorRT an error that matches [ErrAllocatorRejected],
// [ErrAllocatorBudget], [ErrAllocatorPanic] or [ErrAllocatorCUDA], and is counted in the
// [AllocatorSnapshot]. A build that is refused memory may skip the tactics that need it and still succeed.
//
// SetAllocator(nil) or the target's Close detaches it. That is safe while its memory is in use:
// each block goes back to its owner. The target and each engine loaded through the allocator keep
// it alive past Close. After the last of them, Snapshot returns [ErrClosed]. Blocks that TensorRT
// leaves behind are freed with the target, after a wait for the streams that the allocator has
// used and for no others.
//
// Asynchronous requests use cudaMallocAsync and cudaFreeAsync on TensorRT's stream, where the
// GPU has memory pools. Any alignment is honoured.
type Allocator struct {
	owned
	sharedAllocator
	ledger *ledger
}

type sharedAllocator = native.Shared[native.BuilderAllocator]

var lastAllocatorID atomic.Uint64

// NewAllocator returns an allocator. opts may be nil.
func NewAllocator(opts *AllocatorOptions) (*Allocator, error) {
	o := cmp.Or(opts, &AllocatorOptions{})
	if o.Budget < 0 {
		return nil, fmt.Errorf("create an allocator: the budget is %d bytes; 0 means no limit", o.Budget)
	}
	return newAllocator(o.Policy, &budget{limit: o.Budget}), nil
}

func newAllocator(policy func(AllocatorRequest) bool, b *budget) *Allocator {
	l := newLedger(policy, b)
	l.counts.ID = lastAllocatorID.Add(1)
	a := &Allocator{ledger: l}
	a.sharedAllocator = native.Share[native.BuilderAllocator](a.attachToBuilder)
	return native.Own(a, native.NewHandle("allocator", 0, nil, func() error {
		l.update(func(*AllocatorSnapshot) { l.released = true })
		return nil
	}))
}

// Share returns a new allocator with the same policy that draws on the same budget,
// for another runtime or builder. It has its own counters and is closed by itself.
func (a *Allocator) Share() (*Allocator, error) {
	h := native.HandleOf(a)
	if err := h.Enter(); err != nil {
		return nil, err
	}
	defer h.Leave()
	return newAllocator(a.ledger.policy, a.ledger.budget), nil
}

// Close ends the caller's use of the allocator. It goes on serving what it is attached
// to and the engines loaded through it, and ends with the last of those.
func (a *Allocator) Close() error { return native.HandleOf(a).Close() }

// budget is the bytes that one or more allocators may have live.
type budget struct {
	limit int64
	// mu also guards each ledger that draws on the budget, so that a snapshot agrees with itself.
	mu   sync.Mutex
	used int64
}

// take sets bytes aside, or with a negative number gives them back.
func (b *budget) take(bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit > 0 && bytes > b.limit-b.used {
		return fmt.Errorf("%w: %d more bytes are wanted, and %d of %d are in use", ErrAllocatorBudget, bytes, b.used, b.limit)
	}
	b.used += bytes
	return nil
}

// ledger is an allocator's policy and counters. The callbacks refer to this and not to the
// Allocator, so that one which is never closed can still be collected and logged as a leak.
type ledger struct {
	policy func(AllocatorRequest) bool
	budget *budget

	// idle is signalled when a call of the policy ends. Its lock is the budget's.
	idle     *sync.Cond
	counts   AllocatorSnapshot
	target   *native.Handle
	released bool
}

func newLedger(policy func(AllocatorRequest) bool, b *budget) *ledger {
	return &ledger{policy: policy, budget: b, idle: sync.NewCond(&b.mu), counts: AllocatorSnapshot{LastStatus: AllocatorOK}}
}

func (l *ledger) update(change func(*AllocatorSnapshot)) {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	if l.target != nil && l.target.Closed() {
		l.detach(l.target)
	}
	change(&l.counts)
}

// detach must be called within update.
func (l *ledger) detach(from *native.Handle) {
	if l.target == from {
		l.target, l.counts.Target = nil, ""
		l.counts.Detaches++
	}
}

// ask counts a request and puts it to the policy.
func (l *ledger) ask(r AllocatorRequest) (err error) {
	l.update(func(s *AllocatorSnapshot) {
		s.Calls++
		*s.counter(r.Call)++
		s.InFlight++
		s.MaxInFlight = max(s.MaxInFlight, s.InFlight)
	})
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w on %s of %d bytes: %v", ErrAllocatorPanic, r.Call, r.Size, p)
		}
		l.update(func(s *AllocatorSnapshot) { s.InFlight-- })
		l.idle.Broadcast()
	}()
	if l.policy != nil && !l.policy(r) && r.Call != CallDeallocate && r.Call != CallDeallocateAsync {
		return fmt.Errorf("%w: its policy refused to %s %d bytes", ErrAllocatorRejected, r.Call, r.Size)
	}
	return nil
}

// finish records how a request ended. A free can succeed although its policy panicked.
func (l *ledger) finish(r AllocatorRequest, succeeded bool, err error) {
	l.update(func(s *AllocatorSnapshot) {
		panicked := errors.Is(err, ErrAllocatorPanic)
		s.Last, s.LastPolicyReturned, s.LastSucceeded, s.LastStatus = r, !panicked, succeeded, AllocatorOK
		if panicked {
			s.Panics++
			s.LastStatus = AllocatorPanicked
		}
		if errors.Is(err, ErrAllocatorCUDA) {
			s.CUDAFailures++
			s.LastStatus = AllocatorCUDAFailed
		}
		if errors.Is(err, ErrAllocatorRejected) {
			s.Rejections++
		}
		if err != nil {
			s.Diagnostic = err.Error()
		}
	})
}

// live records a change in the blocks that TensorRT holds.
func (l *ledger) live(blocks, bytes int64) {
	l.update(func(s *AllocatorSnapshot) {
		s.LiveBlocks += blocks
		s.LiveBytes += bytes
		s.PeakBytes = max(s.PeakBytes, s.LiveBytes)
		// Growth was set aside before CUDA was asked for it.
		l.budget.used += min(bytes, 0)
	})
}

// AllocatorTarget is what an allocator is attached to. It is empty for nothing.
type AllocatorTarget string

// The things that take an allocator.
const (
	TargetRuntime AllocatorTarget = "runtime"
	TargetBuilder AllocatorTarget = "builder"
)

// AllocatorStatus says whether an allocator worked as it should. A rejection is no fault.
type AllocatorStatus string

// The statuses of an allocator.
const (
	AllocatorOK         AllocatorStatus = "ok"
	AllocatorPanicked   AllocatorStatus = "panicked"
	AllocatorCUDAFailed AllocatorStatus = "cuda_failed"
)

// AllocatorSnapshot is an allocator's state at one instant. It holds no address.
type AllocatorSnapshot struct {
	// ID numbers the process's allocators from 1.
	ID uint64 `json:"id"`
	// Line is that of the present or last target, and empty before the first.
	Line     abi.Line        `json:"line"`
	Target   AllocatorTarget `json:"target"`
	Attaches int64           `json:"attaches"`
	Detaches int64           `json:"detaches"` // closing the target is one
	// Leases counts the engines that were loaded through the allocator and still exist.
	Leases int64 `json:"leases"`

	// Calls is the sum of the next five, which count refused requests too.
	Calls            int64 `json:"calls"`
	Allocates        int64 `json:"allocates"`
	AsyncAllocates   int64 `json:"async_allocates"`
	Reallocates      int64 `json:"reallocates"`
	Deallocates      int64 `json:"deallocates"`
	AsyncDeallocates int64 `json:"async_deallocates"`
	// InFlight counts the calls that are in the policy now, and MaxInFlight the most at once.
	InFlight    int64 `json:"in_flight"`
	MaxInFlight int64 `json:"max_in_flight"`

	// Rejections are by the policy or the budget.
	Rejections int64 `json:"rejections"`
	Panics     int64 `json:"panics"`
	// CUDAFailures includes requests about a block that the allocator does not know.
	CUDAFailures int64 `json:"cuda_failures"`
	// Diagnostic describes the latest of those three, and is empty if there was none.
	Diagnostic string `json:"diagnostic,omitempty"`

	// The sizes are those requested, without padding.
	LiveBlocks int64 `json:"live_blocks"`
	LiveBytes  int64 `json:"live_bytes"`
	PeakBytes  int64 `json:"peak_bytes"`
	// Budget is 0 for no limit. BudgetUsed covers every allocator that shares it, and allocations under way.
	Budget     int64 `json:"budget"`
	BudgetUsed int64 `json:"budget_used"`

	// Last is the latest request to have ended, and the next three say how it did.
	Last               AllocatorRequest `json:"last"`
	LastPolicyReturned bool             `json:"last_policy_returned"` // whatever its answer
	LastSucceeded      bool             `json:"last_succeeded"`
	LastStatus         AllocatorStatus  `json:"last_status"`
}

// Snapshot copies the allocator's state. After Close it works for as long as the
// allocator still serves something, and then returns [ErrClosed].
func (a *Allocator) Snapshot() (snapshot AllocatorSnapshot, err error) {
	if h := native.HandleOf(a); h == nil {
		return snapshot, h.Enter()
	}
	l := a.ledger
	l.update(func(s *AllocatorSnapshot) {
		if l.released && s.LiveBlocks == 0 {
			err = fmt.Errorf("allocator: %w", ErrClosed)
			return
		}
		snapshot = *s
		snapshot.Budget, snapshot.BudgetUsed = l.budget.limit, l.budget.used
	})
	return snapshot, err
}

func (s *AllocatorSnapshot) counter(call AllocatorCall) *int64 {
	switch call {
	case CallAllocate:
		return &s.Allocates
	case CallAllocateAsync:
		return &s.AsyncAllocates
	case CallReallocate:
		return &s.Reallocates
	case CallDeallocate:
		return &s.Deallocates
	}
	return &s.AsyncDeallocates
}

// Attached reports whether the allocator has a target.
func (s AllocatorSnapshot) Attached() bool { return s.Target != "" }

// Exercised reports whether TensorRT has had memory from the allocator, with no
// request refused or failed and none in the policy now.
func (s AllocatorSnapshot) Exercised() bool {
	return s.PeakBytes > 0 && s.Rejections+s.Panics+s.CUDAFailures+s.InFlight == 0
}

// String gives the main figures on one line.
func (s AllocatorSnapshot) String() string {
	return fmt.Sprintf("allocator %d (%s): calls=%d live=%d bytes in %d blocks peak=%d rejections=%d panics=%d cuda_failures=%d",
		s.ID, cmp.Or(s.Target, "detached"), s.Calls, s.LiveBytes, s.LiveBlocks, s.PeakBytes, s.Rejections, s.Panics, s.CUDAFailures)
}
