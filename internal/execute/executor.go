// Package execute runs a [program.Program]: it loads the engines, passes tensors from step
// to step, and replays CUDA graphs. It knows nothing of how plans are built or cached.
//
// Each run in flight takes a lane, which is a stream with execution contexts and scratch
// memory. A CUDA graph is valid only while its context stays as it was, so a lane has a general
// context for any shapes, and gets a dedicated one, made in the background, for each set that recurs.
package execute

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// Compiler supplies the plans of a program's steps. It hands each to load, so
// that it can replace a plan that does not load, and stores none such.
type Compiler interface {
	// Load gives a step its first plan. If the step's profiles follow the shapes of runs, it
	// returns the inputs that vary, and gives a plan only if an earlier session left one.
	Load(ctx context.Context, step int, load func(program.Plan) error) (program.Varying, error)
	// Widen gives such a step a plan that takes these shapes too. It is called for one step once at a time.
	Widen(ctx context.Context, step int, shapes program.Shapes, load func(program.Plan) error) error
	// SaveKernels stores what an engine has compiled while it ran.
	SaveKernels(program.Kernels) error
}

// Options are the options of [New].
type Options struct {
	// Runtime loads the plans. It is nil if every step is the fallback's. The caller closes it.
	Runtime *trt.Runtime
	Device  cuda.Device
	// Stream is the caller's stream. Nil gives each lane its own.
	Stream *cuda.Stream
	// Concurrency is the most runs in flight at once. It must be positive.
	Concurrency int
	Graphs      trt.GraphMode
	// MaxGraphs bounds a lane's contexts, and so graphs, for one engine. Zero means no bound.
	MaxGraphs int
	// GraphMemory bounds the bytes of the dedicated contexts of all lanes. Zero means a part of the GPU's memory.
	GraphMemory int64
	Sleep       bool
	// ShareMemory makes a lane's engines use one block of scratch memory.
	ShareMemory bool
	// Fallback moves a step to ONNX Runtime if no engine can be built for it.
	Fallback bool
	ORT      FallbackOptions
	Log      *program.Log
	// Handover, if not nil, is the one that this executor takes over in. Engines are then widened in the background.
	Handover *Handover
	// Divide, if not nil, is asked when a step moves to the fallback. It returns an executor that runs the
	// step with fewer of its nodes there, or nil. That executor is closed with this one.
	Divide func(ctx context.Context, step int) (*Executor, error)
	// CheckWeights, if not nil, fails if the files of the steps' models are no longer as they were at the start.
	CheckWeights func() error
	// OnChange, if not nil, is called when the program is loaded, and again whenever a step gets a wider
	// engine or moves to the fallback. It is told which steps are the fallback's. Its error fails the call.
	OnChange func(onFallback []bool) error
}

// Executor is a loaded program. It is safe for concurrent use.
type Executor struct {
	// Inputs and Outputs are the program's or, for a bare plan, the engine's.
	Inputs, Outputs program.Signature

	options   Options
	compiler  Compiler
	barePlan  bool
	constants []string
	axisNames map[string][]string
	steps     []*step
	// oneStep says that a single step gives every output, so it can use the caller's tensors directly.
	oneStep bool
	// fixed says that this step is an engine of fixed shapes, which takes every input, with no check of their values.
	fixed bool
	// passThrough names the outputs that are also inputs.
	passThrough    []string
	lanes          *lanes
	background     background
	checks         checks
	providerStream *cuda.Stream // nil unless the fallback is on the GPU

	// handover is nil unless this is an interim executor, and successor until that has one.
	handover  *Handover
	successor atomic.Pointer[Executor]

	// A build that a run has started goes on until it is done, or stopBuilds ends buildContext.
	builds       sync.WaitGroup
	buildContext context.Context
	stopBuilds   context.CancelFunc
}

// New loads every step of p, but for those whose engines must wait for a run's shapes.
func New(ctx context.Context, p *program.Program, compiler Compiler, opts Options) (*Executor, error) {
	x := &Executor{Inputs: p.Inputs, Outputs: p.Outputs, options: opts, compiler: compiler, barePlan: p.BarePlan, constants: p.Constants, axisNames: p.AxisNames}
	for i, s := range p.Steps {
		x.steps = append(x.steps, &step{Step: s, index: i})
	}
	x.checks = x.newChecks(p)
	if err := x.load(ctx, p.Profiles); err != nil {
		return nil, errors.Join(x.suggestFallback(err), x.closeSteps())
	}
	if p.BarePlan {
		x.Inputs, x.Outputs = x.steps[0].Inputs, x.steps[0].Outputs
		carried, err := program.ChecksInName(x.steps[0].engine.Load().Name(), x.Inputs)
		if err != nil {
			return nil, errors.Join(err, x.closeSteps())
		}
		x.checks = x.newChecks(&program.Program{Inputs: x.Inputs, Steps: p.Steps, Checks: carried})
	}
	x.Outputs, _ = x.Outputs.CutFlags()
	for _, s := range x.steps {
		_, s.flags = s.Outputs.CutFlags()
	}
	x.oneStep = len(x.steps) == 1 && x.steps[0].Outputs.SameNames(x.Outputs)
	x.fixed = x.oneStep && len(x.checks.onHost) == 0 && x.steps[0].isFixedEngine(len(x.Inputs))
	for _, out := range x.Outputs {
		if x.Inputs.Has(out.Name) {
			x.passThrough = append(x.passThrough, out.Name)
		}
	}
	lifetime := context.Background()
	if opts.Handover != nil {
		lifetime = opts.Handover.ctx
	}
	x.buildContext, x.stopBuilds = context.WithCancel(lifetime)
	x.background.budget = opts.graphBudget()
	x.lanes = newLanes(x.concurrency(), x.newLane)
	return x, nil
}

func (x *Executor) load(ctx context.Context, profiles []trt.Profile) error {
	if err := x.prepareFallback(); err != nil {
		return err
	}
	for _, s := range x.steps {
		if err := x.loadStep(ctx, s, profiles); err != nil {
			return err
		}
		if s.varying == nil && !x.checks.canRerun {
			s.Model = nil // No later build can fail, so the fallback will not need the weights.
		}
	}
	if x.options.Graphs == trt.GraphsRequired && x.options.Runtime != nil && x.engineSteps() == 0 {
		return errors.New("trt_cuda_graph_enable: no part of the model runs on TensorRT, so there is nothing to capture: leave the option out")
	}
	return x.changed()
}

func (x *Executor) changed() error {
	if x.options.OnChange == nil {
		return nil
	}
	onFallback := make([]bool, len(x.steps))
	for i, s := range x.steps {
		onFallback[i] = s.onFallback()
	}
	return x.options.OnChange(onFallback)
}

func (x *Executor) suggestFallback(err error) error {
	if x.options.Fallback {
		return err
	}
	return program.SuggestFallback(err)
}

func (x *Executor) engineSteps() (n int) {
	for _, s := range x.steps {
		if !s.onFallback() {
			n++
		}
	}
	return n
}

// concurrency works out how many runs can be in flight at once.
func (x *Executor) concurrency() int {
	if x.options.Stream != nil || x.options.Concurrency == 1 {
		return 1
	}
	for _, s := range x.steps {
		if !x.sharesProfiles(s) {
			x.options.Log.Note("runs take turns, since TensorRT gives each profile of this engine to one execution context only")
			return 1
		}
	}
	return x.options.Concurrency
}

// sharesProfiles reports whether several contexts can use one profile of a step's engine, now and after any later build.
func (x *Executor) sharesProfiles(s *step) bool {
	// Profile sharing came with version compatibility, and our builds always ask for it.
	if s.Backend == program.Fallback || s.Backend == program.TensorRT && x.options.Runtime.Library().Has(abi.FeatureVersionCompatible) {
		return true
	}
	e := s.engine.Load()
	return s.varying == nil && (e == nil || e.sharesProfiles())
}

// Concurrency returns how many runs can be in flight at once.
func (x *Executor) Concurrency() int { return x.current().lanes.limit() }

// NeedsWeights reports whether a run can still ask the compiler for a plan, or open the fallback.
func (x *Executor) NeedsWeights() bool { return x.checks.canRerun || x.widens() }

// Engines returns the engines that are loaded now, in the order in which they run.
func (x *Executor) Engines() (engines []*trt.Engine) {
	for _, s := range x.current().steps {
		if e := s.engine.Load(); e != nil {
			engines = append(engines, e.Engine)
		} else if d := s.divided.Load(); d != nil {
			engines = append(engines, d.Engines()...)
		}
	}
	return engines
}

var (
	errClosed      = fmt.Errorf("the session: %w", trt.ErrClosed)
	errNoOutputMap = errors.New("the map for the outputs is nil: give an empty one")
)

// Run runs the program on in, and puts the results in out, whose tensors it reuses where they are large enough.
func (x *Executor) Run(ctx context.Context, in, out tensor.Map) error {
	return x.current().run(ctx, in, out, nil)
}

// run is Run, for a state or for nil.
func (x *Executor) run(ctx context.Context, in, out tensor.Map, state *State) error {
	if !x.lanes.enter() {
		return errClosed
	}
	defer x.lanes.leave()
	if out == nil {
		return errNoOutputMap
	}
	if replayed, err := x.replayFixed(ctx, in, out); replayed || err != nil {
		return err
	}
	if err := x.checkInputs(in); err != nil {
		return err
	}
	c, err := x.newCall(ctx)
	if err != nil {
		return err
	}
	c.state = state
	defer c.returnLane()
	if err := c.checkDeviceOutputs(out); err != nil {
		return err
	}
	c.separate(out)
	return c.dispatch(ctx, in, out)
}

// Close waits for the runs that have begun and for each [Call] to be released, stops
// any build that no run is waiting for, and frees everything. Call it once.
func (x *Executor) Close() (err error) {
	x.lanes.close()
	x.stopBuilds()
	x.builds.Wait()
	x.background.stop()
	for _, l := range x.lanes.snapshot() {
		err = errors.Join(err, l.call.closeTensors(), l.close())
	}
	return errors.Join(err, x.closeSteps())
}

func (x *Executor) closeSteps() (err error) {
	for _, s := range x.steps {
		if e := s.engine.Load(); e != nil {
			err = errors.Join(err, x.closeEngine(e))
		}
		if d := s.divided.Load(); d != nil {
			err = errors.Join(err, d.Close())
		}
		s.Model = nil
	}
	return errors.Join(err, x.closeFallback())
}
