package main

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/sugarme/tokenizer/pretrained"
	"golang.org/x/text/unicode/norm"
)

// maxTokens is the longest input that the model was trained on.
const maxTokens = 128

// tokenize returns a row of token ids for each sentence, padded with zeros to
// one length, and a mask that is 1 where there is a token.
func tokenize(path string, sentences []string) (ids, mask []int64, length int, err error) {
	tokenizer, err := pretrained.FromFile(path)
	if err != nil {
		return nil, nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	tokenizer.WithPadding(nil)
	tokenizer.WithTruncation(nil)
	rows := make([][]int, len(sentences))
	for i, sentence := range sentences {
		encoding, err := tokenizer.EncodeSingle(stripAccents(sentence), true)
		if err != nil {
			return nil, nil, 0, fmt.Errorf("%q: %w", sentence, err)
		}
		rows[i] = encoding.Ids
		if n := len(rows[i]); n > maxTokens {
			rows[i] = append(rows[i][:maxTokens-1], rows[i][n-1])
		}
		length = max(length, len(rows[i]))
	}
	ids, mask = make([]int64, len(rows)*length), make([]int64, len(rows)*length)
	for i, row := range rows {
		for j, id := range row {
			ids[i*length+j], mask[i*length+j] = int64(id), 1
		}
	}
	return ids, mask, length, nil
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
