package lower_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// addNodes adds some constants, and nodes that are written like "MatMul x w a; Relu a y".
func addNodes(g *onnxtest.Graph, nodes string) *onnxtest.Graph {
	for name, x := range map[string]float64{"zero": 0, "one": 1, "epsilon": 1e-5, "masked": math.Inf(-1)} {
		g.Init(name, tensor.Of([]float32{float32(x)}))
	}
	g.Init("w", tensor.Of([]float32{1, -1, 0, 2}, 2, 2)).Init("broken", tensor.Of([]float32{1, 0, 0, float32(math.NaN())}, 2, 2))
	g.Init("overflowed", tensor.Of([]float32{1, 0, 0, float32(math.Inf(1))}, 2, 2)).Init("point", tensor.Of([]int8{0}))
	g.Init("huge", tensor.Of([]float32{1e37, -1e37, 0, 1e37}, 2, 2))
	for node := range strings.SplitSeq(nodes, ";") {
		words := strings.Fields(node)
		g.Node(words[0], strings.Join(words[1:len(words)-1], " "), words[len(words)-1])
	}
	return g
}

const layerAndRelu = "; MatMul a w b; Relu b y"

func TestFloatChecks(t *testing.T) {
	for nodes, want := range map[string]program.FloatClass{
		"MatMul x w y":                     0,
		"MatMul x huge a; Relu a y":        0, // A rewrite keeps it.
		"MatMul x w a; Neg a y":            0,
		"MatMul x w a; Tanh a y":           program.NonFinite,
		"Relu x y":                         0, // A rewrite keeps it.
		"Identity x a" + layerAndRelu:      program.NonFinite,
		"Tanh x a" + layerAndRelu:          program.NaN,
		"MatMul x w a; ArgMax a y":         program.NonFinite,
		"Conv x w y":                       program.NonFinite,
		"ArgMax x y":                       program.NaN,
		"QuantizeLinear x one point y":     program.NaN,
		"Relu x a" + layerAndRelu:          program.NaN | program.PlusInf,
		"Neg x n; Relu n a" + layerAndRelu: program.NaN | program.MinusInf,

		"Relu x y; QuantizeLinear y one point q":                   program.NaN,
		"MatMul other w s; Add s x t; Softmax t a; ArgMax a y":     program.NaN | program.PlusInf,
		"IsNaN x c; Where c zero x a" + layerAndRelu:               program.Infinite,
		"MatMul x w p; IsNaN p c; Where c zero p a" + layerAndRelu: program.Infinite,
		"IsInf other c; Where c zero x a" + layerAndRelu:           0, // The result is checked.

		"Div x x y":                            program.Subnormal,
		"Abs x a; Mul a one b; Reciprocal b y": program.Subnormal,
		"Greater x zero y":                     program.Subnormal,
		"Greater x one y":                      0,
		"Add x epsilon a; Div one a y":         0,
		"Log x y":                              0, // It is scaled.
	} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Input("other", tensor.TypeFloat32, 2, 2).Output("y", tensor.TypeUndefined, nil)
		m := addNodes(g, nodes).Model()
		refused := func(target lower.Target) (classes program.FloatClass) {
			checks, err := lower.FloatChecks(m, target)
			require.NoError(t, err)
			for _, c := range checks {
				if slices.Contains(c.Inputs, 0) {
					classes |= c.Refused
				}
			}
			return classes
		}
		assert.Equal(t, want, refused(line8), nodes)
		assert.Equal(t, want&^program.Subnormal, refused(rtx17), nodes)
	}
}

func TestOrdinaryResultsAreNotChecked(t *testing.T) {
	for _, nodes := range []string{
		"Mul p p s; ReduceMean s v; Add v epsilon e; Sqrt e d; Div p d a",
		"ReduceL2 p n; Max n epsilon d; Div p d a",
		"Softplus p s; Add s epsilon e; Log e a",
		"ReduceMax p m; Sub p m s; Exp s e; ReduceSum e d; Div e d a",
		"Abs p s; Neg s n; Exp n a",
		"Min p one s; Exp s a",
		"GlobalMaxPool x m; Mul m p a",
		"Softmax p s; IsNaN s c; Where c zero s a",
	} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Output("y", tensor.TypeFloat32, 2, 2)
		assertUntouched(t, addNodes(g, "MatMul x w p;"+nodes+layerAndRelu), rtx17)
	}
}

func (s *sample) failsACheck(outputs tensor.Map) bool {
	for name, flag := range outputs {
		if _, _, ok := program.ParseFlag(name); ok && s.values(flag)[0] > 0 {
			return true
		}
	}
	return false
}

// A run must fail a check if a NaN meets the Relu, and must pass if all that the layer gets is finite.
func TestResultsAreCheckedForNaN(t *testing.T) {
	checkSamples(t, line8, func(s *sample) {
		values := make([]float32, 2*s.between(1, 2))
		for i := range values {
			values[i] = pick[float32](s, 1, 1, 0.5, 0, -1, 88, 200)
		}
		s.feed("x", tensor.Of(values, int64(len(values)/2), 2), 0)
		addNodes(s.Graph, pick(s, "Sqrt x a", "Log x a", "Div x x a", "Reciprocal x a", "Exp x a", "Pow x x a",
			"Neg x n; Softplus n s; Log s a", "MatMul x w p; Softmax p s; Log s a", "Sub x one s; Exp s a", "ReduceMean x m; Abs x p; Sub m p s; Sqrt s a",
			"Log x l; IsNaN l c; Where c zero l a", "Log x l; Greater x zero c; Where c l zero a", "MatMul x w p; Less p zero c; Where c masked p a",
			"Abs x p; Log p l; Max l x a", "MatMul x w p; Less p zero c; Where c masked p m; Div m epsilon d; ReduceMax d r; Mul r x a")+layerAndRelu)
		s.result(tensor.TypeFloat32, "a", "b", "y")
	}, func(s *sample, m *onnx.Model, _ map[string]int) {
		outputs := s.run(lower.Guard(m, line8).Model)
		failed := s.failsACheck(outputs)
		if slices.ContainsFunc(s.values(outputs["b"]), math.IsNaN) {
			require.True(s.t, failed)
		}
		if (&program.Check{Refused: program.NonFinite, Limit: 64}).FindFloats(tensor.TypeFloat32, outputs["a"].Bytes()) == 0 {
			require.False(s.t, failed)
		}
	})
}

func TestANaNIsCheckedBeforeAConvolution(t *testing.T) {
	for _, groups := range []int64{1, 2} {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2, 2, 2).Init("w", tensor.Zeros(tensor.TypeFloat32, 2, 2/groups, 1, 1)).
			Node("Sqrt", "x", "a").Node("Conv", "a w", "y", attr("group", groups)).Output("y", tensor.TypeFloat32, nil)
		_, counts, err := lowerModel(g.Model(), line8)
		require.NoError(t, err)
		assert.Equal(t, 1, counts["result checked for NaN"], groups)
	}
}

func TestAResidualConnectionKeepsTheNaNOfAMaskedRow(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Input("mask", tensor.TypeFloat32, 2, 2).Output("z", tensor.TypeFloat32, 2, 2)
	assertUntouched(t, addNodes(g, "MatMul x w p; Add p mask m; Softmax m a"+layerAndRelu+"; Add a y z"), line8)
}

func TestTheNaNOfARowThatIsAllMaskedIsKept(t *testing.T) {
	checkRewrite(t, line8, "NaN kept", func(s *sample) {
		s.feed("x", s.floats(s.between(1, 4), 2), 0)
		addNodes(s.Graph, "MatMul x w p; Less p zero c; Where c masked p m; Softmax m a"+layerAndRelu)
		s.result(tensor.TypeFloat32, "y")
	})
}
