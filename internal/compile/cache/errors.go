package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/puretrt/puretrt/internal/files"
)

// MissKind says why an entry was not served.
type MissKind string

// The kinds of miss.
const (
	Absent     MissKind = "absent"     // no entry has this key
	Damaged    MissKind = "damaged"    // cut short, altered, or the entry of another key
	Newer      MissKind = "newer"      // written in a later format
	Unreadable MissKind = "unreadable" // the system refused to read it
	Rejected   MissKind = "rejected"   // intact, but the caller's check failed
)

// Miss is the error that says an engine must be built.
type Miss struct {
	Kind MissKind
	// Path is the file that was looked for.
	Path string
	// Reason is a clause such as "weights differ".
	Reason string

	foreign bool // the file does not look like an entry, so pruning must leave it
}

func (m *Miss) Error() string { return fmt.Sprintf("engine cache miss at %s: %s", m.Path, m.Reason) }

func damaged(format string, args ...any) *Miss {
	return &Miss{Kind: Damaged, Reason: "the entry is damaged: " + fmt.Sprintf(format, args...)}
}

// missAt turns a failure to read the entry at path into a miss.
func missAt(path string, err error) *Miss {
	m, ok := errors.AsType[*Miss](err)
	switch {
	case ok:
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		m = &Miss{Kind: Absent, Reason: "there is no such entry"}
	default:
		m = &Miss{Kind: Unreadable, Reason: "the entry cannot be read: " + err.Error()}
	}
	m.Path = path
	return m
}

var (
	// ErrNoEncrypt is what Put returns when the Cipher only decrypts.
	ErrNoEncrypt = errors.New("the engine was not stored, because there is no encrypt function")
	// ErrDecrypt matches the failure to decrypt an entry that is intact.
	ErrDecrypt = errors.New("cannot decrypt the cached engine")
)

// WriteError is a failure of the file system while changing a cache folder.
type WriteError struct {
	Dir string
	Err error
}

func (e *WriteError) Error() string {
	switch {
	case files.IsReadOnly(e.Err):
		return fmt.Sprintf("cache folder %s is read-only (%v): make it writable, choose another folder or turn the cache off", e.Dir, e.Err)
	case files.IsFull(e.Err):
		return fmt.Sprintf("cache folder %s is full (%v): free space with `puretrt cache prune` or choose another folder", e.Dir, e.Err)
	}
	return fmt.Sprintf("cannot write to cache folder %s (%v): choose another folder or turn the cache off", e.Dir, e.Err)
}

func (e *WriteError) Unwrap() error { return e.Err }
