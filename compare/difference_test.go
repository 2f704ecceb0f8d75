package compare

import (
	"encoding/json"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func row[T tensor.Element](v ...T) tensor.Tensor { return tensor.Of(v, int64(len(v))) }

func TestDiffer(t *testing.T) {
	nan, inf, long := math.NaN(), math.Inf(1), slices.Repeat([]float32{1}, 9000)
	for name, c := range map[string]struct {
		got, want tensor.Tensor
		inner     bool
		problem   string
	}{
		"close":           {row(100.5, 0.005), row(100.0, 0), false, ""},
		"empty":           {row[float32](), row[float32](), false, ""},
		"zeros":           {row(0.0), row(0.0), false, ""},
		"far":             {row(100.0, 0.5), row(100.0, 0), false, "1 of 2"},
		"inner, by peak":  {row(100.0, 0.5), row(100.0, 0), true, ""},
		"small, turned":   {row(0.001, 0), row(0, 0.001), false, "cosine"},
		"NaN on both":     {row(nan), row(nan), false, "NaN"},
		"inner NaN, both": {row(nan), row(nan), true, ""},
		"inner NaN":       {row(nan), row(1.0), true, "NaN"},
		"same infinity":   {row(inf, 1), row(inf, 1), false, ""},
		"other infinity":  {row(inf), row(-inf), false, "infinity"},
		"huge":            {row(math.MaxFloat64), row(-math.MaxFloat64), false, "1 of 1"},
		"shape":           {row(1.0, 2), row(1.0), false, "float64[2], and the reference is float64[1]"},
		"index":           {row[int64](1<<60 + 1), row[int64](1 << 60), false, "1 of 1"},
		"bool":            {row(true, false), row(true, true), false, "1 of 2"},
		"last piece":      {row(slices.Concat(long, []float32{2})...), row(slices.Concat(long, []float32{1})...), false, "1 of 9001"},
	} {
		d, err := differ("y", c.got, c.want, DefaultTolerance(), c.inner)
		require.NoError(t, err, name)
		assert.Equal(t, c.problem != "", d.wrong(), name)
		assert.Contains(t, d.Problem, c.problem, name)
		_, err = json.Marshal(d)
		assert.NoError(t, err, name)
	}

	d, err := differ("y", row(3, 4, nan, inf), row(4.0, 3, 1, 1), Tolerance{}, false)
	require.NoError(t, err)
	assert.InDeltaSlice(t, []float64{1, 1.0 / 3, 0.96}, []float64{d.MaxAbsolute, d.MaxRelative, d.Cosine}, 1e-12)
	assert.Equal(t, []int64{1, 1, 4}, []int64{d.Session.NaNs, d.Session.Infinities, d.Mismatches})
}

func TestTakeKeepsToTheBudget(t *testing.T) {
	all := []candidate{{name: "a", output: -1, size: 60}, {name: "y", size: 999}, {name: "b", output: -1, size: -1}, {name: "c", output: -1, size: 1}}
	n, names := take(all, 100, 40)
	assert.Equal(t, 3, n)
	assert.Equal(t, []string{"a", "b"}, names)
	_, names = take(all, 1, 40)
	assert.Equal(t, []string{"a"}, names, "a tensor over the budget goes alone")
}
