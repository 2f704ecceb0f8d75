package minilm

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/examples/internal/need"
	"github.com/puretrt/puretrt/tensor"
)

func open(t *testing.T) *Tokenizer {
	t.Helper()
	tokenizer, err := OpenTokenizer(filepath.Join(need.Model(t, "minilm"), "tokenizer.json"))
	require.NoError(t, err)
	return tokenizer
}

func encode(t *testing.T, tokenizer *Tokenizer, sentences ...string) (ids, mask []int64) {
	t.Helper()
	in, err := tokenizer.Inputs(sentences...)
	require.NoError(t, err)
	ids, err = tensor.Data[int64](in["input_ids"])
	require.NoError(t, err)
	mask, err = tensor.Data[int64](in["attention_mask"])
	require.NoError(t, err)
	return ids, mask
}

// The ids are those that Hugging Face's tokenizers 1.0.0 gives with the same tokenizer.json.
func TestIDsAreTheModelsOwn(t *testing.T) {
	tokenizer := open(t)
	for sentence, want := range map[string][]int64{
		"The cat is asleep on the sofa.":    {101, 1996, 4937, 2003, 6680, 2006, 1996, 10682, 1012, 102},
		"A kitten dozes on the couch.":      {101, 1037, 18401, 2079, 11254, 2006, 1996, 6411, 1012, 102},
		"Naïve café-goers can't pay €3.50!": {101, 15743, 7668, 1011, 2175, 2545, 2064, 1005, 1056, 3477, 1574, 2509, 1012, 2753, 999, 102},
		"東京 is   big\tand 😀 unaffable":      {101, 1879, 1755, 2003, 2502, 1998, 100, 14477, 20961, 3468, 102},
		"İstanbul ÅNGSTRÖM":                 {101, 9960, 17076, 15687, 102},
		"한국어 ガス":                            {101, 1469, 30006, 30021, 29991, 30014, 30020, 29999, 30008, 1700, 30233, 102},
		"":                                  {101, 102},
	} {
		ids, _ := encode(t, tokenizer, sentence)
		assert.Equal(t, want, ids, sentence)
	}
}

func TestRowsArePaddedAndCut(t *testing.T) {
	const length = MaxTokens
	ids, mask := encode(t, open(t), strings.Repeat("cat ", 300), "cat")
	require.Len(t, ids, 2*length)
	assert.Equal(t, []int64{4937, 102, 101, 4937, 102, 0}, ids[length-2:length+4])
	assert.Equal(t, []int64{1, 1, 1, 1, 1, 0}, mask[length-2:length+4])
}
