package windows

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func TestMain(m *testing.M) {
	session.BuildMain()
	os.Exit(harness.MainNoGPU(m))
}

const size = 64

// saveModel saves a model that multiplies by a matrix of threes, which it keeps in an external file.
func saveModel(t *testing.T, dir, weights string) string {
	threes := tensor.Of(slices.Repeat([]float32{3}, size*size), size, size)
	return onnxtest.New().Input("x", tensor.TypeFloat32, 1, size).External("w", threes, weights).Node("MatMul", "x w", "y").
		Output("y", tensor.TypeFloat32, 1, size).Save(t, filepath.Join(dir, "模型 é.onnx"))
}

func checkRun(t *testing.T, path string, o *session.Options) {
	o.Fallback = true
	s := harness.Open(session.Open(t.Context(), path, o))(t)
	out := harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of(slices.Repeat([]float32{2}, size), 1, size)}))(t)
	assert.Equal(t, slices.Repeat([]float64{6 * size}, size), harness.Floats(t, out["y"]))
}

func options(t *testing.T) *session.Options {
	t.Setenv("PURETRT_LINE", "rtx")
	o := &session.Options{Logger: slog.New(slog.DiscardHandler)}
	o.EngineCache.Dir = filepath.Join(t.TempDir(), "Zoë", "缓存")
	return o
}

func TestBuildAndRunFromAnyPath(t *testing.T) {
	for name, place := range map[string][2]string{
		"plain":   {"models", "w.bin"},
		"folder":  {`Zoë\模型 é`, "w.bin"},
		"weights": {"models", "данные/模型.onnx.data"},
		"long":    {strings.Repeat(`folder\`, 45), "w.bin"}, // Short names are of no help here.
	} {
		t.Run(name, func(t *testing.T) {
			path, o := saveModel(t, filepath.Join(t.TempDir(), place[0]), place[1]), options(t)
			o.BuildInChild = name == "folder"
			plan, report, err := session.Build(t.Context(), path, o)
			require.NoError(t, err)
			assert.Equal(t, 1, report.Builds)
			assert.Greater(t, len(plan), 4*size*size, "it holds the weights")

			_, report, err = session.Build(t.Context(), path, o)
			require.NoError(t, err)
			assert.Zero(t, report.Builds, "it is cached")

			checkRun(t, path, o)
		})
	}
}

// RTX's parser divides by DepthToSpace's block size.
func TestACrashEndsOnlyTheChild(t *testing.T) {
	o := options(t)
	o.BuildInChild = true
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 4, 4, 4).Node("DepthToSpace", "x", "y", onnxtest.Attr("blocksize", 0)).
		Output("y", tensor.TypeFloat32, 1, 4, 4, 4).File(t)
	_, _, err := session.Build(t.Context(), path, o)
	require.ErrorIs(t, err, session.ErrCrashed)
	assert.ErrorContains(t, err, "0xc0000094: integer division by zero")
	assert.NotContains(t, err.Error(), "goroutine")
}

func TestTheChildDiesWithItsParent(t *testing.T) {
	const envModel = "PURETRT_TEST_MODEL"
	if harness.InChild() {
		o := &session.Options{BuildInChild: true, Logger: slog.New(slog.NewTextHandler(os.Stdout, nil))}
		o.Progress = func(builder.ProgressEvent) {
			fmt.Println("building")
			time.Sleep(time.Minute)
		}
		_, _, err := session.Build(context.Background(), os.Getenv(envModel), o)
		t.Fatal(err)
	}
	parent := harness.Child(t, "PURETRT_LINE=rtx", "PURETRT_CACHE_DIR="+os.Getenv("PURETRT_CACHE_DIR"), envModel+"="+saveModel(t, t.TempDir(), "w.bin"))
	lines := bufio.NewScanner(harness.Must(parent.StdoutPipe())(t))
	require.NoError(t, parent.Start())
	var log string
	for lines.Scan() && lines.Text() != "building" {
		log += lines.Text() + "\n"
	}
	pid := regexp.MustCompile(`pid=(\d+)`).FindStringSubmatch(log)
	require.NotNil(t, pid, log)
	child := harness.Must(windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(harness.Must(strconv.Atoi(pid[1]))(t))))(t)
	defer func() { _ = windows.CloseHandle(child) }()
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	assert.Equal(t, uint32(windows.WAIT_OBJECT_0), harness.Must(windows.WaitForSingleObject(child, 30_000))(t))
}

// RTX for CUDA 12 imports the driver. That for CUDA 13 would load without it, and crash on an error.
func TestWithoutADriver(t *testing.T) {
	if _, err := windows.LoadLibraryEx("nvcuda.dll", 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32); err == nil && harness.InChild() {
		t.Skip("SKIPPED: this machine has NVIDIA's driver")
	}
	if !harness.InChild() {
		// Under this name, the task test:windows hides its stand-in for the driver.
		child := harness.Child(t)
		child.Path = harness.Save(t, "nodriver.exe", harness.Must(os.ReadFile(child.Path))(t))
		output, err := child.CombinedOutput()
		t.Logf("%s", output)
		require.NoError(t, err)
		if bytes.Contains(output, []byte("SKIPPED: this machine")) {
			t.SkipNow()
		}
		return
	}
	found := loader.Find(loader.TensorRT).Found
	require.NotEmpty(t, found)
	for _, file := range found {
		lib, err := trt.OpenFile(file)
		t.Log(file.Path, err)
		if err != nil {
			assert.ErrorContains(t, err, "install NVIDIA's driver")
			continue
		}
		_, err = lib.NewRuntime(nil)
		assert.ErrorIs(t, err, cuda.ErrNoGPU)
		if lib.Has(abi.FeatureBuildWithoutGPU) {
			b := harness.Open(builder.New(lib, nil))(t)
			_, err = b.Parse(onnxtest.New().Input("a", tensor.TypeFloat32, 2).Input("b", tensor.TypeFloat32, 3).
				Node("Add", "a b", "y").Output("y", tensor.TypeFloat32, 3).Bytes(), nil)
			assert.ErrorContains(t, err, "broadcast")
		}
	}
	path := saveModel(t, t.TempDir(), "w.bin")
	_, err := session.Open(t.Context(), path, nil)
	assert.ErrorContains(t, err, "driver")
	_, err = cuda.Devices()
	assert.ErrorContains(t, err, "cudaErrorInsufficientDriver")
	checkRun(t, path, new(session.Options))
}
