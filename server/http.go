package server

import (
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/server/internal/config"
)

// headerLength is the HTTP header that gives the size of the JSON in a body where binary tensors follow it.
const headerLength = "Inference-Header-Content-Length"

// endpoint answers an HTTP request with a value to send as JSON, or with nil if there is nothing more to send.
type endpoint func(http.ResponseWriter, *http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if value, err := e(w, r); err != nil {
		writeError(w, err)
	} else if value != nil {
		writeJSON(w, http.StatusOK, value)
	}
}

// Handler returns the protocol's HTTP interface, at /v2 and below, and Prometheus metrics at /metrics.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	// The health checks need no token, so they do not say what is wrong.
	for name, holds := range map[string]func() bool{"live": s.live, "ready": s.ready} {
		mux.HandleFunc("GET /v2/health/"+name, func(w http.ResponseWriter, _ *http.Request) {
			status := http.StatusOK
			if !holds() {
				status = http.StatusServiceUnavailable
			}
			writeJSON(w, status, map[string]bool{name: status == http.StatusOK})
		})
	}
	guarded := func(pattern string, e endpoint) {
		mux.Handle(pattern, endpoint(func(w http.ResponseWriter, r *http.Request) (any, error) {
			if err := s.authorize(r.Header["Authorization"]); err != nil {
				return nil, err
			}
			return e(w, r)
		}))
	}
	for _, pattern := range []string{"GET /v2", "GET /v2/{$}"} {
		guarded(pattern, func(http.ResponseWriter, *http.Request) (any, error) { return s.metadata(), nil })
	}
	for _, path := range []string{"/v2/models/{name}", "/v2/models/{name}/versions/{version}"} {
		guarded("GET "+path, aboutModel(s.modelMetadata))
		guarded("GET "+path+"/config", aboutModel(s.modelConfig))
		guarded("GET "+path+"/stats", aboutModel(s.statistics))
		guarded("GET "+path+"/ready", func(_ http.ResponseWriter, r *http.Request) (any, error) {
			return map[string]any{"name": r.PathValue("name"), "ready": true}, s.modelReady(r.PathValue("name"), r.PathValue("version"))
		})
		guarded("POST "+path+"/infer", func(w http.ResponseWriter, r *http.Request) (any, error) { return nil, s.serveInfer(w, r) })
	}
	guarded("GET /v2/models/stats", aboutModel(s.statistics))
	guarded("POST /v2/repository/index", s.control(func(_ *http.Request, c controlRequest) (any, error) { return s.index(c.Ready), nil }))
	guarded("POST /v2/repository/models/{name}/load", s.control(func(r *http.Request, c controlRequest) (any, error) {
		if len(c.Parameters) > 0 {
			return nil, errOverride
		}
		return nil, s.Load(r.Context(), r.PathValue("name"))
	}))
	guarded("POST /v2/repository/models/{name}/unload", s.control(func(r *http.Request, _ controlRequest) (any, error) {
		return nil, s.Unload(r.Context(), r.PathValue("name"))
	}))
	for _, e := range unsupportedExtensions {
		for _, pattern := range e.patterns {
			guarded(pattern, func(http.ResponseWriter, *http.Request) (any, error) { return nil, errUnsupported(e.name) })
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	guarded("GET /metrics", func(w http.ResponseWriter, r *http.Request) (any, error) {
		exporter.ServeHTTP(w, r)
		return nil, nil
	})
	guarded("/", func(_ http.ResponseWriter, r *http.Request) (any, error) {
		return nil, refuse(notFound, "this server has no %.20s %.200q", r.Method, r.URL.Path)
	})
	return mux
}

// aboutModel answers with a message about the model and the version in the path.
func aboutModel[M proto.Message](get func(name, number string) (M, error)) endpoint {
	return func(_ http.ResponseWriter, r *http.Request) (any, error) {
		message, err := get(r.PathValue("name"), r.PathValue("version"))
		if err != nil {
			return nil, err
		}
		return config.Plain(message), nil
	}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // It fails only if the client has gone.
}

func writeError(w http.ResponseWriter, err error) {
	o := outcomeOf(err)
	switch o {
	case unauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case overloaded:
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, o.http, map[string]string{"error": err.Error()})
}

// readHTTP reads a request's body into x.body, and decompresses it.
func (s *Server) readHTTP(w http.ResponseWriter, r *http.Request, x *exchange, limit int64) (err error) {
	if r.ContentLength > limit {
		return errBodyTooLarge(limit)
	}
	// Where a ResponseWriter has no deadlines, the timeouts of the caller's http.Server apply.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(s.options.Timeout))
	raw := http.MaxBytesReader(w, r.Body, limit)
	body, size := raw, int64(-1)
	switch encoding := r.Header.Get("Content-Encoding"); strings.ToLower(encoding) {
	case "", "identity":
		size = r.ContentLength
	case "gzip":
		body, err = gzip.NewReader(raw)
	case "deflate":
		body, err = zlib.NewReader(raw)
	default:
		return refuse(invalid, "the Content-Encoding %.40q is not gzip or deflate", encoding)
	}
	if err == nil {
		err = x.readBody(body, size, limit)
	}
	_, over := errors.AsType[*http.MaxBytesError](err)
	switch {
	case over || outcomeOf(err) == tooLarge:
		return errBodyTooLarge(limit)
	case outcomeOf(err) == overloaded:
		// Many clients read nothing until they have sent everything, and would see a broken connection in place of the 429.
		_, _ = io.Copy(io.Discard, raw)
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refuse(timedOut, "the body did not arrive within %v", s.options.Timeout)
	case err != nil:
		return refuse(invalid, "read the body: %w", err)
	}
	_ = control.SetReadDeadline(time.Time{}) // If it passed, it would cancel the request's context.
	return nil
}

func (s *Server) serveInfer(w http.ResponseWriter, r *http.Request) (err error) {
	x := s.newExchange()
	defer x.release()
	header, binary, err := s.inferHTTP(w, r, x)
	s.record(r.PathValue("name"), x.began, err)
	if err != nil {
		return err
	}
	size := len(header)
	for _, data := range binary {
		size += len(data)
	}
	w.Header().Set("Content-Type", "application/json")
	if len(binary) > 0 {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set(headerLength, strconv.Itoa(len(header)))
	}
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.options.Timeout)) // As in readHTTP.
	_, _ = w.Write(header)                                                                // It fails only if the client has gone.
	for _, data := range binary {
		_, _ = w.Write(data)
	}
	return nil
}

// inferHTTP runs an HTTP request, and returns the JSON of its response and the binary tensors that follow.
func (s *Server) inferHTTP(w http.ResponseWriter, r *http.Request, x *exchange) (header []byte, binary [][]byte, err error) {
	name, number := r.PathValue("name"), r.PathValue("version")
	v, err := s.find(name, number)
	if err != nil {
		return nil, nil, err
	}
	if err := s.readHTTP(w, r, x, s.options.MaxBodyBytes); err != nil {
		return nil, nil, err
	}
	if err := x.decodeHTTP(v, r.Header.Get(headerLength), s.options.MaxTensorBytes); err != nil {
		return nil, nil, err
	}
	x.request.Model, x.request.Version = name, number
	if err := s.infer(r.Context(), x); err != nil {
		return nil, nil, err
	}
	// The inputs are no longer needed, so the response reuses their buffer.
	if err := x.growBody(x.response.EstimateJSON()); err != nil {
		return nil, nil, err
	}
	x.body, binary, err = x.response.AppendJSON(x.body)
	return x.body, binary, err
}

// decodeHTTP decodes x.body, a request for v. jsonSize is the value of the header headerLength: with 0, the body is raw data.
func (x *exchange) decodeHTTP(v *version, jsonSize string, limit int64) error {
	if jsonSize == "" {
		return x.request.DecodeJSON(x.body, nil, limit)
	}
	split, err := strconv.Atoi(jsonSize)
	switch {
	case err != nil || split < 0 || split > len(x.body):
		return refuse(invalid, "%s is %.40q, and must be the size of the JSON in a body of %d bytes", headerLength, jsonSize, len(x.body))
	case split == 0:
		return x.request.DecodeRaw(v.inputs, v.maxBatchSize > 0, x.body, limit)
	}
	return x.request.DecodeJSON(x.body[:split], x.body[split:], limit)
}

type controlRequest struct {
	Ready      bool
	Parameters map[string]json.RawMessage
}

// control answers a request of the repository extension, whose body may be empty.
func (s *Server) control(answer func(*http.Request, controlRequest) (any, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		c, err := s.readControl(w, r)
		if err != nil {
			return nil, err
		}
		return answer(r, c)
	}
}

func (s *Server) readControl(w http.ResponseWriter, r *http.Request) (c controlRequest, err error) {
	if err := s.mayControl(""); err != nil {
		return c, err
	}
	x := s.newExchange()
	defer x.release()
	if err := s.readHTTP(w, r, x, min(s.options.MaxBodyBytes, maxControlBytes)); err != nil || len(x.body) == 0 {
		return c, err
	}
	if err := json.Unmarshal(x.body, &c); err != nil {
		return c, refuse(invalid, "the body is not a request of the repository extension: %w", err)
	}
	return c, nil
}
