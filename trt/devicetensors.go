package trt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

const (
	// tensorAlignment is what TensorRT asks of a tensor's address.
	tensorAlignment = 256
	// A graph holds addresses, so tensors that take turns would never replay one. Once an input or output has been
	// given other memory this often, it is copied through the bindings' own, if a run's tensors are small enough.
	movesBeforeCopying, copyLimit = 2, 16 << 20
	// staysBeforeBinding is how often such a one must get the same memory to be bound directly again.
	staysBeforeBinding = 16
)

// attachment is the state of an input or output for which [Bindings.RunWith] was given a device tensor.
type attachment struct {
	attached bool
	// given is the tensor. Only the run that has locked it may use it.
	given *native.DeviceTensor
	// direct is the tensor's memory if the context is bound to that, and nil if the data is copied
	// through the bindings' own. Neither it nor previous is kept alive: each run compares them with what it is given.
	direct, previous *native.Handle
	moves, stays     int
	// shared says that an output's memory is also an input's.
	shared bool
}

// RunWith is [Bindings.Run] with device tensors for some inputs and outputs, by name, for this run only.
// An input must have the engine's type, and an output takes the type and shape of the result. Both must be
// row-major, and not in host memory. If no output is left to be staged, RunWith does not wait for the GPU.
//
// The engine uses the tensors' own memory, unless that is not aligned to 256 bytes, an output shares it with an input
// that it is not aliased to, its shape depends on the data, or small tensors keep taking turns. Then the GPU copies the data.
func (b *Bindings) RunWith(ctx context.Context, tensors map[string]*cuda.Tensor) error {
	if len(tensors) == 0 {
		return b.Run(ctx)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return b.running("run", func(c *native.Call) error {
		b.ran = false
		if err := b.lockTensors(tensors); err != nil {
			return err
		}
		defer b.unlockTensors()
		wait := slices.ContainsFunc(b.tensors, func(s *tensorState) bool { return !s.attached && (!s.Input || s.viewed) })
		if wait || b.pending != b.stream || b.dependsOnData() || b.wantsGraph() {
			if err := b.waitEnqueued(); err != nil {
				return err
			}
		}
		if err := b.bindTensors(c); err != nil {
			return err
		}
		defer b.takeUploads()
		return b.endRun(b.runOnTensors(c, wait))
	})
}

// lockTensors attaches the tensors to their inputs and outputs, and locks them. If it fails, none is locked.
func (b *bindings) lockTensors(tensors map[string]*cuda.Tensor) error {
	b.attached = b.attached[:0]
	for _, s := range b.tensors {
		t, ok := tensors[s.Name]
		if !ok {
			b.detach(s)
			continue
		}
		if err := b.attachTensor(s, t); err != nil {
			return err
		}
		b.attached = append(b.attached, s)
	}
	if len(b.attached) != len(tensors) {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(tensors)), func(name string) bool { return b.byName[name] != nil })
		return b.engine.unknown(anyTensor, names[0])
	}
	// One order for all runs rules out a deadlock. Of the uses of one tensor an output comes first, and takes the lock.
	slices.SortFunc(b.attached, func(x, y *tensorState) int {
		if x.given != y.given || x.Input == y.Input {
			return cmp.Compare(x.given.Serial, y.given.Serial)
		}
		if x.Input {
			return 1
		}
		return -1
	})
	for i, s := range b.attached {
		if !b.takesLock(i) {
			continue
		}
		if err := s.given.Lock(!s.Input); err != nil {
			b.attached = b.attached[:i]
			b.unlockTensors()
			return fmt.Errorf("%w: %q: %w", ErrInput, s.Name, err)
		}
	}
	return nil
}

func (b *bindings) takesLock(i int) bool {
	return i == 0 || b.attached[i-1].given != b.attached[i].given
}

func (b *bindings) unlockTensors() {
	for i, s := range b.attached {
		if b.takesLock(i) {
			s.given.Unlock(!s.Input)
		}
	}
}

func (b *bindings) attachTensor(s *tensorState, t *cuda.Tensor) error {
	switch {
	case native.HandleOf(t) == nil:
		return fmt.Errorf("%w: the device tensor for %q is nil", ErrInput, s.Name)
	case t.Device() != b.engine.Device():
		return fmt.Errorf("%w: the tensor for %q is on GPU %d, and the engine on GPU %d", ErrInput, s.Name, t.Device(), b.engine.Device())
	case s.readOnHost() || s.Format != formatLinear:
		return fmt.Errorf("%w: %q is not a row-major tensor on the GPU, so it takes no device tensor: use Write or Read", ErrInput, s.Name)
	case s.explicit:
		return fmt.Errorf("%w: %q has a buffer from Allocate or Use, so it takes no device tensor", ErrInput, s.Name)
	}
	if !s.attached {
		s.attached, s.staged, s.viewed, s.filled, s.sent = true, false, false, false, 0
		b.invalidateSteps()
	}
	s.given = native.SharedBy[*native.DeviceTensor](t)
	return nil
}

// detach makes the bindings forget the device tensor of an earlier run.
func (b *bindings) detach(s *tensorState) {
	if s.attached {
		s.attachment = attachment{}
		s.staged = s.dataDependent
		b.invalidateSteps()
	}
}

func (b *bindings) detachAll() {
	for _, s := range b.tensors {
		b.detach(s)
	}
}

// bindTensors gives the context the shapes and addresses of the locked tensors, and sizes the outputs.
func (b *bindings) bindTensors(c *native.Call) error {
	var total int64
	for _, s := range b.attached {
		if s.Input {
			if s.given.Type != s.DataType {
				return fmt.Errorf("%w: %q takes %s, and was given %s", ErrInput, s.Name, s.DataType, s.given.Type)
			}
			if err := b.setShape(c, s, s.given.Shape); err != nil {
				return err
			}
		}
		total += s.size
	}
	if problems := b.inputProblems(); problems != nil {
		return notReady(problems)
	}
	if err := b.inferOutputs(c, true); err != nil {
		return err
	}
	if err := b.findSharedMemory(); err != nil {
		return err
	}
	mayCopy := b.steps.valid && total <= copyLimit && (b.ownGraphs || b.uncapturable() == "")
	for _, s := range b.attached {
		if err := b.place(c, s, mayCopy); err != nil {
			return err
		}
	}
	return b.prepare(c, true, true)
}

// findSharedMemory marks the outputs that would overwrite an input while the engine reads it.
func (b *bindings) findSharedMemory() error {
	wrapped := slices.ContainsFunc(b.attached, func(s *tensorState) bool { return s.given.Wrapped })
	for i, out := range b.attached {
		out.shared = false
		if out.Input {
			continue
		}
		others := b.attached
		if !wrapped {
			end := i + 1
			for end < len(others) && !b.takesLock(end) {
				end++
			}
			others = others[i:end]
		}
		for _, other := range others {
			switch {
			case other == out || !out.overlaps(other):
			case !other.Input:
				return fmt.Errorf("%w: outputs %q and %q were given the same device memory", ErrInput, out.Name, other.Name)
			case other.updatedBy != out || other.given != out.given:
				out.shared = true
			}
		}
	}
	return nil
}

func (s *tensorState) overlaps(other *tensorState) bool {
	x, y := s.given.Memory, other.given.Memory
	return s.given == other.given || x.Ptr < y.Ptr+uintptr(other.extent()) && y.Ptr < x.Ptr+uintptr(s.extent())
}

// extent returns how many bytes of its device tensor a run can touch.
func (s *tensorState) extent() int64 {
	if s.dataDependent {
		return s.given.Memory.Size
	}
	return s.size
}

// place decides between the tensor's own memory and a copy.
func (b *bindings) place(c *native.Call, s *tensorState, mayCopy bool) error {
	copied := s.shared || s.dataDependent
	if !s.Input && !copied {
		if err := s.resizeGiven(c); err != nil {
			return err
		}
	}
	memory := s.given.Memory
	switch {
	case !mayCopy || s.stays >= staysBeforeBinding:
		s.moves, s.stays = 0, 0
	case memory != s.previous:
		s.moves, s.stays = s.moves+1, 0
	default:
		s.stays++
	}
	s.previous = memory
	if copied || s.moves >= movesBeforeCopying || memory.Ptr%tensorAlignment != 0 {
		memory = nil
	}
	if memory != s.direct {
		if err := b.waitEnqueued(); err != nil {
			return err
		}
		s.direct = memory
		b.invalidateSteps()
	}
	if memory != nil || s.dataDependent {
		return nil
	}
	return b.reserve(s, &s.device, s.size)
}

func (s *tensorState) resizeGiven(c *native.Call) error {
	err := s.given.Resize(c, s.DataType, s.shape())
	switch {
	case err == nil:
		return nil
	case s.given.Wrapped:
		return fmt.Errorf("%w: output %q: %w", ErrInput, s.Name, err)
	}
	return fmt.Errorf("output %q: %w", s.Name, err)
}

// runOnTensors queues a run after the earlier work on its tensors, and waits for it or leaves them a mark of it.
func (b *bindings) runOnTensors(c *native.Call, wait bool) error {
	copiesOut := false
	for i, s := range b.attached {
		if b.takesLock(i) {
			s.given.Await(c, b.stream, !s.Input)
		}
		if s.direct == nil && s.Input {
			b.copyOnDevice(c, s.device.handle, s.given.Memory, s.size)
		}
		copiesOut = copiesOut || s.direct == nil && !s.Input
	}
	b.steps.noWait = true
	err := b.run(c)
	b.steps.noWait = false
	if err == nil && (copiesOut || !wait) {
		err = b.leavePending(c)
	}
	if err != nil || !wait {
		return err
	}
	b.steps.spare = b.waiter.wait(c, b.steps.spare[:0], b.stream.Ptr)
	if err := c.Run(b.steps.spare); err != nil || copiesOut {
		return err
	}
	for _, s := range b.attached {
		if !s.Input {
			s.given.Written()
		}
	}
	return nil
}

// leavePending queues the copies of outputs, and records that the run may be unfinished.
func (b *bindings) leavePending(c *native.Call) error {
	// The inputs come first: a tensor that is also an output must not grow while the engine reads it.
	for _, s := range b.attached {
		if s.Input {
			s.given.Mark(c, b.stream, false)
		}
	}
	for _, s := range b.attached {
		if s.Input {
			continue
		}
		if s.direct == nil {
			if err := s.resizeGiven(c); err != nil {
				return err
			}
			b.copyOnDevice(c, s.given.Memory, s.device.handle, s.size)
		}
		s.given.Mark(c, b.stream, true)
	}
	b.stream.Hold(b.context, b.state.memory)
	if b.pending == nil {
		b.stream.Retain()
		b.pending = b.stream
	}
	return c.Err()
}

func (b *bindings) copyOnDevice(c *native.Call, to, from *native.Handle, size int64) {
	if size > 0 {
		native.MemcpyAsync.Call(c, to.Ptr, from.Ptr, uintptr(size), native.CopyDefault, b.stream.Ptr)
	}
}
