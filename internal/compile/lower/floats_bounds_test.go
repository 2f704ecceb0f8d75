package lower_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// steps take "$" to "y", both of the shape [N 2 2 2]. "&" is an earlier tensor.
var steps = []string{
	"Conv $ dense bias y", "Conv $ wide y pads", "Conv $ depthwise bias y group", "Concat $ & a axis; Conv a narrowing y", "ConvTranspose $ dense bias y",
	"Tanh x0 a; DeformConv $ dense a bias y", "MatMul $ matrix y", "MatMul $ & y", "Softmax $ a; MatMul a & y", "BatchNormalization $ bias bias bias variance y",
	"Add $ & y", "Sub $ & y", "Mul $ & y", "Mul $ $ y", "Max $ & y", "Min $ channels y", "Mul $ channels y", "Add $ rows y", "Div $ channels y", "Pow $ three y",
	"Abs $ y", "Neg $ y", "Relu $ y", "LeakyRelu $ y", "PRelu $ channels y", "Elu $ y", "Selu $ y", "HardSwish $ y", "Softplus $ y", "Tanh $ y", "Floor $ y",
	"Clip $ least three y", "Sigmoid $ a; Mul $ a y", "Abs $ a; Sqrt a y", "Abs $ a; Add a three b; Div & b y", "LogSoftmax $ y", "Transpose $ y perm",
	"MaxPool $ y window", "AveragePool $ y window", "GlobalAveragePool $ a; Add a & y", "ReduceSum $ a; Add a & y", "ReduceL2 $ a; Add a & y", "CumSum $ last y",
	"LayerNormalization $ bias bias y", "InstanceNormalization $ bias bias y",
	"Mul $ $ a; ReduceMean a b; Add b epsilon c; Sqrt c d; Div $ d y", "Pow $ two a; ReduceMean a b; Add b epsilon c; Sqrt c d; Reciprocal d e; Mul $ e y",
	"Mul & & a; ReduceMean a b; Add b epsilon c; Sqrt c d; Div $ d y", "ReduceMax $ a; Sub $ a b; Exp b c; ReduceSum c d; Div c d y",
}

var stepAttributes = map[string][]*onnx.AttributeProto{
	"pads": {attr("pads", []int64{1, 1, 0, 0})}, "group": {attr("group", int64(2))}, "axis": {attr("axis", int64(1))}, "perm": {attr("perm", []int64{0, 2, 1, 3})},
	"window": {attr("kernel_shape", []int64{2, 2}), attr("pads", []int64{1, 1, 0, 0})},
}

// addStep adds one of the steps, with its tensors named after a number, and returns the name of its result.
func addStep(g *onnxtest.Graph, step, operand, earlier string, number int) (result string) {
	for node := range strings.SplitSeq(step, ";") {
		words := strings.Fields(node)
		attributes := stepAttributes[words[len(words)-1]]
		if attributes != nil {
			words = words[:len(words)-1]
		}
		for i, word := range words {
			if len(word) == 1 {
				words[i] = strings.NewReplacer("$", operand, "&", earlier, word, fmt.Sprint(word, number)).Replace(word)
			}
		}
		result = words[len(words)-1]
		g.Node(words[0], strings.Join(words[1:len(words)-1], " "), result, attributes...)
	}
	return result
}

func TestBoundsHoldWhatTheGraphComputes(t *testing.T) {
	orttest.Require(t)
	harness.Property(t, 600, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New().Opset("", 19), t: rt, inputs: tensor.Map{}}
		s.Init("dense", s.floats(2, 2, 1, 1)).Init("wide", s.floats(2, 2, 2, 2)).Init("depthwise", s.floats(2, 1, 1, 1)).Init("narrowing", s.floats(2, 4, 1, 1))
		s.Init("matrix", s.floats(2, 2)).Init("bias", s.floats(2)).Init("channels", s.floats(2, 1, 1)).Init("rows", s.floats(2, 1))
		s.Init("variance", s.random(tensor.TypeFloat32, 0, 2, 2)).Init("last", tensor.Of([]int64{-1}))
		s.Init("least", tensor.Of([]float32{-1})).Init("two", tensor.Of([]float32{2})).Init("three", tensor.Of([]float32{3})).Init("epsilon", tensor.Of([]float32{1e-5}))

		// The corners of the inputs' range come closest to the bounds.
		size, x := math.Ldexp(1, int(pick[int64](s, 20, 21, 30, 60, 120))), make([]float32, 256*8)
		for i := range x {
			x[i] = float32(size) * float32(1-i/8>>(i%8)&1*2)
		}
		x[0] = 0
		s.feed("x", tensor.Of(x, 256, 2, 2, 2))
		s.Node("Neg", "x", "x0") // It is no mask, after which some results count as checked.
		names := []string{"x0"}
		for i := range s.between(1, 5) {
			names = append(names, addStep(s.Graph, pick(s, steps...), names[i], pick(s, names...), int(i)))
		}
		y := names[len(names)-1]
		s.result(tensor.TypeFloat32, y)

		channels, spatial := lower.Bounds(s.Model(), y, size)
		for i, got := range s.values(s.run(s.Model())[y]) {
			want := channels[i>>spatial%len(channels)]
			slack := 1e-4 * min(max(1, -want[0], want[1]), math.MaxFloat32)
			if !math.IsNaN(want[0] + slack) {
				require.True(rt, want[0]-slack <= got && got <= want[1]+slack, "element %d is %g, outside %g", i, got, want)
			}
		}
	})
}

func TestANormalizationKeepsADeepNetworkBounded(t *testing.T) {
	for _, normalization := range []string{
		"LayerNormalization $ bias bias y",
		"Pow $ two a; ReduceMean a b; Add b epsilon c; Sqrt c d; Div $ d y",
		"Mul $ $ a; ReduceMean a b; Add b epsilon c; Sqrt c d; Div one d e; Mul e $ y",
		"ReduceL2 $ a; Clip a epsilon b; Div $ b y",
	} {
		g, last := onnxtest.New().Opset("", 17).Input("x", tensor.TypeFloat32, 1, 2, 2, 2), "x"
		g.Init("bias", tensor.Of([]float32{1, 1}, 2)).Init("two", tensor.Of([]float32{2}))
		g.Init("one", tensor.Of([]float32{1})).Init("epsilon", tensor.Of([]float32{1e-5})).Init("matrix", tensor.Of([]float32{1, -1, 0, 2}, 2, 2))
		for i := range 100 {
			last = addStep(g, "MatMul $ matrix y", addStep(g, normalization, last, "", 2*i), "", 2*i+1)
		}
		channels, _ := lower.Bounds(g.Output(last, tensor.TypeFloat32, nil).Model(), last, 1<<20)
		assert.Less(t, channels[0][1], 20.0, normalization)
	}
}

func TestWhatMayGiveANaNHasNoBound(t *testing.T) {
	for _, nodes := range []string{
		"Greater x zero c; Where c zero least m; Add m m a; Softmax a y",
		"NonZero x i; CastLike i x a; ReduceMean a y",
		"Abs x a; Add a tiny b; Mul b tiny c; Log c d; MatMul d w y",
		"CastLike x half y",
	} {
		g := onnxtest.New().Opset("", 17).Input("x", tensor.TypeFloat32, 2, 2).Init("half", tensor.Zeros(tensor.TypeFloat16))
		g.Init("least", tensor.Of([]float32{-math.MaxFloat32})).Init("tiny", tensor.Of([]float32{1e-30}))
		channels, _ := lower.Bounds(addNodes(g, nodes).Output("y", tensor.TypeUndefined, nil).Model(), "y", 1<<20)
		assert.True(t, math.IsNaN(channels[0][1]), nodes)
	}
}
