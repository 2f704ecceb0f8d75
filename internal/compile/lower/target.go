package lower

import (
	"slices"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx"
)

// Target is the TensorRT that a model is lowered for.
type Target struct {
	Version abi.Version
	Has     func(abi.Feature) bool
	// Plugins are the names of the registered plugins.
	Plugins []string
	// ExcludeOps are left as they are, so that partitioning finds them (trt_op_types_to_exclude).
	ExcludeOps []string
	// DLAUint8 says that the parser is told to take uint8 and zero points other
	// than 0 (trt_dla_enable_uint8_asymmetric_quantization).
	DLAUint8 bool
	// Largest has the largest shapes of the inputs that the user's profiles bound.
	Largest map[string][]int64
	// Float64AsFloat32 lets TensorRT compute float64 in float32 (allow_float64_as_float32).
	Float64AsFloat32 bool
	// AllowOverflow says that the user vouches for the range of the model's floats (allow_overflow).
	AllowOverflow bool
	// ReducedPrecision says that the user has asked for FP16, BF16 or INT8.
	ReducedPrecision bool
	// CalibratedInt8 says that it is INT8, so that TensorRT may quantize the operands of any layer.
	CalibratedInt8 bool
	// FallbackOnGPU says that the fallback is the CUDA provider, whose indices need guards too.
	FallbackOnGPU bool

	// indicesOnly says that no node is for TensorRT.
	indicesOnly bool
}

func everyTarget(Target) bool { return true }

// allowsOverflow is true of reduced precision too: to ask for FP16 is to accept its range.
func (t Target) allowsOverflow() bool { return t.AllowOverflow || t.ReducedPrecision }

// hasOlderParser is true of line 8, which also computes int64 in 32 bits.
func (t Target) hasOlderParser() bool { return !t.Has(abi.FeatureInt64) }

// before reports whether the target is of a line, and older than one of its minor releases.
func (t Target) before(line abi.Line, minor int) bool {
	return t.Version.Line == line && t.Version.Minor < minor
}

// misreadsGridSampleModes reports whether the parser takes "linear" and "cubic",
// the names since opset 20, for "nearest". Only RTX has learnt them, in 1.6.
func (t Target) misreadsGridSampleModes() bool {
	return t.Version.Line != abi.LineRTX || t.before(abi.LineRTX, 6)
}

// line8Lacks are the operators up to opset 17 that line 8's parser looks for among the plugins.
var line8Lacks = onnx.Ops(`Bernoulli BitShift BlackmanWindow CastLike Compress ConcatFromSequence ConvInteger DFT Det
	DynamicQuantizeLinear HammingWindow HannWindow Hardmax MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial
	NegativeLogLikelihoodLoss QLinearConv QLinearMatMul STFT SoftmaxCrossEntropyLoss SplitToSequence Unique`)

// claims reports whether the parser takes a node of this name, in any domain, for
// the standard operator. From line 10 on it claims every name of the opsets that it
// knows, even those that it cannot run. A release that is not listed may know any.
func (t Target) claims(op string) bool {
	opset := onnx.Introduced(op)
	switch {
	case opset == 0:
		return false
	case t.hasOlderParser():
		return opset <= 17 && !line8Lacks[op] || op == "GroupNormalization"
	case t.before(abi.Line10, 14):
		return opset <= 22
	case t.before(abi.Line10, 17), t.before(abi.LineRTX, 5):
		return opset <= 24
	case t.before(abi.LineRTX, 8):
		return opset <= 27
	}
	return true
}

// runs reports whether the parser has more than the name of one of the operators that have a rewrite for older parsers.
func (t Target) runs(op string) bool {
	switch op {
	case "RMSNormalization", "RotaryEmbedding", "TensorScatter":
		return t.claims(op) && !t.before(abi.Line10, 15)
	case "Swish":
		return t.Version.Line == abi.LineRTX && !t.before(abi.LineRTX, 7)
	}
	return t.claims(op)
}

// hasSuppression reports whether the target has an NMS layer.
func (t Target) hasSuppression() bool { return t.Version.Line != abi.LineRTX }

// lacksSTFT is true of the parsers before 10.5.
func (t Target) lacksSTFT() bool { return t.hasOlderParser() || t.before(abi.Line10, 5) }

// from107 is true of release 10.7 and all that followed it, RTX among them.
func (t Target) from107() bool { return !t.hasOlderParser() && !t.before(abi.Line10, 7) }

// floorsInFloat reports whether the floor division of integers goes through float32: 18542495 mod 32 gives -1.
// It does on line 8 too, where [Guard] rewrites only what ranges cannot prove small.
func (t Target) floorsInFloat() bool { return t.from107() }

// losesInfinitiesInTopK reports whether TopK, which also serves ArgMax and ArgMin, gives the index -1 where it should find -Inf.
// That was seen on line 8, and is assumed of line 10, which has its kernels.
func (t Target) losesInfinitiesInTopK() bool {
	return t.hasOlderParser() || t.Version.Line == abi.Line10
}

// losesNaNInRelu reports whether Relu gives 0 for a NaN. That was seen on line 8, and only RTX is known to keep it.
func (t Target) losesNaNInRelu() bool { return t.Version.Line != abi.LineRTX }

// simplifiesFloats reports whether TensorRT leaves out casts and takes shortcuts with constants and
// subnormals, although the user wants the model's own types. The kernels that RTX generates keep the casts and the infinities.
func (t Target) simplifiesFloats() bool { return t.hasOlderParser() && !t.ReducedPrecision }

// mergesCumSums reports whether CumSums of equal data are taken for the same, whatever their axes and directions.
func (t Target) mergesCumSums() bool { return t.from107() }

// misplacesResizeAtIf reports whether a Resize next to an If can give wrong results at dynamic shapes.
func (t Target) misplacesResizeAtIf() bool { return t.from107() }

// loopsForCumSum reports whether the parser makes a loop of a CumSum, as it did before 10.8 had a layer for it.
func (t Target) loopsForCumSum() bool { return t.hasOlderParser() || t.before(abi.Line10, 8) }

// prefersPlugin reports whether the parser runs a plugin in place of a model's
// function of this name. Line 8 knows no functions, and 10.7 put plugins first.
func (t Target) prefersPlugin(function string) bool {
	return slices.Contains(t.Plugins, function) && !t.claims(function) && !t.before(abi.Line10, 7)
}
