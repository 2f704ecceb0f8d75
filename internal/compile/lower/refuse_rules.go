package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/puretrt/puretrt/tensor"
)

const (
	reductions = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
	scatters   = "Scatter ScatterElements ScatterND"
	quantizers = "QuantizeLinear DequantizeLinear"
)

// everyParser holds the rules for all releases.
var everyParser = byOperator(ruleSet{
	"Abs Add Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Pow Shrink Sign Sub": {
		when("TensorRT does not compute with 8-bit integers as integers", func(n node) bool {
			return n.dataType(0) == tensor.TypeInt8 || n.dataType(0) == tensor.TypeUint8
		}),
	},
	"AveragePool":                {when("with ceil_mode and count_include_pad, TensorRT may divide the last window by another count", countsPadding)},
	"AveragePool MaxPool LpPool": {when("with ceil_mode, TensorRT keeps a last window that starts beyond the input", windowBeyondInput)},
	"BatchNormalization LayerNormalization": {
		when("TensorRT computes only the first output", node.usesExtraOutputs),
	},
	"ConvTranspose": {transposedPadding},
	"Dropout":       {when("before opset 12, TensorRT's mask says that everything was dropped", dropsWrongMask)},
	"AveragePool Conv ConvTranspose LpPool MaxPool": {oneOf("auto_pad", "", "NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID")},
	"DepthToSpace": {oneOf("mode", "CRD", "DCR")},
	"GridSample": {
		oneOf("mode", "bicubic", "bilinear", "cubic", "linear", "nearest"), oneOf("padding_mode", "border", "reflection", "zeros"),
		when("this TensorRT takes the mode names of opset 20 for nearest", func(n node) bool {
			mode := n.AttrString("mode", "")
			return n.target.misreadsGridSampleModes() && (mode == "linear" || mode == "cubic") && n.survey().parserOpset == 0
		}),
	},
	"Resize": {
		oneOf("nearest_mode", "", "ceil", "floor", "round_prefer_ceil", "round_prefer_floor"),
		when("TensorRT takes tf_half_pixel_for_nn for half_pixel, unless the mode is nearest", misplacesHalfPixel),
		when("this TensorRT can give wrong results for a Resize within an If, or of its transposed result", resizesAtAnIf),
	},
	"GlobalLpPool": {when("for an odd p, TensorRT does not take magnitudes", poolsSignedValues)},
	"GRU LSTM RNN": {ignores("layout", 0), oneOf("direction", "bidirectional", "forward", "reverse"), when("TensorRT may give activation_alpha and activation_beta to the wrong activation", func(n node) bool {
		return len(n.AttrFloats("activation_alpha"))+len(n.AttrFloats("activation_beta")) > 0
	})},
	"LSTM": {when("with clip, TensorRT clips the cell state too, where ONNX Runtime clips only the gates", func(n node) bool { return n.has("clip") })},
	"Loop": {when("TensorRT gives the scan outputs of a loop that can stop early a fixed length", scansUnknownLength)},
	"LpPool": {when(`TensorRT ignores the attribute "dilations"`, dilated), when("TensorRT pools over two or three axes", func(n node) bool {
		axes := len(n.AttrInts("kernel_shape"))
		return axes != 2 && axes != 3
	})},
	"NonMaxSuppression": {refuseSuppression},
	quantizers:          {quantization},
	"RandomNormal RandomNormalLike RandomUniform RandomUniformLike": {
		when(`TensorRT ignores the attribute "seed"`, func(n node) bool { return n.has("seed") }),
	},
	"ReduceLogSumExp": {when("TensorRT exponentiates without subtracting the maximum, which overflows", func(node) bool { return true })},
	"Resize Upsample": {fractionalScales},
	"RoiAlign":        {otherDefault("sampling_ratio", 1, 0)},
	"Scatter":         {oldScatter},
	"Scan": {
		when("TensorRT does not run the body once per batch item, as opset 8 asks", func(n node) bool { return n.opset() < 9 }),
		when("TensorRT counts a negative scan axis from the wrong end", hasNegativeScanAxis),
	},
	"Trilu":      {otherDefault("upper", 0, 1), when("TensorRT clears by multiplying with zero, which turns infinities into NaN", mayBeInfinite)},
	"CumSum":     {when("TensorRT may turn an infinity into NaN, or take it for another CumSum", needsPadding)},
	"LogSoftmax": {when("TensorRT takes the logarithm of Softmax, which underflows", func(node) bool { return true })},
	"Mod":        {when("TensorRT rounds the remainder of floats where the quotient is large", inexactFloatMod)},
})

// olderParser holds the further rules for line 8.
var olderParser = byOperator(ruleSet{
	"BatchNormalization LayerNormalization": {when("TensorRT computes only the first output", func(n node) bool { return len(n.GetOutput()) > 1 })},
	"Cast": {when("this TensorRT takes int8 for a quantized type", func(n node) bool {
		return n.AttrInt("to", 0) == int64(tensor.TypeInt8) || n.dataType(0) == tensor.TypeInt8
	})},
	"Constant": {when("this TensorRT misreads value_int and value_ints", func(n node) bool {
		return n.AttrInt("value_int", 0) != 0 || n.has("value_ints")
	})},
	"Conv ConvTranspose Gemm LayerNormalization Slice Split Squeeze Trilu " + quantizers: {
		when("this TensorRT reads an optional input that has an empty name", func(n node) bool { return slices.Contains(n.GetInput(), "") }),
	},
	"Clip Dropout": {when("this TensorRT reads an optional input that has an empty name", func(n node) bool {
		last := map[string]int{"Clip": 1, "Dropout": 2}[n.GetOpType()]
		return len(n.GetInput()) == last+1 && !n.given(last)
	})},
	"Dropout":            {when("with a mask output, this TensorRT renames the model's input", renamesInput)},
	"GridSample":         {when("this TensorRT mixes up different GridSamples of one grid", sharesGrid)},
	"GroupNormalization": {when("this TensorRT scales by group, and opset 21 by channel", func(n node) bool { return n.opset() >= 21 })},
	"InstanceNormalization " + quantizers: {
		when("this TensorRT reads float16 scales as float32", func(n node) bool { return n.dataType(1) == tensor.TypeFloat16 }),
	},
	"If":       {wideIf},
	"LpPool":   {ignores("ceil_mode", 0)},
	quantizers: {ignores("block_size", 0)},
	reductions: {when("this TensorRT ignores an axes input, and these axes are not constant", func(n node) bool {
		_, known := n.Operand(1).Ints()
		return n.given(1) && !known
	})},
	reductions + " ReduceLogSum ReduceSum": {when("this TensorRT mistakes what empty axes mean", hasEmptyAxes)},
	"Resize": {ignores("antialias", 0), ignoresString("keep_aspect_ratio_policy", "stretch"),
		when(`TensorRT ignores the attribute "axes"`, func(n node) bool { return n.has("axes") })},
	scatters: {ignoresString("reduction", "none")},
	"Shape":  {ignores("start", 0), when(`TensorRT ignores the attribute "end"`, func(n node) bool { return n.has("end") })},
	"Split":  {when("this TensorRT drops the remainder where num_outputs does not divide the axis", splitsUnevenly)},
})

func negative[T int64 | float64](v T) bool { return v < 0 }

func ignores(attribute string, harmless int64) rule {
	return when(fmt.Sprintf("TensorRT ignores the attribute %q", attribute), func(n node) bool { return n.AttrInt(attribute, harmless) != harmless })
}

func ignoresString(attribute, harmless string) rule {
	return when(fmt.Sprintf("TensorRT ignores the attribute %q", attribute), func(n node) bool { return n.AttrString(attribute, harmless) != harmless })
}

// oneOf refuses an unknown value of an attribute, for which the parser silently takes one of its own choice.
func oneOf(attribute string, known ...string) rule {
	return func(n node) string {
		if value := n.AttrString(attribute, known[0]); !slices.Contains(known, value) {
			return fmt.Sprintf("TensorRT does not know %q as a value of the attribute %q, and would use another", value, attribute)
		}
		return ""
	}
}

func otherDefault(attribute string, theirs, right int) rule {
	return when(fmt.Sprintf("TensorRT takes a missing %q for %d, not %d: set it in the model", attribute, theirs, right),
		func(n node) bool { return !n.has(attribute) })
}

// scansUnknownLength reports whether a Loop has scan outputs and may stop before its trip count.
func scansUnknownLength(n node) bool {
	if len(n.GetOutput()) <= len(n.GetInput())-2 {
		return false
	}
	if !n.given(0) || n.holds(0, func(trips float64) bool { return trips >= math.MaxInt32 }) {
		return true
	}
	if !n.given(1) {
		return false
	}
	isTrue := func(v float64) bool { return v != 0 }
	if len(n.Bodies) == 0 {
		return true
	}
	body := n.Bodies[0]
	next := at(body.Outputs, 0, nil).Through("Identity", "Cast")
	values, _ := n.numbers(next)
	stays := next == at(body.Inputs, 1, nil) || slices.ContainsFunc(values, isTrue)
	return !stays || !n.holds(1, isTrue)
}

func quantization(n node) string {
	unsigned := n.dataType(2) == tensor.TypeUint8 || n.dataType(0) == tensor.TypeUint8
	if n.GetOpType() == "QuantizeLinear" && !n.given(2) {
		to := n.AttrInt("output_dtype", 0)
		unsigned = to == 0 || to == int64(tensor.TypeUint8)
	}
	// The DLA's parser flag lets a constant zero point of either type through.
	asymmetric := n.target.DLAUint8 && (n.given(2) || n.GetOpType() == "DequantizeLinear")
	switch {
	case unsigned && !asymmetric:
		return "TensorRT quantizes to int8, not uint8"
	case n.fed(2) || !asymmetric && n.holds(2, func(v float64) bool { return v != 0 }):
		return "TensorRT takes every zero point for 0"
	case !n.has("axis") && n.declaresScales() && n.AttrInt("block_size", 0) == 0:
		return `TensorRT takes a missing "axis" for 0, not 1: set it in the model`
	}
	return ""
}
