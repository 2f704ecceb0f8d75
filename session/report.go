package session

import (
	"encoding/json"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Kind is what a session was made from.
type Kind string

// The kinds of file that a session takes.
const (
	KindONNX    Kind = "onnx"
	KindContext Kind = "context" // an ONNX model with EPContext nodes
	KindPlan    Kind = "plan"
)

// Backend is what runs a partition.
type Backend string

// The backends.
const (
	BackendTensorRT Backend = "tensorrt"
	BackendFallback Backend = "onnxruntime" // on the CPU or, with [Options.FallbackGPU], on the GPU
)

// Report says where a model runs and what its session has done. It is plain data.
type Report struct {
	Path string `json:"path,omitempty"`
	Kind Kind   `json:"kind"`
	// Line, Version and Library, a path, are those of TensorRT. Like GPU, they are empty where there is none.
	Line    abi.Line `json:"line,omitempty"`
	Version string   `json:"version,omitempty"`
	Library string   `json:"library,omitempty"`
	GPU     string   `json:"gpu,omitempty"`
	Device  int      `json:"device"`
	// FallbackGPU says that the fallback is ONNX Runtime's CUDA provider.
	FallbackGPU bool `json:"fallback_gpu,omitempty"`
	// Lowered counts, by rewrite, the nodes that were given a form that this TensorRT computes exactly.
	Lowered map[string]int `json:"lowered,omitempty"`
	// ConstantInputs names the model's inputs that have an initializer. They are built in, and cannot be fed.
	ConstantInputs []string `json:"constant_inputs,omitempty"`
	// Partitions are in the order in which they run.
	Partitions []Partition `json:"partitions"`

	// Building says that an engine is being built or loaded in the background. BuildFailure is
	// the error of [Session.WaitForEngines], once such a build has failed.
	Building     bool   `json:"building,omitempty"`
	BuildFailure string `json:"build_failure,omitempty"`

	// These are sums over the partitions.
	Builds      int   `json:"builds"`
	Refits      int   `json:"refits"`
	CacheHits   int   `json:"cache_hits"`
	CacheMisses int   `json:"cache_misses"`
	Captures    int64 `json:"captures"`
	Replays     int64 `json:"replays"`

	// Lanes is the most runs that have been in flight at once. Each has its own scratch memory.
	Lanes int `json:"lanes"`
	// ScratchBytes is the GPU memory that all lanes hold for the engines' intermediate results.
	ScratchBytes int64 `json:"scratch_bytes"`
	// TimingCache is the file of kernel timings that builds use or, on TensorRT for RTX, the folder of compiled kernels.
	TimingCache string `json:"timing_cache,omitempty"`
	// Notes say what the session does without, or runs on the fallback, and why.
	Notes []string `json:"notes,omitempty"`
}

// Partition is a part of a model that one engine runs, or the fallback.
type Partition struct {
	Backend Backend `json:"backend"`
	// Provider is, for the fallback, ONNX Runtime's execution provider: "cpu" or "cuda".
	Provider string `json:"provider,omitempty"`
	// CPUNodes describes the nodes that "cuda" leaves to the CPU: those that it has no kernel for, work on shapes, and a small NonZero or Range.
	CPUNodes []string `json:"cpu_nodes,omitempty"`
	// Nodes leaves out constants. A plan has none.
	Nodes   []Node        `json:"nodes,omitempty"`
	Inputs  []tensor.Info `json:"inputs"`
	Outputs []tensor.Info `json:"outputs"`

	// Settings are as read back from TensorRT when the engine was built. They are
	// nil before that, and for an engine from a plan or context model.
	Settings *builder.Settings `json:"settings,omitempty"`
	// Rewrite is nil unless the precision comes from rewriting the graph.
	Rewrite *Rewrite `json:"rewrite,omitempty"`
	// Profiles are those of the engine in use, with a shape tensor's range of values.
	Profiles []trt.Profile `json:"profiles,omitempty"`
	// Widens says that the engine is built for the shapes that come. Widenings has the shapes that called for each wider one.
	Widens    bool     `json:"widens,omitempty"`
	Widenings []string `json:"widenings,omitempty"`

	Builds       int     `json:"builds"`
	FailedBuilds int     `json:"failed_builds,omitempty"`
	BuildSeconds float64 `json:"build_seconds"`
	Refits       int     `json:"refits"`
	CacheHits    int     `json:"cache_hits"`
	// CacheMisses has the reason for each.
	CacheMisses []string `json:"cache_misses,omitempty"`
	// CachePath is the engine's file in the cache, and Dump the file of trt_dump_subgraphs.
	CachePath string `json:"cache_path,omitempty"`
	Dump      string `json:"dump,omitempty"`
	// KernelCache is the file in which Close stores the kernels that TensorRT for RTX has compiled.
	KernelCache string `json:"kernel_cache,omitempty"`

	// Stats counts the engine's runs and graphs.
	trt.Stats
	// FallbackRuns counts the runs that went to the fallback because no engine could be built for their shapes,
	// or because their data was beyond what TensorRT computes exactly.
	FallbackRuns int64 `json:"fallback_runs,omitempty"`
	// InterimRuns counts the runs that the fallback answered under [Options.BuildInBackground], for want of an engine.
	InterimRuns int64 `json:"interim_runs,omitempty"`
	// ScratchBytes is what one run of the engine needs.
	ScratchBytes int64 `json:"scratch_bytes"`
}

// Node is a node of the model.
type Node struct {
	Name string `json:"name"` // its first output, if it has no name
	Op   string `json:"op"`
	// Reason says why it is the fallback's.
	Reason string `json:"reason,omitempty"`
}

// Rewrite counts what was changed in a graph to lower its precision.
type Rewrite struct {
	Precision string `json:"precision"` // of what is not quantized: "fp32", "fp16" or "bf16"
	Converted int    `json:"converted"` // nodes that compute in 16 bits
	Kept      int    `json:"kept"`      // nodes held in FP32 on purpose
	Casts     int    `json:"casts"`
	Weights   int    `json:"weights"`   // constants stored in 16 bits
	Masks     int    `json:"masks"`     // attention masks clamped to fit
	Quantized int    `json:"quantized"` // nodes whose operands pass through INT8
	Unlisted  int    `json:"unlisted"`  // operands that the calibration table has no range for
}

// Report returns the session's state now. It still answers after Close.
func (s *Session) Report() Report {
	r := s.compiled.report(new(s.executor.Stats()))
	if s.background != nil {
		return s.background.report(r)
	}
	return r
}

func (r *Report) describeTarget(t compile.Target) {
	r.Line, r.Version, r.Library = t.Library.Version().Line, t.Library.Version().String(), t.Library.File().Path
	if t.GPU != nil {
		r.GPU = t.GPU.Name
	}
}

func describeSteps(p *program.Program) []Partition {
	partitions := make([]Partition, len(p.Steps))
	for i, step := range p.Steps {
		part := Partition{Backend: BackendTensorRT, Inputs: step.Inputs, Outputs: step.Outputs}
		if step.Backend == program.Fallback {
			part.Backend = BackendFallback
		}
		for _, n := range step.Nodes {
			part.Nodes = append(part.Nodes, Node(n))
		}
		partitions[i] = part
	}
	return partitions
}

// report joins what the compiler has done with what the executor has. ran is nil if there is no executor.
func (c *compiled) report(ran *execute.Stats) Report {
	r := c.header
	r.ConstantInputs = slices.Clone(r.ConstantInputs)
	r.Partitions, r.Notes = slices.Clone(c.partitions), c.log.Notes()
	if c.compiler != nil {
		built := c.compiler.Stats()
		r.Lowered, r.TimingCache = built.Lowered, built.TimingCache
		for i, step := range built.Steps {
			r.Partitions[i].addBuilds(step)
		}
	}
	if ran != nil {
		r.Lanes, r.ScratchBytes = ran.Lanes, ran.ScratchBytes
		for i, step := range ran.Steps {
			r.Partitions[i].addRuns(step)
		}
		for i, step := range slices.Backward(ran.Steps) {
			stored, _ := c.divided.Load(i)
			if part, ok := stored.(*compiled); ok && step.Divided != nil {
				inner := part.report(step.Divided)
				r.Partitions, r.ScratchBytes = slices.Replace(r.Partitions, i, i+1, inner.Partitions...), r.ScratchBytes+inner.ScratchBytes
			}
		}
	}
	for i, p := range r.Partitions {
		if p.Backend == BackendFallback && r.FallbackGPU {
			r.Partitions[i].Provider = "cuda"
		} else if p.Backend == BackendFallback {
			r.Partitions[i].Provider = "cpu"
		}
		r.Builds += p.Builds
		r.Refits += p.Refits
		r.CacheHits += p.CacheHits
		r.CacheMisses += len(p.CacheMisses)
		r.Captures += p.Captures
		r.Replays += p.Replays
	}
	return r
}

func (p *Partition) addBuilds(s compile.StepStats) {
	p.Builds, p.FailedBuilds, p.BuildSeconds = s.Builds, s.FailedBuilds, s.BuildSeconds
	p.CacheHits, p.CacheMisses, p.CachePath, p.Dump = s.CacheHits, s.CacheMisses, s.CachePath, s.Dump
	if s.Rewrite != nil {
		p.Rewrite = new(Rewrite(*s.Rewrite))
	}
	// A deep copy, so that the report shares nothing with the session.
	if data, err := json.Marshal(s.Settings); err == nil && json.Unmarshal(data, &p.Settings) == nil && p.Settings != nil {
		p.Profiles = slices.Clone(p.Settings.Profiles)
	}
}

func (p *Partition) addRuns(s execute.StepStats) {
	p.Nodes, p.Inputs, p.Outputs = slices.Clone(p.Nodes), s.Inputs.Clone(), s.Outputs.Clone()
	p.Stats, p.Widens, p.Widenings, p.Refits, p.FallbackRuns = s.Stats, s.Widens, s.Widenings, s.Refits, s.FallbackRuns
	p.InterimRuns = s.InterimRuns
	p.Profiles, p.ScratchBytes, p.KernelCache, p.CPUNodes = s.Profiles, s.ScratchBytes, s.KernelCache, s.CPUNodes
	if s.BuildFailure != nil {
		p.Backend = BackendFallback
		for i := range p.Nodes {
			p.Nodes[i].Reason = s.BuildFailure.Error()
		}
	}
}
