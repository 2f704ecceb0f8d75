package gpu_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func runtimePlan(t *testing.T, g *harness.Target) []byte {
	t.Helper()
	return g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil)
}

// runtimeCheckRun runs the bindings of mlp.onnx.
func runtimeCheckRun(t *testing.T, b *trt.Bindings) {
	t.Helper()
	require.NoError(t, b.Write("x", harness.Tensor(t, "mlp-x.npy")))
	err := b.Run(t.Context())
	require.NoError(t, err, "%+v", err)
	assert.InDeltaSlice(t, harness.Floats(t, harness.Tensor(t, "mlp-y.npy")), harness.Floats(t, harness.Must(b.Read("y"))(t)), 1e-3)
}

// runtimeLoaders are the ways to load a plan.
func runtimeLoaders(t *testing.T, r *trt.Runtime) map[string]func([]byte) (*trt.Engine, error) {
	return map[string]func([]byte) (*trt.Engine, error){
		"bytes":   r.Load,
		"file":    func(plan []byte) (*trt.Engine, error) { return r.LoadFile(harness.Save(t, "模型 é.plan", plan)) },
		"seeking": func(plan []byte) (*trt.Engine, error) { return r.LoadReader(bytes.NewReader(plan)) },
		"stream":  func(plan []byte) (*trt.Engine, error) { return r.LoadReader(iotest.HalfReader(bytes.NewReader(plan))) },
	}
}

func runtimePlanError(t *testing.T, err error, problem trt.PlanProblem) trt.PlanError {
	t.Helper()
	t.Logf("%+v", err)
	var e *trt.PlanError
	require.ErrorAs(t, err, &e)
	assert.Equal(t, problem, e.Problem)
	return *e
}

func runtimeQuiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func TestRuntimeLoadsFromEverySourceWithMetadata(t *testing.T) {
	metadata := harness.Must(json.Marshal(map[string]any{"names": slices.Repeat([]string{"a class"}, 20_000)}))(t)
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := runtimePlan(t, g)
		prefixed := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(metadata))), metadata, plan)
		r := g.Runtime(t, nil)
		for name, load := range runtimeLoaders(t, r) {
			t.Log(name)
			e := harness.Open(load(prefixed))(t)
			assert.True(t, bytes.Equal(metadata, e.Metadata()))
			runtimeCheckRun(t, g.Bindings(t, e, nil))
		}
		assert.Nil(t, harness.Open(r.LoadFile(harness.Save(t, "plain.plan", plan)))(t).Metadata())

		info := harness.Must(trt.ReadPlanInfo(harness.Save(t, "yolo.engine", prefixed)))(t)
		assert.EqualValues(t, len(plan), info.Size)
		assert.True(t, bytes.Equal(metadata, info.Metadata))
		assert.Equal(t, g.Maker().Version(), info.Version)
	})
}

func TestRuntimeRefusesDamagedPlans(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := runtimePlan(t, g)
		r := g.Runtime(t, &trt.RuntimeOptions{Logger: runtimeQuiet()})
		for name, load := range runtimeLoaders(t, r) {
			for _, damaged := range [][]byte{nil, plan[:27], plan[:len(plan)/2], plan[:len(plan)-1], append(slices.Clip(plan), 0)} {
				_, err := load(damaged)
				assert.ErrorIs(t, err, trt.ErrCorrupt, "%s, %d bytes", name, len(damaged))
			}
			_, err := load(harness.Bytes(t, "mlp.onnx"))
			assert.ErrorContains(t, err, "this is an ONNX model", name)
		}
		path := harness.Save(t, "cut.plan", plan[:1000])
		_, err := r.LoadFile(path)
		assert.ErrorContains(t, err, path)
		assert.ErrorContains(t, err, "1000 bytes")
		_, err = r.LoadFile(path + ".absent")
		assert.ErrorIs(t, err, os.ErrNotExist)
		_, err = r.LoadReader(io.MultiReader(bytes.NewReader(plan[:2000]), iotest.ErrReader(io.ErrClosedPipe)))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

func TestRuntimeExplainsAPlanFromAnotherRelease(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		var mu sync.Mutex
		var recorded []string
		r := g.Runtime(t, &trt.RuntimeOptions{Logger: runtimeQuiet(), OnError: func(code, text string) {
			mu.Lock()
			defer mu.Unlock()
			recorded = append(recorded, code+": "+text)
		}})
		plan := runtimePlan(t, g)
		plan[25]++
		engine, err := r.Load(plan)
		assert.NoError(t, engine.Close())
		if err == nil && harness.Real() {
			t.Skip("this release does not read the version in a plan's header")
		}
		e := runtimePlanError(t, err, trt.PlanOtherRelease)
		built := g.Lib.Version()
		built.Minor++
		assert.Equal(t, built, e.Built)
		for _, want := range []string{built.String(), g.Lib.Version().String(), g.Lib.File().Path, "rebuild"} {
			assert.ErrorContains(t, err, want)
		}
		t.Log(recorded)
		assert.NotEmpty(t, recorded)

		plan[0] ^= 'f' ^ 'v'
		_, err = r.Load(plan)
		runtimePlanError(t, err, trt.PlanOtherRelease)
		assert.ErrorContains(t, err, "do not run each other's plans")
	})
}

// runtimeIsolated keeps a crash of a real library to one test. The plans are built first, and
// shared with the child, whose own first builder would take long.
func runtimeIsolated(t *testing.T, cfg *builder.Config, body func(t *testing.T)) {
	if !harness.Real() {
		body(t)
		return
	}
	if !harness.InChild() {
		harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
			g.Need(t, abi.FeatureVersionCompatible)
			assert.NotEmpty(t, runtimePlan(t, g))
			assert.NotEmpty(t, g.Plan(t, harness.Bytes(t, "mlp.onnx"), cfg))
		})
	}
	harness.Isolated(t, func() { body(t) })
}

func TestRuntimeExplainsLine8PlansOnOtherLines(t *testing.T) {
	runtimeIsolated(t, &builder.Config{VersionCompatible: true}, runtimeLine8PlansOnOtherLines)
}

func runtimeLine8PlansOnOtherLines(t *testing.T) {
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureVersionCompatible)
		if !g.Builds() {
			return
		}
		ordinary := runtimePlan(t, g)
		compatible := g.Plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{VersionCompatible: true})
		for _, lib := range harness.Libraries() {
			line := lib.Version().Line
			if line == abi.LineRTX {
				continue
			}
			t.Run(fmt.Sprint(lib.Version(), "-", lib.File().Flavor), func(t *testing.T) {
				r := harness.Open(lib.NewRuntime(&trt.RuntimeOptions{Logger: runtimeQuiet()}))(t)
				engine, err := r.Load(compatible)
				assert.NoError(t, engine.Close())
				if line == abi.Line11 {
					runtimePlanError(t, err, trt.PlanOtherRelease)
					assert.ErrorContains(t, err, "the next major line")
					return
				}
				runtimePlanError(t, err, trt.PlanHostCode)
				assert.ErrorContains(t, err, "allow_host_code")

				if line == abi.Line8 && lib.File().Flavor == loader.Full {
					return
				}
				engine, err = r.Load(ordinary)
				if err == nil && line == abi.Line8 {
					t.Log("the lean runtime has all that this ordinary plan needs")
					assert.NoError(t, engine.Close())
					return
				}
				t.Logf("%+v", err)
				assert.ErrorContains(t, err, "built with version_compatible")
			})
		}
	})
}

func TestRuntimeUsesAnExternalLeanRuntime(t *testing.T) {
	runtimeIsolated(t, &builder.Config{VersionCompatible: true, ExcludeLeanRuntime: true}, runtimeExternalLeanRuntime)
}

func runtimeExternalLeanRuntime(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureLeanRuntime)
		plan := g.Plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{VersionCompatible: true, ExcludeLeanRuntime: true})
		built := harness.Must(trt.ReadPlanInfo(harness.Save(t, "bare.plan", plan)))(t).Version
		// The fake has no lean library, and takes its full one for one.
		at := slices.IndexFunc(harness.Libraries(), func(l *trt.Library) bool {
			return l.Version() == built && (l.File().Flavor == loader.Lean || !harness.Real())
		})
		if at < 0 {
			t.Skipf("no lean runtime of %s is installed", built)
		}
		_, err := g.Lib.NewRuntime(&trt.RuntimeOptions{LeanRuntime: "absent.so"})
		assert.ErrorIs(t, err, os.ErrNotExist)
		r := g.Runtime(t, &trt.RuntimeOptions{LeanRuntime: harness.Libraries()[at].File().Path})
		e := harness.Open(r.Load(plan))(t)
		require.NoError(t, r.Close())
		runtimeCheckRun(t, g.Bindings(t, e, nil))
	})
}

func TestRuntimeSerializesAnEngine(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		r := g.Runtime(t, nil)
		e := harness.Open(r.Load(runtimePlan(t, g)))(t)
		if g.Lib.Version().Line == abi.Line8 {
			_, err := e.Serialize(&trt.SerializeOptions{ExcludeLeanRuntime: true})
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		}
		if !g.Builds() {
			_, err := e.Serialize(nil)
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		plan := harness.Open(e.Serialize(nil))(t)
		require.NoError(t, e.Close())
		again := harness.Open(r.LoadReader(io.NewSectionReader(plan, 0, plan.Len())))(t)
		runtimeCheckRun(t, g.Bindings(t, again, nil))
		_, err := e.Serialize(nil)
		assert.ErrorIs(t, err, trt.ErrClosed)
	})
}

func TestRuntimeSerializesWithoutWeights(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureWeightStripping)
		model, r := harness.Bytes(t, "mlp.onnx"), g.Runtime(t, nil)
		reload := func(e *trt.Engine, opts trt.SerializeOptions) (*trt.Engine, int64) {
			plan := harness.Must(harness.Open(e.Serialize(&opts))(t).Bytes())(t)
			return harness.Open(r.Load(plan))(t), int64(len(plan))
		}
		stripped, small := reload(g.Engine(t, model, &builder.Config{Refittable: true}), trt.SerializeOptions{ExcludeWeights: true})
		bare := g.Bindings(t, stripped, nil)
		require.NoError(t, bare.Write("x", harness.Tensor(t, "mlp-x.npy")))
		assert.ErrorContains(t, bare.Run(t.Context()), "refit the engine first")
		require.NoError(t, bare.Close())
		require.NoError(t, harness.Open(builder.NewRefitter(stripped, nil))(t).RefitFromONNX(model, ""))
		assert.False(t, stripped.LacksWeights())
		whole, large := reload(stripped, trt.SerializeOptions{IncludeWeights: true})
		assert.Greater(t, large, small)
		runtimeCheckRun(t, g.Bindings(t, whole, nil))
	})
}

func TestRuntimeVerboseLog(t *testing.T) {
	harness.RealOnly(t)
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		var log strings.Builder
		r := g.Runtime(t, &trt.RuntimeOptions{Verbose: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		harness.Open(r.Load(runtimePlan(t, g)))(t)
		assert.Contains(t, log.String(), "level=INFO")
	})
}

func TestRuntimeRunsAStockPluginInAFreshProcess(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		if g.Lib.Version().Line == abi.LineRTX {
			t.Skip("TensorRT-RTX has no library of stock plugins")
		}
		const planVariable = "RUNTIME_TEST_PLAN"
		if !harness.InChild() {
			path := harness.Save(t, "nms.plan", g.Plan(t, runtimeNMSModel(), nil))
			output, err := harness.Child(t, planVariable+"="+path).CombinedOutput()
			assert.NoError(t, err, "%s", output)
			assert.Contains(t, string(output), "the plan is loaded")
			return
		}
		e := harness.Open(g.Runtime(t, nil).LoadFile(os.Getenv(planVariable)))(t)
		t.Log("the plan is loaded")
		if !harness.Real() {
			return
		}
		b := g.Bindings(t, e, nil)
		// The second box nearly covers the first, and the others stand alone.
		boxes := []float32{0, 0, 10, 10, 0, 0, 10, 9, 20, 20, 30, 30, 40, 40, 50, 50}
		require.NoError(t, b.Write("boxes", tensor.Of(boxes, 1, 4, 4)))
		read := func(name string) []float64 { return harness.Floats(t, harness.Must(b.Read(name))(t)) }
		// Several rounds, so that a graph is replayed across both cases.
		for range 3 {
			require.NoError(t, b.Write("scores", tensor.Of([]float32{0.9, 0.8, 0.7, 0.1}, 1, 4, 1)))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, []float64{2}, read("count"))
			assert.InDeltaSlice(t, []float64{0.9, 0.7}, read("best")[:2], 1e-3)
			assert.InDeltaSlice(t, []float64{0, 0, 10, 10, 20, 20, 30, 30}, read("kept")[:8], 1e-3)

			require.NoError(t, b.Write("scores", tensor.Of([]float32{0.1, 0.1, 0.1, 0.1}, 1, 4, 1)))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, []float64{0}, read("count"))
		}
	})
}

func runtimeNMSModel() []byte {
	const f32, i32 = tensor.TypeFloat32, tensor.TypeInt32
	m := onnxtest.New().Input("boxes", f32, 1, 4, 4)
	if !harness.Real() {
		// To the fake, every plugin is an identity.
		return m.Node("EfficientNMS_TRT", "boxes", "kept").Output("kept", f32, 1, 4, 4).Bytes()
	}
	attr := onnxtest.Attr
	return m.Input("scores", f32, 1, 4, 1).
		Node("EfficientNMS_TRT", "boxes scores", "count kept best classes",
			attr("score_threshold", 0.25), attr("iou_threshold", 0.5), attr("max_output_boxes", 3),
			attr("background_class", -1), attr("score_activation", 0), attr("box_coding", 0)).
		Output("count", i32, 1, 1).Output("kept", f32, 1, 3, 4).Output("best", f32, 1, 3).Output("classes", i32, 1, 3).Bytes()
}
