package trt

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	configCreateCache       = native.Method0[native.Ptr]("VRuntimeConfig", "createRuntimeCache")
	configSetCache          = native.Method1[bool, native.Ptr]("VRuntimeConfig", "setRuntimeCache")
	runtimeCacheSerialize   = native.Method0[native.Ptr]("VRuntimeCache", "serialize")
	runtimeCacheDeserialize = native.Method2[bool, unsafe.Pointer, uint64]("VRuntimeCache", "deserialize")
)

// RuntimeCache holds the kernels that TensorRT-RTX compiles for an engine, so that the
// next context or process need not compile them again. See [ContextOptions.RuntimeCache].
type RuntimeCache struct {
	owned
	engine *Engine
}

// NewRuntimeCache returns a cache for the engine's contexts. data is empty, or is from
// [RuntimeCache.Bytes]. Data from another release, GPU or driver is an error, after
// which an empty cache will do. Only TensorRT-RTX has runtime caches.
func (e *Engine) NewRuntimeCache(data []byte) (*RuntimeCache, error) {
	h := native.HandleOf(e)
	return native.Get(h, "create a runtime cache", func(c *native.Call) (*RuntimeCache, error) {
		if err := e.Library().Require(abi.FeatureRuntimeCache); err != nil {
			return nil, err
		}
		config := engineCreateConfig.Call(c, h.Ptr)
		if !native.Valid(config) {
			return nil, c.Fail(nil)
		}
		ptr := configCreateCache.Call(c, config)
		if !native.Valid(ptr) {
			return nil, errors.Join(c.Fail(nil), h.Scope.Destroy(config))
		}
		handle := native.NewHandle("runtime cache", ptr, h.Scope, func() error { return errors.Join(h.Scope.Destroy(ptr), h.Scope.Destroy(config)) }, h)
		if len(data) > 0 && !runtimeCacheDeserialize.Call(c, ptr, native.Data(data), uint64(len(data))) {
			c.Abort(errors.New("the data is damaged, or is from another release, GPU or driver: start with an empty cache"))
		}
		if c.Failed() {
			return nil, errors.Join(c.Err(), handle.Release())
		}
		return native.Own(&RuntimeCache{engine: e}, handle), nil
	})
}

// Bytes returns the cache as it is now. Kernels for new shapes are added during runs, so save it late.
func (rc *RuntimeCache) Bytes() ([]byte, error) {
	h := native.HandleOf(rc)
	return native.Get(h, "serialize a runtime cache", func(c *native.Call) ([]byte, error) {
		rc.engine.state.Mu.Lock()
		defer rc.engine.state.Mu.Unlock()
		return native.TakeBytes(c, runtimeCacheSerialize.Call(c, h.Ptr), h)
	})
}

// attach sets the cache, which may be nil, on a configuration, which then retains it.
func (rc *RuntimeCache) attach(c *native.Call, e *Engine, config *native.Handle) bool {
	if rc == nil {
		return true
	}
	h := native.HandleOf(rc)
	if err := h.Enter(); err != nil {
		c.Abort(fmt.Errorf("ContextOptions.RuntimeCache: %w", err))
		return false
	}
	defer h.Leave()
	if rc.engine != e {
		c.Abort(errors.New("the runtime cache is another engine's: make one for this engine from its Bytes"))
		return false
	}
	config.Keep(h)
	return configSetCache.Call(c, config.Ptr, h.Ptr)
}

// Close ends the cache. The contexts that use it go on working.
func (rc *RuntimeCache) Close() error { return native.HandleOf(rc).Close() }
