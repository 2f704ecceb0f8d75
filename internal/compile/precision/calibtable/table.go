// Package calibtable reads and writes INT8 calibration tables: TensorRT's own,
// and the three files of ONNX Runtime's write_calibration_table.
package calibtable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/puretrt/puretrt/internal/files"
)

// Table maps a tensor's name to its range: the magnitude that INT8's 127 stands
// for. A range is finite and not negative. It is zero for a tensor that was
// all zeros during calibration, which is no usable scale.
type Table = map[string]float32

// Format is a file format. Every one but Native is ONNX Runtime's.
type Format string

// The formats.
const (
	Native      Format = "native"      // TensorRT's text: a TRT- line, then "name: scale in hex"
	FlatBuffers Format = "flatbuffers" // calibration.flatbuffers
	Cache       Format = "cache"       // calibration.cache: "name range"
	JSON        Format = "json"        // calibration.json
)

// Error says where a table is wrong and what to do about it.
type Error struct {
	File    string
	Line    int // 0 if the problem has no line
	Problem string
	Cure    string
}

func (e *Error) Error() string {
	where := e.File
	if e.Line > 0 {
		where = fmt.Sprintf("%s:%d", e.File, e.Line)
	}
	return fmt.Sprintf("calibration table %s: %s; %s", where, e.Problem, e.Cure)
}

const (
	cureRedo     = "copy the file again, or make a new one with `puretrt calibrate`"
	cureEncoding = "save the file as UTF-8"
)

func fail(line int, cure, format string, args ...any) *Error {
	return &Error{Line: line, Problem: fmt.Sprintf(format, args...), Cure: cure}
}

// ReadFile is Parse for a file.
func ReadFile(path string) (Table, Format, error) {
	data, err := files.ReadChecked(path, maxFileSize, checkHead)
	if err != nil {
		return nil, "", fmt.Errorf("calibration table %s: %w", path, err)
	}
	return Parse(path, data)
}

// ReadFS is [ReadFile] for a file of fsys.
func ReadFS(fsys fs.FS, name string) (Table, Format, error) {
	data, err := files.ReadFS(fsys, name)
	if err != nil {
		return nil, "", fmt.Errorf("calibration table %w", err)
	}
	if err := checkHead(data[:min(len(data), files.HeadSize)]); err != nil {
		return nil, "", fmt.Errorf("calibration table %s: %w", name, err)
	}
	return Parse(name, data)
}

// maxFileSize allows for JSON with a histogram for each of ten thousand tensors.
const maxFileSize = 1 << 30

// checkHead refuses a file of another kind before it is read: a model can have gigabytes.
func checkHead(head []byte) error {
	// A FlatBuffer starts with a small offset, and its names can hold any signature.
	if what := files.Recognize(head); what != "" && !bytes.HasPrefix(head[1:], []byte{0, 0, 0}) {
		return fmt.Errorf("it is %s: give a table, which `puretrt calibrate` makes", what)
	}
	return files.CheckFetched(head)
}

// Parse reads a table in any format, told by content. name is only for the
// error, which is an *Error. The table has at least one tensor.
func Parse(name string, data []byte) (Table, Format, error) {
	t := Table{}
	format, err := parse(t, data)
	if err == nil && len(t) == 0 {
		err = fail(0, cureRedo, "it lists no tensors")
	}
	if err != nil {
		err.File = name
		return nil, "", err
	}
	return t, format, nil
}

func parse(t Table, data []byte) (Format, *Error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return "", fail(0, cureEncoding, "%v", err)
	}
	// No text has a zero byte, and every FlatBuffer has one.
	if bytes.IndexByte(decoded, 0) >= 0 {
		return FlatBuffers, parseFlatBuffers(t, data)
	}
	text := lineEnds.Replace(string(decoded))
	if i := strings.IndexRune(text, utf8.RuneError); i >= 0 {
		return "", fail(lineAt(text, i), cureEncoding, "it is not UTF-8 or UTF-16 text, or is cut short")
	}
	switch start := strings.TrimSpace(text); {
	case strings.HasPrefix(start, "version https://git-lfs"):
		return "", fail(0, "run `git lfs pull`", "it is a Git LFS pointer")
	case strings.HasPrefix(start, "<!"), strings.HasPrefix(start, "<html"):
		return "", fail(0, "download the raw file", "it is a web page")
	case strings.HasPrefix(start, "```"), strings.HasPrefix(start, "// "), strings.HasPrefix(start, "/* "):
		return "", fail(lineAt(text, strings.Index(text, start)), "remove all but the table itself", "it starts with a comment or a Markdown fence")
	case strings.HasPrefix(start, "{"), strings.HasPrefix(start, "["):
		return JSON, parseJSON(t, text)
	}
	return parseLines(t, text)
}

// lineEnds makes every line end in "\n". It also drops the byte order mark of a second file
// that was appended, and the Ctrl-Z with which DOS's copy ends one.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "")

// lineAt returns the number of the line that holds the byte at offset.
func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(max(offset, 0), len(text))], "\n")
}

// add is the one place where a range enters a table.
func add(t Table, line int, name string, value float64) *Error {
	r := float32(value)
	switch old, seen := t[name]; {
	case name == "":
		return fail(line, "name the tensor or remove the entry", "an entry has no tensor name")
	case math.IsNaN(value) || math.IsInf(float64(r), 0):
		return fail(line, cureNotFinite, "tensor %.200q has the range %v, which is not a finite float32", name, value)
	case value < 0:
		return fail(line, "give the largest magnitude; ONNX Runtime writes such a range for a tensor of negative values, so use its calibration.json",
			"tensor %.200q has the negative range %v", name, value)
	case seen && old != r:
		return fail(line, "remove one of the entries", "tensor %.200q is listed twice, with the ranges %v and %v", name, old, r)
	}
	t[name] = max(r, 0) // not -0
	return nil
}

const cureNotFinite = "remove the entry to leave the tensor in floating point, or calibrate with inputs that do not overflow"

// Write writes t with its names in order. It writes nothing unless Parse would
// read all of t back. Native holds range/127, which can move a range's last bit.
func Write(w io.Writer, t Table, format Format) error {
	names := slices.Sorted(maps.Keys(t))
	if len(names) == 0 {
		return errors.New("cannot write a calibration table without tensors")
	}
	checked := make(Table, len(t))
	for _, name := range names {
		if err := add(checked, 0, name, float64(t[name])); err != nil {
			return fmt.Errorf("cannot write the calibration table: %s", err.Problem)
		}
		if !holds(format, name) {
			return fmt.Errorf("the %s calibration table format cannot hold the tensor name %q: write the flatbuffers format", format, name)
		}
	}
	data, err := encode(checked, names, format)
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}

// holds reports whether a format can hold a name. It writes the name and reads it back,
// so that the writer cannot disagree with the reader.
func holds(format Format, name string) bool {
	if format == FlatBuffers {
		return true
	}
	data, err := encode(Table{name: 1}, []string{name}, format)
	if err != nil {
		return true // an unknown format, which has its own error
	}
	t, got, err := Parse("", data)
	return err == nil && got == format && len(t) == 1 && t[name] == 1
}

func encode(t Table, names []string, format Format) ([]byte, error) {
	switch format {
	case Native:
		return encodeNative(t, names), nil
	case FlatBuffers:
		return encodeFlatBuffers(t, names), nil
	case Cache:
		return encodeCache(t, names), nil
	case JSON:
		return encodeJSON(t)
	}
	return nil, fmt.Errorf("unknown calibration table format %q: choose native, flatbuffers, cache or json", format)
}
