package compile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
)

// Users' caches are found by the keys that this file makes. A new field must be added
// only for the engines that it alters, so that all others keep their keys.

// digests identify what goes into a build from files.
type digests struct {
	model   digest
	plugins []digest
	// lowering names the rewrites that were applied, and covers what they made. It is empty if there were none.
	lowering string
}

func (c *Compiler) takeDigests(source *Source) (err error) {
	c.digests = digests{}
	c.digests.model, err = source.digest()
	if err != nil {
		return err
	}
	for _, path := range c.options.Plugins {
		sum, err := cache.SumFile(path)
		if err != nil {
			return fmt.Errorf("trt_extra_plugin_lib_paths: %w", err)
		}
		c.digests.plugins = append(c.digests.plugins, sum)
	}
	if len(c.lowered) == 0 {
		return nil
	}
	// The original's weights have been hashed already.
	original := map[string]bool{}
	for _, t := range source.Model.GetGraph().GetInitializer() {
		original[t.GetName()] = true
	}
	added := slices.DeleteFunc(slices.Clone(c.model.GetGraph().GetInitializer()), func(t *onnx.TensorProto) bool { return original[t.GetName()] })
	graph, err := proto.MarshalOptions{Deterministic: true}.Marshal(&onnx.GraphProto{Node: c.model.GetGraph().GetNode(), Initializer: added})
	c.digests.lowering = fmt.Sprintf("%s (%.8x)", strings.Join(slices.Sorted(maps.Keys(c.lowered)), ", "), cache.Sum(graph))
	return err
}

// modelKey returns everything that a build depends on, but for which part of the model it is.
func (c *Compiler) modelKey(lowering string) *cache.KeyBuilder {
	cfg, lib, gpu := &c.options.Config, c.target.Library, c.target.GPU
	k := new(cache.KeyBuilder)
	k.AddDigest("graph and weights", c.digests.model)
	k.Add("TensorRT line", string(lib.Version().Line))
	k.Add("TensorRT version", lib.Version().String())
	k.Add("platform", runtime.GOOS+"/"+runtime.GOARCH)
	k.Add("version of the graph rewrites and checks", fmt.Sprintf("%d.%d", precision.Version, lower.Version))
	if lowering != "" {
		k.Add("lowering", lowering)
	}
	switch {
	case cfg.HardwareCompatible && lib.Has(abi.FeatureComputeCapabilities):
		k.Add("GPU", "every GPU that RTX builds for")
	case cfg.HardwareCompatible:
		k.Add("GPU", "Ampere or later")
	case gpu == nil:
		k.Add("GPU", "no GPU")
	default:
		k.Add("GPU", fmt.Sprintf("%s, sm%s, %d multiprocessors", gpu.Name, c.target.capability(), gpu.Multiprocessors))
	}
	for key, value := range c.options.KeyOptions {
		k.Add("option ("+key+")", value)
	}
	k.Add("source of precision", strconv.FormatBool(c.rewritesPrecision()))
	k.AddBytes("profiles", fmt.Append(nil, cfg.Profiles))
	k.AddBytes("calibration table", fmt.Append(nil, cfg.Ranges))
	for _, sum := range c.digests.plugins {
		k.AddDigest("plugin libraries", sum)
	}
	for _, plugin := range native.GoPlugins() {
		if c.source.Model.HasNode(func(n *onnx.NodeProto) bool { return n.GetOpType() == plugin.Name }) {
			k.Add("plugins written in Go", plugin.Signature)
		}
	}
	return k
}

// hardware is the compute capability that is built for, as in file names.
func (c *Compiler) hardware() string {
	if c.options.Config.HardwareCompatible {
		return "80+"
	}
	return c.target.capability()
}

func (c *Compiler) engineKey(part *onnx.Model) (cache.Key, error) {
	cfg := &c.options.Config
	name := cache.Name{
		Model: c.source.name(), Prefix: c.options.EngineCache.Prefix,
		FP16: cfg.FP16, BF16: cfg.BF16, INT8: cfg.INT8, SM: c.hardware(), Stripped: cfg.StripWeights,
	}
	if cfg.DLA != nil {
		name.DLACore = &cfg.DLA.Core
	}
	lowering, id := c.digests.lowering, partition.Identify(part)
	// Rewriting the precision inlines functions by itself, so the parser gets what it would without lowering.
	if len(c.lowered) == 1 && c.lowered[lower.Inlined] > 0 && c.changesGraph() && id == partition.Identify(c.model) {
		lowering, id = "", partition.Identify(c.source.Model)
	}
	k := c.modelKey(lowering)
	k.AddDigest("partition", id)
	return k.Key(name)
}

// partitionsPath returns the file that keeps what the parser said of the model's parts, or "" if there is none.
func (c *Compiler) partitionsPath() string {
	if c.caches.engines == nil {
		return ""
	}
	k := c.modelKey(c.digests.lowering)
	// A refusal no longer holds once a plugin of that name is registered, which the options need not show.
	operators := map[string]bool{}
	for n := range c.model.GetGraph().AllNodes() {
		operators[n.GetOpType()] = true
	}
	for _, plugin := range c.plugins() {
		if operators[plugin.Name] {
			k.Add("registered plugins", plugin.String())
		}
	}
	if c.options.Parse.DLAAsymmetricQuantization {
		k.Add("uint8 nodes", "left to the parser") // Stored answers without this field refuse them.
	}
	key, err := k.Key(cache.Name{})
	if err != nil {
		return ""
	}
	return filepath.Join(c.caches.engines.Dir, fmt.Sprintf("%s_%.32s.partitions", cmp.Or(c.options.EngineCache.Prefix, "puretrt"), key))
}

// weightsDigest covers what a stripped engine must be refitted with: the model, and how it was rewritten.
func (c *Compiler) weightsDigest() string {
	text := fmt.Appendf(nil, "%x", c.digests.model)
	if cfg := &c.options.Config; c.rewritesPrecision() {
		text = fmt.Append(text, precision.Version, cfg.FP16, cfg.BF16, cfg.LayerNormFP32, cfg.Ranges)
	}
	return fmt.Sprintf("%x", sha256.Sum256(append(text, c.digests.lowering...)))
}
