// Package builder turns ONNX models, and networks that are defined layer by layer, into TensorRT plans, and gives engines new weights.
//
// A [Builder] parses a model into a [Network], or starts an empty one, and builds that with a [Config].
// It passes each option to TensorRT as it is, and one that the loaded release
// lacks is a [*trt.UnsupportedError]. Package session adds caches, and rewrites
// the graph on the lines that have no precision flags.
package builder

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/trt"
)

var builderSetErrorRecorder = native.Method1[native.Void, native.Ptr]("VBuilder", "setErrorRecorder")

type owned = native.Owned

// Builder parses models and builds plans. It does one thing at a time: calls
// from several goroutines wait for one another, so a callback must not call it.
//
// The first builder of a process is slow to make, and further ones are quick
// for as long as one is open.
type Builder struct {
	owned
	lib    *native.Library
	device cuda.Device
	gpu    *cuda.Properties // nil when RTX builds without one
	log    *logFilter
	busy   native.Lock
	// detachAllocator is nil until an allocator has been set.
	detachAllocator func(*native.Call) error
}

// Options are the options of [New].
type Options struct {
	// Device is the GPU to build for.
	Device cuda.Device
	// Logger gets TensorRT's log: warnings and errors as such, information at
	// slog.LevelDebug, and verbose lines 4 below that. Nil sends warnings and
	// errors to slog.Default.
	Logger *slog.Logger
	// Verbose logs the information, the verbose lines and each build's duration at slog.LevelInfo.
	Verbose bool
	// Allocator supplies the GPU memory of builds. Nil leaves that to TensorRT.
	Allocator *trt.Allocator
}

// New returns a builder. opts may be nil.
//
// TensorRT for RTX needs no GPU, driver or CUDA runtime. On the other lines the
// error matches [cuda.ErrNoGPU] if there is none. With a lean or dispatch
// runtime it matches [errors.ErrUnsupported].
func New(lib *trt.Library, opts *Options) (*Builder, error) {
	const op = "create a builder"
	o := orZero(opts)
	if native.HandleOf(lib) == nil {
		return nil, errors.New(op + ": the library is nil: get one from trt.Open")
	}
	b := &Builder{lib: native.HandleOf(lib).Scope.Lib, device: o.Device, log: newLogFilter(o), busy: make(native.Lock, 1)}
	if err := b.prepare(); err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	if err := lib.LoadPlugins(); err != nil {
		return nil, err
	}
	device := native.NoDevice
	if b.gpu != nil {
		device = int(b.device)
	}
	scope, err := b.lib.NewScope(device, native.LogOptions{Logger: slog.New(b.log), Verbose: o.Verbose})
	if err != nil {
		return nil, err
	}
	c := scope.Begin(op)
	defer c.End()
	ptr := c.Create(b.lib.Library, "createInferBuilder_INTERNAL", b.lib.Logger(), b.lib.Number)
	if ptr == 0 {
		scope.Close()
		return nil, c.Fail(b.unsupportedGPU())
	}
	native.Own(b, native.NewHandle("builder", ptr, scope, func() error {
		defer scope.Close()
		return scope.Destroy(ptr)
	}))

	builderSetErrorRecorder.Call(c, ptr, scope.Recorder())
	if err := errors.Join(c.Err(), b.SetAllocator(o.Allocator)); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// prepare finds the GPU and the files that the library opens while it builds.
func (b *Builder) prepare() error {
	file := b.lib.File
	if file.Flavor != loader.Full {
		return fmt.Errorf("%s is a %s runtime, which runs plans and cannot build them (`puretrt install %s` gets the full library): %w",
			file.Path, file.Flavor, file.Line, errors.ErrUnsupported)
	}
	optional := b.has(abi.FeatureBuildWithoutGPU)
	switch gpu, err := b.device.Properties(); {
	case optional && errors.Is(err, cuda.ErrNoGPU):
	case err != nil:
		return err
	case !optional || b.lib.Version.SupportsGPU(gpu.Major, gpu.Minor):
		b.gpu = &gpu
	}
	return file.PrepareBuilder()
}

// unsupportedGPU explains a failure on a GPU that the release does not support, or returns nil.
func (b *Builder) unsupportedGPU() error {
	if b.gpu == nil {
		return nil
	}
	return b.lib.UnsupportedGPU(b.gpu.Name, b.gpu.Major, b.gpu.Minor)
}

func (b *Builder) has(f abi.Feature) bool { return b.lib.Table.Has(f) }

// do runs one operation once no other is in progress. Only fn decides whether it
// failed, since TensorRT also logs errors that it recovers from.
func (b *Builder) do(ctx context.Context, op string, fn func(c *native.Call, h *native.Handle) error) error {
	h := native.HandleOf(b)
	if err := h.Enter(); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	defer h.Leave()
	if err := b.busy.Acquire(ctx); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	defer b.busy.Release()
	b.log.reset()
	c := h.Scope.Begin(op)
	defer c.End()
	return fn(c, h)
}

// Close ends the builder. Its plans stay valid, and its networks must still be closed.
func (b *Builder) Close() error { return native.HandleOf(b).Close() }

var builderSetAllocator = native.Method1[native.Void, native.Ptr]("VBuilder", "setGpuAllocator")

// SetAllocator attaches an allocator in place of the present one; nil only detaches.
// It waits for a build in progress. A build that is refused memory may do without
// the tactics that need it, and fails only if none is left.
func (b *Builder) SetAllocator(a *trt.Allocator) error {
	return b.do(context.Background(), "set the allocator", func(c *native.Call, h *native.Handle) (err error) {
		switch {
		case a == nil && b.detachAllocator == nil:
		case a == nil:
			err = b.detachAllocator(c)
		case native.HandleOf(a) == nil:
			err = c.Fail(errors.New("the allocator is not from trt.NewAllocator"))
		default:
			attach := native.SharedBy(a)
			b.detachAllocator, err = attach(c, h, builderSetAllocator)
		}
		return err
	})
}
