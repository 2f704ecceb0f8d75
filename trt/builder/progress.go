package builder

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var configSetMonitor = native.Method1[native.Void, native.Ptr]("VBuilderConfig", "setProgressMonitor")

// ProgressEvent says that a phase of a build has started (Step is 0), has made a
// step, or is Done. Phases nest, and each one that starts is done in the end.
// Line 8 tells nothing of its progress, so there a build is one phase of one step.
type ProgressEvent struct {
	Phase  string // unique among the phases under way
	Parent string // empty for an outermost phase
	// Step counts the steps made, out of Steps. A phase can skip some, and end early.
	Step, Steps int
	Done        bool
}

// wholeBuild is the phase of a release that reports none.
const wholeBuild = "Building engine"

// monitor passes progress to the user, and cancellation to TensorRT.
type monitor struct {
	report    func(ProgressEvent)
	stop      context.CancelCauseFunc
	synthetic bool

	mu   sync.Mutex
	open []ProgressEvent // outermost first
}

func (j *job) watch(ctx context.Context, stop context.CancelCauseFunc) *monitor {
	m := &monitor{report: j.cfg.Progress, stop: stop, synthetic: !j.has(abi.FeatureProgress)}
	if m.synthetic {
		return m
	}
	j.setCallbacks(configSetMonitor, "IProgressMonitor", native.Methods{
		"phaseStart": func(a native.Args) uintptr {
			m.start(ProgressEvent{Phase: a.String(0), Parent: a.String(1), Steps: int(int32(a.Word(2)))})
			return 0
		},
		"stepComplete": func(a native.Args) uintptr {
			m.update(a.String(0), func(e *ProgressEvent) { e.Step = int(int32(a.Word(1))) + 1 })
			goOn := ctx.Err() == nil
			if !goOn {
				// TensorRT takes being cancelled for an error.
				j.log.demoteErrors()
			}
			return native.Bool(goOn)
		},
		"phaseFinish": func(a native.Args) uintptr {
			m.update(a.String(0), func(e *ProgressEvent) { e.Done = true })
			return 0
		},
	})
	return m
}

func (m *monitor) begin() {
	if m.synthetic {
		m.start(ProgressEvent{Phase: wholeBuild, Steps: 1})
	}
}

// end finishes the phases that are still under way.
func (m *monitor) end() {
	if m.synthetic {
		m.update(wholeBuild, func(e *ProgressEvent) { e.Step = 1 })
	}
	for len(m.open) > 0 {
		m.update(m.open[len(m.open)-1].Phase, func(e *ProgressEvent) { e.Done = true })
	}
}

func (m *monitor) start(e ProgressEvent) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open = append(m.open, e)
	m.tell(e)
}

func (m *monitor) update(phase string, change func(*ProgressEvent)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, e := range slices.Backward(m.open) {
		if e.Phase != phase {
			continue
		}
		change(&m.open[i])
		m.tell(m.open[i])
		if m.open[i].Done {
			m.open = slices.Delete(m.open, i, i+1)
		}
		return
	}
}

func (m *monitor) tell(e ProgressEvent) {
	defer stopOnPanic("Config.Progress", m.stop)
	if m.report != nil {
		m.report(e)
	}
}

// stopOnPanic, when deferred, makes a panic in the user's code the build's error.
func stopOnPanic(where string, stop context.CancelCauseFunc) {
	if r := recover(); r != nil {
		stop(fmt.Errorf("panic in %s: %v", where, r))
	}
}
