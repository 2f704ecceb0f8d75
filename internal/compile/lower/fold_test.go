package lower_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestComputedAxesAreFolded(t *testing.T) {
	checkRewrite(t, line8, "operand folded", func(s *sample) {
		shape := s.shape(2, 4)
		s.feed("x", s.floats(shape...), anyAxis...)
		s.Init("back", ints(s.between(1, int64(len(shape))))).Node("Shape", "x", "shape").Node("Shape", "shape", "rank").Node("Sub", "rank back", "axes")
		switch op := pick(s, "ReduceSum", "Unsqueeze", "Slice"); op {
		case "Slice":
			s.Init("from", ints(s.between(-6, 6))).Init("to", ints(s.between(-6, 6))).Node(op, "x from to axes", "y")
		default:
			s.Node(op, "x axes", "y")
		}
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestOnlyWhatTheParserNeedsIsFolded(t *testing.T) {
	cast := vector(17).Init("a", tensor.Of([]int32{0}, 1)).Node("Cast", "a", "axes", attr("to", int(tensor.TypeInt64))).Node("ReduceSum", "x axes", "y")
	assertUntouched(t, cast, rtx17)
	m := lowered(t, cast, rtx14, map[string]int{"operand folded": 1})
	assert.Equal(t, map[string]int{"Constant": 1, "ReduceSum": 1}, m.OpCounts())
	assert.Empty(t, m.GetGraph().GetInitializer())

	for _, target := range []lower.Target{line8, rtx17} {
		// Exporters share equal weights through Identity nodes.
		assertUntouched(t, onnxtest.New().Input("x", tensor.TypeFloat32, 1, 1, 2).Init("w", tensor.Zeros(tensor.TypeFloat32, 1, 1, 1)).Init("a", floats(1)).
			Node("Identity", "a", "b").Node("Conv", "x w b", "y", attr("kernel_shape", []int{1})).Output("y", tensor.TypeFloat32, nil), target)
		assertUntouched(t, vector(17).Init("a", floats(1, 2)).Node("Neg", "a", "b").Node("Shape", "x", "s").Node("Reshape", "b s", "c").Node("Add", "x c", "y"), target)
	}
}

func TestASharedZeroPointIsFoldedOnLine8(t *testing.T) {
	g := vector(17).Init("scale", tensor.Of([]float32{0.5})).Init("shared", tensor.Of([]int8{0})).Node("Identity", "shared", "zero").
		Node("QuantizeLinear", "x scale zero", "q").Node("DequantizeLinear", "q scale zero", "y")
	assertUntouched(t, g, rtx17)
	m := lowered(t, g, line8, map[string]int{"operand folded": 2})
	assert.Zero(t, m.OpCounts()["Identity"])
	assertGives(t, m, tensor.Map{"x": floats(1.1, -2)}, 1, -2)
}

func TestUnfitNodesAreFolded(t *testing.T) {
	for _, target := range []lower.Target{line8, rtx17} {
		checkRewrite(t, target, "node folded", func(s *sample) {
			shape := s.shape(1, 3)
			s.Opset("", 18).Init("a", s.random(tensor.TypeInt64, -99, 99, shape...)).Init("b", s.random(tensor.TypeInt64, 1, 9, shape[len(shape)-1]))
			s.Node(pick(s, "BitwiseAnd", "BitwiseOr", "BitwiseXor"), "a b", "v0")
			count := s.between(0, 60)
			for i := range count {
				s.Node(pick(s, "Add", "Sub", "Div", "Mod", "Max"), fmt.Sprintf("v%d b", i), fmt.Sprint("v", i+1))
			}
			s.feed("x", s.floats(shape...), anyAxis...)
			s.Node("Cast", fmt.Sprint("v", count), "f", attr("to", int(tensor.TypeFloat32))).Node("Add", "x f", "y")
			s.result(tensor.TypeFloat32, "y")
		})
	}
}

func TestRangeOfVectorsStaysValid(t *testing.T) {
	g := vector(18).Init("zero", ints(0)).Init("one", ints(1)).Init("two", ints(2)).Node("CastLike", "two one", "end").
		Node("Range", "zero end one", "r").Node("CastLike", "r x", "f").Node("Add", "x f", "y")
	m, _, err := lowerModel(g.Model(), line8)
	require.NoError(t, err)
	assertGives(t, m, tensor.Map{"x": floats(5, 7)}, 5, 8)
}

func TestFoldingIsBounded(t *testing.T) {
	g := onnxtest.New().Opset("", 18).Init("a", ints(5)).Init("shape", ints(1<<15, 1<<15)).Node("Expand", "a shape", "b").
		Node("BitwiseNot", "b", "y").Output("y", tensor.TypeInt64, nil)
	assertUntouched(t, g, rtx17)
}

// squeezeIfOne adds what PyTorch exports for x.squeeze(-1).
func squeezeIfOne(g *onnxtest.Graph, x, y string) *onnxtest.Graph {
	then := onnxtest.New().Init("axes", ints(-1)).Node("Squeeze", x+" axes", "r").Named("inner").Output("r", tensor.TypeFloat32, nil)
	otherwise := onnxtest.New().Node("Identity", x, "r").Named("inner").Output("r", tensor.TypeFloat32, nil)
	return g.Init(y+"last", ints(-1)).Init(y+"one", ints(1)).Node("Shape", x, y+"shape").Node("Gather", y+"shape "+y+"last", y+"size").
		Node("Equal", y+"size "+y+"one", y+"is").Node("If", y+"is", y, attr("then_branch", then), attr("else_branch", otherwise))
}

func TestIfIsDecidedByShapes(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		s.feed("x", s.floats(s.between(1, 3), s.between(1, 2), s.between(1, 2)), 0)
		squeezeIfOne(squeezeIfOne(s.Graph, "x", "a"), "a", "y")
		s.result(tensor.TypeFloat32, "y")
		shape := s.inputs["x"].Shape()
		for range 2 {
			if shape[len(shape)-1] == 1 {
				shape = shape[:len(shape)-1]
			}
		}
		s.want = tensor.Map{"y": tensor.FromBytes(tensor.TypeFloat32, s.inputs["x"].Bytes(), shape...)}
	}, func(s *sample, m *onnx.Model, counts map[string]int) {
		require.Equal(s.t, 2, counts["If decided"])
		require.Zero(s.t, m.OpCounts()["If"]+m.OpCounts()["Shape"])
	})
	undecided := onnxtest.New().Input("x", tensor.TypeFloat32, 2, "n").Output("y", tensor.TypeFloat32, nil)
	assertUntouched(t, squeezeIfOne(undecided, "x", "y"), line8)
}

// layers makes a model of ten nodes to a layer, with dynamic shapes and an operand to fold in each.
func layers(nodes int) *onnx.Model {
	g := onnxtest.New().Input("x0", tensor.TypeFloat32, "batch", "length", 8).Init("w", tensor.Zeros(tensor.TypeFloat32, 8, 8)).
		Init("first", ints(0, 1)).Init("rest", ints(-1)).Init("one", ints(1))
	for i := range nodes / 10 {
		for _, n := range [][3]string{
			{"MatMul", "x# w", "a#"}, {"Shape", "a#", "b#"}, {"Gather", "b# first", "c#"}, {"Concat", "c# rest", "d#"}, {"Reshape", "a# d#", "e#"},
			{"Neg", "one", "f#"}, {"ReduceSum", "e# f#", "g#"}, {"Sub", "e# g#", "h#"}, {"Relu", "h#", "i#"}, {"Add", "i# x#", fmt.Sprint("x", i+1)},
		} {
			g.Node(n[0], strings.ReplaceAll(n[1], "#", strconv.Itoa(i)), strings.ReplaceAll(n[2], "#", strconv.Itoa(i)), map[string][]*onnx.AttributeProto{"Concat": {attr("axis", 0)}}[n[0]]...)
		}
	}
	return g.Output(fmt.Sprint("x", nodes/10), tensor.TypeFloat32, nil).Model()
}

func BenchmarkModel(b *testing.B) {
	run := func(name string, model func() *onnx.Model) {
		b.Run(name, func(b *testing.B) {
			m := model()
			b.ReportAllocs()
			for b.Loop() {
				_, _, err := lowerModel(m, line8)
				require.NoError(b, err)
			}
		})
	}
	run("10000", func() *onnx.Model { return layers(10_000) })
	run("100000", func() *onnx.Model { return layers(100_000) })
	if m, err := onnx.Load(filepath.Join(os.Getenv("PURETRT_TEST_MODELS"), "minilm", "model.onnx")); err == nil {
		run("minilm", func() *onnx.Model { return m })
	}
}

func TestAnIfWithAnInvalidBranchIsDecided(t *testing.T) {
	invalid := onnxtest.New().Node("Split", "x", "a b c d", attr("num_outputs", 4)).Node("Concat", "a b c d", "p", attr("axis", 0)).Output("p", tensor.TypeFloat32, nil)
	valid := onnxtest.New().Node("Neg", "x", "q").Output("q", tensor.TypeFloat32, nil)
	g := vector(18).Init("four", tensor.Of([]int64{4})).Node("Size", "x", "size").Node("Equal", "size four", "long").
		Node("If", "long", "y", attr("then_branch", invalid), attr("else_branch", valid))
	assertGives(t, lowered(t, g, rtx17, map[string]int{"If decided": 1}), tensor.Map{"x": floats(2, -3)}, -2, 3)
}
