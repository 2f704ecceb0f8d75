package tensor_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func TestDataTypeText(t *testing.T) {
	var got tensor.DataType
	for i := range 256 {
		text, err := tensor.DataType(i).MarshalText()
		require.NoError(t, err)
		require.NoError(t, got.UnmarshalText(text))
		assert.EqualValues(t, i, got)
	}
	require.NoError(t, got.UnmarshalText([]byte(" FP16")))
	assert.Equal(t, tensor.TypeFloat16, got)
	assert.ErrorContains(t, got.UnmarshalText([]byte("float33")), "float33")
}

func TestSizes(t *testing.T) {
	for _, c := range []struct {
		dt         tensor.DataType
		shape      tensor.Shape
		len, bytes int64
		err        string
	}{
		{tensor.TypeFloat32, nil, 1, 4, ""},
		{tensor.TypeFloat16, tensor.Shape{2, 3}, 6, 12, ""},
		{tensor.TypeInt4, tensor.Shape{3}, 3, 2, ""},
		{tensor.TypeUint8, tensor.Shape{math.MaxInt64}, math.MaxInt64, math.MaxInt64, ""},
		{tensor.TypeInt64, tensor.Shape{1 << 62, 1 << 62, 0}, 0, 0, ""},
		{tensor.TypeInt16, tensor.Shape{1 << 62}, 1 << 62, 0, "too large"},
		{tensor.TypeInt4, tensor.Shape{1 << 32, 1 << 32}, -1, 0, "too large"},
		{tensor.TypeBool, tensor.Shape{0, -1}, -1, 0, "dynamic"},
		{tensor.TypeUndefined, nil, 1, 0, "no fixed size"},
	} {
		assert.Equal(t, c.len, c.shape.Len(), c)
		n, err := tensor.ByteSize(c.dt, c.shape)
		assert.Equal(t, c.bytes, n, c)
		if c.err == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.err)
		}
	}
}

func TestData(t *testing.T) {
	src := []int32{1, 2}
	got, err := tensor.Data[int32](tensor.Of(src, 2))
	require.NoError(t, err)
	assert.Same(t, &src[0], &got[0])

	got, err = tensor.Data[int32](tensor.Of[int32](nil, 0, 3))
	require.NoError(t, err)
	assert.Empty(t, got)

	odd := tensor.Of([]int32{0x500, 0}, 2).Bytes()[1:5]
	got, err = tensor.Data[int32](tensor.FromBytes(tensor.TypeInt32, odd, 1))
	require.NoError(t, err)
	assert.Equal(t, []int32{5}, got)

	_, err = tensor.Data[uint16](tensor.Zeros(tensor.TypeFloat16, 1))
	assert.ErrorContains(t, err, "holds float16, not uint16")
	_, err = tensor.Data[float32](tensor.Map{}["typo"])
	assert.ErrorContains(t, err, "check the name")
	_, err = tensor.Data[int32](tensor.FromBytes(tensor.TypeInt32, odd[:3], 1))
	assert.ErrorContains(t, err, "needs 4 bytes")
}

func TestValidate(t *testing.T) {
	assert.NoError(t, tensor.Of([]bool{true}).Validate())
	assert.ErrorContains(t, tensor.Of([]float32{1, 2}, 3).Validate(), "float32[3] needs 3 elements, but the data has 2")
	assert.ErrorContains(t, tensor.Of([]float32{1, 2}).Validate(), "give its dimensions")
	assert.ErrorContains(t, tensor.Zeros(tensor.TypeInt8, -1).Validate(), "dynamic")
}

func TestResize(t *testing.T) {
	x := tensor.Zeros(tensor.TypeFloat32, 4, 4)
	first := &x.Bytes()[0]
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		x = x.Resize(tensor.TypeInt8, tensor.Shape{0})
		x = x.Resize(tensor.TypeInt64, tensor.Shape{2, 4})
	}))
	assert.Same(t, first, &x.Bytes()[0])
	assert.Equal(t, "int64[2 4]", x.String())
	assert.NoError(t, x.Resize(tensor.TypeInt64, tensor.Shape{2, 4, 2}).Validate())

	// Neither the caller's dimensions nor the rest of its array are taken over.
	data, dims := []uint8{1, 2}, []int64{1}
	clear(tensor.Of(data[:1], dims...).Resize(tensor.TypeUint8, tensor.Shape{2}).Bytes())
	assert.Equal(t, []uint8{1, 2}, data)
	assert.Equal(t, []int64{1}, dims)
}
