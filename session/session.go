// Package session takes an ONNX model or a TensorRT plan to results. It picks a
// TensorRT, builds engines or loads them from a cache, replays CUDA graphs and, if
// asked to, runs on ONNX Runtime whatever TensorRT cannot.
//
//	s, err := session.Open(ctx, "resnet50.onnx", nil)
//	if err != nil {
//		return err
//	}
//	defer s.Close()
//	out, err := s.Run(ctx, tensor.Map{"data": tensor.Of(pixels, 1, 3, 224, 224)})
package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Session is a model that is ready to run. It is safe for concurrent use.
type Session struct {
	sharedExecutor
	compiled *compiled
	executor *execute.Executor
	metadata map[string]string
	// background is nil unless the engines are built in the background. compiled and executor are then the fallback's.
	background *background

	closing  sync.Once
	closeErr error
}

// sharedExecutor gives package pool the executor.
type sharedExecutor = native.Shared[*execute.Executor]

// Run runs the model. It takes every input by name, in the type that
// [Session.Inputs] gives, and returns every output in Go memory. An input may be on the
// GPU: see cuda.Tensor.Ref. An error that
// matches [trt.ErrInput] is the inputs' fault, and leaves the session as it was.
//
// A model with dynamic inputs and no [Options.Profiles] is built during the first
// run, and again when shapes outgrow the engine. ctx ends the wait for a lane or
// for a build, which then goes on for later runs, and it ends the fallback's work.
// Work on the GPU cannot be recalled, so Run waits for it.
func (s *Session) Run(ctx context.Context, in tensor.Map) (tensor.Map, error) {
	out := make(tensor.Map, len(s.executor.Outputs))
	if err := s.executor.Run(ctx, in, out); err != nil {
		return nil, err
	}
	return out, nil
}

// RunInto is [Session.Run] into out, whose tensors it overwrites where they are large
// enough. They may share memory with the inputs. Given the same map each time, a model
// of one engine allocates nothing. After an error, the contents of out are unspecified.
//
// Where out has the Ref of a cuda.Tensor, that output stays on the GPU, in that tensor. If all do,
// RunInto returns once the work is queued, and whatever uses the tensors next waits for it. It does
// wait for the work that writes an input whose values must be checked.
func (s *Session) RunInto(ctx context.Context, in, out tensor.Map) error {
	return s.executor.Run(ctx, in, out)
}

// Inputs describes the inputs, in the model's order and with the types that it declares.
func (s *Session) Inputs() []tensor.Info { return s.executor.Inputs.Clone() }

// Outputs describes the outputs, in the model's order and with the types that it
// declares. A sequence or a map is no tensor, and is left out.
func (s *Session) Outputs() []tensor.Info { return s.executor.Outputs.Clone() }

// Concurrency returns how many runs can be in flight at once. It is [Options.Concurrency],
// or 1 where runs must take turns, as on the caller's stream.
func (s *Session) Concurrency() int { return s.executor.Concurrency() }

// Metadata returns an ONNX model's metadata_props, or the fields that Ultralytics
// puts before a plan. Of those, a value that is not a string stays in JSON.
func (s *Session) Metadata() map[string]string { return maps.Clone(s.metadata) }

// Engines returns the engines that are loaded now, in the order in which they run,
// for inspection. The session closes them, at the latest when a wider one is built.
func (s *Session) Engines() []*trt.Engine { return s.executor.Engines() }

// Close waits for the runs that have begun, and for each [Call] to be released,
// stops any build that no run is waiting for, and frees everything.
// It can be repeated. Later runs give [trt.ErrClosed].
func (s *Session) Close() error {
	s.closing.Do(func() {
		if s.background != nil {
			s.closeErr = s.background.close(s)
		} else {
			s.closeErr = errors.Join(s.executor.Close(), s.compiled.close())
		}
	})
	return s.closeErr
}

// State holds the outputs of one run that are inputs of the next: the key-value cache of a language
// model, or the memory of a recurrent one. It stays on the GPU if an engine takes it there.
//
// A session serves any number of states at once. Calls on one state take turns.
type State struct{ state *execute.State }

// StateOptions are the options of [Session.NewState].
type StateOptions struct {
	// MaxLength is the most positions that a growing cache may have. Its memory is set aside at the
	// first run. Zero leaves the limit to the session's profiles.
	MaxLength int64
}

// NewState returns an empty state. feeds maps outputs to the inputs that they feed. A * stands for
// the same text on both sides, as in {"present.*": "past_key_values.*"}. opts may be nil.
//
// In an empty state, the axis that grows has the size 0, so its profile must start there. Tensors
// that do not grow are zeros, and a batch axis takes its size from the first run's inputs.
func (s *Session) NewState(feeds map[string]string, opts *StateOptions) (*State, error) {
	state, err := s.executor.NewState(feeds, cmp.Or(opts, &StateOptions{}).MaxLength)
	if err != nil {
		return nil, err
	}
	return &State{state}, nil
}

// Run is [Session.Run] without the inputs and outputs that the state holds, and advances it.
// A run that fails, or would outgrow the state's limit, leaves it as it was.
func (s *State) Run(ctx context.Context, in tensor.Map) (tensor.Map, error) {
	out := tensor.Map{}
	if err := s.state.Run(ctx, in, out); err != nil {
		return nil, err
	}
	return out, nil
}

// RunInto is [State.Run] into out, as [Session.RunInto] is. A step of one engine allocates nothing.
func (s *State) RunInto(ctx context.Context, in, out tensor.Map) error {
	return s.state.Run(ctx, in, out)
}

// Len returns how many positions a growing cache holds. It is 0 for a state that does not grow.
func (s *State) Len() int64 { return s.state.Len() }

// Reset makes the state empty again, and keeps its memory.
func (s *State) Reset() { s.state.Reset() }

// Truncate cuts a growing cache back to its first n positions. Any state can be cut back to 0, which resets it.
func (s *State) Truncate(n int64) error { return s.state.Truncate(n) }

// Read returns a copy of the state in Go memory, by the names of the inputs.
func (s *State) Read() (tensor.Map, error) { return s.state.Read() }

// Write replaces the whole state with a copy of host tensors, such as [State.Read] gives.
func (s *State) Write(values tensor.Map) error { return s.state.Write(values) }

// Close frees the state's memory, before or after the session's Close. It can be repeated.
func (s *State) Close() error { return s.state.Close() }
