package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/profile"
	"github.com/puretrt/puretrt/trt"
)

// resolve returns the options in force: explicit values, then variables, then defaults,
// checked as far as is possible without a library. o may be nil.
//
// In the result Concurrency and Partition.MaxIterations are positive, and so is Partition.MinNodes
// without FallbackGPU, which implies Fallback. Heuristics has become an OptimizationLevel, Cipher implies Encrypt, Device is the Stream's,
// a cache that the user configured has Mode On unless it is Off, and every profile range is
// whole and ordered. Folders stay empty when unset, because other defaults depend on that.
// Resolving the result changes nothing.
func (o *Options) resolve() (Options, error) {
	r := *cmp.Or(o, &Options{})
	r.EngineCache.Encrypt = r.EngineCache.Encrypt || r.EngineCache.Cipher != nil
	explicit := r.explicit()
	from, err := r.readVariables(explicit)
	if err != nil {
		return Options{}, err
	}
	err = r.checkValues()
	if r.FallbackGPU && !r.Fallback && explicit["fallback"] {
		err = errors.New("fallback_gpu=1 contradicts fallback=0: leave one out")
	}
	r.fillDefaults()
	// A child's build can always be stopped, and holds none of the driver's locks that the fallback's runs need.
	if r.BuildInBackground && r.Allocator == nil && !explicit["build_in_child"] {
		r.BuildInChild = build.Ready()
	}
	err = errors.Join(err, r.takeStreamDevice(explicit["device_id"]), r.checkNeeds(), r.checkConflicts(), checkProfiles(r.Profiles), checkAxes(r.Axes))
	switch {
	case err != nil && from != nil:
		return Options{}, fmt.Errorf("%w (the environment sets %s)", err, strings.Join(from, ", "))
	case err != nil:
		return Options{}, err
	}
	r.given = [len(r.given)]uint64{^uint64(0), ^uint64(0)}
	return r, nil
}

// readVariables fills in what the caller has left open, and returns the variables that it used.
func (o *Options) readVariables(explicit map[string]bool) (used []string, err error) {
	table := o.table()
	for _, row := range table {
		// Turning a feature off also silences the variables that tune it.
		if explicit[row.key] || explicit[row.needs] && table.text(row.needs) != "1" {
			continue
		}
		for _, name := range row.variableNames() {
			value := os.Getenv(name)
			if strings.TrimSpace(value) == "" {
				continue
			}
			if err := row.set(value); err != nil {
				return nil, fmt.Errorf("variable %s=%.80q: %w", name, value, err)
			}
			used = append(used, name)
			break
		}
	}
	return used, nil
}

// setAmong returns those of the keys that are not at their defaults.
func (o *Options) setAmong(keys ...string) []string {
	table := o.table()
	return slices.DeleteFunc(keys, func(key string) bool { return table.text(key) == "" })
}

// checkValues holds fields that were set directly to the limits of their keys.
func (o *Options) checkValues() error {
	scratch := new(Options).table()
	for i, row := range o.table() {
		if value := row.get(); value != "" && !row.opaque {
			if err := scratch[i].set(value); err != nil {
				return fmt.Errorf("option %s=%.80q: %w", row.key, value, err)
			}
		}
	}
	return o.Build.Calibration.check()
}

// fillDefaults fills in defaults, and what one option implies for another.
func (o *Options) fillDefaults() {
	o.Fallback = o.Fallback || o.BuildInBackground || o.FallbackGPU
	o.Concurrency = cmp.Or(o.Concurrency, 4)
	if !o.FallbackGPU {
		o.Partition.MinNodes = cmp.Or(o.Partition.MinNodes, 1)
	}
	o.Partition.MaxIterations = cmp.Or(o.Partition.MaxIterations, 1000)
	if c := &o.EngineCache; c.Mode == Auto && (c.Dir != "" || c.Prefix != "" || c.Encrypt) {
		c.Mode = On
	}
	if c := &o.TimingCache; c.Mode == Auto && (c.Dir != "" || c.IgnoreMismatch) {
		c.Mode = On
	}
	b := &o.Build
	if b.AuxStreams != nil && *b.AuxStreams == -1 {
		b.AuxStreams = nil
	}
	if b.Heuristics && b.OptimizationLevel == nil {
		b.OptimizationLevel = new(2)
	}
}

// takeStreamDevice makes the GPU of the user's stream the session's.
func (o *Options) takeStreamDevice(explicit bool) error {
	if o.Stream != nil {
		on := o.Stream.Device()
		if on != o.Device && explicit {
			return fmt.Errorf("user_compute_stream belongs to GPU %d, and device_id is %d: make the stream on the session's GPU", int(on), int(o.Device))
		}
		o.Device = on
	}
	return nil
}

func (o *Options) checkNeeds() error {
	table := o.table()
	for _, row := range table {
		if row.needs != "" && row.get() != "" && table.text(row.needs) != "1" {
			return fmt.Errorf("%s does nothing without %s=1: set that too, or leave it out", row.key, row.needs)
		}
	}
	return nil
}

func (o *Options) checkConflicts() error {
	b, c, m := &o.Build, &o.EngineCache, &o.ContextModel
	for _, rule := range []struct {
		broken  bool
		problem string
	}{
		{o.wantStream && o.Stream == nil, "has_user_compute_stream=1 needs user_compute_stream"},
		{b.Heuristics && *b.OptimizationLevel > 2,
			"trt_build_heuristics_enable means optimization level 2, and trt_builder_optimization_level is higher: leave one out"},
		{b.FP16 && b.BF16 && b.RewritePrecision, "rewrite_precision gives the graph one type: choose trt_fp16_enable or trt_bf16_enable"},
		{b.Calibration != nil && !b.INT8, "Build.Calibration does nothing without trt_int8_enable=1: set that too, or leave it out"},
		{b.Calibration != nil && b.CalibrationFile != "", "Build.Calibration and trt_int8_calibration_table_name are both set: give one table"},
		{b.NativeCalibration && b.CalibrationFile == "", "trt_int8_use_native_calibration_table needs trt_int8_calibration_table_name"},
		{b.DLA.Enable && !b.FP16 && !b.INT8, "trt_dla_enable needs trt_fp16_enable or trt_int8_enable: a DLA has no FP32"},
		{c.Mode == Off && c.Prefix != "" && !m.Dump, "trt_engine_cache_prefix does nothing with trt_engine_cache_enable=0: leave one out"},
		{c.Mode == Off && c.Encrypt, "trt_engine_decryption_enable encrypts the engine cache, which trt_engine_cache_enable=0 turns off: leave one out"},
		{c.Encrypt && c.CipherLibrary == "" && c.Cipher == nil, "trt_engine_decryption_enable needs trt_engine_decryption_lib_path or EngineCache.Cipher"},
		{c.CipherLibrary != "" && c.Cipher != nil, "trt_engine_decryption_lib_path and EngineCache.Cipher are both set: give one"},
		{c.Encrypt && m.Dump && m.Embed, "trt_ep_context_embed_mode=1 would store the plan unencrypted, against trt_engine_decryption_enable: use mode 0"},
		{o.originalSize != 0 && o.originalSize != int64(len(m.Original)), "trt_onnx_bytestream_size is not the length of trt_onnx_bytestream"},
		{o.externalSize != 0 && o.externalSize != int64(len(m.ExternalData)), "trt_external_data_bytestream_size is not the length of trt_external_data_bytestream"},
	} {
		if rule.broken {
			return errors.New(rule.problem)
		}
	}
	return nil
}

// checkProfiles checks what needs no model. Negative numbers pass, as a shape tensor can hold them.
func checkProfiles(profiles []trt.Profile) error {
	for k, profile := range profiles {
		for _, name := range slices.Sorted(maps.Keys(profile)) {
			r := profile[name]
			if i := slices.Index([]int{len(r.Min), len(r.Opt), len(r.Max)}, 0); i >= 0 {
				return fmt.Errorf("trt_profile_%s_shapes lacks %q in profile %d: the min, opt and max shapes must name the same inputs equally often", []string{"min", "opt", "max"}[i], name, k)
			}
			if err := r.Validate(); err != nil {
				return fmt.Errorf("trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes, for %q in profile %d: %w", name, k, err)
			}
		}
	}
	return nil
}

func checkAxes(axes map[string]Axis) error {
	for _, name := range slices.Sorted(maps.Keys(axes)) {
		if err := profile.Axis(axes[name]).Validate(); err != nil {
			return fmt.Errorf("profile_axes, for %q: %w", name, err)
		}
	}
	return nil
}
