package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/tap"

	"github.com/puretrt/puretrt/server/inference"
)

// ServeOptions say where [Server.Serve] answers, and how it stops.
type ServeOptions struct {
	// HTTP and GRPC are the listeners, which Serve closes. One may be nil.
	HTTP, GRPC net.Listener
	// Metrics, if not nil, is a listener that answers only /metrics, as Triton's port 8002 does.
	Metrics net.Listener
	// TLS, if not nil, secures them all.
	TLS *tls.Config
	// DrainDelay is how long the server goes on taking requests after it has stopped being ready, for load balancers to notice.
	DrainDelay time.Duration
	// DrainTimeout bounds the wait for requests in flight after that. Zero means [Options.Timeout].
	DrainTimeout time.Duration
}

const headerTimeout = 10 * time.Second

// Serve answers on the listeners until ctx ends. It then stops being ready, finishes
// the requests in flight and returns nil. The caller still closes the server.
func (s *Server) Serve(ctx context.Context, o ServeOptions) (err error) {
	if o.HTTP == nil && o.GRPC == nil {
		return errors.New("serve: there is no listener for HTTP or for gRPC")
	}
	handler, onlyMetrics := s.Handler(), http.NewServeMux()
	onlyMetrics.Handle("/metrics", handler)
	h, metrics := s.newHTTPServer(handler), s.newHTTPServer(onlyMetrics)
	options := append(s.GRPCOptions(), grpc.InTapHandle(s.admit), grpc.ConnectionTimeout(headerTimeout), grpc.MaxHeaderListSize(64<<10),
		// A client that has vanished would otherwise keep its responses in the budget for hours.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		// Workers reuse their stacks. Many are needed, since each blocks while its request waits for a batch.
		grpc.MaxConcurrentStreams(4096), grpc.NumStreamWorkers(uint32(16*runtime.GOMAXPROCS(0))))
	if o.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	g := grpc.NewServer(options...)
	s.RegisterGRPC(g)

	var running sync.WaitGroup
	stopped := make(chan error, 3)
	serveHTTP := func(protocol string, server *http.Server, l net.Listener) {
		if l == nil {
			return
		}
		if o.TLS != nil {
			l = tls.NewListener(l, o.TLS)
		}
		s.log.Info("listening", "protocol", protocol, "address", l.Addr().String(), "tls", o.TLS != nil)
		running.Go(func() { stopped <- server.Serve(l) })
	}
	serveHTTP("http", h, o.HTTP)
	serveHTTP("metrics", metrics, o.Metrics)
	if o.GRPC != nil {
		s.log.Info("listening", "protocol", "grpc", "address", o.GRPC.Addr().String(), "tls", o.TLS != nil)
		running.Go(func() { stopped <- g.Serve(o.GRPC) })
	}
	select {
	case <-ctx.Done():
	case err = <-stopped:
	}

	s.draining.Store(true)
	s.log.Info("draining")
	time.Sleep(o.DrainDelay)
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(o.DrainTimeout, s.options.Timeout))
	defer cancel()
	defer context.AfterFunc(limit, func() {
		s.log.Warn("requests are still in flight after the drain timeout, and are cut off")
		_ = h.Close() // Only the listener can fail to close, and Shutdown has closed it.
		g.Stop()
	})()
	running.Go(g.GracefulStop)
	_ = h.Shutdown(limit) // Its only failure is the timeout.
	_ = metrics.Close()   // A scrape need not be waited for.
	running.Wait()
	return err
}

func (s *Server) newHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: min(headerTimeout, s.options.Timeout), ReadTimeout: s.options.Timeout, IdleTimeout: 2 * time.Minute,
	}
}

// admit checks a gRPC call's token and sets its timeout. It runs before the message is
// read, so that an unauthorized one is never buffered and a slow upload times out.
func (s *Server) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	timeout, needsToken := s.options.Timeout, true
	switch info.FullMethodName {
	case inference.GRPCInferenceService_ServerLive_FullMethodName, inference.GRPCInferenceService_ServerReady_FullMethodName:
		needsToken = false
	case inference.GRPCInferenceService_RepositoryModelLoad_FullMethodName, inference.GRPCInferenceService_RepositoryModelUnload_FullMethodName:
		timeout += s.options.BuildTimeout
	}
	if err := s.authorize(info.Header["authorization"]); needsToken && err != nil {
		return ctx, grpcError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	_ = cancel // gRPC cancels the parent when the stream ends.
	return ctx, nil
}
