package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/examples/internal/need"
)

// The figures are those of ONNX Runtime in Python, so neither batching nor padding may change them.
func TestSearch(t *testing.T) {
	need.Backend(t)
	const kitten = "A kitten dozes on the couch."
	want := map[string]float64{
		kitten:                                 0.6186,
		"The dog is barking in the garden.":    0.0719,
		"Interest rates rose again this year.": -0.0342,
	}
	lines := []string{strings.Repeat("Glaciers carve deep valleys. ", 4), strings.Repeat("Stir the rice. ", 100)}
	for line := range want {
		lines = append(lines, slices.Repeat([]string{line}, 6)...)
	}
	matches, stats, err := search(t.Context(), need.Model(t, "minilm"), lines, "The cat is asleep on the sofa.")
	require.NoError(t, err)
	t.Logf("%+v", stats)

	require.Len(t, matches, len(lines))
	assert.Equal(t, kitten, matches[0].line)
	for _, m := range matches {
		require.Contains(t, lines, m.line)
		if similarity, known := want[m.line]; known {
			assert.InDelta(t, similarity, m.similarity, 2e-3, m.line)
		}
	}
	assert.Empty(t, stats.Unbatched)
	assert.EqualValues(t, len(lines)+1, stats.Rows)
}
