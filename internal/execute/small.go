package execute

import (
	"context"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

// The CUDA provider waits for the GPU in each node whose output's shape depends on data, which takes tens of
// microseconds. The CPU does a small one in a few. So a step of only such nodes runs there, until it meets a large tensor.

// waitingOps are the operators that wait, and do little else.
var waitingOps = []string{"NonZero", "Range"}

// maxSmallElements is the size of the largest tensor that such a step takes or gives on the CPU.
const maxSmallElements = 1 << 14

// startOnCPU opens the CPU's session too, if the step is the CUDA provider's and has only nodes that wait.
func (s *step) startOnCPU(ctx context.Context) error {
	if !s.fallback.Load().HasGPU() {
		return nil
	}
	var described []string
	for _, n := range s.Model.GetGraph().GetNode() {
		if op := n.GetOpType(); slices.Contains(waitingOps, op) {
			described = append(described, fmt.Sprintf("%q (%s)", n.GetName(), op))
		} else if op != "Constant" {
			return nil
		}
	}
	if described == nil {
		return nil
	}
	s.smallNodes.Store(&described)
	return s.openExact(ctx)
}

// staysSmall reports whether the step still runs on the CPU, now that it has met these tensors of its signature.
func (s *step) staysSmall(signature []tensor.Info, tensors tensor.Map) bool {
	if s.smallNodes.Load() == nil {
		return false
	}
	if slices.ContainsFunc(signature, func(t tensor.Info) bool { return tensors[t.Name].Shape().Len() > maxSmallElements }) {
		s.smallNodes.Store(nil)
		return false
	}
	return true
}

// cpuNodes describes the nodes of a step of the CUDA provider that run on the CPU.
func (s *step) cpuNodes() []string {
	if nodes := s.smallNodes.Load(); nodes != nil {
		return slices.Clone(*nodes)
	}
	return s.fallback.Load().CPUNodes()
}
