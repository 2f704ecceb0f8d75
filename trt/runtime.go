package trt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	runtimeSetErrorRecorder   = native.Method1[native.Void, native.Ptr]("VRuntime", "setErrorRecorder")
	runtimeSetHostCodeAllowed = native.Method1[native.Void, bool]("VRuntime", "setEngineHostCodeAllowed")
	runtimeLoadRuntime        = native.Method1[native.Ptr, string]("VRuntime", "loadRuntime")
	runtimeDLACores           = native.Method0[int32]("VRuntime", "getNbDLACores")
	runtimeSetDLACore         = native.Method1[native.Void, int32]("VRuntime", "setDLACore")
)

// Runtime loads plans onto one GPU.
type Runtime struct {
	owned
	lib     *Library
	options RuntimeOptions
	// mu serialises loads, which share the runtime's settings and its plugin registry.
	mu sync.Mutex
}

// RuntimeOptions are the options of [Library.NewRuntime].
type RuntimeOptions struct {
	Device cuda.Device
	// Logger gets TensorRT's log: warnings and errors as such, information at
	// slog.LevelDebug, and verbose lines 4 below that. Nil sends warnings and
	// errors to slog.Default.
	Logger *slog.Logger
	// Verbose sends TensorRT's information and verbose lines to the logger at slog.LevelInfo.
	Verbose bool
	// OnError is told each error that TensorRT records for the runtime and all that is made from it,
	// with its code, such as "INVALID_ARGUMENT". It may be called from any thread, and must not call TensorRT.
	OnError func(code, text string)
	// AllowHostCode lets a plan run the CPU code that it carries, as version-compatible
	// plans and plans with embedded plugins do. Set it only for plans that you trust.
	AllowHostCode bool
	// Allocator supplies the GPU memory of engines and their contexts. Nil leaves that to TensorRT.
	Allocator *Allocator
	// LeanRuntime is the path of a lean runtime library, which then runs the plans. They must be
	// version-compatible, without a lean runtime inside, and from that library's release.
	LeanRuntime string
	// DLACore is the Deep Learning Accelerator for plans that were built for one. See [Runtime.DLACores].
	DLACore *int
}

// NewRuntime returns a runtime. opts may be nil. Without a GPU the error matches [cuda.ErrNoGPU].
func (l *Library) NewRuntime(opts *RuntimeOptions) (*Runtime, error) {
	r := &Runtime{lib: l, options: *cmp.Or(opts, &RuntimeOptions{})}
	// This also comes first because, without a driver, createInferRuntime crashes.
	if _, err := r.options.Device.Properties(); err != nil {
		return nil, fmt.Errorf("create a runtime: %w", err)
	}
	if err := l.LoadPlugins(); err != nil {
		return nil, err
	}
	scope, err := l.native.NewScope(int(r.options.Device), native.LogOptions{Logger: r.options.Logger, Verbose: r.options.Verbose, OnError: r.options.OnError})
	if err != nil {
		return nil, err
	}
	c := scope.Begin("create a runtime")
	defer c.End()
	ptr := c.Create(l.native.Library, "createInferRuntime_INTERNAL", l.native.Logger(), l.native.Number)
	if ptr == 0 {
		scope.Close()
		return nil, c.Fail(l.unsupportedGPU(r.options.Device))
	}
	h := native.NewHandle("runtime", ptr, scope, func() error {
		defer scope.Close()
		return scope.Destroy(ptr)
	})
	runtimeSetErrorRecorder.Call(c, ptr, scope.Recorder())
	if r.options.LeanRuntime != "" {
		h, err = loadLean(c, h, r.options.LeanRuntime)
		if err != nil {
			return nil, err
		}
	}
	native.Own(r, h)
	if err := setAllocator(c, native.HandleOf(r), TargetRuntime, runtimeSetAllocator, r.options.Allocator); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	// Releases without the switch have no plans with host code.
	if r.options.AllowHostCode && runtimeSetHostCodeAllowed.In(l.native) {
		runtimeSetHostCodeAllowed.Call(c, h.Ptr, true)
	}
	if core := r.options.DLACore; core != nil {
		// TensorRT ignores the choice where there is no core.
		if n := dlaCores(c, h.Ptr); *core < 0 || *core >= n {
			c.Abort(fmt.Errorf("there is no DLA core %d: this machine has %d, numbered from 0", *core, n))
		}
		runtimeSetDLACore.Call(c, h.Ptr, int32(*core))
	}
	if err := c.Err(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// loadLean returns the runtime of a lean library in place of outer, whose reference it takes over.
func loadLean(c *native.Call, outer *native.Handle, path string) (lean *native.Handle, err error) {
	defer func() { err = errors.Join(err, outer.Release()) }()
	c.Abort(c.Lib().Require(abi.FeatureLeanRuntime))
	// A bare name would be looked for among the system's libraries.
	path, err = filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return nil, c.Fail(fmt.Errorf("RuntimeOptions.LeanRuntime: %w", err))
	}
	ptr := runtimeLoadRuntime.Call(c, outer.Ptr, c.Path(path))
	if !native.Valid(ptr) {
		return nil, c.Fail(fmt.Errorf("cannot use %s as a lean runtime: it must be the libnvinfer_lean of this line or the one before", path))
	}
	runtimeSetErrorRecorder.Call(c, ptr, outer.Scope.Recorder())
	return outer.Scope.NewHandle("lean runtime", ptr, outer), nil
}

// DLACores returns the number of Deep Learning Accelerators, which only Jetson and DRIVE boards have.
func (r *Runtime) DLACores() (int, error) {
	h := native.HandleOf(r)
	return native.Get(h, "count DLA cores", func(c *native.Call) (int, error) { return dlaCores(c, h.Ptr), nil })
}

func dlaCores(c *native.Call, runtime native.Ptr) int {
	c.Abort(c.Lib().Require(abi.FeatureDLA))
	return int(runtimeDLACores.Call(c, runtime))
}

// unsupportedGPU explains a failure on a GPU that the release does not support, or returns nil.
func (l *Library) unsupportedGPU(d cuda.Device) error {
	gpu, err := d.Properties()
	if err != nil {
		return nil
	}
	return l.native.UnsupportedGPU(gpu.Name, gpu.Major, gpu.Minor)
}

// Library returns the library that the runtime is from.
func (r *Runtime) Library() *Library { return r.lib }

// Close ends the runtime. Its engines go on working.
func (r *Runtime) Close() error { return native.HandleOf(r).Close() }
