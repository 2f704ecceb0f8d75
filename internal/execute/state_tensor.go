package execute

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// stateReserveLimit caps the bytes that a state sets aside for a profile's greatest length. Beyond that its memory doubles as it fills.
const stateReserveLimit = 1 << 30

// stateTensor is an input of the program, and the output that feeds it.
type stateTensor struct {
	tensor.Info
	output string

	// axis is the one that grows, or -1.
	axis int
	// In an empty state, each other axis has the size of its source among the caller's inputs, or else that in sizes.
	sources []program.Axis
	sizes   tensor.Shape
	most    tensor.Shape // that the profiles take, or nil

	// now is the value, and next the memory for the one after it. Both are on the GPU, or both in Go memory.
	now, next tensor.Tensor
	// inPlace says that the last run wrote to now.
	inPlace bool
	shape   tensor.Shape // room to work one out in
}

// open puts the tensor on the GPU if a step takes it there.
func (t *stateTensor) open(x *Executor) error {
	onDevice := slices.ContainsFunc(x.steps, func(s *step) bool {
		if s.runsOnProvider() {
			return s.fallback.Load().OnGPU(t.Name)
		}
		if s.onFallback() || !s.Inputs.Has(t.Name) {
			return false
		}
		e := s.engine.Load()
		return e == nil || e.takesDirectly(t.Name)
	})
	for _, buffer := range []*tensor.Tensor{&t.now, &t.next} {
		if onDevice {
			d, err := x.options.Device.NewTensor(t.DataType, 0)
			if err != nil {
				return err
			}
			*buffer = d.Ref()
		}
	}
	return nil
}

// resize sets the shape of one of the buffers, whose contents are then unspecified.
func (t *stateTensor) resize(buffer *tensor.Tensor, shape tensor.Shape) error {
	if d := program.DeviceTensor(*buffer); d != nil {
		return d.Resize(t.DataType, shape...)
	}
	*buffer = buffer.Resize(t.DataType, shape)
	return buffer.Validate()
}

// reserve makes room in a buffer for t.shape at the greatest length, so that no step allocates. It leaves it with t.shape.
func (s *State) reserve(t *stateTensor, buffer *tensor.Tensor) error {
	if t.axis < 0 {
		return t.resize(buffer, t.shape)
	}
	length, most := t.shape[t.axis], s.maxLength
	if t.most != nil && (most == 0 || most > t.most[t.axis]) {
		most = t.most[t.axis] + 1 // The last step that the profile takes adds one.
	}
	t.shape[t.axis] = 1
	position, err := tensor.ByteSize(t.DataType, t.shape)
	if s.maxLength == 0 && position > 0 {
		most = min(most, stateReserveLimit/2/int64(len(s.tensors))/position)
	}
	t.shape[t.axis] = max(most, length)
	if err == nil {
		err = t.resize(buffer, t.shape)
	}
	t.shape[t.axis] = length
	if err != nil {
		return fmt.Errorf("memory for the state's %q: %w", t.Name, err)
	}
	return t.resize(buffer, t.shape)
}

// reserveBoth is reserve for the next value, and for the one after that if the tensor grows. It may lose the present value.
func (s *State) reserveBoth(t *stateTensor) error {
	if err := s.reserve(t, &t.now); err != nil || t.axis < 0 {
		return err
	}
	return s.reserve(t, &t.next)
}

// start makes each tensor zeros of its first shape, for a run on in.
func (s *State) start(in tensor.Map) error {
	for _, t := range s.tensors {
		if t.Shape == nil {
			return fmt.Errorf("%w: the model does not say what shape %q has: give the state its first value with Write", trt.ErrInput, t.Name)
		}
		t.shape = append(t.shape[:0], t.sizes...)
		for axis, source := range t.sources {
			if shape := in[source.Input].Shape(); source.Input != "" && source.Index < len(shape) {
				t.shape[axis] = shape[source.Index]
			}
		}
		if t.axis >= 0 {
			t.shape[t.axis] = 0
		}
		if err := s.checkStart(t); err != nil {
			return err
		}
		if err := s.reserveBoth(t); err != nil {
			return err
		}
		if err := s.zero(t.now); err != nil {
			return err
		}
	}
	return s.synchronize()
}

// checkStart refuses a batch that no profile takes, before memory is set aside for it.
func (s *State) checkStart(t *stateTensor) error {
	for axis := range t.most {
		if t.shape[axis] > t.most[axis] {
			return errOutsideProfiles(fmt.Sprintf("axis %d of %q would be %d, and they take at most %d", axis, t.Name, t.shape[axis], t.most[axis]))
		}
	}
	return nil
}

func (s *State) zero(buffer tensor.Tensor) error {
	d := program.DeviceTensor(buffer)
	if d == nil || d.Shape().Len() == 0 {
		clear(buffer.Bytes())
		return nil
	}
	return s.write(d, func(m *cuda.Memory) error { return s.stream.Fill(m, 0) })
}

// write queues work that changes a device tensor on the state's stream.
func (s *State) write(t *cuda.Tensor, queue func(*cuda.Memory) error) (err error) {
	if s.stream == nil {
		s.stream, err = s.x.options.Device.NewStream()
		if err != nil {
			return err
		}
	}
	return t.Write(s.stream, queue)
}

func (s *State) synchronize() error {
	if s.stream == nil {
		return nil
	}
	return s.stream.Synchronize()
}

// set makes a host tensor the next value.
func (s *State) set(t *stateTensor, value tensor.Tensor) error {
	t.shape = append(t.shape[:0], value.Shape()...)
	if err := s.reserve(t, &t.next); err != nil {
		return err
	}
	if d := program.DeviceTensor(t.next); d != nil {
		return d.Upload(value)
	}
	copy(t.next.Bytes(), value.Bytes())
	return nil
}

// cut makes the first n positions the next value. Each index before the growing axis starts a row, which gets shorter.
func (s *State) cut(t *stateTensor, n int64) error {
	t.shape = append(t.shape[:0], t.now.Shape()...)
	rows := t.shape[:t.axis].Len()
	bits := t.shape[t.axis+1:].Len() * int64(t.DataType.Bits())
	if bits%8 != 0 {
		return fmt.Errorf("cutting %q within a byte: %w", t.Name, errors.ErrUnsupported)
	}
	pitch, width := t.shape[t.axis]*bits/8, n*bits/8
	t.shape[t.axis] = n
	if err := s.reserve(t, &t.next); err != nil {
		return err
	}
	if d := program.DeviceTensor(t.next); d != nil {
		return s.write(d, func(to *cuda.Memory) error {
			return program.DeviceTensor(t.now).Read(s.stream, func(from *cuda.Memory) error {
				return s.stream.CopyRows(to, width, from, pitch, width, rows)
			})
		})
	}
	for row := range rows {
		copy(t.next.Bytes()[row*width:][:width], t.now.Bytes()[row*pitch:])
	}
	return nil
}
