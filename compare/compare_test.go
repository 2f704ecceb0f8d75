package compare_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/compare"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestAnInvalidModelIsNamedOnce(t *testing.T) {
	path := onnxtest.New().Node("Relu", "missing", "y").Output("y", tensor.TypeFloat32, 1).File(t)
	_, err := compare.Run(t.Context(), path, nil, nil)
	require.ErrorIs(t, err, onnx.ErrInvalid)
	assert.Equal(t, 1, strings.Count(err.Error(), path), err)
}
