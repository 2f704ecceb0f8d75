package trt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// Readiness says whether bindings can run as they are, and what they lack.
type Readiness struct {
	Ready bool `json:"ready"`
	// Problems has a line for each thing that stands in the way.
	Problems []string `json:"problems,omitempty"`
	// Profile is the context's active profile.
	Profile int `json:"profile"`
	// ShapesSet says that every input has a shape, and every shape tensor its values.
	ShapesSet bool `json:"shapes_set"`
	// Inferred says that TensorRT's shape inference was asked for and succeeded.
	Inferred bool `json:"inferred"`
	// AllBound says that the context has an address for every tensor.
	AllBound bool              `json:"all_bound"`
	Tensors  []TensorReadiness `json:"tensors"`
}

// TensorReadiness is the state of one tensor in an execution context.
type TensorReadiness struct {
	// Info has the engine's shape, with -1 for each dynamic dimension.
	tensor.Info
	Index int  `json:"index"`
	Input bool `json:"input"`
	// ContextShape and Strides are nil while they are unknown. Strides count vectors in a vectorized format.
	ContextShape tensor.Shape `json:"context_shape"`
	Strides      []int64      `json:"strides"`
	Bound        bool         `json:"bound"`
	// MaxSize is TensorRT's upper bound on an output's bytes. It is nil for an input, and while shapes are missing.
	MaxSize *int64 `json:"max_size,omitempty"`
	// Diagnostic says which of these TensorRT would not give, and why.
	Diagnostic string `json:"diagnostic,omitempty"`
}

func notReady(problems []string) error {
	return fmt.Errorf("%w: %s", ErrNotReady, strings.Join(problems, "; "))
}

// Readiness reports whether the bindings can run: every input has a shape and data, and
// every tensor has bound memory that is large enough. With inferShapes, TensorRT
// also checks that the inputs agree with one another.
func (b *Bindings) Readiness(inferShapes bool) (r Readiness, err error) {
	err = b.do("check readiness", func(c *native.Call) error {
		if err := b.waitEnqueued(); err != nil {
			return err
		}
		problems, inferred := b.inputProblems(), false
		if b.shapeProblems() == nil {
			var failure error
			_ = c.Try(func() { failure = b.inferOutputs(c, inferShapes) })
			inferred = inferShapes && failure == nil
			if failure != nil {
				problems = append(problems, failure.Error())
			}
		}
		r = b.readiness(c, append(problems, b.memoryProblems(c)...), inferred)
		return nil
	})
	return r, err
}

// shapeProblems lists what keeps the outputs' shapes from being known.
func (b *bindings) shapeProblems() (problems []string) {
	for _, s := range b.tensors {
		switch {
		case !s.Input:
		case !s.known():
			problems = append(problems, fmt.Sprintf("input %q has no shape", s.Name))
		case s.readOnHost() && !s.filled:
			problems = append(problems, fmt.Sprintf("shape tensor %q has no values", s.Name))
		}
	}
	return problems
}

func (b *bindings) inputProblems() []string {
	problems := b.shapeProblems()
	for _, s := range b.tensors {
		// Device memory from Allocate or Use may have been filled by other means.
		if s.Input && s.known() && !s.readOnHost() && !s.filled && !s.attached && s.size > 0 && (s.staged || !s.explicit) {
			problems = append(problems, fmt.Sprintf("input %q has no data for its shape %v", s.Name, s.shape()))
		}
	}
	return problems
}

func (b *bindings) memoryProblems(c *native.Call) (problems []string) {
	if active := contextProfile.Call(c, b.context.Ptr); int(active) != b.options.Profile {
		problems = append(problems, fmt.Sprintf("the context is on profile %d, not %d", active, b.options.Profile))
	}
	if b.engine.LacksWeights() {
		problems = append(problems, "the plan's weights are stripped: refit the engine first")
	}
	if b.state.options.UserMemory && b.state.memory == nil {
		problems = append(problems, "the context has no scratch memory: call SetMemory")
	}
	for _, s := range b.tensors {
		switch {
		case !s.hasBuffer():
			problems = append(problems, fmt.Sprintf("%q has no buffer", s.Name))
		case !s.dataDependent && s.known() && s.size > b.room(s):
			problems = append(problems, b.tooSmall(s))
		case !b.bound(s):
			problems = append(problems, fmt.Sprintf("%q is not bound", s.Name))
		}
	}
	return problems
}

func (b *bindings) tooSmall(s *tensorState) string {
	return fmt.Sprintf("%q as %s%v needs %d bytes, and its buffer has %d", s.Name, s.DataType, s.shape(), s.size, b.room(s))
}

func (b *bindings) readiness(c *native.Call, problems []string, inferred bool) Readiness {
	r := Readiness{
		Ready: problems == nil, Problems: problems, Profile: int(contextProfile.Call(c, b.context.Ptr)),
		ShapesSet: b.shapeProblems() == nil, Inferred: inferred, AllBound: true,
	}
	for _, s := range b.tensors {
		t := TensorReadiness{Info: s.clone().Info, Index: s.Index, Input: s.Input, Bound: b.bound(s)}
		if r.ShapesSet || s.Input {
			t.ContextShape = slices.Clone(s.shape())
		}
		if r.ShapesSet {
			if !s.details.current || !b.measured {
				s.details = b.queryDetails(c, s)
			}
			t.Strides, t.Diagnostic = slices.Clone(s.details.strides), s.details.diagnostic
			if s.details.maxSize >= 0 {
				t.MaxSize = new(s.details.maxSize)
			}
		}
		r.AllBound = r.AllBound && t.Bound
		r.Tensors = append(r.Tensors, t)
	}
	return r
}

// details are what only a report needs of a tensor. They are asked for once per set of shapes.
type details struct {
	current    bool
	strides    []int64
	maxSize    int64
	diagnostic string
}

func (b *bindings) queryDetails(c *native.Call, s *tensorState) details {
	d := details{current: true, maxSize: -1}
	err := c.Try(func() {
		if !s.Input {
			d.maxSize = contextMaxOutputSize.Call(c, b.context.Ptr, s.Name)
		}
		if !s.dataDependent {
			strides := contextStrides.Call(c, b.context.Ptr, s.Name)
			d.strides = strides.Shape()
		}
	})
	if err != nil {
		return details{current: true, maxSize: -1, diagnostic: err.Error()}
	}
	return d
}

// BindingsReport describes the engine's tensors as the bindings see them.
type BindingsReport struct {
	Engine  string          `json:"engine"`
	Profile int             `json:"profile"`
	Tensors []TensorBinding `json:"tensors"`
	// Readiness is as of the report, without shape inference.
	Readiness Readiness `json:"readiness"`
}

// Report returns a fresh report.
func (b *Bindings) Report() (BindingsReport, error) {
	readiness, err := b.Readiness(false)
	if err != nil {
		return BindingsReport{}, err
	}
	r := BindingsReport{Engine: b.engine.name, Profile: b.options.Profile, Readiness: readiness}
	for _, s := range b.tensors {
		r.Tensors = append(r.Tensors, s.clone())
	}
	return r, nil
}

// Tensor finds a tensor by its exact name.
func (r BindingsReport) Tensor(name string) (TensorBinding, bool) {
	if i := slices.IndexFunc(r.Tensors, func(t TensorBinding) bool { return t.Name == name }); i >= 0 {
		return r.Tensors[i], true
	}
	return TensorBinding{}, false
}

// Inputs returns the tensors that are inputs.
func (r BindingsReport) Inputs() []TensorBinding {
	return slices.DeleteFunc(slices.Clone(r.Tensors), func(t TensorBinding) bool { return !t.Input })
}

// Outputs returns the tensors that are outputs.
func (r BindingsReport) Outputs() []TensorBinding {
	return slices.DeleteFunc(slices.Clone(r.Tensors), func(t TensorBinding) bool { return t.Input })
}

// String gives a line for the profile and engine, and then one for each buffer.
func (b *Bindings) String() string {
	buffers, err := b.Buffers()
	text := fmt.Sprintf("bindings for profile %d of engine %.64q", b.options.Profile, b.engine.name)
	if err != nil {
		return text + ": " + err.Error()
	}
	for _, s := range b.tensors {
		if f, ok := buffers[s.Name]; ok {
			text += fmt.Sprintf("\n  %s %q %s%v: %d of %d bytes, owned=%t staged=%t bound=%t",
				s.role(), f.Name, f.DataType, f.Shape, f.Size, f.Capacity, f.Owned, f.Staged, f.Bound)
		}
	}
	return text
}

func (s *tensorState) role() role {
	if s.Input {
		return inputTensor
	}
	return outputTensor
}
