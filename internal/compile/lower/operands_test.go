package lower_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestEmptyAxes(t *testing.T) {
	checkRewrite(t, line8, "empty axes", func(s *sample) {
		op := pick(s, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMax", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare")
		s.feed("x", s.random(tensor.TypeFloat32, 0.5, 1.5, s.shape(1, 3)...), anyAxis...)
		s.Opset("", 18).Init("axes", ints()).Node(op, "x axes", "y", attr("noop_with_empty_axes", s.between(0, 1)), attr("keepdims", s.between(0, 1)))
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestReductionOfBools(t *testing.T) {
	checkRewrite(t, line8, "reduction of bools", func(s *sample) {
		shape := s.shape(1, 3)
		s.feed("x", s.random(tensor.TypeBool, 0, 1, shape...), anyAxis...)
		s.Opset("", 20).Init("axes", ints(s.axes(len(shape))...)).
			Node(pick(s, "ReduceMax", "ReduceMin"), pick(s, "x", "x axes"), "y", attr("keepdims", s.between(0, 1)))
		s.result(tensor.TypeBool, "y")
	})
}

func TestSliceWithStepsButNoAxes(t *testing.T) {
	checkRewrite(t, line8, "Slice axes", func(s *sample) {
		shape := s.shape(1, 3)
		count := int64(len(shape))
		s.feed("x", s.floats(shape...), anyAxis...)
		s.Init("starts", s.random(tensor.TypeInt64, -2, 1, count)).Init("ends", s.random(tensor.TypeInt64, 1, 9, count)).
			Init("steps", s.random(tensor.TypeInt64, 1, 2, count)).Node("Slice", "x starts ends _ steps", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestSliceOfTheLeadingAxes(t *testing.T) {
	checkRewrite(t, line8, "Slice axes", func(s *sample) {
		shape := s.shape(2, 3)
		count := s.between(1, int64(len(shape))-1)
		s.feed("x", s.floats(shape...), anyAxis...)
		s.Init("starts", s.random(tensor.TypeInt64, -2, 1, count)).Init("ends", s.random(tensor.TypeInt64, 1, 9, count)).Node("Slice", "x starts ends", "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestNegativeScanAxes(t *testing.T) {
	checkRewrite(t, line10, "Scan axes", func(s *sample) {
		s.feed("x", s.floats(3, 3), anyAxis...)
		body := onnxtest.New().Input("sum", tensor.TypeFloat32, 3).Input("item", tensor.TypeFloat32, 3).Node("Add", "sum item", "next").
			Node("Neg", "next", "out").Output("next", tensor.TypeFloat32, 3).Output("out", tensor.TypeFloat32, 3)
		s.Init("start", s.floats(3)).Node("Scan", "start x", "total y", attr("body", body), attr("num_scan_inputs", 1),
			attr("scan_input_axes", []int64{s.between(-2, -1)}), attr("scan_output_axes", []int64{s.axis(2)}))
		s.result(tensor.TypeFloat32, "total", "y")
	})
}

// ONNX Runtime has no batch-first layout, so each batch item runs alone there. With one direction, the layouts then agree.
func TestBatchFirstLayout(t *testing.T) {
	checkRewrite(t, line10, "batch-first layout", func(s *sample) {
		op, batch, length := pick(s, "RNN", "GRU", "LSTM"), s.between(1, 3), s.between(1, 3)
		gates := map[string]int64{"RNN": 1, "GRU": 3, "LSTM": 4}[op]
		x, state, w, r := s.floats(batch, length, 2), s.floats(batch, 1, 3), s.floats(1, 3*gates, 2), s.floats(1, 3*gates, 3)
		recurrence := func(g *onnxtest.Graph, layout int) *onnxtest.Graph {
			return g.Init("w", w).Init("r", r).Node(op, "x w r _ _ state", "y last", attr("hidden_size", 3), attr("layout", layout)).
				Output("y", tensor.TypeFloat32, nil).Output("last", tensor.TypeFloat32, nil)
		}
		item := func(all tensor.Tensor, i int64, shape ...int64) tensor.Tensor {
			size := int64(len(all.Bytes())) / batch
			return tensor.FromBytes(tensor.TypeFloat32, all.Bytes()[i*size:][:size], shape...)
		}
		var y, last []byte
		for i := range batch {
			alone := s.run(recurrence(onnxtest.New().Init("x", item(x, i, length, 1, 2)).Init("state", item(state, i, 1, 1, 3)), 0).Model())
			y, last = append(y, alone["y"].Bytes()...), append(last, alone["last"].Bytes()...)
		}
		s.want = tensor.Map{"y": tensor.FromBytes(tensor.TypeFloat32, y, batch, length, 1, 3), "last": tensor.FromBytes(tensor.TypeFloat32, last, batch, 1, 3)}
		s.feed("x", x, 0, 1)
		s.feed("state", state, 0)
		recurrence(s.Graph, 1)
	})
}

func TestDropoutMask(t *testing.T) {
	checkRewrite(t, line8, "Dropout mask", func(s *sample) {
		x := s.floats(s.shape(1, 3)...)
		s.feed("x", x, anyAxis...)
		s.Opset("", s.between(10, 13)).Node("Dropout", "x", "y mask").Output("y", tensor.TypeFloat32, nil).Output("mask", tensor.TypeBool, nil)
		s.want = tensor.Map{"y": x, "mask": tensor.Of(slices.Repeat([]bool{true}, int(x.Shape().Len())), x.Shape()...)}
	})
}

func TestNormalizationStatistics(t *testing.T) {
	checkRewrite(t, line8, "LayerNormalization statistics", func(s *sample) {
		shape := s.shape(1, 4)
		first := s.axis(len(shape))
		s.feed("x", s.floats(shape...), anyAxis...)
		s.Init("scale", s.floats(shape[(int(first)+len(shape))%len(shape):]...)).
			Node("LayerNormalization", "x scale", "y mean inverse", attr("axis", first), attr("epsilon", 0.01))
		s.result(tensor.TypeFloat32, []string{"y", "mean", "inverse"}[:s.between(1, 3)]...)
	})
	checkRewrite(t, line10, "BatchNormalization statistics", func(s *sample) {
		shape := s.shape(2, 4)
		s.feed("x", s.floats(shape...), anyAxis...)
		for _, name := range []string{"scale", "bias", "oldMean", "oldVariance"} {
			s.feed(name, s.floats(shape[1]))
		}
		s.Node("BatchNormalization", "x scale bias oldMean oldVariance", "y mean variance", attr("training_mode", 1), attr("epsilon", 0.01), attr("momentum", 0.7))
		s.result(tensor.TypeFloat32, "y", "mean", "variance")
	})
}

func TestFloat16InstanceNormalization(t *testing.T) {
	checkRewrite(t, line8, "float16 InstanceNormalization", func(s *sample) {
		shape := s.shape(3, 4)
		s.feed("x", s.random(tensor.TypeFloat16, -2, 2, shape...), anyAxis...)
		s.Init("scale", s.random(tensor.TypeFloat16, -2, 2, shape[1])).Init("bias", s.random(tensor.TypeFloat16, -2, 2, shape[1])).
			Node("InstanceNormalization", "x scale bias", "y", attr("epsilon", 0.01))
		s.result(tensor.TypeFloat16, "y")
		s.tolerance = 2e-3
	})
}

func TestInstanceNormalizationOfOneElement(t *testing.T) {
	checkRewrite(t, rtx17, "InstanceNormalization of one element", func(s *sample) {
		shape := append(s.shape(2, 2), pick(s, []int64{1}, []int64{1, 1})...)
		s.feed("x", s.floats(shape...), 0)
		s.Init("scale", s.floats(shape[1])).Init("bias", s.floats(shape[1])).Node("InstanceNormalization", "x scale bias", "y", attr("epsilon", 0.01))
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestNegativePads(t *testing.T) {
	checkRewrite(t, line8, "negative pads", func(s *sample) {
		s.feed("x", s.floats(s.between(5, 7), s.between(5, 7)), anyAxis...)
		pads := []int64{s.between(-2, 2), s.between(-2, 2), s.between(-2, 2), s.between(-2, 2)}
		pads[s.between(0, 3)] = -1
		s.Init("pads", ints(pads...)).Node("Pad", "x pads "+s.optional("filler", s.floats()), "y")
		s.result(tensor.TypeFloat32, "y")
	})
}

func TestArgMaxOfAVector(t *testing.T) {
	checkRewrite(t, line8, "ArgMax of a vector", func(s *sample) {
		s.feed("x", s.random(pick(s, tensor.TypeFloat32, tensor.TypeInt32), 0, 3, s.between(1, 6)), 0)
		s.Node(pick(s, "ArgMax", "ArgMin"), "x", "y", attr("axis", s.axis(1)), attr("keepdims", s.between(0, 1)), attr("select_last_index", s.between(0, 1)))
		s.result(tensor.TypeInt64, "y")
	})
}

func TestRangeOfMixedRanks(t *testing.T) {
	checkRewrite(t, line8, "Range of scalars", func(s *sample) {
		s.feed("limit", ints(s.between(0, 9)))
		s.Init("one", tensor.Of([]int64{1})).Node("Range", "one limit one", "y")
		s.result(tensor.TypeInt64, "y")
	})
}

func TestModOfAConstantByData(t *testing.T) {
	g := onnxtest.New().Input("x", tensor.TypeInt64, 2).Init("big", ints(1<<29)).Node("Mod", "big x", "y").Output("y", tensor.TypeInt64, 2)
	assert.Zero(t, lower.Guard(g.Model(), line8).Model.OpCounts()["Mod"])
	assert.Zero(t, mustLower(t, g.Model(), rtx17).OpCounts()["Mod"])
}
