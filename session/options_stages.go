package session

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/compile/precision/calibtable"
	"github.com/puretrt/puretrt/internal/compile/profile"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// This file takes resolved options to the stages that they act in.

func (o *Options) executeOptions(log *program.Log) execute.Options {
	return execute.Options{
		Device: o.Device, Stream: o.Stream, Concurrency: o.Concurrency, Graphs: o.Graphs, MaxGraphs: o.MaxGraphs, GraphMemory: o.GraphMemory,
		Sleep: o.Sleep, ShareMemory: o.Partition.ShareMemory, Fallback: o.Fallback, ORT: o.fallbackOptions(), Log: log,
	}
}

func (o *Options) fallbackOptions() execute.FallbackOptions {
	return execute.FallbackOptions{GPU: o.FallbackGPU, NoTF32: o.Build.NoTF32, Threads: o.FallbackThreads}
}

// loadFallback fails if the fallback is to be on the GPU and cannot, whether or not the model turns out to need it.
func (o *Options) loadFallback() error {
	if !o.FallbackGPU {
		return nil
	}
	_, err := o.Device.Properties()
	if err == nil {
		_, err = ort.GPUVersion()
	}
	if err != nil {
		return fmt.Errorf("fallback_gpu: %w", err)
	}
	return nil
}

func (o *Options) compileOptions(source *compile.Source, run bool) (c compile.Options, err error) {
	b, m := &o.Build, &o.ContextModel
	c = compile.Options{
		Run: run, Fallback: o.Fallback, FallbackOnGPU: o.FallbackGPU, NeverBuild: o.NeverBuild,
		AllowFloat64: b.AllowFloat64AsFloat32, AllowOverflow: b.AllowOverflow,

		Builder: builder.Options{Device: o.Device, Logger: o.Logger, Verbose: b.DetailedLog, Allocator: o.Allocator},
		InChild: o.BuildInChild, BeforeBuild: o.beforeBuild,
		Plugins: o.Plugins,
		Parse:   builder.ParseOptions{DLAAsymmetricQuantization: b.DLA.Uint8Asymmetric, AdjustForDLA: b.DLA.Adjust},
		Config: builder.Config{
			FP16: b.FP16, BF16: b.BF16, INT8: b.INT8, LayerNormFP32: b.LayerNormFP32, NoTF32: b.NoTF32,
			OptimizationLevel: b.OptimizationLevel, AuxStreams: b.AuxStreams, Workspace: b.Workspace, Sparsity: b.Sparsity,
			TacticSources: b.TacticSources, VersionCompatible: b.VersionCompatible, HardwareCompatible: b.HardwareCompatible,
			StripWeights: b.StripWeights, DetailedLayers: b.DetailedLayers, Progress: o.Progress, Parallel: b.Sequential == Off,
		},
		RewritePrecision: b.RewritePrecision,
		Partition: partition.Options{
			MinSubgraphSize: o.Partition.MinNodes, WeighCuts: o.Partition.MinNodes == 0, MaxIterations: o.Partition.MaxIterations, ExcludeOps: o.Partition.ExcludeOps,
		},

		KeyOptions:  o.keyOptions(),
		EngineCache: compile.EngineCache{CacheMode: cacheMode(o.EngineCache.Mode, o.EngineCache.Dir), Prefix: o.EngineCache.Prefix},
		TimingCache: compile.TimingCache{CacheMode: cacheMode(o.TimingCache.Mode, o.TimingCache.Dir), IgnoreMismatch: o.TimingCache.IgnoreMismatch},
		Original:    compile.Original{Dir: m.OriginalDir, Model: m.Original, ExternalData: m.ExternalData},
	}
	if source.Kind == compile.KindONNX {
		c.Config.Profiles, err = profile.Expand(source.Model, o.Profiles, convertAxes[profile.Axis](o.Axes))
		if err != nil {
			return c, err
		}
	}
	if b.DLA.Enable {
		c.Config.DLA = &builder.DLA{Core: b.DLA.Core, GPUFallback: !b.DLA.NoGPUFallback, LocalDRAM: b.DLA.MemoryLimit}
	}
	if o.Partition.Dump {
		c.DumpDir = cmp.Or(o.Partition.DumpDir, ".")
	}
	if m.Dump {
		target, err := o.contextTarget(source.Path)
		if err == nil {
			err = cmp.Or(o.checkNotSource(source.Path)(target.Path), source.CheckNotInFS(target.Path))
		}
		if err != nil {
			return c, err
		}
		c.Context, c.BuiltWith = &target, o.builtWith()
		if o.EngineCache.Dir != "" {
			c.EngineCache.Dir = target.EngineCachePath()
		}
	}
	// Of engines that come built, only a stripped one needs the table, which may well not have been shipped.
	if source.Kind == compile.KindONNX || slices.ContainsFunc(source.Engines, o.isStripped) {
		c.Config.Ranges, err = o.readRanges(source)
	}
	return c, err
}

// Profiles returns the profiles that opts come to for the model at path: [Options.Profiles] with wildcards
// replaced, and completed by [Options.Axes]. It loads no native library. opts may be nil.
func Profiles(path string, opts *Options) ([]trt.Profile, error) {
	return expandProfiles(opts, func() (*onnx.Model, error) { return onnx.Load(path) })
}

// ProfilesFS is [Profiles] for a file of fsys.
func ProfilesFS(fsys fs.FS, name string, opts *Options) ([]trt.Profile, error) {
	return expandProfiles(opts, func() (*onnx.Model, error) { return onnx.LoadFS(fsys, name) })
}

func expandProfiles(opts *Options, load func() (*onnx.Model, error)) ([]trt.Profile, error) {
	o, err := opts.resolve()
	axes := convertAxes[profile.Axis](o.Axes)
	if err != nil || !profile.NeedsExpanding(o.Profiles, axes) {
		return o.Profiles, err
	}
	// What is built already has its own profiles.
	model, err := load()
	if errors.Is(err, files.ErrWantONNX) {
		return nil, nil
	}
	if err != nil || epcontext.Has(model) {
		return nil, err
	}
	return profile.Expand(model, o.Profiles, axes)
}

func cacheMode(mode Switch, dir string) compile.CacheMode {
	return compile.CacheMode{Off: mode == Off, Required: mode == On, Dir: dir}
}

func (o *Options) isStripped(e epcontext.Engine) bool { return e.Stripped || o.Build.StripWeights }

// keyOptions returns the values that go into an engine's cache key, by their options' keys.
func (o *Options) keyOptions() map[string]string {
	values := map[string]string{}
	for _, row := range o.table() {
		if value := row.get(); row.effect&inKey != 0 || row.effect&inKeyIfSet != 0 && value != "" {
			values[row.key] = value
		}
	}
	return values
}

// calibrationKey stands for Build.Calibration, which has no key, among the options that an engine was built with.
const calibrationKey = "Build.Calibration"

// builtWith returns the options that shape an engine and are not at their defaults, by key.
func (o *Options) builtWith() map[string]string {
	defaults := Options{FallbackGPU: o.FallbackGPU} // The default of trt_min_subgraph_size depends on it.
	defaults.fillDefaults()
	values, usual := map[string]string{}, defaults.table()
	for i, row := range o.table() {
		if value := row.get(); row.effect&shapesEngine != 0 && value != usual[i].get() {
			values[row.key] = value
		}
	}
	if o.Build.Calibration != nil {
		values[calibrationKey] = fmt.Sprintf("%x", cache.Sum(fmt.Append(nil, map[string]float32(o.Build.Calibration))))
	}
	return values
}

// checkSuit refuses the options that have no meaning for the kind of source.
func (o *Options) checkSuit(source *compile.Source) error {
	m, model := &o.ContextModel, source.Kind == compile.KindONNX
	if dumps := o.setAmong("trt_dump_subgraphs", "trt_dump_ep_context_model"); len(dumps) > 0 && !model {
		return errBuiltAlready(dumps)
	}
	// The path also leads from a model that was given as bytes to its other files.
	if m.Path != "" && (source.Kind == compile.KindPlan || model && source.Path != "" && !m.Dump) {
		return errors.New("trt_ep_context_file_path does nothing unless a context model is opened, or written with trt_dump_ep_context_model=1: leave it out")
	}
	if keys := o.setAmong("trt_onnx_model_folder_path", "trt_onnx_bytestream"); len(keys) > 0 && model && !o.Build.StripWeights {
		return fmt.Errorf("%s does nothing without trt_weight_stripped_engine_enable=1: set that too, or leave it out", keys[0])
	}
	for _, e := range source.Engines {
		if late := o.tooLateFor(e); len(late) > 0 {
			return errBuiltAlready(late)
		}
	}
	return nil
}

// tooLateFor returns the keys of the build options that cannot act on an engine that came built. Those
// that it is known to have been built with pass, so that one set of options both dumps and loads.
func (o *Options) tooLateFor(e epcontext.Engine) []string {
	acts := atLoad
	if e.Options == nil && o.isStripped(e) {
		acts |= atRefit
	}
	late, table := o.builtWith(), o.table()
	maps.DeleteFunc(late, func(key, value string) bool {
		switch {
		case e.Options[key] == value:
			return true
		case key == calibrationKey:
			return acts&atRefit != 0
		case (key == "trt_fp16_enable" || key == "trt_int8_enable") && e.Options == nil && o.Build.DLA.Enable:
			return true // trt_dla_enable cannot be set without one of them.
		}
		return table[table.index(key)].effect&acts != 0
	})
	return slices.Sorted(maps.Keys(late))
}

func errBuiltAlready(keys []string) error {
	return fmt.Errorf("%s cannot take effect on an engine that is built already: leave that out (of the ORT_* variables too), or open the original ONNX model", strings.Join(keys, ", "))
}

// checkNotSource returns a check that fails for a file that the session of the model at path reads, under any name.
func (o *Options) checkNotSource(path string) func(output string) error {
	return func(output string) error {
		old, err := os.Stat(output)
		if err != nil {
			return nil
		}
		for _, source := range o.sources(path) {
			if info, err := os.Stat(source); err == nil && os.SameFile(old, info) {
				return fmt.Errorf("%s would overwrite %s, which the session reads: choose another place", output, source)
			}
		}
		return nil
	}
}

func (o *Options) contextTarget(modelPath string) (epcontext.Target, error) {
	options := epcontext.Options{FilePath: o.ContextModel.Path, EngineCachePath: o.EngineCache.Dir}
	if o.ContextModel.Embed {
		options.EmbedMode = 1
	}
	return epcontext.NewTarget(modelPath, options)
}

// calibrationPath returns where the calibration table of the model at path is, or "" if none is named.
func (o *Options) calibrationPath(path string) string {
	name, dir := o.Build.CalibrationFile, o.EngineCache.Dir
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	if o.ContextModel.Dump && dir != "" {
		if target, err := o.contextTarget(path); err == nil {
			dir = target.EngineCachePath()
		}
	}
	return filepath.Join(cmp.Or(dir, filepath.Dir(path)), name)
}

// readRanges returns the calibration table of the source, or nil if there is none.
func (o *Options) readRanges(source *compile.Source) (map[string]float32, error) {
	path := o.calibrationPath(source.Path)
	if path == "" {
		return maps.Clone(o.Build.Calibration), nil
	}
	read := calibtable.ReadFile
	if source.FS != nil && o.EngineCache.Dir == "" && !filepath.IsAbs(path) { // beside the model
		read = func(path string) (calibtable.Table, calibtable.Format, error) {
			return calibtable.ReadFS(source.FS, filepath.ToSlash(path))
		}
	}
	table, format, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("trt_int8_calibration_table_name: %w", err)
	}
	if native := format == calibtable.Native; native != o.Build.NativeCalibration {
		return nil, fmt.Errorf("%s is a calibration table in the format %q: set trt_int8_use_native_calibration_table=%t", path, format, native)
	}
	return table, nil
}

// openCipher returns nil without encryption, and for a bare plan, which is never encrypted.
func (o *Options) openCipher(source *compile.Source) (*compile.Cipher, error) {
	c := &o.EngineCache
	switch {
	case !c.Encrypt || source.IsPlan():
		return nil, nil
	case c.Cipher != nil:
		return &compile.Cipher{Encrypt: c.Cipher.Encrypt, Decrypt: c.Cipher.Decrypt}, nil
	}
	return compile.OpenCipherLibrary(c.CipherLibrary)
}
