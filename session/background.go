package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/trt"
)

// WaitForEngines waits until no build is running in the background: see [Options.BuildInBackground]. The engines then serve
// the runs so far. If a build has failed, it returns that error, and the fallback goes on serving in that engine's place.
//
// A model with dynamic inputs and no profiles is built for the shapes of its runs, so run it first.
// Without the option, WaitForEngines returns nil at once.
func (s *Session) WaitForEngines(ctx context.Context) error {
	if s.background == nil {
		return nil
	}
	return s.background.handover.Wait(ctx)
}

// Trace returns a context to run with, and a function that then tells which backend answered. That is [BackendFallback]
// if, in some run with the context, ONNX Runtime had the whole model or took an engine's place. It works with a pool too.
func Trace(ctx context.Context) (_ context.Context, backend func() Backend) {
	var onFallback atomic.Bool
	return execute.WithTrace(ctx, &onFallback), func() Backend {
		if onFallback.Load() {
			return BackendFallback
		}
		return BackendTensorRT
	}
}

// background is the part of a session that builds while the fallback serves.
type background struct {
	handover *execute.Handover
	// engines is the session that the runs move to. It is nil until that is loaded.
	engines atomic.Pointer[Session]
	// allocator is a share of the user's, who may close that before the engines are loaded. It may be nil.
	allocator *trt.Allocator
	inChild   bool
}

// openInBackground returns a session that runs an ONNX model on the fallback, and has begun to get its engines. It does
// nothing that the first answer does not need, but for checking the options as far as is possible without TensorRT.
func openInBackground(ctx context.Context, o *Options, source *compile.Source) (*Session, error) {
	o.detach()
	options, err := o.compileOptions(source, true)
	if err != nil {
		return nil, err
	}
	checkWeights, err := source.WatchWeights()
	if err != nil {
		return nil, err
	}
	p, err := compile.Interim(source.Model, &options)
	if err != nil {
		return nil, err
	}
	s, err := openWithoutEngines(ctx, o, source, p)
	if err != nil {
		return nil, fmt.Errorf("build_in_background needs the fallback to run the whole model: %w", err)
	}
	if o.Allocator != nil {
		o.Allocator, err = o.Allocator.Share()
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	b := &background{handover: execute.NewHandover(s.executor, options.Config.Profiles), allocator: o.Allocator, inChild: o.BuildInChild}
	s.metadata, s.background = source.Metadata(), b
	b.handover.Start(ctx, func(ctx context.Context) (*execute.Executor, error) {
		var permit buildPermit
		defer permit.release()
		o.beforeBuild = permit.acquire
		engines, err := openOnGPU(ctx, o, source, b.handover)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(checkWeights(), engines.checkHasEngines()); err != nil {
			return nil, errors.Join(err, engines.Close())
		}
		b.engines.Store(engines)
		return engines.executor, nil
	})
	return s, nil
}

// detach gives o its own copies of what a build reads, since the caller may change the originals once Open has returned.
func (o *Options) detach() {
	o.Profiles = slices.Clone(o.Profiles)
	for k, given := range o.Profiles {
		o.Profiles[k] = trt.Profile{}
		for name, r := range given {
			o.Profiles[k][name] = trt.Range{Min: slices.Clone(r.Min), Opt: slices.Clone(r.Opt), Max: slices.Clone(r.Max)}
		}
	}
	o.Axes, o.Build.Calibration = maps.Clone(o.Axes), maps.Clone(o.Build.Calibration)
	o.Plugins, o.Partition.ExcludeOps = slices.Clone(o.Plugins), slices.Clone(o.Partition.ExcludeOps)
	for _, number := range []**int{&o.Build.OptimizationLevel, &o.Build.AuxStreams} {
		if *number != nil {
			*number = new(**number)
		}
	}
}

// firstBuilds has an element for each session that is building its first engines in the background. A builder
// takes gigabytes, and a program that opens many models would otherwise make one for each at the same time.
var firstBuilds = make(native.Lock, 2)

// buildPermit is one session's place in firstBuilds. A session with a warm cache needs none.
type buildPermit struct{ held, released bool }

// acquire waits for the place. After release it does nothing, and may be called from any goroutine.
func (p *buildPermit) acquire(ctx context.Context) error {
	if p.held || p.released {
		return nil
	}
	err := firstBuilds.Acquire(ctx)
	p.held = err == nil
	return err
}

func (p *buildPermit) release() {
	p.released = true
	if p.held {
		firstBuilds.Release()
	}
}

// checkHasEngines fails if every partition is the fallback's, which runs the model better as it was exported.
func (s *Session) checkHasEngines() error {
	reason := "it has no nodes"
	for _, p := range slices.Backward(s.Report().Partitions) {
		if p.Backend == BackendTensorRT {
			return nil
		}
		if len(p.Nodes) > 0 {
			reason = p.Nodes[0].Reason
		}
	}
	return fmt.Errorf("TensorRT takes no part of it: %s", reason)
}

// report completes the report of the interim session, or gives that of the engines once they serve.
func (b *background) report(interim Report) Report {
	building, failure := b.handover.Status()
	r := interim
	if b.handover.Moved() {
		r = b.engines.Load().Report()
		r.Notes = append(interim.Notes, r.Notes...)
		for i := range r.Partitions {
			if p := &r.Partitions[i]; p.Backend == BackendTensorRT {
				p.InterimRuns += interim.Partitions[0].InterimRuns
			}
		}
	}
	r.Building = building
	if failure != nil {
		r.BuildFailure = failure.Error()
	}
	return r
}

// stopBuildWait is how long Close waits for a build in this process to stop. Line 8 cannot
// interrupt one, and no line can interrupt the making of a builder.
const stopBuildWait = time.Second

// close stops the builds, and frees the interim session s and the engines. A build that does not stop frees them when it ends.
func (b *background) close(s *Session) error {
	b.handover.Stop()
	free := func() error {
		<-b.handover.Idle()
		err := errors.Join(s.executor.Close(), b.allocator.Close())
		if engines := b.engines.Load(); engines != nil {
			err = errors.Join(err, engines.Close())
		}
		return err
	}
	if b.inChild {
		return free()
	}
	select {
	case <-b.handover.Idle():
		return free()
	case <-time.After(stopBuildWait):
	}
	log := s.compiled.log
	log.Warn("TensorRT cannot stop this build, which keeps its memory until it ends: with session.BuildMain, Close kills it at once")
	go func() {
		if err := free(); err != nil {
			log.Warn("closing the session: %v", err)
		}
	}()
	return nil
}
