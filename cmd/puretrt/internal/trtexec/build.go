package trtexec

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/profile/shapespec"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func (j *job) newBuilder() (build.Builder, error) {
	device, logger := cuda.Device(j.device), slog.New(j.console)
	if j.env.BuildInChild {
		return build.InChild(j.lib, build.ChildOptions{Device: device, Logger: logger, Plugins: j.plugins, Model: j.given["onnx"]}), nil
	}
	return build.InProcess(j.lib, &builder.Options{Device: device, Logger: logger})
}

// build builds the plan of the prepared model, and saves it and the timing cache.
func (j *job) build(ctx context.Context) (_ []byte, err error) {
	cfg := j.configure()
	b, err := j.newBuilder()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	network, err := b.Parse(ctx, j.model, &builder.ParseOptions{
		Dir: j.model.Dir, StronglyTyped: j.stronglyTyped, PluginInstanceNorm: j.has("pluginInstanceNorm"),
		AdjustForDLA: j.has("adjustForDLA"), DLAAsymmetricQuantization: j.has("uint8AsymmetricQuantizationDLA"),
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, network.Close()) }()
	cfg.Profiles, err = j.buildProfiles(network.Inputs())
	if err != nil {
		return nil, err
	}
	timings, err := j.readTimings()
	if err != nil {
		return nil, err
	}
	if j.has("timingCacheFile") {
		cfg.TimingCache = &builder.TimingCache{Data: timings}
	}
	start := time.Now()
	plan, err := network.Build(ctx, cfg)
	if errors.Is(err, builder.ErrTimingCache) {
		return nil, fmt.Errorf("--timingCacheFile: delete %s or name another file: %w", j.given["timingCacheFile"], err)
	} else if err != nil {
		return nil, err
	}
	j.console.info("Engine built in %.6g sec.", time.Since(start).Seconds())
	j.console.info("Created engine with size: %.6g MiB", float64(len(plan))/(1<<20))
	if err := j.export("saveEngine", func() ([]byte, error) { return plan, nil }); err != nil {
		return nil, err
	}
	return plan, j.export("timingCacheFile", func() ([]byte, error) {
		// Another build may have added to the file meanwhile.
		now, err := j.readTimings()
		if err == nil && len(now) > 0 && !bytes.Equal(now, timings) {
			err = b.MergeTimingCache(ctx, cfg.TimingCache, now)
		}
		return cfg.TimingCache.Data, err
	})
}

func (j *job) readTimings() ([]byte, error) {
	data, err := os.ReadFile(j.given["timingCacheFile"])
	if !j.has("timingCacheFile") || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// configure turns the remaining flags into a builder's config.
func (j *job) configure() *builder.Config {
	cfg := j.config
	cfg.NoTF32, cfg.Refittable, cfg.StripWeights = j.has("noTF32"), j.has("refit"), j.has("stripWeights")
	cfg.VersionCompatible, cfg.ExcludeLeanRuntime = j.has("versionCompatible"), j.has("excludeLeanRuntime")
	cfg.Sparsity, cfg.HardwareCompatible = j.given["sparsity"] == "enable", j.given["hardwareCompatibilityLevel"] == "ampere+" || j.has("cpuOnly")
	cfg.DetailedLayers = j.given["profilingVerbosity"] == "detailed"
	cfg.TacticSources, cfg.WeightStreaming = strings.ToUpper(j.given["tacticSources"]), j.has("allowWeightStreaming")
	cfg.OnSettings = j.printBuild
	if j.has("useDLACore") {
		dla := j.dla
		dla.GPUFallback, cfg.DLA = j.has("allowGPUFallback"), &dla
	} else if j.has("allowGPUFallback") || j.dla != (builder.DLA{}) {
		j.console.warn("The DLA's options have no effect without --useDLACore.")
	}
	return &cfg
}

func (j *job) printBuild(s builder.Settings) {
	j.console.info("=== Build Options ===")
	j.console.info("Builder flags: %s", strings.Join(s.Flags, ", "))
	j.console.info("Strongly typed: %t", s.StronglyTyped)
	j.console.info("Workspace: %.6g MiB", float64(s.Workspace)/(1<<20))
	if s.OptimizationLevel != nil {
		j.console.info("Builder optimization level: %d", *s.OptimizationLevel)
	}
	for k, profile := range s.Profiles {
		for _, name := range sortedKeys(profile) {
			r := profile[name]
			j.console.info("Input build shape (profile %d): %s=%s+%s+%s", k, name, shapespec.FormatDims(r.Min), shapespec.FormatDims(r.Opt), shapespec.FormatDims(r.Max))
		}
	}
}

// buildProfiles makes the optimization profiles for the network's dynamic inputs and shape tensors.
func (j *job) buildProfiles(inputs []builder.TensorInfo) (profiles []trt.Profile, err error) {
	var infos []tensor.Info
	for _, in := range inputs {
		infos = append(infos, in.Info)
	}
	if err := j.shapes.check("--shapes", infos); err != nil {
		return nil, err
	}
	if j.has("maxBatch") && !slices.ContainsFunc(inputs, func(in builder.TensorInfo) bool { return hasBatch(in.Info, in.ShapeTensor) }) {
		j.console.warn("--maxBatch has no effect: the model's batch is fixed. Export it with a dynamic first dimension.")
	}
	for k, bounds := range j.profiles {
		if err := bounds[1].check("--minShapes, --optShapes or --maxShapes", infos); err != nil {
			return nil, err
		}
		profile := trt.Profile{}
		for _, in := range inputs {
			var r [3]tensor.Shape
			for i := range r {
				r[i], _ = bounds[i].find(in.Name)
				if r[i] == nil && k == j.useProfile {
					r[i], _ = j.shapes.find(in.Name)
				}
			}
			if !in.ShapeTensor && in.Shape.Len() >= 0 {
				for _, shape := range []tensor.Shape{bounds[0][in.Name], bounds[1][in.Name], bounds[2][in.Name], j.shapes[in.Name]} {
					if shape != nil && !shape.Equal(in.Shape) {
						return nil, fmt.Errorf("input %q has the fixed shape %v, not %v: drop it from the shape flags, or export the model with dynamic dimensions", in.Name, in.Shape, shape)
					}
				}
				continue
			}
			if r[1] == nil {
				r = j.defaultBounds(in)
			}
			profile[in.Name] = trt.Range{Min: r[0], Opt: r[1], Max: r[2]}
		}
		if len(profile) > 0 {
			profiles = append(profiles, profile)
		}
	}
	return profiles, nil
}

// defaultBounds returns the profile of an input that no shape flag names. --maxBatch opens its first dimension.
func (j *job) defaultBounds(in builder.TensorInfo) [3]tensor.Shape {
	shape := j.defaultShape(in.Info, in.ShapeTensor, "--minShapes, --optShapes or --maxShapes")
	if j.maxBatch == 0 || !hasBatch(in.Info, in.ShapeTensor) {
		return [3]tensor.Shape{shape, shape, shape}
	}
	withBatch := func(n int) tensor.Shape { return slices.Concat(tensor.Shape{int64(n)}, shape[1:]) }
	return [3]tensor.Shape{withBatch(1), withBatch(cmp.Or(j.batch, j.maxBatch)), withBatch(max(j.batch, j.maxBatch))}
}

// hasBatch reports whether an input's first dimension is open.
func hasBatch(in tensor.Info, shapeTensor bool) bool {
	return !shapeTensor && len(in.Shape) > 0 && in.Shape[0] < 0
}

// defaultShape returns what an input gets if no shape flag names it: --batch for an
// open first dimension, and otherwise, with a warning, 1 for each number that is unknown.
func (j *job) defaultShape(in tensor.Info, shapeTensor bool, flags string) tensor.Shape {
	numbers := slices.Clone(in.Shape)
	if shapeTensor {
		numbers = slices.Repeat(tensor.Shape{-1}, int(max(in.Shape.Len(), 0)))
	}
	if j.batch+j.maxBatch > 0 && hasBatch(in, shapeTensor) {
		numbers[0] = int64(max(j.batch, 1))
		if numbers.Len() >= 0 {
			return numbers
		}
	}
	for i, n := range numbers {
		if n < 0 {
			numbers[i] = 1
		}
	}
	j.console.warn("Input %q is dynamic and has no %s, so it is set to %s.", in.Name, flags, shapespec.FormatDims(numbers))
	return numbers
}
