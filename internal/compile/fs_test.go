package compile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

func TestWeightsFromAnFSReachTheParserWhateverTheirSize(t *testing.T) {
	w := tensor.Of([]float32{1, 2, 3}, 3)
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 3).External("w", w, "w.bin").Node("Add", "x w", "y").Output("y", tensor.TypeFloat32, 3).File(t)
	source, err := FSSource(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	require.NoError(t, err)
	require.NoError(t, source.Read("", nil))

	for limit, inFile := range map[int]bool{onnx.MaxFileSize: false, 10: true} {
		m, o, remove, err := inliningBuilder{limit: limit}.prepare(source.Model, &builder.ParseOptions{})
		require.NoError(t, err)
		data, err := m.Marshal()
		require.NoError(t, err)
		parsed, err := onnx.Parse(data, o.Dir)
		require.NoError(t, err)
		got, err := parsed.Tensor(parsed.Graph.Initializer[0])
		require.NoError(t, err)
		assert.Equal(t, w.Bytes(), got.Bytes())
		assert.Equal(t, inFile, o.Dir != "")
		remove()
		assert.NoDirExists(t, o.Dir)
		assert.Equal(t, []string{"w.bin"}, source.Model.ExternalFiles(), "the model stays as it was")
	}
}
