package files

import "syscall"

// Allocate returns memory for a large file's content. Unlike Go's, it fails with an error when there is
// too little, costs nothing until written to, and goes back to the system as soon as it is freed.
func Allocate(size int64) (data []byte, free func() error, err error) {
	data, err = syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	_ = syscall.Madvise(data, syscall.MADV_HUGEPAGE) // Only a hint, which saves most page faults.
	return data, func() error { return syscall.Munmap(data) }, err
}
