package trtexec

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/compile/precision/calibtable"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// madeUpRange is the range of every tensor under --int8 with no table.
const madeUpRange = 4

const makeTable = "Make a table with 'puretrt calibrate' and give it as --calib=FILE."

// usesPrecisionFlags reports whether the network is weakly typed, so that the builder chooses its types.
func (j *job) usesPrecisionFlags() bool { return j.lib.Has(abi.FeatureWeakTyping) && !j.stronglyTyped }

// setPrecision applies --fp16, --int8, --best and their kin, and the types of single layers: by builder flags
// where the line has them, and otherwise by rewriting the graph. fileNames and quantized describe the model before lowering.
func (j *job) setPrecision(fileNames map[string]string, quantized bool) error {
	cfg, best := &j.config, j.has("best")
	// A builder flag would let TensorRT choose 16 bits for the nodes that lowering has marked.
	j.stronglyTyped = j.has("stronglyTyped") || j.has("allowWeightStreaming") || j.model.RequiresFloat32() && (best || j.has("fp16") || j.has("bf16"))
	if j.has("fp8") || j.has("int4") {
		if len(j.plugins) > 0 && j.usesPrecisionFlags() {
			j.refuse("--fp8 and --int4 are not supported for plugins: use --stronglyTyped")
		}
		j.console.note("--fp8 and --int4 have nothing to do: the model's Q/DQ nodes decide where those types are used.")
	}
	if j.has("stronglyTyped") {
		for _, flag := range []string{"fp16", "bf16", "int8", "best", "calib", "layerPrecisions", "layerOutputTypes"} {
			if j.has(flag) {
				j.console.warn("--%s has no effect: a strongly typed network computes in the model's types.", flag)
			}
		}
		return nil
	}
	cfg.FP16, cfg.BF16 = best || j.has("fp16"), j.allowsBF16()
	ranges, err := j.int8Ranges(quantized || precision.HasQDQ(j.model))
	if err != nil {
		return err
	}
	j.applyLayerTypes(fileNames, ranges)
	if len(ranges) == 0 {
		ranges = nil
	}
	if !j.usesPrecisionFlags() {
		return j.rewritePrecision(ranges)
	}
	// Without the flag the builder refuses Q/DQ nodes, which lowering may have made.
	cfg.INT8, cfg.Ranges = ranges != nil || precision.HasQDQ(j.model), ranges
	if j.has("useDLACore") && !cfg.INT8 {
		cfg.FP16 = true // the DLA has no FP32
	}
	return nil
}

// allowsBF16 reports whether BF16 is both asked for and to be had.
func (j *job) allowsBF16() bool {
	gpu, noGPU := cuda.Device(j.device).Properties()
	available := (j.lib.Has(abi.FeatureBF16Flag) || j.lib.Has(abi.FeatureStrongTyping)) && (noGPU != nil || gpu.Major >= 8)
	switch {
	case !j.has("bf16"):
		return available && j.has("best") && j.usesPrecisionFlags()
	case j.has("fp16") || j.has("best"):
		if available && j.usesPrecisionFlags() {
			return true
		}
		j.console.note("--bf16 has nothing to do: here a network gets one type of 16 bits, and that is FP16.")
		return false
	case !available:
		j.refuseOnThisLine("bf16", "it needs line 10 or later, and an Ampere or later GPU: use --fp16")
	}
	return available
}

// int8Ranges returns the range of each tensor that may be INT8, or nil if none may be that is not so in the model.
func (j *job) int8Ranges(quantized bool) (map[string]float32, error) {
	wanted := j.has("int8") || j.has("best")
	switch {
	case j.has("calib") && (!wanted || quantized):
		j.console.warn("--calib has no effect without --int8, or on a model with Q/DQ nodes.")
		return nil, nil
	case !wanted || quantized:
		return nil, nil
	case j.has("calib"):
		ranges, _, err := calibtable.ReadFile(j.given["calib"])
		if errors.Is(err, fs.ErrNotExist) {
			j.refuse("--calib: %w: make the table with 'puretrt calibrate'", err)
			return nil, nil
		}
		return ranges, err
	case j.keepsResults() != "" && !j.has("int8"):
		j.console.warn("--best leaves INT8 out, because %s needs right outputs and there is no calibration table. %s", j.keepsResults(), makeTable)
		return nil, nil
	}
	j.timingOnly("--int8 has no calibration table, so the ranges would be made up", makeTable)
	names, err := precision.Activations(j.model)
	for _, out := range j.model.Outputs() {
		names = append(names, out.Name)
	}
	ranges := map[string]float32{}
	for _, name := range names {
		ranges[name] = madeUpRange
	}
	return ranges, err
}

// applyLayerTypes keeps layers from less precision than is asked for: one of 16 bits from INT8, and one of FP32 from both.
func (j *job) applyLayerTypes(fileNames map[string]string, ranges map[string]float32) {
	if len(j.layerPrecisions)+len(j.layerOutputTypes) == 0 {
		return
	}
	g, names := j.model.IndexTypes(), j.model.Names()
	layers := j.layerTypes(g, fileNames)
	var marked []*onnx.Node
	for _, l := range layers {
		for _, name := range slices.Concat(l.node.GetInput(), l.node.GetOutput()) {
			delete(ranges, name)
		}
		switch {
		case l.least != tensor.TypeFloat32:
		case j.usesPrecisionFlags():
			if l.node.GetName() == "" {
				l.node.Name = new(names.Fresh(l.node.GetOpType()))
			}
			j.config.FP32Layers = append(j.config.FP32Layers, l.node.GetName())
		default:
			l.node.RequireFloat32()
			marked = append(marked, l.node)
		}
	}
	if replacements := widen(marked, names); len(replacements) > 0 {
		j.model = g.Replace(replacements).IndexTypes().Pruned()
	}
	if slices.ContainsFunc(layers, func(l layerType) bool { return l.least != tensor.TypeFloat32 }) {
		j.console.note("A layer's type of 16 bits is the least precision that it gets. It stays in FP32 without --fp16 or --bf16, or where that is faster or safer.")
	}
}

// rewritePrecision moves the precision from the builder's flags into the graph.
func (j *job) rewritePrecision(ranges map[string]float32) error {
	cfg, options := &j.config, precision.Options{Ranges: ranges}
	switch {
	case cfg.FP16:
		options.Precision = precision.FP16
	case cfg.BF16:
		options.Precision = precision.BF16
	case ranges == nil:
		return nil
	}
	cfg.FP16, cfg.BF16 = false, false
	model, stats, err := precision.Apply(j.model, options)
	if errors.Is(err, precision.ErrNoMatch) && !j.has("calib") {
		options.Ranges = nil
		model, stats, err = precision.Apply(j.model, options)
	}
	if err != nil {
		return fmt.Errorf("rewriting the graph for a lower precision: %w", err)
	}
	j.model = model
	j.console.info("Precision in the graph: %s in %d nodes, int8 in %d, and %d kept in fp32", options.Precision, stats.Converted, stats.Quantized, len(stats.Kept))
	return nil
}

// showsOutputs returns a flag that gives a run's outputs, or "".
func (j *job) showsOutputs() string {
	for _, flag := range []string{"dumpOutput", "exportOutput", "dumpRawBindingsToFile"} {
		if j.has(flag) && !j.has("skipInference") {
			return "--" + flag
		}
	}
	return ""
}

// keepsResults returns a flag that saves the plan or gives its outputs, or "" if the plan is only timed.
func (j *job) keepsResults() string {
	if j.has("saveEngine") {
		return "--saveEngine"
	}
	return j.showsOutputs()
}

// timingOnly is the rule for a plan whose outputs would be wrong: it may be timed, and nothing more.
func (j *job) timingOnly(cause, cure string) {
	if flag := j.keepsResults(); flag != "" {
		j.refuse("%s is refused, because the plan's outputs would be wrong: %s. %s", flag, cause, cure)
	} else {
		j.console.warn("%s. The plan is good for timing only: its outputs are wrong. %s", cause, cure)
	}
}
