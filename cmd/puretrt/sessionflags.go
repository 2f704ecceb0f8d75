package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/trt/builder"
)

// keyFlags are the keys of --set that have a flag of their own. One whose usage has no word in back quotes is a switch.
var keyFlags = []struct{ flag, key, usage string }{
	{"fallback", "fallback", "run on ONNX Runtime, on the CPU, whatever TensorRT cannot"},
	{"fallback-gpu", "fallback_gpu", "run that on the GPU, with ONNX Runtime's CUDA provider"},
	{"device", "device_id", "the GPU's `number`"},
	{"fp16", "trt_fp16_enable", "compute in half precision"},
	{"bf16", "trt_bf16_enable", "compute in bfloat16"},
	{"int8", "trt_int8_enable", "compute in 8-bit integers; needs --calibration or a Q/DQ model"},
	{"tf32", "tf32", "round FP32 products to TF32, as is the default; --tf32=false does not"},
	{"min-shapes", "trt_profile_min_shapes", "the smallest input `shapes`"},
	{"opt-shapes", "trt_profile_opt_shapes", "the input `shapes` to tune for"},
	{"max-shapes", "trt_profile_max_shapes", "the largest input `shapes`"},
	{"axes", "profile_axes", "the `ranges` of dynamic axes by name, as in batch:1..32,past:0..2048"},
	{"level", "trt_builder_optimization_level", "the optimization `level`, from 0 (builds fastest) to 5 (default 3)"},
	{"workspace", "trt_max_workspace_size", "the most scratch memory for a layer, as a `size` such as 1GiB"},
	{"version-compatible", "version_compatible", "build a plan that later releases of TensorRT run"},
	{"allow-host-code", "allow_host_code", "load plans that carry CPU code, as version-compatible ones do"},
	{"never-build", "never_build", "fail if the engine is not in the cache"},
}

var profileKeys = []string{"trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes"}

// sessionFlags are the flags that make a session's options. They apply in order, so the last one wins.
// opts is complete when the command starts to run.
type sessionFlags struct {
	opts        session.Options
	given       map[string]bool
	verbose     int
	calibration string
	// needsNoEngines says that the command only wants an answer. Any other builds first, whatever build_in_background says.
	needsNoEngines bool
}

func (f *sessionFlags) register(cmd *cobra.Command) {
	f.given, f.opts.BuildInChild = map[string]bool{}, true
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.complete() }
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("set", "set an option as `KEY=VALUE` (repeatable); see 'puretrt help keys'", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("want KEY=VALUE, as in trt_fp16_enable=1")
		}
		return f.set(strings.TrimSpace(key), value)
	})
	flags.Func("shapes", "input `shapes`, as in ids:1x128,mask:1x128, for each of the three bounds that is not given", f.setShapes)
	for _, k := range keyFlags {
		set := func(value string) error { return f.set(k.key, value) }
		if strings.Contains(k.usage, "`") {
			flags.Func(k.flag, k.usage, set)
		} else {
			flags.BoolFunc(k.flag, k.usage, set)
		}
	}
	flags.StringVar(&f.calibration, "calibration", "", "the INT8 calibration table's `file`, in any format")
	flags.CountVarP(&f.verbose, "verbose", "v", "log what the session does; -vv and -vvv add TensorRT's own log")
}

func (f *sessionFlags) set(key, value string) error {
	f.given[key] = true
	return f.opts.Set(key, value)
}

// setShapes serves --shapes: it sets each bound of the profile that has no flag of its own.
func (f *sessionFlags) setShapes(value string) error {
	// Parse the value first, so that a mistake is reported even if all three bounds are given.
	if err := new(session.Options).Set(profileKeys[0], value); err != nil {
		return errors.Unwrap(err)
	}
	for _, key := range profileKeys {
		if !f.given[key] {
			if err := f.opts.Set(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// complete reads the calibration table, and sends the session's progress and log to the display.
func (f *sessionFlags) complete() (err error) {
	opts := &f.opts
	if opts.BuildInBackground && !f.needsNoEngines {
		opts.Fallback, opts.BuildInBackground = true, false
	}
	if f.calibration != "" {
		opts.Build.Calibration, _, err = session.ReadCalibrationTable(f.calibration)
		if err != nil {
			return fmt.Errorf("--calibration: %w", err)
		}
	}
	level := slog.LevelWarn - slog.Level(4*f.verbose)
	if f.detailedLog() {
		level = min(level, slog.LevelInfo)
	}
	// The text handler quotes control characters.
	opts.Logger = slog.New(slog.NewTextHandler(display, &slog.HandlerOptions{Level: level, ReplaceAttr: dropTime}))
	opts.Progress = func(e builder.ProgressEvent) {
		if e.Done {
			display.finish(e.Phase)
		} else {
			display.update(e.Phase, e.Parent, int64(e.Step), int64(e.Steps), false)
		}
	}
	return nil
}

// detailedLog reports whether the session will log its builds in detail, which the log's level must let through.
func (f *sessionFlags) detailedLog() bool {
	const key = "trt_detailed_build_log"
	opts := f.opts
	if !f.given[key] {
		// The session reports a malformed value.
		_ = opts.Set(key, os.Getenv("ORT_TENSORRT_DETAILED_BUILD_LOG_ENABLE"))
	}
	return opts.Build.DetailedLog
}

func dropTime(groups []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey && len(groups) == 0 {
		return slog.Attr{}
	}
	return a
}

// newKeysHelp is the topic of `puretrt help keys`.
func newKeysHelp() *cobra.Command {
	var p page
	p.row("Keys of --set KEY=VALUE. A switch takes 1 or 0.")
	p.row()
	for _, key := range session.Keys() {
		p.row("  "+key.Name, key.Help)
	}
	return &cobra.Command{Use: "keys", Short: "The keys of --set", Long: p.String()}
}
