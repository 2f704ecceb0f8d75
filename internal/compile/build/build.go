// Package build parses models and builds plans, in this process or in a child of it.
//
// The child is this same program, which [Main] takes over. It does no more than pass each
// request to package builder, so a plan is built by the same code in either place.
package build

import (
	"context"
	"errors"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Builder is a [builder.Builder] in this process or in a child. With a child, cancelling a
// call kills the process, a crash is returned as a [*Crash], and the next call starts a new process.
type Builder interface {
	Supports(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (builder.Support, error)
	// Parse needs m to stay as it is until the network is closed.
	Parse(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (Network, error)
	MergeTimingCache(ctx context.Context, cache *builder.TimingCache, other []byte) error
	Close() error
}

// Network is a [builder.Network] with its builder. It is for one goroutine at a time.
type Network interface {
	Inputs() []builder.TensorInfo
	Settings(ctx context.Context, cfg *builder.Config) (builder.Settings, error)
	Build(ctx context.Context, cfg *builder.Config) (plan []byte, err error)
	Close() error
}

// InProcess returns a builder in this process.
func InProcess(lib *trt.Library, o *builder.Options) (Builder, error) {
	b, err := builder.New(lib, o)
	if err != nil {
		return nil, err
	}
	return local{b}, nil
}

type local struct{ b *builder.Builder }

func (l local) Supports(_ context.Context, m *onnx.Model, o *builder.ParseOptions) (builder.Support, error) {
	data, err := m.Marshal()
	if err != nil {
		return builder.Support{}, err
	}
	return l.b.Supports(data, o)
}

func (l local) Parse(_ context.Context, m *onnx.Model, o *builder.ParseOptions) (Network, error) {
	data, err := m.Marshal()
	if err != nil {
		return nil, err
	}
	n, err := l.b.Parse(data, o)
	if err != nil {
		return nil, err
	}
	return localNetwork{n, l.b}, nil
}

func (l local) MergeTimingCache(_ context.Context, cache *builder.TimingCache, other []byte) error {
	return l.b.MergeTimingCache(cache, other)
}

func (l local) Close() error { return l.b.Close() }

type localNetwork struct {
	*builder.Network
	b *builder.Builder
}

func (n localNetwork) Settings(_ context.Context, cfg *builder.Config) (builder.Settings, error) {
	return n.b.Settings(n.Network, cfg)
}

func (n localNetwork) Build(ctx context.Context, cfg *builder.Config) ([]byte, error) {
	built, err := n.b.Build(ctx, n.Network, cfg)
	if err != nil {
		return nil, err
	}
	plan, err := built.Bytes()
	return plan, errors.Join(err, built.Close())
}
