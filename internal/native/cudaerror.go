package native

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// CUDAError is a status of the CUDA runtime. Errors with the same code match in [errors.Is].
type CUDAError struct {
	Code int
	Name string // such as "cudaErrorMemoryAllocation"
	Text string
}

var (
	// ErrOutOfMemory matches a failed allocation on the GPU or of pinned memory.
	ErrOutOfMemory error = &CUDAError{2, "cudaErrorMemoryAllocation", "out of memory"}
	// ErrNoGPU matches every reason for having no GPU to run on.
	ErrNoGPU = errors.New("no usable GPU")
	// ErrFatal matches the errors after which CUDA refuses all work until the process restarts.
	ErrFatal = errors.New("fatal CUDA error")
)

func (e *CUDAError) Error() string { return fmt.Sprintf("CUDA: %s (%s, %d)", e.Text, e.Name, e.Code) }

// Is matches the same code, and ErrFatal.
func (e *CUDAError) Is(target error) bool {
	if other, ok := target.(*CUDAError); ok {
		return other.Code == e.Code
	}
	return target == ErrFatal && slices.Contains(fatal, e.Code)
}

// fatal lists the codes that cudaError_t's reference says leave the process in an inconsistent state.
var fatal = []int{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}

const statusNoDriver, statusNotReady = 35, 600

// loaded is the runtime in use, once one has found a GPU.
var loaded atomic.Pointer[cudart]

func cudaError(status int32) error { return loaded.Load().error(status) }

func (r *cudart) error(status int32) error {
	e := &CUDAError{
		Code: int(status),
		Name: GoString(CallC(r.fns[cudaGetErrorName], uintptr(status))),
		Text: GoString(CallC(r.fns[cudaGetErrorString], uintptr(status))),
	}
	if e.Name == "" && status == statusNoDriver { // On Windows, CUDA 13 gets these texts from the driver.
		e.Name, e.Text = "cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"
	}
	return e
}
