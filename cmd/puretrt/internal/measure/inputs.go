package measure

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/tensor"
)

// maxGenerated keeps a mistyped shape from ending the process for lack of memory.
const maxGenerated = 8 << 30

// Generate returns random data for an input, seeded by its name, and a description of the values.
// Integers wider than a byte are usually indices, so they are 0 or 1, which are almost always valid.
func Generate(name string, dt tensor.DataType, shape tensor.Shape) (tensor.Tensor, string, error) {
	if _, err := sizeOf(name, dt, shape); err != nil {
		return tensor.Tensor{}, "", err
	}
	seed := fnv.New64a()
	seed.Write([]byte(name))
	random := rand.New(rand.NewPCG(seed.Sum64(), 0))
	about, value := "random 0 or 1", func() float32 { return float32(random.IntN(2)) }
	switch {
	case dt == tensor.TypeFloat8 || dt == tensor.TypeE8M0 || dt.Bits() < 8:
		return tensor.Zeros(dt, shape...), "zero bytes", nil
	case strings.Contains(strings.ToLower(name), "mask"):
		about, value = "all ones", func() float32 { return 1 }
	case slices.Contains([]tensor.DataType{tensor.TypeFloat32, tensor.TypeFloat64, tensor.TypeFloat16, tensor.TypeBFloat16}, dt):
		about, value = "random from -1 to 1", func() float32 { return 2*random.Float32() - 1 }
	case dt == tensor.TypeUint8:
		about, value = "random from 0 to 255", func() float32 { return float32(random.IntN(256)) }
	case dt == tensor.TypeInt8:
		about, value = "random from -128 to 127", func() float32 { return float32(random.IntN(256) - 128) }
	}
	values := make([]float32, shape.Len())
	for i := range values {
		values[i] = value()
	}
	t, err := As(dt, tensor.Of(values, shape...))
	return t, about, err
}

func sizeOf(name string, dt tensor.DataType, shape tensor.Shape) (int64, error) {
	size, err := tensor.ByteSize(dt, shape)
	if err == nil && size > maxGenerated {
		err = fmt.Errorf("%d bytes are too many: give a smaller shape", size)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot make input %q as %s%v: %w", name, dt, shape, err)
	}
	return size, nil
}

// As returns t in another type, or t itself if that is its type.
func As(dt tensor.DataType, t tensor.Tensor) (tensor.Tensor, error) {
	if t.DataType() == dt {
		return t, nil
	}
	converted := tensor.Zeros(dt, t.Shape()...)
	return converted, tensor.Convert(converted, t)
}

// ValuesAs returns the elements of t, converted to T.
func ValuesAs[T tensor.Element](t tensor.Tensor) ([]T, error) {
	values := make([]T, t.Shape().Len())
	return values, tensor.Convert(tensor.Of(values, t.Shape()...), t)
}

// AreValues reports whether the numbers given as an input's shape can only be the values of a shape tensor.
func AreValues(in tensor.Info, numbers tensor.Shape) bool {
	integers := in.DataType == tensor.TypeInt32 || in.DataType == tensor.TypeInt64
	return integers && in.Shape != nil && len(in.Shape) <= 1 && in.Shape.Len() == int64(len(numbers)) && !numbers.Equal(in.Shape)
}

// ShapeValues returns a shape tensor, and a description of its values.
func ShapeValues(in tensor.Info, values tensor.Shape) (tensor.Tensor, string, error) {
	if in.Shape.Len() != int64(len(values)) {
		return tensor.Tensor{}, "", fmt.Errorf("input %q is a shape tensor of %d values, and was given %d: %v", in.Name, in.Shape.Len(), len(values), values)
	}
	t, err := As(in.DataType, tensor.Of(values, in.Shape...))
	return t, "the values " + values.String(), err
}

// repeatRows repeats or cuts t's rows until there are n.
func repeatRows(name string, t tensor.Tensor, n int64) (tensor.Tensor, error) {
	shape := slices.Clone(t.Shape())
	if len(shape) == 0 || shape[0] == n {
		return t, nil
	}
	shape[0] = n
	size, err := sizeOf(name, t.DataType(), shape)
	if err != nil {
		return t, err
	}
	if size > 0 && len(t.Bytes()) == 0 {
		return t, fmt.Errorf("input %q has no row to make a batch of", name)
	}
	batch := tensor.Zeros(t.DataType(), shape...)
	for rest := batch.Bytes(); len(rest) > 0; {
		rest = rest[copy(rest, t.Bytes()):]
	}
	return batch, nil
}
