package compile

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// loadFunc takes a plan, and fails if that is of no use.
type loadFunc = func(program.Plan) error

// Load gives load the step's plan: the one that it came with, a cached one, or a new one, which is then stored.
// If the step's profiles follow the shapes of runs, it returns the inputs that vary, and builds nothing.
func (c *Compiler) Load(ctx context.Context, index int, load loadFunc) (program.Varying, error) {
	s := c.steps[index]
	if s.Backend == program.Prebuilt {
		return nil, c.loadPrebuilt(s, load)
	}
	err := c.findOrBuild(ctx, s, nil, load)
	if u := s.unbuildable.Load(); u != nil && program.IsBuildError(err) && c.options.Run && c.options.Fallback {
		c.unbuildable.add(u)
		return nil, ErrRepartition
	}
	return s.varying, err
}

// Widen is [Compiler.Load] for a plan that takes shapes, besides those that the step's last plan took.
func (c *Compiler) Widen(ctx context.Context, index int, shapes program.Shapes, load loadFunc) error {
	return c.findOrBuild(ctx, c.steps[index], shapes, load)
}

// findOrBuild loads a plan from the engine cache or, failing that, builds, loads and stores one. shapes is nil for the first.
func (c *Compiler) findOrBuild(ctx context.Context, s *step, shapes program.Shapes, load loadFunc) error {
	if err := c.beforeBuildOf(ctx, s); err != nil {
		return err
	}
	store, mode := c.caches.engines, c.options.EngineCache.CacheMode
	if store == nil {
		_, _, err := c.build(ctx, s, shapes, "", load)
		return err
	}
	var outOfMemory error // which a new plan would not cure
	accept := func(entry *cache.Entry) error {
		err := c.loadEntry(s, entry, shapes, load)
		if errors.Is(err, cuda.ErrOutOfMemory) {
			outOfMemory = err
		}
		return err
	}
	if c.options.NeverBuild {
		return c.readOnly(ctx, s.Model, accept)
	}
	key, err := c.engineKey(s.Model)
	if err != nil {
		return err
	}
	entry, writer, err := store.GetOrLock(ctx, key, accept)
	defer writer.Unlock()
	miss, _ := errors.AsType[*cache.Miss](err)
	if unwritable, ok := errors.AsType[*cache.WriteError](err); ok {
		err = c.cacheFailed(mode, engineCacheKey, unwritable)
	}
	switch {
	case entry != nil:
		return entry.Close()
	case err != nil || outOfMemory != nil:
		return errors.Join(err, outOfMemory)
	case writer != nil:
		miss = writer.Miss
	}

	plan, meta, err := c.build(ctx, s, shapes, miss.Reason, load)
	if err != nil || plan == nil || writer == nil {
		return err
	}
	data, err := json.Marshal(meta)
	if err != nil {
		return err
	}
	err = writer.Put(plan, data)
	switch {
	case errors.Is(err, cache.ErrNoEncrypt):
		c.log.Warn("%v", err)
		return nil
	case err == nil:
		c.count(s, func(stats *StepStats) { stats.CachePath = miss.Path })
	}
	return c.cacheFailed(mode, engineCacheKey, err)
}

// readOnly gives accept the cached engine of a part, under never_build.
func (c *Compiler) readOnly(ctx context.Context, part *onnx.Model, accept func(*cache.Entry) error) error {
	key, err := c.engineKey(part)
	if err != nil {
		return err
	}
	entry, err := c.caches.engines.Get(ctx, key)
	if err == nil {
		err = accept(entry)
		if err != nil {
			err = fmt.Errorf("%w: %w", &cache.Miss{Kind: cache.Rejected, Path: entry.Path, Reason: "it was turned down"}, err)
		}
		err = errors.Join(err, entry.Close())
	}
	if _, missed := errors.AsType[*cache.Miss](err); missed {
		return fmt.Errorf("%w, and %w: fill the cache by opening the model once without it", program.ErrNeverBuild, err)
	}
	return err
}

// loadEntry loads a cached plan, unless it does not suit.
func (c *Compiler) loadEntry(s *step, entry *cache.Entry, shapes program.Shapes, load loadFunc) error {
	var meta planMeta
	if err := json.Unmarshal(entry.Meta, &meta); err != nil {
		return fmt.Errorf("its metadata cannot be read: %w", err)
	}
	widened, varying := meta.widened()
	switch {
	case widened != nil && !c.options.Run:
		return errors.New("it was built for the shapes of a session's runs")
	case meta.Checks != s.checksDigest && !c.options.Run: // A session has the checks from the model.
		return errors.New("it does not carry the checks of the model's inputs")
	case shapes != nil && !shapes.Within(widened):
		// Another session may have widened it since, and its shapes must not be lost.
		s.widened = widened
		return errors.New("the shapes are outside its profiles")
	}
	if err := c.loadPlan(s, program.Plan{Data: entry.Plan, Cached: true}, meta, load); err != nil {
		return fmt.Errorf("it does not load: %w", err)
	}
	s.varying = varying
	c.count(s, func(stats *StepStats) { stats.CacheHits, stats.CachePath = stats.CacheHits+1, entry.Path })
	return nil
}

// loadPlan gives load a plan that was built from the step's own model.
func (c *Compiler) loadPlan(s *step, plan program.Plan, meta planMeta, load loadFunc) (err error) {
	plan.Widened, _ = meta.widened()
	plan.Kernels, err = c.readKernels(plan.Data)
	if err != nil {
		return err
	}
	if c.options.Config.StripWeights && c.options.Run {
		plan.Weights, err = c.weights(s.Model)
		if err != nil {
			return err
		}
		if err := c.CheckUnchanged(); err != nil {
			return err
		}
	}
	if err := load(plan); err != nil {
		return err
	}
	s.widened = plan.Widened
	c.mu.Lock()
	defer c.mu.Unlock()
	s.stats.Settings, s.stats.Rewrite = meta.Settings, meta.Rewrite
	if c.options.Context != nil {
		s.plan = bytes.Clone(plan.Data)
	}
	return nil
}

// weights returns what a stripped engine of part is refitted from.
func (c *Compiler) weights(part *onnx.Model) (*program.Weights, error) {
	if c.options.InChild {
		c.log.Note("a stripped engine gets its weights in this process, where the engine is, despite build_in_child")
	}
	m, _, err := c.forParser(part)
	if err == nil {
		m, err = m.Inlined()
	}
	if err != nil {
		return nil, err
	}
	data, err := m.Marshal()
	return &program.Weights{Model: data, Dir: m.Dir}, err
}

// planMeta is stored with a cached plan, so that a session that loads it knows what its builder knew.
type planMeta struct {
	Settings *builder.Settings `json:"settings,omitempty"`
	Rewrite  *Rewrite          `json:"rewrite,omitempty"`
	// Checks is the digest of the host's checks, if the plan carries them.
	Checks string `json:"checks,omitempty"`
	// Widened are the profiles of an engine that was built for the shapes of runs.
	Widened []map[string]storedRange `json:"widened,omitempty"`
}

type storedRange struct {
	Min, Opt, Max []int64
	// Values says that the numbers are a shape tensor's values, and not dimensions.
	Values bool `json:",omitempty"`
}

func (m *planMeta) widened() (profiles []trt.Profile, varying program.Varying) {
	for _, stored := range m.Widened {
		profile := trt.Profile{}
		varying = program.Varying{}
		for name, r := range stored {
			profile[name], varying[name] = trt.Range{Min: r.Min, Opt: r.Opt, Max: r.Max}, r.Values
		}
		profiles = append(profiles, profile)
	}
	return profiles, varying
}

func (m *planMeta) setWidened(profiles []trt.Profile, varying program.Varying) {
	m.Widened = nil
	for _, profile := range profiles {
		stored := map[string]storedRange{}
		for name, r := range profile {
			stored[name] = storedRange{r.Min, r.Opt, r.Max, varying[name]}
		}
		m.Widened = append(m.Widened, stored)
	}
}
