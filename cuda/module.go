package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	moduleLoad        = native.DeclareDriver("cuModuleLoadDataEx")
	moduleUnload      = native.DeclareDriver("cuModuleUnload")
	moduleGetFunction = native.DeclareDriver("cuModuleGetFunction")
)

// Module is a set of kernels, compiled for one GPU. It is safe for concurrent use.
type Module struct {
	owned
	ptx string
}

// LoadPTX has the driver compile PTX, as `nvcc -ptx` or NVRTC writes it, for the device. The driver keeps
// the result in a cache of its own. A kernel is code with the rights of the process: load only PTX that you trust.
func (d Device) LoadPTX(ptx string) (*Module, error) {
	const errorLog, errorLogSize = 5, 6 // of CUjit_option
	var pinner runtime.Pinner
	defer pinner.Unpin()
	log := make([]byte, 4096)
	options := []int32{errorLog, errorLogSize}
	values := []uintptr{pin(&pinner, log), uintptr(len(log))}
	var ptr native.Ptr
	s, err := d.do("load PTX", func(c *native.Call) {
		native.Free.Call(c, 0) // CUDA 11 creates its context only with a call that needs one.
		moduleLoad.Call(c, c.Result(), pin(&pinner, []byte(ptx+"\x00")), uintptr(len(options)), pin(&pinner, options), pin(&pinner, values))
		ptr = c.Written()
	})
	if err != nil {
		if text, _, _ := bytes.Cut(log, []byte{0}); len(text) > 0 {
			err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(text))
		}
		return nil, err
	}
	return native.Own(&Module{ptx: ptx}, native.NewHandle("module", ptr, s, func() error {
		return s.Do("unload a module", func(c *native.Call) { moduleUnload.Call(c, ptr) })
	})), nil
}

// pin returns the address of s, which stays valid until the pinner lets go.
func pin[T any](pinner *runtime.Pinner, s []T) uintptr {
	pinner.Pin(unsafe.SliceData(s))
	return uintptr(native.Data(s))
}

// Kernel returns the kernel of that name. C++ mangles the names of those that are not extern "C".
func (m *Module) Kernel(name string) (*Kernel, error) {
	h := native.HandleOf(m)
	return native.Get(h, "find kernel "+name, func(c *native.Call) (*Kernel, error) {
		var others []string
		for _, match := range ptxEntries(m.ptx) {
			entry, parameters := match[1], match[2]
			if entry != name {
				others = append(others, entry)
				continue
			}
			var pinner runtime.Pinner
			defer pinner.Unpin()
			moduleGetFunction.Call(c, c.Result(), h.Ptr, pin(&pinner, []byte(name+"\x00")))
			return &Kernel{module: m, op: "launch " + name, function: c.Written(), parameters: ptxParameters(parameters)}, nil
		}
		return nil, c.Fail(errors.New("the module has only these: " + strings.Join(others, ", ")))
	})
}

// Device returns the module's GPU.
func (m *Module) Device() Device { return deviceOf(native.HandleOf(m)) }

// Close unloads the module, once no queued work or graph uses its kernels.
func (m *Module) Close() error { return native.HandleOf(m).Close() }
