package session_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

const sessionCreateBuilder = "createInferBuilder_INTERNAL"

func sessionCold(t testing.TB, lib *trt.Library) *session.Options {
	return &session.Options{Library: lib, Logger: slog.New(slog.DiscardHandler), EngineCache: session.EngineCacheOptions{Dir: t.TempDir()}}
}

func sessionNegate() *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, "N").Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, "N")
}

// sessionRunNegate runs sessionNegate on n elements, and checks the result if there is one.
func sessionRunNegate(ctx context.Context, t *testing.T, s *session.Session, n int64) error {
	x, want := make([]float32, n), make([]float64, n)
	for i := range x {
		x[i], want[i] = float32(i+1), -float64(i+1)
	}
	out, err := s.Run(ctx, tensor.Map{"x": tensor.Of(x, n)})
	if err == nil {
		assert.Equal(t, want, harness.Floats(t, out["y"]))
	}
	return err
}

func TestSessionOpensWarmWithoutABuilder(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		for name, in := range map[string]tensor.Map{
			"mlp.onnx":              {"x": harness.Tensor(t, "mlp-x.npy")},
			"reshape-by-input.onnx": {"x": tensor.Zeros(tensor.TypeFloat32, 6), "shape": tensor.Of([]int64{2, 3}, 2)},
			"unsupported-det.onnx":  {"x": tensor.Of([]float32{1, 0, -2, 2}, 1, 2, 2)},
		} {
			t.Run(name, func(t *testing.T) {
				o := sessionCold(t, g.Lib)
				o.Fallback = name == "unsupported-det.onnx"
				if o.Fallback {
					orttest.Require(t)
				}
				run := func() tensor.Map {
					s := harness.Open(session.Open(t.Context(), harness.File(t, name), o))(t)
					return harness.Must(s.Run(t.Context(), in))(t)
				}
				fake.Reset()
				cold := run()
				assert.Equal(t, 1, fake.Calls(sessionCreateBuilder))
				assert.Equal(t, cold, run())
				assert.Equal(t, 1, fake.Calls(sessionCreateBuilder))
			})
		}
	})
}

func TestSessionWithoutAGPU(t *testing.T) {
	harness.Check(t)
	fake.SetDeviceCount(0)
	if !harness.InChild() {
		// This process may have found the GPUs already.
		output, err := harness.Child(t, fake.EnvDevices+"=0").CombinedOutput()
		assert.NoError(t, err, "%s", output)
		return
	}
	path := sessionNegate().File(t)
	assert.ErrorIs(t, session.Available(nil), cuda.ErrNoGPU)
	_, err := session.Open(t.Context(), path, nil)
	assert.ErrorIs(t, err, cuda.ErrNoGPU)
	assert.ErrorContains(t, err, "--fallback")

	orttest.Require(t)
	s := harness.Open(session.Open(t.Context(), path, &session.Options{Fallback: true}))(t)
	require.NoError(t, sessionRunNegate(t.Context(), t, s, 3))
	assert.Equal(t, session.BackendFallback, s.Report().Partitions[0].Backend)
	assert.Contains(t, s.Report().String(), "the whole model runs on the CPU")

	t.Setenv("PURETRT_LINE", "7")
	_, err = session.Open(t.Context(), path, &session.Options{Fallback: true})
	assert.ErrorContains(t, err, "PURETRT_LINE")
}

func TestSessionOnAMissingDevice(t *testing.T) {
	harness.Check(t)
	_, err := session.Open(t.Context(), sessionNegate().File(t), &session.Options{Device: 2, Fallback: true})
	assert.ErrorContains(t, err, "device_id")
}

func TestALaneOutlivesAFailureToMakeItsStream(t *testing.T) {
	const outOfMemory = 2
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		fake.Fail("cudaStreamCreateWithFlags", 1, outOfMemory)
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), sessionCold(t, g.Lib)))(t)
		assert.Equal(t, 1, fake.Calls("cudaStreamCreateWithFlags"))
		assert.NoError(t, sessionRunNegate(t.Context(), t, s, 4))
	})
}

func TestSessionSurvivesFailedBuilds(t *testing.T) {
	const build, internalError = "buildSerializedNetwork", 2
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		ctx, o := t.Context(), sessionCold(t, g.Lib)
		s := harness.Open(session.OpenBytes(ctx, sessionNegate().Bytes(), o))(t)
		require.NoError(t, sessionRunNegate(ctx, t, s, 4))
		fake.Fail(build, 1, internalError)
		require.NoError(t, sessionRunNegate(ctx, t, s, 5))
		assert.Equal(t, []int64{5}, s.Report().Partitions[0].Profiles[0]["x"].Max, "the exact shapes come second")

		fake.Fail(build, 0, internalError)
		assert.ErrorContains(t, sessionRunNegate(ctx, t, s, 6), "--fallback")
		tried := fake.Calls(build)
		assert.ErrorIs(t, sessionRunNegate(ctx, t, s, 6), trt.ErrInput)
		assert.Equal(t, tried, fake.Calls(build), "the failure is remembered")
		assert.NoError(t, sessionRunNegate(ctx, t, s, 4), "the old engine still serves")

		orttest.Require(t)
		o.Fallback = true
		s = harness.Open(session.OpenBytes(ctx, sessionNegate().Bytes(), o))(t)
		assert.NoError(t, sessionRunNegate(ctx, t, s, 6))
		assert.NoError(t, sessionRunNegate(ctx, t, s, 5))
		part := s.Report().Partitions[0]
		assert.Equal(t, []int64{1, 1}, []int64{part.FallbackRuns, part.Runs})

		o.EngineCache.Dir = t.TempDir()
		s = harness.Open(session.OpenBytes(ctx, sessionNegate().Bytes(), o))(t)
		assert.NoError(t, sessionRunNegate(ctx, t, s, 6))
		assert.Equal(t, session.BackendFallback, s.Report().Partitions[0].Backend)
		s = harness.Open(session.OpenBytes(ctx, harness.Bytes(t, "mlp.onnx"), o))(t)
		assert.Contains(t, s.Report().Partitions[0].Nodes[0].Reason, "no engine could be built")
	})
}

func TestSessionServesDuringABuild(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		o := sessionCold(t, g.Lib)
		o.Concurrency = 1
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
		require.NoError(t, sessionRunNegate(t.Context(), t, s, 4))
		impatient := func(n int64) error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			return sessionRunNegate(ctx, t, s, n)
		}
		fake.SetBuildDelay(time.Second)
		assert.ErrorIs(t, impatient(5), context.DeadlineExceeded)
		assert.NoError(t, sessionRunNegate(t.Context(), t, s, 4))
		assert.Equal(t, 1, s.Report().Builds, "that run did not wait for the build")
		assert.NoError(t, sessionRunNegate(t.Context(), t, s, 5))
		assert.Equal(t, 2, fake.Calls("buildSerializedNetwork"), "the build outlived its caller")

		fake.SetBuildDelay(10 * time.Second)
		assert.ErrorIs(t, impatient(50), context.DeadlineExceeded)
		assert.NoError(t, s.Close())
		assert.Equal(t, 2, s.Report().Builds, "Close stopped the last")
	})
}

func TestSessionWidensWithoutItsFiles(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, "N").External("w", tensor.Of([]float32{-1}, 1), "w.bin").
			Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, "N").File(t)
		s := harness.Open(session.Open(t.Context(), path, sessionCold(t, g.Lib)))(t)
		require.NoError(t, sessionRunNegate(t.Context(), t, s, 1))
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "w.bin"), make([]byte, 4), 0o600))
		require.NoError(t, sessionRunNegate(t.Context(), t, s, 2))
		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		require.NoError(t, sessionRunNegate(t.Context(), t, s, 9))
		assert.Equal(t, 3, s.Report().Builds)
	})
}

func TestSessionRefusesAnEngineOfAnotherShape(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		model := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, 2, 1)
		_, err := session.OpenBytes(t.Context(), model.Bytes(), sessionCold(t, g.Lib))
		assert.ErrorContains(t, err, "[2 1] in the model and [2] in the engine")
	})
}
