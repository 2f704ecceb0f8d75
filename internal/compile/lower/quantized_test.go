package lower_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

// checkEverywhere is checkRewrite for the oldest and the newest parser. It also checks that
// no 8-bit tensor is left where TensorRT cannot hold it.
func checkEverywhere(t *testing.T, name string, draw func(s *sample)) {
	t.Helper()
	checkRewrite(t, line8, name, func(s *sample) {
		draw(s)
		if s.want == nil {
			s.want = s.run(s.Model())
		}
		var before *onnx.Model
		for _, target := range []lower.Target{line8, rtx17} {
			m, counts, err := lowerModel(s.Model(), target)
			require.NoError(s.t, err)
			require.Positive(s.t, counts[name])
			require.Empty(s.t, lower.Refusals(m, target))
			requireTensorRTTypes(s, m)
			if before != nil && !proto.Equal(before.ModelProto, m.ModelProto) {
				for output, got := range s.run(m) {
					s.requireClose(output, s.want[output], got)
				}
			}
			before = m
		}
	})
}

func requireTensorRTTypes(s *sample, m *onnx.Model) {
	for _, n := range m.Index().AllNodes() {
		require.True(s.t, n.IsStandard(), n.Describe())
		for _, v := range n.In {
			switch {
			case v == nil:
			case v.Type.DataType() == tensor.TypeUint8:
				require.True(s.t, n.Op() == "Cast" && (v.IsInput || v.Data() != nil), "%s reads uint8", n.Describe())
			case v.Type.DataType() == tensor.TypeInt8 && v.Constant != nil:
				require.Contains(s.t, []string{"QuantizeLinear", "DequantizeLinear"}, n.Op())
			}
		}
	}
}

func (s *sample) byteType() tensor.DataType { return pick(s, tensor.TypeUint8, tensor.TypeInt8) }

// fullRange draws a tensor from the whole range of an 8-bit or 16-bit type.
func (s *sample) fullRange(dt tensor.DataType, shape ...int64) tensor.Tensor {
	least, count := 0.0, math.Ldexp(1, dt.Bits())
	if dt == tensor.TypeInt8 || dt == tensor.TypeInt16 {
		least = -count / 2
	}
	return s.random(dt, least, least+count-1, shape...)
}

// weights draws 8-bit weights. Signed ones have 7 bits, with which ONNX Runtime's sums saturate on no CPU.
func (s *sample) weights(dt tensor.DataType, shape ...int64) tensor.Tensor {
	if dt == tensor.TypeInt8 {
		return s.random(dt, -63, 63, shape...)
	}
	return s.fullRange(dt, shape...)
}

// scales draws powers of two near 2^exponent, with which every order of multiplying gives the same.
func (s *sample) scales(exponent float64, shape ...int64) tensor.Tensor {
	values := s.values(s.random(tensor.TypeInt32, exponent-1, exponent+1, shape...))
	scales := make([]float32, len(values))
	for i, v := range values {
		scales[i] = float32(math.Exp2(v))
	}
	return tensor.Of(scales, shape...)
}

// operand adds a constant or, in half of the samples, an input.
func (s *sample) operand(name string, x tensor.Tensor) {
	if s.flip() {
		s.feed(name, x)
	} else {
		s.Init(name, x)
	}
}

// optional adds a constant in half of the samples, and returns its name for Node.
func (s *sample) optional(name string, x tensor.Tensor) string {
	if s.flip() {
		return "_"
	}
	s.Init(name, x)
	return name
}

// quantization adds the constants "<name>s" and "<name>z", and returns their names.
func (s *sample) quantization(name string, dt tensor.DataType, exponent float64, symmetric bool, shape ...int64) string {
	zero := s.random(dt, 1, 60, shape...)
	if symmetric && dt == tensor.TypeUint8 {
		zero = s.random(dt, 128, 128, shape...)
	} else if symmetric {
		zero = tensor.Zeros(dt, shape...)
	}
	s.Init(name+"s", s.scales(exponent, shape...)).Init(name+"z", zero)
	return fmt.Sprintf(" %[1]ss %[1]sz ", name)
}

func TestQuantizeAndDequantize(t *testing.T) {
	checkEverywhere(t, "DequantizeLinear", func(s *sample) {
		opset, dt, shape := pick[int64](s, 10, 11, 13, 19, 21), s.byteType(), s.shape(1, 4)
		var channels []int64
		var attrs []*onnx.AttributeProto
		if along := s.axis(len(shape)); opset >= 13 && s.flip() {
			size := shape[(int(along)+len(shape))%len(shape)]
			channels, attrs = []int64{size}, append(attrs, attr("axis", along))
			if block := s.between(2, 3); opset >= 21 && size > block && s.flip() {
				channels, attrs = slices.Clone(shape), append(attrs, attr("block_size", block))
				channels[(int(along)+len(shape))%len(shape)] = (size + block - 1) / block
			}
		}
		if opset >= 21 && s.flip() {
			dt = pick(s, tensor.TypeUint16, tensor.TypeInt16)
		}
		// Whole numbers over these scales give ties, and go beyond the type.
		x := tensor.Zeros(tensor.TypeFloat32, shape...)
		require.NoError(s.t, tensor.Convert(x, s.random(tensor.TypeInt32, -600, 600, shape...)))
		s.feed("x", x, anyAxis...)
		p := s.quantization("q", dt, 1, dt == tensor.TypeUint8 && s.flip(), channels...)
		s.Opset("", opset).Node("QuantizeLinear", "x"+p, "q", attrs...).Node("DequantizeLinear", "q"+p, "y", attrs...)
		s.result(tensor.TypeFloat32, "y")
		if dt.Bits() == 8 && s.flip() {
			s.result(dt, "q")
		}
	})
}

func TestDequantizeConstants(t *testing.T) {
	checkEverywhere(t, "DequantizeLinear", func(s *sample) {
		rows, columns := s.between(1, 5), pick[int64](s, 3, 301)
		dt := pick(s, tensor.TypeUint8, tensor.TypeInt8, tensor.TypeInt32, tensor.TypeInt4)
		s.Opset("", 21).Init("s", s.random(tensor.TypeFloat32, 0.01, 1, rows))
		switch dt {
		case tensor.TypeInt32:
			s.Init("w", s.random(dt, -1e9, 1e9, rows)).Init("z", tensor.Zeros(dt, rows))
		case tensor.TypeInt4:
			s.Init("w", tensor.FromBytes(dt, s.fullRange(tensor.TypeUint8, (rows*columns+1)/2).Bytes(), rows, columns))
			s.Init("z", tensor.FromBytes(dt, s.random(tensor.TypeUint8, 0x39, 0x3f, (rows+1)/2).Bytes(), rows))
		default:
			s.Init("w", s.fullRange(dt, rows, columns)).Init("z", s.random(dt, 1, 100, rows))
		}
		s.Node("DequantizeLinear", "w s z", "y", attr("axis", 0))
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestDequantizeRowsOfATable(t *testing.T) {
	checkEverywhere(t, "DequantizeLinear", func(s *sample) {
		dt := s.byteType()
		s.feed("ids", s.random(tensor.TypeInt64, 0, 39, s.shape(1, 2)...), anyAxis...)
		s.Init("table", s.fullRange(dt, 40, 8)).Node("Gather", "table ids", "rows")
		s.Node("DequantizeLinear", "rows"+s.quantization("t", dt, -4, s.flip()), "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestDynamicQuantizeLinear(t *testing.T) {
	checkEverywhere(t, "DynamicQuantizeLinear", func(s *sample) {
		s.feed("x", s.random(tensor.TypeFloat32, pick(s, -3.0, 0), pick(s, 0, 2.0), s.shape(1, 3)...), anyAxis...)
		s.Opset("", pick[int64](s, 11, 18)).Node("DynamicQuantizeLinear", "x", "y scale zero")
		s.result(tensor.TypeUint8, "y", "zero")
		s.result(tensor.TypeFloat32, "scale")
	})
}

func TestMatMulInteger(t *testing.T) {
	checkEverywhere(t, "integer product", func(s *sample) {
		// The longer sums are far beyond what float32 holds exactly.
		terms, columns, dt := pick[int64](s, 1, 7, 258, 259, 5000, 32000), s.between(1, 3), s.byteType()
		s.feed("a", s.random(tensor.TypeUint8, pick(s, 0.0, 250), 255, append(s.shape(1, 2), terms)...), 0)
		s.operand("b", s.random(dt, 0, pick(s, 63.0, 1), terms, columns))
		zeros := s.optional("az", s.fullRange(tensor.TypeUint8)) + " " + s.optional("bz", s.fullRange(dt, pick(s, 1, columns)))
		s.Opset("", pick[int64](s, 10, 17)).Node("MatMulInteger", "a b "+zeros, "y")
		s.result(tensor.TypeInt32, "y")
	})
}

// convolution draws the shapes of an input and its weights, and attributes.
func (s *sample) convolution() (x, w []int64, attrs []*onnx.AttributeProto) {
	group, channels := s.between(1, 2), pick[int64](s, 1, 3, 40)
	x, w = []int64{s.between(1, 2), group * channels}, []int64{group * s.between(1, 3), channels}
	var pads, strides []int64
	for range s.between(1, 2) {
		x, w = append(x, s.between(3, 6)), append(w, s.between(1, 3))
		pads, strides = append(pads, s.between(0, 1), s.between(0, 1)), append(strides, s.between(1, 2))
	}
	return x, w, []*onnx.AttributeProto{attr("group", group), attr("pads", pads), attr("strides", strides)}
}

func TestConvInteger(t *testing.T) {
	checkEverywhere(t, "integer product", func(s *sample) {
		x, w, attrs := s.convolution()
		s.feed("x", s.fullRange(tensor.TypeUint8, x...), 0)
		s.Init("w", s.fullRange(tensor.TypeUint8, w...))
		zeros := s.optional("xz", s.fullRange(tensor.TypeUint8)) + " " + s.optional("wz", s.fullRange(tensor.TypeUint8))
		s.Node("ConvInteger", "x w "+zeros, "y", attrs...)
		s.result(tensor.TypeInt32, "y")
	})
}

// dynamicLayer adds what ONNX Runtime's quantize_dynamic makes of a MatMul by "w".
func dynamicLayer(g *onnxtest.Graph, x, y string) {
	g.Node("DynamicQuantizeLinear", x, fmt.Sprintf("%[1]sq %[1]ss %[1]sz", y)).Node("MatMulInteger", fmt.Sprintf("%[1]sq w %[1]sz wz", y), y+"i")
	g.Node("Cast", y+"i", y+"f", attr("to", int64(tensor.TypeFloat32))).Node("Mul", y+"s ws", y+"m").Node("Mul", y+"f "+y+"m", y)
}

func TestComputedKernelsGetTheirShape(t *testing.T) {
	checkRewrite(t, line8, "kernel_shape", func(s *sample) {
		x, w, attrs := s.convolution()
		s.feed("x", s.floats(x...), 0)
		s.Init("q", s.fullRange(tensor.TypeUint8, w...)).Node("DequantizeLinear", "q"+s.quantization("w", tensor.TypeUint8, -7, false), "w")
		s.Node("Conv", "x w", "y", attrs...)
		s.result(tensor.TypeFloat32, "y")
		nodes := mustLower(t, s.Model(), line8).Graph.Node
		assert.Equal(s.t, w[2:], nodes[len(nodes)-1].AttrInts("kernel_shape"))
	})
}

func TestDynamicQuantization(t *testing.T) {
	checkEverywhere(t, "integer product", func(s *sample) {
		terms, columns, dt := pick[int64](s, 4, 100), s.between(1, 4), s.byteType()
		s.feed("x", s.floats(append(s.shape(1, 2), terms)...), 0)
		s.Init("w", s.weights(dt, terms, columns)).Opset("", 13)
		p, bias := s.quantization("w", dt, -8, s.flip(), pick(s, 1, columns)), s.optional("bias", s.floats(columns))
		switch s.between(0, 2) {
		case 0:
			dynamicLayer(s.Graph, "x", "y")
		case 1:
			s.Node("com.microsoft.DynamicQuantizeMatMul", "x w"+p+bias, "y")
		default:
			s.Node("DynamicQuantizeLinear", "x", "q s z").Node("com.microsoft.MatMulIntegerToFloat", "q w s ws z wz "+bias, "y")
		}
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestQuantizedProducts(t *testing.T) {
	checkEverywhere(t, "quantized product", func(s *sample) {
		op, dt, symmetric := pick(s, "QLinearConv", "QLinearMatMul", "com.microsoft.QGemm"), s.byteType(), s.flip()
		x, w, attrs := s.convolution()
		channels := w[0]
		if op != "QLinearConv" {
			x, w, attrs = x[:2], []int64{x[1], channels}, nil
		}
		if op == "com.microsoft.QGemm" {
			attrs = []*onnx.AttributeProto{attr("alpha", pick(s, 1, 0.5))}
			for i, shape := range [][]int64{x, w} {
				if s.flip() {
					slices.Reverse(shape)
					attrs = append(attrs, attr("trans"+"AB"[i:i+1], 1))
				}
			}
		}
		s.feed("x", s.floats(x...))
		s.Init("w", s.weights(tensor.TypeInt8, w...))
		in, out := s.quantization("x", dt, -5, symmetric), s.quantization("y", dt, -2, symmetric)
		operands := "q" + in + "w" + s.quantization("w", tensor.TypeInt8, -7, true, pick(s, nil, []int64{channels})...)
		bias := s.optional("bias", s.random(tensor.TypeInt32, -9000, 9000, channels))
		operands += map[string]string{"QLinearConv": out + bias, "QLinearMatMul": out, "com.microsoft.QGemm": bias + out}[op]
		s.Opset("", pick[int64](s, 11, 13, 21)).Node("QuantizeLinear", "x"+in, "q").Node(op, operands, "p", attrs...)
		s.Node("Transpose", "p", "t").Node("DequantizeLinear", pick(s, "p", "t")+out, "y")
		s.result(tensor.TypeFloat32, "y")
		if op == "QLinearConv" || dt == tensor.TypeInt8 {
			return
		}
		s.result(dt, "t")
	})
}

func TestQuantizedOperators(t *testing.T) {
	checkEverywhere(t, "quantized operator", func(s *sample) {
		dt, shape := s.byteType(), s.shape(4, 4)
		s.feed("x", s.floats(shape...), 0)
		s.feed("x2", s.floats(shape...))
		a, b, out := s.quantization("a", dt, -5, false), s.quantization("b", dt, -5, false), s.quantization("y", dt, -6, false)
		s.Opset("", 13).Node("QuantizeLinear", "x"+a, "a").Node("QuantizeLinear", "x2"+b, "b")
		last := attr("channels_last", s.between(0, 1))
		switch op := pick(s, "Add", "Mul", "Concat", "Where", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"); op {
		case "Add", "Mul":
			s.Node("com.microsoft.QLinear"+op, "a"+a+"b"+b+out, "q")
		case "Concat":
			s.Node("com.microsoft.QLinearConcat", out+"a"+a+"b"+b, "q", attr("axis", s.axis(4)))
		case "Where":
			s.Node("Less", "x x2", "c").Node("com.microsoft.QLinearWhere", "c a"+a+"b"+b+out, "q")
		default:
			attrs := map[string][]*onnx.AttributeProto{
				"LeakyRelu":         {attr("alpha", 0.25)},
				"Softmax":           {attr("opset", 13), attr("axis", s.axis(4))},
				"AveragePool":       {last, attr("kernel_shape", []int64{2, 2}), attr("pads", []int64{1, 1, 0, 0})},
				"GlobalAveragePool": {last},
			}
			s.Node("com.microsoft.QLinear"+op, "a"+a+out, "q", attrs[op]...)
		}
		s.Node("DequantizeLinear", "q"+out, "y")
		s.result(tensor.TypeFloat32, "y")
		s.tolerance = 1.0 / 32 // one step: ONNX Runtime's kernels round ties in several ways
	})
}

func TestMatMulNBits(t *testing.T) {
	checkEverywhere(t, "MatMulNBits", func(s *sample) {
		bits, block, terms, columns := pick[int64](s, 4, 8, 2), pick[int64](s, 16, 32), pick[int64](s, 16, 40, 96, 160), s.between(1, 9)
		blocks := (terms + block - 1) / block
		s.feed("x", s.floats(append(s.shape(1, 2), terms)...), 0)
		s.Init("w", s.fullRange(tensor.TypeUint8, columns, blocks, block*bits/8)).Init("scales", s.random(tensor.TypeFloat32, -0.02, 0.02, columns, blocks))
		zeros, groups := s.fullRange(tensor.TypeUint8, columns, (blocks*bits+7)/8), "_"
		if bits == 4 && s.flip() {
			zeros = s.random(tensor.TypeFloat32, 0, 15, columns, blocks)
		}
		if bits == 4 && terms%block == 0 {
			groups = s.optional("groups", s.random(tensor.TypeInt32, 0, float64(blocks-1), terms))
		}
		operands := fmt.Sprintln("x w scales", s.optional("zeros", zeros), groups, s.optional("bias", s.floats(columns)))
		s.Node("com.microsoft.MatMulNBits", operands, "y", attr("K", terms), attr("N", columns), attr("bits", bits), attr("block_size", block))
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestGatherBlockQuantized(t *testing.T) {
	checkEverywhere(t, "GatherBlockQuantized", func(s *sample) {
		dt, bits := pick(s, tensor.TypeUint8, onnx.TypeUint4, tensor.TypeInt4), int64(4)
		rows, columns, block := 2*s.between(1, 3), pick[int64](s, 16, 40, 64), pick[int64](s, 16, 32)
		blocks := (columns + block - 1) / block
		nibbles := func(columns int64) tensor.Tensor {
			return tensor.FromBytes(dt, s.fullRange(tensor.TypeUint8, rows*columns/2).Bytes(), rows, columns)
		}
		table, zeros := nibbles(columns), nibbles(blocks)
		if dt == tensor.TypeUint8 {
			bits = pick[int64](s, 4, 8)
			table, zeros = s.fullRange(dt, rows, columns*bits/8), s.fullRange(dt, rows, (blocks*bits+7)/8)
		}
		s.feed("ids", s.random(tensor.TypeInt64, float64(-rows), float64(rows-1), s.shape(1, 2)...), anyAxis...)
		s.Opset("", 21).Init("table", table).Init("scales", s.floats(rows, blocks))
		s.Node("com.microsoft.GatherBlockQuantized", "table ids scales "+s.optional("zeros", zeros), "y", attr("bits", bits), attr("block_size", block))
		s.result(tensor.TypeFloat32, "y")
	})
}

func operatorCounts(m *onnx.Model) map[string]int {
	counts := map[string]int{}
	for n := range m.GetGraph().AllNodes() {
		counts[n.Op()]++
	}
	return counts
}

func mustLower(t *testing.T, m *onnx.Model, target lower.Target) *onnx.Model {
	t.Helper()
	m, _, err := lowerModel(m, target)
	require.NoError(t, err)
	return m
}

func TestINT8StaysWhereItMeansTheSame(t *testing.T) {
	layer := func(zero tensor.Tensor, bias string) *onnxtest.Graph {
		g := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2, 4, 4).Output("y", tensor.TypeFloat32, nil).
			Init("s", tensor.Of([]float32{0.5})).Init("z", zero).Init("w", tensor.Zeros(tensor.TypeInt8, 2, 2, 1, 1)).Init("wz", tensor.Of([]int8{0})).
			Node("QuantizeLinear", "x s z", "q").Node("DequantizeLinear", "q s z", "xf").Node("DequantizeLinear", "w s wz", "wf")
		if bias != "" {
			g.Init("b", tensor.Of([]int32{1, 2}, 2)).Node("DequantizeLinear", "b s", bias)
		}
		return g.Node("Conv", "xf wf "+bias, "y", attr("kernel_shape", []int64{1, 1}))
	}
	assert.False(t, precision.HasQDQ(mustLower(t, layer(tensor.Of([]int8{0}), "bf").Model(), rtx14)), "RTX 1.4 has no INT8 convolution")
	for _, target := range []lower.Target{line8, line10, rtx17} {
		assertUntouched(t, layer(tensor.Of([]int8{0}), ""), target)
		for _, zero := range []tensor.Tensor{tensor.Of([]int8{0}), tensor.Of([]uint8{128})} {
			counts := operatorCounts(mustLower(t, layer(zero, "bf").Model(), target))
			delete(counts, "Constant")
			assert.Equal(t, map[string]int{"QuantizeLinear": 1, "DequantizeLinear": 2, "Conv": 1}, counts)
		}
		assert.False(t, precision.HasQDQ(mustLower(t, layer(tensor.Of([]uint8{3}), "bf").Model(), target)))
	}
}

func TestWeightsAreNeitherCopiedNorDequantized(t *testing.T) {
	g := onnxtest.New().Input("x0", tensor.TypeFloat32, 1, 512).Output("x40", tensor.TypeFloat32, nil).
		Init("w", tensor.Zeros(tensor.TypeInt8, 512, 512)).Init("ws", tensor.Of([]float32{0.5})).Init("wz", tensor.Of([]int8{0}))
	for i := range 40 {
		dynamicLayer(g, fmt.Sprint("x", i), fmt.Sprint("x", i+1))
	}
	original := g.Model()
	var large [][]byte
	for _, constant := range mustLower(t, original, line8).AllTensors() {
		if len(constant.GetRawData()) > 1024 {
			large = append(large, constant.GetRawData())
		}
	}
	require.Equal(t, 1, len(large)) //nolint:testifylint // Len would print the weights.
	assert.Same(t, &original.Graph.Initializer[0].RawData[0], &large[0][0])
}

func TestExternalWeightsStayInTheirFile(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 512).Output("y", tensor.TypeFloat32, nil).
		External("w", tensor.Of(slices.Repeat([]int8{-2}, 512), 512, 1), "w.bin").Init("ws", tensor.Of([]float32{0.5})).Init("wz", tensor.Of([]int8{0}))
	dynamicLayer(g, "x", "y")
	original, err := onnx.Load(g.File(t))
	require.NoError(t, err)
	m := mustLower(t, original, line8)
	assert.Equal(t, []string{"w.bin"}, m.ExternalFiles())
	assertGives(t, m, tensor.Map{"x": tensor.Of(slices.Repeat([]float32{255}, 512), 1, 512)}, -255*512)
}

func TestIntegerSumsStayInFloat32(t *testing.T) {
	// The sum of 64 products of 255 and 63 is far beyond float16.
	g := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 64).Output("y", tensor.TypeFloat32, nil).
		Init("w", tensor.Of(slices.Repeat([]int8{63}, 64), 64, 1)).Init("ws", tensor.Of([]float32{1.0 / 63})).Init("wz", tensor.Of([]int8{0}))
	dynamicLayer(g, "x", "y")
	m := mustLower(t, g.Model(), line8)
	assert.True(t, m.RequiresFloat32())
	for _, p := range []precision.Precision{precision.FP16, precision.BF16} {
		half, _, err := precision.Apply(m, precision.Options{Precision: p})
		require.NoError(t, err)
		for _, n := range half.Index().Nodes {
			if n.Op() == "MatMul" || n.Op() == "Round" {
				assert.Equal(t, tensor.TypeFloat32, n.OperandType(0).Elem, n.Describe())
			}
		}
		assertGives(t, half, tensor.Map{"x": tensor.Of(slices.Repeat([]float32{1}, 64), 1, 64)}, 64)
	}
}
