package gpu_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// hostMemoryVandal breaks io.Writer's rule against changing its argument, and then fails.
type hostMemoryVandal struct{}

func (hostMemoryVandal) Write(p []byte) (int, error) {
	clear(p)
	return 0, io.ErrClosedPipe
}

func TestHostMemory(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := g.Builder(t)
		network := harness.Open(b.Parse(harness.Bytes(t, "mlp.onnx"), nil))(t)
		m := harness.Open(b.Build(t.Context(), network, &builder.Config{OptimizationLevel: new(0)}))(t)
		require.NoError(t, errors.Join(b.Close(), network.Close()))

		want := harness.Must(m.Bytes())(t)
		harness.Open(g.Runtime(t, nil).Load(want))(t)
		dataType := m.DataType()
		assert.Equal(t, 8, dataType.Bits(), dataType)

		clear(harness.Must(m.Bytes())(t))
		_, err := m.WriteTo(hostMemoryVandal{})
		assert.ErrorIs(t, err, io.ErrClosedPipe)
		_, err = m.WriteTo(nil)
		assert.ErrorContains(t, err, "nil")
		var written bytes.Buffer
		assert.Equal(t, m.Len(), harness.Must(m.WriteTo(&written))(t))
		assert.True(t, bytes.Equal(want, written.Bytes()), "only copies are handed out")
		assert.NoError(t, iotest.TestReader(io.NewSectionReader(m, 0, m.Len()), want))
		_, err = m.ReadAt(make([]byte, 1), m.Len())
		assert.ErrorIs(t, err, io.EOF)
		_, err = m.ReadAt(make([]byte, 1), -1)
		assert.Error(t, err)

		dir := filepath.Join(t.TempDir(), "new", "folder")
		path := filepath.Join(dir, "model.plan")
		require.NoError(t, m.Save(path))
		require.NoError(t, os.WriteFile(path, []byte("old"), 0o644))
		held := harness.Open(files.Open(path))(t)
		require.NoError(t, m.Save(path))
		assert.Equal(t, "old", string(harness.Must(io.ReadAll(held))(t)), "the old file is replaced, not overwritten")
		assert.ErrorContains(t, m.Save(" "), "blank")
		assert.ErrorContains(t, m.Save(dir), dir)
		assert.Len(t, harness.Must(os.ReadDir(filepath.Dir(dir)))(t), 1, "a failed save leaves nothing")

		reader := harness.Must(m.NewReader())(t)
		require.NoError(t, errors.Join(m.Close(), m.Close()))
		assert.True(t, bytes.Equal(want, harness.Must(io.ReadAll(reader))(t)))
		assert.EqualValues(t, len(want), m.Len())
		assert.Equal(t, dataType, m.DataType())
		assert.Equal(t, g.Lib.Version().Line, m.Line())
		_, bytesErr := m.Bytes()
		_, readerErr := m.NewReader()
		_, readErr := m.ReadAt(make([]byte, 1), 0)
		_, writeErr := m.WriteTo(io.Discard)
		for _, err := range []error{bytesErr, readerErr, readErr, writeErr, m.Save(path)} {
			assert.ErrorIs(t, err, trt.ErrClosed)
		}
		assert.True(t, bytes.Equal(want, harness.Must(os.ReadFile(path))(t)))
		assert.Len(t, harness.Must(os.ReadDir(dir))(t), 1)
	})
}
