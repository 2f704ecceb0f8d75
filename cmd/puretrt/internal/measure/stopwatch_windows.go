package measure

import (
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A stopwatch measures the time since it was started. Go's clock on Windows moves in steps of 0.5 to 16 ms,
// which is longer than most runs, so this reads the performance counter.
type stopwatch struct{ start int64 }

var (
	kernel32    = windows.NewLazySystemDLL("kernel32.dll")
	readCounter = kernel32.NewProc("QueryPerformanceCounter")

	ticksPerSecond = sync.OnceValue(func() int64 { return query(kernel32.NewProc("QueryPerformanceFrequency")) })
)

// query calls one of the counter's functions, which cannot fail.
func query(function *windows.LazyProc) (value int64) {
	_, _, _ = syscall.SyscallN(function.Addr(), uintptr(unsafe.Pointer(&value)))
	return value
}

func startStopwatch() stopwatch { return stopwatch{query(readCounter)} }

func (s stopwatch) elapsed() time.Duration {
	return time.Duration(float64(query(readCounter)-s.start) * float64(time.Second) / float64(ticksPerSecond()))
}
