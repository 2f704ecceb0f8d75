package pool

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// A session's call has host memory of a fixed size, which suits neither device tensors nor strings. A batch with
// either is staged: joined in tensors of the instance's own, and given to Session.RunInto. Those tensors keep their
// addresses, and the session never holds a caller's, so a caller who leaves need not wait for the run.

// deviceInput is a *cuda.Tensor, or a type that embeds one to give it another shape of the same size.
type deviceInput interface {
	tensor.DeviceData
	Device() cuda.Device
	Read(s *cuda.Stream, queue func(*cuda.Memory) error) error
	Download() (tensor.Tensor, error)
}

// placement says which tensors of a request are on a GPU. It stays when the caller leaves.
type placement struct {
	device  cuda.Device
	inputs  []bool
	outputs []bool
}

// staging is an instance's memory for staged batches. It is made when first needed.
type staging struct {
	in, out                     tensor.Map
	hostInputs                  [][]byte
	deviceInputs, deviceOutputs []*cuda.Tensor
	stream                      *cuda.Stream
}

func isString(t ioTensor) bool { return t.DataType == tensor.TypeString }

func (l *layout) hasStrings() bool {
	return slices.ContainsFunc(l.inputs, isString) || slices.ContainsFunc(l.outputs, isString)
}

// validate is [tensor.Tensor.Validate] for a tensor that may be on a GPU.
func validate(t tensor.Tensor) error {
	if t.Device() == nil {
		return t.Validate()
	}
	if _, ok := t.Device().(deviceInput); !ok || t.Shape() == nil {
		return errors.New("the device tensor is nil, or not one of package cuda")
	}
	return nil
}

// place checks the device tensors of a request, if it has any, and sets its placement.
func (m *model) place(r *request) error {
	onDevice := func(t tensor.Tensor) bool { return t.Device() != nil }
	if r.deviceInputs == nil && !slices.ContainsFunc(r.outputs, onDevice) {
		return nil
	}
	if len(m.lengths) > 0 {
		return invalid("a pool with Buckets takes no device tensors")
	}
	p := &placement{inputs: make([]bool, len(m.inputs)), outputs: make([]bool, len(m.outputs))}
	var devices []cuda.Device
	for i, t := range r.deviceInputs {
		if t != nil {
			p.inputs[i], devices = true, append(devices, t.Device())
		}
	}
	for i, out := range r.outputs {
		if !onDevice(out) {
			continue
		}
		t, ok := out.Device().(*cuda.Tensor)
		if !ok || t == nil || slices.ContainsFunc(r.outputs[:i], func(other tensor.Tensor) bool { return other.Device() == out.Device() }) {
			return invalid("output %q needs a device tensor of its own, from package cuda", m.outputs[i].Name)
		}
		p.outputs[i], devices = true, append(devices, t.Device())
	}
	p.device, r.placement = devices[0], p
	if slices.Min(devices) != slices.Max(devices) || !slices.Contains(m.options.Devices, p.device) {
		return invalid("the device tensors are on the GPUs %v, and must all be on one of the pool's, %v", slices.Compact(devices), m.options.Devices)
	}
	return nil
}

// appendKey appends what keeps requests of other placements out of a batch. p may be nil.
func (p *placement) appendKey(key []byte) []byte {
	if p == nil {
		return key
	}
	key = binary.AppendVarint(append(key, 1), int64(p.device))
	key, _ = binary.Append(key, binary.LittleEndian, p.inputs) // Slices of bools always encode.
	key, _ = binary.Append(key, binary.LittleEndian, p.outputs)
	return key
}

// runStaged runs a batch with x.shapes, and waits for its results.
func (x *instance) runStaged(ctx context.Context, b batch) (err error) {
	m, s, p := x.model, &x.staging, b[0].placement
	if s.in == nil {
		s.in, s.out, s.hostInputs = tensor.Map{}, tensor.Map{}, make([][]byte, len(m.inputs))
		s.deviceInputs, s.deviceOutputs = make([]*cuda.Tensor, len(m.inputs)), make([]*cuda.Tensor, len(m.outputs))
	}
	if p != nil && s.stream == nil {
		s.stream, err = x.device.NewStream()
		if err != nil {
			return err
		}
	}
	for i, in := range m.inputs {
		if p == nil || !p.inputs[i] {
			s.in[in.Name] = x.gatherOnHost(b, i)
			continue
		}
		t, err := x.ownTensor(&s.deviceInputs[i])
		if err == nil {
			err = x.gatherOnDevice(t, b, i)
		}
		if err != nil {
			return err
		}
		s.in[in.Name] = t.Ref()
	}
	for i, out := range m.outputs {
		if p != nil && p.outputs[i] {
			t, err := x.ownTensor(&s.deviceOutputs[i])
			if err != nil {
				return err
			}
			s.out[out.Name] = t.Ref()
		} else if s.out[out.Name].Device() != nil {
			delete(s.out, out.Name)
		}
	}
	x.gathered = time.Now()
	if err := x.backend.Run(ctx, s.in, s.out); err != nil {
		return err
	}
	for i, out := range m.outputs {
		t := s.out[out.Name]
		x.outputs[i] = output{t.Bytes(), t.Shape()}
		if t.Device() != nil { // The run may only be queued. To read its result makes the stream follow it.
			err = errors.Join(err, s.deviceOutputs[i].Read(s.stream, func(*cuda.Memory) error { return nil }))
		}
	}
	if p != nil {
		err = errors.Join(err, s.stream.Synchronize())
	}
	return err
}

// finishedCall stands for the call of a staged run, which holds no lane once it has returned.
type finishedCall struct{ call }

func (finishedCall) Release() {}

// ownTensor returns the instance's tensor in *t, which it makes if need be.
func (x *instance) ownTensor(t **cuda.Tensor) (_ *cuda.Tensor, err error) {
	if *t == nil {
		*t, err = x.device.NewTensor(tensor.TypeUint8, 0)
	}
	return *t, err
}

// gatherOnHost joins input i of the requests. As in gather, a request without data has zeros, and filler repeats the first row.
func (x *instance) gatherOnHost(b batch, i int) tensor.Tensor {
	in, data := &x.model.inputs[i], x.staging.hostInputs[i][:0]
	for _, r := range b {
		r.mu.Lock()
		if r.inputs != nil {
			data = append(data, r.inputs[i]...)
		} else {
			sized := in.DataType
			if sized == tensor.TypeString {
				sized = tensor.TypeUint32 // An empty string is only its length.
			}
			data = append(data, tensor.Zeros(sized, r.shapes[i]...).Bytes()...)
		}
		r.mu.Unlock()
	}
	if rows := x.starts[len(b)]; rows < x.size {
		first, _ := cutRows(in.DataType, data, x.shapes[in.Name], 1, rows)
		for range x.size - rows {
			data = append(data, first...)
		}
	}
	x.staging.hostInputs[i] = data
	return tensor.FromBytes(in.DataType, data, x.shapes[in.Name]...)
}

// cutRows cuts the first n rows from data that has this many in all. Of shape, only the axes after the first count.
func cutRows(dt tensor.DataType, data []byte, shape tensor.Shape, n, rows int) (front, rest []byte) {
	if n == rows {
		return data, nil
	}
	size := len(data) / rows * n
	if dt == tensor.TypeString {
		remaining := shape[1:].Len() * int64(n)
		for end := range tensor.EachString(data) {
			size, remaining = end, remaining-1
			if remaining == 0 {
				break
			}
		}
	}
	return data[:size], data[size:]
}

// gatherOnDevice queues the joining of input i of the requests in t.
func (x *instance) gatherOnDevice(t *cuda.Tensor, b batch, i int) error {
	in, stream := &x.model.inputs[i], x.staging.stream
	size, err := tensor.ByteSize(in.DataType, x.shapes[in.Name])
	err = errors.Join(err, t.Resize(in.DataType, x.shapes[in.Name]...))
	if err != nil || size == 0 {
		return err
	}
	return t.Write(stream, func(all *cuda.Memory) error {
		row := size / int64(x.size)
		for n, r := range b {
			err := withRows(all, row, x.starts[n], x.starts[n+1], func(dst *cuda.Memory) error {
				r.mu.Lock()
				defer r.mu.Unlock()
				if r.left {
					return stream.Fill(dst, 0)
				}
				return r.deviceInputs[i].Read(stream, func(src *cuda.Memory) error { return stream.Copy(dst, src, dst.Len()) })
			})
			if err != nil {
				return describeCopy(in.Name, err)
			}
		}
		// Filler repeats the rows before it, which takes fewer copies than one row would.
		for rows := x.starts[len(b)]; rows < x.size; rows *= 2 {
			if err := withRows(all, row, rows, min(2*rows, x.size), func(dst *cuda.Memory) error { return stream.Copy(dst, all, dst.Len()) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// withRows calls use with some of the rows of a block, which have row bytes each.
func withRows(all *cuda.Memory, row int64, from, to int, use func(*cuda.Memory) error) error {
	part, err := all.Slice(int64(from)*row, int64(to-from)*row)
	if err != nil {
		return err
	}
	return errors.Join(use(part), part.Close())
}

// describeCopy is [program.CopyError], but does not match trt.ErrClosed, which would say that the pool is closed.
func describeCopy(name string, err error) error {
	if errors.Is(err, trt.ErrClosed) {
		err = errors.New(err.Error())
	}
	return program.CopyError(name, err)
}

// scatterStaged gives each request its results, and wakes its caller. Copies on the GPU are only queued, since a tensor's next use waits for them.
func (x *instance) scatterStaged(b batch) {
	for n, r := range b {
		var failure error
		r.mu.Lock()
		for i := range x.outputs {
			out, name := &x.outputs[i], x.model.outputs[i].Name
			dt, shape := x.staging.out[name].DataType(), slices.Clone(out.shape)
			if x.joined {
				shape[0] = int64(r.rows)
			}
			var data []byte
			data, out.data = cutRows(dt, out.data, shape, x.starts[n+1]-x.starts[n], x.size-x.starts[n])
			switch {
			case r.left:
			case r.outputs[i].Device() != nil:
				failure = errors.Join(failure, describeCopy(name, x.scatterOnDevice(r.outputs[i].Device().(*cuda.Tensor), shape, i, n)))
			case dt == tensor.TypeString:
				r.outputs[i] = tensor.FromBytes(dt, slices.Clone(data), shape...)
			default:
				r.outputs[i] = r.outputs[i].Resize(dt, shape)
				copy(r.outputs[i].Bytes(), data)
			}
		}
		r.mu.Unlock()
		x.model.counters.recordFatal(failure)
		r.done <- failure
	}
}

// scatterOnDevice queues the copy of output i of request n to t.
func (x *instance) scatterOnDevice(t *cuda.Tensor, shape tensor.Shape, i, n int) error {
	result, stream := x.staging.deviceOutputs[i], x.staging.stream
	size, err := tensor.ByteSize(result.DataType(), result.Shape())
	err = errors.Join(err, t.Resize(result.DataType(), shape...))
	if err != nil || size == 0 {
		return err
	}
	return result.Read(stream, func(all *cuda.Memory) error {
		return withRows(all, size/int64(x.size), x.starts[n], x.starts[n+1], func(src *cuda.Memory) error {
			return t.Write(stream, func(dst *cuda.Memory) error { return stream.Copy(dst, src, src.Len()) })
		})
	})
}

func (s *staging) close() error {
	err := s.stream.Close()
	for _, t := range slices.Concat(s.deviceInputs, s.deviceOutputs) {
		err = errors.Join(err, t.Close())
	}
	return err
}
