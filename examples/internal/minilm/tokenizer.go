// Package minilm turns sentences into the inputs of all-MiniLM-L6-v2, and its output into vectors.
package minilm

import (
	"fmt"
	"strings"
	"sync"
	"unicode"

	"github.com/sugarme/tokenizer"
	"github.com/sugarme/tokenizer/pretrained"
	"golang.org/x/text/unicode/norm"

	"github.com/puretrt/puretrt/tensor"
)

// MaxTokens is the longest input that the model was trained on.
const MaxTokens = 128

// Tokenizer is the model's WordPiece tokenizer. It is safe for concurrent use.
type Tokenizer struct {
	mu    sync.Mutex // The library does not promise to be.
	inner *tokenizer.Tokenizer
}

// OpenTokenizer reads the model's tokenizer.json.
func OpenTokenizer(path string) (*Tokenizer, error) {
	inner, err := pretrained.FromFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	inner.WithPadding(nil)
	inner.WithTruncation(nil)
	return &Tokenizer{inner: inner}, nil
}

// Inputs returns the model's inputs, with a row for each sentence. Rows are cut
// to MaxTokens and padded to the longest.
func (t *Tokenizer) Inputs(sentences ...string) (tensor.Map, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows, length := make([][]int, len(sentences)), 0
	for i, sentence := range sentences {
		encoding, err := t.inner.EncodeSingle(stripAccents(sentence), true)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", sentence, err)
		}
		rows[i] = encoding.Ids
		if n := len(rows[i]); n > MaxTokens {
			rows[i] = append(rows[i][:MaxTokens-1], rows[i][n-1])
		}
		length = max(length, len(rows[i]))
	}
	ids, mask := make([]int64, len(rows)*length), make([]int64, len(rows)*length)
	for i, row := range rows {
		for j, id := range row {
			ids[i*length+j], mask[i*length+j] = int64(id), 1
		}
	}
	shape := tensor.Shape{int64(len(rows)), int64(length)}
	return tensor.Map{
		"input_ids":      tensor.Of(ids, shape...),
		"attention_mask": tensor.Of(mask, shape...),
		"token_type_ids": tensor.Zeros(tensor.TypeInt64, shape...),
	}, nil
}

// stripAccents does what the model's own tokenizer does and the Go one leaves out, which would make "café" an unknown word.
func stripAccents(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Mn, r) {
			return -1
		}
		return r
	}, norm.NFD.String(s))
}
