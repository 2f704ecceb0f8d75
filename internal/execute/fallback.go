package execute

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/tensor"
)

// FallbackOptions say how ONNX Runtime runs the steps that are its own.
type FallbackOptions struct {
	// GPU puts them on the CUDA provider, where NoTF32 stops FP32 products from being rounded.
	GPU, NoTF32 bool
	// Threads is the number of threads for work on the CPU, or 0 for the default.
	Threads int
}

// Place says where the fallback runs, for a message.
func (o FallbackOptions) Place() string {
	if o.GPU {
		return "on the GPU"
	}
	return "on the CPU"
}

// prepareFallback tells each step how to open its fallback. The CUDA provider's stream cannot change
// once a step is loaded, so all lanes share one.
func (x *Executor) prepareFallback() (err error) {
	o := &x.options
	if o.ORT.GPU {
		x.providerStream = o.Stream
		if o.Stream == nil {
			x.providerStream, err = o.Device.NewStream()
		}
	}
	for _, s := range x.steps {
		s.fallbackOptions = ort.Options{Stream: x.providerStream, NoTF32: o.ORT.NoTF32, Threads: o.ORT.Threads}
	}
	return err
}

// closeFallback closes the steps' ONNX Runtime sessions, and then their stream.
func (x *Executor) closeFallback() (err error) {
	for _, s := range x.steps {
		err = errors.Join(err, s.fallback.Load().Close(), s.exact.Load().Close())
	}
	if x.providerStream != x.options.Stream {
		err = errors.Join(err, x.providerStream.Close())
	}
	return err
}

func (s *step) openFallback(ctx context.Context) error {
	return s.openSession(ctx, &s.fallback, s.fallbackOptions)
}

// openExact opens the session for runs beyond TensorRT's limits. That is on the CPU, since the CUDA provider has some of those too.
func (s *step) openExact(ctx context.Context) error {
	if s.fallbackOptions.Stream == nil {
		err := s.openFallback(ctx)
		s.exact.Store(s.fallback.Load())
		return err
	}
	return s.openSession(ctx, &s.exact, ort.Options{Threads: s.fallbackOptions.Threads})
}

func (s *step) openSession(ctx context.Context, into *atomic.Pointer[ort.Session], o ort.Options) error {
	if into.Load() != nil {
		return nil
	}
	session, err := o.NewSession(ctx, s.Model)
	if err != nil {
		return fmt.Errorf("the fallback cannot take %s: %w", s.Name, err)
	}
	if !into.CompareAndSwap(nil, session) {
		return session.Close()
	}
	return nil
}

// runsOnProvider reports whether the step's runs are the CUDA provider's.
func (s *step) runsOnProvider() bool {
	return s.onFallback() && s.divided.Load() == nil && s.smallNodes.Load() == nil && s.fallback.Load().HasGPU()
}

// runOnFallback runs a step on ONNX Runtime.
func (c *Call) runOnFallback(ctx context.Context, s *step, in, out tensor.Map) error {
	results, err := c.fallbackResults(ctx, s, in, out)
	if err != nil {
		return err
	}
	s.staysSmall(s.Outputs, results)
	for name, t := range results {
		if _, reuse := out[name]; !reuse {
			out[name] = t
		} else if err := c.store(out, name, t); err != nil {
			return err
		}
	}
	return nil
}

// fallbackResults returns a step's outputs, which may already be in the memory of those of out.
func (c *Call) fallbackResults(ctx context.Context, s *step, in, out tensor.Map) (_ tensor.Map, err error) {
	session, d := s.fallback.Load(), s.divided.Load()
	if c.beyondLimits || s.staysSmall(s.Inputs, in) {
		session, d = s.exact.Load(), nil
	}
	switch {
	case d != nil:
		return s.runDivided(ctx, d, in, out)
	case session.HasGPU():
		return session.RunInto(ctx, in, out)
	}
	in, err = c.hostInputs(s, in, true)
	if err != nil {
		return nil, err
	}
	return session.Run(ctx, in)
}

// runDivided runs the executor that stands in for the step. An output stays on the GPU if out has a device tensor for it.
func (s *step) runDivided(ctx context.Context, d *Executor, in, out tensor.Map) (tensor.Map, error) {
	own, results := tensor.Map{}, tensor.Map{}
	for _, info := range s.Inputs {
		own[info.Name] = in[info.Name]
	}
	for _, info := range d.Outputs {
		if out[info.Name].Device() != nil {
			results[info.Name] = out[info.Name]
		}
	}
	for _, flag := range s.flags { // d reads and hides them itself.
		results[flag.Name] = tensor.Zeros(tensor.TypeFloat32, 1)
	}
	return results, d.Run(ctx, own, results)
}
