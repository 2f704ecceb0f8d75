package compile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/trt/builder"
)

// defaultCacheSize bounds the engine cache in its default folder, in bytes. A folder that the user names has no bound.
const defaultCacheSize = 10 << 30

// CacheMode says whether a cache is used.
type CacheMode struct {
	Off bool
	// Required makes a cache that cannot work an error. Otherwise it is a warning.
	Required bool
	// Dir is the folder. Empty means [DefaultCacheDir].
	Dir string
}

// EngineCache are the options of the engine cache.
type EngineCache struct {
	CacheMode
	Prefix string
	Cipher *Cipher // nil without encryption
}

// TimingCache are the options of the timing cache, and on RTX of the compiled kernels.
type TimingCache struct {
	CacheMode
	IgnoreMismatch bool
}

// The keys of the options that turn the caches on.
const (
	engineCacheKey = "trt_engine_cache_enable"
	timingCacheKey = "trt_timing_cache_enable"
)

// caches are the places where a compiler keeps things for the next.
type caches struct {
	engines *cache.Store // nil if off
	timing  string       // the file, or empty if off
	kernels string       // on RTX, the folder that takes the timing cache's place
}

// DefaultCacheDir returns the folder of the caches when the user names none.
func DefaultCacheDir() (string, error) {
	dir, err := loader.CacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "engines"), nil
}

// cacheFailed returns the failure of a required cache, and only warns of another's.
func (c *Compiler) cacheFailed(mode CacheMode, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case mode.Required:
		return fmt.Errorf("%s: %w", key, err)
	}
	c.log.Warn("going on without %s: %v", key, err)
	return nil
}

// cacheDir returns where a cache is kept, or "" if it is not.
func (c *Compiler) cacheDir(mode CacheMode, key string) (dir string, err error) {
	if mode.Off {
		return "", nil
	}
	dir = mode.Dir
	if dir == "" {
		dir, err = DefaultCacheDir()
	}
	if err == nil {
		// A later build must find it even if the working directory has changed.
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return "", c.cacheFailed(mode, key, err)
	}
	return dir, nil
}

// newStore returns the store in dir, which is bounded unless the user named a folder.
func newStore(named, dir string) *cache.Store {
	if named != "" {
		return &cache.Store{Dir: dir}
	}
	return &cache.Store{Dir: dir, MaxSize: defaultCacheSize}
}

func (c *Compiler) openEngineCache() error {
	o := &c.options.EngineCache
	dir, err := c.cacheDir(o.CacheMode, engineCacheKey)
	if dir == "" {
		if err == nil && c.options.NeverBuild {
			err = errors.New("never_build needs the engine cache, which is off: turn trt_engine_cache_enable on, or open a plan")
		}
		return err
	}
	store := newStore(o.Dir, dir)
	store.OnWait = func(path string) { c.log.Info("waiting for another build of the engine", "path", path) }
	store.Cipher = o.Cipher
	c.caches.engines = store
	return nil
}

func (c *Compiler) openTimingCache() error {
	o, lib := c.options.TimingCache, c.target.Library
	if err := c.target.Require(o.IgnoreMismatch, "trt_force_timing_cache", abi.FeatureTimingCache); err != nil {
		return err
	}
	o.Dir = cmp.Or(o.Dir, c.options.EngineCache.Dir)
	dir, err := c.cacheDir(o.CacheMode, timingCacheKey)
	switch {
	case dir == "":
	case lib.Has(abi.FeatureRuntimeCache) && c.options.Run:
		c.caches.kernels = dir
	case lib.Has(abi.FeatureTimingCache) && c.source.Kind == KindONNX:
		c.caches.timing = filepath.Join(dir, cache.TimingName(c.target.capability()))
	case o.Required:
		c.log.Note("trt_timing_cache_enable has nothing to keep: no kernel is timed or compiled here")
	}
	return err
}

func (c *Compiler) timingCacheFailed(err error) error {
	return c.cacheFailed(c.options.TimingCache.CacheMode, timingCacheKey, err)
}

// readTimings returns the timing cache for a build, or nil.
func (c *Compiler) readTimings() (*builder.TimingCache, error) {
	if c.caches.timing == "" {
		return nil, nil
	}
	data, err := cache.ReadShared(c.caches.timing)
	if err != nil {
		return nil, c.timingCacheFailed(err)
	}
	return &builder.TimingCache{Data: data, IgnoreMismatch: c.options.TimingCache.IgnoreMismatch}, nil
}

// saveTimings adds a build's timings to whatever the file holds by now.
func (c *Compiler) saveTimings(ctx context.Context, b build.Builder, timings *builder.TimingCache) error {
	if timings == nil {
		return nil
	}
	return c.timingCacheFailed(cache.UpdateShared(ctx, c.caches.timing, func(current []byte) ([]byte, error) {
		if len(current) > 0 {
			// What cannot be merged is of no use to this release, and is replaced.
			if err := b.MergeTimingCache(ctx, timings, current); err != nil && !errors.Is(err, builder.ErrTimingCache) {
				return nil, err
			}
		}
		return timings.Data, nil
	}))
}

// readKernels returns what TensorRT for RTX has compiled for a plan in earlier sessions, or nil if kernels are not kept.
func (c *Compiler) readKernels(plan []byte) (*program.Kernels, error) {
	if c.caches.kernels == "" {
		return nil, nil
	}
	sum := cache.Sum(fmt.Append(nil, cache.Sum(plan), c.target.Library.Version(), c.target.GPU.Name))
	k := &program.Kernels{Path: filepath.Join(c.caches.kernels, fmt.Sprintf("puretrt_%x_sm%s.kernels", sum[:16], c.target.capability()))}
	err := os.MkdirAll(c.caches.kernels, 0o755)
	if err == nil {
		k.Data, err = cache.ReadShared(k.Path)
	}
	if err != nil {
		return nil, c.timingCacheFailed(err)
	}
	c.log.Note("TensorRT for RTX has no timings, so the timing cache keeps its compiled kernels instead")
	return k, nil
}

// SaveKernels stores what an engine has compiled while it ran.
func (c *Compiler) SaveKernels(k program.Kernels) error {
	err := cache.UpdateShared(context.Background(), k.Path, func([]byte) ([]byte, error) { return k.Data, nil })
	if c.options.TimingCache.Dir == "" {
		newStore(c.options.EngineCache.Dir, filepath.Dir(k.Path)).Trim()
	}
	return c.timingCacheFailed(err)
}
