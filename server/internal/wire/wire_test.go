package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/server/inference"
	"github.com/puretrt/puretrt/tensor"
)

const limit = 1 << 32

type contents = inference.InferTensorContents

func encode(datatype string, shape []int64, c *contents, raw ...[]byte) []byte {
	b, _ := proto.Marshal(&inference.ModelInferRequest{
		ModelName: "m", Id: "7", RawInputContents: raw, Outputs: []*inference.ModelInferRequest_InferRequestedOutputTensor{{Name: "y"}},
		Inputs: []*inference.ModelInferRequest_InferInputTensor{{Name: "x", Datatype: datatype, Shape: shape, Contents: c}},
	})
	return b
}

func text(datatype, shape, data string) []byte {
	return fmt.Appendf(nil, `{"inputs":[{"name":"x","datatype":%q,"shape":%s,"data":%s}]}`, datatype, shape, data)
}

var cases = []struct {
	data     string
	contents *contents
	want     tensor.Tensor
}{
	{"[true,false]", &contents{BoolContents: []bool{true, false}}, tensor.Of([]bool{true, false}, 2)},
	{"[-128,127]", &contents{IntContents: []int32{-128, 127}}, tensor.Of([]int8{-128, 127}, 2)},
	{"[0,65535]", &contents{UintContents: []uint32{0, 65535}}, tensor.Of([]uint16{0, 65535}, 2)},
	{"[-1,2]", &contents{IntContents: []int32{-1, 2}}, tensor.Of([]int32{-1, 2}, 2)},
	{"[-1,9007199254740993]", &contents{Int64Contents: []int64{-1, 1<<53 + 1}}, tensor.Of([]int64{-1, 1<<53 + 1}, 2)},
	{"[0,18446744073709551615]", &contents{Uint64Contents: []uint64{0, 1<<64 - 1}}, tensor.Of([]uint64{0, 1<<64 - 1}, 2)},
	{"[ 0.1, -2e3 ]", &contents{Fp32Contents: []float32{0.1, -2e3}}, tensor.Of([]float32{0.1, -2e3}, 2)},
	{"[0.1,2]", &contents{Fp64Contents: []float64{0.1, 2}}, tensor.Of([]float64{0.1, 2}, 2)},
}

func TestTypedData(t *testing.T) {
	var r Request
	for _, c := range cases {
		name := TypeName(c.want.DataType())
		require.NoError(t, r.DecodeJSON(text(name, "[2]", c.data), nil, limit))
		assert.Equal(t, c.want.Bytes(), r.Inputs["x"].Bytes(), name)
		require.NoError(t, r.DecodeProto(encode(name, []int64{2}, c.contents), limit))
		assert.Equal(t, c.want.Bytes(), r.Inputs["x"].Bytes(), name)
	}
	for name, data := range map[string]string{"INT8": "[128]", "UINT8": "[-1]", "INT32": "[1.5]", "FP16": "[1e6]", "FP32": `["1"]`, "FP64": "[null]", "BOOL": "[2]", "BYTES": "[1]"} {
		assert.ErrorIs(t, r.DecodeJSON(text(name, "[1]", data), nil, limit), ErrMalformed, name)
	}
	for name, c := range map[string]*contents{"INT8": {IntContents: []int32{128}}, "UINT8": {UintContents: []uint32{256}}, "FP16": {Fp32Contents: []float32{1}}} {
		assert.ErrorIs(t, r.DecodeProto(encode(name, []int64{1}, c), limit), ErrMalformed, name)
	}
	assert.ErrorIs(t, r.DecodeProto(encode("BOOL", []int64{1}, nil, []byte{2}), limit), ErrMalformed)
}

func TestStrings(t *testing.T) {
	var r Request
	want := tensor.OfStrings([]string{`a"],[`, "", "é\x00", `\`}, 2, 2)
	check := func(err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, want, r.Inputs["x"])
	}
	check(r.DecodeJSON(text("BYTES", "[2,2]", `[["a\"],[", ""], ["é\u0000", "\\"]]`), nil, limit))
	check(r.DecodeProto(encode("BYTES", want.Shape(), &contents{BytesContents: [][]byte{[]byte(`a"],[`), {}, []byte("é\x00"), []byte(`\`)}}), limit))
	check(r.DecodeProto(encode("BYTES", want.Shape(), nil, want.Bytes()), limit))

	for data, cause := range map[string]string{`[["a"],["b","c","d"]]`: "ragged", `["a"]`: "4 elements", `{"a":"b"}`: "must be strings", "[\"\xff\"]": "not UTF-8"} {
		assert.ErrorContains(t, r.DecodeJSON(text("BYTES", "[2,2]", data), nil, limit), cause)
	}
	assert.ErrorContains(t, r.DecodeProto(encode("BYTES", want.Shape(), nil, want.Bytes()[:18]), limit), "cut short")
	assert.ErrorContains(t, r.DecodeProto(encode("BYTES", []int64{1}, &contents{IntContents: []int32{1}}), limit), "bytes_contents")
	assert.ErrorIs(t, r.DecodeProto(encode("BYTES", want.Shape(), nil, want.Bytes()), 20), ErrTooLarge)
	assert.ErrorIs(t, r.DecodeJSON(text("BYTES", "[1]", `["123456"]`), nil, 9), ErrTooLarge)
}

func TestNestedRows(t *testing.T) {
	var r Request
	for _, data := range []string{"[1,2,3,4,5,6]", "[[[1,2,3],[4,5,6]]]", "[ [1, 2, 3],\n[4, 5, 6] ]", "[[1,2,3,4,5,6]]"} {
		require.NoError(t, r.DecodeJSON(text("UINT8", "[1,2,3]", data), nil, limit), data)
		assert.Equal(t, []byte{1, 2, 3, 4, 5, 6}, r.Inputs["x"].Bytes())
	}
	assert.NoError(t, r.DecodeJSON(text("UINT8", "[2,0]", "[[],[]]"), nil, limit))
	for _, data := range []string{
		"[[1,2],[3,4,5,6]]", "[[1,2,3],4,5,6]", "[1,2,3,[4,5,6]]", "[[1,2,3],[4,5,6],[]]", "[1,2,3,4,5,6,[]]", "[[1,2],[3,4],[5,6]]",
		"[[[1,2,3]],[4,5,6]]", strings.Repeat("[", 50) + "1,2,3,4,5,6" + strings.Repeat("]", 50),
	} {
		assert.ErrorContains(t, r.DecodeJSON(text("UINT8", "[1,2,3]", data), nil, limit), "ragged", data)
	}
}

func TestDecodedTensorsAreReserved(t *testing.T) {
	full := errors.New("full")
	r := Request{Reserve: func(bytes int64) error { return fmt.Errorf("%w at %d", full, bytes) }}
	assert.EqualError(t, r.DecodeJSON(text("INT64", "[2]", "[1,2]"), nil, limit), "full at 16")
	assert.EqualError(t, r.DecodeProto(encode("INT64", []int64{2}, &contents{Int64Contents: []int64{1, 2}}), limit), "full at 16")
	assert.NoError(t, r.DecodeProto(encode("UINT8", []int64{1}, nil, []byte{1}), limit), "raw contents are part of the body")
}

func TestPromisesAllocateNothing(t *testing.T) {
	var r Request
	many, empties := []byte(`{"inputs":[`+strings.Repeat("{},", 1<<20)+`{}]}`), []byte(strings.Repeat("\x2a\x00", 1<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	errs := []error{
		r.DecodeJSON(text("FP32", "[1000000000]", "[1]"), nil, limit),
		r.DecodeJSON([]byte(`{"inputs":[{"name":"x","datatype":"INT8","shape":[1000000000],"parameters":{"binary_data_size":1000000000}}]}`), []byte{1}, limit),
		r.DecodeProto(encode("FP32", []int64{1e9}, &contents{Fp32Contents: []float32{1}}), limit),
		r.DecodeProto(encode("FP32", []int64{1e9}, nil, []byte{1}), limit),
		r.DecodeProto(encode("FP32", []int64{1 << 62, 4}, nil, nil), limit),
		r.DecodeJSON(many, nil, limit), r.DecodeProto(empties, limit),
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	for i, err := range errs {
		assert.ErrorIs(t, err, ErrMalformed, i)
	}
}

func TestRawContentsAreNotCopied(t *testing.T) {
	var r Request
	message := encode("UINT8", []int64{4}, nil, []byte{1, 2, 3, 4})
	require.NoError(t, r.DecodeProto(message, limit))
	assert.Same(t, &message[len(message)-4], &r.Inputs["x"].Bytes()[0])
}

func TestParametersSkipUnknownFields(t *testing.T) {
	nest := func(number protowire.Number, parts ...string) string {
		return string(appendText(nil, number, strings.Join(parts, "")))
	}
	const three = "\x10\x03" // int64_param
	for _, entry := range [][2]string{
		{three, nest(6, "\x10\x00")},
		{three, "\x08\x00"},
		{three + "\x30\x00", ""},
	} {
		var r Request
		parameter := func(key string) string { return nest(1, key) + nest(2, entry[0]) + entry[1] }
		require.NoError(t, r.DecodeProto([]byte(nest(6, nest(1, "y"), nest(2, parameter("classification")))), limit), "%q", entry)
		assert.Equal(t, []Output{{Name: "y", Classes: 3}}, r.Outputs, "%q", entry)
		assert.ErrorContains(t, r.DecodeProto([]byte(nest(4, parameter("sequence_id"))), limit), "sequence_id", "%q", entry)
	}
}

// echoed checks the outcome of decoding, and returns a response with the inputs, or nil.
func echoed(t *testing.T, r *Request, err error) *Response {
	if err != nil {
		require.True(t, errors.Is(err, ErrMalformed) || errors.Is(err, ErrTooLarge), err)
		return nil
	}
	response := &Response{ID: r.ID, Tensors: r.Inputs}
	for name, x := range r.Inputs {
		require.NoError(t, x.Validate())
		response.Outputs = append(response.Outputs, Output{Name: name})
	}
	return response
}

func FuzzDecodeJSON(f *testing.F) {
	for _, c := range cases {
		f.Add(text(TypeName(c.want.DataType()), "[2]", c.data), []byte{})
	}
	f.Add([]byte(`{"id":"a","inputs":[{"name":"x","datatype":"BF16","shape":[],"parameters":{"binary_data_size":2}}],"outputs":[{"name":"y","parameters":{"classification":2}}]}`), []byte{1, 2})
	f.Fuzz(func(t *testing.T, header, binary []byte) {
		var r, again Request
		response := echoed(t, &r, r.DecodeJSON(header, binary, limit))
		if response == nil {
			return
		}
		encoded, _, err := response.AppendJSON(nil)
		if err != nil {
			require.ErrorContains(t, err, "JSON cannot")
			return
		}
		var parts struct{ Outputs json.RawMessage }
		require.NoError(t, json.Unmarshal(encoded, &parts))
		require.NoError(t, again.DecodeJSON(fmt.Appendf(nil, `{"inputs":%s}`, parts.Outputs), nil, limit))
		for name, x := range r.Inputs {
			require.Equal(t, string(x.Bytes()), string(again.Inputs[name].Bytes()))
		}
	})
}

func FuzzDecodeProto(f *testing.F) {
	for _, c := range cases {
		f.Add(encode(TypeName(c.want.DataType()), []int64{2}, c.contents))
		f.Add(encode(TypeName(c.want.DataType()), []int64{1, 2}, nil, c.want.Bytes()))
	}
	top, _ := proto.Marshal(&inference.ModelInferRequest{Outputs: []*inference.ModelInferRequest_InferRequestedOutputTensor{{
		Name: "y", Parameters: map[string]*inference.InferParameter{"classification": {ParameterChoice: &inference.InferParameter_Int64Param{Int64Param: 3}}},
	}}})
	f.Add(top)
	f.Fuzz(func(t *testing.T, message []byte) {
		var r Request
		var want inference.ModelInferRequest
		response := echoed(t, &r, r.DecodeProto(message, limit))
		if response == nil || proto.Unmarshal(message, &want) != nil {
			return
		}
		require.Equal(t, []any{want.GetModelName(), want.GetModelVersion(), want.GetId(), len(want.GetInputs()), len(want.GetOutputs())},
			[]any{r.Model, r.Version, r.ID, len(r.Inputs), len(r.Outputs)})
		for i, in := range want.GetInputs() {
			x := r.Inputs[in.GetName()]
			require.True(t, x.Shape().Equal(in.GetShape()) && TypeName(x.DataType()) == in.GetDatatype())
			if raw := want.GetRawInputContents(); raw != nil {
				require.Equal(t, string(raw[i]), string(x.Bytes()))
			}
		}
		for i, out := range want.GetOutputs() {
			require.Equal(t, out.GetParameters()["classification"].GetInt64Param(), r.Outputs[i].Classes)
		}
		var got inference.ModelInferResponse
		require.NoError(t, proto.Unmarshal(response.AppendProto(nil), &got))
		require.Len(t, got.GetOutputs(), len(r.Inputs))
		for _, out := range got.GetOutputs() {
			require.True(t, r.Inputs[out.GetName()].Shape().Equal(out.GetShape()))
		}
	})
}
