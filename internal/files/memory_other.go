//go:build !linux && !windows

package files

// Allocate returns memory for a large file's content. No plan is loaded on these systems, so it is Go's.
func Allocate(size int64) (data []byte, free func() error, err error) {
	return make([]byte, size), func() error { return nil }, nil
}
