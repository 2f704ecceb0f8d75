package trt

import (
	"bytes"
	"unsafe"

	"github.com/puretrt/puretrt/internal/modelfile"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	runtimeDeserialize = native.Method2[native.Ptr, unsafe.Pointer, uint64]("VRuntime", "deserializeCudaEngine")
	// Line 8 also takes a plugin factory, which must be null.
	runtimeDeserializeWithFactory = native.Method3[native.Ptr, unsafe.Pointer, uint64, native.Ptr]("VRuntime", "deserializeCudaEngine")
)

// identifyStart reads the header from the first bytes of a file.
func identifyStart(start []byte) (modelfile.Info, error) {
	info, _, err := modelfile.IdentifyStream(bytes.NewReader(start))
	return info, err
}

// Load makes an engine of a plan in memory, which is not needed afterwards.
func (r *Runtime) Load(plan []byte) (engine *Engine, err error) {
	h := native.HandleOf(r)
	err = h.Do("load plan", func(c *native.Call) error {
		info, err := modelfile.IdentifyBytes(plan)
		if err == nil {
			err = info.Require(modelfile.Plan)
		}
		if err != nil {
			return c.Fail(err)
		}
		plan = plan[info.Offset:][:info.Size]
		r.mu.Lock()
		defer r.mu.Unlock()
		var ptr native.Ptr
		if runtimeDeserialize.In(c.Lib()) {
			ptr = runtimeDeserialize.Call(c, h.Ptr, native.Data(plan), uint64(len(plan)))
		} else {
			ptr = runtimeDeserializeWithFactory.Call(c, h.Ptr, native.Data(plan), uint64(len(plan)), 0)
		}
		if !native.Valid(ptr) {
			return c.Fail(r.lib.unsupportedGPU(r.options.Device))
		}
		c.Reset()
		engine, err = r.newEngine(c, ptr)
		return err
	})
	return engine, err
}
