package lower_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

var attr = onnxtest.Attr

func ints(v ...int64) tensor.Tensor     { return tensor.Of(v, int64(len(v))) }
func floats(v ...float32) tensor.Tensor { return tensor.Of(v, int64(len(v))) }

// operands starts a model with what the cases read, and the outputs "y" and "extra".
func operands() *onnxtest.Graph {
	return onnxtest.New().
		Input("x", tensor.TypeFloat32, 1, 2, 4, 4).Input("loose", tensor.TypeFloat32, "N", 2, "H", "W").
		Input("fed", tensor.TypeInt64, 1).Input("flag", tensor.TypeBool).Input("scales", tensor.TypeFloat32, 4).
		Input("oneClass", tensor.TypeFloat32, 1, 1, 9).Input("classes", tensor.TypeFloat32, 1, 2, 9).Input("crowd", tensor.TypeFloat32, 1, 1, 8400).
		Init("one", ints(1)).Init("minus", ints(-1)).Init("none", ints()).Init("wide", ints(1<<40)).Init("end", ints(math.MaxInt64)).
		Init("f", floats(1)).Init("perChannel", floats(1, 2)).Init("inf", floats(float32(math.Inf(-1)))).Init("true", tensor.Of([]bool{true}, 1)).
		Init("double", floats(1, 1, 2, 2)).Init("half", floats(1, 1, 0.5, 0.5)).Init("odd", floats(1, 1, 0.6, 0.6)).
		Init("i0", tensor.Of([]int8{0}, 1)).Init("i1", tensor.Of([]int8{1}, 1)).Init("u0", tensor.Of([]uint8{0}, 1)).
		Init("f16", tensor.Zeros(tensor.TypeFloat16, 2)).Init("kernel", tensor.Zeros(tensor.TypeFloat32, 2, 2, 3, 3)).
		Output("y", tensor.TypeUndefined, nil).Output("extra", tensor.TypeUndefined, nil)
}

func one(op, inputs string, attrs ...*onnx.AttributeProto) *onnxtest.Graph {
	return operands().Node(op, inputs, "y", attrs...)
}

func loop(inputs, condition string) *onnxtest.Graph {
	return one("Loop", inputs, attr("body", onnxtest.New().Input("i", tensor.TypeInt64).Input("c", tensor.TypeBool).
		Node(condition, "c", "next").Node("Neg", "x", "item").Output("next", tensor.TypeBool).Output("item", tensor.TypeFloat32, nil)))
}

func pool(op, input string, kernel, stride int, attrs ...*onnx.AttributeProto) *onnxtest.Graph {
	return one(op, input, append(attrs, attr("ceil_mode", 1), attr("kernel_shape", []int{kernel, kernel}), attr("strides", []int{stride, stride}))...)
}

func release(line abi.Line, major, minor int) lower.Target {
	v := abi.Version{Line: line, Major: major, Minor: minor}
	table, err := abi.Resolve(v, true)
	if err != nil {
		panic(err)
	}
	return lower.Target{Version: v, Has: table.Has}
}

var (
	line8, line11       = release(abi.Line8, 8, 6), release(abi.Line11, 11, 4)
	earlyLine10, line10 = release(abi.Line10, 10, 1), release(abi.Line10, 10, 16)
	rtx14, rtx17        = release(abi.LineRTX, 1, 4), release(abi.LineRTX, 1, 7)
)

type refusal struct {
	graph *onnxtest.Graph
	text  string
}

// refusesLast wants the graph's last node refused, and no other.
func refusesLast(t *testing.T, c refusal, targets ...lower.Target) {
	t.Helper()
	m := c.graph.Model()
	last := len(m.GetGraph().GetNode()) - 1
	for _, l := range targets {
		if refused := lower.Refusals(m, l); assert.Len(t, refused, 1, "%v on %+v", m.GetGraph().GetNode()[last], l.Version) {
			assert.Equal(t, last, refused[0].Index)
			assert.Contains(t, refused[0].Reason, c.text)
		}
	}
}

func TestScatterBeforeOpset11(t *testing.T) {
	scatter := func(indices ...int64) *onnxtest.Graph {
		return onnxtest.New().Opset("", 10).Input("x", tensor.TypeFloat32, 2).Init("i", tensor.Of(indices, 2)).Node("Scatter", "x i x", "y")
	}
	refusesLast(t, refusal{scatter(1, 1), "may repeat"}, line8, rtx17)
	assert.Empty(t, lower.Refusals(scatter(1, 0).Model(), line8))
}

func TestRefusedEverywhere(t *testing.T) {
	stride2 := attr("strides", []int{2, 2})
	for _, c := range []refusal{
		{operands().Node("Identity", "i1", "extra").Node("Add", "extra extra", "y"), "8-bit"},
		{pool("AveragePool", "x", 3, 2, attr("count_include_pad", 1)), "count_include_pad"},
		{pool("MaxPool", "x", 1, 2), "beyond the input"},
		{pool("MaxPool", "loose", 2, 2, attr("pads", []int{1, 1, 1, 1})), "beyond the input"},
		{operands().Node("LayerNormalization", "x f f", "y extra"), "first output"},
		{one("ConvTranspose", "x kernel", stride2, attr("auto_pad", "SAME_UPPER")), "other side"},
		{one("ConvTranspose", "x kernel", stride2, attr("output_shape", []int{8, 8})), "other side"},
		{one("ConvTranspose", "loose kernel", stride2, attr("output_shape", []int{9, 9})), "other side"},
		{one("ConvTranspose", "x kernel", attr("auto_pad", "VALID"), attr("output_padding", []int{1, 1})), "ignores"},
		{one("ConvTranspose", "x kernel scales", stride2, attr("output_padding", []int{1, 1})), "bias"},
		{operands().Opset("", 11).Node("Dropout", "f", "y extra"), "mask"},
		{one("Conv", "x kernel", attr("auto_pad", "SAME")), `"SAME"`},
		{one("DepthToSpace", "x", attr("mode", "dcr")), `"dcr"`},
		{one("GridSample", "x x", attr("mode", "trilinear")), `"trilinear"`},
		{one("GridSample", "x x", attr("padding_mode", "reflect")), `"reflect"`},
		{one("LSTM", "x f f", attr("direction", "backward")), `"backward"`},
		{one("Resize", "x _ double", attr("nearest_mode", "round")), `"round"`},
		{one("Resize", "x _ double", attr("mode", "linear"), attr("coordinate_transformation_mode", "tf_half_pixel_for_nn")), "half_pixel"},
		{one("GlobalLpPool", "x", attr("p", 1)), "magnitudes"},
		{one("LSTM", "x f f", attr("clip", 0.5)), "cell state"},
		{one("LSTM", "x f f", attr("layout", 1)), `"layout"`},
		{one("GRU", "x f f", attr("activation_alpha", []float32{2})), "activation_alpha"},
		{loop("_ true", "Identity"), "scan outputs"},
		{loop("end true", "Identity"), "scan outputs"},
		{loop("fed flag", "Identity"), "scan outputs"},
		{loop("fed true", "Not"), "scan outputs"},
		{one("LpPool", "x", attr("kernel_shape", []int{2, 2, 2, 2})), "two or three axes"},
		{one("LpPool", "x", attr("dilations", []int{2, 2})), `"dilations"`},
		{one("NonMaxSuppression", "x oneClass"), "max_output"},
		{one("NonMaxSuppression", "x oneClass one f"), "score_threshold"},
		{one("NonMaxSuppression", "x classes one f f"), "several classes"},
		{one("NonMaxSuppression", "x crowd one f f"), "5000"},
		{one("QuantizeLinear", "x f"), "uint8"},
		{one("QuantizeLinear", "x f u0"), "uint8"},
		{one("DequantizeLinear", "i0 f i1"), "zero point"},
		{one("DequantizeLinear", "i0 perChannel i0"), `"axis"`},
		{one("RandomNormalLike", "x", attr("seed", 1.0)), `"seed"`},
		{one("ReduceLogSumExp", "x"), "overflows"},
		{one("Resize", "x _ odd"), "0.6"},
		{one("Resize", "loose _ half"), "0.5"},
		{one("Upsample", "x scales"), "input"},
		{one("RoiAlign", "x f one"), `"sampling_ratio"`},
		{one("Scan", "_ x").Opset("", 8), "batch"},
		{one("Scan", "x", attr("scan_input_axes", []int{-1})), "negative"},
		{one("Trilu", "x"), `"upper"`},
		{one("Trilu", "x", attr("upper", 0)), "NaN"},
		{one("LogSoftmax", "x"), "underflows"},
		{one("Mod", "x x", attr("fmod", 1)), "quotient"},
		{one("NonMaxSuppression", "loose loose one f f"), "several classes"},
		{operands().Node("Expand", "inf one", "mask").Node("Trilu", "mask", "y", attr("upper", 1)), "NaN"},
		{one("custom.Relu", "x"), `"custom"`},
		{one("If", "flag", attr("then_branch", onnxtest.New().Node("Resize", "x _ odd", "a").Named("inner"))), "inner"},
	} {
		refusesLast(t, c, line8, line10, line11)
	}
}

func TestRefusedOnLine8(t *testing.T) {
	for _, c := range []refusal{
		{one("Mul", "fed wide"), "32-bit"},
		{one("Add", "fed end"), "32-bit"},
		{operands().Node("LayerNormalization", "x f f", "y unused"), "first output"},
		{one("Cast", "x", attr("to", int(tensor.TypeInt8))), "int8"},
		{one("Constant", "", attr("value_ints", []int{1})), "value_ints"},
		{one("Slice", "x one one _ one"), "empty name"},
		{one("Clip", "x _"), "empty name"},
		{operands().Node("Dropout", "x", "y extra"), "renames"},
		{one("GroupNormalization", "x f f").Opset("", 21), "channel"},
		{one("InstanceNormalization", "x f16 f16"), "float16"},
		{one("CumSum", "x one"), "infinity"},
		{one("ReduceMean", "x fed"), "axes input"},
		{one("ReduceSum", "x none"), "empty axes"},
		{one("ReduceSum", "x", attr("noop_with_empty_axes", 1)), "empty axes"},
		{one("Resize", "x _ _ fed", attr("antialias", 1)), `"antialias"`},
		{one("ScatterND", "x one x", attr("reduction", "add")), `"reduction"`},
		{one("Shape", "x", attr("start", 1)), `"start"`},
		{one("Shape", "x", attr("end", 0)), `"end"`},
		{one("Split", "x", attr("axis", -1), attr("num_outputs", 3)), "remainder"},
	} {
		refusesLast(t, c, line8)
		assert.Empty(t, lower.Refusals(c.graph.Model(), line10), c.text)
	}
}

func TestGridSampleOfOpset20(t *testing.T) {
	for _, mode := range []string{"linear", "cubic"} {
		g := one("GridSample", "x x", attr("mode", mode)) // at opset 17, where ForParser leaves it
		refusesLast(t, refusal{g, "opset 20"}, line8, line10, line11, rtx14, release(abi.LineRTX, 1, 5))
		assert.Empty(t, lower.Refusals(g.Model(), rtx17))
	}
}

func TestCustomOperatorsWithStandardNames(t *testing.T) {
	targets := []lower.Target{line8, earlyLine10, line10, rtx14, rtx17, line11}
	// The number of targets, oldest first, whose parser would look for a plugin of that name.
	for op, free := range map[string]int{
		"custom.Relu": 0, "custom.GroupNormalization": 0, "custom.Det": 1, "custom.Mish": 1, "custom.Gelu": 1, "custom.Attention": 2,
		"com.microsoft.RMSNormalization": 2, "custom.Swish": 2, "custom.LinearAttention": 4, "custom.SwiGLU": 5,
		"custom.MyPlugin": 6, "com.microsoft.Gelu": 6, "trt.Relu": 6,
	} {
		g := one(op, "x")
		for _, target := range targets[:free] {
			assert.Empty(t, lower.Refusals(g.Model(), target), "%s on %v", op, target.Version)
		}
		refusesLast(t, refusal{g, "ignores the domain"}, targets[free:]...)
	}
}

func TestAsymmetricQuantizationForTheDLA(t *testing.T) {
	dla := line10
	dla.DLAUint8 = true
	for _, g := range []*onnxtest.Graph{
		one("QuantizeLinear", "x f u0"), one("QuantizeLinear", "x f i1"), one("DequantizeLinear", "u0 f u0"), one("DequantizeLinear", "u0 f"),
	} {
		assert.NotEmpty(t, lower.Refusals(g.Model(), line10))
		assert.Empty(t, lower.Refusals(g.Model(), dla))
	}
	refusesLast(t, refusal{one("QuantizeLinear", "x f"), "uint8"}, dla)
}

func TestFloat64(t *testing.T) {
	to := func(dt tensor.DataType) *onnx.AttributeProto { return attr("to", int(dt)) }
	// "d" is an input, "wider" is exact in float32, and so is the constant "quarter" but not "tenth".
	start := func() *onnxtest.Graph {
		return operands().Input("d", tensor.TypeFloat64, 4).Node("Cast", "x", "wider", to(tensor.TypeFloat64)).
			Init("quarter", tensor.Of([]float64{0.25}, 1)).Init("tenth", tensor.Of([]float64{0.1}, 1))
	}
	body := onnxtest.New().Node("Exp", "wider", "e").Output("e", tensor.TypeFloat64, nil)
	allowed := line10
	allowed.Float64AsFloat32 = true
	for _, g := range []*onnxtest.Graph{
		start().Node("Add", "d d", "y"),
		start().Node("Identity", "d", "y"),
		start().Node("Mul", "wider wider", "y"),
		start().Node("Mul", "wider tenth", "inner"),
		start().Node("Exp", "wider", "inner"),
		start().Node("Less", "wider tenth", "y"),
		start().Node("Add", "wider quarter", "sum").Node("Sub", "sum wider", "inner"),
		start().Node("Cast", "fed", "y", to(tensor.TypeFloat64)),
		start().Node("Cast", "d", "y", to(tensor.TypeInt64)),
		start().Node("Constant", "", "y", attr("value", tensor.Of([]float64{0.1}, 1))),
		start().Node("If", "flag", "y", attr("then_branch", body), attr("else_branch", body)),
	} {
		refusesLast(t, refusal{g, "the fallback keeps the precision, and allow_float64_as_float32"}, line8, line10, rtx17)
		assert.Empty(t, lower.Refusals(g.Model(), allowed))
	}
	for _, g := range []*onnxtest.Graph{
		start().Node("Transpose", "wider", "y"),
		start().Node("Max", "wider quarter", "y"),
		start().Node("Less", "wider quarter", "y"),
		start().Node("Cast", "wider", "y", to(tensor.TypeInt64)),
		start().Node("Shape", "d", "y"),
		start().Node("Cast", "tenth", "y", to(tensor.TypeFloat32)),
		start().Node("Transpose", "d", "moved").Node("Cast", "moved", "y", to(tensor.TypeFloat32)),
		start().Node("Mul", "wider quarter", "product").Node("Cast", "product", "y", to(tensor.TypeFloat32)),
	} {
		assert.Empty(t, lower.Refusals(g.Model(), line10), "%v", g.Proto().GetNode())
	}
}

func TestWhatExportersWritePasses(t *testing.T) {
	stride2 := attr("strides", []int{2, 2})
	for _, g := range []*onnxtest.Graph{
		one("Slice", "x minus end"),
		one("Gather", "x minus"),
		one("Gather", "x fed"),
		operands().Node("Shape", "loose", "s", attr("start", 0)).Node("Gather", "s minus", "y"),
		operands().Opset("", 9).Node("Relu", "x", "a").Node("Dropout", "a", "y unused"),
		operands().Node("Add", "fed one", "i").Node("ScatterND", "x i x", "y", attr("reduction", "none")),
		one("Clip", "x _ f"),
		pool("MaxPool", "loose", 3, 2),
		pool("AveragePool", "loose", 2, 2),
		one("ConvTranspose", "loose kernel perChannel", stride2, attr("output_padding", []int{1, 1})),
		one("ConvTranspose", "loose kernel", attr("auto_pad", "SAME_UPPER")),
		one("ConvTranspose", "x kernel", stride2, attr("output_shape", []int{10, 7})),
		one("Resize", "loose _ double"),
		one("Resize", "x _ half"),
		one("Resize", "loose _ _ fed"),
		loop("fed true", "Identity"),
		loop("fed _", "Not"),
		one("NonMaxSuppression", "x oneClass end f f"),
		one("QuantizeLinear", "x f i0"),
		one("DequantizeLinear", "i1 perChannel i0", attr("axis", 0)),
		one("RandomNormalLike", "x"),
		one("ReduceSum", "x minus"),
		one("Split", "x", attr("axis", 1), attr("num_outputs", 2)),
		one("Trilu", "kernel", attr("upper", 0)),
		one("Mod", "x perChannel", attr("fmod", 1)),
		one("custom.Attention", "x"),
	} {
		assert.Empty(t, lower.Refusals(g.Model(), line8), "%v", g.Proto().GetNode())
	}
}
