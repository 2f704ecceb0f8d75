package ort

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

const (
	// alignment is that of the provider's own tensors, which its kernels rely on.
	alignment = 256
	// cleanUpEvery is how often a run lets the provider wait for the GPU. Only such a run frees the pinned buffers that kernels have used.
	cleanUpEvery = 32
)

// gpuRun is one run on the CUDA provider.
type gpuRun struct {
	*calls
	*provider
	session *Session
	binding uintptr
	// wait says that the run must not return while its work is queued, since that uses the host's memory.
	wait bool
}

// deviceInput is a device tensor, and the inputs that it is given for.
type deviceInput struct {
	*cuda.Tensor
	names []string
}

// runOnGPU is [Session.RunInto] on the CUDA provider.
func (s *Session) runOnGPU(ctx context.Context, inputs, into tensor.Map) (outputs tensor.Map, err error) {
	if err := s.gpu.lock.Acquire(ctx); err != nil {
		return nil, err
	}
	defer s.gpu.lock.Release()
	r := gpuRun{calls: s.library.begin("run the model"), provider: s.gpu, session: s, wait: len(s.gpu.cpuNodes) > 0 || s.branches}
	defer r.end()
	r.useCleanThread(r.stream)
	outputs, err = r.run(ctx, inputs, into)
	r.queued = !r.wait && err == nil
	if !r.queued {
		err = cmp.Or(err, r.stream.Synchronize())
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return outputs, nil
}

func (r *gpuRun) run(ctx context.Context, inputs, into tensor.Map) (tensor.Map, error) {
	s := r.session
	r.binding = r.own(releaseIoBinding, r.get(createIoBinding, s.handle))
	onDevice, err := r.bindHostInputs(inputs)
	if err != nil {
		return nil, err
	}
	for _, name := range s.outputs {
		memory := r.cpuMemory
		if r.onGPU[name] {
			memory = r.memory
		}
		r.do(bindOutputToDevice, r.binding, r.text(name), memory)
	}
	if err := r.queue(ctx, onDevice); err != nil {
		return nil, err
	}
	values := r.boundOutputs()
	outputs := make(tensor.Map, len(values))
	for i, value := range values {
		name := s.outputs[i]
		outputs[name], err = r.takeOutput(name, value, into[name])
		if err != nil {
			return nil, err
		}
	}
	return outputs, r.err
}

// bindHostInputs binds the inputs that are in Go memory, or that the CPU reads, and returns the others in the order in which to lock them.
func (r *gpuRun) bindHostInputs(inputs tensor.Map) (onDevice []deviceInput, err error) {
	for _, name := range r.session.inputs {
		t, ok := inputs[name]
		d := program.DeviceTensor(t)
		switch {
		case !ok:
			continue
		case d != nil && r.onGPU[name]:
			if i := slices.IndexFunc(onDevice, func(in deviceInput) bool { return in.Tensor == d }); i >= 0 {
				onDevice[i].names = append(onDevice[i].names, name)
			} else {
				onDevice = append(onDevice, deviceInput{d, []string{name}})
			}
			continue
		case d != nil:
			// ONNX Runtime's own copy would not wait for the work that writes the tensor.
			t, err = d.Download()
			if err != nil {
				return nil, program.CopyError(name, err)
			}
		}
		if err := t.Validate(); err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		// Binding uploads at once, off the stream, into memory that the provider takes to be free when a run has returned.
		if r.queued {
			r.queued = false
			if err := r.stream.Synchronize(); err != nil {
				return nil, err
			}
		}
		r.do(bindInput, r.binding, r.text(name), r.newValue(t))
		r.wait = true
	}
	serial := func(in deviceInput) uint64 { return native.SharedBy[*native.DeviceTensor](in.Tensor).Serial }
	slices.SortFunc(onDevice, func(a, b deviceInput) int { return cmp.Compare(serial(a), serial(b)) })
	return onDevice, nil
}

// queue binds the device tensors, and queues the model's work while it holds them all for reading.
func (r *gpuRun) queue(ctx context.Context, onDevice []deviceInput) (err error) {
	if len(onDevice) == 0 {
		options := r.cancellableOptions(ctx)
		if options == 0 {
			options = r.own(releaseRunOptions, r.get(createRunOptions))
		}
		r.runs++
		if r.runs%cleanUpEvery != 0 {
			r.do(addRunConfigEntry, options, r.text("disable_synchronize_execution_providers"), r.text("1"))
		}
		native.HandleOf(r.stream).WithoutLaunches(func() {
			threadTables.RLock()
			defer threadTables.RUnlock()
			r.do(runWithBinding, r.session.handle, options, r.binding)
		})
		return r.err
	}
	in := onDevice[0]
	failure := in.Read(r.stream, func(m *cuda.Memory) error {
		value := r.deviceValue(in.Tensor, m)
		for _, name := range in.names {
			r.do(bindInput, r.binding, r.text(name), value)
		}
		err = r.queue(ctx, onDevice[1:])
		return nil
	})
	return cmp.Or(err, program.CopyError(in.names[0], failure))
}

// deviceValue returns an OrtValue of a tensor's memory or, if that is not aligned, of a copy on the GPU.
func (r *gpuRun) deviceValue(t *cuda.Tensor, m *cuda.Memory) uintptr {
	shape, dataType := slices.Clone(t.Shape()), toCType(t.DataType())
	size := native.SharedBy[*native.DeviceTensor](t).Size
	if m.Pointer()%alignment == 0 {
		return r.own(releaseValue, r.get(createTensorWithDataAsOrtValue, r.memory, m.Pointer(), uintptr(size), pin(r.calls, shape), uintptr(len(shape)), dataType))
	}
	value := r.own(releaseValue, r.get(createTensorAsOrtValue, r.gpuAllocator, pin(r.calls, shape), uintptr(len(shape)), dataType))
	r.copy(r.get(getTensorMutableData, value), m.Pointer(), size)
	return value
}

// copy queues a copy between any two addresses.
func (r *gpuRun) copy(to, from uintptr, size int64) {
	if r.err != nil || size == 0 {
		return
	}
	r.err = native.HandleOf(r.stream).Do("copy a tensor of the fallback", func(c *native.Call) error {
		native.MemcpyAsync.Call(c, to, from, uintptr(size), native.CopyDefault, r.stream.Handle())
		return nil
	})
}

// boundOutputs returns the OrtValue of each output, in the order in which they were bound.
func (r *gpuRun) boundOutputs() (values []uintptr) {
	array := make([]uintptr, 1)
	for i := range r.get(getBoundOutputValues, r.binding, r.allocator, pin(r.calls, array)) {
		values = append(values, r.own(releaseValue, native.Word(array[0], int(i))))
	}
	r.do(allocatorFree, r.allocator, array[0])
	return values
}

// takeOutput copies an output out of ONNX Runtime's memory. That is reused only by later work on the same stream.
func (r *gpuRun) takeOutput(name string, value uintptr, into tensor.Tensor) (tensor.Tensor, error) {
	if r.get(isTensor, value) == 0 || !r.isOnGPU(r.get(getTensorMemoryInfo, value)) {
		if err := r.stream.Synchronize(); err != nil {
			return into, err
		}
		t, err := r.copyOut(value)
		if err != nil {
			return t, fmt.Errorf("output %q: %w", name, err)
		}
		return t, nil
	}
	dataType, shape := r.typeAndShape(r.own(releaseTensorTypeAndShapeInfo, r.get(getTensorTypeAndShape, value)))
	data := r.get(getTensorMutableData, value)
	size, err := tensor.ByteSize(dataType, shape)
	if err := cmp.Or(r.err, err); err != nil {
		return into, fmt.Errorf("output %q: %w", name, err)
	}
	d := program.DeviceTensor(into)
	if d == nil {
		into = into.Resize(dataType, shape)
		r.copy(pin(r.calls, into.Bytes()), data, size)
		r.wait = true
		return into, r.err
	}
	err = d.Resize(dataType, shape...)
	if err == nil {
		err = d.Write(r.stream, func(m *cuda.Memory) error {
			r.copy(m.Pointer(), data, size)
			return r.err
		})
	}
	return into, program.CopyError(name, err)
}
