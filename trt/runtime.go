package trt

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	runtimeSetErrorRecorder   = native.Method1[native.Void, native.Ptr]("VRuntime", "setErrorRecorder")
	runtimeSetHostCodeAllowed = native.Method1[native.Void, bool]("VRuntime", "setEngineHostCodeAllowed")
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
	// AllowHostCode lets a plan run the CPU code that it carries, as version-compatible
	// plans and plans with embedded plugins do. Set it only for plans that you trust.
	AllowHostCode bool
	// Allocator supplies the GPU memory of engines and their contexts. Nil leaves that to TensorRT.
	Allocator *Allocator
}

// NewRuntime returns a runtime. opts may be nil. Without a GPU the error matches [cuda.ErrNoGPU].
func (l *Library) NewRuntime(opts *RuntimeOptions) (*Runtime, error) {
	r := &Runtime{lib: l}
	if opts != nil {
		r.options = *opts
	}
	// This also comes first because, without a driver, createInferRuntime crashes.
	if _, err := r.options.Device.Properties(); err != nil {
		return nil, fmt.Errorf("create a runtime: %w", err)
	}
	scope, err := l.native.NewScope(int(r.options.Device), native.LogOptions{Logger: r.options.Logger})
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
	r.owned = native.Own(r, native.NewHandle("runtime", ptr, scope, func() error {
		defer scope.Close()
		return scope.Destructor(ptr)()
	}))

	runtimeSetErrorRecorder.Call(c, ptr, scope.Recorder())
	if err := setAllocator(c, native.HandleOf(r), TargetRuntime, runtimeSetAllocator, r.options.Allocator); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	// Releases without the switch have no plans with host code.
	if r.options.AllowHostCode && runtimeSetHostCodeAllowed.In(l.native) {
		runtimeSetHostCodeAllowed.Call(c, ptr, true)
	}
	if err := c.Err(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// unsupportedGPU explains a failure on a GPU that the release does not support, or returns nil.
func (l *Library) unsupportedGPU(d cuda.Device) error {
	gpu, err := d.Properties()
	if err != nil || l.Version().SupportsGPU(gpu.Major, gpu.Minor) {
		return nil
	}
	return fmt.Errorf("%s does not support the %s (compute capability %d.%d): pick another line with PURETRT_LINE",
		native.Describe(l.Version()), gpu.Name, gpu.Major, gpu.Minor)
}

// Library returns the library that the runtime is from.
func (r *Runtime) Library() *Library { return r.lib }

// Close ends the runtime. Its engines go on working.
func (r *Runtime) Close() error { return native.HandleOf(r).Close() }
