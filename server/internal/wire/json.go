package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/puretrt/puretrt/tensor"
)

// jsonRequest is the JSON of an inference request. Inputs and Outputs are arrays, since encoding/json drops
// what does not fit, whereas a slice could grow to many times the body's size. The extra element detects too many.
type jsonRequest struct {
	ID              string
	Parameters      jsonParameters
	Inputs, Outputs [maxTensors + 1]*jsonTensor
}

type jsonTensor struct {
	Name, Datatype string
	Shape, Data    span
	Parameters     jsonParameters
}

type jsonParameters struct {
	BinaryDataSize   *int64 `json:"binary_data_size"`
	BinaryData       *bool  `json:"binary_data"`
	BinaryDataOutput bool   `json:"binary_data_output"`
	Classification   int64  `json:"classification"`
	SharedMemory     span   `json:"shared_memory_region"`
	Sequence         span   `json:"sequence_id"`
}

func (p *jsonParameters) check() error {
	switch {
	case p.SharedMemory != nil:
		return unsupported("shared_memory_region")
	case p.Sequence != nil && string(p.Sequence) != "0" && string(p.Sequence) != `""`:
		return unsupported("sequence_id")
	}
	return nil
}

// span is a json.RawMessage that is not copied. It points into the argument of json.Unmarshal.
type span []byte

func (s *span) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*s = data
	}
	return nil
}

// scalars yields the elements of valid JSON arrays, however nested. Strings
// and objects come out as pieces, the first of which is not a number.
func (s span) scalars() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start := 0
		for i := 0; i <= len(s); i++ {
			if i == len(s) || s[i] <= ' ' || s[i] == ',' || s[i] == '[' || s[i] == ']' {
				if i > start && !yield(s[start:i]) {
					return
				}
				start = i + 1
			}
		}
	}
}

// DecodeJSON decodes an HTTP request: its JSON, and the binary tensors that follow it. limit bounds each tensor's bytes.
func (r *Request) DecodeJSON(header, binary []byte, limit int64) error {
	r.Reset()
	var j jsonRequest
	if err := json.Unmarshal(bytes.TrimPrefix(header, []byte("\ufeff")), &j); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return malformed("the JSON has a value of the wrong type at byte %d (%.80s)", wrong.Offset, wrong.Field)
		}
		return malformed("the body is not JSON: %v", err)
	}
	switch {
	case j.Inputs[maxTensors] != nil || j.Outputs[maxTensors] != nil:
		return errTooMany
	case len(j.ID) > maxText:
		return errText
	}
	if err := j.Parameters.check(); err != nil {
		return err
	}
	r.ID, r.Binary = j.ID, j.Parameters.BinaryDataOutput
	for _, t := range &j.Inputs {
		if t == nil {
			continue
		}
		used, err := r.decodeJSONInput(t, binary, limit)
		if err != nil {
			return err
		}
		binary = binary[used:]
	}
	if len(binary) > 0 {
		return malformed("the body has %d bytes after the last binary input", len(binary))
	}
	for _, t := range &j.Outputs {
		if t == nil {
			continue
		}
		out := Output{Name: t.Name, Binary: r.Binary, Classes: t.Parameters.Classification}
		if t.Parameters.BinaryData != nil {
			out.Binary = *t.Parameters.BinaryData
		}
		if err := errors.Join(t.Parameters.check(), r.want(out)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) decodeJSONInput(t *jsonTensor, binary []byte, limit int64) (used int64, err error) {
	if err := t.Parameters.check(); err != nil {
		return 0, err
	}
	if len(t.Shape) == 0 || t.Shape[0] != '[' || bytes.Count(t.Shape, []byte("[")) > 1 {
		return 0, malformed("input %.80q needs a shape, as an array of integers", t.Name)
	}
	var shape tensor.Shape
	for text := range t.Shape.scalars() {
		n, err := strconv.ParseInt(string(text), 10, 64)
		if err != nil {
			return 0, malformed("the shape of input %.80q has %.40s, which is not a 64-bit integer", t.Name, text)
		}
		shape = append(shape, n)
		if len(shape) > maxRank {
			return 0, errRank
		}
	}
	in, err := r.declare(t.Name, t.Datatype, shape, limit)
	if err != nil {
		return 0, err
	}
	switch size := t.Parameters.BinaryDataSize; {
	case (size == nil) == (t.Data == nil):
		return 0, malformed("input %q needs either data or the parameter binary_data_size", in.name)
	case size == nil:
		data, err := r.parseJSON(in, t.Data)
		if err != nil {
			return 0, err
		}
		if !t.Data.nestsAs(in.shape) {
			return 0, malformed("the rows of input %q are ragged, or do not fit its shape %v: nest them as the shape says, or give one flat array", in.name, in.shape)
		}
		return 0, r.add(in, data)
	case *size < 0 || *size > int64(len(binary)):
		return 0, malformed("input %q has a binary_data_size of %d, and %d bytes of the body are left", in.name, *size, len(binary))
	default:
		return *size, r.add(in, binary[:*size])
	}
}

func (r *Request) parseJSON(in input, values span) ([]byte, error) {
	if in.dt == tensor.TypeString {
		return r.parseJSONStrings(in, values)
	}
	var n int64
	for range values.scalars() {
		n++
	}
	data, err := r.allocate(in, n)
	if err != nil {
		return nil, err
	}
	bits := in.dt.Bits()
	for text := range values.scalars() {
		v, ok := parseElement(in.dt, bits, text)
		if !ok {
			return nil, malformed("element %d of input %q is %.40s, which is not a value of %s", len(data)*8/bits, in.name, text, TypeName(in.dt))
		}
		data = appendBits(data, v, bits)
	}
	return data, nil
}

// nestsAs reports whether arrays of numbers or strings are nested as a tensor of this shape is. Axes may be
// flattened, so the rule is that all arrays of one depth hold the elements of the same trailing axes.
func (s span) nestsAs(shape tensor.Shape) bool {
	if bytes.Count(s, []byte("[")) <= 1 {
		return true
	}
	type level struct {
		start, size int64 // of the array that is open, and of the last one
		seen        bool
	}
	var levels [maxRank + 1]level
	var elements int64
	depth, elementDepth, inElement := 0, 0, false
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '"' {
			i += quotedLength(s[i:]) - 1
		}
		switch {
		case c == '[':
			if depth == len(levels) {
				return false
			}
			levels[depth].start = elements
			depth++
		case c == ']':
			depth--
			l := &levels[depth]
			size := elements - l.start
			if l.seen && size != l.size || !l.seen && !isTrailingSize(shape, size) {
				return false
			}
			l.size, l.seen = size, true
		case c == ',' || c <= ' ':
		case !inElement:
			if elements > 0 && depth != elementDepth {
				return false
			}
			elements, elementDepth, inElement = elements+1, depth, true
			continue
		default:
			continue
		}
		inElement = false
	}
	// An array beside the elements can only be an empty one.
	return elements == 0 || elementDepth == len(levels) || !levels[elementDepth].seen
}

func isTrailingSize(shape tensor.Shape, size int64) bool {
	for axis := range shape {
		if shape[axis:].Len() == size {
			return true
		}
	}
	return size == 1
}

func parseElement(dt tensor.DataType, bits int, text []byte) (uint64, bool) {
	switch {
	case dt == tensor.TypeBool:
		if string(text) == "true" {
			return 1, true
		}
		return 0, string(text) == "false"
	case floating(dt):
		f, err := strconv.ParseFloat(string(text), max(bits, 32))
		v := bitsOf(dt, f)
		return v, err == nil && !math.IsInf(floatOf(dt, v), 0)
	case signed(dt):
		v, err := strconv.ParseInt(string(text), 10, bits)
		return uint64(v), err == nil
	}
	v, err := strconv.ParseUint(string(text), 10, bits)
	return v, err == nil
}

// EstimateJSON returns about how many bytes AppendJSON needs, and seldom too few.
func (r *Response) EstimateJSON() int64 {
	size := int64(128 + len(r.Model) + len(r.ID))
	for _, out := range r.Outputs {
		size += int64(128 + len(out.Name))
		switch t := r.Tensor(out); {
		case out.Binary:
		case t.DataType() == tensor.TypeString:
			size += escapedSize(t.Bytes())
		default:
			size += t.Shape().Len() * maxElementText(t.DataType())
		}
	}
	return size
}

// maxElementText is the length of the longest element of a type, with its comma.
func maxElementText(dt tensor.DataType) int64 {
	switch {
	case dt.Bits() == 64:
		return int64(len("-2.2250738585072014e-308,"))
	case dt.Bits() == 8:
		return int64(len("false,"))
	}
	return int64(len("-1.17549435e-38,"))
}

// AppendJSON appends the JSON of an HTTP response, and returns the binary tensors that are to follow it.
func (r *Response) AppendJSON(b []byte) (header []byte, binary [][]byte, err error) {
	b = appendString(append(b, `{"model_name":`...), r.Model)
	b = appendString(append(b, `,"model_version":`...), r.Version)
	if r.ID != "" {
		b = appendString(append(b, `,"id":`...), r.ID)
	}
	b = append(b, `,"outputs":[`...)
	for _, out := range r.Outputs {
		t := r.Tensor(out)
		b = appendString(append(b, `{"name":`...), out.Name)
		b = appendString(append(b, `,"datatype":`...), TypeName(t.DataType()))
		b = append(b, `,"shape":[`...)
		for _, n := range t.Shape() {
			b = append(strconv.AppendInt(b, n, 10), ',')
		}
		b = closeArray(b)
		if out.Binary {
			b = strconv.AppendInt(append(b, `,"parameters":{"binary_data_size":`...), int64(len(t.Bytes())), 10)
			b, binary = append(b, '}'), append(binary, t.Bytes())
		} else {
			b, err = appendElements(append(b, `,"data":[`...), out.Name, t)
			if err != nil {
				return nil, nil, err
			}
		}
		b = append(b, "},"...)
	}
	return append(closeArray(b), '}'), binary, nil
}

func closeArray(b []byte) []byte { return append(bytes.TrimSuffix(b, []byte(",")), ']') }

func appendString(b []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // A string always encodes.
	return append(b, quoted...)
}

// escapedSize returns about how long the elements of a string tensor are in JSON, where a special character may take six bytes.
func escapedSize(data []byte) (size int64) {
	for _, s := range tensor.EachString(data) {
		size += int64(len(s) + len(`"",`))
		for _, c := range s {
			if c < ' ' || bytes.IndexByte([]byte(`"\<>&`), c) >= 0 {
				size += 5
			}
		}
	}
	return size
}

func appendStrings(b []byte, name string, t tensor.Tensor) ([]byte, error) {
	for _, s := range tensor.EachString(t.Bytes()) {
		if !utf8.Valid(s) {
			return nil, malformed("output %q holds bytes that are not UTF-8, which JSON cannot: ask for it with the parameter binary_data", name)
		}
		b = append(appendString(b, string(s)), ',')
	}
	return closeArray(b), nil
}

func appendElements(b []byte, name string, t tensor.Tensor) ([]byte, error) {
	dt, bits := t.DataType(), t.DataType().Bits()
	if dt == tensor.TypeString {
		return appendStrings(b, name, t)
	}
	for element := range slices.Chunk(t.Bytes(), bits/8) {
		v := bitsAt(element)
		switch {
		case dt == tensor.TypeBool:
			b = strconv.AppendBool(b, v != 0)
		case floating(dt):
			f := floatOf(dt, v)
			if math.IsNaN(f) || math.IsInf(f, 0) {
				return nil, malformed("output %q holds %v, which JSON cannot: ask for it with the parameter binary_data", name, f)
			}
			b = strconv.AppendFloat(b, f, 'g', -1, max(bits, 32))
		case signed(dt):
			b = strconv.AppendInt(b, signExtend(v, bits), 10)
		default:
			b = strconv.AppendUint(b, v, 10)
		}
		b = append(b, ',')
	}
	return closeArray(b), nil
}
