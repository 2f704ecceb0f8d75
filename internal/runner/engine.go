// Package runner runs engines at full speed when shapes vary.
//
// A CUDA graph is valid only while its execution context stays as it was, so a
// [Lane] keeps a context for each set of shapes that recurs. They share the
// lane's stream and scratch memory, which makes each cheap.
package runner

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Engine is an engine with what lanes need to know of it. It is safe for concurrent use.
type Engine struct {
	*trt.Engine
	// Ranges has the inputs under each profile.
	Ranges [][]trt.TensorBinding
	// Results describes the outputs.
	Results []trt.TensorBinding
	// LinearResults says that they are all row-major, under every profile.
	LinearResults bool
	// RuntimeCache, if not nil, is given to every context. Set it before the first.
	RuntimeCache *trt.RuntimeCache

	declared map[string]tensor.DataType
	scratch  int64 // -1 if TensorRT would not say

	runs, captures, replays atomic.Int64
	uncaptured              atomic.Pointer[string]
}

// NewEngine wraps e, which closing the result closes. declared has the types that
// the model gives its inputs and outputs, where the engine may use narrower ones.
func NewEngine(e *trt.Engine, declared map[string]tensor.DataType) (*Engine, error) {
	r := &Engine{Engine: e, declared: declared, scratch: -1, LinearResults: true}
	for profile := range e.Profiles() {
		tensors, err := e.Tensors(profile)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(tensors, func(t trt.TensorBinding) bool { return !t.Input && t.Format != "LINEAR" }) {
			r.LinearResults = false
		}
		if profile == 0 {
			r.Results = slices.DeleteFunc(slices.Clone(tensors), func(t trt.TensorBinding) bool { return t.Input })
		}
		r.Ranges = append(r.Ranges, slices.DeleteFunc(tensors, func(t trt.TensorBinding) bool { return !t.Input }))
	}
	if size, err := e.ContextMemory(); err == nil {
		r.scratch = size
	}
	return r, nil
}

// Stats sums the counts of every lane.
func (e *Engine) Stats() trt.Stats {
	s := trt.Stats{Runs: e.runs.Load(), Captures: e.captures.Load(), Replays: e.replays.Load()}
	if reason := e.uncaptured.Load(); reason != nil {
		s.Uncaptured = *reason
	}
	return s
}

// Concurrent reports whether several lanes can run the engine, which line 8 does
// not allow a dynamic plan that was built without profile sharing. It finds out by
// trying, so call it before any lane uses the engine.
func (e *Engine) Concurrent() bool {
	if !slices.ContainsFunc(e.Ranges[0], func(t trt.TensorBinding) bool { return t.Shape.Len() < 0 || t.ShapeTensor }) {
		return true
	}
	for range 2 {
		x, err := e.NewExecutionContext(&trt.ContextOptions{UserMemory: true})
		if err != nil {
			return false
		}
		defer x.Close() //nolint:errcheck // Nothing ran.
		b, err := trt.NewBindings(x, &trt.BindingsOptions{Grow: true})
		if err != nil {
			return false
		}
		defer b.Close() //nolint:errcheck // Nothing ran.
	}
	return true
}

// ErrOutsideProfiles matches the error for inputs that no profile takes, but a rebuilt engine might.
var ErrOutsideProfiles = errors.New("outside the engine's profiles")

// Profile returns the first profile that takes the inputs. The error matches trt.ErrInput.
func (e *Engine) Profile(inputs tensor.Map) (int, error) {
	key, err := e.key(nil, inputs)
	if err != nil {
		return 0, err
	}
	return e.profile(key)
}

// key appends all that a context's state depends on: each input's shape and,
// for a shape tensor, its values. Only those need their data.
func (e *Engine) key(key []int64, inputs tensor.Map) ([]int64, error) {
	for i := range e.Ranges[0] {
		in := &e.Ranges[0][i]
		t, ok := inputs[in.Name]
		if err := checkShape(in, t.Shape(), ok); err != nil {
			return key, err
		}
		if key = append(key, t.Shape()...); in.Values != nil {
			var err error
			if key, err = AppendValues(key, t); err != nil {
				return key, fmt.Errorf("%w: shape tensor %q: %w", trt.ErrInput, in.Name, err)
			}
		}
	}
	return key, nil
}

func checkShape(in *trt.TensorBinding, shape tensor.Shape, given bool) error {
	switch {
	case !given:
		return fmt.Errorf("%w: input %q is missing", trt.ErrInput, in.Name)
	case !matches(in.Shape, shape):
		return fmt.Errorf("%w: %q takes shape %v, and was given %v", trt.ErrInput, in.Name, in.Shape, shape)
	}
	return nil
}

func matches(pattern, shape tensor.Shape) bool {
	return slices.EqualFunc(pattern, shape, func(p, n int64) bool { return n >= 0 && (p < 0 || p == n) })
}

// AppendValues appends the values of a shape tensor.
func AppendValues(to []int64, t tensor.Tensor) ([]int64, error) {
	if err := t.Validate(); err != nil {
		return to, err
	}
	if t.DataType() == tensor.TypeInt32 {
		values, err := tensor.Data[int32](t)
		for _, v := range values {
			to = append(to, int64(v))
		}
		return to, err
	}
	values, err := tensor.Data[int64](t)
	return append(to, values...), err
}

// misfit returns the first number of key that the profile does not take: the input, its range and the index in it.
func (e *Engine) misfit(key []int64, profile int) (in *trt.TensorBinding, r *trt.Range, index int, value int64) {
	for i := range e.Ranges[profile] {
		in := &e.Ranges[profile][i]
		shape, values := key[:len(in.Shape)], key[len(in.Shape):][:0]
		if e.Ranges[0][i].Values != nil {
			values = values[:in.Shape.Len()]
		}
		key = key[len(shape)+len(values):]
		for _, part := range [...]struct {
			r       *trt.Range
			numbers []int64
		}{{in.Shapes, shape}, {in.Values, values}} {
			for j, n := range part.numbers {
				if part.r != nil && (n < part.r.Min[j] || n > part.r.Max[j]) {
					return in, part.r, j, n
				}
			}
		}
	}
	return nil, nil, 0, 0
}

func (e *Engine) fits(key []int64, profile int) bool {
	in, _, _, _ := e.misfit(key, profile)
	return in == nil
}

func (e *Engine) profile(key []int64) (int, error) {
	for profile := range e.Ranges {
		if e.fits(key, profile) {
			return profile, nil
		}
	}
	reasons := make([]string, len(e.Ranges))
	for profile := range e.Ranges {
		in, r, index, value := e.misfit(key, profile)
		what := "axis"
		if r == in.Values {
			what = "value"
		}
		reasons[profile] = fmt.Sprintf("%s %d of %q is %d, and profile %d takes %d to %d", what, index, in.Name, value, profile, r.Min[index], r.Max[index])
	}
	return 0, fmt.Errorf("%w: %w: %s", trt.ErrInput, ErrOutsideProfiles, strings.Join(reasons, "; "))
}

// Scratch returns the bytes of scratch memory that a run needs, or 0 if TensorRT would not say.
func (e *Engine) Scratch() int64 { return max(e.scratch, 0) }
