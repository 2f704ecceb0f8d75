package loader

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// dlopen takes a DLL's dependencies from its own folder, the program's, System32 and the folders of the libraries opened so far.
func dlopen(path string) (uintptr, error) {
	h, err := windows.LoadLibraryEx(path, 0, windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR|windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	return uintptr(h), err
}

func dlsym(handle uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(handle), name)
}

func callInt32(fn uintptr) int32 {
	r, _, _ := syscall.SyscallN(fn)
	return int32(r)
}
