package execute

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// maxFailedShapes bounds the shapes whose failed builds a step remembers.
const maxFailedShapes = 256

// widening is the state of a step whose engine is built for the shapes of runs, and again when they outgrow it.
type widening struct {
	varying program.Varying
	// limits are the user's profiles, where they cover only some of the varying inputs.
	limits []trt.Profile
	// building is held during a build, and guards failed.
	building native.Lock
	// failed has, by their text, the shapes for which every build has failed.
	failed map[string]error
}

func (x *Executor) startWidening(s *step, varying program.Varying, profiles []trt.Profile) {
	s.widening = widening{varying: varying, building: make(native.Lock, 1), failed: map[string]error{}}
	for _, profile := range profiles {
		limit := maps.Clone(profile)
		maps.DeleteFunc(limit, func(name string, _ trt.Range) bool {
			_, varies := varying[name]
			return !varies
		})
		if len(limit) > 0 {
			s.limits = append(s.limits, limit)
		}
	}
	if len(profiles) > 0 {
		x.options.Log.Note("%s has inputs from other partitions, with no profile, so it is built for the shapes that come, within the profiles given", s.Name)
	}
}

// shapesOf returns what a profile must take for the step to run on in.
func (w *widening) shapesOf(in tensor.Map) (program.Shapes, error) {
	shapes := program.Shapes{}
	for name, shapeTensor := range w.varying {
		if !shapeTensor {
			shapes[name] = append([]int64{}, in[name].Shape()...)
			continue
		}
		values, err := appendValues([]int64{}, name, in[name])
		if err != nil {
			return nil, err
		}
		shapes[name] = values
	}
	return shapes, nil
}

func (w *widening) checkLimits(in tensor.Map) error {
	if w.limits == nil {
		return nil
	}
	shapes, err := w.shapesOf(in)
	if err != nil || shapes.Within(w.limits) {
		return err
	}
	var ranges []string
	for k, limit := range w.limits {
		for _, name := range slices.Sorted(maps.Keys(limit)) {
			ranges = append(ranges, fmt.Sprintf("%q is %v, and profile %d takes %v to %v", name, shapes[name], k, limit[name].Min, limit[name].Max))
		}
	}
	return errOutsideProfiles(strings.Join(ranges, "; "))
}

// widen replaces old, which is nil before the first build, with an engine that takes the shapes.
func (x *Executor) widen(ctx context.Context, s *step, old *engine, shapes program.Shapes) error {
	if err := s.building.Acquire(ctx); err != nil {
		return err
	}
	// The build outlives a caller who gives up. Otherwise, callers whose deadlines
	// are shorter than a build would each start one, and none would ever be served.
	done := make(chan error, 1)
	x.goBuild(func() {
		defer s.building.Release()
		done <- x.rebuild(s, old, shapes)
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// rebuild gets the step an engine for shapes, unless another run has replaced old meanwhile. The caller holds s.building.
func (x *Executor) rebuild(s *step, old *engine, shapes program.Shapes) error {
	if s.engine.Load() != old || s.onFallback() {
		return nil
	}
	text := shapes.String()
	if err := s.failed[text]; err != nil {
		return err
	}
	if old != nil {
		x.options.Log.Info("widening an engine", "for", s.Name, "shapes", text)
	}
	err := x.compiler.Widen(x.buildContext, s.index, shapes, x.loader(s))
	if now := s.engine.Load(); now != old && old != nil {
		s.mu.Lock()
		s.widenings = append(s.widenings, text)
		s.mu.Unlock()
		// A lane that is seldom used would otherwise keep the old engine on the GPU.
		x.lanes.eachIdle(func(l *lane) { l.use(s.index, now) })
	}
	if err != nil {
		return s.explainFailure(text, old != nil, err)
	}
	return x.changed()
}

// explainFailure words the failure to get an engine for some shapes, and remembers it if it would recur.
func (w *widening) explainFailure(shapes string, hasEngine bool, err error) error {
	err = fmt.Errorf("for %s: %w", shapes, err)
	if errors.Is(err, cuda.ErrOutOfMemory) {
		return err
	}
	failed := program.IsBuildError(err)
	if hasEngine && (failed || errors.Is(err, program.ErrNeverBuild)) {
		// The step works with other shapes, so it is these that are wrong.
		err = fmt.Errorf("%w: %w", trt.ErrInput, err)
	}
	if failed {
		if len(w.failed) >= maxFailedShapes {
			clear(w.failed)
		}
		w.failed[shapes] = err
	}
	return err
}
