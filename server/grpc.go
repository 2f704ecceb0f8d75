package server

import (
	"context"
	"math"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/puretrt/puretrt/server/inference"
)

// GRPCOptions returns the options for a gRPC server that [Server.RegisterGRPC] is to be used on:
// buffers and windows that suit tensors, and a codec that does not copy them. The codec
// leaves other services' messages to protobuf. The service also works without these, more slowly.
func (s *Server) GRPCOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(int(min(s.options.MaxBodyBytes, math.MaxInt32))),
		// Large fixed flow-control windows let a request arrive without waiting for window updates, and turn off gRPC's pings to size them.
		grpc.StaticStreamWindowSize(4 << 20),
		grpc.StaticConnWindowSize(16 << 20),
		// A typical response then takes one system call.
		grpc.WriteBufferSize(256 << 10),
	}
}

// RegisterGRPC adds the protocol's service to a gRPC server. Interceptors see
// every call, but the messages of ModelInfer are opaque to them.
func (s *Server) RegisterGRPC(r grpc.ServiceRegistrar) {
	desc := inference.GRPCInferenceService_ServiceDesc
	desc.Methods, desc.Streams = slices.Clone(desc.Methods), s.unsupportedMethods()
	for i, method := range desc.Methods {
		switch method.MethodName {
		case "ModelInfer":
			desc.Methods[i].Handler = s.handleInfer
		case "ServerLive", "ServerReady":
			// These need no token, so they must not be able to use up the budget. Nor may they fail when it is used up.
			desc.Methods[i].Handler = receiving(method.Handler, newUnbudgetedExchange, maxHealthBytes)
		default:
			desc.Methods[i].Handler = receiving(s.guarded(method.Handler), s.newExchange, min(s.options.MaxBodyBytes, maxControlBytes))
		}
	}
	r.RegisterService(&desc, &service{s: s})
}

// guarded makes a generated handler check the token, after the caller's interceptor, and give its errors their status.
func (s *Server) guarded(handler grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		return handler(service, ctx, decode, func(ctx context.Context, request any, info *grpc.UnaryServerInfo, method grpc.UnaryHandler) (any, error) {
			return s.call(ctx, request, info, intercept, method)
		})
	}
}

// call runs a method that needs the token. intercept may be nil.
func (s *Server) call(ctx context.Context, request any, info *grpc.UnaryServerInfo, intercept grpc.UnaryServerInterceptor, method grpc.UnaryHandler) (any, error) {
	if intercept != nil {
		return intercept(ctx, request, info, func(ctx context.Context, request any) (any, error) { return s.call(ctx, request, info, nil, method) })
	}
	if err := s.authorizeCall(ctx); err != nil {
		return nil, grpcError(err)
	}
	response, err := method(ctx, request)
	return response, grpcError(err)
}

func (s *Server) authorizeCall(ctx context.Context) error {
	if s.options.Token == "" {
		return nil
	}
	return s.authorize(metadata.ValueFromIncomingContext(ctx, "authorization"))
}

// receiving makes a generated handler read its request as ModelInfer does, up to limit bytes.
func receiving(handler grpc.MethodHandler, newExchange func() *exchange, limit int64) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		return handler(service, ctx, func(request any) error {
			x := newExchange()
			defer x.release()
			if err := x.receive(ctx, decode, limit); err != nil {
				return grpcError(err)
			}
			if err := proto.Unmarshal(x.body, request.(proto.Message)); err != nil {
				return grpcError(refuse(invalid, "the message is not a request of this method: %w", err))
			}
			return nil
		}, intercept)
	}
}

func (s *Server) handleInfer(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's signature.
	info := &grpc.UnaryServerInfo{Server: service, FullMethod: inference.GRPCInferenceService_ModelInfer_FullMethodName}
	return s.call(ctx, new(emptypb.Empty), info, intercept, func(ctx context.Context, _ any) (any, error) { return s.inferGRPC(ctx, decode) })
}

func (s *Server) inferGRPC(ctx context.Context, decode func(any) error) (any, error) {
	x := s.newExchange()
	err := x.receive(ctx, decode, s.options.MaxBodyBytes)
	if err == nil {
		err = x.request.DecodeProto(x.body, s.options.MaxTensorBytes)
	}
	if err == nil {
		err = s.infer(ctx, x)
	}
	s.record(x.request.Model, x.began, err)
	if err != nil {
		x.release()
		return nil, err
	}
	return &inferResponse{exchange: x}, nil
}

// service implements the calls other than ModelInfer. All but the health checks are [Server.guarded].
type service struct {
	inference.UnimplementedGRPCInferenceServiceServer
	s *Server
}

func (g *service) ServerLive(context.Context, *inference.ServerLiveRequest) (*inference.ServerLiveResponse, error) {
	return &inference.ServerLiveResponse{Live: g.s.live()}, nil
}

func (g *service) ServerReady(context.Context, *inference.ServerReadyRequest) (*inference.ServerReadyResponse, error) {
	return &inference.ServerReadyResponse{Ready: g.s.ready()}, nil
}

func (g *service) ModelReady(_ context.Context, r *inference.ModelReadyRequest) (*inference.ModelReadyResponse, error) {
	return &inference.ModelReadyResponse{Ready: g.s.modelReady(r.GetName(), r.GetVersion()) == nil}, nil
}

func (g *service) ServerMetadata(context.Context, *inference.ServerMetadataRequest) (*inference.ServerMetadataResponse, error) {
	return g.s.metadata(), nil
}

func (g *service) ModelMetadata(_ context.Context, r *inference.ModelMetadataRequest) (*inference.ModelMetadataResponse, error) {
	return g.s.modelMetadata(r.GetName(), r.GetVersion())
}

func (g *service) ModelConfig(_ context.Context, r *inference.ModelConfigRequest) (*inference.ModelConfigResponse, error) {
	c, err := g.s.modelConfig(r.GetName(), r.GetVersion())
	if err != nil {
		return nil, err
	}
	encoded, err := proto.Marshal(c)
	return &inference.ModelConfigResponse{Config: encoded}, err
}

func (g *service) ModelStatistics(_ context.Context, r *inference.ModelStatisticsRequest) (*inference.ModelStatisticsResponse, error) {
	return g.s.statistics(r.GetName(), r.GetVersion())
}

func (g *service) RepositoryIndex(_ context.Context, r *inference.RepositoryIndexRequest) (*inference.RepositoryIndexResponse, error) {
	if err := g.s.mayControl(r.GetRepositoryName()); err != nil {
		return nil, err
	}
	return &inference.RepositoryIndexResponse{Models: g.s.index(r.GetReady())}, nil
}

func (g *service) RepositoryModelLoad(ctx context.Context, r *inference.RepositoryModelLoadRequest) (*inference.RepositoryModelLoadResponse, error) {
	if err := g.s.mayControl(r.GetRepositoryName()); err != nil {
		return nil, err
	}
	if len(r.GetParameters()) > 0 {
		return nil, errOverride
	}
	return &inference.RepositoryModelLoadResponse{}, g.s.Load(ctx, r.GetModelName())
}

func (g *service) RepositoryModelUnload(ctx context.Context, r *inference.RepositoryModelUnloadRequest) (*inference.RepositoryModelUnloadResponse, error) {
	if err := g.s.mayControl(r.GetRepositoryName()); err != nil {
		return nil, err
	}
	return &inference.RepositoryModelUnloadResponse{}, g.s.Unload(ctx, r.GetModelName())
}
