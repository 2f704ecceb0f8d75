package compile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

// This file turns the build options into what the parser and the builder get. A lower
// precision comes either from builder flags, where TensorRT types weakly, or from rewriting the graph.

func (o *Options) lowersPrecision() bool { return o.Config.FP16 || o.Config.BF16 || o.Config.INT8 }

func (c *Compiler) rewritesPrecision() bool {
	cfg := &c.options.Config
	// The flags would let TensorRT choose 16 bits for the nodes that lowering has marked.
	marked := c.needsFloat32 && (cfg.FP16 || cfg.BF16)
	return c.options.lowersPrecision() && (marked || c.options.RewritePrecision || !c.target.Library.Has(abi.FeatureWeakTyping))
}

// changesGraph is false for a model whose only lower precision is that of its own Q/DQ nodes.
func (c *Compiler) changesGraph() bool {
	cfg := &c.options.Config
	return c.rewritesPrecision() && (cfg.FP16 || cfg.BF16 || cfg.Ranges != nil)
}

func (c *Compiler) usesPrecisionFlags() bool {
	return c.options.lowersPrecision() && !c.rewritesPrecision()
}

// checkOptions refuses the options that cannot take effect on this model and target, as far as that needs no builder.
func (c *Compiler) checkOptions(m *onnx.Model) error {
	cfg, t := &c.options.Config, c.target
	err := errors.Join(
		t.Require(cfg.BF16 && !t.Library.Has(abi.FeatureStrongTyping), "trt_bf16_enable", abi.FeatureBF16Flag),
		t.Require(cfg.StripWeights, "trt_weight_stripped_engine_enable", abi.FeatureWeightStripping),
		t.Require(cfg.VersionCompatible, "version_compatible", abi.FeatureVersionCompatible),
	)
	needsAmpere := cfg.HardwareCompatible && t.Library.Has(abi.FeatureHardwareCompatible) && !t.Library.Has(abi.FeatureComputeCapabilities)
	switch {
	case err != nil:
		return err
	case cfg.FP16 && cfg.BF16 && c.rewritesPrecision():
		return fmt.Errorf("trt_fp16_enable and trt_bf16_enable are both set, and on line %s a graph is given one type: choose one", t.Library.Version().Line)
	case cfg.BF16 && t.GPU != nil && t.GPU.Major < 8:
		return fmt.Errorf("trt_bf16_enable needs an Ampere or later GPU, which the %s is not: use trt_fp16_enable: %w", t.GPU.Name, errors.ErrUnsupported)
	case needsAmpere && (t.GPU.Major < 8 || t.capability() == "87"):
		// The builder refuses too, but an engine from another GPU may be in the cache.
		return fmt.Errorf("trt_engine_hw_compatible needs an Ampere or later GPU other than Jetson Orin, which the %s is not: leave the option out: %w", t.GPU.Name, errors.ErrUnsupported)
	case cfg.LayerNormFP32 && !cfg.FP16 && !cfg.BF16:
		c.log.Note("trt_layer_norm_fp32_fallback has nothing to do: without FP16 or BF16, layer norms keep the model's types")
	}
	if !cfg.INT8 {
		return nil
	}
	table, quantized := cfg.Ranges != nil, precision.HasQDQ(m)
	switch {
	case table && quantized:
		return fmt.Errorf("trt_int8_calibration_table_name: %w", precision.ErrHasQDQ)
	case !table && !quantized:
		return errors.New("trt_int8_enable needs a model with Q/DQ nodes, or a calibration table (trt_int8_calibration_table_name), which `puretrt calibrate` makes")
	case table && !c.hasRanges(m):
		return errors.New("the calibration table (trt_int8_calibration_table_name) matches no tensor of the model: make it from this very model")
	case table:
		c.checkCoverage(m)
	}
	return nil
}

// gainFromInt8 are the operators that INT8 is for.
var gainFromInt8 = onnx.Ops("Conv ConvTranspose Gemm MatMul")

// checkCoverage warns of a calibration table that has a range for the input of less than half of those nodes.
func (c *Compiler) checkCoverage(m *onnx.Model) {
	var covered, all int
	for _, n := range m.GetGraph().GetNode() {
		if !gainFromInt8[n.Op()] {
			continue
		}
		all++
		if slices.ContainsFunc(n.GetInput(), func(name string) bool { return c.options.Config.Ranges[name] > 0 }) {
			covered++
		}
	}
	if 2*covered < all {
		c.log.Warn("the calibration table (trt_int8_calibration_table_name) covers only %d of the model's %d convolutions and matrix products, "+
			"and the others do not run in INT8: if it was made from another export, make it again from this one", covered, all)
	}
}

// hasRanges reports whether the calibration table has a usable range for some tensor of m.
func (c *Compiler) hasRanges(m *onnx.Model) bool {
	listed := func(name string) bool { return c.options.Config.Ranges[name] > 0 }
	return slices.ContainsFunc(m.GetGraph().GetNode(), func(n *onnx.NodeProto) bool {
		return slices.ContainsFunc(n.GetInput(), listed) || slices.ContainsFunc(n.GetOutput(), listed)
	})
}

// forParser returns a part of the model as the parser is to get it, and what was rewritten for its precision, if anything.
func (c *Compiler) forParser(part *onnx.Model) (*onnx.Model, *Rewrite, error) {
	whole := c.parent == nil && len(c.steps) == 1 && part == c.steps[0].Model
	part = lower.ForParser(withoutAnonymousNames(part), c.lowerTarget())
	if !c.changesGraph() {
		return part, nil, nil
	}
	cfg := &c.options.Config
	options := precision.Options{Ranges: cfg.Ranges, LayerNormFP32: cfg.LayerNormFP32}
	var keys []string
	switch {
	case cfg.FP16:
		options.Precision, keys = precision.FP16, []string{"trt_fp16_enable"}
	case cfg.BF16:
		options.Precision, keys = precision.BF16, []string{"trt_bf16_enable"}
	}
	if cfg.Ranges != nil {
		keys = append(keys, "trt_int8_enable")
	}
	m, stats, err := precision.Apply(part, options)
	// Of several parts, it is enough that another uses the table.
	if errors.Is(err, precision.ErrNoMatch) && !whole {
		unlisted := stats.Unlisted
		options.Ranges = nil
		m, stats, err = precision.Apply(part, options)
		stats.Unlisted = unlisted
	}
	if err != nil {
		return nil, nil, fmt.Errorf("rewriting the graph for %s: %w", strings.Join(keys, " and "), err)
	}
	return m, &Rewrite{
		Precision: options.Precision.String(), Converted: stats.Converted, Casts: stats.Casts, Weights: stats.Weights,
		Masks: stats.Masks, Kept: len(stats.Kept), Quantized: stats.Quantized, Unlisted: stats.Unlisted,
	}, nil
}

func (c *Compiler) parseOptions(m *onnx.Model) *builder.ParseOptions {
	o := c.options.Parse
	o.Dir = m.Dir
	// Line 8 imitates strong typing by pinning every layer, which a plain FP32 graph can do without.
	o.StronglyTyped = !c.usesPrecisionFlags() && (c.target.Library.Has(abi.FeatureStrongTyping) || usesHalf(m) || precision.HasQDQ(m))
	return &o
}

func usesHalf(m *onnx.Model) bool {
	half := func(info tensor.Info) bool { return info.DataType == tensor.TypeFloat16 }
	return m.GetGraph().HasNode(func(n *onnx.NodeProto) bool {
		return n.Op() == "Cast" && n.AttrInt("to", 0) == int64(tensor.TypeFloat16)
	}) ||
		slices.ContainsFunc(m.Inputs(), half) || slices.ContainsFunc(m.AllTensors(), func(t *onnx.TensorProto) bool { return half(t.Info()) })
}

// config returns the builder's configuration for what the parser got, but for profiles and the timing cache.
func (c *Compiler) config(m *onnx.Model) *builder.Config {
	asked := &c.options.Config
	cfg := *asked
	cfg.Profiles, cfg.FP16, cfg.BF16, cfg.INT8, cfg.LayerNormFP32, cfg.Ranges = nil, false, false, false, false, nil
	if c.usesPrecisionFlags() {
		// The flags must also allow the types that the model has by itself.
		cfg.FP16, cfg.BF16, cfg.INT8 = asked.FP16 || usesHalf(m), asked.BF16, precision.HasQDQ(m)
		cfg.LayerNormFP32 = asked.LayerNormFP32 && (asked.FP16 || asked.BF16)
		if c.hasRanges(m) {
			cfg.INT8, cfg.Ranges = true, asked.Ranges
		}
	}
	return &cfg
}
