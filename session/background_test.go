package session_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

// The handover itself is tested in tests/gpu. These tests need the fakes' controls.

func inBackground(t *testing.T, line abi.Line, body func(t *testing.T, o *session.Options)) {
	orttest.Require(t)
	harness.On(t, line, func(t *testing.T, g *harness.Target) {
		o := sessionCold(t, g.Lib)
		o.BuildInBackground = true
		require.NoError(t, o.Set("build_in_child", "0")) // The controls are of this process.
		body(t, o)
	})
}

func negatedBy(t *testing.T, s *session.Session, n int64) session.Backend {
	t.Helper()
	ctx, backend := session.Trace(t.Context())
	require.NoError(t, sessionRunNegate(ctx, t, s, n))
	return backend()
}

func TestAFailedBackgroundBuildLeavesTheFallback(t *testing.T) {
	for name, axes := range map[string]string{"in Open": "N:1..4", "for the first run": ""} {
		t.Run(name, func(t *testing.T) {
			inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
				require.NoError(t, o.Set("profile_axes", axes))
				fake.Fail("buildSerializedNetwork", 0, 1)
				s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
				negatedBy(t, s, 2)
				assert.ErrorContains(t, s.WaitForEngines(t.Context()), "no engine could be built")
				assert.Equal(t, session.BackendFallback, negatedBy(t, s, 3))
				r := s.Report()
				assert.False(t, r.Building)
				assert.Contains(t, r.BuildFailure, "the fallback goes on serving the model")
				assert.Contains(t, r.String(), "no engine could be built")
			})
		})
	}
}

func TestAFailedBackgroundWideningIsNotRepeated(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
		negatedBy(t, s, 2)
		require.NoError(t, s.WaitForEngines(t.Context()))
		fake.Fail("buildSerializedNetwork", 0, 1)
		assert.Equal(t, session.BackendFallback, negatedBy(t, s, 9))
		assert.ErrorContains(t, s.WaitForEngines(t.Context()), `"x" [9]`)
		assert.Equal(t, session.BackendFallback, negatedBy(t, s, 9))
		assert.False(t, s.Report().Building)
		assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, 2))
	})
}

func TestNoRunMakesAContextAfterABackgroundWidening(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
		for _, n := range []int64{2, 9} {
			negatedBy(t, s, n)
			require.NoError(t, s.WaitForEngines(t.Context()))
		}
		fake.Reset()
		assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, 9))
		assert.Zero(t, fake.Calls("cudaMalloc")+fake.Calls("createExecutionContext"))
	})
}

func TestABackgroundBuildMovesOnlyTheNodesThatFail(t *testing.T) {
	for name, size := range map[string]any{"in Open": 4, "for the first run": "N"} {
		t.Run(name, func(t *testing.T) {
			inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
				s := harness.Open(session.OpenBytes(t.Context(), negations(size), o))(t)
				negatedBy(t, s, 4)
				require.NoError(t, s.WaitForEngines(t.Context()))
				assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, 4))
				assert.Len(t, s.Engines(), 3)
			})
		})
	}
}

func TestCloseEndsABackgroundBuild(t *testing.T) {
	// Line 8 cannot stop a build, so there Close leaves it to end by itself.
	for line, delay := range map[abi.Line]time.Duration{abi.Line10: 30 * time.Second, abi.Line8: 4 * time.Second} {
		inBackground(t, line, func(t *testing.T, o *session.Options) {
			before := native.Live()
			fake.SetBuildDelay(delay)
			s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
			negatedBy(t, s, 2)
			require.Eventually(t, func() bool { return fake.Calls("buildSerializedNetwork") > 0 }, time.Minute, time.Millisecond)
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			assert.ErrorIs(t, s.WaitForEngines(ended), context.Canceled)

			require.NoError(t, s.Close())
			assert.ErrorIs(t, s.WaitForEngines(t.Context()), trt.ErrClosed)
			assert.ErrorIs(t, sessionRunNegate(t.Context(), t, s, 2), trt.ErrClosed)
			assert.Empty(t, s.Report().BuildFailure)
			if line == abi.Line8 {
				assert.Contains(t, s.Report().String(), "cannot stop this build")
			}
			assert.Eventually(t, func() bool { return maps.Equal(before, native.Live()) }, 15*time.Second, time.Millisecond)
		})
	}
}

func TestABackgroundBuildOutlivesTheAllocatorAndTheContext(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		o.Allocator, o.Axes = harness.Must(trt.NewAllocator(nil))(t), map[string]session.Axis{"N": {Min: 1, Max: 4}}
		ctx, cancel := context.WithCancel(t.Context())
		s := harness.Open(session.OpenBytes(ctx, sessionNegate().Bytes(), o))(t)
		cancel()
		require.NoError(t, o.Allocator.Close())
		require.NoError(t, s.WaitForEngines(t.Context()))
		assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, 2))
	})
}

func TestABackgroundBuildKeepsTheOptionsOfOpen(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		o.Profiles = []trt.Profile{{"x": {Min: []int64{1}, Opt: []int64{2}, Max: []int64{8}}}}
		o.Partition.ExcludeOps = []string{"Abs"}
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
		o.Profiles[0]["x"].Max[0], o.Partition.ExcludeOps[0] = 2, "Neg" // for the next model
		require.NoError(t, s.WaitForEngines(t.Context()))
		assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, 8))
	})
}

func TestABackgroundBuildRefusesChangedWeights(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		model := onnxtest.New().Input("x", tensor.TypeFloat32, "N").Init("w", tensor.Of([]float32{-1}, 1)).
			Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, "N").Model()
		w := model.Graph.Initializer[0]
		weights := harness.Save(t, "weights", w.RawData)
		w.SetExternal(onnx.External{Location: "weights", Length: 4})
		path := filepath.Join(filepath.Dir(weights), "model.onnx")
		require.NoError(t, os.WriteFile(path, harness.Must(model.Marshal())(t), 0o600))

		fake.SetBuildDelay(300 * time.Millisecond)
		o.Axes = map[string]session.Axis{"N": {Min: 1, Max: 4}}
		s := harness.Open(session.Open(t.Context(), path, o))(t)
		require.NoError(t, os.WriteFile(weights, make([]byte, 8), 0o600))
		assert.ErrorContains(t, s.WaitForEngines(t.Context()), "have changed since it was opened")
		assert.Equal(t, session.BackendFallback, negatedBy(t, s, 2))
	})
}

func TestABackgroundBuildRefusesInOpenWhatItCan(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		plugin := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Node("acme.Warp", "x", "y").Output("y", tensor.TypeFloat32, 2)
		_, err := session.OpenBytes(t.Context(), plugin.Bytes(), o)
		assert.ErrorContains(t, err, "build_in_background needs the fallback to run the whole model")
		o.Axes = map[string]session.Axis{"batch": {Min: 1, Max: 4}}
		_, err = session.OpenBytes(t.Context(), sessionNegate().Bytes(), o)
		assert.ErrorContains(t, err, `"batch"`)
	})
}

func TestBackgroundEnginesServeEveryShapeSoFar(t *testing.T) {
	inBackground(t, abi.Line10, func(t *testing.T, o *session.Options) {
		t.Setenv(fake.EnvBuildDelay, "200")
		s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), o))(t)
		for n := range int64(40) {
			negatedBy(t, s, 10+n)
		}
		negatedBy(t, s, 1000)
		require.NoError(t, s.WaitForEngines(t.Context()))
		for _, n := range []int64{10, 30, 49, 1000} {
			assert.Equal(t, session.BackendTensorRT, negatedBy(t, s, n))
		}
	})
}
