package builder

import (
	"context"
	"math"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/trt"
)

var (
	configFlags        = native.Method0[uint32]("VBuilderConfig", "getFlags")
	configPoolLimit    = native.Method1[uint64, int32]("VBuilderConfig", "getMemoryPoolLimit")
	configLevel        = native.Method0[int32]("VBuilderConfig", "getBuilderOptimizationLevel")
	configAux          = native.Method0[int32]("VBuilderConfig", "getMaxAuxStreams")
	configTactics      = native.Method0[uint32]("VBuilderConfig", "getTacticSources")
	configVerbosity    = native.Method0[int32]("VBuilderConfig", "getProfilingVerbosity")
	configHardware     = native.Method0[int32]("VBuilderConfig", "getHardwareCompatibilityLevel")
	configCapabilities = native.Method0[int32]("VBuilderConfig", "getNbComputeCapabilities")
	configCapability   = native.Method1[int32, int32]("VBuilderConfig", "getComputeCapability")
	configDLACore      = native.Method0[int32]("VBuilderConfig", "getDLACore")
	configPlugins      = native.Method0[int32]("VBuilderConfig", "getNbPluginsToSerialize")
	configPlugin       = native.Method1[string, int32]("VBuilderConfig", "getPluginToSerialize")
)

// Settings are a build's settings as read back from TensorRT. Names are those
// of its enumerators, without the leading k. What a release lacks is nil or empty.
type Settings struct {
	Flags             []string `json:"flags"` // sorted, such as "FP16" and "TF32"
	StronglyTyped     bool     `json:"strongly_typed"`
	Workspace         int64    `json:"workspace"`
	OptimizationLevel *int     `json:"optimization_level,omitempty"`
	AuxStreams        *int     `json:"aux_streams,omitempty"` // -1 leaves it to TensorRT
	TacticSources     []string `json:"tactic_sources"`        // sorted
	DetailedLayers    bool     `json:"detailed_layers"`
	// HardwareLevel is "NONE" or "AMPERE_PLUS". RTX has ComputeCapabilities instead.
	HardwareLevel string `json:"hardware_level,omitempty"`
	// ComputeCapabilities are RTX's targets: "CURRENT", or none for every GPU from Ampere on.
	ComputeCapabilities []string      `json:"compute_capabilities,omitempty"`
	DLACore             *int          `json:"dla_core,omitempty"` // nil unless the build is for DLA
	EmbeddedPlugins     []string      `json:"embedded_plugins,omitempty"`
	Profiles            []trt.Profile `json:"profiles,omitempty"`
	// RangedTensors counts the tensors that took a range from Config.Ranges.
	RangedTensors int `json:"ranged_tensors"`
	// PinnedLayers counts the layers that were given a precision.
	PinnedLayers int `json:"pinned_layers"`
}

// Settings applies cfg to n as [Builder.Build] does, and returns what TensorRT
// then says, without building. cfg may be nil.
func (b *Builder) Settings(n *Network, cfg *Config) (s Settings, err error) {
	err = b.withConfig(context.Background(), "apply the builder's settings", n, cfg, func(j *job) error {
		s = j.readSettings()
		return j.c.Err()
	})
	return s, err
}

func (j *job) readSettings() Settings {
	c := j.c
	s := Settings{
		Flags:          j.bitNames("BuilderFlag", configFlags.Call(c, j.config)),
		StronglyTyped:  j.n.strong,
		Workspace:      int64(min(configPoolLimit.Call(c, j.config, c.Enum("MemoryPoolType", "kWORKSPACE")), math.MaxInt64)),
		TacticSources:  j.bitNames("TacticSource", configTactics.Call(c, j.config)),
		DetailedLayers: configVerbosity.Call(c, j.config) == c.Enum("ProfilingVerbosity", "kDETAILED"),
		RangedTensors:  j.n.effects.ranged,
		PinnedLayers:   j.n.effects.pinned,
	}
	if j.has(abi.FeatureOptimizationLevel) {
		s.OptimizationLevel = new(int(configLevel.Call(c, j.config)))
	}
	if j.has(abi.FeatureAuxStreams) {
		s.AuxStreams = new(int(configAux.Call(c, j.config)))
	}
	if j.has(abi.FeatureHardwareCompatible) {
		s.HardwareLevel = j.lib.EnumName("HardwareCompatibilityLevel", configHardware.Call(c, j.config))
	}
	if j.has(abi.FeatureComputeCapabilities) {
		for i := range configCapabilities.Call(c, j.config) {
			s.ComputeCapabilities = append(s.ComputeCapabilities, j.lib.EnumName("ComputeCapability", configCapability.Call(c, j.config, i)))
		}
	}
	if j.cfg.DLA != nil {
		s.DLACore = new(int(configDLACore.Call(c, j.config)))
	}
	if len(j.cfg.EmbedPlugins) > 0 {
		for i := range configPlugins.Call(c, j.config) {
			s.EmbeddedPlugins = append(s.EmbeddedPlugins, configPlugin.Call(c, j.config, i))
		}
	}
	for _, p := range j.profiles {
		s.Profiles = append(s.Profiles, j.readProfile(p))
	}
	return s
}

func (j *job) bitNames(enum string, mask uint32) []string {
	names := j.lib.EnumNames(enum, mask)
	slices.Sort(names)
	return names
}
