package session

import (
	"cmp"
	"context"
	"time"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/compile/cache"
)

// Cache is the folder of an engine cache. It is safe to use while sessions use that folder.
type Cache struct{ store cache.Store }

// CacheEntry describes a cached engine. With a Problem, other fields may be empty.
type CacheEntry struct {
	Path      string    `json:"path"`
	Model     string    `json:"model,omitempty"` // the name of the file that it was built from
	Size      int64     `json:"size"`
	Created   time.Time `json:"created,omitzero"`
	LastUsed  time.Time `json:"last_used"`
	Encrypted bool      `json:"encrypted,omitempty"`
	// BuiltFor has what the engine depends on, such as the GPU and the TensorRT version, each as "label: value".
	BuiltFor []string `json:"built_for,omitempty"`
	// Problem says why a session would not use the entry, and is empty for a sound one.
	Problem string `json:"problem,omitempty"`
}

// PruneOptions say what [Cache.Prune] removes besides damaged entries and the files of killed writers.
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

// PrunedFile is a file that [Cache.Prune] removed.
type PrunedFile struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Reason string `json:"reason"`
}

// OpenCache returns the engine cache in dir or, if that is empty, the one that a session with no
// options uses. It creates nothing: a folder that does not exist is an empty cache.
func OpenCache(dir string) (*Cache, error) {
	if dir == "" {
		o, err := (*Options)(nil).resolve()
		if err != nil {
			return nil, err
		}
		if o.EngineCache.Dir != "" {
			return OpenCache(o.EngineCache.Dir)
		}
		dir, err = compile.DefaultCacheDir()
		if err != nil {
			return nil, err
		}
	}
	return &Cache{cache.Store{Dir: dir}}, nil
}

// Dir returns the folder.
func (c *Cache) Dir() string { return c.store.Dir }

// List describes the entries, most recently used first. It reads only their headers.
func (c *Cache) List() ([]CacheEntry, error) { return describeCacheEntries(c.store.List()) }

// Verify is List that also checks every plan's checksum. Encrypted entries need no key.
func (c *Cache) Verify(ctx context.Context) ([]CacheEntry, error) {
	return describeCacheEntries(c.store.Verify(ctx))
}

// Prune removes entries, stored partitions and compiled kernels, but none that is being written, no timing cache
// and no file of another program. It goes on after a failure, and returns what it removed with the error. opts may be nil.
func (c *Cache) Prune(ctx context.Context, opts *PruneOptions) ([]PrunedFile, error) {
	removed, err := c.store.Prune(ctx, cache.PruneOptions(*cmp.Or(opts, &PruneOptions{})))
	files := make([]PrunedFile, len(removed))
	for i, r := range removed {
		files[i] = PrunedFile(r)
	}
	return files, err
}

func describeCacheEntries(infos []cache.Info, err error) ([]CacheEntry, error) {
	entries := make([]CacheEntry, len(infos))
	for i, info := range infos {
		e := CacheEntry{
			Path: info.Path, Model: info.Model, Size: info.Size, Created: info.Created,
			LastUsed: info.LastUsed, Encrypted: info.Encrypted, Problem: info.Reason,
		}
		for _, field := range info.Fields {
			e.BuiltFor = append(e.BuiltFor, field.Label+": "+field.Value)
		}
		entries[i] = e
	}
	return entries, err
}
