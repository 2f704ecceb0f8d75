package compile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

func TestMain(m *testing.M) { os.Exit(harness.MainFake(m)) }

func compileFile(t *testing.T, g *harness.Target, path string, o Options) (*Compiler, *program.Program) {
	t.Helper()
	source := harness.Must(FileSource(path))(t)
	require.NoError(t, source.Read("", nil))
	o.Log = &program.Log{}
	c := harness.Close(t, New(source, harness.Must(FindTarget(g.Lib, trt.Options{}, false))(t), o))
	return c, harness.Must(c.Compile(t.Context(), true))(t)
}

func cacheIn(dir string) Options {
	return Options{EngineCache: EngineCache{CacheMode: CacheMode{Dir: dir}}}
}

func keep(program.Plan) error { return nil }

func TestCompileGivesStepsAndBuildsNothing(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		c, p := compileFile(t, g, harness.File(t, "unsupported-det.onnx"), cacheIn(t.TempDir()))
		require.Len(t, p.Steps, 3)
		for i, backend := range []program.Backend{program.TensorRT, program.Fallback, program.TensorRT} {
			assert.Equal(t, backend, p.Steps[i].Backend)
			assert.Zero(t, c.Stats().Steps[i].Builds)
		}
		assert.Equal(t, p.Steps[0].Outputs, p.Steps[1].Inputs)
	})
}

func TestOnlyAPlanThatLoadsIsStored(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		c, _ := compileFile(t, g, harness.File(t, "mlp.onnx"), cacheIn(t.TempDir()))
		_, err := c.Load(t.Context(), 0, func(program.Plan) error { return errors.New("no good") })
		assert.True(t, program.IsBuildError(err))
		for range 2 {
			harness.Must(c.Load(t.Context(), 0, keep))(t)
		}
		stats := c.Stats().Steps[0]
		assert.Equal(t, []int{2, 1, 1}, []int{stats.Builds, stats.FailedBuilds, stats.CacheHits})
	})
}

func TestABuildNoticesChangedWeights(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, 1).External("w", tensor.Of([]float32{-1}, 1), "w.bin").
			Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 1).File(t)
		c, _ := compileFile(t, g, path, cacheIn(t.TempDir()))
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "w.bin"), make([]byte, 4), 0o600))
		_, err := c.Load(t.Context(), 0, keep)
		assert.ErrorContains(t, err, "have changed")
		assert.ErrorContains(t, c.HoldWeights(), "have changed")
	})
}

func TestOnlyTheDefaultCacheFolderIsBounded(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		for dir, bound := range map[string]int64{"": 10 << 30, t.TempDir(): 0} {
			c, _ := compileFile(t, g, harness.File(t, "mlp.onnx"), cacheIn(dir))
			assert.Equal(t, bound, c.caches.engines.MaxSize)
		}
	})
}

func TestACachedEngineWithoutChecksServesOnlySessions(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("ids", tensor.TypeInt64, 2).Init("table", tensor.Of([]float32{10, 20}, 2)).
			Node("Gather", "table ids", "y").Output("y", tensor.TypeFloat32, 2).File(t)
		options := cacheIn(t.TempDir())
		builds := func(run, withChecks bool) int {
			options.Run = run
			c, _ := compileFile(t, g, path, options)
			if !withChecks { // as an earlier version built it
				c.steps[0].name, c.steps[0].checksDigest = "", ""
			}
			harness.Must(c.Load(t.Context(), 0, keep))(t)
			return c.Stats().Steps[0].Builds
		}
		assert.Equal(t, 1, builds(true, false))
		assert.Equal(t, 0, builds(true, true))
		assert.Equal(t, 1, builds(false, true))
		assert.Equal(t, 0, builds(false, true))
		assert.Equal(t, 0, builds(true, true))
	})
}
