package trtexec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
)

// obsolete says why each of trtexec's flags that have nothing left to do has not. A key lists flags.
var obsolete = map[string]string{
	"explicitBatch":     "the batch is always explicit",
	"explicitPrecision": "a model's Q/DQ nodes are always obeyed",
	"minTiming":         "TensorRT has retired it",
	"directIO":          "TensorRT has retired it, and inputs and outputs have the formats that are asked for either way",
	"noBuilderCache":    "timings are kept only in a --timingCacheFile",
	"sleepTime":         "times are measured from the first run",
	"minShapesCalib optShapesCalib maxShapesCalib calibProfile": "a build reads the table of --calib, which 'puretrt calibrate' makes",
	"timeDeserialize asyncFileReader":                           "a plan is read by the fastest way, and the time is always printed",
}

func (o *Options) noteNothingToDo(flag, why string) {
	o.notes = append(o.notes, fmt.Sprintf("--%s has nothing to do: %s.", flag, why))
}

// entryFor returns what a table says of a flag, or "". Each key of the table lists flags.
func entryFor(table map[string]string, flag string) string {
	for names, text := range table {
		if slices.Contains(strings.Fields(names), flag) {
			return text
		}
	}
	return ""
}

// replace returns the present flags for an argument that is an old one, and otherwise the argument.
func (o *Options) replace(arg string) []string {
	var now []string
	name, value, _ := strings.Cut(arg, "=")
	switch {
	case name == "--workspace" && value != "":
		now = []string{"--memPoolSize=workspace:" + value}
	case name == "--workspace":
		o.refuse("--workspace needs a value: write --workspace=MIB, with no space")
		return nil
	case name == "--buildOnly":
		now = []string{"--skipInference"}
	case name == "--stripAllWeights":
		now = []string{"--stripWeights", "--refit"}
	case name == "--heuristic" && slices.ContainsFunc(o.args, func(a string) bool { return strings.HasPrefix(a, "--builderOptimizationLevel=") }):
		o.noteNothingToDo("heuristic", "--builderOptimizationLevel has taken its place")
		return nil
	case name == "--heuristic":
		now = []string{"--builderOptimizationLevel=2"}
	case name == "--nvtxMode" || arg == "--profilingVerbosity=default" || arg == "--profilingVerbosity=verbose":
		now = []string{"--profilingVerbosity=" + cmp.Or(map[string]string{"default": "layer_names_only", "verbose": "detailed"}[value], value)}
	default:
		return []string{arg}
	}
	o.notes = append(o.notes, fmt.Sprintf("%s is taken as %s.", arg, strings.Join(now, " ")))
	return now
}

// defaultPreviews are the values of --preview that ask for what every build does.
var defaultPreviews = []string{
	"+fasterDynamicShapes0805", "+profileSharing0806", "+disableExternalTacticSourcesForCore0805", "-disableExternalTacticSourcesForCore0805",
}

func (o *Options) setPreview(v string) error {
	for feature := range strings.SplitSeq(v, ",") {
		if !slices.Contains(defaultPreviews, feature) {
			return fmt.Errorf("%s is not supported: drop it", feature)
		}
	}
	o.noteNothingToDo("preview", "those features are always on, and --tacticSources alone decides about cuDNN and cuBLAS")
	return nil
}

// dropWhatTheLineLacks takes out the flags that tune a part of the builder which the loaded release no longer has.
func (j *job) dropWhatTheLineLacks() {
	for _, flag := range []string{"timingCacheFile", "avgTiming"} {
		if j.has(flag) && !j.lib.Has(abi.FeatureTimingCache) {
			j.noteNothingToDo(flag, "this product times no kernels")
			delete(j.given, flag)
			j.config.TimingRuns = 0
		}
	}
	if !j.has("tacticSources") || j.lib.Has(abi.FeatureWeakTyping) {
		return
	}
	var kept []string
	for source := range strings.SplitSeq(j.given["tacticSources"], ",") {
		if slices.Contains([]string{"+CUDNN", "+CUBLAS", "+CUBLAS_LT", "+CUBLASLT"}, strings.ToUpper(source)) {
			j.noteNothingToDo("tacticSources="+source, "this line has kernels of its own in place of that library's")
		} else {
			kept = append(kept, source)
		}
	}
	j.given["tacticSources"] = strings.Join(kept, ",")
}
