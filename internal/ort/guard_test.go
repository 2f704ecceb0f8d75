package ort_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
)

const i64 = tensor.TypeInt64

func run[T tensor.Element](t *testing.T, s *ort.Session, inputs tensor.Map) []T {
	t.Helper()
	out, err := s.Run(t.Context(), inputs)
	require.NoError(t, err)
	data, err := tensor.Data[T](out["y"])
	require.NoError(t, err)
	return data
}

func list[T tensor.Element](values ...T) tensor.Tensor { return tensor.Of(values, int64(len(values))) }

// divides holds Div and Mod against Go's own operators, which wrap around.
func divides[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64](t *testing.T, least, minusOne T) {
	t.Helper()
	dt := tensor.TypeOf[T]()
	a, b := []T{least, least, 7, minusOne, 100}, []T{minusOne, 2, minusOne, minusOne, 7}
	for op, apply := range map[string]func(a, b T) T{
		"Div": func(a, b T) T { return a / b },
		"Mod": func(a, b T) T { return a % b },
	} {
		s := open(t, onnxtest.New().Input("a", dt, -1).Input("b", dt, -1).Node(op, "a b", "y").Named("mine").Output("y", dt, -1).Model())
		var want []T
		for i := range a {
			want = append(want, apply(a[i], b[i]))
		}
		assert.Equal(t, want, run[T](t, s, tensor.Map{"a": list(a...), "b": list(b...)}), "%s %s", dt, op)
		assert.Equal(t, []T{want[0], want[2]}, run[T](t, s, tensor.Map{"a": list(least, 7), "b": list(minusOne)}), "broadcast")
		_, err := s.Run(t.Context(), tensor.Map{"a": list[T](1, 1), "b": list[T](1, 0)})
		assert.ErrorContains(t, err, `integer division by zero in node "mine"`)
	}
}

func TestIntegerDivisionWrapsOrFails(t *testing.T) {
	divides[int8](t, math.MinInt8, -1)
	divides[int16](t, math.MinInt16, -1)
	divides[int32](t, math.MinInt32, -1)
	divides[int64](t, math.MinInt64, -1)
	divides[uint8](t, 1<<7, math.MaxUint8)
	divides[uint16](t, 1<<15, math.MaxUint16)
	divides[uint32](t, 1<<31, math.MaxUint32)
	divides[uint64](t, 1<<63, math.MaxUint64)
}

func TestFloatDivisionByZeroIsInfinite(t *testing.T) {
	s := open(t, onnxtest.New().Input("a", f32, 1).Input("b", f32, 1).Node("Div", "a b", "y").Output("y", f32, 1).Model())
	assert.Equal(t, []float32{float32(math.Inf(1))}, run[float32](t, s, tensor.Map{"a": list[float32](1), "b": list[float32](0)}))
}

func TestDivisionIsGuardedEverywhere(t *testing.T) {
	least, minusOne := list[int64](math.MinInt64), list[int64](-1)
	start := func() *onnxtest.Graph { return onnxtest.New().Input("a", i64, 1).Input("b", i64, 1) }
	models := map[string]*onnx.Model{
		"opset 7": start().Opset("", 7).Node("Div", "a b", "y").Output("y", i64, 1).Model(),
		"folded":  onnxtest.New().Init("p", least).Init("q", minusOne).Node("Div", "p q", "y").Output("y", i64, 1).Model(),
		"after operators of another domain": start().Init("zero", list[int64](0)).
			Node("com.microsoft.GatherND", "a zero", "p").Node("com.microsoft.GatherND", "b zero", "q").
			Node("Div", "p q", "d").Node("Unsqueeze", "d zero", "y").Output("y", i64, 1).Model(),
	}
	divide := onnxtest.New().Node("Abs", "a", "p").Node("Identity", "b", "q").Node("Div", "p q", "d").Output("d", i64, 1)
	models["in a branch"] = start().Node("Cast", "b", "c", onnxtest.Attr("to", int(tensor.TypeBool))).
		Node("If", "c", "y", onnxtest.Attr("then_branch", divide), onnxtest.Attr("else_branch", divide)).Output("y", i64, 1).Model()
	body := onnxtest.New().Input("i", i64).Input("go", tensor.TypeBool).Input("v", i64, 1).
		Node("Div", "v b", "next").Output("go", tensor.TypeBool).Output("next", i64, 1)
	models["in a loop"] = start().Init("n", tensor.Of([]int64{3})).Node("Loop", "n _ a", "y", onnxtest.Attr("body", body)).Output("y", i64, 1).Model()
	models["by a constant"] = start().Init("q", minusOne).Node("Div", "a q", "y").Output("y", i64, 1).Model()
	models["by a default"] = start().Init("b", list[int64](2)).Node("Div", "a b", "y").Output("y", i64, 1).Model()
	called := start().Node("Cast", "b", "f", onnxtest.Attr("to", int(f32))).Node("mine.Quotient", "f f", "one").
		Node("mine.Quotient", "a b", "y").Output("y", i64, 1).Output("one", f32, 1).Model()
	called.Functions = []*onnx.FunctionProto{{
		Domain: new("mine"), Name: new("Quotient"), Input: []string{"p", "q"}, Output: []string{"d"},
		Node: []*onnx.NodeProto{onnx.NewNode("Div", "", []string{"p", "q"}, []string{"d"})}, OpsetImport: called.OpsetImport[:1],
	}}
	models["in a function"] = called
	untyped := onnxtest.New().Node("com.microsoft.GatherND", "a zero", "p").Node("com.microsoft.GatherND", "b zero", "q").
		Node("Div", "p q", "r").Node("Unsqueeze", "r zero", "d").Output("d", i64, 1)
	models["in a branch, after operators of another domain"] = start().Opset("com.microsoft", 1).Init("zero", list[int64](0)).
		Node("Cast", "b", "c", onnxtest.Attr("to", int(tensor.TypeBool))).
		Node("If", "c", "y", onnxtest.Attr("then_branch", untyped), onnxtest.Attr("else_branch", untyped)).Output("y", i64, 1).Model()
	for name, model := range models {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, []int64{math.MinInt64}, run[int64](t, open(t, model), tensor.Map{"a": least, "b": minusOne}))
			infos, err := ort.Infer(t.Context(), model, []string{"y"})
			require.NoError(t, err)
			assert.Equal(t, i64, infos["y"].DataType)
		})
	}
}

func TestSliceOfANegativeSizeDoesNotAbort(t *testing.T) {
	attr := onnxtest.Attr
	for name, shrink := range map[string]func(*onnxtest.Graph) *onnxtest.Graph{
		"Conv":  func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Conv", "x w", "m") },
		"twice": func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Conv", "x w", "l").Node("Conv", "l w", "m") },
		"MaxPool": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("MaxPool", "x", "m", attr("kernel_shape", []int64{4}))
		},
		"behind an unknown operator": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("com.microsoft.ExpandDims", "row axis", "l").Node("Conv", "l w", "m")
		},
		"of a size from the file": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("Relu", "any", "l").Value("l", f32, 1, 1, 1).Node("Conv", "l w", "m")
		},
		"Pad": func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Pad", "x crop", "m") },
		"Split": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("Split", "x", "j k l m", attr("axis", 2), attr("num_outputs", 4))
		},
	} {
		t.Run(name, func(t *testing.T) {
			long := shrink(onnxtest.New()).Node("Slice", "m zero two two", "p").Output("p", f32, nil)
			short := onnxtest.New().Node("Slice", "x zero two two", "q").Output("q", f32, nil)
			s := open(t, onnxtest.New().Opset("", 18).Input("x", f32, 1, 1, 1).Input("long", tensor.TypeBool).
				Opset("com.microsoft", 1).Input("any", f32, 1, 1, "N").Input("row", f32, 1, 1).Init("axis", tensor.Of([]int32{0})).
				Init("w", tensor.Zeros(f32, 1, 1, 4)).Init("crop", list[int64](0, 0, -2, 0, 0, -2)).Init("zero", list[int64](0)).Init("two", list[int64](2)).
				Node("If", "long", "y", attr("then_branch", long), attr("else_branch", short)).Output("y", f32, nil).Model())
			x := tensor.Of([]float32{5}, 1, 1, 1)
			in := tensor.Map{"x": x, "any": x, "row": tensor.Zeros(f32, 1, 1), "long": tensor.Of([]bool{false})}
			assert.Equal(t, []float32{5}, run[float32](t, s, in))
		})
	}
}

func TestLastInputsWithEmptyNamesDoNotCrash(t *testing.T) {
	s := open(t, onnxtest.New().Opset("", 20).Input("x", f32, 1, 2, 1).Node("DFT", "x _ _", "y").Output("y", f32, 1, 2, 2).Model())
	assert.InDeltaSlice(t, []float32{4, 0, 2, 0}, run[float32](t, s, tensor.Map{"x": tensor.Of([]float32{3, 1}, 1, 2, 1)}), 1e-6)
}

func TestADilatedCol2ImOfOneAxisIsRefused(t *testing.T) {
	orttest.Require(t)
	g := onnxtest.New().Opset("", 18).Input("x", f32, 1, 2, 3).Init("image", tensor.Of([]int64{5}, 1)).Init("kernel", tensor.Of([]int64{2}, 1)).
		Node("Col2Im", "x image kernel", "y", onnxtest.Attr("dilations", []int{2})).Output("y", f32, 1, 1, 5)
	_, err := ort.NewSession(t.Context(), g.Model())
	assert.ErrorContains(t, err, "gets its dilations wrong")
}

// ONNX Runtime looks at the cancellation flag between nodes, and this loop's body has none.
func TestCancelStopsAnEmptyLoop(t *testing.T) {
	body := onnxtest.New().Input("i", i64).Input("go", tensor.TypeBool).Input("a", f32).
		Node("Identity", "go", "again").Node("Identity", "a", "b").Output("again", tensor.TypeBool).Output("b", f32)
	bare := onnxtest.New().Input("i", i64).Input("go", tensor.TypeBool).Input("a", f32).Output("go", tensor.TypeBool).Output("a", f32)
	for _, body := range []*onnxtest.Graph{body, bare} {
		s := open(t, onnxtest.New().Input("n", i64).Input("x", f32).
			Node("Loop", "n _ x", "y", onnxtest.Attr("body", body)).Output("y", f32).Model())
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		_, err := s.Run(ctx, tensor.Map{"n": tensor.Of([]int64{1 << 60}), "x": tensor.Of([]float32{2})})
		cancel()
		require.Equal(t, context.DeadlineExceeded, err)
	}
}

func TestInt8ProductsDoNotSaturate(t *testing.T) {
	const u8, i8 = tensor.TypeUint8, tensor.TypeInt8
	for product, shapes := range map[string][2]tensor.Shape{"MatMul": {{1, 64}, {64, 1}}, "Conv": {{1, 64, 1, 1}, {1, 64, 1, 1}}} {
		a, b := tensor.Of(slices.Repeat([]uint8{255}, 64), shapes[0]...), tensor.Of(slices.Repeat([]int8{127}, 64), shapes[1]...)
		ones := tensor.Of(slices.Repeat([]float32{1}, 64), shapes[1]...)
		for _, source := range []string{"weight", "input", "default", "quantized weight", "quantized input", "quantized and returned"} {
			start := func() *onnxtest.Graph {
				g := onnxtest.New().Input("a", u8, a.Shape()).Init("zero", tensor.Of([]uint8{0})).Init("bZero", tensor.Of([]int8{0})).
					Init("aScale", tensor.Of([]float32{1.0 / 255})).Init("bScale", tensor.Of([]float32{1.0 / 127})).Init("half", tensor.Of([]float32{0.5}))
				switch source {
				case "weight":
					g.Init("b", b)
				case "input":
					g.Input("b", i8, b.Shape())
				case "default":
					g.Input("b", i8, b.Shape()).Init("b", b)
				case "quantized weight":
					g.Init("ones", ones).Node("QuantizeLinear", "ones bScale bZero", "b")
				case "quantized input":
					g.Input("ones", f32, b.Shape()).Node("QuantizeLinear", "ones bScale bZero", "b")
				case "quantized and returned":
					g.Input("ones", f32, b.Shape()).Node("QuantizeLinear", "ones bScale bZero", "b").Output("b", i8, nil)
				}
				return g
			}
			inputs, name := tensor.Map{"a": a, "b": b, "ones": ones}, product+" by "+source
			integer := start().Node(product+"Integer", "a b", "y").Output("y", tensor.TypeInt32, nil)
			assert.Equal(t, []int32{64 * 255 * 127}, run[int32](t, open(t, integer.Model()), inputs), name)
			linear := start().Node("QLinear"+product, "a aScale zero b bScale bZero half zero", "y").Output("y", u8, nil)
			assert.Equal(t, []uint8{128}, run[uint8](t, open(t, linear.Model()), inputs), name)

			// ONNX Runtime fuses these into integer kernels.
			float := func() *onnxtest.Graph {
				return start().Node("DequantizeLinear", "a aScale zero", "p").Node("DequantizeLinear", "b bScale bZero", "q")
			}
			plain := float().Node(product, "p q", "y").Output("y", f32, nil)
			assert.InDelta(t, 64, run[float32](t, open(t, plain.Model()), inputs)[0], 1e-3, name)
			noZero := start().Node("DequantizeLinear", "a aScale", "p").Node("DequantizeLinear", "b bScale", "q").Node(product, "p q", "y").Output("y", f32, nil)
			assert.InDelta(t, 64, run[float32](t, open(t, noZero.Model()), inputs)[0], 1e-3, name)
			requantized := float().Node(product, "p q", "m").Node("QuantizeLinear", "m half zero", "r").
				Node("DequantizeLinear", "r half zero", "y").Output("y", f32, nil)
			assert.Equal(t, []float32{64}, run[float32](t, open(t, requantized.Model()), inputs), name)
		}
	}
}

func TestSharedInt8WeightsLoad(t *testing.T) {
	for name, second := range map[string]string{"result": "", "weight": "w scale other", "zero point": "v scale zero"} {
		g := onnxtest.New().Input("x", f32, 1, 1).Init("w", tensor.Of([]int8{127}, 1, 1)).Init("v", tensor.Of([]int8{127}, 1, 1)).
			Init("scale", tensor.Of([]float32{2})).Init("zero", tensor.Of([]int8{0})).Init("other", tensor.Of([]int8{0})).
			Node("DequantizeLinear", "w scale zero", "p").Node("MatMul", "x p", "m").Output("y", f32, 1, 1)
		if second == "" {
			g.Node("Add", "m p", "y")
		} else {
			g.Node("DequantizeLinear", second, "q").Node("Add", "m q", "y")
		}
		assert.Equal(t, []float32{508}, run[float32](t, open(t, g.Model()), tensor.Map{"x": tensor.Of([]float32{1}, 1, 1)}), name)
	}
}
