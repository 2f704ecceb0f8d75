package ort_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

const f32 = tensor.TypeFloat32

func open(t *testing.T, model *onnx.Model) *ort.Session {
	t.Helper()
	orttest.Require(t)
	s, err := ort.NewSession(t.Context(), model)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func negate() *onnx.Model {
	return onnxtest.New().Input("x", f32, -1).Node("Neg", "x", "y").Output("y", f32, -1).Model()
}

func floats(t *testing.T, x tensor.Tensor) []float32 {
	t.Helper()
	data, err := tensor.Data[float32](x)
	assert.NoError(t, err)
	return data
}

func TestEveryTypeAndShapeComesBack(t *testing.T) {
	orttest.Require(t)
	for _, dt := range []tensor.DataType{
		f32, tensor.TypeFloat64, tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeBool,
		tensor.TypeInt8, tensor.TypeInt16, tensor.TypeInt32, tensor.TypeInt64,
		tensor.TypeUint8, tensor.TypeUint16, tensor.TypeUint32, tensor.TypeUint64,
	} {
		s := open(t, onnxtest.New().Input("x", dt, nil).Node("Identity", "x", "y").Output("y", dt, nil).Model())
		for _, shape := range []tensor.Shape{{}, {2, 3}, {0, 3}} {
			x := tensor.Zeros(dt, shape...)
			for i := range x.Bytes() {
				x.Bytes()[i] = byte(1 - i%2)
			}
			out, err := s.Run(t.Context(), tensor.Map{"x": x, "unrelated": {}})
			require.NoError(t, err)
			assert.Equal(t, x.String(), out["y"].String())
			assert.Equal(t, string(x.Bytes()), string(out["y"].Bytes()), x)
		}
	}
}

func TestErrorsNameTheValue(t *testing.T) {
	s := open(t, negate())
	for want, inputs := range map[string]tensor.Map{
		"x":               {},
		`input "x"`:       {"x": tensor.Of([]float32{1}, 2)},
		"tensor(int32)":   {"x": tensor.Of([]int32{1}, 1)},
		"rank for input:": {"x": tensor.Of([]float32{1}, 1, 1)},
	} {
		_, err := s.Run(t.Context(), inputs)
		assert.ErrorContains(t, err, want)
	}

	_, err := ort.NewSession(t.Context(), onnxtest.New().Input("x", f32).Node("Nonsense", "x", "y").Output("y", f32).Model())
	var failure *ort.Error
	require.ErrorAs(t, err, &failure)
	assert.Contains(t, failure.Message, "Nonsense")

	m := onnxtest.New().Input("x", f32).Node("SequenceConstruct", "x", "y").Model()
	m.Graph.Output = []*onnx.ValueInfoProto{{Name: new("y")}}
	_, err = open(t, m).Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{1})})
	assert.ErrorContains(t, err, `output "y"`)
	assert.ErrorContains(t, err, "sequence")
}

func TestStrings(t *testing.T) {
	s := open(t, onnxtest.New().Input("x", tensor.TypeString, "N").Node("Identity", "x", "y").Output("y", tensor.TypeString, "N").Model())
	for _, values := range [][]string{{"a\x00b", "", "\xff and more than a short string holds"}, {""}, {}} {
		out, err := s.Run(t.Context(), tensor.Map{"x": tensor.OfStrings(values, int64(len(values)))})
		require.NoError(t, err)
		got, err := tensor.Strings(out["y"])
		require.NoError(t, err)
		assert.Equal(t, values, got)
	}
}

func TestExternalData(t *testing.T) {
	g := onnxtest.New().Input("x", f32, 2).External("w", tensor.Of([]float32{10, 20}, 2), "w.bin").
		Node("Add", "x w", "y").Output("y", f32, 2)
	plain := g.File(t)

	// Hugging Face's cache keeps links to files in a folder further up.
	root := t.TempDir()
	for _, dir := range []string{"blobs", "snapshot"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, dir), 0o755))
	}
	g.Save(t, filepath.Join(root, "blobs", "model.onnx"))
	orttest.Require(t)
	for _, name := range []string{"model.onnx", "w.bin"} {
		harness.Symlink(t, filepath.Join("..", "blobs", name), filepath.Join(root, "snapshot", name))
	}

	for _, path := range []string{plain, filepath.Join(root, "snapshot", "model.onnx")} {
		model, err := onnx.Load(path)
		require.NoError(t, err)
		out, err := open(t, model).Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{1, 2}, 2)})
		require.NoError(t, err)
		assert.Equal(t, []float32{11, 22}, floats(t, out["y"]))
	}
}

func TestLoadedModelDoesNotDependOnItsFiles(t *testing.T) {
	const n = 1 << 16
	weight := tensor.Of(slices.Repeat([]float32{10}, n), n)
	branch := onnxtest.New().Init("inner", weight).Node("Add", "sum inner", "z").Output("z", f32, n)
	path := onnxtest.New().Input("x", f32, n).Input("c", tensor.TypeBool).
		External("w", weight, "w.bin").External("shape", list[int64](n), "w.bin").
		Node("Constant", "", "k", onnxtest.Attr("value", weight)).Node("Sum", "x w k", "sum").
		Node("If", "c", "chosen", onnxtest.Attr("then_branch", branch), onnxtest.Attr("else_branch", branch)).
		Node("Reshape", "chosen shape", "y").Output("y", f32, n).File(t)
	model, err := onnx.Load(path)
	require.NoError(t, err)
	for _, stored := range model.AllTensors() {
		if !stored.IsExternal() {
			stored.SetExternal(onnx.External{Location: "w.bin", Length: 4 * n})
		}
	}
	s := open(t, model)
	infos, err := ort.Infer(t.Context(), model, []string{"y"})
	require.NoError(t, err)
	assert.Equal(t, tensor.Shape{n}, infos["y"].Shape)

	inputs := tensor.Map{"x": tensor.Zeros(f32, n), "c": tensor.Of([]bool{true})}
	for _, content := range [][]byte{make([]byte, 4*n+8), nil} {
		require.NoError(t, os.WriteFile(filepath.Join(model.Dir, "w.bin"), content, 0o644))
		debug.FreeOSMemory() // which zeroes the Go buffers that the session was made from
		assert.True(t, slices.Equal(slices.Repeat([]float32{30}, n), run[float32](t, s, inputs)))
	}
}

func TestExternalWeightsAreHeldOnce(t *testing.T) {
	const n = 1 << 25 // 128 MiB
	path := onnxtest.New().Input("i", i64, 1).External("w", tensor.Of(slices.Repeat([]float32{3}, n), n), "w.bin").
		Node("Gather", "w i", "y").Output("y", f32, 1).File(t)
	model, err := onnx.Load(path)
	require.NoError(t, err)
	open(t, negate())
	debug.FreeOSMemory()
	before := resident(t)
	s := open(t, model)
	assert.Equal(t, []float32{3}, run[float32](t, s, tensor.Map{"i": list[int64](n - 1)}))
	assert.Less(t, resident(t)-before, 6*n)
}

func TestTypesThatTheCAPINumbersDifferently(t *testing.T) {
	const uint2, int2 = 25, 26
	for dt, want := range map[tensor.DataType][]float32{
		tensor.TypeE8M0: {1, 2, 4, 8},
		uint2:           {3, 3, 3, 1},
		int2:            {-1, -1, -1, 1},
	} {
		x := tensor.FromBytes(dt, []byte{127, 128, 129, 130}[:dt.Bits()/2], 4)
		model := onnxtest.New().Opset("", 25).Input("x", dt, 4).Node("Cast", "x", "y", onnxtest.Attr("to", int(f32))).
			Node("Cast", "y", "back", onnxtest.Attr("to", int(dt))).Output("y", f32, 4).Output("back", dt, 4).Model()
		out, err := open(t, model).Run(t.Context(), tensor.Map{"x": x})
		require.NoError(t, err, dt)
		assert.Equal(t, want, floats(t, out["y"]), dt)
		assert.Equal(t, x, out["back"])
		infos, err := ort.Infer(t.Context(), model, []string{"back"})
		require.NoError(t, err)
		assert.Equal(t, dt, infos["back"].DataType)
	}
}

func TestOutputsShareNoMemory(t *testing.T) {
	s := open(t, onnxtest.New().Input("x", f32, 1).Init("w", list[float32](5)).Node("Identity", "x", "y").
		Output("x", f32, 1).Output("y", f32, 1).Output("w", f32, 1).Model())
	inputs := tensor.Map{"x": list[float32](1)}
	for range 2 {
		out, err := s.Run(t.Context(), inputs)
		require.NoError(t, err)
		for name, want := range map[string]float32{"x": 1, "y": 1, "w": 5} {
			assert.Equal(t, []float32{want}, floats(t, out[name]), name)
			clear(out[name].Bytes())
		}
	}
}

func TestCancelStopsARun(t *testing.T) {
	body := onnxtest.New().Input("i", tensor.TypeInt64).Input("go", tensor.TypeBool).Input("a", f32).
		Node("Identity", "go", "again").Node("Neg", "a", "b").Output("again", tensor.TypeBool).Output("b", f32)
	s := open(t, onnxtest.New().Input("n", tensor.TypeInt64).Input("x", f32).
		Node("Loop", "n _ x", "y", onnxtest.Attr("body", body)).Output("y", f32).Model())
	inputs := tensor.Map{"n": tensor.Of([]int64{1 << 60}), "x": tensor.Of([]float32{2})}

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	_, err := s.Run(ctx, inputs)
	require.Equal(t, context.DeadlineExceeded, err)

	inputs["n"] = tensor.Of([]int64{3})
	out, err := s.Run(t.Context(), inputs)
	require.NoError(t, err)
	assert.Equal(t, []float32{-2}, floats(t, out["y"]))
}

func TestCloseDuringRuns(t *testing.T) {
	s := open(t, negate())
	var started, finished sync.WaitGroup
	for i := range 8 {
		started.Add(1)
		finished.Go(func() {
			first := sync.OnceFunc(started.Done)
			defer first()
			for {
				out, err := s.Run(t.Context(), tensor.Map{"x": tensor.Of([]float32{float32(i)}, 1)})
				if err != nil {
					assert.ErrorIs(t, err, native.ErrClosed)
					return
				}
				assert.Equal(t, []float32{-float32(i)}, floats(t, out["y"]))
				first()
			}
		})
	}
	started.Wait()
	for range 2 {
		finished.Go(func() { assert.NoError(t, s.Close()) })
	}
	finished.Wait()
}

func resident(t *testing.T) int {
	t.Helper()
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	require.NoError(t, err)
	return pages * os.Getpagesize()
}

func TestNothingLeaks(t *testing.T) {
	orttest.Require(t)
	x := tensor.Zeros(f32, 1<<18) // 1 MiB
	work := func(sessions int) {
		for range sessions {
			s, err := ort.NewSession(t.Context(), negate())
			require.NoError(t, err)
			for range 3 {
				_, err = s.Run(t.Context(), tensor.Map{"x": x})
				require.NoError(t, err)
			}
			require.NoError(t, s.Close())
		}
		debug.FreeOSMemory()
	}
	work(20)
	before := resident(t)
	work(150)
	assert.Less(t, resident(t)-before, 64<<20)
}

func TestInfer(t *testing.T) {
	orttest.Require(t)
	model := onnxtest.New().Input("x", f32, "N", 3).Input("axes", tensor.TypeInt64, -1).
		Node("Relu", "x", "relu").Value("relu", f32, 1, 3).
		Node("Size", "x", "scalar").
		Node("Squeeze", "x axes", "anyRank").
		Node("SequenceConstruct", "x", "sequence").
		Node("Optional", "x", "optional").
		Node("Cast", "x", "text", onnxtest.Attr("to", 8)).
		Node("ai.onnx.ml.ZipMap", "x", "maps", onnxtest.Attr("classlabels_int64s", []int64{1, 2, 3})).
		Output("relu", f32, 1, 3).Model()
	infos, err := ort.Infer(t.Context(), model, strings.Fields("relu scalar anyRank sequence optional text maps relu"))
	require.NoError(t, err)
	assert.Equal(t, map[string]tensor.Info{
		"relu":     {Name: "relu", DataType: f32, Shape: tensor.Shape{-1, 3}},
		"scalar":   {Name: "scalar", DataType: tensor.TypeInt64, Shape: tensor.Shape{}},
		"anyRank":  {Name: "anyRank", DataType: f32},
		"sequence": {Name: "sequence"},
		"optional": {Name: "optional"},
		"text":     {Name: "text"},
		"maps":     {Name: "maps"},
	}, infos)
	assert.Len(t, model.Graph.Output, 1)
}

// ONNX Runtime reads the C environment, which is not Go's own.
func TestTelemetryIsOff(t *testing.T) {
	orttest.Require(t)
	harness.NeedUnix(t, "environment of the C library's own")
	library, err := loader.Find(loader.ONNXRuntime).Found[0].Open()
	require.NoError(t, err)
	getenv, err := library.Symbol("getenv")
	require.NoError(t, err)
	name := []byte("ORT_DISABLE_TELEMETRY\x00")
	assert.Equal(t, "1", native.GoString(native.CallC(getenv, uintptr(unsafe.Pointer(&name[0])))))
}

func TestFailuresPrintNothing(t *testing.T) {
	orttest.Require(t)
	home := t.TempDir()
	child := exec.Command(os.Args[0], "-test.run=^(TestErrorsNameTheValue|TestCancelStopsARun)$")
	folder := filepath.Dir(loader.Find(loader.ONNXRuntime).Found[0].Path)
	child.Env = append(os.Environ(), "PURETRT_LIB_PATH="+folder, "HOME="+home, "XDG_CACHE_HOME="+home)
	var stderr strings.Builder
	child.Stderr = &stderr
	require.NoError(t, child.Run())
	assert.Empty(t, strings.ReplaceAll(stderr.String(), "Failed to create DXGI factory.\r\n", "")) // Under Wine it finds no display adapter.
	left, err := os.ReadDir(home)
	require.NoError(t, err)
	assert.Empty(t, left, "telemetry would store a device ID")
}
