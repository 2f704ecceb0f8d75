package trt_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// runtimeWidth makes the weights larger than the buffer that they pass through on their way to the GPU.
const runtimeWidth = 1<<20 + 1000

func runtimeRamp() []float32 {
	w := make([]float32, runtimeWidth)
	for i := range w {
		w[i] = float32(i)
	}
	return w
}

func runtimeRampPlan(t *testing.T, g *harness.Target) []byte {
	return g.Plan(t, onnxtest.New().Input("x", tensor.TypeFloat32, 1).Init("w", tensor.Of(runtimeRamp(), runtimeWidth)).
		Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, runtimeWidth).Bytes(), nil)
}

func runtimeCheckRamp(t *testing.T, g *harness.Target, e *trt.Engine) {
	t.Helper()
	b := g.Bindings(t, e, nil)
	require.NoError(t, b.Write("x", tensor.Of([]float32{1}, 1)))
	require.NoError(t, b.Run(t.Context()))
	assert.True(t, slices.Equal(runtimeRamp(), harness.Must(tensor.Data[float32](harness.Must(b.Read("y"))(t)))(t)))
}

// runtimeGPUsForEveryLine makes the GPUs a kind that RTX supports too.
func runtimeGPUsForEveryLine() {
	for device := range 2 {
		fake.SetDevice(device, "Fake GPU", 8, 6)
	}
}

func runtimeQuiet(t *testing.T, lib *trt.Library, o trt.RuntimeOptions) *trt.Runtime {
	o.Logger = slog.New(slog.DiscardHandler)
	return harness.Open(lib.NewRuntime(&o))(t)
}

func runtimeLibrary(line abi.Line) *trt.Library {
	libs := harness.Libraries()
	return libs[slices.IndexFunc(libs, func(l *trt.Library) bool { return l.Version().Line == line })]
}

func runtimePlanError(t *testing.T, err error, problem trt.PlanProblem, texts ...string) trt.PlanError {
	t.Helper()
	var e *trt.PlanError
	require.ErrorAs(t, err, &e)
	assert.Equal(t, problem, e.Problem)
	for _, text := range texts {
		assert.ErrorContains(t, e, text)
	}
	return *e
}

func TestRuntimeStreamsWhereItCan(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		runtimeGPUsForEveryLine()
		plan := runtimeRampPlan(t, g)
		r := g.Runtime(t, &trt.RuntimeOptions{Device: 1})
		f := harness.Open(os.Open(harness.Save(t, "archive", append([]byte("something else"), plan...))))(t)
		harness.Must(f.Seek(int64(len("something else")), io.SeekStart))(t)
		runtimeCheckRamp(t, g, harness.Open(r.LoadReader(f))(t))
		assert.Equal(t, g.Lib.Has(abi.FeatureStreamReader), fake.Calls("deserializeCudaEngineV2") == 1)

		from, to, err := os.Pipe()
		require.NoError(t, err)
		go func() {
			_, err := to.Write(plan)
			assert.NoError(t, errors.Join(err, to.Close()))
		}()
		runtimeCheckRamp(t, g, harness.Open(r.LoadReader(harness.Close(t, from)))(t))
		runtimeCheckRamp(t, g, harness.Open(r.LoadReader(iotest.DataErrReader(bytes.NewReader(plan))))(t))

		fake.Fail("deserializeCudaEngineV2", 0, 1)
		runtimeCheckRamp(t, g, harness.Open(runtimeQuiet(t, g.Lib, trt.RuntimeOptions{}).LoadReader(bytes.NewReader(plan)))(t))
	})
}

func TestALeanRuntimeIsGivenNoStream(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		file := g.Lib.File()
		file.Path, file.Flavor = harness.Save(t, "libnvinfer_lean.so.10", harness.Must(os.ReadFile(file.Path))(t)), loader.Lean
		lean := harness.Must(trt.OpenFile(file))(t)
		require.Equal(t, loader.Lean, lean.File().Flavor)
		harness.Open(runtimeQuiet(t, lean, trt.RuntimeOptions{}).LoadFile(harness.Save(t, "own.plan", negationPlan(t, g))))(t)
		assert.Zero(t, fake.Calls("deserializeCudaEngineV2"))
	})
}

func TestRuntimeKeepsLargePlansOffTheHeap(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		const size = 32 << 20
		fake.SetPlanPadding(size)
		plan := negationPlan(t, g)
		path := harness.Save(t, "large.plan", plan)
		for _, hostCode := range []bool{false, true} {
			r := g.Runtime(t, &trt.RuntimeOptions{AllowHostCode: hostCode})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			harness.Open(r.LoadFile(path))(t)
			harness.Open(r.LoadReader(iotest.HalfReader(bytes.NewReader(plan))))(t)
			runtime.ReadMemStats(&after)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/8))
		}
	})
}

// runtimeFaultyReader calls fault for a read that reaches the second half.
type runtimeFaultyReader struct {
	*bytes.Reader
	fault func() error
}

func (r runtimeFaultyReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > r.Size()/2 {
		return 0, r.fault()
	}
	return r.Reader.ReadAt(p, offset)
}

func TestRuntimeSurvivesFaultyReaders(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		runtimeGPUsForEveryLine()
		plan := runtimeRampPlan(t, g)
		r := runtimeQuiet(t, g.Lib, trt.RuntimeOptions{})
		load := func(fault func() error) error {
			_, err := r.LoadReader(runtimeFaultyReader{bytes.NewReader(plan), fault})
			return err
		}
		assert.ErrorIs(t, load(func() error { return os.ErrDeadlineExceeded }), os.ErrDeadlineExceeded)
		assert.ErrorIs(t, load(func() error { return io.EOF }), trt.ErrCorrupt, "a file that shrinks")
		if g.Lib.Has(abi.FeatureStreamReader) {
			assert.ErrorContains(t, load(func() error { panic("on purpose") }), "on purpose")
			fake.Fail("cudaMemcpyAsync", 1, 2)
			_, err := r.LoadReader(bytes.NewReader(plan))
			assert.ErrorIs(t, err, cuda.ErrOutOfMemory)
		}
		_, err := r.LoadReader(nil)
		assert.ErrorContains(t, err, "the reader is nil")

		lying := slices.Clone(plan)
		binary.LittleEndian.PutUint64(lying[16:], 1<<60)
		_, err = r.LoadReader(iotest.HalfReader(bytes.NewReader(lying)))
		assert.ErrorIs(t, err, trt.ErrCorrupt)

		garbled := slices.Clone(plan)
		garbled[len(garbled)-1] ^= 1
		_, err = r.Load(garbled)
		assert.ErrorIs(t, err, trt.ErrCorrupt)

		fake.SetMemoryLimit(1 << 20)
		_, err = r.Load(plan)
		assert.ErrorIs(t, err, cuda.ErrOutOfMemory)
	})
}

func TestRuntimeExplainsAnotherGPU(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		fake.SetDevice(0, "Fake T4", 7, 5)
		_, err := runtimeQuiet(t, g.Lib, trt.RuntimeOptions{Device: 1}).Load(negationPlan(t, g))
		runtimePlanError(t, err, trt.PlanOtherGPU, "for compute capability 7.5", "GPU 1 (Fake GPU) has compute capability 9.0", "hardware compatibility")
	})
}

// runtimeCopyOf opens a copy of a library that has no stock plugins beside it.
func runtimeCopyOf(t *testing.T, lib *trt.Library, flavor loader.Flavor) *trt.Library {
	file := lib.File()
	file.Path, file.Flavor = harness.Save(t, filepath.Base(file.Path), harness.Must(os.ReadFile(file.Path))(t)), flavor
	return harness.Must(trt.OpenFile(file))(t)
}

func TestRuntimeExplainsAMissingPlugin(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node("BatchedNMS_TRT", "x", "y").Output("y", tensor.TypeFloat32, 1).Bytes()
	for _, line := range []abi.Line{abi.Line8, abi.Line10} {
		harness.On(t, line, func(t *testing.T, g *harness.Target) {
			plan := g.Plan(t, model, &builder.Config{VersionCompatible: true})
			load := func(lib *trt.Library) error {
				e, err := runtimeQuiet(t, lib, trt.RuntimeOptions{AllowHostCode: true}).Load(plan)
				return errors.Join(err, e.Close())
			}
			require.NoError(t, load(g.Lib))
			e := runtimePlanError(t, load(runtimeCopyOf(t, g.Lib, loader.Full)), trt.PlanMissingPlugin, "stock plugins failed to load", sharedlib.Prefix+"nvinfer_plugin")
			assert.Equal(t, trt.Plugin{Name: "BatchedNMS_TRT", Version: "1"}, e.Plugin)
			runtimePlanError(t, load(runtimeCopyOf(t, g.Lib, loader.Lean)), trt.PlanMissingPlugin, "this lean runtime lacks")
			if line == abi.Line10 {
				runtimePlanError(t, load(runtimeLibrary(abi.Line11)), trt.PlanMissingPlugin, "BatchedNMS_TRT version 1", "has removed", "PURETRT_LINE=10")
			}
		})
	}
}

func TestRuntimeExplainsALeanRuntimesRefusal(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		r := runtimeQuiet(t, runtimeCopyOf(t, g.Lib, loader.Lean), trt.RuntimeOptions{})
		fake.Fail("deserializeCudaEngine", 1, 1)
		_, err := r.Load(negationPlan(t, g))
		runtimePlanError(t, err, trt.PlanFullRuntime, "puretrt install 10")
	})
}

func TestRuntimeLoadsAPlanWithoutItsLeanRuntime(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		whole := g.Plan(t, harness.Bytes(t, "mlp.onnx"), &builder.Config{VersionCompatible: true})
		e := harness.Open(g.Runtime(t, &trt.RuntimeOptions{AllowHostCode: true}).Load(whole))(t)
		bare := harness.Must(harness.Open(e.Serialize(&trt.SerializeOptions{ExcludeLeanRuntime: true}))(t).Bytes())(t)
		eleven := runtimeLibrary(abi.Line11)
		_, err := runtimeQuiet(t, eleven, trt.RuntimeOptions{}).Load(bare)
		runtimePlanError(t, err, trt.PlanOtherRelease, "RuntimeOptions.LeanRuntime")
		harness.Open(runtimeQuiet(t, eleven, trt.RuntimeOptions{LeanRuntime: g.Lib.File().Path}).Load(bare))(t)
		_, err = g.Lib.NewRuntime(&trt.RuntimeOptions{LeanRuntime: harness.File(t, "mlp.onnx"), Logger: slog.New(slog.DiscardHandler)})
		assert.ErrorContains(t, err, "as a lean runtime")
	})
}

func TestRuntimeLineFollowsThePlan(t *testing.T) {
	t.Setenv("PURETRT_LINE", "")
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := negationPlan(t, g)
		metadata := `{"names":"` + strings.Repeat("a", 1<<20) + `"}`
		prefixed := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(metadata))), []byte(metadata), plan)
		for _, o := range []trt.Options{{Plan: plan[:28]}, {Plan: prefixed}, {PlanFile: harness.Save(t, "yolo.engine", prefixed)}} {
			assert.Equal(t, g.Lib.Version().Line, harness.Must(trt.Open(&o))(t).Version().Line)
		}
	})
}

// TensorRT asks the allocator for the weights' memory in the middle of a load, which is when the test overwrites the file.
func TestOverwritingAPlanFileHarmsNoEngine(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		path := harness.Save(t, "ramp.plan", runtimeRampPlan(t, g))
		allocator := harness.Open(trt.NewAllocator(&trt.AllocatorOptions{Policy: func(trt.AllocatorRequest) bool {
			maps, err := os.ReadFile("/proc/self/maps")
			assert.NoError(t, errors.Join(err, os.Truncate(path, 0)))
			assert.NotContains(t, string(maps), path)
			return true
		}}))(t)
		// A plan that may hold host code is never streamed.
		r := g.Runtime(t, &trt.RuntimeOptions{Allocator: allocator, AllowHostCode: true})
		runtimeCheckRamp(t, g, harness.Open(r.LoadFile(path))(t))
	})
}
