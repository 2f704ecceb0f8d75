package execute

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// State holds the outputs of one run that are inputs of the next. It is safe for concurrent use.
//
// Each tensor has two buffers. A run reads one and writes the other, and they change places only once it has succeeded.
type State struct {
	x         *Executor
	maxLength int64 // or 0

	mu      sync.Mutex
	tensors []*stateTensor
	floats  []floatCheck // reused by floatChecks
	// empty says that the next run starts the tensors afresh, since their shapes can depend on its inputs.
	empty, closed bool
	stream        *cuda.Stream // for zeroing and cutting, from the first time on
	in, out       tensor.Map   // the caller's tensors and the state's, during a run
}

var errStateClosed = fmt.Errorf("the state: %w", trt.ErrClosed)

// NewState returns an empty state. feeds maps outputs to inputs, by names or by patterns with one *.
func (x *Executor) NewState(feeds map[string]string, maxLength int64) (*State, error) {
	x = x.current()
	if !x.lanes.enter() {
		return nil, errClosed
	}
	defer x.lanes.leave()
	if maxLength < 0 {
		return nil, fmt.Errorf("the state's MaxLength is %d: give a length, or 0 for no limit", maxLength)
	}
	tensors, err := x.matchFeeds(feeds)
	if err != nil {
		return nil, err
	}
	s := &State{x: x, maxLength: maxLength, tensors: tensors, empty: true, in: tensor.Map{}, out: tensor.Map{}}
	for _, t := range tensors {
		x.describeAxes(t, tensors)
		if err := t.open(x); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// locked runs one operation on the open state.
func (s *State) locked(fn func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errStateClosed
	}
	return fn()
}

// Run runs the program on in and the state, puts the other outputs in out, and advances the state.
func (s *State) Run(ctx context.Context, in, out tensor.Map) error {
	if out == nil {
		return errNoOutputMap
	}
	return s.locked(func() error {
		s.follow()
		defer clear(s.in)
		defer clear(s.out)
		if err := s.run(ctx, in, out); err != nil {
			return err
		}
		// An axis that was taken for a batch has grown, so it is a length, and should have started at 0.
		for s.learnAxes() && s.empty {
			if err := s.run(ctx, in, out); err != nil {
				return err
			}
		}
		if err := s.checkResults(); err != nil {
			return err
		}
		for _, t := range s.tensors {
			if !t.inPlace {
				t.now, t.next = t.next, t.now
			}
			delete(s.out, t.output)
		}
		s.empty = false
		maps.Copy(out, s.out)
		return nil
	})
}

func (s *State) run(ctx context.Context, in, out tensor.Map) error {
	for _, t := range s.tensors {
		_, isInput := in[t.Name]
		if _, isOutput := out[t.output]; isInput || isOutput {
			return fmt.Errorf("%w: the state holds %q and %q, so leave them out of the run", trt.ErrInput, t.Name, t.output)
		}
	}
	if s.empty {
		if err := s.start(in); err != nil {
			return err
		}
	}
	maps.Copy(s.in, in)
	maps.Copy(s.out, out)
	grows := s.growing() != nil
	for _, t := range s.tensors {
		s.in[t.Name], s.out[t.output] = t.now, t.next
		// A growing tensor can be refused after the run, when an update in place could not be taken back.
		t.inPlace = !grows && s.x.updatesInPlace(t)
		if t.inPlace {
			s.out[t.output] = t.now
		}
	}
	if err := s.x.run(ctx, s.in, s.out, s); err != nil {
		return err
	}
	for _, t := range s.tensors {
		if !t.inPlace {
			t.next = s.out[t.output]
		}
	}
	return nil
}

// updatesInPlace reports whether the program is one engine, which aliases the tensor's output to its input.
func (x *Executor) updatesInPlace(t *stateTensor) bool {
	e := x.steps[0].engine.Load()
	if !x.oneStep || e == nil || t.now.Device() == nil {
		return false
	}
	for i := range e.outputs {
		if e.outputs[i].AliasedInput == t.Name {
			return e.outputs[i].Name == t.output
		}
	}
	return false
}

// learnAxes gives a growing axis to each tensor that had none and has just grown, and reports whether there was one.
func (s *State) learnAxes() (found bool) {
	for _, t := range s.tensors {
		before, after := t.now.Shape(), t.next.Shape()
		for axis := 0; axis < len(before) && len(before) == len(after) && t.axis < 0 && !t.inPlace; axis++ {
			if after[axis] > before[axis] && (t.Shape == nil || t.Shape[axis] < 0) {
				t.axis, found = axis, true
			}
		}
	}
	return found
}

// checkResults refuses new tensors that the next run could not take.
func (s *State) checkResults() error {
	for _, t := range s.tensors {
		if t.inPlace {
			continue
		}
		if err := s.check(t, t.next); err != nil {
			return fmt.Errorf("%w: after this run, %w", trt.ErrInput, err)
		}
	}
	return nil
}

func (s *State) check(t *stateTensor, value tensor.Tensor) error {
	if value.DataType() != t.DataType {
		return fmt.Errorf("%q takes %s, and was given %s", t.Name, t.DataType, value.DataType())
	}
	if err := t.CheckShape(value.Shape()); err != nil {
		return err
	}
	if t.axis >= len(value.Shape()) {
		return fmt.Errorf("%q grows along axis %d, and was given %s", t.Name, t.axis, value)
	}
	if t.axis >= 0 && s.maxLength > 0 && value.Shape()[t.axis] > s.maxLength {
		return fmt.Errorf("%q would have the length %d, and the state's limit is %d", t.Name, value.Shape()[t.axis], s.maxLength)
	}
	return nil
}

// growing returns the first tensor that grows, or nil.
func (s *State) growing() *stateTensor {
	for _, t := range s.tensors {
		if t.axis >= 0 {
			return t
		}
	}
	return nil
}

// Len returns the size of the growing axis, or 0 if there is none.
func (s *State) Len() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.length()
}

func (s *State) length() int64 {
	t := s.growing()
	if t == nil || s.empty || s.closed {
		return 0
	}
	return t.now.Shape()[t.axis]
}

// Reset makes the state empty, and keeps its memory.
func (s *State) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.empty = true
}

// Truncate keeps the first n positions of the growing axis.
func (s *State) Truncate(n int64) error {
	return s.locked(func() error {
		length := s.length()
		switch {
		case n == 0:
			s.empty = true
			return nil
		case s.growing() != nil && (n < 0 || n > length):
			return fmt.Errorf("%w: cannot cut a state of length %d to %d", trt.ErrInput, length, n)
		case n == length:
			return nil
		}
		for _, t := range s.tensors {
			if t.axis < 0 || t.now.Shape()[t.axis] != length {
				return fmt.Errorf("%w: %q does not grow with each position, so it cannot be cut back: restore what Read gave earlier or, for a fixed cache, give the model an earlier position",
					trt.ErrInput, t.Name)
			}
		}
		return s.replace(func(t *stateTensor) error { return s.cut(t, n) })
	})
}

// replace has fill write each tensor's next value and, if all goes well, makes that the present one.
func (s *State) replace(fill func(*stateTensor) error) (err error) {
	for i := 0; i < len(s.tensors) && err == nil; i++ {
		err = fill(s.tensors[i])
	}
	err = errors.Join(err, s.synchronize())
	if err != nil {
		return err
	}
	for _, t := range s.tensors {
		t.now, t.next = t.next, t.now
	}
	s.empty = false
	return nil
}

// Read returns a copy of the tensors in Go memory, by the names of the inputs.
func (s *State) Read() (tensor.Map, error) {
	values := tensor.Map{}
	err := s.locked(func() error {
		if s.empty {
			if err := s.start(nil); err != nil {
				return err
			}
		}
		for _, t := range s.tensors {
			if err := copyToHost(values, t.Name, t.now); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// Write replaces every tensor with a copy of the host tensor of its input's name.
func (s *State) Write(values tensor.Map) error {
	return s.locked(func() error {
		for _, t := range s.tensors {
			err := values[t.Name].Validate()
			if err == nil {
				err = s.check(t, values[t.Name])
			}
			if err != nil {
				return fmt.Errorf("%w: the state's %q: %w", trt.ErrInput, t.Name, err)
			}
		}
		if len(values) != len(s.tensors) {
			return fmt.Errorf("%w: the state has %d tensors, and was given %d", trt.ErrInput, len(s.tensors), len(values))
		}
		if err := s.x.CheckFloats(values); err != nil {
			return err
		}
		return s.replace(func(t *stateTensor) error { return s.set(t, values[t.Name]) })
	})
}

// Close frees the state's memory. It can be repeated.
func (s *State) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	err := s.stream.Close()
	for _, t := range s.tensors {
		err = errors.Join(err, program.DeviceTensor(t.now).Close(), program.DeviceTensor(t.next).Close())
		t.now, t.next = tensor.Tensor{}, tensor.Tensor{}
	}
	return err
}
