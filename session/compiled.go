package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
)

// compiled is a model that has been divided into steps, with the compiler that supplies their plans.
type compiled struct {
	program  *program.Program  // let go once it is loaded, since it holds the weights
	compiler *compile.Compiler // nil if TensorRT cannot run here
	runtime  *trt.Runtime      // nil unless engines are to run
	log      *program.Log

	// header and partitions are the parts of the report that never change.
	header     Report
	partitions []Partition
	// divided has a *compiled for each step that was divided after its first run.
	divided sync.Map
}

func newCompiled(o *Options, source *compile.Source) *compiled {
	c := &compiled{log: &program.Log{Logger: o.Logger}, header: Report{Path: source.Path, Kind: Kind(source.Kind), Device: int(o.Device)}}
	if o.FallbackGPU {
		gpu, _ := o.Device.Properties() // Open has checked that there is one.
		c.header.FallbackGPU, c.header.GPU = true, gpu.Name
	}
	if source.Model != nil {
		c.header.ConstantInputs = source.Model.ConstantInputs()
	}
	return c
}

// begin does what is quick: it resolves the options, and finds the source.
func begin(ctx context.Context, opts *Options, find func() (*compile.Source, error)) (*Options, *compile.Source, error) {
	o, err := opts.resolve()
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, nil, err
	}
	source, err := find()
	return &o, source, err
}

// read reads the source, and refuses the options that have no meaning for its kind.
func (o *Options) read(source *compile.Source) error {
	if err := source.Read(o.ContextModel.Path, o.ContextModel.ExternalData); err != nil {
		return err
	}
	return o.checkSuit(source)
}

// compileSource starts TensorRT for a source that has been read, and divides that into steps.
// run says that its engines are to run, and fallback that a step may be the fallback's.
func compileSource(ctx context.Context, o *Options, source *compile.Source, run, fallback bool) (_ *compiled, err error) {
	source.StartHashing()
	c := newCompiled(o, source)
	cipher, err := o.openCipher(source)
	if err != nil {
		return nil, err
	}
	need := trt.Options{Build: true}
	if source.Kind != compile.KindONNX && run {
		if err := source.ReadEngines(o.ContextModel.Path, cipher); err != nil {
			return nil, err
		}
		need = trt.Options{Plan: source.Engines[0].Plan}
	}
	var target compile.Target
	if source.Kind == compile.KindONNX || run {
		target, c.runtime, err = o.start(need, run)
		if err != nil {
			return nil, err
		}
		c.header.describeTarget(target)
	}
	options, err := o.compileOptions(source, run)
	if err == nil {
		options.Log, options.EngineCache.Cipher = c.log, cipher
		c.compiler = compile.New(source, target, options)
		c.program, err = c.compiler.Compile(ctx, fallback)
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	c.partitions = describeSteps(c.program)
	return c, nil
}

// load makes the program's executor. Whenever a node turns out not to build, the model is divided again.
func (c *compiled) load(ctx context.Context, o *Options, handover *execute.Handover) (*execute.Executor, error) {
	options := o.executeOptions(c.log)
	options.Runtime, options.OnChange, options.CheckWeights = c.runtime, c.compiler.DumpContext, c.compiler.CheckUnchanged
	options.Handover = handover
	options.Divide = func(ctx context.Context, step int) (*execute.Executor, error) {
		compiler, p, err := c.compiler.Divide(ctx, step)
		if p == nil {
			return nil, err
		}
		part := &compiled{program: p, compiler: compiler, runtime: c.runtime, log: c.log}
		c.divided.Store(step, part)
		return part.load(ctx, o, handover)
	}
	for {
		if err := c.compiler.DumpPartitions(o.checkNotSource(c.header.Path)); err != nil {
			return nil, err
		}
		x, err := execute.New(ctx, c.program, c.compiler, options)
		if errors.Is(err, compile.ErrRepartition) {
			c.program, err = c.compiler.Repartition(ctx)
		}
		switch {
		case err != nil:
			return nil, err
		case x == nil:
			continue
		}
		if summary := c.program.FallbackSummary(options.ORT.Place()); summary != "" {
			c.log.Warn("%s", summary)
		}
		c.partitions, c.program = describeSteps(c.program), nil
		return x, nil
	}
}

func (c *compiled) close() (err error) {
	if c.compiler != nil {
		err = c.compiler.Close()
	}
	return errors.Join(err, c.runtime.Close())
}

// start picks the library, loads the plugins and, if engines are to run, makes the runtime.
func (o *Options) start(need trt.Options, run bool) (compile.Target, *trt.Runtime, error) {
	need.Device = o.Device
	t, err := compile.FindTarget(o.Library, need, run)
	if err != nil {
		return t, nil, err
	}
	if len(o.Plugins) > 0 {
		if err := t.Library.LoadPlugins(o.Plugins...); err != nil {
			return t, nil, fmt.Errorf("trt_extra_plugin_lib_paths: %w", err)
		}
	}
	dla := &o.Build.DLA
	if err := t.Require(dla.Enable, "trt_dla_enable", abi.FeatureDLA); err != nil || !run {
		return t, nil, err
	}
	// A version-compatible plan carries host code, which is trusted if we build it ourselves.
	options := &trt.RuntimeOptions{
		Device: o.Device, Logger: o.Logger, Allocator: o.Allocator,
		AllowHostCode: o.AllowHostCode || need.Build && o.Build.VersionCompatible,
	}
	if dla.Enable {
		options.DLACore = &dla.Core
	}
	runtime, err := t.Library.NewRuntime(options)
	switch {
	case err == nil:
	case !t.Library.Version().SupportsGPU(t.GPU.Major, t.GPU.Minor):
		err = &compile.UnavailableError{Err: err}
	case dla.Enable:
		err = fmt.Errorf("trt_dla_enable, with trt_dla_core=%d: %w", dla.Core, err)
	}
	return t, runtime, err
}

// warmUp begins those slow parts of start that do not depend on the model. They
// happen once in a process, and start meets their failures again and reports them.
func (o *Options) warmUp() (wait func()) {
	var wg sync.WaitGroup
	wg.Go(func() { _ = o.loadFallback() })
	wg.Go(func() {
		if _, err := o.Device.Properties(); err != nil {
			return
		}
		if o.Library != nil && !o.BuildInBackground {
			wg.Go(func() { _ = o.Library.LoadPlugins() })
		}
		_, _ = o.Device.FreeMemory() // makes CUDA's context
	})
	return wg.Wait
}
