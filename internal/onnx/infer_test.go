package onnx_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func vector(v ...int64) tensor.Tensor { return tensor.Of(v, int64(len(v))) }

// eval returns d's value as a check on the host finds it, unless it depends on more than the shapes of the inputs.
func eval(d onnx.Dim, shapes map[string]tensor.Shape) (int64, bool) {
	positions, facts := map[string]int{}, []onnx.InputFacts{}
	for name, shape := range shapes {
		positions[name], facts = len(facts), append(facts, onnx.InputFacts{Shape: shape})
	}
	if n, fixed := d.Int(); fixed { // which may have more bits than a float
		return n, true
	}
	f, ok := d.Formula(positions)
	n := f.Eval(facts)
	return int64(n), ok && math.Abs(n) < 1<<53
}

func TestSymbolicShapes(t *testing.T) {
	attr := onnxtest.Attr
	g := onnxtest.New().Input("x", f32, "batch", "length", 12).Input("past", f32, "batch", "?", 12).Input("other", f32, "?").
		Init("table", tensor.Zeros(f32, 512, 12)).Init("zero", vector(0)).Init("one", vector(1)).Init("heads", vector(-1, 4)).Init("two", vector(2)).
		Node("Shape", "x", "shape").Node("Gather", "shape one", "length").Node("Slice", "table zero length zero", "positions").
		Node("Add", "x positions", "sum").Node("Concat", "past sum", "all", attr("axis", 1)).Value("all", f32, 1, 7, 12).
		Node("Shape", "all", "lead", attr("end", 2)).Node("Concat", "lead heads", "target", attr("axis", 0)).Node("Reshape", "all target", "split").
		Node("NonZero", "other", "found").Node("Neg", "found", "y").Output("y", tensor.TypeUndefined, nil).Model().Index()
	for name, want := range map[string]string{
		"positions": "[min(512,in0.1) 12]", "sum": "[in0.0 in0.1 12]", "split": "[in0.0 in0.1+in1.1 3 4]", "other": "[in2.0]",
	} {
		assert.Equal(t, want, fmt.Sprint(g.Lookup(name).Dims), name)
	}
	assert.Equal(t, tensor.Shape{-1, -1, 12}, g.Lookup("all").Type.Shape, "the file's sizes may be those of one run")
	assert.Equal(t, "[in0.0 in0.1+in1.1 -1 4]", fmt.Sprint(g.Lookup("target").Elements()))

	shapes := map[string]tensor.Shape{"x": {2, 5, 12}, "past": {2, 30, 12}, "other": {9}}
	size, known := eval(g.Lookup("split").Dim(1), shapes)
	assert.True(t, known && size == 35)
	count := g.Lookup("y").Dim(1)
	_, known = eval(count, shapes)
	assert.False(t, known)
	assert.True(t, count.Equal(g.Lookup("found").Dim(-1)))
}

func TestFormulasAgreeWithNumbers(t *testing.T) {
	axes := onnxtest.New().Input("x", f32, "a", "b", "c").Model().Index().Inputs[0].Dims
	harness.Property(t, 2000, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(0, 9), 3, 3).Draw(t, "sizes")
		dims, numbers := slices.Clone(axes), slices.Clone(sizes)
		for range 8 {
			i, j := rapid.IntRange(0, len(dims)-1).Draw(t, "i"), rapid.IntRange(0, len(dims)-1).Draw(t, "j")
			a, b, x, y := dims[i], dims[j], numbers[i], numbers[j]
			if rapid.Bool().Draw(t, "fixed") {
				y = rapid.Int64Range(-4, 6).Draw(t, "number")
				b = onnx.Fixed(y)
			}
			require.False(t, a.AtMost(b) && x > y || a.Equal(b) && x != y, "%s, %s", a, b)
			d, n := a.Add(b), x+y
			switch op := rapid.IntRange(0, 5).Draw(t, "op"); {
			case op == 1:
				d, n = a.Sub(b), x-y
			case op == 2 && math.Abs(float64(x*y)) < 1e4:
				d, n = a.Mul(b), x*y
			case op == 3 && y != 0:
				d, n = a.FloorDiv(b), int64(math.Floor(float64(x)/float64(y)))
			case op == 4:
				d, n = a.Min(b), min(x, y)
			case op == 5:
				d, n = a.Max(b), max(x, y)
			}
			got, known := eval(d, map[string]tensor.Shape{"x": sizes})
			require.True(t, got == n || !known, "%s is %d, not %d", d, got, n)
			for _, limits := range []func(onnx.Axis) (int64, int64){nil, func(onnx.Axis) (int64, int64) { return 0, 9 }} {
				low, high := d.Bounds(limits)
				require.True(t, low <= n && n <= high, "%s is %d, and not from %d to %d", d, n, low, high)
			}
			dims, numbers = append(dims, d), append(numbers, n)
		}
	})
}

// chain is a random model in the making, in which each node takes the last one's result.
type chain struct {
	*onnxtest.Graph
	t     *rapid.T
	count int
}

func (c *chain) number(least, most int64) int64 {
	return rapid.Int64Range(least, most).Draw(c.t, "number")
}

func (c *chain) numbers(count int, least, most int64) []int64 {
	return rapid.SliceOfN(rapid.Int64Range(least, most), count, count).Draw(c.t, "numbers")
}

func (c *chain) name() string {
	c.count++
	return fmt.Sprint("v", c.count)
}

func (c *chain) constant(t tensor.Tensor) string {
	name := c.name()
	c.Init(name, t)
	return name
}

func (c *chain) op(op string, inputs []string, attrs ...*onnx.AttributeProto) string {
	name := c.name()
	c.Node(op, strings.Join(inputs, " "), name, attrs...)
	return name
}

// index is a vector of one integer: a small one, an extreme one, or one that is computed from a size of x.
func (c *chain) index(x string) string {
	switch c.number(0, 3) {
	case 0:
		return c.constant(vector(rapid.SampledFrom([]int64{math.MaxInt64, math.MinInt64, math.MaxInt32}).Draw(c.t, "extreme")))
	case 1:
		size := c.op("Gather", []string{c.op("Shape", []string{x}), c.constant(vector(c.number(-4, 3)))})
		return c.op(rapid.SampledFrom([]string{"Sub", "Div", "Mod", "Min", "Mul"}).Draw(c.t, "op"), []string{size, c.constant(vector(2*c.number(-2, 2) + 1))})
	}
	return c.constant(vector(c.number(-7, 7)))
}

// step adds an operator that keeps the rank of x at 4.
func (c *chain) step(x string) string {
	attr := onnxtest.Attr
	window := []*onnx.AttributeProto{attr("strides", c.numbers(2, 1, 3)), attr("dilations", c.numbers(2, 1, 2)), attr("pads", c.numbers(4, 0, 1))}
	if c.number(0, 2) == 0 {
		window[2] = attr("auto_pad", rapid.SampledFrom([]string{"SAME_UPPER", "SAME_LOWER", "VALID"}).Draw(c.t, "mode"))
	}
	switch op := rapid.SampledFrom(strings.Fields("Slice Slice Slice MaxPool Conv ConvTranspose Pad Resize Concat Transpose Reshape Split")).Draw(c.t, "op"); op {
	case "Slice":
		step := c.number(1, 2)
		if c.number(0, 1) == 0 {
			step = -step
		}
		return c.op(op, []string{x, c.index(x), c.index(x), c.constant(vector(c.number(-4, 3))), c.constant(vector(step))})
	case "MaxPool":
		wide := c.op("Pad", []string{c.op("Cast", []string{x}, attr("to", 1)), c.constant(vector(0, 0, 2, 2, 0, 0, 3, 3))}) // The window must fit.
		return c.op(op, []string{wide}, append(window, attr("kernel_shape", c.numbers(2, 2, 3)), attr("ceil_mode", c.number(0, 1)))...)
	case "Conv", "ConvTranspose":
		one := c.op("ReduceMax", []string{c.op("Cast", []string{x}, attr("to", 1)), c.constant(vector(1))})
		return c.op(op, []string{one, c.constant(tensor.Zeros(f32, 1, 1, c.number(1, 3), c.number(1, 3)))}, window...)
	case "Pad":
		return c.op(op, []string{x, c.constant(vector(c.numbers(8, 0, 2)...))})
	case "Resize":
		return c.op(op, []string{x, "_", c.constant(tensor.Of([]float32{1, 1, float32(c.number(2, 12)) / 4, float32(c.number(5, 20)) / 10}, 4))})
	case "Concat":
		return c.op(op, []string{x, x}, attr("axis", c.number(-4, 3)))
	case "Transpose":
		return c.op(op, []string{x}, attr("perm", rapid.Permutation([]int64{0, 1, 2, 3}).Draw(c.t, "perm")))
	case "Split":
		outputs := []string{c.name(), c.name()}
		c.Node(op, x, strings.Join(outputs, " "), attr("axis", c.number(-4, 3)), attr("num_outputs", 2))
		return outputs[c.number(0, 1)]
	}
	last := c.op("Shape", []string{x}, attr("start", -1))
	return c.op("Reshape", []string{x, c.op("Concat", []string{c.constant(vector(0, -1, 1)), last}, attr("axis", 0))})
}

func TestInferenceOnRandomChains(t *testing.T) {
	orttest.Require(t)
	open := coverage{}
	harness.Property(t, 400, func(t *rapid.T) {
		c := &chain{Graph: onnxtest.New().Opset("", 18), t: t}
		shape, inputs := c.numbers(4, 2, 7), tensor.Map{}
		data := make([]int32, tensor.Shape(shape).Len())
		for i := range data {
			data[i] = int32(i)
		}
		if x := tensor.Of(data, shape...); c.number(0, 2) == 0 {
			c.Init("x", x)
		} else {
			inputs["x"] = x
			c.Input("x", tensor.TypeInt32, "a", shape[1], "b", "c")
		}
		x := "x"
		for range c.number(1, 3) {
			x = c.step(x)
		}
		_ = checkAgainstRun(t, c.Output(x, tensor.TypeUndefined, nil).Model(), inputs, open) // Not every chain can run.
	})
	share := 1
	if testing.Short() { // rapid then runs a fifth of the cases.
		share = 5
	}
	assert.Greater(t, open["values"], 500/share)
	assert.Greater(t, open["folded"], 50/share)
}

func TestInferenceOfFusedOperators(t *testing.T) {
	orttest.Require(t)
	attr, zeros := onnxtest.Attr, func(dims ...int64) tensor.Tensor { return tensor.Zeros(f32, dims...) }
	g := onnxtest.New().Input("ids", tensor.TypeInt32, "batch", "length").Input("lengths", tensor.TypeInt32, "batch").Input("total", tensor.TypeInt32).
		Init("table", zeros(20, 32)).Init("g", zeros(32)).Init("qkv", zeros(32, 96)).Init("bias", zeros(96)).Init("w", zeros(5, 32)).
		Init("cos", zeros(20, 8)).Init("start", vector(0)).Init("packed", tensor.Zeros(tensor.TypeUint8, 3, 2, 8)).Init("scales", zeros(6)).
		Node("com.microsoft.EmbedLayerNormalization", "ids _ table table _ g g", "a mask").
		Node("com.microsoft.Attention", "a qkv bias", "b", attr("num_heads", 2)).
		Node("com.microsoft.SkipLayerNormalization", "b a g g", "c _ _ sum").
		Node("com.microsoft.SkipSimplifiedLayerNormalization", "c sum g", "d").Node("SimplifiedLayerNormalization", "d g", "e").
		Node("com.microsoft.BiasGelu", "e g", "f").Node("com.microsoft.FastGelu", "f", "h").Node("com.microsoft.QuickGelu", "h", "i").
		Node("com.microsoft.RotaryEmbedding", "i start cos cos", "j").
		Node("com.microsoft.MultiHeadAttention", "j j j", "k", attr("num_heads", 2)).
		Node("com.microsoft.GroupQueryAttention", "k k k _ _ lengths total", "l keys values", attr("num_heads", 2), attr("kv_num_heads", 2)).
		Node("com.microsoft.FusedMatMul", "l w", "m", attr("transB", 1)).
		Node("com.microsoft.FusedMatMul", "l l", "n", attr("transA", 1), attr("transBatchA", 1), attr("transBatchB", 1)).
		Node("com.microsoft.MatMulNBits", "l packed scales", "y", attr("K", 32), attr("N", 3), attr("bits", 4), attr("block_size", 16)).Output("y", f32, nil)
	open := coverage{}
	require.NoError(t, checkAgainstRun(t, g.Model(), tensor.Map{
		"ids": tensor.Zeros(tensor.TypeInt32, 2, 7), "lengths": tensor.Of([]int32{6, 6}, 2), "total": tensor.Of([]int32{7}),
	}, open))
	assert.Equal(t, coverage{"values": 18, "size of com.microsoft.GroupQueryAttention": 2}, open)
}

func TestInferenceOfLoops(t *testing.T) {
	body := onnxtest.New().Input("i", tensor.TypeInt64).Input("go", tensor.TypeBool).Input("kept", f32, nil).Input("grown", f32, 1, 2).Input("late", f32, nil).
		Node("Neg", "kept", "k").Node("Concat", "grown kept", "g", onnxtest.Attr("axis", 0)).Node("Neg", "grown", "l").Node("Abs", "kept", "each").
		Output("go", tensor.TypeBool).Output("k", f32, nil).Output("g", f32, nil).Output("l", f32, nil).Output("each", f32, nil)
	g := onnxtest.New().Input("x", f32, 1, 2).Input("n", tensor.TypeInt64).Node("Loop", "n _ x x x", "a b c d", onnxtest.Attr("body", body)).Model().Index()
	for name, want := range map[string]tensor.Shape{"a": {1, 2}, "b": {-1, 2}, "c": {-1, 2}, "d": {-1, 1, 2}} {
		assert.Equal(t, want, g.Lookup(name).Type.Shape, name)
	}
}

func TestEveryOperatorHasARule(t *testing.T) {
	noTensors := onnx.Ops("# opset Optional SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceMap SplitToSequence")
	for line := range strings.Lines(string(harness.Must(os.ReadFile("operators.txt"))(t))) {
		if op := strings.Fields(line)[0]; !noTensors[op] {
			assert.True(t, onnxtest.New().Opset("", 99).Node(op, "", "y").Model().Index().Nodes[0].KnownOperator(), op)
		}
	}
}

// A file can give any operator any operands and attributes.
func TestInferenceSurvivesMalformedNodes(t *testing.T) {
	var ops []string
	for line := range strings.Lines(string(harness.Must(os.ReadFile("operators.txt"))(t))) {
		ops = append(ops, strings.Fields(line)[0])
	}
	for op := range strings.FieldsSeq(`Attention MultiHeadAttention GroupQueryAttention FusedMatMul MatMulNBits QLinearConcat QGemm
		EmbedLayerNormalization GatherBlockQuantized QLinearAveragePool`) {
		ops = append(ops, "com.microsoft."+op)
	}
	names := strings.Fields(`axis axes perm split starts ends pads strides kernel_shape keepdims start end batch_dims num_outputs
		num_heads blocksize k to shape new_axis output_shape transA transBatchA ceil_mode num_scan_inputs`)
	number := rapid.OneOf(rapid.Int64Range(-3, 4), rapid.Int64Range(-1, 2), rapid.SampledFrom([]int64{math.MinInt64, math.MaxInt64, 1 << 40}))
	harness.Property(t, 20000, func(t *rapid.T) {
		g, operands := onnxtest.New().Opset("", rapid.SampledFrom([]int64{8, 29}).Draw(t, "opset")), []string{"_"}
		for i := range 4 {
			name, shape := fmt.Sprint("x", i), rapid.SliceOfN(rapid.Int64Range(0, 3), 0, 3).Draw(t, "shape")
			switch count := int(tensor.Shape(shape).Len()); rapid.IntRange(0, 4).Draw(t, "kind") {
			case 0:
				g.Input(name, f32, nil)
			case 1:
				g.Input(name, tensor.TypeInt64, "n", shape)
			case 2:
				g.Init(name, tensor.Zeros(f32, shape...))
			default:
				g.Init(name, tensor.Of(rapid.SliceOfN(number, count, count).Draw(t, "data"), shape...))
			}
			operands = append(operands, name)
		}
		for i := range 2 {
			attrs := []*onnx.AttributeProto{onnx.StringAttr("equation", rapid.StringMatching(`[ab.,>-]{0,8}`).Draw(t, "equation"))}
			for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 0, 4).Draw(t, "attributes") {
				a := onnx.IntsAttr(name, rapid.SliceOfN(number, 0, 3).Draw(t, "list")...)
				a.I = new(number.Draw(t, "number"))
				attrs = append(attrs, a)
			}
			inputs := rapid.SliceOfN(rapid.SampledFrom(operands), 0, 5).Draw(t, "inputs")
			g.Node(ops[rapid.Uint32().Draw(t, "op")*2654435761%uint32(len(ops))], strings.Join(inputs, " "), fmt.Sprintf("y%d z%d", i, i), attrs...)
			operands = append(operands, fmt.Sprint("y", i))
		}
		for _, n := range g.Model().Index().Nodes {
			for _, v := range n.Out {
				require.Len(t, v.Type.Shape, len(v.Dims))
				if data, ok := v.Folded(); ok {
					require.Equal(t, v.Type.Shape.Len(), data.Shape().Len())
				}
			}
		}
	})
}
