package execute

import (
	"slices"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
)

// Stats says what an executor holds and has done.
type Stats struct {
	Steps []StepStats
	// Lanes is the most runs that have been in flight at once, and ScratchBytes the scratch memory of them all.
	Lanes        int
	ScratchBytes int64
}

// StepStats is the part of [Stats] for one step.
type StepStats struct {
	trt.Stats
	Inputs, Outputs program.Signature
	// BuildFailure is why the step has moved to the fallback, or nil.
	BuildFailure error
	// Divided describes the steps that run in this one's place since then, if any do.
	Divided *Stats
	// Widens says that the profiles follow the shapes of runs. Widenings has the shapes that called for each wider engine.
	Widens    bool
	Widenings []string
	Refits    int
	// FallbackRuns counts the runs whose shapes no engine could be built for.
	FallbackRuns int64
	// InterimRuns counts those that took the fallback and did not wait for a build.
	InterimRuns int64
	// CPUNodes describes the nodes that the CUDA provider leaves to the CPU.
	CPUNodes []string

	// These describe the engine in use, if there is one.
	Profiles     []trt.Profile
	ScratchBytes int64
	KernelCache  string
}

// Stats returns the state now. It still answers after Close.
func (x *Executor) Stats() (stats Stats) {
	for _, s := range x.steps {
		stats.Steps = append(stats.Steps, s.stats())
	}
	for _, l := range x.lanes.snapshot() {
		stats.Lanes++
		stats.ScratchBytes += l.scratchBytes.Load()
	}
	return stats
}

func (s *step) stats() StepStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := StepStats{
		Inputs: s.Inputs, Outputs: s.Outputs, Widens: s.varying != nil && !s.onFallback(),
		Widenings: slices.Clone(s.widenings), CPUNodes: s.cpuNodes(),
		Refits: int(s.refits.Load()), FallbackRuns: s.fallbackRuns.Load(), InterimRuns: s.interimRuns.Load(),
	}
	if failure := s.buildFailure.Load(); failure != nil {
		stats.BuildFailure = *failure
	}
	if d := s.divided.Load(); d != nil {
		stats.Divided = new(d.Stats())
	}
	for _, e := range s.engines {
		stats.Runs += e.runs.Load()
		stats.Captures += e.captures.Load()
		stats.Replays += e.replays.Load()
	}
	if e := s.engine.Load(); e != nil {
		stats.Uncaptured, stats.Profiles = e.whyUncaptured(), e.profiles()
		stats.ScratchBytes, stats.KernelCache = max(e.scratchBytes, 0), e.kernels.Path
	}
	return stats
}
