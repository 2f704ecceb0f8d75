package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"

	"github.com/puretrt/puretrt/internal/files"
)

const lockPoll = 20 * time.Millisecond

// scratchPattern matches lock and temporary files, and captures the name that they serve.
var scratchPattern = regexp.MustCompile(`^\.(.+)\.puretrt-(?:lock|tmp-[A-Z2-7]{10})$`)

func scratchPath(path, kind string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".puretrt-"+kind)
}

// tryLock takes the lock for path, or returns nil if it is held. The lock belongs to an
// open file, so it excludes other goroutines as well as other processes, and ends with its process.
func tryLock(path string) (*flock.Flock, error) {
	for {
		l := flock.New(scratchPath(path, "lock"), flock.SetPermissions(0o644))
		ok, err := tryLockFile(l)
		if err != nil {
			return nil, &WriteError{filepath.Dir(path), err}
		}
		if !ok {
			return nil, nil
		}
		// The last holder removes the file, and a lock on a removed file excludes nobody.
		held, err := l.Stat()
		if err == nil {
			var named fs.FileInfo
			named, err = os.Stat(l.Path())
			if err == nil && os.SameFile(held, named) {
				return l, nil
			}
		}
		_ = l.Unlock()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, &WriteError{filepath.Dir(path), err}
		}
	}
}

// lock makes path's folder and waits for path's lock. onWait may be nil.
func lock(ctx context.Context, path string, onWait func(path string)) (*flock.Flock, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, fmt.Errorf("waiting for the lock on %s: %w", path, err)
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return nil, &WriteError{filepath.Dir(path), err}
		}
		if l, err := tryLock(path); l != nil || err != nil {
			return l, err
		}
		if onWait != nil {
			onWait(path)
			onWait = nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockPoll):
		}
	}
}

// replace gives path a new content, all or nothing. The
// caller holds the lock for owner. atomic.WriteFile will not do: it hides the
// cause of a failure, and its temporary names cannot be told from a user's files.
func replace(path, owner string, content io.Reader) error {
	dir := filepath.Dir(path)
	removeTemps(owner)
	f, err := os.OpenFile(scratchPath(owner, "tmp-"+rand.Text()[:10]), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return &WriteError{dir, err}
	}
	defer func() {
		_ = f.Close()
		_ = os.Remove(f.Name())
	}()
	if _, err := io.Copy(f, content); err != nil {
		return &WriteError{dir, err}
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return &WriteError{dir, err}
	}
	if err := files.Rename(f.Name(), path); err != nil {
		return &WriteError{dir, err}
	}
	// Not every system can sync a folder, and a lost rename costs only a build.
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync()
		closeRead(d)
	}
	return nil
}

// removeTemps removes the temporary files that killed writers of owner left, so that a crash loop cannot fill the disk.
func removeTemps(owner string) {
	dir, name := filepath.Dir(owner), filepath.Base(owner)
	entries, _ := os.ReadDir(dir)
	for _, f := range entries {
		path := filepath.Join(dir, f.Name())
		if m := scratchPattern.FindStringSubmatch(f.Name()); m != nil && m[1] == name && path != scratchPath(owner, "lock") {
			_ = os.Remove(path)
		}
	}
}
