// Package cache stores built engines so that the wrong one is never served.
//
// A KeyBuilder digests everything that an engine depends on. Store.GetOrLock
// then returns the entry, or a Writer that keeps other goroutines and processes
// waiting until the caller has built and stored it. The package knows nothing
// of TensorRT: a plan is bytes.
package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Store is a cache folder, made at the first write. It is safe for concurrent use.
type Store struct {
	Dir string
	// MaxSize, if positive, is the size in bytes to which [Writer.Put] and [Store.Trim] cut the folder.
	MaxSize int64
	// Cipher, if set, keeps plans encrypted. Such a store never reads a plain entry.
	Cipher *Cipher
	// OnWait, if set, is called once when a call starts to wait for another holder of an entry's lock.
	OnWait func(path string)
}

// Entry is a verified plan. It does not depend on its file.
type Entry struct {
	// Plan is valid until Close.
	Plan []byte
	// Meta is what was given to Put.
	Meta []byte
	Path string

	release func() error
}

// Close releases Plan. It may be called again.
func (e *Entry) Close() error {
	release := e.release
	e.Plan, e.release = nil, nil
	if release == nil {
		return nil
	}
	return release()
}

// Path returns the file that holds key's plan.
func (s *Store) Path(key Key) string {
	path := filepath.Join(s.Dir, key.file)
	if s.Cipher != nil {
		path += encryptedExt
	}
	return path
}

// Get returns key's entry, or a *Miss that explains why there is none. The only
// other errors are ErrDecrypt and ctx's. It works in a read-only folder, and
// takes no lock unless the store is encrypted.
func (s *Store) Get(ctx context.Context, key Key) (*Entry, error) {
	if key.digest == "" {
		return nil, errEmptyKey
	}
	if s.Cipher != nil {
		// A cipher library rewrites its file in place, so readers must keep out meanwhile.
		path := s.Path(key)
		if _, err := os.Stat(path + metaExt); err != nil {
			return nil, s.explain(key, missAt(path, err))
		}
		l, err := lock(ctx, path, s.OnWait)
		if err == nil {
			defer unlock(l)
		} else if _, unwritable := errors.AsType[*WriteError](err); !unwritable {
			return nil, err
		}
	}
	return s.read(key)
}

// GetOrLock returns key's entry, or else the locked Writer to store it in, with
// Writer.Miss set. Of all concurrent callers that miss, one gets the writer and the
// others get what it stores.
//
// accept, if not nil, can reject an intact entry with an error, for instance
// because its profile is too narrow or it does not deserialize. That entry is
// closed and counts as a miss. accept may be called twice.
//
// If the folder cannot be locked, the error holds both the *WriteError and the *Miss.
func (s *Store) GetOrLock(ctx context.Context, key Key, accept func(*Entry) error) (*Entry, *Writer, error) {
	check := func(e *Entry, err error) (*Entry, error) {
		if err != nil || accept == nil {
			return e, err
		}
		if err := accept(e); err != nil {
			_ = e.Close()
			return nil, &Miss{Kind: Rejected, Path: e.Path, Reason: err.Error()}
		}
		return e, nil
	}
	e, err := check(s.Get(ctx, key))
	miss, ok := errors.AsType[*Miss](err)
	if !ok {
		return e, nil, err
	}
	writer, err := s.Lock(ctx, key)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; %w", err, miss)
	}
	var kept *Writer
	defer func() {
		if kept == nil { // also when accept panics
			writer.Unlock()
		}
	}()
	e, err = check(s.read(key))
	writer.Miss, ok = errors.AsType[*Miss](err)
	if !ok {
		return e, nil, err
	}
	kept = writer
	return nil, writer, nil
}

func (s *Store) read(key Key) (*Entry, error) {
	path := s.Path(key)
	read := readPlain
	if s.Cipher != nil {
		read = s.Cipher.read
	}
	e, err := read(path, key.digest)
	if errors.Is(err, ErrDecrypt) {
		return nil, err
	} else if err != nil {
		return nil, s.explain(key, missAt(path, err))
	}
	markUsed(path)
	return e, nil
}

// markUsed records a use in the file's modification time, since many systems keep no access time.
func markUsed(path string) {
	if st, err := os.Stat(path); err == nil && time.Since(st.ModTime()) > time.Minute {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

// openEntry opens a file that starts with a header. Unless digest is empty, the header must have that key.
func openEntry(path, digest string) (*os.File, *header, error) {
	f, size, err := openRegular(path)
	if err != nil {
		return nil, nil, err
	}
	h, err := readHeader(f, size)
	switch {
	case err != nil:
	case digest != "" && h.Key != digest:
		err = damaged("it holds the engine of another key")
	case (h.Encrypted != nil) != (filepath.Ext(path) == metaExt):
		err = damaged("its name and its header disagree about encryption")
	}
	if err != nil {
		closeRead(f)
		return nil, nil, err
	}
	return f, h, nil
}
