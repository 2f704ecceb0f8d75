// Package pool serves one model to many goroutines at close to the peak throughput of
// one or more GPUs. It queues requests, joins them into batches, and swaps in a new
// version of the model without dropping any.
//
//	p, err := pool.Open(ctx, "resnet50.onnx", &pool.Options{MaxBatch: 64})
//	...
//	out, err := p.Run(ctx, tensor.Map{"data": tensor.Of(pixels, 1, 3, 224, 224)})
//
// A request has the shapes that a session would take, batch axis included.
package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// ErrOverloaded matches the error for a request that found the queue full. Nothing was run, so it can be sent again.
var ErrOverloaded = errors.New("the pool is overloaded")

// Pool runs requests on a model. It is safe for concurrent use.
type Pool struct {
	current  atomic.Pointer[model]
	counters counters
	load     loadFunc

	changing native.Lock     // held by Swap and Close
	lifetime context.Context // ends when Close is called
	stop     context.CancelFunc
	closing  sync.Once
}

type loadFunc func(ctx context.Context, src source, opts Options, t *counters) (*model, error)

// Open loads an ONNX model or a plan on each GPU and warms it up. opts may be nil.
// GPUs of one model share one build, through the engine cache.
func Open(ctx context.Context, path string, opts *Options) (*Pool, error) {
	return open(ctx, diskFile(path), opts, load)
}

// OpenFS is [Open] for a file of fsys, such as an [embed.FS], as [session.OpenFS] reads it.
func OpenFS(ctx context.Context, fsys fs.FS, name string, opts *Options) (*Pool, error) {
	return open(ctx, fsFile{fsys, name}, opts, load)
}

func open(ctx context.Context, src source, opts *Options, load loadFunc) (*Pool, error) {
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	p := &Pool{load: load, changing: make(native.Lock, 1)}
	m, err := load(ctx, src, o, &p.counters)
	if err != nil {
		return nil, err
	}
	p.current.Store(m)
	p.lifetime, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// Run runs one request and returns its outputs, which are Go memory.
//
// The error matches trt.ErrInput for a request that the model does not take, [ErrOverloaded]
// if the queue is full, and trt.ErrClosed after Close. When ctx ends, Run returns its error
// without waiting for the GPU. Once Run has returned, the pool does not touch the tensors.
func (p *Pool) Run(ctx context.Context, inputs tensor.Map) (tensor.Map, error) {
	outputs := tensor.Map{}
	if err := p.RunInto(ctx, inputs, outputs); err != nil {
		return nil, err
	}
	return outputs, nil
}

// RunInto is Run into outputs, reusing the memory of the tensors that are there
// already, as [tensor.Tensor.Resize] does. After an error their contents are unspecified.
//
// Inputs and outputs may be the Ref of a cuda.Tensor, all on one of the pool's GPUs. The request
// then runs on that GPU, and is joined there with others that have the same tensors on it.
func (p *Pool) RunInto(ctx context.Context, inputs, outputs tensor.Map) error {
	_, err := p.RunTimed(ctx, inputs, outputs)
	return err
}

// count records how a request ended.
func (p *Pool) count(ctx context.Context, err error) {
	switch {
	case err == nil:
		p.counters.succeeded.Add(1)
	case errors.Is(err, ErrOverloaded):
		p.counters.rejected.Add(1)
	case errors.Is(err, ctx.Err()):
		p.counters.canceled.Add(1)
	default:
		p.counters.failed.Add(1)
	}
}

func (p *Pool) run(ctx context.Context, inputs, outputs tensor.Map, t *Timing) error {
	if outputs == nil {
		return fmt.Errorf("%w: RunInto needs a map to put the outputs in, and was given nil", trt.ErrInput)
	}
	return p.send(ctx, func(m *model) error { return m.run(ctx, inputs, outputs, t) })
}

// send gives a request to the present model.
func (p *Pool) send(ctx context.Context, run func(*model) error) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.Err(); err != nil {
			return err
		}
		// A model refuses requests only once it has been replaced, or the pool closed.
		if err := run(p.current.Load()); !errors.Is(err, errRetired) {
			return err
		}
	}
}

// Swap loads and warms up another model while the present one serves, and then sends new
// requests to it. It returns when the old model has answered its requests and is closed.
// If loading fails, the old model goes on serving. A nil opts keeps the present options.
// For a time both models take GPU memory.
func (p *Pool) Swap(ctx context.Context, path string, opts *Options) error {
	return p.swap(ctx, diskFile(path), opts)
}

// SwapFS is [Pool.Swap] for a file of fsys.
func (p *Pool) SwapFS(ctx context.Context, fsys fs.FS, name string, opts *Options) error {
	return p.swap(ctx, fsFile{fsys, name}, opts)
}

func (p *Pool) swap(ctx context.Context, src source, opts *Options) error {
	if err := p.changing.Acquire(ctx); err != nil {
		return err
	}
	defer p.changing.Release()
	if err := p.Err(); err != nil {
		return err
	}
	old := p.current.Load()
	if opts == nil {
		opts = &old.options
	}
	o, err := opts.resolve()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.lifetime, cancel)()
	m, err := p.load(ctx, src, o, &p.counters)
	if err != nil {
		p.counters.recordFatal(err)
		return errors.Join(p.closed(), err)
	}
	p.current.Store(m)
	p.counters.swaps.Add(1)
	if err := old.close(); err != nil {
		return fmt.Errorf("the new model is serving, but closing the old one failed: %w", err)
	}
	return nil
}

// Inputs describes the inputs of the present model.
func (p *Pool) Inputs() []tensor.Info { return cloneInfos(p.current.Load().inputs) }

// Outputs describes the outputs of the present model.
func (p *Pool) Outputs() []tensor.Info { return cloneInfos(p.current.Load().outputs) }

func cloneInfos(tensors []ioTensor) []tensor.Info {
	infos := make([]tensor.Info, len(tensors))
	for i, p := range tensors {
		infos[i] = p.Info
		infos[i].Shape = slices.Clone(p.Shape)
	}
	return infos
}

// Stats returns the counts so far.
func (p *Pool) Stats() Stats {
	s := p.counters.snapshot()
	p.current.Load().describe(&s)
	return s
}

// Err returns nil while the pool can serve. After a fatal CUDA error, which only a restart of
// the process cures, it returns an error that matches cuda.ErrFatal, and so does every request.
// After Close it returns one that matches trt.ErrClosed.
func (p *Pool) Err() error {
	if err := p.closed(); err != nil {
		return err
	}
	return p.counters.err()
}

func (p *Pool) closed() error {
	if p.lifetime.Err() != nil {
		return fmt.Errorf("pool: %w", trt.ErrClosed)
	}
	return nil
}

// Close refuses new requests, stops a Swap that is loading, answers the requests
// that it has accepted, and frees the model. It may be called more than once.
func (p *Pool) Close() (err error) {
	p.closing.Do(func() {
		p.stop()
		p.changing <- struct{}{}
		defer p.changing.Release()
		err = p.current.Load().close()
	})
	return err
}
