package execute

import (
	"errors"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// follow moves a state that began on an interim executor to its successor, once there is one. The caller holds s.mu.
func (s *State) follow() {
	next := s.x.successor.Load()
	if next == nil {
		return
	}
	s.x = next
	for _, t := range s.tensors {
		if err := s.moveToDevice(t); err != nil {
			// The engines take it from Go memory too.
			next.options.Log.Warn("the state's %q stays in host memory: %v", t.Name, err)
		}
	}
}

// moveToDevice puts a tensor that is in Go memory on the GPU, if an engine takes it there. If that fails, it is left as it was.
func (s *State) moveToDevice(t *stateTensor) error {
	if t.now.Device() != nil {
		return nil
	}
	value, spare := t.now, t.next
	t.now, t.next = tensor.Tensor{}, tensor.Tensor{}
	err := t.open(s.x)
	now := program.DeviceTensor(t.now)
	if err == nil && now != nil && !s.empty {
		t.shape = append(t.shape[:0], value.Shape()...)
		err = s.reserveBoth(t)
		if err == nil {
			err = now.Upload(value)
		}
	}
	if err != nil || now == nil {
		err = errors.Join(err, now.Close(), program.DeviceTensor(t.next).Close())
		t.now, t.next = value, spare
	}
	return err
}
