package build

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

// buildMu lets one child build at a time, unless Config.Parallel is set.
var buildMu = make(native.Lock, 1)

// network is a model that a child has parsed. If that child ends, the next one parses it again.
type network struct {
	child   *child
	model   *onnx.Model
	options *builder.ParseOptions

	in     *process // the process that parsed it
	parsed result
}

// parse has the current process parse the model, unless it has. The caller holds the child's lock.
func (n *network) parse(ctx context.Context) error {
	if p := n.child.process; n.in != p {
		parsed, err := n.child.sendModel(ctx, n.model, request{Op: opParse, Parse: n.options})
		if err != nil {
			return err
		}
		n.in, n.parsed = p, parsed
	}
	return nil
}

// exchange is child.exchange for a request about the network.
func (n *network) exchange(ctx context.Context, doing string, op operation, cfg *builder.Config, b *build) (result, error) {
	return n.child.do(ctx, func() (result, error) {
		if err := n.parse(ctx); err != nil {
			return result{}, err
		}
		return n.child.exchange(ctx, doing, &request{Op: op, Network: n.parsed.Network, Config: cfg}, b)
	})
}

func (n *network) Inputs() []builder.TensorInfo { return n.parsed.Inputs }

func (n *network) Settings(ctx context.Context, cfg *builder.Config) (builder.Settings, error) {
	res, err := n.exchange(ctx, "applying the options to", opSettings, cfg, nil)
	return res.Settings, err
}

func (n *network) Build(ctx context.Context, cfg *builder.Config) ([]byte, error) {
	b := &build{config: cfg}
	if cfg.Calibrator != nil {
		var stop func()
		b.batches, stop = iter.Pull2(cfg.Calibrator.Batches)
		defer stop()
	}
	if !cfg.Parallel {
		if err := buildMu.Acquire(ctx); err != nil {
			return nil, err
		}
		defer buildMu.Release()
	}
	res, err := n.exchange(ctx, "building", opBuild, cfg, b)
	b.finishPhases()
	if err != nil {
		return nil, err
	}
	if cfg.TimingCache != nil {
		cfg.TimingCache.Data = res.Timings
	}
	if cfg.Calibrator != nil {
		cfg.Calibrator.Table = res.Table
	}
	return res.Plan, nil
}

func (n *network) Close() (err error) {
	c, ctx := n.child, context.Background()
	_ = c.mu.Acquire(ctx)
	defer c.mu.Release()
	if n.in != nil && n.in == c.process {
		_, err = c.exchange(ctx, "freeing", &request{Op: opRelease, Network: n.parsed.Network}, nil)
	}
	n.in = nil
	if errors.Is(err, ErrCrashed) {
		return nil // The crash has freed the network too.
	}
	return err
}

// build is a build in progress. It passes the child's events to the callbacks of the Config.
type build struct {
	config  *builder.Config
	batches func() (tensor.Map, error, bool)
	phases  []builder.ProgressEvent // under way, outermost first
}

func (b *build) nextBatch() *request {
	r := &request{Op: opBatch}
	if batch, err, ok := b.batches(); ok {
		r.Batch, r.Err = map[string]array{}, encodeError(err)
		for name, t := range batch {
			r.Batch[name] = array{t.DataType(), t.Shape(), t.Bytes()}
		}
	}
	return r
}

func (b *build) notify(e *event) error {
	if e.Progress != nil {
		return b.progress(*e.Progress)
	}
	if b.config.OnSettings != nil {
		b.config.OnSettings(*e.Settings)
	}
	return nil
}

// progress tracks the open phases and calls Config.Progress. A panic there fails the build, as in package builder.
func (b *build) progress(e builder.ProgressEvent) (err error) {
	i := slices.IndexFunc(b.phases, func(open builder.ProgressEvent) bool { return open.Phase == e.Phase })
	switch {
	case i >= 0 && e.Done:
		b.phases = slices.Delete(b.phases, i, i+1)
	case i >= 0:
		b.phases[i] = e
	case !e.Done:
		b.phases = append(b.phases, e)
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic in Config.Progress: %v", r)
		}
	}()
	if b.config.Progress != nil {
		b.config.Progress(e)
	}
	return nil
}

// finishPhases reports the end of the phases that a failed build left open.
func (b *build) finishPhases() {
	for len(b.phases) > 0 {
		e := b.phases[len(b.phases)-1]
		e.Done = true
		_ = b.progress(e) // The build has an error already.
	}
}
