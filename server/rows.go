package server

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// checkRows returns an error unless the model seems to treat each row by itself. A dynamic
// first axis may be time, or be summed over, and then joining requests would mix their answers.
func (r *recipe) checkRows(ctx context.Context, s *session.Session, profiles []trt.Profile) error {
	var results []tensor.Map
	batches := [][]uint64{{1}, {1, 2}, {1, 3}, {3, 2}, {2, 1}}
	for _, seeds := range batches {
		inputs, err := r.sample(seeds, profiles)
		if err != nil {
			return err
		}
		outputs, err := s.Run(ctx, inputs)
		if err != nil {
			return fmt.Errorf("a trial with made-up rows failed: %w", err)
		}
		for name, t := range outputs {
			if len(t.Shape()) == 0 || t.Shape()[0] != int64(len(seeds)) {
				return fmt.Errorf("output %q has the shape %v for %d rows", name, t.Shape(), len(seeds))
			}
		}
		results = append(results, outputs)
	}
	for name, alone := range results[0] {
		row := func(batch, i int) []byte {
			data := results[batch][name].Bytes()
			return data[i*len(data)/2:][:len(data)/2]
		}
		// The same kernels give the same bits. Another batch size or place may round differently.
		if !bytes.Equal(row(1, 0), row(2, 0)) || !bytes.Equal(row(1, 1), row(3, 1)) || !near(alone, row(1, 0)) || !near(alone, row(4, 1)) {
			return fmt.Errorf("a row of output %q changes with the other rows", name)
		}
	}
	return nil
}

// sample makes a batch with one row for each seed. Integers are 0 or 1, which suits indices and masks.
func (r *recipe) sample(seeds []uint64, profiles []trt.Profile) (tensor.Map, error) {
	inputs := tensor.Map{}
	for i, in := range r.Inputs {
		shape := slices.Clone(in.Shape)
		for axis, n := range shape {
			if n < 0 {
				shape[axis] = r.Axis[1]
			}
		}
		if len(profiles) > 0 && len(profiles[0][in.Name].Opt) == len(shape) {
			copy(shape, profiles[0][in.Name].Opt)
		}
		shape[0] = int64(len(seeds))
		if n := shape.Len(); n <= 0 || n > 1<<26 {
			return nil, fmt.Errorf("no trial can be made with input %q of the shape %v", in.Name, shape)
		}
		var values []float32
		for _, seed := range seeds {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for j := range shape[1:].Len() {
				v := 2 * random.Float32()
				if j == 0 { // Even rows of one integer must differ.
					v = float32(seed%2) + v/4
				}
				values = append(values, v)
			}
		}
		inputs[in.Name] = tensor.Zeros(in.DataType, shape...)
		if err := tensor.Convert(inputs[in.Name], tensor.Of(values, shape...)); err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// near reports whether data is t, to within what half precision can differ by.
func near(t tensor.Tensor, data []byte) bool {
	other := tensor.FromBytes(t.DataType(), data, t.Shape()...)
	a, b := make([]float64, t.Shape().Len()), make([]float64, t.Shape().Len())
	if tensor.Convert(tensor.Of(a, t.Shape()...), t) != nil || tensor.Convert(tensor.Of(b, t.Shape()...), other) != nil {
		return false
	}
	var difference, size float64
	for i := range a {
		difference, size = max(difference, math.Abs(a[i]-b[i])), max(size, math.Abs(a[i]))
	}
	return difference <= size/50
}
