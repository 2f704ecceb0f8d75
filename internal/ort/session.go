package ort

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Session is a model loaded into ONNX Runtime. It is safe for concurrent use.
type Session struct {
	library *library
	inputs  []string
	outputs []string
	gpu     *provider // nil on the CPU
	// branches says that the model has an If, Loop or Scan, which the CPU steers.
	branches bool

	mu     sync.RWMutex // held for reading by each run
	handle uintptr      // zero once closed
}

var errClosed = fmt.Errorf("ONNX Runtime session: %w", native.ErrClosed)

// Options say where a session runs. The zero value is the CPU.
type Options struct {
	// Stream, if not nil, puts the session on the CUDA provider, with all its work on that stream. It must outlive the session.
	Stream *cuda.Stream
	// NoTF32 stops the CUDA provider from rounding FP32 products to TF32.
	NoTF32 bool
	// Threads is the number of threads for a node on the CPU. Zero means a pool of GOMAXPROCS threads that all sessions share.
	Threads int
}

// NewSession loads a model for the CPU.
func NewSession(ctx context.Context, model *onnx.Model) (*Session, error) {
	return Options{}.NewSession(ctx, model)
}

// NewSession loads a model. It reads the external data from the model's Dir, and
// does not depend on those files afterwards.
func (o Options) NewSession(ctx context.Context, model *onnx.Model) (*Session, error) {
	open := load
	if o.Stream != nil {
		open = loadForGPU
	}
	l, err := open()
	if err != nil {
		return nil, err
	}
	guarded := model.Clone()
	if err := l.guard(ctx, guarded, o.Stream != nil); err != nil {
		return nil, err
	}
	handle, err := l.createSession(ctx, guarded, optimizeAll, o)
	if err != nil {
		return nil, err
	}
	s := &Session{library: l, handle: handle}
	for _, in := range model.GetGraph().GetInput() {
		s.inputs = append(s.inputs, in.GetName())
	}
	for _, out := range model.GetGraph().GetOutput() {
		if !slices.Contains(s.outputs, out.GetName()) {
			s.outputs = append(s.outputs, out.GetName())
		}
	}
	if o.Stream != nil {
		s.branches = len(slices.Collect(guarded.Graph.AllGraphs())) > 1
		s.gpu, err = l.newProvider(handle, o.Stream)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// createSession returns an OrtSession. It changes model.
func (l *library) createSession(ctx context.Context, model *onnx.Model, optimization uintptr, o Options) (uintptr, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	weights, err := readExternal(model)
	if err != nil {
		return 0, err
	}
	defer freeWeights(weights)
	data, err := model.Marshal()
	if err != nil {
		return 0, err
	}
	create := func(sharedThreads bool) (uintptr, error) {
		c := l.begin("load the model")
		defer c.end()
		options := c.own(releaseSessionOptions, c.get(createSessionOptions))
		c.do(setSessionLogSeverityLevel, options, logFatal)
		c.do(setSessionGraphOptimizationLevel, options, optimization)
		if sharedThreads {
			c.do(disablePerSessionThreads, options)
		} else {
			c.do(setIntraOpNumThreads, options, uintptr(cmp.Or(o.Threads, l.threads)))
			// The threads of one partition would otherwise spin while the next one runs.
			c.do(addSessionConfigEntry, options, c.text("session.force_spinning_stop"), c.text("1"))
		}
		// Without this, sums of INT8 products saturate at 16 bits on an x86 CPU that lacks VNNI.
		c.do(addSessionConfigEntry, options, c.text("session.x64quantprecision"), c.text("1"))
		c.addWeights(options, weights)
		if o.Stream != nil {
			c.addProvider(options, o)
			defer native.PauseCaptures()() // A new provider waits for the whole GPU.
		}
		handle := c.get(createSessionFromArray, l.env, pin(c, data), uintptr(len(data)), options)
		return handle, c.err
	}
	handle, err := create(o.Threads == 0 || o.Threads == l.threads)
	if err != nil && strings.Contains(err.Error(), "CreateEnvWithGlobalThreadPools") {
		// The process has one environment, and other code made it without a pool.
		handle, err = create(false)
	}
	return handle, err
}

// Run computes all of the model's outputs, in Go memory. Entries of inputs that
// the model does not declare are ignored, so one map can serve a chain of
// models. Cancelling ctx stops the run at the next node, with ctx's error.
func (s *Session) Run(ctx context.Context, inputs tensor.Map) (tensor.Map, error) {
	return s.RunInto(ctx, inputs, nil)
}

// RunInto is Run. On the CUDA provider, inputs may be device tensors, and an output that the GPU computes goes to the
// tensor of its name in into, if there is one. If every tensor is on the GPU, and every node, it mostly returns once the work is queued.
func (s *Session) RunInto(ctx context.Context, inputs, into tensor.Map) (tensor.Map, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.handle == 0 {
		return nil, errClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s.gpu != nil {
		return s.runOnGPU(ctx, inputs, into)
	}
	c := s.library.begin("run the model")
	defer c.end()

	var inNames, inValues []uintptr
	for _, name := range s.inputs {
		t, ok := inputs[name]
		if !ok {
			continue // it may have a default; if not, ONNX Runtime names it
		}
		if err := t.Validate(); err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		inNames, inValues = append(inNames, c.text(name)), append(inValues, c.newValue(t))
	}
	outNames, outValues := make([]uintptr, len(s.outputs)), make([]uintptr, len(s.outputs))
	for i, name := range s.outputs {
		outNames[i] = c.text(name)
	}
	c.do(run, s.handle, c.cancellableOptions(ctx), pin(c, inNames), pin(c, inValues), uintptr(len(inValues)),
		pin(c, outNames), uintptr(len(outNames)), pin(c, outValues))
	for _, value := range outValues {
		c.own(releaseValue, value)
	}
	if c.err != nil {
		return nil, cmp.Or(ctx.Err(), c.err)
	}

	outputs := make(tensor.Map, len(s.outputs))
	for i, name := range s.outputs {
		t, err := c.copyOut(outValues[i])
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", name, err)
		}
		outputs[name] = t
	}
	return outputs, nil
}

// cancellableOptions returns run options that terminate the run when ctx ends.
func (c *calls) cancellableOptions(ctx context.Context) uintptr {
	if ctx.Done() == nil {
		return 0
	}
	options := c.own(releaseRunOptions, c.get(createRunOptions))
	if options == 0 {
		return 0
	}
	terminated := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(terminated)
		c.begin("cancel the run").do(runOptionsSetTerminate, options) // only sets a flag
	})
	c.releases = append(c.releases, func() {
		if !stop() {
			<-terminated // the options must outlive that call
		}
	})
	return options
}

// copyOut copies an output into Go memory. The OrtValue may share the memory of an input or a weight.
func (c *calls) copyOut(value uintptr) (tensor.Tensor, error) {
	if value == 0 || c.get(isTensor, value) == 0 {
		return tensor.Tensor{}, cmp.Or(c.err, errors.New("it is a sequence, a map or an absent optional, and only tensors can be returned"))
	}
	dataType, shape := c.typeAndShape(c.own(releaseTensorTypeAndShapeInfo, c.get(getTensorTypeAndShape, value)))
	if c.err != nil {
		return tensor.Tensor{}, c.err
	}
	if dataType == tensor.TypeString {
		return c.copyStrings(value, shape)
	}
	if dataType.Bits() == 0 {
		return tensor.Tensor{}, fmt.Errorf("it has type %s, which a tensor.Tensor cannot hold", dataType)
	}
	t := tensor.Zeros(dataType, shape...)
	if err := t.Validate(); err != nil || len(t.Bytes()) == 0 {
		return t, err
	}
	data := c.get(getTensorMutableData, value)
	if c.err == nil {
		copy(t.Bytes(), native.Bytes(data, len(t.Bytes())))
	}
	return t, c.err
}

// typeAndShape reads an OrtTensorTypeAndShapeInfo.
func (c *calls) typeAndShape(info uintptr) (tensor.DataType, tensor.Shape) {
	dataType := fromCType(c.get(getTensorElementType, info))
	shape := make(tensor.Shape, c.get(getDimensionsCount, info))
	c.do(getDimensions, info, pin(c, shape), uintptr(len(shape)))
	return dataType, shape
}

// Close waits for the runs in flight and frees the session. It can be repeated, and s may be nil.
func (s *Session) Close() (err error) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handle == 0 {
		return nil
	}
	if s.gpu != nil {
		err = s.gpu.release(s.library, s.handle)
	} else {
		s.library.call(releaseSession, s.handle)
	}
	s.handle = 0
	return err
}
