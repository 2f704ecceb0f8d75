package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// PruneOptions says what Prune removes besides damaged entries and the files of killed writers.
type PruneOptions struct {
	// MaxAge, if positive, removes entries not used for that long.
	MaxAge time.Duration
	// MaxSize, if positive, removes the least recently used entries until the rest fit in that many bytes.
	MaxSize int64
	// All removes every entry.
	All bool
	// DryRun reports what would go, and removes nothing.
	DryRun bool
}

// Removed is a file that Prune removed.
type Removed struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Reason string `json:"reason"`
}

// Prune removes entries, and partition and kernel files. It leaves those that are locked, timing
// caches and every file that is not recognizably the cache's. After a failure to remove one file
// it goes on, and returns what it removed together with the error. An entry is recognized by both
// its name and its first bytes; an empty or zeroed start counts as an entry's.
func (s *Store) Prune(ctx context.Context, opts PruneOptions) ([]Removed, error) {
	if opts.MaxAge < 0 || opts.MaxSize < 0 {
		return nil, errors.New("pruning the cache: the age and the size must not be negative")
	}
	infos, err := s.scan(ctx, !opts.All)
	if err != nil {
		return nil, err
	}
	return s.prune(ctx, infos, opts)
}

// Trim removes the files of killed writers and then, while the folder is over MaxSize, the
// least recently used entries. Put calls it; call it after storing a shared file as well.
// It reports no failure, since what was stored is intact and the next call tries again.
func (s *Store) Trim() {
	_, _ = s.pruneScratch(false)
	if s.MaxSize <= 0 || s.size() <= s.MaxSize {
		return
	}
	// Two processes that trimmed at once would each remove the whole excess.
	ctx, cancel := context.WithTimeout(context.Background(), trimWait)
	defer cancel()
	l, err := lock(ctx, filepath.Join(s.Dir, "trim"), nil)
	if err != nil {
		return
	}
	defer unlock(l)
	infos, _ := s.List()
	_, _ = s.prune(context.Background(), infos, PruneOptions{MaxSize: s.MaxSize})
}

// trimWait is how long Trim waits for another process that is trimming.
const trimWait = 5 * time.Second

// size adds up the folder's files without opening any.
func (s *Store) size() (total int64) {
	files, _ := s.files()
	for _, f := range files {
		if st, err := f.Info(); err == nil {
			total += st.Size()
		}
	}
	return total
}

// prune applies opts to the given entries and to the folder's partition and kernel files.
func (s *Store) prune(ctx context.Context, infos []Info, opts PruneOptions) ([]Removed, error) {
	infos = append(infos, s.auxiliaryFiles()...)
	slices.SortStableFunc(infos, func(a, b Info) int { return b.LastUsed.Compare(a.LastUsed) })
	removed, err := s.pruneScratch(opts.DryRun)
	errs := []error{err}
	// What cannot be read may not be ours.
	infos = slices.DeleteFunc(infos, func(i Info) bool { return i.Problem == Unreadable })
	var total int64
	var damaged, intact []Info
	for _, info := range slices.Backward(infos) {
		total += info.Size
		if info.Problem == Damaged {
			damaged = append(damaged, info)
		} else {
			intact = append(intact, info)
		}
	}
	for _, info := range slices.Concat(damaged, intact) {
		if err := ctx.Err(); err != nil {
			return removed, err
		}
		var reason string
		switch {
		case info.Problem == Damaged:
			reason = info.Reason
		case opts.All:
			reason = "all entries were to go"
		case opts.MaxAge > 0 && time.Since(info.LastUsed) > opts.MaxAge:
			reason = fmt.Sprintf("not used for %s", time.Since(info.LastUsed).Round(time.Second))
		case opts.MaxSize > 0 && total > opts.MaxSize:
			reason = "least recently used, and the cache is over its size"
		default:
			continue
		}
		ok, err := pruneEntry(info, opts.DryRun)
		errs = append(errs, err)
		if ok {
			total -= info.Size
			removed = append(removed, Removed{info.Path, info.Size, reason})
		}
	}
	return removed, errors.Join(errs...)
}

func (s *Store) auxiliaryFiles() (infos []Info) {
	files, _ := s.files() // The scan has reported a failure.
	for _, f := range files {
		if info, ok := inspectAuxiliary(filepath.Join(s.Dir, f.Name())); ok {
			infos = append(infos, info)
		}
	}
	return infos
}

func inspectAuxiliary(path string) (Info, bool) {
	if !auxiliaryPattern.MatchString(filepath.Base(path)) {
		return Info{}, false
	}
	st, err := os.Stat(path)
	if err != nil {
		return Info{}, false
	}
	return Info{Path: path, Size: st.Size(), LastUsed: st.ModTime()}, true
}

// ifUnlocked calls f under path's lock, or does nothing if the lock is held.
func ifUnlocked(path string, dryRun bool, f func() error) error {
	_, err := os.Stat(scratchPath(path, "lock"))
	if dryRun && err != nil {
		return f()
	}
	l, err := tryLock(path)
	if l == nil {
		return err
	}
	if dryRun {
		defer l.Unlock() //nolint:errcheck // Nothing was written.
	} else {
		defer unlock(l)
	}
	return f()
}

func pruneEntry(info Info, dryRun bool) (removed bool, err error) {
	err = ifUnlocked(info.Path, dryRun, func() error {
		// It may have been used or rebuilt since the scan.
		now, ok := inspectAuxiliary(info.Path)
		if !ok {
			now, ok = inspect(info.Path, false)
		}
		if !ok || !now.LastUsed.Equal(info.LastUsed) || !now.Created.Equal(info.Created) {
			return nil
		}
		removed = true
		if dryRun {
			return nil
		}
		return removeEntry(info.Path)
	})
	return removed && err == nil, err
}

// pruneScratch removes the lock and temporary files of killed writers: those whose lock is free.
func (s *Store) pruneScratch(dryRun bool) (removed []Removed, err error) {
	files, err := s.files()
	for _, f := range files {
		m := scratchPattern.FindStringSubmatch(f.Name())
		if m == nil {
			continue
		}
		path, owner := filepath.Join(s.Dir, f.Name()), filepath.Join(s.Dir, m[1])
		err = errors.Join(err, ifUnlocked(owner, dryRun, func() error {
			st, err := os.Lstat(path)
			if err != nil || path == scratchPath(owner, "lock") { // which goes as it is released
				return nil
			}
			if !dryRun {
				if err := os.Remove(path); err != nil {
					return &WriteError{s.Dir, err}
				}
			}
			removed = append(removed, Removed{path, st.Size(), "left by a writer that was killed"})
			return nil
		}))
	}
	return removed, err
}
