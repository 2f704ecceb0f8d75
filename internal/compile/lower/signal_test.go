package lower_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestSTFT(t *testing.T) {
	for _, target := range []lower.Target{line8, earlyLine10} {
		checkRewrite(t, target, "STFT", func(s *sample) {
			length, onesided := s.between(1, 40), s.between(0, 1)
			shape := []int64{s.between(1, 3), length + s.between(0, 30), s.between(1, 2-onesided)}
			if shape[2] == 1 && s.flip() {
				shape = shape[:2]
			}
			s.feed("x", s.floats(shape...), 0, 1)
			if s.flip() {
				s.Init("window", s.floats(length))
			} else {
				s.feed("window", s.floats(length))
			}
			s.Init("step", tensor.Of([]int64{s.between(1, 12)})).Init("length", tensor.Of([]int64{length})).
				Node("STFT", "x step "+pick(s, "window", "window length", "_ length"), "y", attr("onesided", onesided))
			s.result(tensor.TypeFloat32, "y")
			s.tolerance = 1e-3 // ONNX Runtime is less exact where the length is no power of 2.
		})
	}
}

func TestGuardSTFT(t *testing.T) {
	checkGuard(t, line8, func(s *sample) {
		s.feed("x", s.floats(2, s.between(1, 20), 1), 0, 1)
		s.Init("step", tensor.Of([]int64{s.between(1, 12)})).Init("window", s.floats(s.between(1, 12))).Node("STFT", "x step window", "y")
		s.result(tensor.TypeFloat32, "y")
		s.tolerance = 1e-3
	}, func(s *sample, r guardedRun) { require.Empty(s.t, r.Counts, "the host does the check") })
}

func TestSTFTThatStays(t *testing.T) {
	stft := func(step, length int64) *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, 1, "L", 1).Init("step", tensor.Of([]int64{step})).Init("length", tensor.Of([]int64{length})).
			Node("STFT", "x step _ length", "y").Output("y", tensor.TypeFloat32, nil)
	}
	assertUntouched(t, stft(0, 8), line8)
	assertUntouched(t, stft(-1, 8), line8)
	assertUntouched(t, stft(1, 0), line8)
	assertUntouched(t, stft(1, 4097), line8)
	assertUntouched(t, stft(1, 8), release(abi.Line10, 10, 5))
	assertUntouched(t, stft(1, 8), rtx14)
}
