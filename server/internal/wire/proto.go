package wire

import (
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/puretrt/puretrt/tensor"
)

// The two inference messages are decoded and encoded by hand, with the field numbers of inference.proto.
// The generated code would copy every tensor, and allocate about a hundred bytes for every two of a
// hostile request. FuzzDecodeProto checks this code against the generated code.

var errProto = malformed("the message is not a ModelInferRequest")

// field is a field of a message: a number in value, or else data.
type field struct {
	number protowire.Number
	kind   protowire.Type
	value  uint64
	data   []byte
}

func (f *field) consume(b []byte) (n int) {
	switch f.kind {
	case protowire.VarintType:
		f.value, n = protowire.ConsumeVarint(b)
	case protowire.Fixed32Type:
		var v uint32
		v, n = protowire.ConsumeFixed32(b)
		f.value = uint64(v)
	case protowire.Fixed64Type:
		f.value, n = protowire.ConsumeFixed64(b)
	case protowire.BytesType:
		f.data, n = protowire.ConsumeBytes(b)
	default:
		return -1
	}
	return n
}

func eachField(b []byte, visit func(field) error) error {
	for len(b) > 0 {
		number, kind, tag := protowire.ConsumeTag(b)
		if tag < 0 {
			return errProto
		}
		f := field{number: number, kind: kind}
		n := f.consume(b[tag:])
		if n < 0 {
			return errProto
		}
		if err := visit(f); err != nil {
			return err
		}
		b = b[tag+n:]
	}
	return nil
}

// each visits the values of a repeated field of one kind, packed or not.
func (f field) each(kind protowire.Type, visit func(field) error) error {
	if f.kind == kind {
		return visit(f)
	}
	if f.kind != protowire.BytesType {
		return errProto
	}
	for b := f.data; len(b) > 0; {
		element := field{kind: kind}
		n := element.consume(b)
		if n < 0 {
			return errProto
		}
		if err := visit(element); err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

func (f field) text() (string, error) {
	if f.kind != protowire.BytesType || len(f.data) > maxText || !utf8.Valid(f.data) {
		return "", errText
	}
	return string(f.data), nil
}

// readParameter reads an entry of a map of parameters, and refuses those that the server can neither honour nor ignore.
// The value is the field of InferParameter that is set. Unknown fields are skipped, as protobuf requires.
func readParameter(entry []byte) (key []byte, value field, err error) {
	const lastChoice = 5 // uint64_param
	err = eachField(entry, func(f field) error {
		switch {
		case f.number == 1 && f.kind == protowire.BytesType:
			key = f.data
		case f.number == 2:
			return eachField(f.data, func(choice field) error {
				if choice.number <= lastChoice {
					value = choice
				}
				return nil
			})
		}
		return nil
	})
	if (value.value != 0 || len(value.data) > 0) && (string(key) == "shared_memory_region" || string(key) == "sequence_id") {
		err = unsupported(string(key))
	}
	return key, value, err
}

// readParameter reads a parameter of a requested output.
func (out *Output) readParameter(entry []byte) error {
	const int64Param = 2
	key, value, err := readParameter(entry)
	if err != nil || string(key) != "classification" {
		return err
	}
	if value.number != int64Param || value.kind != protowire.VarintType {
		return errClasses
	}
	out.Classes = int64(value.value)
	return nil
}

// DecodeProto decodes a ModelInferRequest. limit bounds each tensor's bytes.
func (r *Request) DecodeProto(message []byte, limit int64) error {
	r.Reset()
	err := eachField(message, func(f field) (err error) {
		if f.number <= 7 && f.kind != protowire.BytesType {
			return errProto
		}
		switch f.number {
		case 1:
			r.Model, err = f.text()
		case 2:
			r.Version, err = f.text()
		case 3:
			r.ID, err = f.text()
		case 4:
			_, _, err = readParameter(f.data)
		case 5:
			r.encoded = append(r.encoded, f.data)
		case 6:
			err = r.decodeProtoOutput(f.data)
		case 7:
			r.raw = append(r.raw, f.data)
		}
		if max(len(r.encoded), len(r.raw)) > maxTensors {
			return errTooMany
		}
		return err
	})
	if err != nil {
		return err
	}
	if len(r.raw) > 0 && len(r.raw) != len(r.encoded) {
		return malformed("the request has %d inputs and %d raw_input_contents", len(r.encoded), len(r.raw))
	}
	for i := range r.encoded {
		if err := r.decodeProtoInput(i, limit); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) decodeProtoOutput(message []byte) error {
	var out Output
	err := eachField(message, func(f field) (err error) {
		switch f.number {
		case 1:
			out.Name, err = f.text()
		case 2:
			err = out.readParameter(f.data)
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.want(out)
}

func (r *Request) decodeProtoInput(i int, limit int64) error {
	var name, datatype string
	start, typed := len(r.dims), false
	err := eachField(r.encoded[i], func(f field) (err error) {
		switch f.number {
		case 1:
			name, err = f.text()
		case 2:
			datatype, err = f.text()
		case 3:
			err = f.each(protowire.VarintType, func(n field) error {
				r.dims = append(r.dims, int64(n.value))
				if len(r.dims)-start > maxRank {
					return errRank
				}
				return nil
			})
		case 4:
			_, _, err = readParameter(f.data)
		case 5:
			typed = typed || len(f.data) > 0
		}
		return err
	})
	if err != nil {
		return err
	}
	in, err := r.declare(name, datatype, r.dims[start:], limit)
	switch {
	case err != nil:
		return err
	case len(r.raw) > 0 && typed:
		return malformed("input %q has both contents and raw_input_contents", name)
	case len(r.raw) > 0:
		return r.add(in, r.raw[i])
	}
	data, err := r.parseContents(in, r.encoded[i])
	if err != nil {
		return err
	}
	return r.add(in, data)
}

// contentsFields has the field of InferTensorContents for each type.
var contentsFields = map[tensor.DataType]struct {
	number protowire.Number
	kind   protowire.Type
	name   string
}{
	tensor.TypeBool: {1, protowire.VarintType, "bool_contents"},
	tensor.TypeInt8: {2, protowire.VarintType, "int_contents"}, tensor.TypeInt16: {2, protowire.VarintType, "int_contents"},
	tensor.TypeInt32: {2, protowire.VarintType, "int_contents"}, tensor.TypeInt64: {3, protowire.VarintType, "int64_contents"},
	tensor.TypeUint8: {4, protowire.VarintType, "uint_contents"}, tensor.TypeUint16: {4, protowire.VarintType, "uint_contents"},
	tensor.TypeUint32: {4, protowire.VarintType, "uint_contents"}, tensor.TypeUint64: {5, protowire.VarintType, "uint64_contents"},
	tensor.TypeFloat32: {6, protowire.Fixed32Type, "fp32_contents"}, tensor.TypeFloat64: {7, protowire.Fixed64Type, "fp64_contents"},
	tensor.TypeString:  {8, protowire.BytesType, "bytes_contents"},
	tensor.TypeFloat16: {name: "raw_input_contents"}, tensor.TypeBFloat16: {name: "raw_input_contents"},
}

// eachElement visits the typed contents of an encoded InferInputTensor.
func (in *input) eachElement(message []byte, visit func(field) error) error {
	place := contentsFields[in.dt]
	return eachField(message, func(contents field) error {
		if contents.number != 5 {
			return nil
		}
		return eachField(contents.data, func(f field) error {
			if f.number != place.number {
				return malformed("input %q is %s, so its data belongs in %s", in.name, TypeName(in.dt), place.name)
			}
			return f.each(place.kind, visit)
		})
	})
}

func (r *Request) parseContents(in input, message []byte) ([]byte, error) {
	if in.dt == tensor.TypeString {
		return r.collectStrings(in, func(visit func([]byte)) error {
			return in.eachElement(message, func(f field) error { visit(f.data); return nil })
		})
	}
	var n int64
	if err := in.eachElement(message, func(field) error { n++; return nil }); err != nil {
		return nil, err
	}
	data, err := r.allocate(in, n)
	if err != nil {
		return nil, err
	}
	bits := in.dt.Bits()
	err = in.eachElement(message, func(f field) error {
		v, fits := f.value, true
		switch {
		case in.dt == tensor.TypeBool:
			v = min(v, 1)
		case bits >= 32:
		case signed(in.dt):
			fits = int32(v)<<(32-bits)>>(32-bits) == int32(v)
		default:
			fits = v&math.MaxUint32>>bits == 0
		}
		if !fits {
			return malformed("element %d of input %q does not fit %s", len(data)*8/bits, in.name, TypeName(in.dt))
		}
		data = appendBits(data, v, bits)
		return nil
	})
	return data, err
}

// AppendProto appends a ModelInferResponse without its raw_output_contents.
func (r *Response) AppendProto(b []byte) []byte {
	b = appendText(appendText(appendText(b, 1, r.Model), 2, r.Version), 3, r.ID)
	for _, out := range r.Outputs {
		t := r.Tensor(out)
		var dims, message [128]byte
		packed := dims[:0]
		for _, n := range t.Shape() {
			packed = protowire.AppendVarint(packed, uint64(n))
		}
		m := appendText(appendText(message[:0], 1, out.Name), 2, TypeName(t.DataType()))
		m = protowire.AppendBytes(protowire.AppendTag(m, 3, protowire.BytesType), packed)
		b = protowire.AppendBytes(protowire.AppendTag(b, 5, protowire.BytesType), m)
	}
	return b
}

// AppendRawPrefix appends what comes before the size bytes of each of a response's raw_output_contents.
func AppendRawPrefix(b []byte, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, 6, protowire.BytesType), uint64(size))
}

func appendText(b []byte, number protowire.Number, s string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, number, protowire.BytesType), s)
}
