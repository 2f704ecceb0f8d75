package trt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	engineLayers            = native.Method0[int32]("VCudaEngine", "getNbLayers")
	engineRefittable        = native.Method0[bool]("VCudaEngine", "isRefittable")
	snapshotCapability      = native.Method0[int32]("VCudaEngine", "getEngineCapability")
	snapshotTacticSources   = native.Method0[uint32]("VCudaEngine", "getTacticSources")
	snapshotVerbosity       = native.Method0[int32]("VCudaEngine", "getProfilingVerbosity")
	snapshotHardwareLevel   = native.Method0[int32]("VCudaEngine", "getHardwareCompatibilityLevel")
	snapshotAuxStreams      = native.Method0[int32]("VCudaEngine", "getNbAuxStreams")
	snapshotProfileMemory   = native.Method1[uint64, int32]("VCudaEngine", "getDeviceMemorySizeForProfile")
	snapshotProfileMemoryV2 = native.Method1[int64, int32]("VCudaEngine", "getDeviceMemorySizeForProfileV2")
	snapshotStreamable      = native.Method0[int64]("VCudaEngine", "getStreamableWeightsSize")
	snapshotBudget          = native.Method0[int64]("VCudaEngine", "getWeightStreamingBudgetV2")
	snapshotAutomaticBudget = native.Method0[int64]("VCudaEngine", "getWeightStreamingAutomaticBudget")
	snapshotScratch         = native.Method0[int64]("VCudaEngine", "getWeightStreamingScratchMemorySize")
	snapshotStat            = native.Method1[int64, int32]("VCudaEngine", "getEngineStat")
)

// EngineFigures are the counts and sizes that [EngineSnapshot] and [EngineSummary] share.
// Sizes are in bytes. A nil field is one that TensorRT would not give.
type EngineFigures struct {
	Name string `json:"name"`
	// Profile is the optimization profile that the figures are for.
	Profile    int   `json:"profile"`
	Profiles   int   `json:"profiles"`
	IOTensors  int   `json:"io_tensors"`
	Layers     *int  `json:"layers"`
	AuxStreams *int  `json:"aux_streams"`
	Refittable *bool `json:"refittable"`

	// DeviceMemory is a context's scratch memory, over all profiles and for this one, as
	// lines 8 and 10 report it.
	DeviceMemory        *int64 `json:"device_memory"`
	ProfileDeviceMemory *int64 `json:"profile_device_memory"`
	// CurrentDeviceMemory is the same as releases from 10.1 report it, which includes
	// what the present weight streaming budget needs.
	CurrentDeviceMemory        *int64 `json:"current_device_memory"`
	CurrentProfileDeviceMemory *int64 `json:"current_profile_device_memory"`

	TotalWeights    *int64 `json:"total_weights"`
	StrippedWeights *int64 `json:"stripped_weights"`
	// StreamableWeights is 0 for an engine that was not built for weight streaming, and then the next three are nil.
	StreamableWeights        *int64 `json:"streamable_weights"`
	StreamingBudget          *int64 `json:"streaming_budget"`
	AutomaticStreamingBudget *int64 `json:"automatic_streaming_budget"`
	StreamingScratchMemory   *int64 `json:"streaming_scratch_memory"`
}

// EngineSnapshot is what there is to know about an engine before running it. It is
// plain data, which stays valid after the engine's Close.
type EngineSnapshot struct {
	EngineFigures
	// Line is that of the library which loaded the engine.
	Line abi.Line `json:"line"`
	// These hold the names of TensorRT's enumerators, such as "STANDARD", "NONE" and "CUBLAS_LT".
	Capability            *string  `json:"capability"`
	HardwareCompatibility *string  `json:"hardware_compatibility"`
	ProfilingVerbosity    *string  `json:"profiling_verbosity"`
	TacticSources         []string `json:"tactic_sources"` // empty, not nil, if the engine uses none

	Tensors []TensorBinding `json:"tensors"`
	// ProfileValues has an entry for each of Tensors.
	ProfileValues []ProfileValues `json:"profile_values"`
	// Diagnostics has a line, "Field: reason", for each field that TensorRT would not give.
	Diagnostics []string `json:"diagnostics"`
}

// ProfileValues are the values that a profile was tuned for, of an input that is a shape tensor.
type ProfileValues struct {
	Name string `json:"name"`
	// Opt is nil for any other tensor. [TensorBinding.Values] has the whole range.
	Opt []int64 `json:"opt"`
}

// Snapshot describes the engine under an optimization profile.
func (e *Engine) Snapshot(profile int) (s EngineSnapshot, err error) {
	h := native.HandleOf(e)
	err = h.Do("describe the engine", func(c *native.Call) error {
		if err := e.checkProfile(profile); err != nil {
			return c.Fail(err)
		}
		e.state.Mu.Lock()
		defer e.state.Mu.Unlock()
		s.Name, s.Line, s.Profile, s.Profiles, s.IOTensors = e.name, c.Lib().Version.Line, profile, e.profiles, len(e.tensors)
		r := snapshotReader{EngineSnapshot: &s, c: c, engine: h.Ptr}
		r.readTensors(e.describe(c, profile))
		r.readTraits()
		r.readSizes()
		return nil
	})
	return s, err
}

type snapshotReader struct {
	*EngineSnapshot
	c      *native.Call
	engine native.Ptr
	// skip, when set, is why the remaining fields are not to be asked for.
	skip error
}

// optional returns what get gives, or nil with a diagnostic.
func optional[T any](r *snapshotReader, field string, get func() T) *T {
	var value T
	err := r.skip
	if err == nil {
		err = r.c.Try(func() { value = get() })
	}
	if err == nil {
		return &value
	}
	if failed, ok := errors.AsType[*Error](err); ok && failed.Err != nil {
		err = failed.Err
	}
	r.Diagnostics = append(r.Diagnostics, fmt.Sprintf("%s: %v", field, err))
	return nil
}

// size is optional for a getter that may also refuse with a negative number.
func (r *snapshotReader) size(field string, get func() int64) *int64 {
	return optional(r, field, func() int64 {
		n := get()
		if n < 0 && !r.c.Failed() {
			r.c.Abort(errors.New("TensorRT has no such figure for this engine"))
		}
		return n
	})
}

func (r *snapshotReader) readTensors(tensors []TensorBinding) {
	r.Tensors = tensors
	for _, t := range tensors {
		values := ProfileValues{Name: t.Name}
		if t.Values != nil {
			values.Opt = slices.Clone(t.Values.Opt)
		}
		r.ProfileValues = append(r.ProfileValues, values)
		for _, d := range t.Diagnostics {
			r.Diagnostics = append(r.Diagnostics, fmt.Sprintf("Tensors[%q].%s", t.Name, d))
		}
	}
}

func (r *snapshotReader) readTraits() {
	c, engine := r.c, r.engine
	name := func(field, enum string, get native.Fn0[int32]) *string {
		return optional(r, field, func() string { return c.Lib().EnumName(enum, get.Call(c, engine)) })
	}
	r.Layers = optional(r, "Layers", func() int { return int(engineLayers.Call(c, engine)) })
	r.AuxStreams = optional(r, "AuxStreams", func() int { return int(snapshotAuxStreams.Call(c, engine)) })
	r.Refittable = optional(r, "Refittable", func() bool { return engineRefittable.Call(c, engine) })
	r.Capability = name("Capability", "EngineCapability", snapshotCapability)
	r.HardwareCompatibility = name("HardwareCompatibility", "HardwareCompatibilityLevel", snapshotHardwareLevel)
	r.ProfilingVerbosity = name("ProfilingVerbosity", "ProfilingVerbosity", snapshotVerbosity)
	if mask := optional(r, "TacticSources", func() uint32 { return snapshotTacticSources.Call(c, engine) }); mask != nil {
		r.TacticSources = c.Lib().EnumNames("TacticSource", *mask)
	}
}

func (r *snapshotReader) readSizes() {
	c, engine, profile := r.c, r.engine, int32(r.Profile)
	size := func(field string, get native.Fn0[int64]) *int64 {
		return r.size(field, func() int64 { return get.Call(c, engine) })
	}
	stat := func(field, name string) *int64 {
		return r.size(field, func() int64 {
			if !snapshotStat.In(c.Lib()) {
				// The error then names the releases that have the method.
				return snapshotStat.Call(c, engine, 0)
			}
			return snapshotStat.Call(c, engine, c.Enum("EngineStat", name))
		})
	}
	r.DeviceMemory = r.size("DeviceMemory", func() int64 { return int64(engineMemorySize.Call(c, engine)) })
	r.CurrentDeviceMemory = size("CurrentDeviceMemory", engineMemorySizeV2)
	if r.CurrentDeviceMemory == nil && engineMemorySizeV2.In(c.Lib()) {
		// That getter is known to refuse cleanly. The others might index past the older runtime's tables.
		r.skip = errors.New("the engine runs on the older runtime of its version-compatible plan")
	}
	r.ProfileDeviceMemory = r.size("ProfileDeviceMemory", func() int64 { return int64(snapshotProfileMemory.Call(c, engine, profile)) })
	r.CurrentProfileDeviceMemory = r.size("CurrentProfileDeviceMemory", func() int64 { return snapshotProfileMemoryV2.Call(c, engine, profile) })
	r.TotalWeights = stat("TotalWeights", "kTOTAL_WEIGHTS_SIZE")
	r.StrippedWeights = stat("StrippedWeights", "kSTRIPPED_WEIGHTS_SIZE")
	r.StreamableWeights = size("StreamableWeights", snapshotStreamable)
	if r.skip == nil && snapshotStreamable.In(c.Lib()) && (r.StreamableWeights == nil || *r.StreamableWeights == 0) {
		// The headers allow the rest only on such an engine.
		r.skip = errors.New("the engine was not built for weight streaming")
	}
	r.StreamingBudget = size("StreamingBudget", snapshotBudget)
	r.AutomaticStreamingBudget = size("AutomaticStreamingBudget", snapshotAutomaticBudget)
	r.StreamingScratchMemory = size("StreamingScratchMemory", snapshotScratch)
}

// EngineSummary is an [EngineSnapshot] with its lists reduced to counts.
type EngineSummary struct {
	EngineFigures
	Tensors       int `json:"tensors"`
	ProfileValues int `json:"profile_values"`
	Diagnostics   int `json:"diagnostics"`
	// TensorsComplete says that every input and output is described in full.
	TensorsComplete bool `json:"tensors_complete"`
}

// Summary shortens the snapshot, without calling TensorRT.
func (s EngineSnapshot) Summary() EngineSummary {
	incomplete := slices.ContainsFunc(s.Tensors, func(t TensorBinding) bool { return len(t.Diagnostics) > 0 })
	return EngineSummary{s.EngineFigures, len(s.Tensors), len(s.ProfileValues), len(s.Diagnostics), len(s.Tensors) == s.IOTensors && !incomplete}
}

// String gives the main figures on one line.
func (s EngineSnapshot) String() string { return s.Summary().String() }

// String gives the main figures on one line.
func (s EngineSummary) String() string {
	memory := cmp.Or(s.CurrentDeviceMemory, s.DeviceMemory)
	return fmt.Sprintf("engine %.64q: profile=%d profiles=%d tensors=%d layers=%s device_memory=%s weights=%s refittable=%s diagnostics=%d",
		s.Name, s.Profile, s.Profiles, s.IOTensors, orUnknown(s.Layers), orUnknown(memory), orUnknown(s.TotalWeights), orUnknown(s.Refittable), s.Diagnostics)
}

func orUnknown[T any](value *T) string {
	if value == nil {
		return "?"
	}
	return fmt.Sprint(*value)
}
