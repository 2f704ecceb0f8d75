package wire

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func classify(x tensor.Tensor, k int64, batched bool, reserve func(int64) error) (tensor.Tensor, error) {
	r, out := Response{Tensors: tensor.Map{"y": x}}, Output{Name: "y", Classes: k}
	err := r.Classify(out, batched, nil, reserve)
	return r.Tensor(out), err
}

func unlimited(int64) error { return nil }

func TestClassify(t *testing.T) {
	check := func(x tensor.Tensor, k int64, batched bool, want tensor.Tensor) {
		t.Helper()
		got, err := classify(x, k, batched, unlimited)
		require.NoError(t, err)
		assert.Equal(t, want.Shape(), got.Shape())
		assert.Equal(t, string(want.Bytes()), string(got.Bytes()))
	}
	inf := math.Inf(1)
	check(tensor.Of([]float64{math.NaN(), -inf, math.Copysign(0, -1), 0, inf, -1.5}, 6), math.MaxInt64, false,
		tensor.OfStrings([]string{"inf:4", "-0.000000:2", "0.000000:3", "-1.500000:5", "-inf:1", "nan:0"}, 6))
	check(tensor.Of([]int8{-3, 2, -1, -2}, 2, 2), 1, true, tensor.OfStrings([]string{"2:1", "-1:0"}, 2, 1))
	check(tensor.Of([]int8{-3, 2, -1, -2}, 2, 2), 2, false, tensor.OfStrings([]string{"2:1", "-1:2"}, 2))
	check(tensor.Of([]uint64{1<<64 - 2, 1<<64 - 1}, 2), 1, false, tensor.OfStrings([]string{"18446744073709551615:1"}, 1))
	check(tensor.Of([]tensor.Float16{tensor.NewFloat16(0.5)}), 3, true, tensor.OfStrings([]string{"0.500000:0"}, 1))
	check(tensor.Zeros(tensor.TypeFloat32, 2, 0), 3, true, tensor.OfStrings(nil, 2, 0))

	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		values := make([]int16, 1+random.IntN(60))
		order := make([]int, len(values))
		for i := range values {
			values[i], order[i] = int16(random.IntN(21)-10), i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
		var want []string
		for _, i := range order[:1+random.IntN(len(order))] {
			want = append(want, fmt.Sprint(values[i], ":", i))
		}
		k := int64(len(want))
		check(tensor.Of(values, int64(len(values))), k, false, tensor.OfStrings(want, k))
	}
}

func TestClassifyRefuses(t *testing.T) {
	_, err := classify(tensor.Of([]bool{true}, 1), 1, false, unlimited)
	require.ErrorContains(t, err, "needs numbers")
	_, err = classify(tensor.Zeros(tensor.TypeUint8, maxClasses+1), 1, false, unlimited)
	require.ErrorContains(t, err, "at most")
	full, used := errors.New("full"), int64(0)
	_, err = classify(tensor.Zeros(tensor.TypeUint8, 1000, 10), 10, true, func(n int64) error {
		used += n
		if used > 50_000 {
			return full
		}
		return nil
	})
	assert.ErrorIs(t, err, full)
}

func TestStringsInJSON(t *testing.T) {
	r := Response{Outputs: []Output{{Name: "y"}}, Tensors: tensor.Map{"y": tensor.OfStrings([]string{"", string(make([]byte, 500)), "ü"}, 3)}}
	encoded, _, err := r.AppendJSON(nil)
	require.NoError(t, err)
	assert.Contains(t, string(encoded), `\u0000","ü"]`)
	assert.GreaterOrEqual(t, r.EstimateJSON(), int64(len(encoded)))
	r.Tensors["y"] = tensor.OfStrings([]string{"\xff"}, 1)
	_, _, err = r.AppendJSON(nil)
	assert.ErrorContains(t, err, "binary_data")
}
