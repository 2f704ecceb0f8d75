package partition

import "github.com/puretrt/puretrt/internal/onnx"

// With the fallback on the GPU, a cut costs a launch of the engine, a call of ONNX Runtime and a copy. An engine gains the
// launches of the kernels that it replaces, and has faster products. Both are counted here in launches of a small kernel.
const (
	cutCost     = 4
	productGain = 4
	// largeWeight is the number of elements from which a product pays for both cuts by itself.
	largeWeight = 1 << 16
)

var (
	products = onnx.Ops("Attention Conv ConvTranspose Einsum GRU Gemm LSTM MatMul RNN")
	// views launch no kernel.
	views = onnx.Ops("Constant Flatten Identity Reshape Shape Size Squeeze Unsqueeze")
)

// dropUnprofitable sends to the fallback each segment that would gain less as an engine than its cuts to the fallback cost.
func (s *splitter) dropUnprofitable(segments []segment) {
	for i, r := range segments {
		cost := 0
		for _, k := range []int{i - 1, i + 1} {
			if k >= 0 && k < len(segments) && segments[k].backend == Fallback {
				cost += cutCost
			}
		}
		if r.backend != TensorRT || s.gain(r.nodes) >= cost {
			continue
		}
		segments[i].backend = Fallback
		for _, n := range r.nodes {
			n.demote("its partition is too small to pay for an engine of its own (trt_min_subgraph_size=1 gives it one)")
		}
	}
}

func (s *splitter) gain(nodes []*node) (gain int) {
	for _, n := range nodes {
		switch op := n.proto.Op(); {
		case views[op] || !n.variable:
		case products[op]:
			gain += productGain
			for _, v := range n.reads {
				if v.constant() && v.Type.Shape.Len() >= largeWeight {
					gain += 2 * cutCost
				}
			}
		default:
			gain += len(s.within(n.proto))
		}
	}
	return gain
}
