package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// ensembleRun is one request on its way through an ensemble.
type ensembleRun struct {
	*ensemble
	reserve func(bytes int64) error
	wanted  []tensor.Info           // the outputs that were asked for
	done    map[*step]chan struct{} // has only the steps that those need
	device  cuda.Device
	// gpuSteps are the steps whose models run on the device.
	gpuSteps map[*step]bool

	mu       sync.Mutex // guards the rest
	values   map[string]value
	outputs  tensor.Map // the caller's
	borrowed []*spareTensor
	timing   pool.Timing
}

// value is a tensor of an ensemble.
type value struct {
	tensor.Tensor
	batched bool // the model that gave it has a batch axis
}

// fitted returns the tensor for where want is declared. One that does not fit is left for its taker to refuse.
func (v value) fitted(want tensor.Info, batched bool) tensor.Tensor {
	shape, _ := fitShape(v.Shape(), v.batched, want.Shape, batched)
	return withShape(v.Tensor, shape)
}

// run runs the steps that the request's outputs need, each as soon as its inputs are there. An outer ensemble
// may give inputs on a GPU, and offer device tensors in outputs. As in Triton, the timing is the sum over the steps.
func (e *ensemble) run(ctx context.Context, request *wire.Request, inputs, outputs tensor.Map) (pool.Timing, error) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.closed {
		return pool.Timing{}, fmt.Errorf("the ensemble: %w", trt.ErrClosed)
	}
	r := &ensembleRun{
		ensemble: e, reserve: request.Reserve, outputs: outputs, timing: pool.Timing{First: true},
		done: map[*step]chan struct{}{}, gpuSteps: map[*step]bool{}, values: map[string]value{},
	}
	if err := r.takeInputs(inputs); err != nil {
		return pool.Timing{}, err
	}
	for _, out := range e.modelOutputs {
		if len(request.Outputs) == 0 || slices.ContainsFunc(request.Outputs, func(o wire.Output) bool { return o.Name == out.Name }) {
			r.wanted = append(r.wanted, out)
			r.need(out.Name)
		} else {
			delete(outputs, out.Name)
		}
	}
	r.chooseDevice(inputs, outputs)
	defer func() { e.spare.put(r.borrowed) }()
	if err := r.runSteps(ctx); err != nil {
		return pool.Timing{}, err
	}
	return r.timing, r.giveOutputs()
}

func (r *ensembleRun) takeInputs(inputs tensor.Map) error {
	for name := range inputs {
		if indexOf(r.spec.inputs, name) < 0 {
			return refuse(invalid, "the model has no input %q: it takes %s", name, names(r.spec.inputs))
		}
	}
	for _, in := range r.spec.inputs {
		t, ok := inputs[in.Name]
		switch {
		case !ok:
			return refuse(invalid, "input %q is missing: the model takes %s", in.Name, names(r.spec.inputs))
		case t.DataType() != in.DataType:
			return refuse(invalid, "%q takes %s, and was given %s", in.Name, in.DataType, t.DataType())
		case r.spec.maxBatchSize > 0 && int(t.Shape()[0]) != r.spec.rows(inputs):
			return refuse(invalid, "input %q has %d rows, and another has %d", in.Name, t.Shape()[0], r.spec.rows(inputs))
		}
		r.values[in.Name] = value{t, r.spec.maxBatchSize > 0}
	}
	return nil
}

// need adds the steps that a tensor depends on.
func (r *ensembleRun) need(name string) {
	if st := r.writers[name]; st != nil && r.done[st] == nil {
		r.done[st] = make(chan struct{})
		for _, in := range st.inputs {
			r.need(in)
		}
	}
}

// gpus returns the GPUs on which a version takes and gives tensors. For an ensemble they are those that most of its steps have.
func (v *version) gpus() []cuda.Device {
	if v.ensemble != nil {
		return mostShared(v.ensemble.gpusByStep())
	}
	if !v.onGPU {
		return nil
	}
	return v.devices
}

func (e *ensemble) gpusByStep() map[*step][]cuda.Device {
	gpus := map[*step][]cuda.Device{}
	for _, st := range e.steps {
		if v, err := e.member(st); err == nil { // The step itself reports one that has gone.
			gpus[st] = v.gpus()
		}
	}
	return gpus
}

func mostShared(gpus map[*step][]cuda.Device) (best []cuda.Device) {
	counts, most := map[cuda.Device]int{}, 0
	for _, devices := range gpus {
		for _, d := range devices {
			counts[d]++
			most = max(most, counts[d])
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(d cuda.Device) bool { return counts[d] < most })
}

// chooseDevice picks the GPU for the request's tensors: the one that an outer ensemble has chosen, or else the next in turn.
func (r *ensembleRun) chooseDevice(given ...tensor.Map) {
	gpus := r.gpusByStep()
	if best := mostShared(gpus); len(best) > 0 {
		r.device = best[r.requests.Add(1)%uint64(len(best))]
	}
	for _, tensors := range given {
		for _, t := range tensors {
			if d := deviceTensor(t); d != nil {
				r.device = d.Device()
			}
		}
	}
	for st := range r.done {
		r.gpuSteps[st] = slices.Contains(gpus[st], r.device)
	}
}

// runSteps returns once no step is running. The first failure cancels the others.
func (r *ensembleRun) runSteps(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running sync.WaitGroup
	for st, done := range r.done {
		running.Go(func() {
			defer close(done)
			for _, name := range st.inputs {
				if writer := r.writers[name]; writer != nil {
					<-r.done[writer]
				}
			}
			if ctx.Err() != nil {
				return
			}
			if err := r.runStep(ctx, st); err != nil {
				cancel(fmt.Errorf("%s: %w", st, err))
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

// runStep is a request to the member like any other: it waits in the member's queue, and counts in its statistics.
func (r *ensembleRun) runStep(ctx context.Context, st *step) error {
	for began := time.Now(); ; {
		v, err := r.member(st)
		if err != nil {
			return err
		}
		request, outputs, err := r.prepareStep(st, v)
		if err != nil {
			return err
		}
		timing, err := v.serve(ctx, began, request, outputs)
		if errors.Is(err, errReplaced) {
			continue
		}
		r.server.record(st.model, began, err)
		if err != nil {
			return err
		}
		return r.finishStep(st, v, outputs, timing)
	}
}

// prepareStep returns the member's request, and the tensors that its results are to go in.
func (r *ensembleRun) prepareStep(st *step, v *version) (*wire.Request, tensor.Map, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request, outputs := &wire.Request{Model: st.model, Version: st.number, Inputs: tensor.Map{}, Reserve: r.reserve}, tensor.Map{}
	for _, in := range v.inputs {
		if name, ok := st.inputs[in.Name]; ok {
			request.Inputs[in.Name] = r.values[name].fitted(in, v.maxBatchSize > 0)
		}
	}
	for key, name := range st.outputs {
		isWanted, isRead, isReadOnGPU := indexOf(r.wanted, name) >= 0, false, false
		for reader := range r.done {
			if reader.reads(name) {
				isRead, isReadOnGPU = true, isReadOnGPU || r.gpuSteps[reader]
			}
		}
		if !isWanted && !isRead {
			continue
		}
		request.Outputs = append(request.Outputs, wire.Output{Name: key})
		switch i := indexOf(v.outputs, key); {
		case i < 0 || v.outputs[i].DataType == tensor.TypeString:
		case r.gpuSteps[st] && isReadOnGPU && r.outputs[name].Device() == nil:
			t, err := r.spare.get(r.device, name)
			if err != nil {
				return nil, nil, err
			}
			r.borrowed, outputs[key] = append(r.borrowed, t), t.Ref()
		case isWanted:
			outputs[key] = r.outputs[name]
		}
	}
	return request, outputs, nil
}

func (r *ensembleRun) finishStep(st *step, v *version, outputs tensor.Map, t pool.Timing) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timing.Input, r.timing.Compute, r.timing.Output = r.timing.Input+t.Input, r.timing.Compute+t.Compute, r.timing.Output+t.Output
	var size int64
	for key, name := range st.outputs {
		r.values[name] = value{outputs[key], v.maxBatchSize > 0}
		if indexOf(r.wanted, name) < 0 { // The caller reserves for its outputs.
			size += int64(len(outputs[key].Bytes()))
		}
	}
	return r.reserve(size)
}

func (r *ensembleRun) giveOutputs() (err error) {
	for _, out := range r.wanted {
		t := r.values[out.Name].fitted(out, r.spec.maxBatchSize > 0)
		if t.DataType() != out.DataType || !agree(t.Shape(), out.Shape) {
			return fmt.Errorf("%s, gave %s for the output %q, and config.pbtxt says %s%v", r.writers[out.Name], t, out.Name, out.DataType, out.Shape)
		}
		if t.Device() != nil && r.outputs[out.Name].Device() == nil {
			t, err = download(t, r.outputs[out.Name])
			if err != nil {
				return err
			}
		}
		r.outputs[out.Name] = t
	}
	return nil
}
