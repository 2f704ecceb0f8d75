package compile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/profile"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// needBuilder returns the compiler's builder, which it makes at the first call.
func (c *Compiler) needBuilder() (build.Builder, error) {
	b, err := c.startBuilder()
	if err != nil {
		return nil, err
	}
	return inliningBuilder{b, onnx.MaxFileSize}, nil
}

func (c *Compiler) startBuilder() (_ build.Builder, err error) {
	if c.parent != nil {
		return c.parent.startBuilder()
	}
	c.builderMu.Lock()
	defer c.builderMu.Unlock()
	if c.builder != nil || c.target.noBuilder != nil {
		return c.builder, c.target.noBuilder
	}
	o := c.options.Builder
	if c.options.InChild {
		if o.Allocator != nil {
			c.log.Warn("Options.Allocator serves the engines only: with build_in_child, a build takes its GPU memory in another process")
		}
		c.builder = build.InChild(c.target.Library, build.ChildOptions{
			Device: o.Device, Logger: o.Logger, Verbose: o.Verbose, Plugins: c.options.Plugins, Model: cmp.Or(c.source.Path, "the model"),
			OnStart: func(pid int) { c.log.Info("started a child process to build in", "pid", pid) },
		})
		return c.builder, nil
	}
	if o.Allocator != nil {
		// An allocator serves one runtime or builder, and the user's is the runtime's.
		o.Allocator, err = o.Allocator.Share()
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, o.Allocator.Close()) }()
	}
	c.builder, err = build.InProcess(c.target.Library, &o)
	return c.builder, err
}

// parsedStep is a step's network, which can be built with one set of profiles after another.
type parsedStep struct {
	*step
	builder build.Builder
	network build.Network
	config  *builder.Config
	meta    planMeta
}

func (c *Compiler) parse(ctx context.Context, s *step) (*parsedStep, error) {
	m, rewrite, err := c.forParser(s.Model)
	if err != nil {
		return nil, err
	}
	p := &parsedStep{step: s, config: c.config(m), meta: planMeta{Rewrite: rewrite, Checks: s.checksDigest}}
	p.config.Name = s.name
	p.builder, err = c.needBuilder()
	if err != nil {
		return nil, err
	}
	p.network, err = p.builder.Parse(ctx, m, c.parseOptions(m))
	if _, refused := errors.AsType[*builder.ParseError](err); refused {
		return nil, &program.BuildError{Err: err}
	}
	return p, crashFailsBuild(err)
}

// build builds a plan and gives it to load. miss is why the cache had none, or empty if that is off.
// With no shapes it builds for the user's profiles, and the plan is nil if the build must wait for a run.
func (c *Compiler) build(ctx context.Context, s *step, shapes program.Shapes, miss string, load loadFunc) (plan []byte, _ planMeta, err error) {
	defer func() {
		// The fallback, which may take over now, would read the same files.
		if program.IsBuildError(err) {
			err = cmp.Or(c.CheckUnchanged(), err)
		}
	}()
	p, err := c.parse(ctx, s)
	if err != nil {
		return nil, planMeta{}, err
	}
	defer func() { err = errors.Join(err, p.network.Close()) }()

	candidates := [][]trt.Profile{nil}
	if shapes != nil {
		candidates = profile.Candidates(s.widened, shapes)
	} else if err := c.chooseProfiles(ctx, p); err != nil || s.varying != nil {
		return nil, planMeta{}, err
	}
	if miss != "" {
		c.count(s, func(stats *StepStats) { stats.CacheMisses = append(stats.CacheMisses, miss) })
	}
	c.log.Info("building an engine", "for", s.Name, "because", cmp.Or(miss, "the engine cache is off"))
	for _, widened := range candidates {
		if widened != nil {
			p.config.Profiles = widened
			p.meta.setWidened(widened, s.varying)
		}
		plan, err = c.buildOnce(ctx, p, load)
		if !program.IsBuildError(err) {
			break
		}
		c.count(s, func(stats *StepStats) { stats.FailedBuilds++ })
	}
	if program.IsBuildError(err) && c.CheckUnchanged() == nil {
		err = c.nameNode(ctx, p, err)
	}
	return plan, p.meta, err
}

// chooseProfiles takes the user's profiles or, if the build must wait for a run's shapes, sets the step's varying inputs.
func (c *Compiler) chooseProfiles(ctx context.Context, p *parsedStep) error {
	given, modelInputs := c.options.Config.Profiles, program.Signature(c.model.Inputs())
	profiles := make([]trt.Profile, len(given))
	for k := range profiles {
		profiles[k] = trt.Profile{}
	}
	varying, placeholders, wait := program.Varying{}, trt.Profile{}, false
	for _, in := range p.network.Inputs() {
		covered := false
		for k := range given {
			if r, ok := given[k][in.Name]; ok {
				profiles[k][in.Name], covered = r, true
			}
		}
		if !in.ShapeTensor && in.Shape.Len() >= 0 {
			continue
		}
		varying[in.Name], placeholders[in.Name] = in.ShapeTensor, placeholderRange(in)
		// The user cannot know the shapes between partitions, but must give all of the model's own, or none.
		if !covered && c.options.Run && (len(given) == 0 || !modelInputs.Has(in.Name)) {
			wait = true
			for k := range profiles {
				profiles[k][in.Name] = placeholders[in.Name]
			}
		}
	}
	p.config.Profiles = profiles
	if len(varying) == 0 {
		p.config.Profiles = profiles[:min(len(profiles), 1)]
	}
	if !wait {
		return nil
	}
	// A wrong option must fail Open, and not the first run.
	if len(profiles) == 0 {
		p.config.Profiles = []trt.Profile{placeholders}
	}
	if _, err := p.network.Settings(ctx, p.config); err != nil {
		return crashFailsBuild(withOptionKey(err))
	}
	p.varying = varying
	return nil
}

// placeholderRange returns a well-formed range, for checking a configuration that is never built.
func placeholderRange(in builder.TensorInfo) trt.Range {
	numbers := slices.Clone([]int64(in.Shape))
	if in.ShapeTensor {
		numbers = make([]int64, max(in.Shape.Len(), 0))
	}
	for i, n := range numbers {
		if n < 0 {
			numbers[i] = 1
		}
	}
	return trt.Range{Min: numbers, Opt: numbers, Max: numbers}
}

// buildOnce builds a plan with the step's present profiles, and proves it by loading it.
func (c *Compiler) buildOnce(ctx context.Context, p *parsedStep, load loadFunc) (plan []byte, err error) {
	cfg := p.config
	cfg.TimingCache, err = c.readTimings()
	if err != nil {
		return nil, err
	}
	p.meta.Settings = nil
	cfg.OnSettings = func(s builder.Settings) { p.meta.Settings = &s }
	began := time.Now()
	plan, err = p.network.Build(ctx, cfg)
	if errors.Is(err, builder.ErrTimingCache) && cfg.TimingCache != nil {
		c.log.Warn("building without the timings in %s: %v", c.caches.timing, err)
		cfg.TimingCache.Data = nil
		plan, err = p.network.Build(ctx, cfg)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, err
	case err != nil && p.meta.Settings == nil && p.meta.Widened == nil:
		return nil, crashFailsBuild(withOptionKey(err)) // The build never began, so an option is wrong.
	case err != nil:
		return nil, &program.BuildError{Err: err}
	}
	if err := c.CheckUnchanged(); err != nil {
		return nil, err
	}
	seconds := time.Since(began).Seconds()
	c.count(p.step, func(stats *StepStats) { stats.Builds, stats.BuildSeconds = stats.Builds+1, stats.BuildSeconds+seconds })
	c.log.Info("built an engine", "for", p.Name, "bytes", len(plan))
	// The work is done, so a caller who has gone must not lose it.
	if err := c.saveTimings(context.WithoutCancel(ctx), p.builder, cfg.TimingCache); err != nil {
		return nil, err
	}
	if err := c.loadPlan(p.step, program.Plan{Data: plan}, p.meta, load); err != nil {
		return nil, &program.BuildError{Err: err}
	}
	return plan, nil
}

// crashFailsBuild makes a child process's crash a [program.BuildError], and leaves any other error as it is.
func crashFailsBuild(err error) error {
	if errors.Is(err, build.ErrCrashed) {
		return &program.BuildError{Err: err}
	}
	return err
}

const profileKeys = "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes"

// optionKeys gives the session's option behind each name that package builder's errors use.
var optionKeys = []struct{ name, key string }{
	{"Config.Workspace", "trt_max_workspace_size"},
	{"Config.OptimizationLevel", "trt_builder_optimization_level"},
	{"Config.AuxStreams", "trt_auxiliary_streams"},
	{"Config.TacticSources", "trt_tactic_sources"},
	{"Config.HardwareCompatible", "trt_engine_hw_compatible"},
	{"Config.Ranges", "trt_int8_calibration_table_name"},
	{"Config.DLA: there is no core", "trt_dla_core"},
	{"Config.DLA", "trt_dla_enable"},
	{"kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA", "trt_dla_enable_uint8_asymmetric_quantization"},
	{"kADJUST_FOR_DLA", "trt_dla_adjust_for_dla"},
	{": profile ", profileKeys},
}

// withOptionKey puts before a builder's error the key of the option that caused it, if that is known.
func withOptionKey(err error) error {
	for _, o := range optionKeys {
		if strings.Contains(err.Error(), o.name) {
			return fmt.Errorf("%s: %w", o.key, err)
		}
	}
	return err
}
