package files

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"unsafe"
)

// Package syscall lacks these, and the core packages link golang.org/x/sys only on Windows.
const (
	oTmpfile        = 0x400000 | syscall.O_DIRECTORY
	atFDCWD         = -100
	atSymlinkFollow = 0x400
)

// createUnnamed creates a file in dir that disappears with the process, unless [link] names it.
// Some file systems, NFS among them, have no such files.
func createUnnamed(dir string) (*os.File, error) {
	if _, err := os.Stat("/proc/self/fd"); err != nil { // link needs it
		return nil, err
	}
	return os.OpenFile(dir, os.O_WRONLY|oTmpfile, 0o666)
}

// link gives a file of [createUnnamed] a name that is not yet taken.
func link(f *os.File, path string) error {
	from, to, cwd := fmt.Appendf(nil, "/proc/self/fd/%d\x00", f.Fd()), []byte(path+"\x00"), atFDCWD
	_, _, errno := syscall.Syscall6(syscall.SYS_LINKAT,
		uintptr(cwd), uintptr(unsafe.Pointer(&from[0])), uintptr(cwd), uintptr(unsafe.Pointer(&to[0])), atSymlinkFollow, 0)
	if errno != 0 {
		return &fs.PathError{Op: "link", Path: path, Err: errno}
	}
	return nil
}
