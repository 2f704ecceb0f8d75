package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// checks are a program's run-time checks: those that the host evaluates before a run, and the flags that steps give.
type checks struct {
	onHost []program.Check
	floats []floatCheck
	// shapesRead and valuesRead are the positions of the inputs whose shapes, and whose elements too, onHost reads.
	shapesRead, valuesRead []int
	// canRerun says that a run beyond TensorRT's limits is given to the fallback.
	canRerun bool
	// opened guards the opening of the fallback for such runs, and openFailure is its error.
	opened      *sync.Once
	openFailure error
}

// checking is a call's state for the checks.
type checking struct {
	facts []onnx.InputFacts
	// downloaded is the memory for an input on the GPU whose elements a check reads.
	downloaded tensor.Tensor
	// beyondLimits says that every step of the latest run is the fallback's.
	beyondLimits bool
	scanning
}

// limitError is the failure of a run that has a result in ONNX, which TensorRT cannot compute.
type limitError struct{ error }

func (e limitError) Unwrap() error { return e.error }

func (x *Executor) newChecks(p *program.Program) checks {
	c := checks{opened: new(sync.Once)}
	c.onHost = slices.DeleteFunc(slices.Clone(p.Checks), func(check program.Check) bool { return check.Kind == program.CheckFloats })
	for i := range p.Inputs {
		if k := slices.IndexFunc(p.Checks, func(check program.Check) bool { return slices.Contains(check.Inputs, i) }); k >= 0 {
			c.floats = append(c.floats, floatCheck{&p.Checks[k], p.Inputs[i], i})
		}
		reads := func(fact func(onnx.Formula) bool) bool {
			return slices.ContainsFunc(p.Checks, func(check program.Check) bool {
				return check.Uses(func(f onnx.Formula) bool { return f.Input == i && fact(f) })
			})
		}
		if reads(onnx.Formula.ReadsInput) {
			c.shapesRead = append(c.shapesRead, i)
		}
		if reads(onnx.Formula.ReadsValues) {
			c.valuesRead = append(c.valuesRead, i)
		}
	}
	if !x.options.Fallback || slices.ContainsFunc(p.Steps, func(s program.Step) bool { return s.Backend == program.Prebuilt }) {
		return c
	}
	isLimit := func(out tensor.Info) bool {
		kind, _, ok := program.ParseFlag(out.Name)
		return ok && kind == program.CheckLimit
	}
	isNarrowed := func(in tensor.Info) bool {
		return in.DataType == tensor.TypeInt64 && !x.options.Runtime.Library().Has(abi.FeatureInt64)
	}
	c.canRerun = slices.ContainsFunc(p.Outputs, isLimit) ||
		slices.ContainsFunc(p.Checks, func(check program.Check) bool { return check.Kind == program.CheckLimit }) ||
		slices.ContainsFunc(p.Steps, func(s program.Step) bool {
			return s.Backend == program.TensorRT && slices.ContainsFunc(s.Inputs, isNarrowed)
		})
	return c
}

// run checks the inputs' values and runs every step, on the fallback if TensorRT cannot give the right result.
func (c *Call) run(ctx context.Context, in, out tensor.Map) error {
	err := c.checkOnHost(func(i int) tensor.Shape { return in[c.x.Inputs[i].Name].Shape() }, func(i int) (_ []byte, err error) {
		name := c.x.Inputs[i].Name
		if d := program.DeviceTensor(in[name]); d != nil {
			c.downloaded, err = download(name, d, c.downloaded)
			return c.downloaded.Bytes(), err
		}
		return in[name].Bytes(), nil
	})
	err = cmp.Or(c.beginScan(ctx, in), err)
	if err == nil {
		err = c.runSteps(ctx, in, out)
	}
	if err := cmp.Or(c.endScan(), err); err != nil {
		return c.rerun(ctx, in, out, err)
	}
	return nil
}

// runChecked is [Call.run] for inputs that lie in the memory of the call's context.
func (c *Call) runChecked(ctx context.Context) error {
	x := c.x
	err := c.checkOnHost(func(i int) tensor.Shape { return c.shapes[i] }, func(i int) ([]byte, error) { return c.memory[i], nil })
	err = cmp.Or(c.beginScan(ctx, nil), err)
	if err == nil {
		c.scanDuring(c.context)
		err = c.runInPlace(ctx)
	}
	err = cmp.Or(c.endScan(), err)
	if err == nil {
		return nil
	}
	in := tensor.Map{}
	for i, input := range x.Inputs {
		in[input.Name] = tensor.FromBytes(input.DataType, c.memory[i], c.shapes[i]...)
	}
	return c.rerun(ctx, in, c.out, err)
}

// checkOnHost evaluates the host's checks. An error in ONNX comes before a limit of TensorRT, which the fallback would not cure.
func (c *Call) checkOnHost(shapeOf func(input int) tensor.Shape, dataOf func(input int) ([]byte, error)) (limit error) {
	x := c.x
	c.beyondLimits = false
	if c.facts == nil {
		c.facts = make([]onnx.InputFacts, len(x.Inputs))
	}
	for _, i := range x.checks.shapesRead {
		c.facts[i].Shape = shapeOf(i)
	}
	for _, i := range x.checks.valuesRead {
		data, err := dataOf(i)
		if err != nil {
			return err
		}
		facts := &c.facts[i]
		// The width is the data's, since a plan of line 8 takes both for an int32 input.
		if int64(len(data)) == 4*facts.Shape.Len() {
			facts.Least, facts.Greatest = extremes(elements[int32](data))
		} else {
			facts.Least, facts.Greatest = extremes(elements[int64](data))
		}
	}
	for i := range x.checks.onHost {
		check := &x.checks.onHost[i]
		switch failure := check.Failure(x.Inputs, c.facts); {
		case failure == "":
		case check.Kind != program.CheckLimit:
			return failedCheck(check.Kind, failure)
		case limit == nil:
			limit = failedCheck(check.Kind, failure)
		}
	}
	return limit
}

func extremes[T int32 | int64](values []T) (least, greatest float64) {
	if len(values) == 0 {
		return math.NaN(), math.NaN()
	}
	low, high := int64(values[0]), int64(values[0])
	for _, v := range values {
		// One branch, which is seldom taken, is faster than two minima that wait for each other.
		if uint64(int64(v)-low) > uint64(high-low) {
			low, high = min(low, int64(v)), max(high, int64(v))
		}
	}
	return float64(low), float64(high)
}

// ErrCheck matches the error of a run that fails a check. It is [trt.ErrInput] in all else.
var ErrCheck = fmt.Errorf("%w", trt.ErrInput)

func failedCheck(kind program.CheckKind, message string) error {
	err := fmt.Errorf("%w: %s", ErrCheck, message)
	if kind == program.CheckLimit {
		return limitError{err}
	}
	return err
}

// checkFlags reads the flags among a step's results. A limit comes first, since an overflow can spoil an index.
func (c *Call) checkFlags(s *step, results tensor.Map) (failure error) {
	for i := range s.flags {
		name := s.flags[i].Name
		if values := elements[float32](results[name].Bytes()); len(values) == 1 && values[0] <= 0 {
			continue
		}
		kind, message, _ := program.ParseFlag(name)
		switch {
		case kind == program.CheckLimit && !c.beyondLimits:
			return failedCheck(kind, message)
		case kind != program.CheckLimit && failure == nil:
			failure = failedCheck(kind, message)
		}
	}
	return failure
}

// rerun gives a failed run to the fallback if it was beyond TensorRT's limits, and otherwise returns its failure.
func (c *Call) rerun(ctx context.Context, in, out tensor.Map, failure error) error {
	x := c.x
	if _, limited := errors.AsType[limitError](failure); !limited {
		return asInputError(failure)
	}
	if !x.checks.canRerun {
		if slices.ContainsFunc(x.steps, func(s *step) bool { return s.Backend == program.Prebuilt }) {
			return failure
		}
		return fmt.Errorf("%w; the fallback (Options.Fallback, --fallback) would give such a run to ONNX Runtime", failure)
	}
	x.checks.opened.Do(func() { x.checks.openFailure = x.openForReruns(failure) })
	if err := x.checks.openFailure; err != nil {
		return fmt.Errorf("%w; %w", failure, err)
	}
	for _, s := range x.steps {
		if !s.onFallback() {
			s.fallbackRuns.Add(1)
		}
	}
	c.beyondLimits = true
	return asInputError(c.runSteps(ctx, in, out))
}

// openForReruns opens the fallback of every step. That serves later runs too, so no caller's context ends it.
func (x *Executor) openForReruns(first error) error {
	for _, s := range x.steps {
		if err := s.openExact(x.buildContext); err != nil {
			return err
		}
	}
	if check := x.options.CheckWeights; check != nil {
		if err := check(); err != nil {
			return err
		}
	}
	x.options.Log.Warn("the runs that are beyond TensorRT's limits go to the CPU, to ONNX Runtime. The first: %v", first)
	return nil
}

// badIndex matches what ONNX Runtime's Gather and Scatter operators say of an index outside its axis, and the name of a guard that finds a zero divisor.
var badIndex = regexp.MustCompile(`indices element out of data bounds|invalid ind(ex|ice) found|Out of range value in index tensor|integer division by zero`)

// asInputError makes the fallback's error about an index match [trt.ErrInput], as a check's does.
func asInputError(err error) error {
	if e, ok := errors.AsType[*ort.Error](err); ok && badIndex.MatchString(e.Message) {
		return fmt.Errorf("%w: %w", ErrCheck, err)
	}
	return err
}
