package builder

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
)

var (
	builderDLACores = native.Method0[int32]("VBuilder", "getNbDLACores")

	configSetFlag         = native.Method1[native.Void, int32]("VBuilderConfig", "setFlag")
	configClearFlag       = native.Method1[native.Void, int32]("VBuilderConfig", "clearFlag")
	configSetPoolLimit    = native.Method2[native.Void, int32, uint64]("VBuilderConfig", "setMemoryPoolLimit")
	configSetLevel        = native.Method1[native.Void, int32]("VBuilderConfig", "setBuilderOptimizationLevel")
	configSetTimingRuns   = native.Method1[native.Void, int32]("VBuilderConfig", "setAvgTimingIterations")
	configSetAux          = native.Method1[native.Void, int32]("VBuilderConfig", "setMaxAuxStreams")
	configSetAuxChecked   = native.Method1[bool, int32]("VBuilderConfig", "setMaxAuxStreams")
	configSetTactics      = native.Method1[bool, uint32]("VBuilderConfig", "setTacticSources")
	configSetPreview      = native.Method2[native.Void, int32, bool]("VBuilderConfig", "setPreviewFeature")
	configSetVerbosity    = native.Method1[native.Void, int32]("VBuilderConfig", "setProfilingVerbosity")
	configSetPlugins      = native.Method2[native.Void, unsafe.Pointer, int32]("VBuilderConfig", "setPluginsToSerialize")
	configSetHardware     = native.Method1[native.Void, int32]("VBuilderConfig", "setHardwareCompatibilityLevel")
	configSetCapabilities = native.Method1[bool, int32]("VBuilderConfig", "setNbComputeCapabilities")
	configSetCapability   = native.Method2[bool, int32, int32]("VBuilderConfig", "setComputeCapability")
	configSetDeviceType   = native.Method1[native.Void, int32]("VBuilderConfig", "setDefaultDeviceType")
	configSetDLACore      = native.Method1[native.Void, int32]("VBuilderConfig", "setDLACore")
)

func (j *job) setFlag(name string) { configSetFlag.Call(j.c, j.config, j.c.Enum("BuilderFlag", name)) }

func (j *job) setLimits() {
	c, cfg := j.c, &j.cfg
	j.setPool("Workspace", "kWORKSPACE", cfg.Workspace)
	if level := cfg.OptimizationLevel; level != nil && require(c, "Config.OptimizationLevel", abi.FeatureOptimizationLevel) {
		if *level < 0 || *level > 5 {
			j.fail("Config.OptimizationLevel is %d, and must be from 0 to 5", *level)
		}
		configSetLevel.Call(c, j.config, int32(*level))
	}
	if n := cfg.TimingRuns; n != 0 && require(c, "Config.TimingRuns", abi.FeatureTimingCache) {
		if n < 0 || n != int(int32(n)) {
			j.fail("Config.TimingRuns is %d, and must be a count, or 0 for the default", n)
		}
		configSetTimingRuns.Call(c, j.config, int32(n))
	}
	if n := cfg.AuxStreams; n != nil && require(c, "Config.AuxStreams", abi.FeatureAuxStreams) {
		switch {
		case *n < 0 || *n != int(int32(*n)):
			j.fail("Config.AuxStreams is %d, and must be a count: leave it nil for TensorRT to choose", *n)
		case configSetAuxChecked.In(j.lib):
			j.accepted(configSetAuxChecked.Call(c, j.config, int32(*n)), "Config.AuxStreams")
		default:
			configSetAux.Call(c, j.config, int32(*n))
		}
	}
}

func (j *job) setPool(option, pool string, size int64) {
	if size < 0 {
		j.fail("Config.%s is %d, and must be a number of bytes, or 0 for the default", option, size)
	}
	if size > 0 {
		configSetPoolLimit.Call(j.c, j.config, j.c.Enum("MemoryPoolType", pool), uint64(size))
	}
}

var (
	// externalTactics come from libraries that TensorRT opens only if they are on.
	externalTactics = []string{"CUBLAS", "CUBLAS_LT", "CUDNN"}
	allTactics      = slices.Concat(externalTactics, []string{"EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"})
)

// parseTactics returns whether each source that the list mentions is to be on.
func parseTactics(list string) (map[string]bool, error) {
	on := map[string]bool{}
	if strings.TrimSpace(list) == "" {
		return on, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		name := strings.Replace(strings.ToUpper(item[min(1, len(item)):]), "CUBLASLT", "CUBLAS_LT", 1)
		if !slices.Contains(allTactics, name) || item[0] != '+' && item[0] != '-' {
			return nil, fmt.Errorf("Config.TacticSources: %q is not + or - followed by one of %s", item, strings.Join(allTactics, ", "))
		}
		on[name] = item[0] == '+'
	}
	return on, nil
}

func (j *job) setTactics() {
	c := j.c
	if j.cfg.Sparsity {
		j.setFlag("kSPARSE_WEIGHTS")
	}
	wanted, err := parseTactics(j.cfg.TacticSources)
	if err != nil {
		c.Abort(err)
		return
	}
	was := configTactics.Call(c, j.config)
	mask, external := was, false
	for _, name := range allTactics {
		on, given := wanted[name]
		isExternal := slices.Contains(externalTactics, name)
		bit, exists := j.lib.Table.Enum("TacticSource", "k"+name)
		switch {
		// Early RTX releases still name the external sources, and have none of them.
		case on && (!exists || isExternal && !j.has(abi.FeatureWeakTyping)):
			j.fail("Config.TacticSources: %w", &native.UnsupportedError{Feature: abi.Feature("the tactic source " + name), Version: j.lib.Version})
		case on:
			mask, external = mask|1<<bit, external || isExternal
		case exists && (given || isExternal):
			mask &^= 1 << bit
		}
	}
	if mask != was {
		j.accepted(configSetTactics.Call(c, j.config, mask), "Config.TacticSources")
	}

	// Line 8 has as previews what later lines always do.
	const coreOnly, sharing = "kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805", "kPROFILE_SHARING_0806"
	if feature, ok := j.lib.Table.Enum("PreviewFeature", coreOnly); ok {
		if external {
			configSetPreview.Call(c, j.config, int32(feature), false)
		}
		if feature, ok := j.lib.Table.Enum("PreviewFeature", sharing); ok {
			// Without it, a profile serves only one execution context at a time.
			configSetPreview.Call(c, j.config, int32(feature), true)
		}
	}
}

// setPlanKind applies what decides where and how the plan can be used.
func (j *job) setPlanKind() {
	c, cfg := j.c, &j.cfg
	if cfg.VersionCompatible && require(c, "Config.VersionCompatible", abi.FeatureVersionCompatible) {
		j.setFlag("kVERSION_COMPATIBLE")
	}
	if cfg.ExcludeLeanRuntime {
		if !cfg.VersionCompatible {
			j.fail("Config.ExcludeLeanRuntime needs VersionCompatible: no other plan has a lean runtime")
		}
		j.setFlag("kEXCLUDE_LEAN_RUNTIME")
	}
	if cfg.Refittable {
		j.setFlag("kREFIT")
	}
	if cfg.StripWeights && require(c, "Config.StripWeights", abi.FeatureWeightStripping) {
		j.setFlag("kSTRIP_PLAN")
		if !cfg.Refittable {
			j.setFlag("kREFIT_IDENTICAL")
		}
	}
	if cfg.WeightStreaming && require(c, "Config.WeightStreaming", abi.FeatureWeightStreaming) {
		if !j.n.strong {
			j.fail("Config.WeightStreaming needs a network that was parsed with StronglyTyped")
		}
		j.setFlag("kWEIGHT_STREAMING")
	}
	if cfg.DetailedLayers {
		configSetVerbosity.Call(c, j.config, c.Enum("ProfilingVerbosity", "kDETAILED"))
	}
	if len(cfg.EmbedPlugins) > 0 && require(c, "Config.EmbedPlugins", abi.FeaturePluginLibraries) {
		j.embedPlugins()
	}
}

func (j *job) embedPlugins() {
	var paths []native.Ptr
	for _, path := range j.cfg.EmbedPlugins {
		if _, err := os.Stat(path); err != nil {
			j.fail("Config.EmbedPlugins: %w", err)
		}
		text := append([]byte(j.c.Path(path)), 0)
		j.atEnd(native.Pin(&text[0]))
		paths = append(paths, native.Ptr(native.Data(text)))
	}
	j.atEnd(native.Pin(&paths[0]))
	configSetPlugins.Call(j.c, j.config, native.Data(paths), int32(len(paths)))
}

func (j *job) setHardware() {
	c, portable := j.c, j.cfg.HardwareCompatible
	switch {
	case j.has(abi.FeatureComputeCapabilities):
		// With no target named, RTX builds for Ampere and all later GPUs, future ones too. Any list would be narrower.
		if !portable && j.gpu != nil {
			j.accepted(configSetCapabilities.Call(c, j.config, 1) &&
				configSetCapability.Call(c, j.config, c.Enum("ComputeCapability", "kCURRENT"), 0), "the present GPU as its target")
		}
	case portable && require(c, "Config.HardwareCompatible", abi.FeatureHardwareCompatible):
		if j.gpu.Major < 8 || j.gpu.Major == 8 && j.gpu.Minor == 7 {
			j.fail("Config.HardwareCompatible needs an Ampere or later GPU other than Jetson Orin, and the %s has compute capability %d.%d: %w",
				j.gpu.Name, j.gpu.Major, j.gpu.Minor, errors.ErrUnsupported)
		}
		configSetHardware.Call(c, j.config, c.Enum("HardwareCompatibilityLevel", "kAMPERE_PLUS"))
	}
}

func (j *job) setDLA() {
	c, dla := j.c, j.cfg.DLA
	if dla == nil || !require(c, "Config.DLA", abi.FeatureDLA) {
		return
	}
	switch cores := int(builderDLACores.Call(c, j.ptr)); {
	case cores == 0:
		j.fail("Config.DLA: this machine has no DLA core: %w", errors.ErrUnsupported)
	case dla.Core < 0 || dla.Core >= cores:
		j.fail("Config.DLA: there is no core %d: this machine has %d, numbered from 0", dla.Core, cores)
	case !j.n.strong && !j.cfg.FP16 && !j.cfg.INT8:
		j.fail("Config.DLA needs FP16 or INT8")
	}
	configSetDeviceType.Call(c, j.config, c.Enum("DeviceType", "kDLA"))
	configSetDLACore.Call(c, j.config, int32(dla.Core))
	if dla.GPUFallback {
		j.setFlag("kGPU_FALLBACK")
	}
	j.setPool("DLA.SRAM", "kDLA_MANAGED_SRAM", dla.SRAM)
	j.setPool("DLA.LocalDRAM", "kDLA_LOCAL_DRAM", dla.LocalDRAM)
	j.setPool("DLA.GlobalDRAM", "kDLA_GLOBAL_DRAM", dla.GlobalDRAM)
}
