package server

import (
	"slices"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/puretrt/puretrt/server/internal/wire"
)

// message is the request or the response of ModelInfer. To any codec
// but ours it is an empty message, with everything in unknown fields.
type message struct {
	emptypb.Empty
	exchange *exchange
	lean     bool // our codec is in use
}

// reply returns the response to a request that has been run.
func (m *message) reply() *message {
	x := m.exchange
	if m.lean {
		return m
	}
	b := x.response.AppendProto(nil)
	for _, out := range x.response.Outputs {
		data := x.response.Tensors[out.Name].Bytes()
		b = append(wire.AppendRawPrefix(b, len(data)), data...)
	}
	x.body = nil // An interceptor may keep the request.
	x.release()
	out := new(message)
	out.ProtoReflect().SetUnknown(b)
	return out
}

// codec hands ModelInfer's tensors to and from gRPC without a message in between.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*message)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	// The message comes in frames, which gRPC takes back. This joins them, and the tensors point into the result.
	x, size := m.exchange, data.Len()
	m.lean, x.body = true, slices.Grow(x.body[:0], size)[:size]
	data.CopyTo(x.body)
	return nil
}

// Marshal lends gRPC the outputs' own memory. The exchange is reused once the last of it has been sent.
func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(*message)
	if !ok || !m.lean {
		return c.CodecV2.Marshal(v)
	}
	x := m.exchange
	x.lent.Store(1)
	defer x.Put(nil)
	parts, b := make(mem.BufferSlice, 0, 3), x.response.AppendProto(make([]byte, 0, 256))
	for _, out := range x.response.Outputs {
		data := x.response.Tensors[out.Name].Bytes()
		b = wire.AppendRawPrefix(b, len(data))
		if mem.IsBelowBufferPoolingThreshold(len(data)) { // gRPC would not give it back.
			b = append(b, data...)
			continue
		}
		x.lent.Add(1)
		parts, b = append(parts, mem.SliceBuffer(b), mem.NewBuffer(&data, x)), b[len(b):]
	}
	if len(b) > 0 {
		parts = append(parts, mem.SliceBuffer(b))
	}
	return parts, nil
}

// Get completes mem.BufferPool. gRPC only gives back.
func (x *exchange) Get(size int) *[]byte { return new(make([]byte, size)) }

// Put takes back an output that was lent.
func (x *exchange) Put(*[]byte) {
	if x.lent.Add(-1) == 0 {
		x.release()
	}
}
