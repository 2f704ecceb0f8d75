// Package wire decodes inference requests and encodes their responses, for HTTP and for gRPC.
//
// Requests are not trusted. What a decoder allocates follows from the bytes that it
// was given, never from a number in them, and binary tensors point into those bytes.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// Every error of this package matches one of these, unless it came from [Request.Reserve].
var (
	ErrMalformed = errors.New("bad request")
	ErrTooLarge  = errors.New("too large")
)

const (
	maxTensors = 1024 // inputs, or outputs, of a request
	maxRank    = 32
	maxText    = 1024 // bytes of a name or an id
)

// Request is a decoded inference request. Decoding into one again reuses its memory.
type Request struct {
	// Model and Version come in the path over HTTP, and are then left empty.
	Model, Version, ID string
	Inputs             tensor.Map
	// Outputs is empty to ask for all, and Binary then says how they are to travel over HTTP.
	Outputs []Output
	Binary  bool
	// Reserve, if not nil, is called before memory is allocated for a tensor. Its error ends the decoding.
	Reserve func(bytes int64) error

	encoded, raw [][]byte
	dims         []int64
}

// Output is an output that a request asks for.
type Output struct {
	Name   string
	Binary bool
	// Classes is the parameter classification, or 0.
	Classes int64
}

// Response is the answer to a request. Tensors has at least the Outputs.
type Response struct {
	Model, Version, ID string
	Outputs            []Output
	Tensors            tensor.Map

	classes tensor.Map // from Classify
}

// Tensor returns what is sent for an output.
func (r *Response) Tensor(out Output) tensor.Tensor {
	if out.Classes > 0 {
		return r.classes[out.Name]
	}
	return r.Tensors[out.Name]
}

// Reset empties the request, and lets go of the bytes that it was decoded from.
func (r *Request) Reset() {
	if r.Inputs == nil {
		r.Inputs = tensor.Map{}
	}
	clear(r.Inputs)
	clear(r.encoded)
	clear(r.raw)
	*r = Request{Reserve: r.Reserve, Inputs: r.Inputs, Outputs: r.Outputs[:0], encoded: r.encoded[:0], raw: r.raw[:0], dims: r.dims[:0]}
}

var typeNames = [...]string{
	tensor.TypeBool: "BOOL", tensor.TypeUint8: "UINT8", tensor.TypeUint16: "UINT16", tensor.TypeUint32: "UINT32", tensor.TypeUint64: "UINT64",
	tensor.TypeInt8: "INT8", tensor.TypeInt16: "INT16", tensor.TypeInt32: "INT32", tensor.TypeInt64: "INT64",
	tensor.TypeFloat16: "FP16", tensor.TypeBFloat16: "BF16", tensor.TypeFloat32: "FP32", tensor.TypeFloat64: "FP64",
	tensor.TypeString: "BYTES",
}

// TypeName returns the protocol's name for a type, or "" if it cannot be served.
func TypeName(dt tensor.DataType) string {
	if int(dt) < len(typeNames) {
		return typeNames[dt]
	}
	return ""
}

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// input is what is known of an input before its data is read.
type input struct {
	name  string
	dt    tensor.DataType
	shape tensor.Shape
	size  int64
	limit int64
}

// declare checks an input's name, type and shape. limit bounds its size in bytes.
func (r *Request) declare(name, datatype string, shape tensor.Shape, limit int64) (in input, err error) {
	if len(name) > maxText {
		return in, malformed("an input's name is longer than %d bytes", maxText)
	}
	if _, twice := r.Inputs[name]; twice {
		return in, malformed("input %q is given twice", name)
	}
	i := slices.Index(typeNames[:], datatype)
	if i <= 0 {
		return in, malformed("input %q has the datatype %.20q: use BOOL, UINT8 to UINT64, INT8 to INT64, FP16, BF16, FP32, FP64 or BYTES", name, datatype)
	}
	in = input{name: name, dt: tensor.DataType(i), shape: shape, limit: limit}
	sized := in.dt
	if sized == tensor.TypeString {
		sized = lengthType
	}
	in.size, err = tensor.ByteSize(sized, shape)
	if err != nil {
		return in, malformed("input %q has the shape %v, which is negative or overflows", name, shape)
	}
	if in.size > limit {
		return in, fmt.Errorf("%w: input %q, %s%v, would take %d bytes, and the limit for a tensor is %d", ErrTooLarge, name, datatype, shape, in.size, limit)
	}
	// An empty tensor passes any limit on bytes, yet a model may size its outputs by the other axes.
	if in.size == 0 && slices.Max(shape) > limit {
		return in, fmt.Errorf("%w: input %q has the shape %v, and the limit for a tensor is %d bytes", ErrTooLarge, name, shape, limit)
	}
	return in, nil
}

// allocate returns an empty buffer for an input's data, once its count of elements is known to be right.
func (r *Request) allocate(in input, elements int64) ([]byte, error) {
	if elements != in.shape.Len() {
		return nil, malformed("input %q has the shape %v, which is %d elements, and the request has %d", in.name, in.shape, in.shape.Len(), elements)
	}
	if err := r.reserve(in.size); err != nil {
		return nil, err
	}
	return make([]byte, 0, in.size), nil
}

func (r *Request) reserve(bytes int64) error {
	if r.Reserve == nil {
		return nil
	}
	return r.Reserve(bytes)
}

// add checks an input's data, and adds it. That of a BYTES input has each element's length before it.
func (r *Request) add(in input, data []byte) error {
	t := tensor.FromBytes(in.dt, data, in.shape...)
	switch {
	case in.dt == tensor.TypeString:
		if err := in.checkStringsSize(int64(len(data))); err != nil {
			return err
		}
		if err := t.Validate(); err != nil {
			return malformed("input %q is BYTES: %v", in.name, err)
		}
	case int64(len(data)) != in.size:
		return malformed("input %q, %s%v, takes %d bytes, and the request has %d", in.name, TypeName(in.dt), in.shape, in.size, len(data))
	case in.dt == tensor.TypeBool && len(data) > 0 && slices.Max(data) > 1:
		return malformed("input %q is BOOL, and has a byte that is neither 0 nor 1", in.name)
	}
	r.Inputs[in.name] = t
	return nil
}

func (r *Request) want(out Output) error {
	switch {
	case len(out.Name) > maxText:
		return malformed("an output's name is longer than %d bytes", maxText)
	case out.Classes < 0:
		return errClasses
	case len(r.Outputs) == maxTensors:
		return errTooMany
	case slices.ContainsFunc(r.Outputs, func(o Output) bool { return o.Name == out.Name }):
		return malformed("output %q is asked for twice", out.Name)
	}
	r.Outputs = append(r.Outputs, out)
	return nil
}

var (
	errTooMany = malformed("a request may have at most %d inputs and as many outputs", maxTensors)
	errRank    = malformed("a shape may have at most %d axes", maxRank)
	errClasses = malformed("the parameter classification must be a positive integer, which over gRPC is an int64_param")
	errText    = malformed("a name or an id must be UTF-8, of at most %d bytes", maxText)
)

// unsupported returns the error for a parameter that would change the result, and so cannot be ignored.
func unsupported(parameter string) error {
	return malformed("this server does not support the parameter %s", parameter)
}

// appendBits appends the low bits of v as one element.
func appendBits(data []byte, v uint64, bits int) []byte {
	var element [8]byte
	binary.LittleEndian.PutUint64(element[:], v)
	return append(data, element[:bits/8]...)
}

// bitsAt is the reverse of appendBits.
func bitsAt(element []byte) (v uint64) {
	for i, c := range element {
		v |= uint64(c) << (8 * i)
	}
	return v
}

func signExtend(v uint64, bits int) int64 { return int64(v<<(64-bits)) >> (64 - bits) }

func signed(dt tensor.DataType) bool {
	return dt == tensor.TypeInt8 || dt == tensor.TypeInt16 || dt == tensor.TypeInt32 || dt == tensor.TypeInt64
}

func floating(dt tensor.DataType) bool {
	return dt == tensor.TypeFloat16 || dt == tensor.TypeBFloat16 || dt == tensor.TypeFloat32 || dt == tensor.TypeFloat64
}

func floatOf(dt tensor.DataType, bits uint64) float64 {
	switch dt {
	case tensor.TypeFloat16:
		return float64(tensor.Float16(bits).Float32())
	case tensor.TypeBFloat16:
		return float64(tensor.BFloat16(bits).Float32())
	case tensor.TypeFloat32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

func bitsOf(dt tensor.DataType, f float64) uint64 {
	switch dt {
	case tensor.TypeFloat16:
		return uint64(tensor.NewFloat16(float32(f)))
	case tensor.TypeBFloat16:
		return uint64(tensor.NewBFloat16(float32(f)))
	case tensor.TypeFloat32:
		return uint64(math.Float32bits(float32(f)))
	}
	return math.Float64bits(f)
}
