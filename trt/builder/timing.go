package builder

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	configCreateCache = native.Method2[native.Ptr, unsafe.Pointer, uint64]("VBuilderConfig", "createTimingCache")
	configSetCache    = native.Method2[bool, native.Ptr, bool]("VBuilderConfig", "setTimingCache")
	cacheCombine      = native.Method2[bool, native.Ptr, bool]("VTimingCache", "combine")
	cacheSerialize    = native.Method0[native.Ptr]("VTimingCache", "serialize")
)

// TimingCache holds how fast each kernel was, so that later builds need not
// measure again. RTX has none. It is for one build at a time.
type TimingCache struct {
	// Data is the cache as TensorRT writes it, or empty for a new one. A build
	// that succeeds replaces it with one that has the new timings too.
	Data []byte
	// IgnoreMismatch accepts timings from another model of GPU.
	IgnoreMismatch bool
}

// ErrTimingCache matches the error for a timing cache that is damaged, or from
// another release or GPU. Nothing was built, and the same call with empty Data can succeed.
var ErrTimingCache = errors.New("the timing cache is damaged, or from another release or GPU")

// MergeTimingCache adds to cache the timings of another, given as its Data.
func (b *Builder) MergeTimingCache(cache *TimingCache, other []byte) error {
	const op = "merge timing caches"
	if cache == nil {
		return errors.New(op + ": the cache is nil")
	}
	return b.withJob(context.Background(), op, func(j *job) error {
		j.cfg.TimingCache = cache
		if require(j.c, "TimingCache", abi.FeatureTimingCache) {
			j.cache = j.loadCache(cache.Data, nil)
			if len(other) > 0 {
				j.loadCache(other, func(ptr native.Ptr) bool { return cacheCombine.Call(j.c, j.cache, ptr, cache.IgnoreMismatch) })
			}
			j.saveTimingCache()
		}
		return j.c.Err()
	})
}

func (j *job) setTimingCache() {
	if cache := j.cfg.TimingCache; cache != nil && require(j.c, "Config.TimingCache", abi.FeatureTimingCache) {
		j.cache = j.loadCache(cache.Data, func(ptr native.Ptr) bool { return configSetCache.Call(j.c, j.config, ptr, cache.IgnoreMismatch) })
	}
}

// loadCache makes a cache that lasts as long as the job, and offers it to use, which may be nil.
func (j *job) loadCache(data []byte, use func(cache native.Ptr) bool) (ptr native.Ptr) {
	if j.c.Failed() {
		return 0
	}
	var blob unsafe.Pointer
	if len(data) > 0 {
		blob = native.Data(data)
	}
	ok := false
	// Quietly, since callers recover from this.
	err := j.c.Try(func() {
		ptr = configCreateCache.Call(j.c, j.config, blob, uint64(len(data)))
		if native.Valid(ptr) {
			j.atEnd(func() { j.destroy(ptr) })
			ok = !j.c.Failed() && (use == nil || use(ptr))
		}
	})
	var reason *native.Error
	switch {
	case err != nil && j.lib.Version.Line == abi.Line8 && strings.Contains(err.Error(), "myelinCache"):
		// The cache names their versions, and TensorRT's own message does not say that it could not ask them.
		j.c.Abort(fmt.Errorf("%w, or cuBLAS, cuBLASLt or cuDNN 8 is missing or has changed: line 8 reads a cache only with those that wrote it", ErrTimingCache))
	case errors.As(err, &reason):
		reason.Op = "load it"
		j.c.Abort(fmt.Errorf("%w: %w", ErrTimingCache, reason))
	case !ok:
		j.c.Abort(ErrTimingCache)
	}
	return ptr
}

func (j *job) saveTimingCache() {
	if j.cache == 0 || j.c.Failed() {
		return
	}
	data, err := native.TakeBytes(j.c, cacheSerialize.Call(j.c, j.cache), native.HandleOf(j.Builder))
	if err != nil {
		j.fail("save the timing cache: %w", err)
		return
	}
	j.cfg.TimingCache.Data = data
}
