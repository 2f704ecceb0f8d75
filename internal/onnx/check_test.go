package onnx_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

const f32 = tensor.TypeFloat32

var attr = onnxtest.Attr

// xy has the input x and the output y, and no nodes yet.
func xy() *onnxtest.Graph { return onnxtest.New().Input("x", f32, "N").Output("y", f32, "N") }

func branch(from string) *onnxtest.Graph {
	return onnxtest.New().Node("Relu", from, "r").Output("r", f32, nil)
}

func withIf(g, then *onnxtest.Graph, out string) *onnxtest.Graph {
	return g.Node("If", "x", out, attr("then_branch", then), attr("else_branch", branch("x")))
}

func nested(depth int) *onnxtest.Graph {
	g := branch("x")
	for range depth - 1 {
		g = withIf(onnxtest.New(), g, "r").Output("r", f32, nil)
	}
	return withIf(xy(), g, "y")
}

var invalid = map[string]*onnxtest.Graph{
	`"MatMul_0" (MatMul): it has 1 inputs, but needs at least 2`: xy().Node("MatMul", "x", "y"),
	"input 1 is left empty":                    xy().Node("MatMul", "x _", "y"),
	"input 2 is left empty":                    xy().Node("Concat", "x x _", "y", attr("axis", 0)),
	"takes at most 1 at opset 10":              xy().Opset("", 10).Node("Clip", "x x x", "y"),
	"has 0 outputs":                            xy().Node("Relu", "x", ""),
	"(custom.MatMul): it has 0 inputs":         xy().Node("custom.MatMul", "", "y"),
	`lacks the attribute "to"`:                 xy().Node("Cast", "x", "y"),
	`two different attributes named "to"`:      xy().Node("Cast", "x", "y", attr("to", 1), attr("to", 6)),
	"it has no value":                          xy().Node("Constant", "", "y"),
	"its batch_dims is -2":                     xy().Node("GatherND", "x x", "y", attr("batch_dims", -2)),
	"num_outputs is 1, but it has 2":           xy().Opset("", 18).Node("Split", "x", "y z", attr("num_outputs", 1)),
	"it has no operator":                       xy().Node("", "x", "y"),
	`gives its input "z"`:                      xy().Node("Relu", "z", "y"),
	`gives the graph's output "y"`:             xy(),
	"no outputs":                               onnxtest.New(),
	`already given by node "Relu_0"`:           xy().Node("Relu", "x", "y").Node("Abs", "x", "y"),
	"already an input":                         xy().Node("Relu", "x", "x"),
	"two inputs":                               xy().Input("x", f32),
	"two different initializers":               xy().Init("y", tensor.Of([]int8{1})).Init("y", tensor.Of([]int8{2})),
	`"Abs_1" (Abs): it is part of a cycle`:     xy().Node("Add", "x z", "y").Node("Abs", "y", "z"),
	`"If_0" (If): it is part of a cycle`:       withIf(xy(), branch("y"), "y"),
	"needs 12 bytes of data, but it has 4":     xy().Init("y", tensor.Of([]float32{1}, 3)),
	`attribute "value": int8[2] needs 2 bytes`: xy().Node("Constant", "", "y", attr("value", tensor.Of([]int8{1}, 2))),
	"negative":                                  xy().Init("y", tensor.Of([]float32{1}, -1)),
	"imports no opset":                          xy().Opset("", 0).Node("Relu", "x", "y"),
	`input "u" has no data type`:                xy().Input("u", 0).Node("Relu", "x", "y"),
	"has 65 dimensions":                         xy().Input("u", f32, make([]int64, 65)).Node("Relu", "x", "y"),
	`"then_branch": node "Relu_0" (Relu): no n`: withIf(xy(), branch("z"), "y"),
	"but needs 0 and 2":                         withIf(xy(), branch("x"), "y z"),
	"body has 0 inputs":                         xy().Node("Loop", "_ _ x", "y", attr("body", branch("x"))),
	"is not a graph":                            xy().Node("Loop", "_ _ x", "y", attr("body", 1)),
	"nested more than 30":                       nested(onnx.MaxNesting + 1),
	`the Re\x1blu node that gives "y"`:          xy().Node("Re\x1blu", "z", "y").Named(""),
}

var valid = map[string]*onnxtest.Graph{
	"plugin":               xy().Node("EfficientNMS_TRT", "x", "y"),
	"custom domain":        xy().Node("com.microsoft.Attention", "x", "y").Node("a.b.Source", "", "z"),
	"optional inputs":      xy().Node("Clip", "x _ x", "y"),
	"later opset":          xy().Opset("", 999).Node("Relu", "x x", "y"),
	"input as output":      onnxtest.New().Input("x", f32).Output("x", f32),
	"repeated initializer": xy().Init("y", tensor.Zeros(f32, 0)).Init("y", tensor.Zeros(f32, 0)),
	"outer value returned": withIf(xy(), onnxtest.New().Output("x", f32), "y"),
	"deepest nesting":      nested(onnx.MaxNesting),
}

func TestCheckRefuses(t *testing.T) {
	for want, g := range invalid {
		err := g.Model().Check()
		assert.ErrorIs(t, err, onnx.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	m, err := onnx.Load(testdata + "matmul-without-inputs.onnx")
	require.NoError(t, err)
	assert.Regexp(t, "matmul-without-inputs.onnx: .*MatMul.*0 inputs", m.Check())
}

func TestCheckAccepts(t *testing.T) {
	for name, g := range valid {
		m, err := onnx.Parse(g.Bytes(), "")
		require.NoError(t, err, name)
		assert.NoError(t, m.Check(), name)
	}
	for _, name := range []string{"mlp", "nonzero", "colon-names", "reshape-by-input", "unsupported-det"} {
		m, err := onnx.Load(testdata + name + ".onnx")
		require.NoError(t, err)
		assert.NoError(t, m.Check())
	}
}

func TestCheckSorts(t *testing.T) {
	m := withIf(xy(), branch("b"), "y").Node("Abs", "a", "b").Node("Neg", "x", "a").Node("Exp", "x", "c").Model()
	assert.Equal(t, []string{"b", "x"}, m.Graph.Node[0].OuterValues())
	require.NoError(t, m.Check())
	var ops []string
	for _, n := range m.Graph.Node {
		ops = append(ops, n.Op())
	}
	assert.Equal(t, []string{"Neg", "Abs", "If", "Exp"}, ops)

	const length = 20_000
	chain := onnxtest.New().Input("0", f32).Output(fmt.Sprint(length), f32)
	for i := length; i > 0; i-- {
		chain.Node("Relu", fmt.Sprint(i-1), fmt.Sprint(i))
	}
	m = chain.Model()
	require.NoError(t, m.Check())
	assert.Equal(t, []string{"0"}, m.Graph.Node[0].Input)
}

func TestCheckFunctions(t *testing.T) {
	check := func(body *onnxtest.Graph) error {
		m := xy().Node("local.F", "x", "y").Model()
		m.Functions = []*onnx.FunctionProto{{
			Domain: new("local"), Name: new("F"), Input: []string{"a"}, Output: []string{"b"}, Node: body.Proto().Node,
		}}
		return m.Check()
	}
	assert.NoError(t, check(onnxtest.New().Node("Relu", "a", "b")))
	assert.ErrorContains(t, check(onnxtest.New().Node("MatMul", "", "b")), `function "F": node "MatMul_0"`)
	assert.ErrorContains(t, check(onnxtest.New().Node("local.F", "a", "b")), "recursive")
}

func FuzzParse(f *testing.F) {
	for _, set := range []map[string]*onnxtest.Graph{valid, invalid} {
		for _, g := range set {
			f.Add(g.Bytes())
		}
	}
	f.Add(xy().Init("y", tensor.Zeros(f32, 1100)).Bytes())
	f.Add(xy().External("y", tensor.Zeros(f32, 1), "w").Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := onnx.Parse(data, "")
		if err != nil || m.Check() != nil {
			return
		}
		for _, p := range m.AllTensors() {
			if x, err := m.Tensor(p); err == nil {
				require.NoError(t, x.Validate())
			}
		}
		encoded, err := m.Clone().Marshal()
		require.NoError(t, err)
		again, err := onnx.Parse(encoded, "")
		require.NoError(t, err)
		require.NoError(t, again.Check())
		require.Equal(t, m.Inputs(), again.Inputs())
		require.Equal(t, marshalled(t, m), marshalled(t, again))
	})
}
