package native

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
)

// CUDAFunc is a function of the CUDA runtime that returns a status.
type CUDAFunc int

var cudaFuncs [][]string

// DeclareCUDA declares a function, in a package-level variable. Where its symbol
// differs between releases, the first name that the library has is used.
func DeclareCUDA(names ...string) CUDAFunc {
	cudaFuncs = append(cudaFuncs, names)
	return CUDAFunc(len(cudaFuncs) - 1)
}

var (
	cudaGetErrorName   = DeclareCUDA("cudaGetErrorName")
	cudaGetErrorString = DeclareCUDA("cudaGetErrorString")
	cudaGetDeviceCount = DeclareCUDA("cudaGetDeviceCount")
	cudaSetDevice      = DeclareCUDA("cudaSetDevice")
)

type cudart struct {
	path    string
	fns     []Ptr
	devices []*Scope
}

var cudartMu sync.Mutex

// openCUDA loads the first CUDA runtime that sees a GPU: one that is newer than the driver does not.
func openCUDA() (*cudart, error) {
	if r := loaded.Load(); r != nil {
		return r, nil
	}
	cudartMu.Lock()
	defer cudartMu.Unlock()
	if r := loaded.Load(); r != nil {
		return r, nil
	}
	if err := loadShim(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, err)
	}
	search := loader.Find(loader.CUDARuntime)
	if len(search.Found) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, search.Err("the CUDA runtime ("+sharedlib.Prefix+"cudart)"))
	}
	var failures []error
	for _, file := range search.Found {
		r, err := probeCUDA(file)
		if err == nil {
			loaded.Store(r)
			return r, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", file.Path, err))
	}
	return nil, fmt.Errorf("%w: running needs an NVIDIA GPU and its driver (nvidia-smi should list it, and a container needs --gpus): %w",
		ErrNoGPU, oneLine(failures...))
}

func probeCUDA(file loader.File) (*cudart, error) {
	lib, err := file.Open()
	if err != nil {
		return nil, err
	}
	r := &cudart{path: file.Path, fns: make([]Ptr, len(cudaFuncs))}
	for f, names := range cudaFuncs {
		for _, name := range names {
			r.fns[f], err = lib.Symbol(name)
			if err == nil {
				break
			}
		}
	}
	for _, f := range []CUDAFunc{cudaGetErrorName, cudaGetErrorString, cudaGetDeviceCount, cudaSetDevice} {
		if r.fns[f] == 0 {
			return nil, fmt.Errorf("it has no %s", cudaFuncs[f][0])
		}
	}
	var n int32
	if status := int32(CallC(r.fns[cudaGetDeviceCount], uintptr(unsafe.Pointer(&n)))); status != 0 {
		return nil, r.error(status)
	}
	if n == 0 {
		return nil, errors.New("it sees no device")
	}
	for d := range int(n) {
		r.devices = append(r.devices, &Scope{Device: d, setDevice: r.fns[cudaSetDevice], logLevel: severityWarning})
	}
	return r, nil
}

// CUDA returns the path of the CUDA runtime in use and its number of devices, which is at least 1.
func CUDA() (path string, devices int, err error) {
	r, err := openCUDA()
	if err != nil {
		return "", 0, err
	}
	return r.path, len(r.devices), nil
}

// DeviceScope returns the scope for plain CUDA calls on a device.
func DeviceScope(device int) (*Scope, error) {
	r, err := openCUDA()
	if err != nil {
		return nil, err
	}
	if device < 0 || device >= len(r.devices) {
		return nil, fmt.Errorf("there is no GPU %d: this process sees %d, numbered from 0", device, len(r.devices))
	}
	return r.devices[device], nil
}

// Available reports whether the loaded runtime has the function.
func (f CUDAFunc) Available() bool { return loaded.Load().fns[f] != 0 }

func (f CUDAFunc) address(c *Call) Ptr {
	r := loaded.Load()
	if r.fns[f] == 0 {
		c.Abort(fmt.Errorf("%s has no %s: %w", r.path, cudaFuncs[f][0], errors.ErrUnsupported))
	}
	return r.fns[f]
}

// Call calls the function with integers and native pointers. A failure becomes the operation's error.
func (f CUDAFunc) Call(c *Call, args ...uintptr) { c.status(c.Func(f.address(c), args...)) }

// Into is Call for a function whose first parameter points to Go memory, usually a result.
func (f CUDAFunc) Into(c *Call, result unsafe.Pointer, args ...uintptr) {
	c.start(f.address(c), returnWord)
	c.pointer(result)
	copy(c.frame.arg[1:], args)
	if c.invoke() {
		c.status(c.frame.result)
	}
}

// Of is Call for a function that takes a handle, and writes what it knows of that to Go memory.
func (f CUDAFunc) Of(c *Call, handle Ptr, results ...unsafe.Pointer) {
	c.start(f.address(c), returnWord)
	c.word(handle)
	for _, p := range results {
		c.pointer(p)
	}
	if c.invoke() {
		c.status(c.frame.result)
	}
}

// Result is the address of a word that the operation's next call can write, and [Call.Written] reads.
func (c *Call) Result() Ptr {
	c.frame.returned.D[0] = 0
	return Ptr(unsafe.Pointer(&c.frame.returned.D[0]))
}

// Written returns what the last call wrote to [Call.Result].
func (c *Call) Written() uintptr { return uintptr(c.frame.returned.D[0]) }

// Make is Call for a function that writes a new handle or a number through its first parameter.
func (f CUDAFunc) Make(c *Call, args ...uintptr) uintptr {
	all := [8]uintptr{c.Result()}
	copy(all[1:], args)
	f.Call(c, all[:]...)
	return c.Written()
}

// Query is Call for a function that asks whether work is done.
func (f CUDAFunc) Query(c *Call, handle Ptr) bool {
	status := c.Func(f.address(c), handle)
	if int32(status) != statusNotReady {
		c.status(status)
	}
	return int32(status) == 0 && c.err == nil
}

// Step returns the call as a step for [Call.Run].
func (f CUDAFunc) Step(c *Call, args ...uintptr) Step {
	s := Step{fn: f.address(c)}
	copy(s.arg[:], args)
	return s
}

func (c *Call) status(result uintptr) {
	if status := int32(result); status != 0 {
		c.Abort(cudaError(status))
	}
}
