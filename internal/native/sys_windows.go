//go:build amd64 && !puretrt_static

package native

import "syscall"

// CallC calls a C function that takes and returns only integers and pointers.
// Convert Go pointers in the argument list itself, which keeps them alive and
// off the stack. The caller narrows the result to its C width.
//
//go:uintptrescapes
func CallC(fn uintptr, args ...uintptr) uintptr {
	result, _, _ := syscall.SyscallN(fn, args...)
	return result
}

// newDispatcher uses up one of the runtime's 2,000 callbacks, for good.
func newDispatcher() uintptr {
	return syscall.NewCallback(func(e *event) uintptr {
		dispatch(e)
		return 0
	})
}
