// Package compile turns a model into a [program.Program], and makes the plans of its steps. It runs nothing.
//
// A model moves one way: it is read ([Source]), lowered to forms that the target computes exactly (package
// lower), and partitioned (package partition). Each part is then given its precision (package precision)
// and its profiles (package profile), built (package build) and stored (package cache).
package compile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Options are a session's options, in the terms of the packages that they reach.
type Options struct {
	Log *program.Log
	// Run says that the plans are to run in this process, so a build can wait for a run's shapes.
	Run bool
	// Fallback says that what TensorRT cannot take will run on ONNX Runtime.
	Fallback bool
	// FallbackOnGPU says that it will run on the CUDA provider.
	FallbackOnGPU bool
	// AllowFloat64 lets TensorRT compute float64 in float32.
	AllowFloat64 bool
	// AllowOverflow leaves out what keeps an overflow from going unseen.
	AllowOverflow bool
	NeverBuild    bool

	// BeforeBuild, if not nil, is called before work that needs the builder, and may wait. No lock is held then.
	BeforeBuild func(context.Context) error
	// Builder makes the builder, in a child process if InChild is set. Plugins are the libraries that a child loads.
	Builder builder.Options
	InChild bool
	Plugins []string
	Parse   builder.ParseOptions
	// Config says what to build. Its precision comes from rewriting the graph, and not from
	// builder flags, where the target has no such flags or RewritePrecision is set.
	Config           builder.Config
	RewritePrecision bool
	// Partition has the user's limits. Its functions are not used.
	Partition partition.Options

	// KeyOptions has the value of each option that goes into an engine's cache key as it is.
	KeyOptions  map[string]string
	EngineCache EngineCache
	TimingCache TimingCache

	// DumpDir, if not empty, gets the model of each engine.
	DumpDir string
	// Context, if not nil, is where to write a context model, and BuiltWith the options to record in it.
	Context   *epcontext.Target
	BuiltWith map[string]string
	// Original says where a weight-stripped engine that came built finds its model.
	Original Original
}

// Compiler compiles one model for one target. Its methods for different steps may be called at the same time.
type Compiler struct {
	options Options
	target  Target
	source  *Source
	log     *program.Log
	plugins func() []trt.Plugin // those that are registered

	// These are fixed by Compile.
	model   *onnx.Model // the source's, lowered
	checks  []program.Check
	digests digests
	caches  caches
	steps   []*step

	unbuildable *unbuildables
	// parent is the compiler whose step, with the model divided, this one compiles. See [Compiler.Divide].
	parent  *Compiler
	divided *onnx.Model

	builderMu sync.Mutex
	builder   build.Builder // nil until it is needed: on line 8 it takes many seconds to make

	mu      sync.Mutex // guards each step's stats and plan, and lowered
	lowered map[string]int
	// needsFloat32 says that lowering has marked nodes that must not compute in 16 bits.
	needsFloat32 bool
	dumpMu       sync.Mutex
}

// step is a step of the program, with what its builds have left.
type step struct {
	program.Step
	// engine is the step's engine, if that came built.
	engine *epcontext.Engine
	// varying and widened are nil unless the profiles follow the shapes of runs.
	varying program.Varying
	widened []trt.Profile
	// name is for the step's network, and carries the checks of which checksDigest is the digest. Both may be empty.
	name, checksDigest string
	stats              StepStats
	plan               []byte // kept only for a context model
	// searches counts the searches for the node behind a failed build. unbuildable is that of the last failure, if it was found.
	searches    int
	unbuildable atomic.Pointer[unbuildable]
	// parts compiles the step once it has been divided.
	parts *Compiler
}

// New returns a compiler for a source that has been read. The target may be zero if no plan will be asked for a context model.
func New(source *Source, target Target, opts Options) *Compiler {
	return &Compiler{options: opts, target: target, source: source, log: opts.Log, unbuildable: &unbuildables{}, plugins: sync.OnceValue(func() []trt.Plugin {
		plugins, _ := target.Library.Plugins() // The parser can find none that cannot be listed.
		return plugins
	})}
}

// Compile divides the model into steps. It builds nothing. Without fallback, a node
// that TensorRT cannot take is a [*partition.UnsupportedError].
func (c *Compiler) Compile(ctx context.Context, fallback bool) (*program.Program, error) {
	if c.source.Kind != KindONNX {
		return c.compilePrebuilt(ctx, fallback)
	}
	if err := errors.Join(c.openEngineCache(), c.openTimingCache()); err != nil {
		return nil, err
	}
	if err := c.takeModel(c.source); err != nil {
		return nil, err
	}
	p, err := c.divide(ctx, fallback)
	if err != nil {
		return nil, err
	}
	p.Checks = c.programChecks(p)
	// A session and a context model have the checks without that. With the fallback, no plan is the whole model's.
	if err := c.nameChecks(p); err != nil && !c.options.Run && !fallback && c.options.Context == nil {
		return nil, fmt.Errorf("%w: dump a context model (trt_dump_ep_context_model), or open the ONNX file", err)
	}
	return p, checkProfileNames(p)
}

// divide partitions the lowered model, and makes a step of each part.
func (c *Compiler) divide(ctx context.Context, fallback bool) (*program.Program, error) {
	m := cmp.Or(c.divided, c.model)
	parts, err := c.partition(ctx, m, fallback)
	if err != nil {
		return nil, err
	}
	p := newProgram(m, parts)
	p.Profiles, p.Constants = c.options.Config.Profiles, c.source.Model.ConstantInputs()
	c.steps = nil
	for _, s := range p.Steps {
		c.steps = append(c.steps, &step{Step: s})
	}
	return p, nil
}

// takeModel checks the options against an ONNX model, and lowers it.
func (c *Compiler) takeModel(source *Source) error {
	if err := c.checkOptions(source.Model); err != nil {
		return err
	}
	lowered, err := lower.Model(source.Model, c.lowerTarget())
	if err != nil {
		return err
	}
	model := c.guard(lowered.Model, lowered.Counts)
	c.checks = append(c.checks, lowered.Checks...)
	c.mu.Lock()
	c.model, c.lowered, c.needsFloat32 = model, lowered.Counts, model.RequiresFloat32()
	c.mu.Unlock()
	return c.takeDigests(source)
}

func (c *Compiler) lowerTarget() lower.Target {
	lib := c.target.Library
	t := lower.Target{
		Version: lib.Version(), Has: lib.Has, ExcludeOps: c.options.Partition.ExcludeOps, ReducedPrecision: c.options.lowersPrecision(),
		DLAUint8: c.options.Parse.DLAAsymmetricQuantization, Float64AsFloat32: c.options.AllowFloat64, FallbackOnGPU: c.options.FallbackOnGPU,
		CalibratedInt8: c.options.Config.INT8, AllowOverflow: c.options.AllowOverflow,
	}
	for _, plugin := range c.plugins() {
		t.Plugins = append(t.Plugins, plugin.Name)
	}
	return t
}

// OnFallback returns the program that runs a whole model on ONNX Runtime, for the given reason.
func OnFallback(m *onnx.Model, reason string, onGPU bool) (_ *program.Program, err error) {
	guarded := lower.Result{Model: m}
	if onGPU {
		guarded, err = lower.GuardIndices(m)
	} else {
		guarded.Checks = lower.InputChecks(m)
	}
	if err != nil {
		return nil, err
	}
	part, err := partition.Whole(guarded.Model, reason)
	if err != nil {
		return nil, err
	}
	p := newProgram(guarded.Model, []partition.Part{part})
	p.Checks, p.Constants = distinct(guarded.Checks), m.ConstantInputs()
	return p, nil
}

var backends = map[partition.Backend]program.Backend{
	partition.TensorRT: program.TensorRT, partition.EPContext: program.Prebuilt, partition.Fallback: program.Fallback,
}

func newProgram(m *onnx.Model, parts []partition.Part) *program.Program {
	p := &program.Program{Inputs: m.Inputs(), Outputs: m.Outputs(), AxisNames: axisNames(m)}
	for i, part := range parts {
		s := program.Step{Name: "the model", Backend: backends[part.Backend], Inputs: part.Model.Inputs(), Outputs: part.Model.Outputs(), Model: part.Model, Nodes: part.Nodes}
		if len(parts) > 1 {
			s.Name = fmt.Sprintf("partition %d", i)
		}
		if s.Backend == program.TensorRT {
			s.EqualAxes = equalAxes(part.Model)
		}
		p.Steps = append(p.Steps, s)
	}
	return p
}

// checkProfileNames catches a misspelt name, which no engine would ever look for.
func checkProfileNames(p *program.Program) error {
	for _, profile := range p.Profiles {
		for _, name := range slices.Sorted(maps.Keys(profile)) {
			if !p.Inputs.Has(name) && !slices.ContainsFunc(p.Steps, func(s program.Step) bool { return s.Inputs.Has(name) }) {
				return fmt.Errorf("%s name %q, and the model's inputs are %s", profileKeys, name, p.Inputs.Names())
			}
		}
	}
	return nil
}

// Close lets go of the builder and the model. [Compiler.Stats] and [Compiler.SaveKernels] still work. It can be repeated.
func (c *Compiler) Close() error {
	c.source, c.model, c.divided, c.unbuildable = nil, nil, nil, nil
	for _, s := range c.steps {
		if s.parts != nil {
			_ = s.parts.Close() // It has no builder of its own.
		}
		s.Model, s.engine, s.plan = nil, nil, nil
		s.unbuildable.Store(nil)
	}
	c.builderMu.Lock()
	defer c.builderMu.Unlock()
	b := c.builder
	if b == nil {
		return nil
	}
	c.builder = nil
	return b.Close()
}
