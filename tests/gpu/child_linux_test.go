package gpu_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/tests/harness/plugin"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// childWatch is a session's logger, which learns of its children from the log.
type childWatch struct {
	mu    sync.Mutex
	pids  []int
	lines []string
}

func (w *childWatch) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}
func (w *childWatch) WithAttrs([]slog.Attr) slog.Handler { return w }
func (w *childWatch) WithGroup(string) slog.Handler      { return w }

func (w *childWatch) Handle(_ context.Context, r slog.Record) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, r.Message)
	for a := range r.Attrs {
		if a.Key == "pid" {
			w.pids = append(w.pids, int(a.Value.Int64()))
		}
	}
	return nil
}

func (w *childWatch) children() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.pids)
}

func (w *childWatch) log() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.lines, "\n")
}

func (w *childWatch) signal(t *testing.T, s syscall.Signal) {
	pids := w.children()
	assert.NoError(t, syscall.Kill(pids[len(pids)-1], s))
}

func (w *childWatch) running() (n int) {
	for _, pid := range w.children() {
		if syscall.Kill(pid, 0) == nil {
			n++
		}
	}
	return n
}

// childEach gives body options that build in a child, with an empty cache. No child may be left afterwards.
func childEach(t *testing.T, body func(t *testing.T, g *harness.Target, o *session.Options, w *childWatch)) {
	if testing.Short() {
		t.Skip("SKIPPED: starts child processes, which are slow, and which an emulated test cannot")
	}
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		o, w := sessionCold(t, g), new(childWatch)
		o.BuildInChild, o.Logger = true, slog.New(w)
		t.Cleanup(func() {
			assert.Zero(t, w.running())
			assert.NotContains(t, w.log(), fake.ViolationPrefix)
			if !harness.Real() {
				assert.Zero(t, fake.Calls("createInferBuilder_INTERNAL")+fake.Calls("createNvOnnxParser_INTERNAL"), "calls in the parent")
			}
		})
		body(t, g, o, w)
	})
}

// childInterrupt calls act once, as the next build begins. On the fake that build would take a minute.
// The function that it returns undoes that, and checks that each phase has ended.
func childInterrupt(t *testing.T, o *session.Options, act func()) (undo func()) {
	t.Setenv(fake.EnvBuildDelay, "60000")
	act, open := sync.OnceFunc(act), map[string]bool{}
	o.Progress = func(e builder.ProgressEvent) {
		open[e.Phase] = true
		if e.Done {
			delete(open, e.Phase)
		}
		t.Setenv(fake.EnvBuildDelay, "0") // for the next child
		act()
	}
	return func() {
		o.Progress = nil
		assert.Empty(t, open, "phases that never ended")
	}
}

func TestChildBuildsAndWidens(t *testing.T) {
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		path, events := sessionScale(2).File(t), 0
		o.Progress, o.Build.DetailedLog = func(builder.ProgressEvent) { events++ }, true
		o.EngineCache.Cipher = optionsXOR{}
		s := harness.Open(session.Open(t.Context(), path, o))(t)
		for seed, rows := range []int64{4, 5, 1} {
			sessionCheckScale(t, s, rows, seed, 2)
		}
		r := s.Report()
		assert.Equal(t, 3, r.Builds)
		assert.NotContains(t, r.Partitions[0].Settings.Flags, "TF32")
		assert.Equal(t, o.Build.OptimizationLevel, r.Partitions[0].Settings.OptimizationLevel)
		assert.Len(t, w.children(), 1)
		assert.Positive(t, events)
		assert.Contains(t, w.log(), "built a plan", "which only the child logs")

		// One that dies while it is idle is replaced.
		w.signal(t, syscall.SIGKILL)
		require.Eventually(t, func() bool { return w.running() == 0 }, time.Minute, 10*time.Millisecond)
		time.Sleep(100 * time.Millisecond)
		sessionCheckScale(t, s, 9, 0, 2)
		require.NoError(t, s.Close())
		assert.Zero(t, w.running())

		sessionCheckScale(t, harness.Open(session.Open(t.Context(), path, o))(t), 7, 0, 2)
		assert.Len(t, w.children(), 2, "a warm session starts none")
	})
}

func TestChildServesEveryPartition(t *testing.T) {
	orttest.Require(t)
	childEach(t, func(t *testing.T, g *harness.Target, o *session.Options, w *childWatch) {
		path := partitionModel(1, 3).File(t)
		o.Fallback = true
		for range 2 {
			s := harness.Open(session.Open(t.Context(), path, o))(t)
			assert.Equal(t, "GCG", partitionLayout(s.Report().Partitions))
			partitionCompare(t, s, path, partitionInput(1, 1), 1e-3)
			assert.Len(t, w.children(), 1)
			assert.Zero(t, w.running(), "no run can call for a build")
		}
		timings := harness.Must(filepath.Glob(filepath.Join(o.EngineCache.Dir, "*.timing")))(t)
		assert.Equal(t, g.Lib.Has(abi.FeatureTimingCache), len(timings) == 1, "%q", timings)
	})
}

func TestChildKeepsErrorsTyped(t *testing.T) {
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, _ *childWatch) {
		_, _, err := session.Build(t.Context(), sessionScale(2).File(t), o)
		assert.ErrorIs(t, err, builder.ErrNoProfile)
		assert.ErrorAs(t, err, new(*trt.Error))
		assert.NotErrorIs(t, err, session.ErrCrashed)
	})
}

func TestChildCrash(t *testing.T) {
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		path := optionsExternalModel(2).File(t)
		for signal, want := range map[syscall.Signal]string{syscall.SIGSEGV: "SIGSEGV.*PURETRT_LINE", syscall.SIGKILL: "SIGKILL.*memory"} {
			undo := childInterrupt(t, o, func() { w.signal(t, signal) })
			_, err := session.Open(t.Context(), path, o)
			require.ErrorIs(t, err, session.ErrCrashed)
			assert.ErrorContains(t, err, "building "+path)
			assert.Regexp(t, want+".*--fallback", err.Error())
			undo()
		}
		assert.InDelta(t, 6, optionsRun(t, harness.Open(session.Open(t.Context(), path, o))(t), 1, 3), 1e-4)
	})
}

func TestChildCrashFallsBack(t *testing.T) {
	orttest.Require(t)
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		path := partitionModel(1, 3).File(t)
		o.Fallback = true
		defer childInterrupt(t, o, func() { w.signal(t, syscall.SIGABRT) })()
		s := harness.Open(session.Open(t.Context(), path, o))(t)
		parts := s.Report().Partitions
		assert.Equal(t, "CCG", partitionLayout(parts), "a second child builds the last partition")
		assert.Contains(t, parts[0].Nodes[0].Reason, "SIGABRT")
		partitionCompare(t, s, path, partitionInput(1, 1), 1e-3)
	})
}

func TestChildCrashTriesNarrowerShapes(t *testing.T) {
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		path := sessionScale(2).File(t)
		first := harness.Open(session.Open(t.Context(), path, o))(t)
		sessionCheckScale(t, first, 4, 0, 2)
		require.NoError(t, first.Close())

		defer childInterrupt(t, o, func() { w.signal(t, syscall.SIGSEGV) })()
		s := harness.Open(session.Open(t.Context(), path, o))(t)
		sessionCheckScale(t, s, 5, 0, 2)
		assert.Equal(t, 1, s.Report().Partitions[0].FailedBuilds)
		assert.Len(t, w.children(), 3)
	})
}

func TestChildEndsWithTheContext(t *testing.T) {
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var cancelled time.Time
		defer childInterrupt(t, o, func() {
			w.signal(t, syscall.SIGSTOP) // as deaf as line 8
			cancelled = time.Now()
			cancel()
		})()
		o.Fallback = true
		_, err := session.Open(ctx, optionsModel(2, 1).File(t), o)
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, session.ErrCrashed)
		assert.Less(t, time.Since(cancelled), 5*time.Second)
		assert.Zero(t, w.running())
	})
}

func TestChildCalibrates(t *testing.T) {
	childEach(t, func(t *testing.T, g *harness.Target, o *session.Options, w *childWatch) {
		g.Need(t, abi.FeatureCalibrator)
		path, c := optionsModel(2, "N").File(t), &session.CalibrationOptions{Method: session.CalibrateMinMax, Session: *o}
		table := harness.Must(session.Calibrate(t.Context(), path, optionsSamples(4, 4, 4), c))(t)
		assert.InEpsilon(t, 4, table["x"], 0.02)
		assert.InEpsilon(t, 8, table["y"], 0.02)
		assert.Len(t, w.children(), 1)

		_, err := session.Calibrate(t.Context(), path, func(yield func(tensor.Map, error) bool) {
			_ = yield(optionsInput(4, 1), nil) && yield(nil, os.ErrDeadlineExceeded)
		}, c)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestChildPluginsAndAllocator(t *testing.T) {
	childEach(t, func(t *testing.T, g *harness.Target, o *session.Options, w *childWatch) {
		if v := g.Lib.Version(); harness.Real() && v.Line == abi.LineRTX && v.Major == 1 && v.Minor < 7 {
			t.Skip("SKIPPED: the test plugin is not known to work on TensorRT for RTX before 1.7")
		}
		variant := plugin.Variant{Suffix: fmt.Sprint("ForChild", time.Now().UnixNano())}
		path, library := harness.Save(t, "plugin.onnx", variant.Model(1<<20)), variant.Build(t, g.Lib)
		require.NoError(t, g.Lib.LoadPlugins(library))
		_, err := session.Open(t.Context(), path, o)
		assert.ErrorContains(t, err, "build_in_child: the plugin "+variant.Name())
		assert.NotErrorIs(t, err, session.ErrCrashed)

		o.Plugins, o.Allocator = []string{library}, harness.Open(trt.NewAllocator(nil))(t)
		s := harness.Open(session.Open(t.Context(), path, o))(t)
		assert.Equal(t, 1, s.Report().Builds)
		assert.Contains(t, w.log(), "Options.Allocator serves the engines only")
		x := []float32{1, 2, 3, 4, 5, 6, 7, 8}
		out := harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of(x, 2, 4)}))(t)
		if harness.Real() { // the fake does not call the plugin
			assert.Equal(t, plugin.Want(x), harness.Must(tensor.Data[float32](out["y"]))(t))
		}
	})
}

func TestCloseKillsABackgroundBuild(t *testing.T) {
	orttest.Require(t)
	childEach(t, func(t *testing.T, _ *harness.Target, o *session.Options, w *childWatch) {
		t.Setenv(fake.EnvBuildDelay, "60000")
		o.BuildInChild, o.BuildInBackground = false, true // BuildMain is enough for a child.
		s := sessionOf(t, sessionScale(2).Bytes(), o)
		assert.Equal(t, session.BackendFallback, doubledBy(t, s, 2, 0))
		require.Eventually(t, func() bool { return w.running() == 1 }, time.Minute, time.Millisecond)
		require.NoError(t, s.Close())
		assert.Zero(t, s.Report().Builds)
	})
}
