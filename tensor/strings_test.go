package tensor_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func TestStrings(t *testing.T) {
	x := tensor.OfStrings([]string{"a\x00b", "", "é"}, 3)
	assert.Equal(t, "\x03\x00\x00\x00a\x00b\x00\x00\x00\x00\x02\x00\x00\x00é", string(x.Bytes()))
	values, err := tensor.Strings(x)
	require.NoError(t, err)
	assert.Equal(t, []string{"a\x00b", "", "é"}, values)

	for size := range len(x.Bytes()) {
		assert.Error(t, tensor.FromBytes(tensor.TypeString, x.Bytes()[:size], 3).Validate(), size)
	}
	assert.ErrorContains(t, tensor.OfStrings([]string{"a"}, 2).Validate(), "does not fit its 1 elements")
	assert.ErrorContains(t, tensor.FromBytes(tensor.TypeString, []byte{255, 255, 255, 255, 0}, 1).Validate(), "cut short")
	assert.NoError(t, tensor.OfStrings(nil, 0, 2).Validate())
	assert.ErrorContains(t, tensor.Convert(tensor.OfStrings([]string{""}), tensor.OfStrings([]string{"long"})), "strings")
	_, err = tensor.Strings(tensor.Of([]float32{1}))
	assert.ErrorContains(t, err, "not strings")
	_, err = tensor.Data[uint8](x)
	assert.ErrorContains(t, err, "holds string")
}
