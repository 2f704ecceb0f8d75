// Package savefile writes a file that appears whole or not at all.
package savefile

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"
)

// Write replaces path with the contents, creating its folders. Unlike atomic.WriteFile it gives a new
// file the usual permissions, so that a service under another user can read a plan.
func Write(path string, contents io.WriterTo) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), ".puretrt-"+rand.Text()+".tmp")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if old, statErr := os.Stat(path); statErr == nil {
		err = f.Chmod(old.Mode().Perm())
	}
	if err == nil {
		_, err = contents.WriteTo(f)
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = atomic.ReplaceFile(temp, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return nil
}
