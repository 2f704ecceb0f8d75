package precision

import (
	"fmt"
	"io"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// scanChunk is how many external weights are in memory at a time.
const scanChunk = 1 << 18

// scan passes the elements of a float32 tensor to visit, in order.
func (e *editor) scan(t *onnx.TensorProto, visit func([]float32)) error {
	if t.IsExternal() {
		if err := e.scanExternal(t, visit); err != nil {
			return fmt.Errorf("reading the weights %q: %w", t.GetName(), err)
		}
		return nil
	}
	whole, err := t.Tensor()
	if err != nil {
		return err
	}
	// Raw data lies wherever the file put it, so it goes through an aligned buffer.
	raw := whole.Bytes()
	buffer := make([]float32, min(len(raw)/4, scanChunk))
	for len(raw) >= 4 {
		n := copy(tensor.Of(buffer, int64(len(buffer))).Bytes(), raw)
		visit(buffer[:n/4])
		raw = raw[n:]
	}
	return nil
}

func (e *editor) scanExternal(t *onnx.TensorProto, visit func([]float32)) error {
	where, err := t.External()
	if err != nil {
		return err
	}
	f, _, err := e.model.OpenExternal(where.Location)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	r := io.NewSectionReader(f, where.Offset, where.Length)
	buffer := make([]float32, min(where.Length/4, scanChunk))
	for left := where.Length / 4; left > 0; left -= int64(len(buffer)) {
		buffer = buffer[:min(left, scanChunk)]
		if _, err := io.ReadFull(r, tensor.Of(buffer, int64(len(buffer))).Bytes()); err != nil {
			return fmt.Errorf("%s is incomplete: %w", where.Location, err)
		}
		visit(buffer)
	}
	return nil
}

// narrow returns a float32 tensor in 16 bits, rounded to nearest even.
func (e *editor) narrow(t *onnx.TensorProto, name string, elem tensor.DataType) (*onnx.TensorProto, error) {
	out := tensor.Zeros(elem, t.GetDims()...)
	raw := out.Bytes()
	err := e.scan(t, func(chunk []float32) {
		for _, x := range chunk {
			var bits uint16
			if elem == tensor.TypeFloat16 {
				bits = uint16(tensor.NewFloat16(x))
			} else {
				bits = uint16(tensor.NewBFloat16(x))
			}
			raw[0], raw[1], raw = byte(bits), byte(bits>>8), raw[2:]
		}
	})
	return onnx.NewTensor(name, out), err
}

func floatTensor(name string, dims []int64, values ...float32) *onnx.TensorProto {
	return onnx.NewTensor(name, tensor.Of(values, dims...))
}

func int64Tensor(name string, values ...int64) *onnx.TensorProto {
	return onnx.NewTensor(name, tensor.Of(values, int64(len(values))))
}
