package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// load opens a session on each device, one after the other so that the second finds the first's engine in the cache.
func load(ctx context.Context, src source, o Options, t *counters) (m *model, err error) {
	so := o.Session
	so.Concurrency = o.Instances
	changed := src.watch()
	profile, whyUnbatched, err := inspectModel(src, &o)
	if err != nil {
		return nil, err
	}
	if len(so.Profiles)+len(so.Axes) == 0 && profile != nil {
		so.Profiles = []trt.Profile{profile}
	}
	var given []trt.Profile
	if len(so.Profiles)+len(so.Axes) > 0 {
		given, err = src.profiles(&so)
		if err != nil {
			return nil, err
		}
	}

	var backends []backend
	defer func() {
		if err != nil {
			for _, b := range backends {
				err = errors.Join(err, b.Close())
			}
		}
	}()
	late := &lateWarmUp{ready: make(chan struct{})}
	var background []*session.Session
	for i, device := range o.Devices {
		so.Device = device
		s, err := openSession(late.context(ctx, i), src, so)
		if err != nil {
			if len(o.Devices) > 1 {
				err = fmt.Errorf("on GPU %d: %w", so.Device, err)
			}
			return nil, err
		}
		backends = append(backends, sessionBackend{native.SharedBy[*execute.Executor](s), s})
		if so.BuildInBackground && s.Report().Kind == session.KindONNX {
			background = append(background, s)
		}
		if m != nil {
			continue
		}
		m, err = newModel(s.Inputs(), s.Outputs(), whyUnbatched, o, t)
		if err != nil {
			return nil, err
		}
		m.setProfiles(profilesOf(s.Report(), given))
		m.constants = s.Report().ConstantInputs
	}
	if len(backends) > 1 && changed() {
		return nil, fmt.Errorf("%s changed while it was loaded on each GPU, so they might serve different models: load it again", src)
	}
	m.backends, m.background = backends, background
	if background != nil {
		if err := late.allow(m); err != nil {
			return nil, err
		}
	}
	if err := m.start(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// openSession opens a session. An allocator serves one runtime only, so if another session has it, this one gets a share of it.
func openSession(ctx context.Context, src source, o session.Options) (*session.Session, error) {
	if o.Allocator != nil {
		state, err := o.Allocator.Snapshot()
		if err != nil {
			return nil, err
		}
		if state.Attached() {
			o.Allocator, err = o.Allocator.Share()
			if err != nil {
				return nil, err
			}
			defer o.Allocator.Close() //nolint:errcheck // It lasts as long as the session's runtime.
		}
	}
	return src.open(ctx, &o)
}

// dataDependent are the operators whose output has a shape that depends on the values of an input.
var dataDependent = []string{"NonZero", "NonMaxSuppression", "Unique", "Compress"}

// inspectModel reads an ONNX model before it is built. It returns the profile to build
// it for, if that is known, and any reason not to batch it that its shapes do not show.
func inspectModel(src source, o *Options) (profile trt.Profile, whyUnbatched string, err error) {
	if o.MaxBatch == 1 && len(o.Buckets.Lengths) == 0 {
		return nil, "", nil
	}
	graph, unread := src.graph()
	if unread != nil || epcontext.Has(graph) {
		return nil, "", nil // It is built already, or the session will say what is wrong with it.
	}
	counts := graph.OpCounts()
	for _, op := range dataDependent {
		if counts[op] > 0 {
			whyUnbatched = fmt.Sprintf("the model has a %s node, whose shape depends on the data", op)
		}
	}
	l, err := newLayout(graph.Inputs(), graph.Outputs(), o.Buckets)
	if err != nil {
		return nil, "", err
	}
	if o.MaxBatch == 1 || whyUnbatched != "" || l.whyUnbatched() != "" {
		return l.profile(0), whyUnbatched, nil
	}
	return l.profile(o.MaxBatch), "", nil
}

// profilesOf returns the profiles that bound a session's inputs: those given, or else those that its engines came with.
func profilesOf(r session.Report, given []trt.Profile) (profiles []trt.Profile) {
	if r.Kind == session.KindONNX {
		return given
	}
	for _, part := range r.Partitions {
		for k, profile := range part.Profiles {
			if k == len(profiles) {
				profiles = append(profiles, trt.Profile{})
			}
			maps.Copy(profiles[k], profile)
		}
	}
	return profiles
}

// sessionBackend runs on a session's executor. session is nil for the warm-up of engines that have yet to take over from the fallback.
type sessionBackend struct {
	*execute.Executor
	session *session.Session
}

func (s sessionBackend) prepare(ctx context.Context, shapes map[string]tensor.Shape) (call, error) {
	return s.Prepare(ctx, shapes)
}

func (s sessionBackend) Close() error { return s.session.Close() }
