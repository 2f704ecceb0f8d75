package trtexec

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/puretrt/puretrt/abi"
)

// replacements say what to do about trtexec's flags that cannot be honoured. A key lists flags.
var replacements = map[string]string{
	"maxTactics tilingOptimizationLevel l2LimitForTiling":                             "trade build time for speed with --builderOptimizationLevel=N",
	"deploy model output uff uffInput uffNHWC":                                        "convert the model to ONNX and give it as --onnx=FILE",
	"layerDeviceTypes buildDLAStandalone reportCapabilityDLA":                         "use --useDLACore=N with --allowGPUFallback",
	"loadRefOutputs refPair accuracyAlgorithm accuracyThreshold atol rtol":            "check accuracy with 'puretrt compare'",
	"markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors": "make those tensors outputs of the model, or use 'puretrt compare'",
	"dumpOptimizationProfile dumpRefit":                                               "describe the plan with 'puretrt inspect'",
	"refitFromOnnx":                                                                   "use --stripWeights --onnx=FILE",
	"computeCapabilities":                                                             "use --cpuOnly, which builds for all GPUs",
	"noCompilationCache errorOnTimingCacheMiss":                                       "drop it, and leave out --timingCacheFile for fresh timings",
	"useManagedMemory persistentCacheRatio monitorMemory tempdir tempfileControls timeRefit runtimeCacheFile " +
		"ignoreParsedPluginLibs enablePluginOverride decomposableAttentions distributiveIndependence runtimePlatform " +
		"safe safetyPlugins restricted consistency dumpKernelText remoteAutoTuningConfig setBuildRoute helpBuildRoute " +
		"tuneBuildRoutes tuneBuildRouteFile tuningSearch tuningTimeOut tuningCacheFile tuningResultFile saveAllEngines dryRun continue": "drop it, or use NVIDIA's trtexec, whose plans --loadEngine runs",
}

// refusal is the error for a flag that is not in the table of flags.
func (o *Options) refusal(name string) error {
	if cure := entryFor(replacements, name); cure != "" {
		return fmt.Errorf("--%s is not supported: %s", name, cure)
	}
	plain := strings.NewReplacer("-", "", "_", "").Replace(name)
	for _, f := range o.flags() {
		if strings.EqualFold(f.name, plain) || strings.EqualFold(f.name, plain+"s") {
			return fmt.Errorf("unknown option --%s: write --%s", name, f.name)
		}
	}
	return fmt.Errorf("unknown option --%s", name)
}

// featureFlags lists the flags that need a feature which only some releases have, and what to do without it.
var featureFlags = []struct {
	flag    string
	feature abi.Feature
	cure    string
}{
	{"useDLACore", abi.FeatureDLA, "drop it, or set PURETRT_LINE to a line with DLA"},
	{"allowWeightStreaming", abi.FeatureWeightStreaming, "drop it, or use TensorRT 10.1 or later"},
	{"stripWeights", abi.FeatureWeightStripping, "drop it, or use TensorRT 10 or later"},
	{"cpuOnly", abi.FeatureBuildWithoutGPU, "drop it, or set PURETRT_LINE=rtx"},
}

// refuse records a flag that cannot be honoured. The work goes on until all have been found.
func (o *Options) refuse(format string, args ...any) {
	o.refused = append(o.refused, fmt.Errorf(format, args...))
}

// refusals returns one error that names every flag that has been refused, or nil.
func (o *Options) refusals() error {
	if len(o.refused) < 2 {
		return errors.Join(o.refused...)
	}
	return fmt.Errorf("%d things on this command line cannot be honoured:\n%w", len(o.refused), errors.Join(o.refused...))
}

func (j *job) refuseOnThisLine(flag, cure string) {
	v := j.lib.Version()
	j.refuse("--%s is not supported on TensorRT %s (line %s): %s", flag, v, v.Line, cure)
}

// checkFeatures refuses the flags that the loaded release cannot honour.
func (j *job) checkFeatures() {
	for _, n := range featureFlags {
		if j.has(n.flag) && !j.lib.Has(n.feature) {
			j.refuseOnThisLine(n.flag, n.cure)
		}
	}
}

// Explain adds to an error of [Parse] the flags that the installed TensorRT or the model would refuse next.
func Explain(err error) error {
	usage, ok := errors.AsType[*usageError](err)
	if !ok || !usage.options.has("onnx") || usage.options.has("loadEngine") {
		return err
	}
	j := newJob(usage.options, Env{Stdout: io.Discard, Stderr: io.Discard})
	if j.openLibrary() == nil {
		_ = j.prepareModel() // What else is wrong is for the run that has the right flags.
	}
	return j.refusals()
}

// usageError is what [Parse] refuses, with the flags that it took.
type usageError struct {
	error
	options *Options
}
