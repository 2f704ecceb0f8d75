package precision

import (
	"bytes"
	"fmt"
	"io"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// scanChunk is how many external weights are in memory at a time.
const scanChunk = 1 << 18

// scan passes the elements of a float32 tensor to visit, in order.
func (e *editor) scan(t *onnx.TensorProto, visit func([]float32)) error {
	var r *io.SectionReader
	if t.IsExternal() {
		section, f, err := e.model.OpenTensor(t)
		if err != nil {
			return fmt.Errorf("reading the weights %q: %w", t.GetName(), err)
		}
		defer func() { _ = f.Close() }()
		r = section
	} else {
		whole, err := t.Tensor()
		if err != nil {
			return err
		}
		r = io.NewSectionReader(bytes.NewReader(whole.Bytes()), 0, int64(len(whole.Bytes())))
	}
	// Raw data lies wherever the file put it, so it goes through an aligned buffer.
	buffer := make([]float32, min(r.Size()/4, scanChunk))
	for left := r.Size() / 4; left > 0; left -= int64(len(buffer)) {
		buffer = buffer[:min(left, scanChunk)]
		if _, err := io.ReadFull(r, tensor.Of(buffer, int64(len(buffer))).Bytes()); err != nil {
			return fmt.Errorf("reading the weights %q: %w", t.GetName(), err)
		}
		visit(buffer)
	}
	return nil
}

// narrow returns a float32 tensor in 16 bits, rounded to nearest even.
func (e *editor) narrow(t *onnx.TensorProto, name string, elem tensor.DataType) (*onnx.TensorProto, error) {
	out := tensor.Zeros(elem, t.GetDims()...)
	rest := out.Bytes()
	err := e.scan(t, func(chunk []float32) {
		n := int64(len(chunk))
		_ = tensor.Convert(tensor.FromBytes(elem, rest[:2*n], n), tensor.Of(chunk, n)) // Every float fits another type of floats.
		rest = rest[2*n:]
	})
	return onnx.NewTensor(name, out), err
}

func floatTensor(name string, dims []int64, values ...float32) *onnx.TensorProto {
	return onnx.NewTensor(name, tensor.Of(values, dims...))
}

func int64Tensor(name string, values ...int64) *onnx.TensorProto {
	return onnx.NewTensor(name, tensor.Of(values, int64(len(values))))
}
