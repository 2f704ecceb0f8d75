package files

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/windows"
)

const errReadOnlyDisk = windows.ERROR_WRITE_PROTECT

var errsFull = []error{windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED, windows.ERROR_FILE_TOO_LARGE}

// Open opens a file for reading. Other processes can replace or remove it meanwhile, which os.Open forbids them.
func Open(path string) (*os.File, error) {
	var h windows.Handle
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		h, err = windows.CreateFile(name, windows.GENERIC_READ, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE|windows.FILE_SHARE_DELETE,
			nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(h), path), nil
}

// Rename moves a file within its folder, replacing any at the new path, even one that [Open] has open. It waits
// a little for a program that holds either file without sharing it, as virus scanners do.
func Rename(from, to string) error {
	root, err := os.OpenRoot(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		err := renameIn(root, filepath.Base(from), filepath.Base(to))
		if !inUse(err) || time.Now().After(deadline) {
			return err
		}
	}
}

func inUse(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}

// renameIn replaces an open file in one step on NTFS. Other file systems let it be moved, but not replaced.
func renameIn(root *os.Root, from, to string) error {
	err := root.Rename(from, to)
	if !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return err
	}
	old := tempPrefix + rand.Text() + tempSuffix
	if info, statErr := root.Lstat(to); statErr != nil || info.IsDir() {
		return err
	}
	if err := root.Rename(to, old); err != nil {
		return err
	}
	if err := root.Rename(from, to); err != nil {
		return errors.Join(err, root.Rename(old, to))
	}
	_ = root.Remove(old) // It goes with its last reader.
	return nil
}
