package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
)

// ProviderName is what ONNX Runtime calls the provider whose options a session takes.
const ProviderName = "TensorrtExecutionProvider"

// Open makes a session of an ONNX model, an EPContext model or a plan, told apart
// by content. opts may be nil. It builds every engine that is not in the cache,
// except those that have to wait for a run's shapes. ctx bounds Open, and not the session.
//
// Without a GPU the error matches cuda.ErrNoGPU, unless [Options.Fallback] runs the model on the CPU.
func Open(ctx context.Context, path string, opts *Options) (*Session, error) {
	return open(ctx, opts, func() (*compile.Source, error) { return compile.FileSource(path) })
}

// OpenBytes is [Open] for a file's content, which is not needed afterwards. Paths in
// the model, of external weights or of engines, start from [ContextModelOptions.Path].
func OpenBytes(ctx context.Context, data []byte, opts *Options) (*Session, error) {
	return open(ctx, opts, func() (*compile.Source, error) { return compile.BytesSource(data, "") })
}

// OpenFS is [Open] for a file of fsys, such as an [embed.FS]. The files that it refers to are looked for beside it
// there: external weights, a context model's engines, and a stripped engine's model. All are read into memory.
// The model shares its cached engines with the same file on disk.
func OpenFS(ctx context.Context, fsys fs.FS, name string, opts *Options) (*Session, error) {
	return open(ctx, opts, func() (*compile.Source, error) { return compile.FSSource(fsys, name) })
}

// warmUpSize is the size from which reading and hashing a file leave time to start CUDA meanwhile.
const warmUpSize = 4 << 20

func open(ctx context.Context, opts *Options, find func() (*compile.Source, error)) (*Session, error) {
	o, source, err := begin(ctx, opts, find)
	if err != nil {
		return nil, err
	}
	source.HashLater = o.BuildInBackground
	if source.Size() >= warmUpSize && (!o.BuildInBackground || o.FallbackGPU || source.IsPlan()) {
		defer o.warmUp()()
	}
	if err := o.read(source); err != nil {
		return nil, source.WithPath(err)
	}
	if err := o.loadFallback(); err != nil {
		return nil, err
	}
	if o.BuildInBackground && source.Kind == compile.KindONNX {
		s, err := openInBackground(ctx, o, source)
		return s, source.WithPath(err)
	}
	s, err := openOnGPU(ctx, o, source, nil)
	if unavailable, ok := errors.AsType[*compile.UnavailableError](err); ok && source.Kind == compile.KindONNX {
		s, err = openOnFallback(ctx, o, source, unavailable)
	}
	if err != nil {
		return nil, source.WithPath(err)
	}
	s.metadata = source.Metadata()
	return s, nil
}

// openOnGPU loads the engines. handover is nil unless they are to take over from the fallback.
func openOnGPU(ctx context.Context, o *Options, source *compile.Source, handover *execute.Handover) (*Session, error) {
	c, err := compileSource(ctx, o, source, true, o.Fallback)
	if err != nil {
		if !o.Fallback {
			err = program.SuggestFallback(err)
		}
		return nil, err
	}
	x, err := c.load(ctx, o, handover)
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	s := &Session{compiled: c, executor: x, sharedExecutor: native.Share(x)}
	// The builder and the weights are needed only while a run can still call for a build, or for the fallback.
	if x.NeedsWeights() {
		err = c.compiler.HoldWeights()
	} else if err := c.compiler.Close(); err != nil {
		c.log.Warn("closing the builder: %v", err)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// openOnFallback runs the whole model on the fallback, because TensorRT cannot run here.
func openOnFallback(ctx context.Context, o *Options, source *compile.Source, cause error) (*Session, error) {
	switch {
	case !o.Fallback:
		return nil, fmt.Errorf("%w\nTo run the model on the CPU instead, turn the fallback on (Options.Fallback, --fallback)", cause)
	case o.ContextModel.Dump:
		return nil, fmt.Errorf("trt_dump_ep_context_model needs engines: %w", cause)
	}
	reason, _, _ := strings.Cut(cause.Error(), "\n")
	reason = strings.TrimSuffix(reason, ":")
	p, err := compile.OnFallback(source.Model, reason, o.FallbackGPU)
	if err != nil {
		return nil, err
	}
	s, err := openWithoutEngines(ctx, o, source, p)
	if err != nil {
		return nil, fmt.Errorf("%w\nThe fallback failed too: %w", cause, err)
	}
	s.compiled.log.Warn("the whole model runs %s, on ONNX Runtime: %s", o.fallbackOptions().Place(), reason)
	return s, nil
}

// openWithoutEngines loads a program that is wholly the fallback's. The session is valid only if there is no error.
func openWithoutEngines(ctx context.Context, o *Options, source *compile.Source, p *program.Program) (*Session, error) {
	c := newCompiled(o, source)
	c.partitions = describeSteps(p)
	x, err := execute.New(ctx, p, nil, o.executeOptions(c.log))
	return &Session{compiled: c, executor: x, sharedExecutor: native.Share(x)}, err
}

// Available returns nil if TensorRT can run on this machine with the options'
// library, device and plugins, and otherwise says why not. opts may be nil.
func Available(opts *Options) error {
	o, err := opts.resolve()
	if err != nil {
		return err
	}
	_, runtime, err := o.start(trt.Options{}, true)
	if err != nil {
		return fmt.Errorf("TensorRT is not available: %w", err)
	}
	return runtime.Close()
}
