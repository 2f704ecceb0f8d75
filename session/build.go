package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/puretrt/puretrt/internal/compile"
	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/program"
)

// BuildMain makes [Options.BuildInChild] possible. Call it first in main or TestMain, after only
// plugin.Register, and not in an init function. The child is this same program, started again with no arguments:
// there BuildMain does the parent's builds and never returns. Anywhere else it returns at once.
func BuildMain() { build.Main() }

// ErrCrashed matches the error for a child process that crashed, or was killed, during a build. See [Options.BuildInChild].
var ErrCrashed = build.ErrCrashed

// Plan is a serialized engine in Go memory, which [OpenBytes] and trt.Runtime.Load take.
type Plan []byte

// WriteTo implements [io.WriterTo].
func (p Plan) WriteTo(w io.Writer) (int64, error) { return bytes.NewReader(p).WriteTo(w) }

// Save writes the plan to a file, which appears whole or not at all.
func (p Plan) Save(path string) error { return files.Write(path, p) }

// Build makes one plan of a whole ONNX model, or takes it from the engine cache,
// where it also leaves it. opts may be nil. On TensorRT for RTX it needs no GPU.
//
// The plan carries the checks of indices and integers, for the session that opens it. Package trt runs it without them.
//
// A model with dynamic inputs needs [Options.Profiles]: without them the error
// lists those inputs, and matches builder.ErrNoProfile.
func Build(ctx context.Context, path string, opts *Options) (Plan, Report, error) {
	return buildSource(ctx, opts, func() (*compile.Source, error) { return compile.FileSource(path) })
}

// BuildFS is [Build] for a file of fsys, as [OpenFS] reads it.
func BuildFS(ctx context.Context, fsys fs.FS, name string, opts *Options) (Plan, Report, error) {
	return buildSource(ctx, opts, func() (*compile.Source, error) { return compile.FSSource(fsys, name) })
}

func buildSource(ctx context.Context, opts *Options, find func() (*compile.Source, error)) (Plan, Report, error) {
	o, source, err := readModel(ctx, opts, find)
	if err != nil {
		return nil, Report{}, err
	}
	if source.Kind == compile.KindContext {
		return nil, Report{}, source.WithPath(errors.New("this is a context model, whose engines are built already: give the original ONNX model"))
	}
	c, err := compileSource(ctx, o, source, false, false)
	if e, ok := errors.AsType[*partition.UnsupportedError](err); ok && !e.NeedsPlugin {
		err = fmt.Errorf("a plan is one engine and has no fallback, so this model can only be run from its ONNX file: %w", err)
	}
	if err != nil {
		return nil, Report{}, source.WithPath(err)
	}
	plan, err := c.buildPlan(ctx, o.checkNotSource(source.Path))
	if err := errors.Join(source.WithPath(err), c.close()); err != nil {
		return nil, Report{}, err
	}
	return plan, c.report(nil), nil
}

func (c *compiled) buildPlan(ctx context.Context, checkDump func(path string) error) (plan Plan, err error) {
	if p := c.program; len(p.Steps) != 1 || !p.Steps[0].Outputs.SameNames(p.Outputs) {
		return nil, errors.New("an output of the model is also its input, which a plan cannot have: put an Identity node between them")
	}
	if err := c.compiler.DumpPartitions(checkDump); err != nil {
		return nil, err
	}
	if _, flags := c.program.Outputs.CutFlags(); flags != nil {
		c.log.Note("the plan has further outputs, which a session hides, and which are above 0 if a run fails a check: %s", flags.Names())
	}
	_, err = c.compiler.Load(ctx, 0, func(p program.Plan) error {
		plan = p.Data
		if p.Cached {
			plan = bytes.Clone(plan)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return plan, c.compiler.DumpContext([]bool{false})
}

// Partitions says how [Open] would divide an ONNX model between TensorRT and the
// fallback, whether or not that is on. opts may be nil. It builds nothing, and on
// TensorRT for RTX needs no GPU. A part that the parser takes can still fail to build.
func Partitions(ctx context.Context, path string, opts *Options) ([]Partition, error) {
	o, source, err := readModel(ctx, opts, func() (*compile.Source, error) { return compile.FileSource(path) })
	if err != nil {
		return nil, err
	}
	c, err := compileSource(ctx, o, source, false, true)
	if err != nil {
		return nil, source.WithPath(err)
	}
	return c.partitions, c.close()
}

// readModel resolves the options, and reads a file that must not be a plan.
func readModel(ctx context.Context, opts *Options, find func() (*compile.Source, error)) (*Options, *compile.Source, error) {
	o, source, err := begin(ctx, opts, find)
	if err != nil {
		return nil, nil, err
	}
	if source.IsPlan() {
		return nil, nil, source.WithPath(files.ErrWantONNX)
	}
	return o, source, source.WithPath(o.read(source))
}

// Sources lists the files that [Open] may read for the model or plan at path, caches apart: the file itself,
// external weights, a context model's engines and original model, the calibration table, and the plugin and cipher
// libraries. A program that writes files can use it to keep off them. opts may be nil. A listed file need not exist.
func Sources(path string, opts *Options) ([]string, error) {
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	return o.sources(path), nil
}

func (o *Options) sources(path string) []string {
	model := compile.SourceFiles(path, o.ContextModel.Path, o.ContextModel.OriginalDir, o.Build.StripWeights)
	paths := slices.Concat(model, o.Plugins, []string{o.EngineCache.CipherLibrary, o.calibrationPath(path)})
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}
