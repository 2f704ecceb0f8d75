package trt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
)

// HostMemory is a block of bytes that TensorRT owns, such as a plan that it has
// just built. It is safe for concurrent use. Len, DataType and Line still answer after Close.
type HostMemory native.HostMemory

func (m *HostMemory) block() *native.HostMemory { return (*native.HostMemory)(m) }

func newHostMemory(c *native.Call, ptr native.Ptr, parent *native.Handle) (*HostMemory, error) {
	m, err := native.NewHostMemory(c, ptr, parent)
	return (*HostMemory)(m), err
}

// Len returns the size in bytes.
func (m *HostMemory) Len() int64 { return int64(len(m.block().Data())) }

// DataType returns the type that TensorRT gives for the contents.
func (m *HostMemory) DataType() tensor.DataType { return m.block().DataType() }

// Line returns the line of the library that made the block.
func (m *HostMemory) Line() abi.Line { return m.block().Line() }

// use lends fn the native bytes.
func use[T any](m *HostMemory, fn func(data []byte) (T, error)) (result T, err error) {
	h := native.HandleOf(m)
	if err := h.Enter(); err != nil {
		return result, err
	}
	defer h.Leave()
	return fn(m.block().Data())
}

// Bytes returns a copy of the contents.
func (m *HostMemory) Bytes() ([]byte, error) {
	return use(m, func(data []byte) ([]byte, error) { return append([]byte{}, data...), nil })
}

// NewReader returns a reader of a copy of the contents, which outlives Close.
func (m *HostMemory) NewReader() (*bytes.Reader, error) {
	data, err := m.Bytes()
	if err != nil {
		return nil, err
	}
	return bytes.NewReader(data), nil
}

// ReadAt implements [io.ReaderAt], without a copy of the whole.
func (m *HostMemory) ReadAt(p []byte, offset int64) (int, error) {
	return use(m, func(data []byte) (int, error) { return bytes.NewReader(data).ReadAt(p, offset) })
}

// WriteTo implements [io.WriterTo]. The contents pass through a small buffer, so
// that w never sees native memory and no copy of the whole is made.
func (m *HostMemory) WriteTo(w io.Writer) (int64, error) {
	if w == nil {
		return 0, errors.New("write host memory: the writer is nil")
	}
	return use(m, func(data []byte) (int64, error) {
		// The wrappers hide the methods that would let CopyBuffer skip the buffer.
		return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, min(len(data)+1, 1<<20)))
	})
}

// Save writes the contents to a file, creating its folders. The file appears
// whole or not at all, and an older one stays if saving fails.
func (m *HostMemory) Save(path string) error {
	if strings.TrimSpace(path) == "" {
		return errors.New("save host memory: the path is blank")
	}
	_, err := use(m, func(data []byte) (struct{}, error) { return struct{}{}, files.Write(path, bytes.NewReader(data)) })
	if err != nil {
		return fmt.Errorf("save %s: %w", path, err)
	}
	return nil
}

// Close frees the block.
func (m *HostMemory) Close() error { return native.HandleOf(m).Close() }
