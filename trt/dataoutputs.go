package trt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var contextSetOutputAllocator = native.Method2[bool, string, native.Ptr]("VExecutionContext", "setOutputAllocator")

func (b *bindings) dependsOnData() bool {
	return slices.ContainsFunc(b.tensors, func(s *tensorState) bool { return s.dataDependent })
}

// bindDataDependent sets up an output whose shape each run decides.
func (b *bindings) bindDataDependent(c *native.Call, s *tensorState) error {
	// Line 10.16 wraps an allocator for line 8's runtime with its methods one slot off, and crashes.
	// There the output gets room for its largest shape, and the context is asked after the run.
	if b.engine.builtOn != abi.Line8 || c.Lib().Version.Line == abi.Line8 {
		if err := b.serveByAllocator(c, s); err != nil {
			return err
		}
	}
	// After a run the context gives that run's shape, which later bindings would take for fixed.
	if !slices.Contains(b.state.dataDependent, s.Name) {
		b.state.dataDependent = append(b.state.dataDependent, s.Name)
	}
	s.dataDependent, s.dims.Rank, s.size = true, -1, 0
	s.staged = s.staged || !s.explicit && !s.attached
	b.invalidateSteps()
	return b.bind(c, s)
}

// prepareDataDependent prepares a data-dependent output for a run. Without an allocator, it makes room for the largest shape.
func (b *bindings) prepareDataDependent(c *native.Call, s *tensorState) error {
	s.dims.Rank = -1
	if s.allocator != nil {
		return nil
	}
	most := contextMaxOutputSize.Call(c, b.context.Ptr, s.Name)
	if most <= 0 {
		return c.Fail(fmt.Errorf("%w: the size of output %q has no bound, which %s needs in a plan of line 8: build the plan again on this line, or set PURETRT_LINE=8",
			errors.ErrUnsupported, s.Name, native.Describe(c.Lib().Version)))
	}
	if err := b.growOutput(s, most); err != nil {
		return err
	}
	return b.bind(c, s)
}

// serveByAllocator lets TensorRT ask for an output's memory during each run, once the data has decided its shape.
func (b *bindings) serveByAllocator(c *native.Call, s *tensorState) error {
	scope := b.context.Scope
	reallocate := func(a native.Args) uintptr {
		err := b.growOutput(s, int64(a.Word(2)))
		if err != nil {
			a.SetCause(scope, err)
			return 0
		}
		return s.device.handle.Ptr
	}
	allocator, err := c.Lib().NewObject("IOutputAllocator", native.Methods{
		"getInterfaceVersion":   func(native.Args) uintptr { return 1 },
		"reallocateOutput":      reallocate,
		"reallocateOutputAsync": reallocate,
		"notifyShape": func(a native.Args) uintptr {
			s.dims = a.Dims(scope.Lib, 1)
			return 0
		},
	})
	if err != nil {
		return err
	}
	if err := c.Check(contextSetOutputAllocator.Call(c, b.context.Ptr, s.Name, allocator.Ptr())); err != nil {
		c.Lib().Free(allocator)
		return err
	}
	s.allocator = allocator
	return nil
}

// growOutput runs just before or inside enqueue. The size may be an upper bound rather than the final one.
func (b *bindings) growOutput(s *tensorState, size int64) error {
	switch {
	case s.device.holds(size):
		return nil
	case s.explicit:
		return fmt.Errorf("%w: output %q needs %d bytes, and its buffer has %d", ErrNotReady, s.Name, size, s.device.capacity())
	}
	grown, err := ownRegion(b.engine.Device().Allocate(max(size, 2*s.device.capacity())))
	if err != nil {
		return err
	}
	// No work is using the old memory: a run with such an output starts only after the last has ended.
	err = s.device.release()
	s.device = grown
	return err
}

// takeShape makes room on the host for an output whose shape the run has just decided.
func (b *bindings) takeShape(c *native.Call, s *tensorState) error {
	dims := s.dims
	if !s.known() {
		dims = contextShape.Call(c, b.context.Ptr, s.Name)
	}
	if dims.Shape() == nil || slices.Contains(dims.Shape(), -1) {
		return c.Fail(fmt.Errorf("TensorRT did not report the shape of output %q", s.Name))
	}
	if err := b.measure(c, s, dims); err != nil {
		return err
	}
	if s.size > s.device.capacity() {
		return c.Fail(errors.New(b.tooSmall(s)))
	}
	if !s.staged {
		return nil
	}
	return b.reserve(s, &s.host, s.size)
}
