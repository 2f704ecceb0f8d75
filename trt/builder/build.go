package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/trt"
)

var (
	builderCreateConfig = native.Method0[native.Ptr]("VBuilder", "createBuilderConfig")
	builderBuild        = native.Method2[native.Ptr, native.Ptr, native.Ptr]("VBuilder", "buildSerializedNetwork")
)

// building is held during every build of the process that is not Parallel.
var building = make(native.Lock, 1)

// job is one use of an IBuilderConfig. Its methods report failure through the Call.
type job struct {
	*Builder
	editor
	cfg     Config
	ptr     native.Ptr // the builder
	config  native.Ptr
	cleanup []func()

	profiles []native.Ptr
	cache    native.Ptr
}

// withJob lends fn a fresh IBuilderConfig.
func (b *Builder) withJob(ctx context.Context, op string, fn func(j *job) error) error {
	return b.do(ctx, op, func(c *native.Call, h *native.Handle) (err error) {
		j := &job{Builder: b, editor: editor{c: c}, ptr: h.Ptr, config: builderCreateConfig.Call(c, h.Ptr)}
		if err := c.Check(native.Valid(j.config)); err != nil {
			return err
		}
		defer func() {
			// The config goes first, because it points to all the rest.
			j.destroy(j.config)
			for _, fn := range slices.Backward(j.cleanup) {
				fn()
			}
		}()
		return fn(j)
	})
}

// destroy works even after the operation has failed. What TensorRT has to say about it goes to the log.
func (j *job) destroy(obj native.Ptr) { _ = native.HandleOf(j.Builder).Scope.Destroy(obj) }

func (j *job) atEnd(fn func()) { j.cleanup = append(j.cleanup, fn) }

// setCallbacks gives the config an object of a class, which lasts as long as the job.
func (j *job) setCallbacks(set native.Fn1[native.Void, native.Ptr], class string, methods native.Methods) {
	object, err := j.lib.NewObject(class, methods)
	if err != nil {
		j.c.Abort(err)
		return
	}
	j.atEnd(func() { j.lib.Free(object) })
	set.Call(j.c, j.config, object.Ptr())
}

// withConfig lends fn a job in which cfg has been applied to n.
func (b *Builder) withConfig(ctx context.Context, op string, n *Network, cfg *Config, fn func(j *job) error) error {
	network := native.HandleOf(n)
	if err := network.Enter(); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	defer network.Leave()
	if n.builder != b {
		return fmt.Errorf("%s: the network is from another builder", op)
	}
	if err := n.Err(); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	return b.withJob(ctx, op, func(j *job) error {
		j.n, j.network, j.cfg = n, network.Ptr, orZero(cfg)
		// The network is edited last, so that a mistake elsewhere leaves it as it was.
		for _, step := range []func(){
			j.checkNetwork, j.checkPrecision, j.setLimits, j.setTactics, j.setPlanKind, j.setHardware, j.setDLA,
			j.setProfiles, j.setTimingCache, j.editNetwork, j.setPrecision, j.setName,
		} {
			step()
			if j.c.Failed() {
				return j.c.Err()
			}
		}
		return fn(j)
	})
}

func (j *job) setName() {
	if j.cfg.Name != "" {
		networkSetName.Call(j.c, j.network, j.cfg.Name)
	}
}

// Build makes a plan from a network. cfg may be nil.
//
// Cancelling ctx stops the build at its next step, and the error matches
// ctx.Err(). Line 8 cannot stop a build, and returns that error when it has ended.
func (b *Builder) Build(ctx context.Context, n *Network, cfg *Config) (plan *trt.HostMemory, err error) {
	const op = "build a plan"
	if cfg == nil || !cfg.Parallel {
		if err := building.Acquire(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", op, err)
		}
		defer building.Release()
	}
	err = b.withConfig(ctx, op, n, cfg, func(j *job) error {
		plan, err = j.build(ctx)
		return err
	})
	return plan, err
}

func (j *job) build(ctx context.Context) (*trt.HostMemory, error) {
	c, h := j.c, native.HandleOf(j.Builder)
	// The user's callbacks stop the build by cancelling this with their error.
	stopped, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	if j.cfg.OnSettings != nil {
		if settings := j.readSettings(); !c.Failed() {
			j.cfg.OnSettings(settings)
		}
	}
	calibration := j.startCalibration(stopped, stop)
	monitor := j.watch(stopped, stop)
	if err := c.Err(); err != nil {
		return nil, err
	}

	var plan *trt.HostMemory
	var err error
	began := time.Now()
	monitor.begin()
	if stopped.Err() == nil {
		plan, err = j.run(h)
	}
	monitor.end()
	switch {
	case stopped.Err() != nil:
		c.Reset()
		c.Abort(ctx.Err())
		err = c.Fail(context.Cause(stopped))
	case err == nil:
		calibration.finish(j)
		j.saveTimingCache()
		err = c.Err()
	}
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	if j.log.options.Verbose {
		h.Scope.Logger().Info("built a plan", "duration", time.Since(began), "bytes", plan.Len())
	}
	return plan, nil
}

func (j *job) run(h *native.Handle) (*trt.HostMemory, error) {
	defer h.Scope.Foreground()()
	ptr := builderBuild.Call(j.c, j.ptr, j.network, j.config)
	if !native.Valid(ptr) {
		return nil, j.c.Fail(cmp.Or(j.unsupportedGPU(), unsupportedLayer(j.c)))
	}
	plan, err := native.NewHostMemory(j.c, ptr, h)
	return (*trt.HostMemory)(plan), err
}
