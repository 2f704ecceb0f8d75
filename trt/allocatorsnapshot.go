package trt

import (
	"cmp"
	"fmt"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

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
