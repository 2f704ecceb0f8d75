package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Values that make a run of the stub fail.
const (
	poison  = -1
	lethal  = -2
	endless = -3 // until its context ends, like a loop on the CPU
)

// stub stands in for the sessions of a model that takes x, int32[rows, length], and
// gives y = factor × x, and sum, the sum of each row of y. The path is the factor.
type stub struct {
	delay    time.Duration // of a run
	lanes    int           // if not one for each instance
	profiles []trt.Profile
	reshape  func(y tensor.Shape) tensor.Shape

	mu     sync.Mutex
	shapes []tensor.Shape // of the runs
	open   int
	pieces int // that were sent ahead
	// running counts the runs in progress, and together the most that there were.
	running, together int
}

var (
	stubInputs  = []tensor.Info{{Name: "x", DataType: tensor.TypeInt32, Shape: tensor.Shape{-1, -1}}}
	stubOutputs = []tensor.Info{
		{Name: "y", DataType: tensor.TypeInt32, Shape: tensor.Shape{-1, -1}},
		{Name: "sum", DataType: tensor.TypeInt32, Shape: tensor.Shape{-1}},
	}
	errNoSuchModel = errors.New("no such model")
)

func (s *stub) load(ctx context.Context, src source, o Options, t *counters) (*model, error) {
	path := src.String()
	var factor int32
	if _, err := fmt.Sscan(path, &factor); err != nil {
		if path == "slow" {
			<-ctx.Done()
		}
		return nil, errNoSuchModel
	}
	o.Session.Logger = slog.New(slog.DiscardHandler)
	m, err := newModel(stubInputs, stubOutputs, "", o, t)
	if err != nil {
		return nil, err
	}
	m.setProfiles(s.profiles)
	for range o.Devices {
		m.backends = append(m.backends, &stubSession{s, factor, make(chan struct{}, cmp.Or(s.lanes, o.Instances))})
		s.count(1)
	}
	if err := m.start(ctx); err != nil {
		s.count(-len(m.backends))
		return nil, err
	}
	return m, nil
}

func (s *stub) count(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += n
	return s.open
}

// runs returns the shapes of the runs since the last call.
func (s *stub) runs() []tensor.Shape {
	s.mu.Lock()
	defer s.mu.Unlock()
	shapes := s.shapes
	s.shapes = nil
	return shapes
}

// pool opens a pool that is warm, unless the options say otherwise, and whose factor is 2.
func (s *stub) pool(t *testing.T, o Options) *Pool {
	if !o.NoWarmUp && len(o.Buckets.Lengths) == 0 && s.profiles == nil {
		o.WarmUp = []tensor.Map{rows(1, 3, 0)}
	}
	p, err := open(t.Context(), diskFile("2"), &o, s.load)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, p.Close())
		assert.Zero(t, s.count(0), "open sessions")
	})
	return p
}

type stubSession struct {
	*stub
	factor int32
	leases chan struct{}
}

func (s *stubSession) Close() error {
	s.count(-1)
	if len(s.leases) > 0 {
		return errors.New("closed with a lane leased")
	}
	return nil
}

func (s *stubSession) Run(context.Context, tensor.Map, tensor.Map) error {
	return errors.ErrUnsupported
}

func (s *stubSession) Concurrency() int { return cap(s.leases) }

func (s *stubSession) prepare(ctx context.Context, shapes map[string]tensor.Shape) (call, error) {
	shape := shapes["x"]
	if s.profiles != nil && !slices.ContainsFunc(s.profiles, func(p trt.Profile) bool {
		r := p["x"]
		return r.Min[0] <= shape[0] && shape[0] <= r.Max[0] && r.Min[1] <= shape[1] && shape[1] <= r.Max[1]
	}) {
		return nil, fmt.Errorf("%w: %v is outside the profiles", trt.ErrInput, shape)
	}
	select {
	case s.leases <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// What the pool does not write fails the run.
	stale := slices.Repeat([]int32{poison}, int(shape.Len()))
	return &stubCall{session: s, x: tensor.Of(stale, slices.Clone(shape)...)}, nil
}

type stubCall struct {
	session *stubSession
	x       tensor.Tensor
	sent    []byte // what the GPU has of x already
	outputs tensor.Map
}

func (c *stubCall) SendAhead(_ string, n int64) bool {
	c.sent = append(c.sent, c.x.Bytes()[len(c.sent):n]...)
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.session.pieces++
	return true
}

func (c *stubCall) Input(string) ([]byte, error) { return c.x.Bytes(), nil }
func (c *stubCall) Release()                     { <-c.session.leases }

func (c *stubCall) Output(name string) ([]byte, tensor.Shape, error) {
	shape := c.outputs[name].Shape()
	if name == "y" && c.session.reshape != nil {
		shape = c.session.reshape(shape)
	}
	return c.outputs[name].Bytes(), shape, nil
}

func (c *stubCall) Run(ctx context.Context) error {
	s := c.session
	s.mu.Lock()
	s.shapes = append(s.shapes, c.x.Shape())
	s.running++
	s.together = max(s.together, s.running)
	s.mu.Unlock()
	time.Sleep(s.delay)
	s.mu.Lock()
	s.running--
	s.mu.Unlock()
	copy(c.x.Bytes(), c.sent)
	switch x := values(c.x); {
	case slices.Contains(x, lethal):
		return fmt.Errorf("illegal address: %w", cuda.ErrFatal)
	case slices.Contains(x, endless):
		<-ctx.Done()
		return ctx.Err()
	case slices.Contains(x, poison):
		return fmt.Errorf("%w: poison", trt.ErrInput)
	}
	c.outputs = expected(tensor.Map{"x": c.x}, s.factor)
	return nil
}

func values(t tensor.Tensor) []int32 {
	data, _ := tensor.Data[int32](t)
	return data
}

func expected(inputs tensor.Map, factor int32) tensor.Map {
	shape := inputs["x"].Shape()
	y, sum := slices.Clone(values(inputs["x"])), make([]int32, shape[0])
	for i := range y {
		y[i] *= factor
		sum[int64(i)/shape[1]] += y[i]
	}
	return tensor.Map{"y": tensor.Of(y, shape...), "sum": tensor.Of(sum, shape[0])}
}

// rows returns a request whose values count up from first.
func rows(n, length int, first int32) tensor.Map {
	x := make([]int32, n*length)
	for i := range x {
		x[i] = first + int32(i)
	}
	return tensor.Map{"x": tensor.Of(x, int64(n), int64(length))}
}

func same(a, b tensor.Map) bool {
	return maps.EqualFunc(a, b, func(a, b tensor.Tensor) bool {
		return a.Shape().Equal(b.Shape()) && slices.Equal(values(a), values(b))
	})
}

// mustRun runs a request and checks its answer.
func mustRun(t *testing.T, p *Pool, inputs tensor.Map) {
	out, err := p.Run(t.Context(), inputs)
	if assert.NoError(t, err) {
		assert.True(t, same(expected(inputs, 2), out), "wrong answer to %v", inputs)
	}
}

func buckets(lengths ...int) Buckets {
	return Buckets{Lengths: lengths, Inputs: map[string]Padding{"x": {}}, Outputs: map[string]int{"y": 1}}
}
