package execute

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// step is a step of the program, with the engine or the ONNX Runtime session that runs it.
type step struct {
	program.Step
	index int
	flags program.Signature // those of its outputs that are checks

	engine   atomic.Pointer[engine]
	fallback atomic.Pointer[ort.Session]
	// exact is for the runs that are beyond TensorRT's limits. On the CPU it is fallback.
	exact           atomic.Pointer[ort.Session]
	fallbackOptions ort.Options
	// smallNodes describes the step's nodes for as long as exact runs them in place of the CUDA provider. See small.go.
	smallNodes atomic.Pointer[[]string]
	// buildFailure is set once the step has moved to the fallback for good.
	buildFailure atomic.Pointer[error]
	// divided runs such a step in the fallback's place, if only some of its nodes need to be there.
	divided atomic.Pointer[Executor]

	// widening is the zero value unless the step's profiles follow the shapes of runs.
	widening
	queue buildQueue

	refits, fallbackRuns, interimRuns atomic.Int64 // see [StepStats]

	// mu guards what only the statistics read.
	mu        sync.Mutex
	engines   []*engine // every one so far
	widenings []string
}

func (s *step) onFallback() bool {
	return s.Backend == program.Fallback || s.buildFailure.Load() != nil
}

func (x *Executor) loadStep(ctx context.Context, s *step, profiles []trt.Profile) error {
	if s.Backend == program.Fallback {
		if err := s.openFallback(ctx); err != nil {
			return err
		}
		return s.startOnCPU(ctx)
	}
	varying, err := x.compiler.Load(ctx, s.index, x.loader(s))
	switch {
	case err == nil && varying != nil:
		x.startWidening(s, varying, profiles)
		return x.openStandby(ctx, s)
	case program.IsBuildError(err) && x.options.Fallback:
		if err := s.openFallback(ctx); err != nil {
			return err
		}
		x.moveToFallback(ctx, s, err)
		return nil
	}
	return err
}

// moveToFallback gives the step to its fallback, which must be open, for good.
func (x *Executor) moveToFallback(ctx context.Context, s *step, cause error) {
	if !s.buildFailure.CompareAndSwap(nil, &cause) {
		return
	}
	var err error
	if x.options.Divide != nil {
		var d *Executor
		d, err = x.options.Divide(ctx, s.index)
		s.divided.Store(d)
	}
	if s.divided.Load() == nil {
		x.options.Log.Warn("%s runs %s, on ONNX Runtime: %v", s.Name, x.options.ORT.Place(), errors.Join(cause, err))
		_ = x.options.Handover.record(s.Name, cause)
	}
}

// loader returns the function that loads a plan in place of the step's engine.
func (x *Executor) loader(s *step) func(program.Plan) error {
	return func(plan program.Plan) error {
		loaded, err := x.options.Runtime.Load(plan.Data)
		if err != nil {
			return err
		}
		e, err := x.prepareEngine(s, loaded, plan)
		if err != nil {
			return errors.Join(err, loaded.Close())
		}
		x.prepareContexts(s, e)
		s.mu.Lock()
		s.engines = append(s.engines, e)
		s.mu.Unlock()
		// Runs in flight go on with the old engine, since their contexts keep it alive.
		if old := s.engine.Swap(e); old != nil {
			if err := x.closeEngine(old); err != nil {
				x.options.Log.Warn("closing the previous engine: %v", err)
			}
		}
		return nil
	}
}

// prepareEngine checks a deserialized engine against its step, and gives it its weights and kernels.
func (x *Executor) prepareEngine(s *step, loaded *trt.Engine, plan program.Plan) (*engine, error) {
	if x.barePlan {
		s.Inputs, s.Outputs = loaded.Inputs(), loaded.Outputs()
	} else if err := checkSignature(s.Inputs, s.Outputs, loaded.Inputs(), loaded.Outputs()); err != nil {
		return nil, err
	}
	if plan.Weights != nil {
		if err := refit(loaded, plan.Weights); err != nil {
			return nil, fmt.Errorf("putting the weights into a stripped engine: %w", err)
		}
		s.refits.Add(1)
	} else if s.Backend == program.Prebuilt && loaded.LacksWeights() {
		return nil, errors.New("the plan has no weights: set trt_weight_stripped_engine_enable, and trt_onnx_model_folder_path to the folder of the original model")
	}
	e, err := newEngine(loaded, s.Inputs, s.Outputs)
	if err != nil {
		return nil, err
	}
	e.widened = plan.Widened
	if k := plan.Kernels; k != nil {
		e.kernels = *k
		e.runtimeCache, err = loaded.NewRuntimeCache(k.Data)
		if err != nil && k.Data != nil {
			x.options.Log.Warn("starting without the compiled kernels in %s: %v", k.Path, err)
			e.runtimeCache, err = loaded.NewRuntimeCache(nil)
		}
	} else if loaded.Library().Has(abi.FeatureRuntimeCache) {
		// Without a cache between them, each context would compile the kernels again.
		e.runtimeCache, err = loaded.NewRuntimeCache(nil)
	}
	return e, err
}

func refit(e *trt.Engine, weights *program.Weights) error {
	r, err := builder.NewRefitter(e, nil)
	if err != nil {
		return err
	}
	return errors.Join(r.RefitFromONNX(weights.Model, weights.Dir), r.Close())
}

// closeEngine closes an engine. Kernels are compiled during runs, so only now are they stored.
func (x *Executor) closeEngine(e *engine) error {
	unused := e.closePrepared()
	if e.kernels.Path == "" {
		return errors.Join(unused, e.runtimeCache.Close(), e.Close())
	}
	data, err := e.runtimeCache.Bytes()
	if err == nil && !bytes.Equal(data, e.kernels.Data) {
		err = x.compiler.SaveKernels(program.Kernels{Path: e.kernels.Path, Data: data})
	}
	e.kernels.Data = nil
	return errors.Join(unused, err, e.runtimeCache.Close(), e.Close())
}
