package program

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/trt"
)

// Plan is a step's serialized engine, with what it takes to load it.
type Plan struct {
	Data []byte
	// Cached says that Data is a cache entry's memory, which is valid only while the plan is being loaded.
	Cached bool
	// Weights is nil unless the plan is weight-stripped.
	Weights *Weights
	// Kernels is nil unless the kernels that TensorRT for RTX compiles at run time are kept.
	Kernels *Kernels
	// Widened has the profiles of an engine that was built for the shapes of runs.
	Widened []trt.Profile
}

// Weights is the ONNX model to refit a stripped engine from.
type Weights struct {
	Model []byte
	Dir   string // of its external data
}

// Kernels is the content of an engine's runtime cache, and the file that it is kept in.
type Kernels struct {
	Path string
	Data []byte
}

// Varying names the inputs that a step's profiles must cover, where those follow
// the shapes of runs. The value is true for a shape tensor.
type Varying map[string]bool

// Shapes has, for each varying input of one run, its dimensions or, for a shape tensor, its values.
type Shapes map[string][]int64

// Within reports whether one of the profiles takes the shapes. An input that a profile does not mention is free in it.
func (s Shapes) Within(profiles []trt.Profile) bool {
	return slices.ContainsFunc(profiles, func(profile trt.Profile) bool {
		for name, numbers := range s {
			if r, ok := profile[name]; ok && !r.Contains(numbers) {
				return false
			}
		}
		return true
	})
}

// Equal reports whether other has the same numbers.
func (s Shapes) Equal(other Shapes) bool { return maps.EqualFunc(s, other, slices.Equal) }

// Sum adds up the numbers, as a measure of how wide a profile they need.
func (s Shapes) Sum() (sum int64) {
	for _, numbers := range s {
		for _, n := range numbers {
			sum += n
		}
	}
	return sum
}

func (s Shapes) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%q %v", name, s[name]))
	}
	return strings.Join(parts, ", ")
}

// BuildError is TensorRT's failure to make a correct engine of nodes that its parser took.
// The fallback can make up for that, and not for a wrong option or a full disk.
type BuildError struct{ Err error }

func (e *BuildError) Error() string { return "no engine could be built: " + e.Err.Error() }
func (e *BuildError) Unwrap() error { return e.Err }

// IsBuildError reports whether err holds a [*BuildError].
func IsBuildError(err error) bool {
	_, ok := errors.AsType[*BuildError](err)
	return ok
}

// SuggestFallback adds to a [*BuildError] that the fallback would help. It is for sessions that have it off.
func SuggestFallback(err error) error {
	if IsBuildError(err) {
		return fmt.Errorf("%w; the fallback (Options.Fallback, --fallback) would run these nodes on ONNX Runtime", err)
	}
	return err
}

// ErrNeverBuild matches the error for an engine that is not cached, and may not be built.
var ErrNeverBuild = errors.New("never_build is set")
