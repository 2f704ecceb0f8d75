package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/puretrt/puretrt/tensor"
)

// The size of a BYTES input does not follow from its shape. Until its data is read,
// input.size is that of the elements' lengths alone, which are of this type.
const lengthType = tensor.TypeUint32

func (in *input) checkStringsSize(size int64) error {
	if size > in.limit {
		return fmt.Errorf("%w: input %q takes %d bytes, and the limit for a tensor is %d", ErrTooLarge, in.name, size, in.limit)
	}
	return nil
}

// collectStrings returns the data of a BYTES input, whose elements each visits. It goes over them twice, to allocate once.
func (r *Request) collectStrings(in input, each func(visit func([]byte)) error) ([]byte, error) {
	var n int64
	if err := each(func(s []byte) { n, in.size = n+1, in.size+int64(len(s)) }); err != nil {
		return nil, err
	}
	if err := in.checkStringsSize(in.size); err != nil {
		return nil, err
	}
	data, err := r.allocate(in, n)
	if err != nil {
		return nil, err
	}
	err = each(func(s []byte) { data = tensor.AppendString(data, s) })
	return data, err
}

// parseJSONStrings reads valid JSON arrays of strings.
func (r *Request) parseJSONStrings(in input, values span) ([]byte, error) {
	if !utf8.Valid(values) { // encoding/json would replace the bytes silently.
		return nil, malformed("input %q is not UTF-8: send such bytes as binary data", in.name)
	}
	return r.collectStrings(in, func(visit func([]byte)) error {
		for rest := bytes.TrimLeft(values, jsonSeparators); len(rest) > 0; rest = bytes.TrimLeft(rest, jsonSeparators) {
			if rest[0] != '"' {
				return malformed("input %q is BYTES, so its elements must be strings, and one starts with %.20s", in.name, rest)
			}
			quoted := rest[:quotedLength(rest)]
			text := quoted[1 : len(quoted)-1]
			if bytes.IndexByte(text, '\\') >= 0 {
				var s string
				_ = json.Unmarshal(quoted, &s) // The whole request has been parsed once.
				text = []byte(s)
			}
			visit(text)
			rest = rest[len(quoted):]
		}
		return nil
	})
}

const jsonSeparators = "[], \t\r\n"

// quotedLength returns the length, with its quotes, of the valid JSON string that s starts with.
func quotedLength(s []byte) int {
	end := 1
	for s[end] != '"' {
		if s[end] == '\\' {
			end++
		}
		end++
	}
	return end + 1
}
