// Package server serves a repository of models over the Open Inference Protocol,
// version 2, which Triton's clients and KServe speak.
//
//	func main() {
//		session.BuildMain()
//		s, err := server.New("models", nil)
//		...
//		defer s.Close()
//		mux.Handle("/v2/", s.Handler())
//		g := grpc.NewServer(s.GRPCOptions()...)
//		s.RegisterGRPC(g)
//	}
//
// [Server.Serve] does the listening too. See docs/server.md.
package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/server/inference"
)

// Server serves the models of one repository. It is safe for concurrent use.
type Server struct {
	dir     string
	options Options
	log     *slog.Logger
	token   [sha256.Size]byte
	metrics *metrics

	budget    *budget
	exchanges sync.Pool

	mu     sync.RWMutex
	models map[string]*model // entries are never removed, so a name always has the same lock and metrics
	closed bool
	// loadingEnsemble is held while an ensemble loads, so that two cannot each come to contain the other.
	loadingEnsemble sync.Mutex

	lifetime context.Context // ends when Close is called
	stop     context.CancelFunc
	work     sync.WaitGroup
	builds   chan struct{} // a semaphore of parallelBuilds
	started  chan struct{} // closed once each model of the first scan has loaded or failed
	closing  sync.Once

	draining atomic.Bool
	fatal    atomic.Pointer[error]
}

// New returns a server for the repository in dir, which holds NAME/VERSION/model.onnx or
// model.plan, and optionally NAME/config.pbtxt. opts may be nil. The models load in the
// background, and each serves as soon as it can: see [Server.WaitReady].
func New(dir string, opts *Options) (*Server, error) {
	o, err := opts.resolve()
	if err != nil {
		return nil, fmt.Errorf("server options: %w", err)
	}
	dir, err = filepath.Abs(dir)
	if err == nil {
		_, err = os.ReadDir(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("model repository: %w", err)
	}
	s := &Server{
		dir: dir, options: o, log: o.Logger, token: sha256.Sum256([]byte(o.Token)), models: map[string]*model{},
		budget: &budget{limit: o.MaxBytesInFlight}, builds: make(chan struct{}, parallelBuilds), started: make(chan struct{}),
	}
	s.metrics = newMetrics(s)
	s.lifetime, s.stop = context.WithCancel(context.Background())
	s.start()
	return s, nil
}

// WaitReady waits until each model that the repository had at the start has loaded or
// failed, and returns the failures. The other models serve whatever it returns.
func (s *Server) WaitReady(ctx context.Context) (err error) {
	select {
	case <-s.started:
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, m := range s.all() {
		err = errors.Join(err, m.state.Load().err)
	}
	return err
}

// Err returns nil while the server is live. After a fatal CUDA error, which only
// a restart of the process cures, it returns an error that matches [cuda.ErrFatal].
func (s *Server) Err() error {
	for _, v := range s.versions() {
		if v.pool != nil {
			s.recordFatal(v.pool.Err())
		}
	}
	if err := s.fatal.Load(); err != nil {
		return *err
	}
	return nil
}

// recordFatal keeps the first fatal CUDA error, so that it is still reported after its model is unloaded.
func (s *Server) recordFatal(err error) {
	if errors.Is(err, cuda.ErrFatal) && s.fatal.CompareAndSwap(nil, new(err)) {
		s.log.Error("fatal CUDA error: the server is no longer live, and must be restarted", "error", err)
	}
}

// ready reports whether the server should get traffic. By default it stays ready when one model fails, since others may serve.
func (s *Server) ready() bool {
	if !s.live() || s.draining.Load() {
		return false
	}
	select {
	case <-s.started:
	default:
		return false
	}
	if len(s.versions()) == 0 && slices.ContainsFunc(s.all(), func(m *model) bool { return m.state.Load().err != nil }) {
		return false
	}
	return !s.options.StrictReadiness || !slices.ContainsFunc(s.all(), func(m *model) bool {
		st := m.state.Load()
		// A version that is only being replaced still serves.
		return (st.loading || st.err != nil) && st.find(st.pending) == nil
	})
}

func (s *Server) live() bool { return s.Err() == nil }

func (s *Server) modelReady(name, number string) error {
	if _, err := s.find(name, number); err != nil {
		return err
	}
	return s.Err()
}

// Close stops any build, answers the requests that the models have accepted, and frees them. It may be called more than once.
func (s *Server) Close() (err error) {
	s.closing.Do(func() {
		s.draining.Store(true)
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.stop()
		s.work.Wait()
		closed := map[*model]bool{}
		for _, m := range s.all() {
			err = errors.Join(err, s.closeModel(m, closed))
		}
	})
	return err
}

// spawn runs f in a goroutine that Close waits for. After Close it does not run f, and returns false.
func (s *Server) spawn(f func()) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.closed {
		s.work.Go(f)
	}
	return !s.closed
}

// all returns the models, by name.
func (s *Server) all() []*model {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.models), func(a, b *model) int { return strings.Compare(a.name, b.name) })
}

// versions returns everything that is loaded.
func (s *Server) versions() (list []*version) {
	for _, m := range s.all() {
		list = append(list, m.state.Load().versions...)
	}
	return list
}

// authorize checks the first Authorization header. It compares digests, so that its timing does not reveal even the token's length.
func (s *Server) authorize(headers []string) error {
	if s.options.Token == "" {
		return nil
	}
	var scheme, token string
	if len(headers) > 0 {
		scheme, token, _ = strings.Cut(headers[0], " ")
	}
	sum := sha256.Sum256([]byte(token))
	if subtle.ConstantTimeCompare(sum[:], s.token[:]) != 1 || !strings.EqualFold(scheme, "Bearer") {
		return refuse(unauthenticated, `this server needs its token, as "Authorization: Bearer TOKEN"`)
	}
	return nil
}

func (s *Server) metadata() *inference.ServerMetadataResponse {
	m := &inference.ServerMetadataResponse{Name: "puretrt", Version: "(devel)", Extensions: []string{"binary_tensor_data", "classification", "model_configuration", "statistics"}}
	if s.options.Control {
		m.Extensions = append(m.Extensions, "model_repository")
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/puretrt/puretrt/server" && module.Version != "" {
				m.Version = module.Version
			}
		}
	}
	return m
}
