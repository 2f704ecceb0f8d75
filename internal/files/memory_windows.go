package files

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Allocate returns memory for a large file's content. Unlike Go's, it fails with an error when there is
// too little, costs nothing until written to, and goes back to the system as soon as it is freed.
func Allocate(size int64) (data []byte, free func() error, err error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), func() error { return windows.VirtualFree(address, 0, windows.MEM_RELEASE) }, nil
}
