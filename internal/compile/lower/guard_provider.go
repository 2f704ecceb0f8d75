package lower

import (
	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
)

// GuardIndices is [Guard] for a model that runs on ONNX Runtime's CUDA provider alone. Like TensorRT, that gathers
// zeros from outside a table, scatters in no order and divides by zero. Its integers have 64 bits.
func GuardIndices(m *onnx.Model) (Result, error) {
	t := Target{Has: func(abi.Feature) bool { return true }, FallbackOnGPU: true, indicesOnly: true}
	m, err := inline(m, t, map[string]int{})
	if err != nil {
		return Result{}, err
	}
	return Guard(m, t), nil
}

// guardForProvider guards a node that TensorRT will not run.
func (s *guarded) guardForProvider() {
	switch {
	case !s.guard.target.FallbackOnGPU: // The CPU checks its indices itself.
		s.keep()
	case len(s.Bodies) > 0:
		s.guardBodies()
	case indexers[s.Op()] && s.Op() != "OneHot":
		s.guardIndices()
	default:
		s.checkSizes()
		s.checkPositions()
		s.checkDivisor()
		s.keep()
	}
}
