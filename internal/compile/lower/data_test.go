package lower_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
)

func TestImagesThatMoveBeforeTheirCast(t *testing.T) {
	checkEverywhere(t, "8-bit data as floats", func(s *sample) {
		if s.flip() {
			s.feed("x0", s.fullRange(tensor.TypeUint8, 2, 3, 4, 3), anyAxis...)
		} else {
			s.feed("x", s.random(tensor.TypeFloat32, 0, 255.9, 2, 3, 4, 3), anyAxis...)
			s.Node("Cast", "x", "x0", attr("to", int64(tensor.TypeUint8)))
		}
		s.Init("reversed", tensor.Of([]int64{1, 0}, 2)).Init("zero", tensor.Of([]int64{0}, 1)).Init("two", tensor.Of([]int64{2}, 1))
		s.Init("pads", tensor.Of([]int64{0, 1, 0, 0, 0, 0, 1, 0}, 8)).Init("gray", tensor.Of([]uint8{114})).Init("shape", tensor.Of([]int64{0, 0, -1, 2}, 4))
		steps := s.between(1, 20)
		for i := range steps {
			x, y := fmt.Sprint("x", i), fmt.Sprint("x", i+1)
			switch s.between(0, 7) {
			case 0:
				s.Node("Transpose", x, y, attr("perm", []int64{0, 3, 1, 2}))
			case 1:
				s.Node("Slice", x+" zero two two", y)
			case 2:
				s.Node("Gather", x+" reversed", y, attr("axis", 3))
			case 3:
				s.Node("Pad", x+" pads gray", y)
			case 4:
				s.Node("Concat", x+" "+x, y+"both", attr("axis", 0)).Node("Split", y+"both", y+"other "+y)
			case 5:
				s.Node("Less", x+" gray", y+"dark").Node("Where", y+"dark gray "+x, y)
			case 6:
				s.Node("Identity", x, y+"same").Node("Shape", y+"same", y+"shape").Node("Reshape", x+" "+y+"shape", y)
			default:
				s.Node("MaxPool", x, y, attr("kernel_shape", []int64{2, 2}), attr("pads", []int64{0, 0, 1, 1}))
			}
		}
		to, last := pick(s, tensor.TypeFloat32, tensor.TypeFloat16, tensor.TypeInt32, tensor.TypeUint8), fmt.Sprint("x", steps)
		if to == tensor.TypeUint8 {
			s.result(to, last)
			return
		}
		s.Node("Cast", last, "y", attr("to", int64(to)))
		s.result(to, "y")
	})
}

func TestBytesThatTheParserTakes(t *testing.T) {
	toFloat := attr("to", int64(tensor.TypeFloat32))
	image := func() *onnxtest.Graph { return onnxtest.New().Input("x", tensor.TypeUint8, "n", 3) }
	for _, target := range []lower.Target{line8, rtx17} {
		assertUntouched(t, image().Node("Cast", "x", "f", toFloat).Node("Transpose", "f", "y").Output("y", tensor.TypeFloat32, nil), target)
		assertUntouched(t, image().Node("Identity", "x", "y").Output("y", tensor.TypeUint8, nil), target)
		assertUntouched(t, onnxtest.New().Input("x", tensor.TypeFloat32, 3).Node("Cast", "x", "y", attr("to", int64(tensor.TypeUint8))).Output("y", tensor.TypeUint8, nil), target)
	}
}

func TestSplitToSequence(t *testing.T) {
	checkEverywhere(t, "sequence", func(s *sample) {
		shape := s.shape(1, 3)
		along := s.axis(len(shape))
		size := shape[(int(along)+len(shape))%len(shape)]
		s.feed("x", s.floats(shape...), anyAxis...)
		count, operands, keep := size, "x split", int64(1)
		switch part := s.between(1, size); s.between(0, 2) {
		case 0:
			operands, keep = "x", s.between(0, 1)
		case 1:
			count = (size + part - 1) / part
			s.operand("split", tensor.Of([]int64{part}))
		default:
			count = 3
			s.operand("split", tensor.Of([]int32{int32(part / 2), int32(part - part/2), int32(size - part)}, 3))
		}
		s.Opset("", pick[int64](s, 11, 18)).Init("i", tensor.Of([]int64{s.between(-count, count-1)}))
		s.Node("SplitToSequence", operands, "parts", attr("axis", along), attr("keepdims", keep))
		s.Node("SequenceAt", "parts i", "y").Node("SequenceLength", "parts", "count")
		s.result(tensor.TypeFloat32, "y")
		s.result(tensor.TypeInt64, "count")
		assert.Zero(s.t, operatorCounts(mustLower(t, s.Model(), line8))["SplitToSequence"])
	})
}

func TestConstructedSequences(t *testing.T) {
	checkEverywhere(t, "sequence", func(s *sample) {
		shape := s.shape(1, 3)
		for _, name := range []string{"a", "b", "c"} {
			s.feed(name, s.floats(shape...), anyAxis...)
		}
		s.Init("i", tensor.Of([]int32{int32(s.between(-3, 2))})).Node("SequenceConstruct", "a b", "two").Node("SequenceInsert", "two c", "three")
		s.Node("SequenceAt", "three i", "one").Node("ConcatFromSequence", "three", "all", attr("axis", s.axis(len(shape))), attr("new_axis", s.between(0, 1)))
		s.result(tensor.TypeFloat32, "one", "all")
	})
}

func TestLongTopK(t *testing.T) {
	checkRewrite(t, line8, "long TopK", func(s *sample) {
		size := s.between(3841, 9000)
		// Many are equal or infinite, and those come in the order of their indices.
		source, values := rand.New(rand.NewPCG(uint64(size), 0)), make([]float32, 2*size)
		special := []float32{float32(math.Inf(-1)), float32(math.Inf(1)), -math.MaxFloat32, math.MaxFloat32, 1}
		for i := range values {
			values[i] = source.Float32()
			if source.IntN(2) == 0 {
				values[i] = special[source.IntN(len(special))]
			}
		}
		along, shape := int64(-1), []int64{2, size}
		if s.flip() {
			along, shape = 0, []int64{size, 2}
		}
		s.feed("x", tensor.Of(values, shape...), anyAxis...)
		s.Init("k", tensor.Of([]int64{pick(s, size, s.between(3841, size))}, 1))
		s.Node("TopK", "x k", "y i", attr("axis", along), attr("largest", s.between(0, 1)))
		s.result(tensor.TypeFloat32, "y")
		s.result(tensor.TypeInt64, "i")
	})
	topK := func(dt tensor.DataType, k int64) *onnxtest.Graph {
		return onnxtest.New().Input("x", dt, 5000).Init("k", tensor.Of([]int64{k}, 1)).Node("TopK", "x k", "y i").Output("y", dt, nil)
	}
	assertUntouched(t, topK(tensor.TypeFloat32, 3840), rtx17)
	refused := lower.Refusals(topK(tensor.TypeInt32, 3841).Model(), rtx17)
	require.Len(t, refused, 1)
	assert.Contains(t, refused[0].Reason, "at most 3840")
}

func TestGridSampleOfVolumes(t *testing.T) {
	checkRewrite(t, line8, "GridSample by gathering", func(s *sample) {
		shape := s.shape(5, 5)
		s.feed("x", s.floats(shape...), anyAxis...)
		s.feed("grid", s.random(tensor.TypeFloat32, -2.5, 2.5, append(append(shape[:1:1], s.shape(3, 3)...), 3)...), 0, 1, 2, 3)
		s.Opset("", 20).Node("GridSample", "x grid", "y", attr("mode", pick(s, "linear", "nearest")),
			attr("padding_mode", pick(s, "zeros", "border", "reflection")), attr("align_corners", s.between(0, 1)))
		s.result(tensor.TypeFloat32, "y")
	})
	volume := func(mode string) *onnxtest.Graph {
		return onnxtest.New().Opset("", 20).Input("x", tensor.TypeFloat32, 1, 1, 2, 2, 2).Input("grid", tensor.TypeFloat32, 1, 1, 1, 1, 3).
			Node("GridSample", "x grid", "y", attr("mode", mode)).Output("y", tensor.TypeFloat32, nil)
	}
	assertUntouched(t, volume("nearest"), rtx17)
	// What is not rewritten must not reach line 8's parser, which crashes on it.
	refused := lower.Refusals(mustLower(t, volume("cubic").Model(), line8), line8)
	require.Len(t, refused, 1)
	assert.Contains(t, refused[0].Reason, "only images")
}
