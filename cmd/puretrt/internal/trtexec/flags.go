package trtexec

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// stage is the part of the job that a flag is for.
type stage int

const (
	general stage = iota
	building
	running
)

// flag is a supported flag. set parses its value into the options. If set is nil, the code that
// needs the flag reads it from Options.given.
type flag struct {
	stage stage
	// value is empty for a switch.
	name, value, help string
	set               func(value string) error
	repeats           bool
}

// aliases maps short and former names of flags to their present ones.
var aliases = map[string]string{
	"streams": "infStreams", "plugins": "staticPlugins", "vc": "versionCompatible",
	"pi": "pluginInstanceNorm", "ni": "nativeInstanceNorm", "weightless": "stripWeights",
}

// flags returns the table of flags, which parse into o.
func (o *Options) flags() []flag {
	return []flag{
		{general, "onnx", "FILE", "the model to build", nil, false},
		{general, "saveEngine", "FILE", "where to write the plan", nil, false},
		{general, "loadEngine", "FILE", "a plan to run instead", nil, false},
		{general, "skipInference", "", "stop after building or loading", nil, false},
		{general, "getPlanVersionOnly", "", "print the release that built the plan, and stop", nil, false},
		{general, "verbose", "", "print all of TensorRT's log", nil, false},
		{general, "device", "N", "the GPU", intFlag(&o.device, 0, 1<<10), false},
		{general, "shapes", "NAME:1x3,...", "the shapes to run, and to build for if no others are given", into(&o.shapes, parseShapes), false},
		{general, "minShapes", "NAME:1x3,...", "a profile's smallest shapes", nil, true},
		{general, "optShapes", "NAME:1x3,...", "the shapes to tune a profile for", nil, true},
		{general, "maxShapes", "NAME:1x3,...", "a profile's largest shapes", nil, true},
		{general, "profile", "N", "starts a profile, whose shape flags follow", nil, true},
		{general, "batch", "N", "the first dimension of inputs that no shape flag names", intFlag(&o.batch, 1, math.MaxInt32), false},
		{general, "useRuntime", "full", "as is the default", o.setRuntime, false},
		{general, "useProfile", "N", "the profile to run", intFlag(&o.useProfile, 0, 1<<16), false},
		{general, "staticPlugins", "FILE", "a plugin library to load (repeatable)", listFlag(&o.plugins), true},
		{general, "dynamicPlugins", "FILE", "the same", listFlag(&o.plugins), true},
		{general, "useDLACore", "N", "the Deep Learning Accelerator to use", intFlag(&o.dla.Core, 0, 1<<10), false},
		{general, "versionCompatible", "", "build a plan for later releases too, or let a plan run its host code", nil, false},
		{general, "leanDLLPath", "FILE", "the lean runtime for a plan that has none inside", nil, false},
		{general, "stripWeights", "", "leave the weights out of the plan; --onnx puts them back for a run", nil, false},
		{general, "allowWeightStreaming", "", "let the engine keep weights in host memory", nil, false},
		{general, "dumpLayerInfo", "", "print the engine's layers", nil, false},
		{general, "exportLayerInfo", "FILE", "write them as JSON", nil, false},

		{building, "fp16", "", "allow FP16", nil, false},
		{building, "bf16", "", "allow BF16 (not on line 8)", nil, false},
		{building, "int8", "", "allow INT8", nil, false},
		{building, "best", "", "allow all of those; with no --calib, INT8 only if the plan is just timed", nil, false},
		{building, "fp8", "", "accepted, since the model's Q/DQ nodes decide", nil, false},
		{building, "int4", "", "the same", nil, false},
		{building, "calib", "FILE", "the calibration table for --int8", nil, false},
		{building, "noTF32", "", "keep FP32 products at full precision", nil, false},
		{building, "stronglyTyped", "", "compute in the model's own types", nil, false},
		{building, "memPoolSize", "POOL:SIZE,...", "limits for workspace, dlaSRAM, dlaLocalDRAM and dlaGlobalDRAM", o.setPools, true},
		{building, "builderOptimizationLevel", "N", "0 to 5 (3)", optionalIntFlag(&o.config.OptimizationLevel, 0, 5), false},
		{building, "timingCacheFile", "FILE", "kernel timings to read and add to", nil, false},
		{building, "profilingVerbosity", "LEVEL", "layer_names_only or detailed", oneOf("layer_names_only", "detailed"), false},
		{building, "setPluginsToSerialize", "FILE", "a plugin library to put into the plan (repeatable)", listFlag(&o.config.EmbedPlugins), true},
		{building, "allowGPUFallback", "", "run on the GPU what the DLA cannot", nil, false},
		{building, "adjustForDLA", "", "let the parser change layers to suit the DLA", nil, false},
		{building, "uint8AsymmetricQuantizationDLA", "", "accept uint8 and zero points in quantization for the DLA", nil, false},
		{building, "inputIOFormats", "[TYPE:]LAYOUT,...", "one for all inputs, or one for each", into(&o.inputFormats, parseFormats), false},
		{building, "outputIOFormats", "[TYPE:]LAYOUT,...", "the same for outputs", into(&o.outputFormats, parseFormats), false},
		{building, "precisionConstraints", "MODE", "none, obey or prefer, which is obeyed too", oneOf("none", "obey", "prefer"), false},
		{building, "layerPrecisions", "NAME:TYPE,...", "the least precision of layers", into(&o.layerPrecisions, parseLayerTypes), false},
		{building, "layerOutputTypes", "NAME:TYPE,...", "the same", into(&o.layerOutputTypes, parseLayerTypes), false},
		{building, "avgTiming", "N", "the runs over which a kernel's time is averaged", intFlag(&o.config.TimingRuns, 1, 1<<16), false},
		{building, "preview", "+A,-B", "line 8's preview features, which are always on", o.setPreview, true},
		{building, "cpuOnly", "", "build for all GPUs, and without one (RTX)", nil, false},
		{building, "maxBatch", "N", "the largest first dimension of inputs that no shape flag names", intFlag(&o.maxBatch, 1, math.MaxInt32), false},
		{building, "excludeLeanRuntime", "", "leave the lean runtime out of a version-compatible plan", nil, false},
		{building, "hardwareCompatibilityLevel", "LEVEL", "none or ampere+", oneOf("none", "ampere+"), false},
		{building, "sparsity", "MODE", "disable or enable", oneOf("disable", "enable"), false},
		{building, "tacticSources", "+A,-B", "kernel libraries to turn on and off", nil, false},
		{building, "maxAuxStreams", "N", "the most extra streams of the engine", optionalIntFlag(&o.config.AuxStreams, -1, 1<<10), false},
		{building, "refit", "", "build a refittable engine", nil, false},
		{building, "pluginInstanceNorm", "", "use the plugin for InstanceNormalization", nil, false},
		{building, "nativeInstanceNorm", "", "use TensorRT's own layer, as is the default", nil, false},

		{running, "warmUp", "MS", "the time to run before measuring (200)", into(&o.limits.WarmUp, parseMilliseconds), false},
		{running, "duration", "SECONDS", "the least time to measure (3); -1 runs until interrupted", into(&o.limits.Duration, parseSeconds), false},
		{running, "iterations", "N", "the least runs to measure on each stream (10)", intFlag(&o.limits.Iterations, 0, math.MaxInt32), false},
		{running, "idleTime", "MS", "a pause after each run", into(&o.idle, parseMilliseconds), false},
		{running, "avgRuns", "N", "the runs in each line of averages (10)", intFlag(&o.averaged, 1, math.MaxInt32), false},
		{running, "percentile", "P,...", "the percentiles to print (90,95,99)", o.setPercentiles, false},
		{running, "infStreams", "N", "the contexts that run side by side (1)", intFlag(&o.streams, 1, 1<<10), false},
		{running, "threads", "", "drive each from its own goroutine", nil, false},
		{running, "exposeDMA", "", "do not overlap copies with other runs", nil, false},
		{running, "useCudaGraph", "", "replay a CUDA graph (the default on line 11)", nil, false},
		{running, "noCudaGraph", "", "do not", nil, false},
		{running, "noDataTransfers", "", "leave the copies out (the default on line 11)", nil, false},
		{running, "includeDataTransfers", "", "do not", nil, false},
		{running, "useSpinWait", "", "spin while waiting (the default on line 11)", nil, false},
		{running, "noSpinWait", "", "do not", nil, false},
		{running, "weightStreamingBudget", "BUDGET", "-2 (off), -1 (automatic), a size or a percentage", o.setBudget, false},
		{running, "allocationStrategy", "static", "as is the default", oneOf("static"), false},
		{running, "loadInputs", "NAME:FILE,...", "inputs as raw bytes; others are generated", into(&o.files, parseFiles), false},
		{running, "dumpOutput", "", "print the outputs of the last run", nil, false},
		{running, "exportOutput", "FILE", "write them as JSON", nil, false},
		{running, "dumpRawBindingsToFile", "", "write each input and output as raw bytes, in the working folder", nil, false},
		{running, "exportTimes", "FILE", "write the times of each run as JSON", nil, false},
		{running, "dumpProfile", "", "print the time of each layer", nil, false},
		{running, "exportProfile", "FILE", "write those as JSON", nil, false},
		{running, "separateProfileRun", "", "time the layers in a run of their own, as is always done", nil, false},
	}
}

// into returns the set function of a flag whose value is parsed into a field.
func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(v string) (err error) {
		*field, err = parse(v)
		return err
	}
}

// intFlag is for a flag that takes an integer from low to high.
func intFlag(field *int, low, high int) func(string) error {
	return into(field, func(v string) (int, error) { return parseInt(v, low, high) })
}

// optionalIntFlag is intFlag for a field that stays nil unless the number is at least 0.
func optionalIntFlag(field **int, low, high int) func(string) error {
	return func(v string) error {
		n, err := parseInt(v, low, high)
		if n >= 0 {
			*field = &n
		}
		return err
	}
}

// oneOf returns the set function of a flag that takes one of a few words.
func oneOf(choices ...string) func(string) error {
	return func(v string) error {
		if !slices.Contains(choices, v) {
			return fmt.Errorf("this value is not supported: use %s", strings.Join(choices, " or "))
		}
		return nil
	}
}

func listFlag(list *[]string) func(string) error {
	return into(list, func(v string) ([]string, error) { return append(*list, v), nil })
}

func (o *Options) setPools(v string) error {
	sizes, err := parseNamed(v, "workspace:4096M", func(size string) (int64, error) { return parseSize(size, 1<<20) })
	pools := map[string]*int64{"workspace": &o.config.Workspace, "dlaSRAM": &o.dla.SRAM, "dlaLocalDRAM": &o.dla.LocalDRAM, "dlaGlobalDRAM": &o.dla.GlobalDRAM}
	for _, name := range sortedKeys(sizes) {
		if pools[name] == nil {
			return fmt.Errorf("the pool %q cannot be limited: use workspace, dlaSRAM, dlaLocalDRAM or dlaGlobalDRAM", name)
		}
		// To the builder, zero means no limit.
		*pools[name] = max(sizes[name], 1)
	}
	return err
}

func (o *Options) setRuntime(v string) error {
	if v != "full" {
		return errors.New("only the full runtime can be asked for: for a lean one, put it alone in PURETRT_LIB_PATH and use --loadEngine")
	}
	o.noteNothingToDo("useRuntime=full", "that is the default")
	return nil
}

func (o *Options) setPercentiles(v string) error {
	o.percentiles = nil
	for field := range strings.SplitSeq(v, ",") {
		p, err := parseNumber(field, 100)
		if err != nil {
			return err
		}
		o.percentiles = append(o.percentiles, p)
	}
	return nil
}

func (o *Options) setBudget(v string) (err error) {
	switch percent, relative := strings.CutSuffix(v, "%"); {
	case relative:
		o.budgetPercent, err = parseNumber(percent, 100)
	case v == "-1":
		o.budget = -1
	case v != "-2":
		o.budget, err = parseSize(v, 1)
	}
	return err
}

// Usage lists the flags.
func Usage() string {
	var text strings.Builder
	text.WriteString("Usage: puretrt trtexec --onnx=FILE | --loadEngine=FILE [--flag[=value]]...\n")
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	flags := new(Options).flags()
	for i, f := range flags {
		if i == 0 || f.stage != flags[i-1].stage {
			_, _ = fmt.Fprintf(columns, "\n%s:\n", [...]string{"General", "Building", "Running"}[f.stage])
		}
		_, _ = fmt.Fprintf(columns, "  --%s\t%s\n", strings.TrimSuffix(f.name+"="+f.value, "="), f.help)
	}
	_ = columns.Flush() // a strings.Builder cannot fail
	text.WriteString("\nOld flags, such as --workspace, --buildOnly and --explicitBatch, are taken as what has replaced them.\n")
	return text.String()
}
