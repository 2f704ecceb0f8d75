package onnx_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

const testdata = "../../tests/testdata/"

func marshalled(t *testing.T, m *onnx.Model) []byte {
	t.Helper()
	data, err := m.Marshal()
	require.NoError(t, err)
	return data
}

func field(num protowire.Number, payload []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, num, protowire.BytesType), payload)
}

func TestDescription(t *testing.T) {
	g := onnxtest.New().Input("x", f32, "N", -1, 0, 3).Input("scalar", tensor.TypeInt64).Input("w", f32).
		Init("w", tensor.Zeros(f32)).Node("com.microsoft.Gelu", "x", "g").Output("y", f32, nil)
	m, err := onnx.Load(withIf(g, branch("g"), "y").File(t))
	require.NoError(t, err)
	assert.Equal(t, []tensor.Info{
		{Name: "x", DataType: f32, Shape: tensor.Shape{-1, -1, 0, 3}},
		{Name: "scalar", DataType: tensor.TypeInt64, Shape: tensor.Shape{}},
	}, m.Inputs())
	assert.Equal(t, []tensor.Info{{Name: "y", DataType: f32}}, m.Outputs())
	assert.Equal(t, []string{"N", "", "", ""}, m.Graph.Input[0].DimNames())
	assert.Equal(t, map[string]int{"com.microsoft.Gelu": 1, "If": 1, "Relu": 2}, m.OpCounts())
	assert.Equal(t, []int64{17, 1, 0}, []int64{m.Opset("ai.onnx"), m.Opset("com.microsoft"), m.Opset("other")})
}

func TestAttributes(t *testing.T) {
	n := onnx.NewNode("Op", "", nil, nil, attr("i", 0), attr("f", 0.5), attr("s", "a"))
	n.SetAttr(attr("s", "b"))
	n.SetAttr(attr("list", []int{1, 2}))
	n.DeleteAttr("f")
	assert.Zero(t, n.AttrInt("i", 9))
	assert.EqualValues(t, 9, n.AttrFloat("f", 9))
	assert.Equal(t, "b", n.AttrString("s", ""))
	assert.Equal(t, []int64{1, 2}, n.AttrInts("list"))
	assert.Len(t, n.Attribute, 3)
}

func TestParseSharesWeightsAndKeepsUnknownFields(t *testing.T) {
	big := tensor.Of(bytes.Repeat([]byte{0xaa}, 10_000), 10_000)
	src := xy().Init("small", tensor.Zeros(f32)).Init("w", big).Node("Constant", "", "y", attr("value", big)).Model()
	for _, part := range []proto.Message{src.ModelProto, src.Graph, src.Graph.Node[0], src.Graph.Initializer[1]} {
		part.ProtoReflect().SetUnknown(field(999, make([]byte, 5000)))
	}
	data, err := src.Marshal()
	require.NoError(t, err)
	m, err := onnx.Parse(data, "")
	require.NoError(t, err)
	clone := m.Clone()
	again, err := clone.Marshal()
	require.NoError(t, err)
	assert.Equal(t, data, again)
	assert.Same(t, &data[bytes.Index(data, big.Bytes())], &clone.Graph.Node[0].Attr("value").T.RawData[0])
	assert.Same(t, &data[bytes.LastIndex(data, big.Bytes())], &clone.Graph.Initializer[1].RawData[0])

	clone.Graph.Node[0].Output[0] = "other"
	assert.Equal(t, marshalled(t, src), marshalled(t, m))
	assert.NotEqual(t, marshalled(t, clone), marshalled(t, m))
}

func TestParseRefuses(t *testing.T) {
	_, err := onnx.Load(testdata + "lfs-pointer.onnx")
	assert.Regexp(t, "lfs-pointer.onnx: .*git lfs pull", err)
	_, err = onnx.Load(testdata + "mlp-8.6.0-sm90.plan")
	assert.ErrorIs(t, err, files.ErrWantONNX)
	_, err = onnx.Parse(field(7, []byte{0x0a, 0x7f, 0x01}), "")
	assert.ErrorContains(t, err, "damaged")
	_, err = onnx.Parse(nested(2*onnx.MaxNesting).Bytes(), "")
	assert.ErrorContains(t, err, "nested more than")
	_, err = onnx.Parse(field(7, bytes.Repeat(field(1, nil), onnx.MaxMessages)), "")
	assert.ErrorContains(t, err, "which is the limit")
}

var storage = []struct {
	stored *onnx.TensorProto
	want   tensor.Tensor
}{
	{&onnx.TensorProto{FloatData: []float32{1, 2}}, tensor.Of([]float32{1, 2}, 2)},
	{&onnx.TensorProto{DoubleData: []float64{1}}, tensor.Of([]float64{1})},
	{&onnx.TensorProto{Int64Data: []int64{-1}}, tensor.Of([]int64{-1}, 1)},
	{&onnx.TensorProto{Int32Data: []int32{-1}}, tensor.Of([]int32{-1}, 1)},
	{&onnx.TensorProto{Int32Data: []int32{-1, 2}}, tensor.Of([]int8{-1, 2}, 2)},
	{&onnx.TensorProto{Int32Data: []int32{0, 1}}, tensor.Of([]bool{false, true}, 2)},
	{&onnx.TensorProto{Int32Data: []int32{0x3c00, 0xc000}}, tensor.Of([]tensor.Float16{0x3c00, 0xc000}, 2)},
	{&onnx.TensorProto{Int32Data: []int32{0x21, 3}}, tensor.FromBytes(tensor.TypeInt4, []byte{0x21, 3}, 3)},
	{&onnx.TensorProto{Uint64Data: []uint64{1, 1 << 31}}, tensor.Of([]uint32{1, 1 << 31}, 2)},
	{&onnx.TensorProto{Uint64Data: []uint64{1 << 63}}, tensor.Of([]uint64{1 << 63}, 1)},
	{&onnx.TensorProto{RawData: []byte{1, 2}}, tensor.Of([]int16{0x201}, 1, 1)},
	{&onnx.TensorProto{}, tensor.Of[float32](nil, 0)},
}

func encodeTensor(t testing.TB, stored *onnx.TensorProto, like tensor.Tensor) []byte {
	p := proto.CloneOf(stored)
	p.Name, p.DataType, p.Dims = new("t"), new(int32(like.DataType())), like.Shape()
	data, err := proto.Marshal(p)
	require.NoError(t, err)
	return data
}

func TestTensorStorage(t *testing.T) {
	for _, c := range storage {
		name, got, err := onnx.ParseTensor(encodeTensor(t, c.stored, c.want))
		require.NoError(t, err)
		assert.Equal(t, "t", name)
		assert.Equal(t, c.want, got)
	}
	_, _, err := onnx.ParseTensor(encodeTensor(t, &onnx.TensorProto{Int32Data: []int32{1}}, tensor.Zeros(f32)))
	assert.ErrorContains(t, err, "needs 4 bytes of data, but it has 0")
	_, err = (&onnx.TensorProto{DataType: new(int32(tensor.TypeString)), StringData: [][]byte{{}}}).Tensor()
	assert.ErrorContains(t, err, "string, is not supported")
}

func FuzzParseTensor(f *testing.F) {
	for _, c := range storage {
		f.Add(encodeTensor(f, c.stored, c.want))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, x, err := onnx.ParseTensor(data); err == nil {
			require.NoError(t, x.Validate())
		}
	})
}
