package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gofrs/flock"

	"github.com/puretrt/puretrt/internal/files"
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
	if err != nil && (!storesNothing || !files.IsReadOnly(err)) {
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
func (w *Writer) Put(plan, meta []byte) error {
	if w.unlocked {
		return errUnlocked
	}
	if len(plan) == 0 {
		return errEmptyPlan
	}
	if len(meta) > maxMeta {
		return fmt.Errorf("engine cache metadata has %d bytes, and the limit is %d", len(meta), maxMeta)
	}
	h := &header{Key: w.key.digest, Model: w.key.model, Fields: w.key.fields, Meta: meta, Created: time.Now().UTC(), plan: checksumOf(plan)}
	path := w.store.Path(w.key)
	// The new entry is locked, so Trim leaves it. After a failure, it may make room for the next try.
	defer w.store.Trim()
	if w.store.Cipher != nil {
		return w.store.Cipher.write(path, h, plan)
	}
	return h.write(path, path, plan)
}

// write replaces the file at path with the header and then the plan, if that is not nil. owner is as for replace.
func (h *header) write(path, owner string, plan []byte) error {
	head, err := h.encode()
	if err != nil {
		return err
	}
	return replace(path, owner, io.MultiReader(bytes.NewReader(head), bytes.NewReader(plan)))
}
