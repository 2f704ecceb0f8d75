//go:build (amd64 || arm64) && !puretrt_static

package loader

import (
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// dlopen and dlsym lock the thread because dlerror is per thread, and purego asks for it in a second call.

func dlopen(path string, deepBind bool) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Binding now turns a missing symbol into an error instead of an exit at the first call.
	mode := purego.RTLD_NOW | purego.RTLD_LOCAL
	if deepBind {
		const rtldDeepBind = 0x8
		mode |= rtldDeepBind
	}
	return purego.Dlopen(path, mode)
}

func dlsym(handle uintptr, name string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlsym(handle, name)
}

func callInt32(fn uintptr) int32 {
	r, _, _ := purego.SyscallN(fn)
	return int32(r)
}

// redirectedDlopen returns a C function that is dlopen, except that it opens path when asked for one of names.
func redirectedDlopen(path string, names ...string) (uintptr, error) {
	system, err := dlsym(purego.RTLD_DEFAULT, "dlopen")
	if err != nil {
		return 0, err
	}
	target, err := syscall.BytePtrFromString(path)
	if err != nil {
		return 0, err
	}
	return purego.NewCallback(func(file *byte, mode int32) uintptr {
		if file != nil && slices.Contains(names, cString(file)) {
			file = target
		}
		handle, _, _ := purego.SyscallN(system, uintptr(unsafe.Pointer(file)), uintptr(mode))
		return handle
	}), nil
}

func cString(p *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// memfd makes an anonymous file. The syscall package lacks the call, and x/sys is not worth a dependency.
func memfd(name string) (*os.File, error) {
	const cloexec, executable = 0x1, 0x10
	trap := uintptr(319)
	if runtime.GOARCH == "arm64" {
		trap = 279
	}
	p, err := syscall.BytePtrFromString(name)
	if err != nil {
		return nil, err
	}
	fd, _, errno := syscall.Syscall(trap, uintptr(unsafe.Pointer(p)), cloexec|executable, 0)
	if errno == syscall.EINVAL { // before Linux 6.3 there is no such flag, and no need for it
		fd, _, errno = syscall.Syscall(trap, uintptr(unsafe.Pointer(p)), cloexec, 0)
	}
	if errno != 0 {
		return nil, os.NewSyscallError("memfd_create", errno)
	}
	return os.NewFile(fd, name), nil
}
