package minilm

import (
	"fmt"
	"math"

	"github.com/puretrt/puretrt/tensor"
)

// Vector is the meaning of a sentence. Only its direction counts.
type Vector []float64

// Vectors returns a vector for each row of a run: the sum of its tokens' vectors, padding left out.
func Vectors(in, out tensor.Map) ([]Vector, error) {
	mask, err := tensor.Data[int64](in["attention_mask"])
	if err != nil {
		return nil, fmt.Errorf("attention_mask: %w", err)
	}
	states, err := tensor.Data[float32](out["last_hidden_state"])
	if err != nil {
		return nil, fmt.Errorf("last_hidden_state: %w", err)
	}
	shape := out["last_hidden_state"].Shape()
	length, width := int(shape[1]), int(shape[2])
	vectors := make([]Vector, shape[0])
	for i := range vectors {
		vectors[i] = make(Vector, width)
	}
	for i, value := range states {
		token := i / width
		vectors[token/length][i%width] += float64(value) * float64(mask[token])
	}
	return vectors, nil
}

// Similarity is the cosine of the angle between two vectors: 1 for the same meaning, and near 0 for unrelated ones.
func (v Vector) Similarity(w Vector) float64 {
	var vw, vv, ww float64
	for i := range v {
		vw, vv, ww = vw+v[i]*w[i], vv+v[i]*v[i], ww+w[i]*w[i]
	}
	return vw / math.Sqrt(vv*ww)
}
