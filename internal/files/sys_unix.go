//go:build !windows

package files

import (
	"os"
	"syscall"

	"github.com/natefinch/atomic"
)

const errReadOnlyDisk = syscall.EROFS

var errsFull = []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}

// Open opens a file for reading. Other processes can replace or remove it meanwhile.
func Open(path string) (*os.File, error) { return os.Open(path) }

// Rename moves a file within its folder, replacing any at the new path, even one that is open.
func Rename(from, to string) error { return atomic.ReplaceFile(from, to) }
