package execute

import (
	"cmp"
	"context"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// A NaN does the GPU no harm, so a run need not wait for its float inputs to be checked. Those in host
// memory are scanned between the launch and the wait, and those on the GPU by a kernel on a stream of its own.

// floatCheck is a check of the kind [program.CheckFloats], for one of its inputs.
type floatCheck struct {
	*program.Check
	tensor.Info
	input int
}

// scanning is a call's state for the checks of float inputs.
type scanning struct {
	// unscanned are the checks that the run has yet to make in host memory, on scanned or, if that is nil, on the call's own memory.
	unscanned []floatCheck
	scanned   tensor.Map
	// whileRunning is [Call.scanHost], bound once so that a run allocates nothing.
	whileRunning func() error
	scanner      *deviceScanner // nil until an input is on the GPU
}

type finiteKey struct{}

// Finite returns a context for runs whose float inputs need no check: the caller has made it, or has computed them from integers.
func Finite(ctx context.Context) context.Context { return context.WithValue(ctx, finiteKey{}, true) }

// CheckFloats makes the checks of those float inputs that in has in host memory.
func (x *Executor) CheckFloats(in tensor.Map) error {
	for _, check := range x.current().checks.floats {
		if err := check.scan(in[check.Name]); err != nil {
			return err
		}
	}
	return nil
}

// floatChecks returns the checks that a run with this context makes.
func (c *Call) floatChecks(ctx context.Context) []floatCheck {
	switch {
	case len(c.x.checks.floats) == 0 || ctx.Value(finiteKey{}) != nil:
		return nil
	case c.state != nil:
		return c.state.floatChecks()
	}
	return c.x.checks.floats
}

// beginScan starts the checks of a run's inputs, and queues those that are on the GPU. [Call.endScan] must follow, even after an error.
func (c *Call) beginScan(ctx context.Context, in tensor.Map) (err error) {
	c.unscanned, c.scanned = c.floatChecks(ctx), in
	for _, check := range c.unscanned {
		d := program.DeviceTensor(in[check.Name])
		if d == nil {
			continue
		}
		if c.scanner == nil {
			c.scanner, err = newDeviceScanner(c.x.options.Device, len(c.x.Inputs))
			if err != nil {
				return err
			}
		}
		if err := c.scanner.queue(check, d); err != nil {
			return program.CopyError(check.Name, err)
		}
	}
	if c.state != nil && slices.ContainsFunc(c.state.tensors, func(t *stateTensor) bool { return t.inPlace }) {
		return c.endScan() // An update in place cannot be taken back.
	}
	return nil
}

// scanHost makes the checks that remain in host memory. It must come before any output is written, since that may be an input's memory.
func (c *Call) scanHost() error {
	checks := c.unscanned
	c.unscanned = nil
	for _, check := range checks {
		var err error
		if c.scanned == nil {
			err = check.failure(check.FindFloats(check.DataType, c.memory[check.input]))
		} else {
			err = check.scan(c.scanned[check.Name])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endScan completes the checks.
func (c *Call) endScan() error {
	err := cmp.Or(c.scanHost(), c.scanner.wait())
	c.scanned = nil
	return err
}

// scan passes a tensor that is on the GPU.
func (f *floatCheck) scan(t tensor.Tensor) error {
	return f.failure(f.FindFloats(t.DataType(), t.Bytes()))
}

func (f *floatCheck) failure(found program.FloatClass) error {
	if failure := f.FloatFailure(f.Name, found); failure != "" {
		return failedCheck(f.Kind, failure)
	}
	return nil
}

// scanDuring has b's next run call [Call.scanHost] between its launch and its wait.
func (c *Call) scanDuring(b *boundContext) {
	if c.whileRunning == nil {
		c.whileRunning = c.scanHost
	}
	hook := native.SharedBy[*func() error](b.Bindings)
	*hook = nil
	if c.unscanned != nil {
		*hook = c.whileRunning
	}
}

// floatChecks returns the checks for a run of the state. A cache is too large to scan at each
// step, so [State.Write] checks it, and its check goes to each input that could fill it and has none.
func (s *State) floatChecks() []floatCheck {
	var ofCache *program.Check
	s.floats = s.floats[:0]
	for _, check := range s.x.checks.floats {
		if t := s.holder(check.Name); t != nil && (t.inPlace || t.axis >= 0) {
			ofCache = check.Check
		} else {
			s.floats = append(s.floats, check)
		}
	}
	for i := 0; ofCache != nil && i < len(s.x.Inputs); i++ {
		input := s.x.Inputs[i]
		if onnx.IsFloat(input.DataType) && s.holder(input.Name) == nil && !slices.ContainsFunc(s.floats, func(f floatCheck) bool { return f.input == i }) {
			s.floats = append(s.floats, floatCheck{ofCache, input, i})
		}
	}
	return s.floats
}

// holder returns the state's tensor for an input, or nil.
func (s *State) holder(input string) *stateTensor {
	if i := slices.IndexFunc(s.tensors, func(t *stateTensor) bool { return t.Name == input }); i >= 0 {
		return s.tensors[i]
	}
	return nil
}
