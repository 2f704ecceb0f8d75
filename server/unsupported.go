package server

import (
	"cmp"

	"google.golang.org/grpc"
)

// unsupportedExtensions are Triton's extensions that this server lacks, with the HTTP patterns and gRPC methods at which it says so.
var unsupportedExtensions = []struct {
	name              string
	patterns, methods []string
}{
	{"system_shared_memory", []string{"/v2/systemsharedmemory/"}, []string{"SystemSharedMemoryStatus", "SystemSharedMemoryRegister", "SystemSharedMemoryUnregister"}},
	{"cuda_shared_memory", []string{"/v2/cudasharedmemory/"}, []string{"CudaSharedMemoryStatus", "CudaSharedMemoryRegister", "CudaSharedMemoryUnregister"}},
	{"trace", []string{"/v2/trace/setting", "/v2/models/{name}/trace/setting"}, []string{"TraceSetting"}},
	{"logging", []string{"/v2/logging"}, []string{"LogSettings"}},
	{"generate", []string{
		"/v2/models/{name}/generate", "/v2/models/{name}/versions/{version}/generate",
		"/v2/models/{name}/generate_stream", "/v2/models/{name}/versions/{version}/generate_stream",
	}, nil},
	{"streaming", nil, []string{"ModelStreamInfer"}},
}

func errUnsupported(extension string) error {
	return refuse(unsupported, "this server does not support Triton's %s extension", extension)
}

// unsupportedMethods returns handlers that refuse a call without reading it. On the wire a unary call is a stream too.
func (s *Server) unsupportedMethods() (list []grpc.StreamDesc) {
	for _, e := range unsupportedExtensions {
		handler := func(_ any, stream grpc.ServerStream) error {
			return grpcError(cmp.Or(s.authorizeCall(stream.Context()), errUnsupported(e.name)))
		}
		for _, method := range e.methods {
			list = append(list, grpc.StreamDesc{StreamName: method, Handler: handler, ServerStreams: true, ClientStreams: true})
		}
	}
	return list
}
