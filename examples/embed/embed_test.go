package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/session"
)

func demoDir(t *testing.T) string {
	t.Helper()
	dir := filepath.Join("..", "..", ".tools", "demo")
	for _, name := range []string{"model.onnx", "tokenizer.json"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			t.Skip("SKIPPED: all-MiniLM-L6-v2 is not here. The task demo fetches it:", err)
		}
	}
	return dir
}

// The ids are those that Hugging Face's tokenizers 1.0.0 gives with the same tokenizer.json.
func TestIDsAreTheModelsOwn(t *testing.T) {
	path := filepath.Join(demoDir(t), "tokenizer.json")
	for sentence, want := range map[string][]int64{
		"The cat is asleep on the sofa.":    {101, 1996, 4937, 2003, 6680, 2006, 1996, 10682, 1012, 102},
		"A kitten dozes on the couch.":      {101, 1037, 18401, 2079, 11254, 2006, 1996, 6411, 1012, 102},
		"Naïve café-goers can't pay €3.50!": {101, 15743, 7668, 1011, 2175, 2545, 2064, 1005, 1056, 3477, 1574, 2509, 1012, 2753, 999, 102},
		"東京 is   big\tand 😀 unaffable":      {101, 1879, 1755, 2003, 2502, 1998, 100, 14477, 20961, 3468, 102},
		"İstanbul ÅNGSTRÖM":                 {101, 9960, 17076, 15687, 102},
		"한국어 ガス":                            {101, 1469, 30006, 30021, 29991, 30014, 30020, 29999, 30008, 1700, 30233, 102},
		"":                                  {101, 102},
	} {
		ids, _, _, err := tokenize(path, []string{sentence})
		require.NoError(t, err)
		assert.Equal(t, want, ids, sentence)
	}
}

func TestRowsArePaddedAndCut(t *testing.T) {
	ids, mask, length, err := tokenize(filepath.Join(demoDir(t), "tokenizer.json"), []string{strings.Repeat("cat ", 300), "cat"})
	require.NoError(t, err)
	require.Equal(t, maxTokens, length)
	assert.Equal(t, []int64{4937, 102, 101, 4937, 102, 0}, ids[length-2:length+4])
	assert.Equal(t, []int64{1, 1, 1, 1, 1, 0}, mask[length-2:length+4])
}

// The figures are those of ONNX Runtime in Python, with mean pooling.
func TestSimilarities(t *testing.T) {
	dir := demoDir(t)
	if _, err := session.FallbackVersion(); err != nil {
		t.Skip("SKIPPED: needs ONNX Runtime:", err)
	}
	vectors, where, err := embed(t.Context(), dir, defaultSentences)
	require.NoError(t, err)
	t.Log(where)
	for i, want := range []float64{1, 0.6186, 0.0719, -0.0342} {
		assert.InDelta(t, want, cosine(vectors[0], vectors[i]), 2e-3, defaultSentences[i])
	}
}
