package pool

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

func TestAnInt32InputTakesInt64DataThatFits(t *testing.T) {
	l, err := newLayout([]tensor.Info{{Name: "ids", DataType: tensor.TypeInt32, Shape: tensor.Shape{-1, 2}}}, nil, Buckets{})
	require.NoError(t, err)
	r, err := l.newRequest(tensor.Map{"ids": tensor.Of([]int64{7, -8}, 1, 2)}, true)
	require.NoError(t, err)
	assert.Equal(t, tensor.Of([]int32{7, -8}, 1, 2).Bytes(), r.inputs[0])
	_, err = l.newRequest(tensor.Map{"ids": tensor.Of([]int64{7, 1 << 40}, 1, 2)}, true)
	assert.ErrorIs(t, err, trt.ErrInput)
}
