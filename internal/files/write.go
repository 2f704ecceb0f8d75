package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	tempPrefix, tempSuffix = ".puretrt-", ".tmp"
	// abandonedAfter is how long a temporary file must lie unchanged before its writer counts as dead.
	abandonedAfter = time.Hour
)

// Write replaces path with the contents, whole or not at all, and creates its folders. A new file gets
// the usual permissions, so that a service under another user can read a plan. A stream is appended to.
func Write(path string, contents io.WriterTo) error {
	old, err := os.Stat(path)
	switch {
	case err == nil && old.IsDir():
		return fmt.Errorf("%s is a folder: name a file", path)
	case IsStream(path):
		return appendTo(path, contents)
	}
	err = replace(path, old, contents)
	switch {
	case IsReadOnly(err):
		return fmt.Errorf("%w: make its folder writable, or choose another", err)
	case IsFull(err):
		return fmt.Errorf("%w: free some space, or choose another folder", err)
	}
	return err
}

// IsReadOnly reports whether a write failed because this user may not write there.
func IsReadOnly(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errReadOnlyDisk)
}

// IsFull reports whether a write failed on a full disk, a quota or a limit on the size of files.
func IsFull(err error) bool {
	return slices.ContainsFunc(errsFull, func(full error) bool { return errors.Is(err, full) })
}

// IsStream reports whether path is a pipe, a device, or a name such as /dev/stdout, which can lead to a file.
func IsStream(path string) bool {
	stat, err := os.Stat(path)
	dir := filepath.Dir(path)
	return err == nil && !stat.IsDir() && (!stat.Mode().IsRegular() || dir == "/dev" || dir == "/dev/fd" || dir == "/proc/self/fd")
}

func appendTo(path string, contents io.WriterTo) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = contents.WriteTo(f)
	return errors.Join(err, f.Close())
}

// replace writes a temporary file beside path, and renames it. old is the file that is there, or nil.
// Where the system can, the file has no name until it is complete, so a killed process leaves nothing.
func replace(path string, old fs.FileInfo, contents io.WriterTo) (err error) {
	dir, _ := filepath.Split(path) // Dir would take "link/.." for "."
	if err := os.MkdirAll(dir+".", 0o777); err != nil {
		return err
	}
	temp := dir + tempPrefix + rand.Text() + tempSuffix
	defer func() {
		// The temporary name means nothing to the user.
		if pe, ok := errors.AsType[*fs.PathError](err); ok && (pe.Path == temp || pe.Path == dir+".") {
			err = &fs.PathError{Op: pe.Op, Path: path, Err: pe.Err}
		}
	}()
	f, err := createUnnamed(dir + ".")
	unnamed := err == nil
	if !unnamed {
		removeAbandoned(dir)
		f, err = os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if err != nil {
		return err
	}
	if old != nil {
		err = f.Chmod(old.Mode().Perm())
	}
	if err == nil {
		_, err = contents.WriteTo(f)
	}
	if err == nil {
		err = f.Sync()
	}
	if err == nil && unnamed {
		err = link(f, temp)
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// removeAbandoned removes the temporary files that killed processes left in dir, which is empty or ends in a separator.
func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(dir + ".")
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), tempPrefix) || !strings.HasSuffix(e.Name(), tempSuffix) {
			continue
		}
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(dir + e.Name())
		}
	}
}
