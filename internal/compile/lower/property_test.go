package lower_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// sample is one random case of a property test: a model under construction, and its inputs.
type sample struct {
	*onnxtest.Graph
	t      *rapid.T
	inputs tensor.Map
	// tolerance is both absolute and relative. Integers must be equal.
	tolerance float64
	// want replaces the original's outputs, where ONNX Runtime cannot compute them.
	want tensor.Map
}

// checkRewrite checks on random samples that the named rewrite applies for the target, that
// nothing is refused afterwards, and that ONNX Runtime gives the same for both graphs.
func checkRewrite(t *testing.T, target lower.Target, name string, draw func(s *sample)) {
	t.Helper()
	checkSamples(t, target, draw, func(s *sample, _ *onnx.Model, counts map[string]int) {
		require.Positive(s.t, counts[name], "the rewrites that applied: %v", counts)
	})
}

// checkSamples is checkRewrite with any check of the lowered model.
func checkSamples(t *testing.T, target lower.Target, draw func(s *sample), check func(s *sample, m *onnx.Model, counts map[string]int)) {
	t.Helper()
	orttest.Require(t)
	harness.Property(t, 40, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New(), t: rt, inputs: tensor.Map{}, tolerance: 1e-4}
		draw(s)
		original := s.Model()
		m, counts, err := lowerModel(original, target)
		require.NoError(rt, err)
		check(s, m, counts)
		require.NoError(rt, m.CheckStructure())
		require.Empty(rt, lower.Refusals(m, target))
		if s.want == nil {
			s.want = s.run(original)
		}
		got := s.run(lower.ForParser(m, target))
		for output, want := range s.want {
			s.requireClose(output, want, got[output])
		}
	})
}

func (s *sample) run(m *onnx.Model) tensor.Map {
	session, err := ort.NewSession(context.Background(), m)
	require.NoError(s.t, err)
	defer func() { require.NoError(s.t, session.Close()) }()
	outputs, err := session.Run(context.Background(), s.inputs)
	require.NoError(s.t, err)
	return outputs
}

func (s *sample) requireClose(output string, want, got tensor.Tensor) {
	require.Equal(s.t, want.DataType(), got.DataType(), output)
	require.True(s.t, slices.Equal(want.Shape(), got.Shape()), "%s has the shape %v, not %v", output, got.Shape(), want.Shape())
	if !slices.Contains([]tensor.DataType{tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeFloat32, tensor.TypeFloat64}, want.DataType()) {
		require.True(s.t, slices.Equal(want.Bytes(), got.Bytes()), "%s is %v, not %v", output, s.values(got), s.values(want))
		return
	}
	have := s.values(got)
	for i, w := range s.values(want) {
		// ONNX Runtime masks scores with the lowest number, where ONNX has -Inf.
		same := w == max(have[i], -math.MaxFloat32) || w == have[i] || math.IsNaN(w) && math.IsNaN(have[i])
		near := !math.IsInf(w, 0) && math.Abs(w-have[i]) <= s.tolerance*(1+math.Abs(w))
		require.True(s.t, same || near, "element %d of %s is %g, not %g", i, output, have[i], w)
	}
}

func (s *sample) values(x tensor.Tensor) []float64 {
	wide := tensor.Zeros(tensor.TypeFloat64, x.Shape()...)
	require.NoError(s.t, tensor.Convert(wide, x))
	all, err := tensor.Data[float64](wide)
	require.NoError(s.t, err)
	return all
}

// between draws an integer, both bounds included.
func (s *sample) between(least, most int64) int64 {
	return rapid.Int64Range(least, most).Draw(s.t, "integer")
}

func (s *sample) flip() bool { return rapid.Bool().Draw(s.t, "flip") }

func pick[T any](s *sample, choices ...T) T { return rapid.SampledFrom(choices).Draw(s.t, "choice") }

// shape draws a shape of a rank between the bounds, with sizes from 1 to 5.
func (s *sample) shape(leastRank, mostRank int) []int64 {
	return rapid.SliceOfN(rapid.Int64Range(1, 5), leastRank, mostRank).Draw(s.t, "shape")
}

// axis draws an axis, which may count from the end.
func (s *sample) axis(rank int) int64 { return s.between(int64(-rank), int64(rank-1)) }

// random draws a tensor of values between the bounds. For an integer type or bool both are included.
func (s *sample) random(dt tensor.DataType, least, most float64, shape ...int64) tensor.Tensor {
	source := rand.New(rand.NewPCG(rapid.Uint64().Draw(s.t, "seed"), 0))
	data := make([]float64, tensor.Shape(shape).Len())
	for i := range data {
		switch dt {
		case tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeFloat32, tensor.TypeFloat64:
			data[i] = least + (most-least)*source.Float64()
		default:
			data[i] = least + float64(source.Int64N(int64(most-least)+1))
		}
	}
	return s.of(dt, data, shape...)
}

// of makes a tensor of any type from its values.
func (s *sample) of(dt tensor.DataType, data []float64, shape ...int64) tensor.Tensor {
	x := tensor.Zeros(dt, shape...)
	require.NoError(s.t, tensor.Convert(x, tensor.Of(data, shape...)))
	return x
}

// floats draws a float32 tensor of values between -2 and 2.
func (s *sample) floats(shape ...int64) tensor.Tensor {
	return s.random(tensor.TypeFloat32, -2, 2, shape...)
}

// feed adds an input with its value. Each of the given axes is declared as dynamic in half of the samples.
func (s *sample) feed(name string, x tensor.Tensor, maybeDynamic ...int) {
	dims := make([]any, len(x.Shape()))
	for i, size := range x.Shape() {
		dims[i] = size
		if slices.Contains(maybeDynamic, i) && s.flip() {
			dims[i] = fmt.Sprint(name, i)
		}
	}
	s.Input(name, x.DataType(), dims...)
	s.inputs[name] = x
}

// anyAxis lets each axis of an input be dynamic: s.feed("x", x, anyAxis...).
var anyAxis = []int{0, 1, 2, 3, 4, 5, 6, 7}

// result adds outputs of a type, with no declared shape.
func (s *sample) result(dt tensor.DataType, names ...string) {
	for _, name := range names {
		s.Output(name, dt, nil)
	}
}
