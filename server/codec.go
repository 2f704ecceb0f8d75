package server

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/puretrt/puretrt/server/internal/wire"
)

// inferResponse is the response of ModelInfer. [codec] sends it without copying the outputs.
type inferResponse struct {
	emptypb.Empty
	exchange *exchange // nil once it has been encoded
}

// ProtoReflect shows the response to any other codec as an empty message, with everything in unknown fields.
func (m *inferResponse) ProtoReflect() protoreflect.Message {
	message := m.Empty.ProtoReflect()
	if m.exchange != nil {
		parts := m.encode()
		defer parts.Free()
		message.SetUnknown(parts.Materialize())
	}
	return message
}

// codec is protobuf's codec with a fast path for [inferResponse].
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if m, ok := v.(*inferResponse); ok && m.exchange != nil {
		return m.encode(), nil
	}
	return c.CodecV2.Marshal(v)
}

// encode returns the message with the outputs in their own memory. The exchange is released once the last of that has been freed.
func (m *inferResponse) encode() mem.BufferSlice {
	x := m.exchange
	m.exchange = nil
	x.refs.Store(1)
	defer x.Put(nil)
	parts, b := make(mem.BufferSlice, 0, 3), x.response.AppendProto(make([]byte, 0, 256))
	for _, out := range x.response.Outputs {
		data := x.response.Tensor(out).Bytes()
		b = wire.AppendRawPrefix(b, len(data))
		if mem.IsBelowBufferPoolingThreshold(len(data)) { // gRPC does not call Put for a buffer this small.
			b = append(b, data...)
			continue
		}
		x.refs.Add(1)
		parts, b = append(parts, mem.SliceBuffer(b), mem.NewBuffer(&data, x)), b[len(b):]
	}
	if len(b) > 0 {
		parts = append(parts, mem.SliceBuffer(b))
	}
	return parts
}

// Get is required by [mem.BufferPool]. gRPC calls only Put.
func (x *exchange) Get(size int) *[]byte { return new(make([]byte, size)) }

// Put is how gRPC reports that it has sent an output.
func (x *exchange) Put(*[]byte) {
	if x.refs.Add(-1) == 0 {
		x.release()
	}
}
