package cache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// Writer holds the lock on one entry, and can store it. It is not safe for concurrent use.
type Writer struct {
	// Miss is why GetOrLock gave no entry. It is nil for a writer from Lock.
	Miss *Miss

	store    *Store
	key      Key
	lock     *flock.Flock // nil in a read-only folder, if the cipher cannot encrypt anyway
	unlocked bool
}

var (
	errUnlocked  = errors.New("the engine cache writer is already unlocked")
	errEmptyPlan = errors.New("cannot cache an empty plan")
)

// Lock waits for the lock on key's entry, whether or not that exists. It fails with a
// *WriteError or ctx's error.
func (s *Store) Lock(ctx context.Context, key Key) (*Writer, error) {
	if key.digest == "" {
		return nil, errEmptyKey
	}
	l, err := lock(ctx, s.Path(key), s.OnWait)
	storesNothing := s.Cipher != nil && s.Cipher.Encrypt == nil
	if err != nil && (!storesNothing || !errors.Is(err, errReadOnly)) {
		return nil, err
	}
	return &Writer{store: s, key: key, lock: l}, nil
}

// Unlock releases the lock. It may be called again, and on nil.
func (w *Writer) Unlock() {
	if w == nil || w.unlocked {
		return
	}
	w.unlocked = true
	if w.lock != nil {
		unlock(w.lock)
	}
}

// Put stores plan and up to maxMeta bytes of metadata, replacing any entry.
// The metadata is never encrypted. The writer stays locked. A failure of the
// folder is a *WriteError, and a Cipher that only decrypts gives ErrNoEncrypt.
func (w *Writer) Put(plan io.WriterTo, meta []byte) error {
	if w.unlocked {
		return errUnlocked
	}
	if len(meta) > maxMeta {
		return fmt.Errorf("engine cache metadata has %d bytes, and the limit is %d", len(meta), maxMeta)
	}
	h := &header{Key: w.key.digest, Model: w.key.model, Fields: w.key.fields, Meta: meta, Created: time.Now().UTC()}
	path := w.store.Path(w.key)
	// The new entry is locked, so Trim leaves it. After a failure, it may make room for the next try.
	defer w.store.Trim()
	if w.store.Cipher != nil {
		return w.store.Cipher.write(path, h, plan)
	}
	return replace(path, path, func(f *os.File) error { return writePlain(f, h, plan) })
}

// writePlain writes an unencrypted entry. The header goes last, so that an unfinished file never passes for an entry.
func writePlain(f *os.File, h *header, plan io.WriterTo) error {
	head, err := h.encode()
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(f, int64(len(head))), 64<<10)
	_, err = plan.WriteTo(io.MultiWriter(w, &h.plan))
	// Flush repeats a write error that plan may have reworded or dropped.
	if err := w.Flush(); err != nil {
		return err
	}
	if err != nil {
		return fmt.Errorf("copying the plan to the engine cache: %w", err)
	}
	if h.plan.Size == 0 {
		return errEmptyPlan
	}
	head, err = h.encode()
	if err != nil {
		return err
	}
	_, err = f.WriteAt(head, 0)
	return err
}
