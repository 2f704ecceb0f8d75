package wire

import (
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// DecodeRaw decodes a raw binary request, whose body is the data of a model's only input. If the model takes
// batches that is one row. The body's size gives the one other dynamic axis that the input may have.
func (r *Request) DecodeRaw(inputs []tensor.Info, batched bool, body []byte, limit int64) error {
	r.Reset()
	r.Binary = true
	if len(inputs) != 1 {
		return malformed("a raw binary request needs a model with one input, and this one has %d", len(inputs))
	}
	info := inputs[0]
	shape := slices.Clone(info.Shape)
	if batched && len(shape) > 0 {
		shape[0] = 1
	}
	axis := slices.Index(shape, -1)
	if axis >= 0 {
		shape[axis] = 1
	}
	switch {
	case shape == nil || shape.Len() < 0:
		return malformed("the shape of input %q does not follow from the size of a raw binary request: it has more than one dynamic axis besides the batch", info.Name)
	case info.DataType == tensor.TypeString && shape.Len() != 1:
		return malformed("a raw binary request is one BYTES element, and input %q has the shape %v", info.Name, info.Shape)
	case info.DataType == tensor.TypeString:
		if err := r.reserve(int64(len(body))); err != nil {
			return err
		}
		body = tensor.AppendString(nil, body)
	case axis >= 0 && shape.Len() > 0:
		shape[axis] = int64(len(body)) / int64(info.DataType.Bits()/8) / shape.Len()
	}
	in, err := r.declare(info.Name, TypeName(info.DataType), shape, limit)
	if err != nil {
		return err
	}
	return r.add(in, body)
}
