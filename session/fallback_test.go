package session_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func TestFallbackGPUNeverMovesToTheCPU(t *testing.T) {
	if _, err := session.FallbackGPUVersion(); err == nil {
		t.Skip("SKIPPED: this test needs a machine without the CUDA provider")
	}
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := sessionNegate().File(t)
		// TensorRT takes all of the first, and none of the second.
		for _, setting := range []string{"fallback=1", "trt_op_types_to_exclude=Neg", "build_in_background=1"} {
			_, err := session.Open(t.Context(), path, optionsFor(t, g, "fallback_gpu=1", setting))
			assert.ErrorContains(t, err, "fallback_gpu", setting)
			assert.ErrorContains(t, err, "puretrt install onnxruntime-gpu", setting)
		}
		_, err := session.Open(t.Context(), path, optionsFor(t, g, "fallback_gpu=1", "fallback=0"))
		assert.ErrorContains(t, err, "contradicts fallback=0")
	})
}

func TestFallbackWithItsOwnThreads(t *testing.T) {
	orttest.Require(t)
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := sessionNegate().File(t)
		_, err := session.Open(t.Context(), path, optionsFor(t, g, "fallback_threads=3"))
		assert.ErrorContains(t, err, "fallback_threads does nothing without fallback=1")
		s := harness.Open(session.Open(t.Context(), path, optionsFor(t, g, "fallback=1", "fallback_threads=3", "trt_op_types_to_exclude=Neg")))(t)
		require.NoError(t, sessionRunNegate(t.Context(), t, s, 3))
		assert.Equal(t, "cpu", s.Report().Partitions[0].Provider)
	})
}

func TestRunsGoOnWhileCapturesArePaused(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		s := harness.Open(session.Open(t.Context(), optionsModel(2, 1).File(t), optionsFor(t, g)))(t)
		in := tensor.Map{}
		for _, info := range s.Inputs() {
			in[info.Name] = tensor.Zeros(info.DataType, info.Shape...)
		}
		captures := func() int64 {
			for range 5 {
				harness.Must(s.Run(t.Context(), in))(t)
			}
			return s.Report().Captures
		}
		resume := native.PauseCaptures()
		assert.Zero(t, captures())
		resume()
		assert.Positive(t, captures())
	})
}

// The CUDA provider pauses captures while it waits for the whole GPU, which would spoil one. RTX may capture in any run.
func TestAPauseOfCapturesHoldsBackRTX(t *testing.T) {
	for line, held := range map[abi.Line]bool{abi.LineRTX: true, abi.Line10: false} {
		harness.On(t, line, func(t *testing.T, g *harness.Target) {
			s := harness.Open(session.OpenBytes(t.Context(), sessionNegate().Bytes(), sessionCold(t, g.Lib)))(t)
			require.NoError(t, sessionRunNegate(t.Context(), t, s, 2))
			resume, done := native.PauseCaptures(), make(chan error, 1)
			go func() { done <- sessionRunNegate(t.Context(), t, s, 2) }()
			if held {
				assert.Never(t, func() bool { return len(done) > 0 }, 50*time.Millisecond, time.Millisecond)
				resume()
			} else {
				defer resume()
			}
			assert.NoError(t, <-done)
		})
	}
}
