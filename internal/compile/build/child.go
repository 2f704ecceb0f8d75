package build

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// ChildOptions configure a builder in a child process. The first three are as in [builder.Options].
type ChildOptions struct {
	Device  cuda.Device
	Logger  *slog.Logger
	Verbose bool
	// Plugins are the plugin libraries that the parent has loaded.
	Plugins []string
	// Model names the model in errors.
	Model string
	// OnStart, if not nil, is called for each new process.
	OnStart func(pid int)
}

// InChild returns a builder whose process starts with its first call. [Main] must have been called.
func InChild(lib *trt.Library, o ChildOptions) Builder {
	c := &child{lib: lib, options: o, mu: make(native.Lock, 1)}
	c.setup = setup{File: lib.File(), Device: o.Device, Verbose: o.Verbose}
	c.setup.File.Path = absolute(c.setup.File.Path)
	for _, path := range o.Plugins {
		c.setup.Plugins = append(c.setup.Plugins, absolute(path))
	}
	return c
}

// absolute returns an existing file's absolute path, so that a later child finds it even
// if the working directory has changed.
func absolute(path string) string {
	if _, err := os.Stat(path); err == nil {
		if abs, err := filepath.Abs(path); err == nil {
			return abs
		}
	}
	return path
}

// child is a Builder that passes each call to a worker in a child process.
type child struct {
	lib     *trt.Library
	options ChildOptions
	setup   setup

	mu             native.Lock // guards the fields below
	process        *process    // nil while none is running
	missingPlugins []string    // plugins that only the parent has
}

// do runs fn under the lock, after starting a process if none is running.
func (c *child) do(ctx context.Context, fn func() (result, error)) (result, error) {
	if err := c.mu.Acquire(ctx); err != nil {
		return result{}, err
	}
	defer c.mu.Release()
	if c.process == nil || !c.process.alive() {
		c.stop()
		if err := c.start(ctx); err != nil {
			c.stop()
			return result{}, err
		}
	}
	return fn()
}

func (c *child) start(ctx context.Context) (err error) {
	if !Ready() {
		return errors.New("a build in a child process needs a call of session.BuildMain first in main")
	}
	logger := c.options.Logger
	c.process, err = startProcess(logger)
	if err != nil {
		return fmt.Errorf("start a child process to build in (build_in_child=0 does without): %w", err)
	}
	c.setup.DefaultLevel = lowestLevel(slog.Default())
	if logger != nil {
		c.setup.Level = new(lowestLevel(logger))
	}
	if c.options.OnStart != nil {
		c.options.OnStart(c.process.cmd.Process.Pid)
	}
	res, err := c.exchange(ctx, "making a builder for", &request{Op: opStart, Setup: &c.setup}, nil)
	if err != nil {
		return err
	}
	if version, gpu := c.lib.Version(), describeGPU(c.setup.Device); res.Version != version || res.GPU != gpu {
		return fmt.Errorf("build_in_child: the child process has TensorRT %s and %s, and this one %s and %s: restart the program, whose libraries or CUDA_* variables have changed",
			res.Version, res.GPU, version, gpu)
	}
	ours, _ := c.lib.Plugins() // If they cannot be listed, the parser cannot find them either.
	c.missingPlugins = nil
	for _, plugin := range ours {
		if !slices.Contains(res.Plugins, plugin) {
			c.missingPlugins = append(c.missingPlugins, plugin.Name)
		}
	}
	return nil
}

func (c *child) stop() {
	if c.process != nil {
		c.process.close()
		c.process = nil
	}
}

// exchange sends a request, handles the events that follow, and returns the result.
// doing describes the request for errors. b is nil unless the request is a build.
func (c *child) exchange(ctx context.Context, doing string, r *request, b *build) (_ result, err error) {
	p, usable := c.process, false
	doing += " " + c.options.Model
	stopWatching := context.AfterFunc(ctx, p.kill)
	defer func() {
		if !stopWatching() {
			usable, err = false, fmt.Errorf("%s: %w", doing, ctx.Err())
		}
		if !usable {
			c.stop()
		}
	}()
	err = send(p.requests, r)
	r.Data = nil // The child has the model now.
	for err == nil {
		var e *event
		e, err = receive[event](p.events)
		switch {
		case err != nil:
		case e.Log != nil:
			e.Log.log(c.options.Logger)
		case e.Result != nil:
			e.Result.Plan = p.events.bytes(uint64(e.Result.PlanSize))
			err = p.events.err
			if err != nil {
				break
			}
			failure := e.Result.Err.decode()
			usable = !errors.Is(failure, cuda.ErrFatal)
			if !usable {
				// The error must not match ErrFatal, since CUDA still works in this process.
				failure = fmt.Errorf("in the child process: %v", failure)
			}
			return *e.Result, failure
		case e.WantBatch:
			err = send(p.requests, b.nextBatch())
		default:
			if err := b.notify(e); err != nil {
				return result{}, err
			}
		}
	}
	// A pipe has closed, so the child is exiting. Its status is already fixed, and killing it does not change that.
	c.stop()
	return result{}, p.output.crash(p.cmd.ProcessState, doing)
}

// sendModel sends a request for the parser, with m as its model.
func (c *child) sendModel(ctx context.Context, m *onnx.Model, r request) (_ result, err error) {
	for n := range m.GetGraph().AllNodes() {
		if slices.Contains(c.missingPlugins, n.GetOpType()) {
			return result{}, fmt.Errorf("build_in_child: the plugin %s is registered in this process only: name its library in trt_extra_plugin_lib_paths (Options.Plugins), or call plugin.Register before session.BuildMain", n.GetOpType())
		}
	}
	r.Data, err = m.Marshal()
	if err != nil {
		return result{}, err
	}
	return c.exchange(ctx, "parsing", &r, nil)
}

func (c *child) Supports(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (builder.Support, error) {
	res, err := c.do(ctx, func() (result, error) { return c.sendModel(ctx, m, request{Op: opSupports, Parse: o}) })
	return res.Support, err
}

func (c *child) Parse(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (Network, error) {
	n := &network{child: c, model: m, options: o}
	if _, err := c.do(ctx, func() (result, error) { return result{}, n.parse(ctx) }); err != nil {
		return nil, err
	}
	return n, nil
}

func (c *child) MergeTimingCache(ctx context.Context, cache *builder.TimingCache, other []byte) error {
	res, err := c.do(ctx, func() (result, error) {
		return c.exchange(ctx, "merging the timings of", &request{Op: opMerge, Timings: cache, Data: other}, nil)
	})
	if err == nil {
		cache.Data = res.Timings
	}
	return err
}

func (c *child) Close() error {
	_ = c.mu.Acquire(context.Background())
	defer c.mu.Release()
	c.stop()
	return nil
}
