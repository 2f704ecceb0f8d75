package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/examples/internal/need"
)

// The figures are those of ONNX Runtime in Python, with mean pooling.
func TestSimilarities(t *testing.T) {
	need.Backend(t)
	vectors, where, err := embed(t.Context(), need.Model(t, "minilm"), defaultSentences)
	require.NoError(t, err)
	need.RanOnBest(t, where)
	for i, want := range []float64{1, 0.6186, 0.0719, -0.0342} {
		assert.InDelta(t, want, vectors[0].Similarity(vectors[i]), 2e-3, defaultSentences[i])
	}
}
