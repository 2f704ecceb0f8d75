// Package shapespec reads and writes lists of named shapes, such as "ids:1x128,mask:1x128".
//
// It is the grammar of ONNX Runtime's trt_profile_*_shapes and of trtexec's --shapes. It forgives
// what cannot change the meaning (spaces, quotes, X or ×, spare commas, line breaks) and refuses the rest.
package shapespec

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Entry is one name with its numbers: dimensions, or the values of a shape tensor, which can be negative.
type Entry struct {
	Name string
	Dims []int64
}

const (
	maxRank    = 64
	separators = ",\r\n"
	example    = "write name:1x3x224x224, with commas between inputs"
)

// quotes are the pairs of quotation marks. Word processors and chat programs make the last two.
var quotes = [][2]string{{"'", "'"}, {`"`, `"`}, {"‘", "’"}, {"“", "”"}}

var (
	times = strings.NewReplacer("X", "x", "×", "x")
	// joined matches a name that is more likely two entries without their comma.
	joined = regexp.MustCompile(`:[\s\p{Z}]*-?\d+([\s\p{Z}]*[xX×][\s\p{Z}]*-?\d+)*[\s\p{Z};|，]`)
)

// Parse returns the entries of text in order. A name may come more than once. It ends at the
// entry's last colon, and must be quoted if it holds a comma. Blank text has no entries.
func Parse(text string) ([]Entry, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("the shapes are not UTF-8 text")
	}
	var entries []Entry
	for {
		text = strings.TrimLeftFunc(text, func(r rune) bool { return r == ',' || blank(r) })
		if text == "" {
			return entries, nil
		}
		inside, rest, quoted, err := cutQuoted(text)
		if err != nil {
			return nil, err
		}
		end := strings.IndexAny(rest, separators)
		if end < 0 {
			end = len(rest)
		}
		whole, tail := trim(text[:len(text)-len(rest)+end]), trim(rest[:end])
		text = rest[end:]
		if quoted && tail == "" { // quotes round an entry or a list, left by a shell that does not remove them
			list, err := Parse(inside)
			if err != nil {
				return nil, err
			}
			entries = append(entries, list...)
			continue
		}
		e, err := parseEntry(inside, quoted, tail)
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", whole, err)
		}
		entries = append(entries, e)
	}
}

// parseEntry reads name:dims from text or, if the name was quoted, :dims.
func parseEntry(name string, quoted bool, text string) (Entry, error) {
	colon := strings.LastIndexByte(text, ':')
	switch {
	case colon < 0:
		return Entry{}, errors.New("no colon: " + example)
	case quoted && colon > 0:
		return Entry{}, errors.New("only a colon and dimensions may follow a quoted name: " + example)
	case !quoted:
		if joined.MatchString(trim(text[:colon])) {
			return Entry{}, errors.New("this looks like two inputs: put a comma between them, or quotes round the name")
		}
		name = trim(text[:colon])
	}
	if name == "" {
		return Entry{}, errors.New("no name: " + example)
	}
	dims, err := parseDims(text[colon+1:])
	return Entry{Name: name, Dims: dims}, err
}

func parseDims(text string) ([]int64, error) {
	text = trim(Bare(text))
	if text == "" {
		return nil, errors.New("no dimensions: " + example)
	}
	var dims []int64
	for field := range strings.SplitSeq(times.Replace(text), "x") {
		if len(dims) == maxRank {
			return nil, fmt.Errorf("more than %d dimensions, which is the limit", maxRank)
		}
		n, err := strconv.ParseInt(trim(field), 10, 64)
		if errors.Is(err, strconv.ErrRange) {
			return nil, fmt.Errorf("%.40s does not fit 64 bits", trim(field))
		}
		if err != nil {
			return nil, fmt.Errorf("%.40q is not whole numbers joined by x: %s", text, example)
		}
		dims = append(dims, n)
	}
	return dims, nil
}

// cutQuoted splits off a quotation at the start of text. Without one, rest is all of text.
func cutQuoted(text string) (inside, rest string, quoted bool, err error) {
	for _, q := range quotes {
		if after, ok := strings.CutPrefix(text, q[0]); ok {
			inside, rest, ok = strings.Cut(after, q[1])
			if !ok {
				return "", text, false, fmt.Errorf("%.80q: the quote is not closed", text)
			}
			return inside, rest, true, nil
		}
	}
	return "", text, false, nil
}

// blank includes the byte order mark and the zero-width space, which come along with pasted text.
func blank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func trim(s string) string { return strings.TrimFunc(s, blank) }

// Bare removes the blanks round any value, and one pair of quotes that enclose all of it.
func Bare(text string) string {
	text = trim(text)
	if inside, rest, quoted, _ := cutQuoted(text); quoted && rest == "" {
		return inside
	}
	return text
}

// Format writes entries so that Parse reads them back.
func Format(entries []Entry) string {
	parts := make([]string, len(entries))
	for i, e := range entries {
		parts[i] = quote(e.Name) + ":" + FormatDims(e.Dims)
	}
	return strings.Join(parts, ",")
}

// FormatDims writes dimensions like 1x3x224.
func FormatDims(dims []int64) string {
	parts := make([]string, len(dims))
	for i, n := range dims {
		parts[i] = strconv.FormatInt(n, 10)
	}
	return strings.Join(parts, "x")
}

func quote(name string) string {
	if plain, err := Parse(name + ":1"); err == nil && len(plain) == 1 && plain[0].Name == name {
		return name
	}
	for _, q := range quotes {
		if !strings.Contains(name, q[1]) {
			return q[0] + name + q[1]
		}
	}
	return name
}
