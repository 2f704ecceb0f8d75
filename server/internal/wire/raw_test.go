package wire

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func TestDecodeRaw(t *testing.T) {
	var r Request
	decode := func(dt tensor.DataType, shape tensor.Shape, batched bool, body string) error {
		return r.DecodeRaw([]tensor.Info{{Name: "x", DataType: dt, Shape: shape}}, batched, []byte(body), 16)
	}
	require.NoError(t, decode(tensor.TypeUint16, tensor.Shape{-1, 2}, false, "aabbccdd"))
	assert.Equal(t, tensor.Shape{2, 2}, r.Inputs["x"].Shape())
	require.NoError(t, decode(tensor.TypeString, tensor.Shape{-1, 1}, true, "jpeg"))
	assert.Equal(t, "\x04\x00\x00\x00jpeg", string(r.Inputs["x"].Bytes()))

	require.ErrorIs(t, decode(tensor.TypeUint8, tensor.Shape{-1}, false, "more than sixteen bytes"), ErrTooLarge)
	require.ErrorContains(t, decode(tensor.TypeUint16, tensor.Shape{-1}, false, "aab"), "the request has 3")
	require.ErrorContains(t, decode(tensor.TypeString, tensor.Shape{2}, false, "a"), "one BYTES element")
	require.ErrorContains(t, decode(tensor.TypeUint8, nil, false, "a"), "does not follow")
	require.ErrorContains(t, r.DecodeRaw(make([]tensor.Info, 2), false, nil, 16), "one input")
}

func FuzzDecodeRaw(f *testing.F) {
	f.Add(uint8(tensor.TypeFloat32), []byte{0, 3}, true, []byte("12345678"))
	f.Add(uint8(tensor.TypeString), []byte{2}, false, []byte("text"))
	f.Fuzz(func(t *testing.T, dt uint8, dims []byte, batched bool, body []byte) {
		info := tensor.Info{Name: "x", DataType: tensor.DataType(dt), Shape: tensor.Shape{}}
		if TypeName(info.DataType) == "" {
			return // A model with such an input does not load.
		}
		for _, n := range dims {
			info.Shape = append(info.Shape, int64(n)-1)
		}
		var r Request
		if echoed(t, &r, r.DecodeRaw([]tensor.Info{info}, batched, body, limit)) == nil {
			return
		}
		require.True(t, bytes.HasSuffix(r.Inputs["x"].Bytes(), body))
		if classes, err := classify(r.Inputs["x"], 2, batched, unlimited); err == nil {
			require.NoError(t, classes.Validate())
		}
	})
}
