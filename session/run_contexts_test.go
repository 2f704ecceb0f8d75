package session_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

func TestNewShapesMakeNoContextAndAllocateNoMemory(t *testing.T) {
	path := batchedRelu(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		s := harness.Open(session.Open(t.Context(), path, optionsFor(t, g, "profile_axes=batch:1..64")))(t)
		live := fake.Live()
		allocations := fake.Calls("cudaMalloc") + fake.Calls("cudaHostAlloc")
		for rows := range int64(64) {
			_, err := s.Run(t.Context(), tensor.Map{"x": tensor.Zeros(tensor.TypeFloat32, rows+1, 2)})
			require.NoError(t, err)
		}
		assert.ElementsMatch(t, live, fake.Live())
		assert.Equal(t, allocations, fake.Calls("cudaMalloc")+fake.Calls("cudaHostAlloc"))
	})
}

func TestContextsShareCompiledKernelsWithoutATimingCache(t *testing.T) {
	path := batchedRelu(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		if !g.Lib.Has(abi.FeatureRuntimeCache) {
			t.Skip("SKIPPED: only TensorRT for RTX compiles kernels at run time")
		}
		made, set := fake.Calls("VRuntimeConfig.createRuntimeCache"), fake.Calls("VRuntimeConfig.setRuntimeCache")
		s := harness.Open(session.Open(t.Context(), path, optionsFor(t, g, "profile_axes=batch:1..8", "trt_timing_cache_enable=0")))(t)
		for range 2 { // Each call holds a lane, which has its own context.
			defer harness.Must(s.Prepare(t.Context(), map[string]tensor.Shape{"x": {1, 2}}))(t).Release()
		}
		assert.Equal(t, made+1, fake.Calls("VRuntimeConfig.createRuntimeCache"))
		assert.Equal(t, set+2, fake.Calls("VRuntimeConfig.setRuntimeCache"))
		assert.Empty(t, s.Report().Partitions[0].KernelCache)
	})
}

// Once a graph is replayed, runs take a shorter way, which must refuse what the long way refuses.
func TestReplayedRunsAreStillChecked(t *testing.T) {
	const width = 4
	path := onnxtest.New().Input("x", tensor.TypeFloat32, 1, width).Node("Add", "x x", "y").Output("y", tensor.TypeFloat32, 1, width).File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		s := harness.Open(session.Open(t.Context(), path, optionsFor(t, g)))(t)
		row := func(value float32) tensor.Tensor {
			return tensor.Of(slices.Repeat([]float32{value}, width), 1, width)
		}
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		var runs int64
		for i, bad := range []tensor.Map{
			{"z": row(1)}, {"x": row(1), "z": row(1)}, {"x": tensor.Zeros(tensor.TypeInt32, 1, width)},
			{"x": tensor.Zeros(tensor.TypeFloat32, width, 1)}, {"x": tensor.Of([]float32{1}, 1, width)},
		} {
			for range 3 {
				runs++
				x := row(float32(runs))
				out := tensor.Map{"y": x}
				require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": x}, out))
				assert.Equal(t, harness.Floats(t, row(float32(2*runs))), harness.Floats(t, out["y"]))
			}
			_, err := s.Run(t.Context(), bad)
			require.ErrorIs(t, err, trt.ErrInput, i)
			_, err = s.Run(canceled, tensor.Map{"x": row(1)})
			require.ErrorIs(t, err, context.Canceled)
		}
		stats := s.Report().Partitions[0]
		assert.Equal(t, runs, stats.Runs)
		if g.Lib.Has(abi.FeatureOwnGraphs) {
			return
		}
		assert.Equal(t, runs-1, stats.Replays)
		fake.Fail("cudaGraphLaunch", 1, 1)
		_, err := s.Run(t.Context(), tensor.Map{"x": row(1)})
		require.Error(t, err)
		out := harness.Must(s.Run(t.Context(), tensor.Map{"x": row(3)}))(t)
		assert.Equal(t, harness.Floats(t, row(6)), harness.Floats(t, out["y"]))
	})
}

// Line 8 takes int64 inputs as int32, on the shorter way too.
func TestReplayedRunsNarrowTheirInputs(t *testing.T) {
	path := onnxtest.New().Input("ids", tensor.TypeInt64, 2).Node("Cast", "ids", "y", onnxtest.Attr("to", 1)).Output("y", tensor.TypeFloat32, 2).File(t)
	optionsEach(t, func(t *testing.T, g *harness.Target) {
		if g.Lib.Has(abi.FeatureInt64) {
			t.Skip("SKIPPED: this line has int64")
		}
		s := harness.Open(session.Open(t.Context(), path, optionsFor(t, g)))(t)
		for _, bad := range []tensor.Tensor{tensor.Of([]int64{1 << 40, 0}, 2), tensor.Of([]int32{1, 2}, 2), tensor.Of([]int64{1}, 2)} {
			for n := range int64(4) {
				out := harness.Must(s.Run(t.Context(), tensor.Map{"ids": tensor.Of([]int64{n, -n - 1}, 2)}))(t)
				assert.Equal(t, []float64{float64(n), float64(-n - 1)}, harness.Floats(t, out["y"]))
			}
			_, err := s.Run(t.Context(), tensor.Map{"ids": bad})
			require.ErrorIs(t, err, trt.ErrInput, bad)
		}
	})
}
