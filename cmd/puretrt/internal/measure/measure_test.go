package measure

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func TestFigures(t *testing.T) {
	var thousand Times
	for i := range 1000 {
		thousand = append(thousand, float64(i+1))
	}
	assert.Equal(t, Summary{Min: 1, Mean: 500.5, Median: 500.5, P90: 900, P95: 950, P99: 990, Max: 1000}, thousand.Summary())
	assert.Equal(t, 999.0, thousand.Percentile(99.9))
	assert.Equal(t, 10.0, thousand[:10].Percentile(95))
	assert.Equal(t, 2.0, thousand[:3].Median())
	assert.InDelta(t, 50, Times{1, 3}.Variation(), 1e-9)
	assert.Zero(t, Times{}.Summary())
	assert.Equal(t, []string{"0", "0.0123", "1.235", "12346"}, []string{Figure(0), Figure(0.012345), Figure(1.23456), Figure(12345.6)})
}

func TestBothLimitsAreMinimums(t *testing.T) {
	counted := func(l Limits) (n int) {
		p := schedule{Limits: l}
		for now := time.Duration(0); ; now++ {
			run, counts := p.next(now)
			if !run {
				return n
			}
			if assert.Equal(t, now >= l.WarmUp, counts); counts {
				n++
			}
		}
	}
	assert.Equal(t, 7, counted(Limits{WarmUp: 5, Duration: 7, Iterations: 2}))
	assert.Equal(t, 9, counted(Limits{WarmUp: 5, Duration: 7, Iterations: 9}))
	assert.Equal(t, 1, counted(Limits{}))
}

func TestLoopEndsAtTheFirstError(t *testing.T) {
	broken := errors.New("broken")
	_, _, err := timeCalls(t.Context(), 3, Limits{Duration: -1}, func(ctx context.Context, i int) error {
		if i == 1 {
			return broken
		}
		return ctx.Err()
	})
	assert.ErrorIs(t, err, broken)
}

func TestGeneratedInputsAreValid(t *testing.T) {
	for _, c := range []struct {
		name      string
		dt        tensor.DataType
		low, high float64
	}{
		{"input_ids", tensor.TypeInt64, 0, 1}, {"token_type_ids", tensor.TypeInt32, 0, 1}, {"attention_mask", tensor.TypeInt64, 1, 1},
		{"Mask", tensor.TypeBool, 1, 1}, {"x", tensor.TypeFloat16, -1, 1}, {"image", tensor.TypeUint8, 0, 255},
	} {
		x, _, err := Generate(c.name, c.dt, tensor.Shape{64, 64})
		require.NoError(t, err)
		require.Equal(t, c.dt, x.DataType())
		wide, err := As(tensor.TypeFloat64, x)
		require.NoError(t, err)
		values, err := tensor.Data[float64](wide)
		require.NoError(t, err)
		assert.InDeltaSlice(t, []float64{c.low, c.high}, []float64{slices.Min(values), slices.Max(values)}, 0.01, c.name)
	}
	_, _, err := Generate("x", tensor.TypeFloat32, tensor.Shape{-2})
	assert.ErrorContains(t, err, `"x"`)
}

func TestBatchesRepeatRows(t *testing.T) {
	x := tensor.Of([]uint8{1, 2, 3, 4}, 2, 2)
	for n, want := range map[int64][]byte{1: {1, 2}, 3: {1, 2, 3, 4, 1, 2}} {
		batch, err := repeatRows("x", x, n)
		require.NoError(t, err)
		assert.Equal(t, want, batch.Bytes())
	}
	_, err := repeatRows("x", tensor.Zeros(tensor.TypeUint8, 0, 2), 1)
	assert.ErrorContains(t, err, "no row")
}

func TestLayersAddUpWithinARun(t *testing.T) {
	log := &layerLog{times: map[string]Times{}}
	log.ReportLayer("warm-up", time.Hour)
	log.beginRun()
	log.ReportLayer("loop", time.Millisecond)
	log.ReportLayer("loop", 2*time.Millisecond)
	log.beginRun()
	log.ReportLayer("branch", time.Millisecond)
	assert.Equal(t, []Layer{{"loop", 3, 1.5, 1.5, 75}, {"branch", 1, 0.5, 0.5, 25}}, log.profile().Layers)
}
