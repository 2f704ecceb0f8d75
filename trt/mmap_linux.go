package trt

import (
	"os"
	"syscall"
)

// mapFile maps the first size bytes of a file. Writes would stay private.
func mapFile(f *os.File, size int64) (data []byte, free func(), err error) {
	return mmap(int(f.Fd()), size, syscall.MAP_PRIVATE|syscall.MAP_NORESERVE)
}

// mapMemory returns memory that, unlike Go's, fails with an error when there is
// too little, costs nothing until written to, and goes back as soon as it is freed.
func mapMemory(size int64) (data []byte, free func(), err error) {
	return mmap(-1, size, syscall.MAP_PRIVATE|syscall.MAP_ANON)
}

func mmap(fd int, size int64, flags int) (data []byte, free func(), err error) {
	data, err = syscall.Mmap(fd, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, flags)
	return data, func() { _ = syscall.Munmap(data) }, err
}
