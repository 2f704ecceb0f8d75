package trtexec

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/cmd/puretrt/internal/outputs"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/trt"
)

// Env is what [Run] needs from the program that calls it.
type Env struct {
	// Stdout gets information and results, and Stderr warnings and errors, in whole lines.
	Stdout, Stderr io.Writer
	// Library is the TensorRT to use. If nil, [trt.Open] picks one.
	Library *trt.Library
	// BuildInChild parses and builds in a child process, which needs session.BuildMain.
	BuildInChild bool
	// Uninterrupted, if not nil, runs each write of a file, so that an interrupt can wait for it.
	Uninterrupted func(write func() error) error
}

// job is one run of the command. Its Closers hold the runtime and the engine.
type job struct {
	*Options
	measure.Closers
	env     Env
	lib     *trt.Library
	console *console
	guard   outputs.Guard
	// model is --onnx as the parser gets it, and stronglyTyped says that its types are to be obeyed on any line.
	model         *onnx.Model
	stronglyTyped bool
}

func newJob(o *Options, env Env) *job {
	return &job{Options: o, env: env, lib: env.Library, console: &console{out: env.Stdout, err: env.Stderr, verbose: o.has("verbose")}}
}

func (j *job) openLibrary() (err error) {
	if j.lib == nil && !j.has("getPlanVersionOnly") {
		j.lib, err = trt.Open(&trt.Options{Build: !j.has("loadEngine"), PlanFile: j.given["loadEngine"], Device: cuda.Device(j.device)})
	}
	return err
}

// Run does what the options say, between trtexec's first and last lines.
func Run(ctx context.Context, o *Options, env Env) error {
	j := newJob(o, env)
	err := j.openLibrary()
	j.banner("RUNNING")
	if err == nil {
		err = errors.Join(j.run(ctx), j.Close())
	}
	if err != nil {
		j.banner("FAILED")
		return err
	}
	j.banner("PASSED")
	return j.console.failed
}

// banner prints the "&&&&" line with which trtexec starts and ends.
func (j *job) banner(state string) {
	version := ""
	if j.lib != nil {
		v, format := j.lib.Version(), " [TensorRT v%d%02d%02d]"
		if v.Line == abi.Line8 {
			format = " [TensorRT v%d%d%02d]"
		}
		version = fmt.Sprintf(format, v.Major, v.Minor, v.Patch)
	}
	line := strings.ReplaceAll(strings.Join(j.args, " "), "\n", `\n`)
	j.console.print(j.console.out, "", fmt.Sprintf("&&&& %s TensorRT.trtexec%s # puretrt trtexec %s", state, version, line))
}

func (j *job) run(ctx context.Context) error {
	for _, warning := range j.warnings {
		j.console.warn("%s", warning)
	}
	if j.has("getPlanVersionOnly") {
		info, err := trt.ReadPlanInfo(j.given["loadEngine"])
		if err == nil {
			j.console.info("Plan was created with TensorRT version %s (line %s)", info.Version, info.Version.Line)
		}
		return err
	}
	j.dropWhatTheLineLacks()
	for _, note := range j.notes {
		j.console.note(note)
	}
	if err := j.checkFiles(); err != nil {
		return err
	}
	j.console.info("TensorRT version: %s", j.lib.Version())
	j.console.info("Library: %s", j.lib)
	for _, s := range measure.Hardware(cuda.Device(j.device)) {
		j.console.info("%s: %s", s.Name, s.Value)
	}
	if len(j.plugins) > 0 {
		if err := j.lib.LoadPlugins(j.plugins...); err != nil {
			return err
		}
	}
	if j.readsModel() {
		if err := j.prepareModel(); err != nil {
			return err
		}
	}
	var plan []byte
	if !j.has("loadEngine") {
		var err error
		plan, err = j.build(ctx)
		if err != nil {
			return err
		}
		// Nothing more needs the engine, and TensorRT for RTX may have built it without a GPU.
		if j.has("skipInference") && !j.has("dumpLayerInfo") && !j.has("exportLayerInfo") {
			return nil
		}
	}
	engine, err := j.load(plan)
	if err != nil {
		return err
	}
	if j.has("skipInference") {
		return j.layerInfo(engine.Inspect)
	}
	return j.infer(ctx, engine)
}

// checkFiles finds a wrong path before a long build would, and keeps the outputs off the files that are read.
func (j *job) checkFiles() error {
	for _, path := range j.files {
		if _, err := os.Stat(path); err != nil && !j.has("skipInference") {
			return fmt.Errorf("--loadInputs: %w (if the path holds a colon, put the name in single quotes)", err)
		}
		j.guard.Reads(path)
	}
	j.guard.Reads(compile.SourceFiles(j.given["onnx"], "", "", false)...)
	j.guard.Reads(j.given["loadEngine"], j.given["calib"], j.given["leanDLLPath"])
	j.guard.Reads(slices.Concat(j.plugins, j.config.EmbedPlugins)...)
	for _, flag := range []string{"timingCacheFile", "saveEngine", "exportTimes", "exportProfile", "exportOutput", "exportLayerInfo"} {
		if !j.has(flag) {
			continue
		}
		if err := j.guard.Writes("--"+flag, j.given[flag]); err != nil {
			return err
		}
	}
	return nil
}

// save writes a file. Like NVIDIA's trtexec, it writes through a symbolic link and keeps the link.
func (j *job) save(path string, data []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil && !files.IsStream(path) {
		path = target
	}
	write := func() error { return files.Write(path, bytes.NewReader(data)) }
	if j.env.Uninterrupted != nil {
		return j.env.Uninterrupted(write)
	}
	return write()
}

// export writes the file that a flag names, if it is given.
func (j *job) export(flag string, contents func() ([]byte, error)) error {
	if !j.has(flag) {
		return nil
	}
	data, err := contents()
	if err == nil {
		err = j.save(j.given[flag], data)
	}
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	return nil
}

// load makes an engine of the plan or, if that is nil, of --loadEngine.
func (j *job) load(plan []byte) (engine *trt.Engine, err error) {
	options := &trt.RuntimeOptions{
		Device: cuda.Device(j.device), Logger: slog.New(j.console), LeanRuntime: j.given["leanDLLPath"],
		AllowHostCode: j.has("versionCompatible") || plan != nil && len(j.config.EmbedPlugins) > 0,
	}
	if j.has("useDLACore") {
		options.DLACore = &j.dla.Core
	}
	runtime, err := j.lib.NewRuntime(options)
	if err != nil {
		if plan != nil && errors.Is(err, cuda.ErrNoGPU) {
			err = fmt.Errorf("the plan is built, but cannot be loaded (--skipInference stops before that, unless layer information is asked for): %w", err)
		}
		return nil, err
	}
	j.Closers = append(j.Closers, runtime)
	start := time.Now()
	if plan != nil {
		engine, err = runtime.Load(plan)
	} else {
		engine, err = runtime.LoadFile(j.given["loadEngine"])
	}
	if refused, ok := errors.AsType[*trt.PlanError](err); ok && refused.Problem == trt.PlanHostCode {
		return nil, fmt.Errorf("the plan carries code for the CPU: if you trust it, add --versionCompatible (%w)", err)
	} else if err != nil {
		return nil, err
	}
	j.Closers = append(j.Closers, engine)
	j.console.info("Engine deserialized in %.6g sec.", time.Since(start).Seconds())
	if j.has("onnx") && !j.readsModel() {
		j.console.warn("--onnx is not read, because --loadEngine gives the plan.")
	}
	return engine, nil
}

// layerInfo serves --dumpLayerInfo and --exportLayerInfo.
func (j *job) layerInfo(inspect func(trt.InspectFormat) (trt.Inspection, error)) error {
	if j.has("dumpLayerInfo") {
		found, err := inspect(trt.InspectText)
		if err != nil {
			return err
		}
		j.console.info("Layer Information:\n%s", found.Engine)
	}
	return j.export("exportLayerInfo", func() ([]byte, error) {
		found, err := inspect(trt.InspectJSON)
		return []byte(found.Engine), err
	})
}
