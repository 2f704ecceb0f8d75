package gpu_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

// loweringCase is a model that must run with no fallback, and give what ONNX Runtime gives for each of the inputs.
type loweringCase struct {
	graph    *onnxtest.Graph
	settings []string
	inputs   []tensor.Map
}

func (c loweringCase) check(t *testing.T, g *harness.Target, delta float64) {
	t.Helper()
	path := c.graph.Output("y", tensor.TypeFloat32, nil).File(t)
	s := partitionOpen(t, g, path, append(c.settings, "fallback=0")...)
	for _, in := range c.inputs {
		partitionCompare(t, s, path, in, delta)
	}
}

func loweringInput(shape ...int64) tensor.Map {
	return tensor.Map{"x": precisiontest.Random(1, 1, shape...)}
}

func TestLoweredCol2Im(t *testing.T) {
	harness.RealOnly(t)
	attr, f32 := onnxtest.Attr, tensor.TypeFloat32
	fold := func(kernel ...int64) *onnxtest.Graph {
		return onnxtest.New().Opset("", 18).Init("kernel", tensor.Of(kernel, int64(len(kernel))))
	}
	like := func(batch, height, width int64) tensor.Map {
		return tensor.Map{"x": precisiontest.Random(1, 1, batch, 18, (height+1)/2*((width+1)/2)), "like": tensor.Zeros(f32, height, width)}
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for name, c := range map[string]loweringCase{
			"an image": {
				fold(2, 3).Input("x", f32, "N", 12, 20).Init("image", tensor.Of([]int64{8, 7}, 2)).
					Node("Col2Im", "x image kernel", "y", attr("strides", []int{2, 1}), attr("dilations", []int{1, 2}), attr("pads", []int{1, 0, 2, 1})),
				[]string{"profile_axes=N:1..3", "tf32=1"},
				[]tensor.Map{loweringInput(1, 12, 20), loweringInput(3, 12, 20)},
			},
			"a volume": {
				fold(2, 2, 2).Input("x", f32, 2, 16, 24).Init("image", tensor.Of([]int64{3, 4, 5}, 3)).Node("Col2Im", "x image kernel", "y"),
				nil,
				[]tensor.Map{loweringInput(2, 16, 24)},
			},
			"dynamic sizes": {
				fold(3, 3).Input("x", f32, "N", 18, "L").Input("like", f32, "H", "W").Node("Shape", "like", "image").
					Node("Col2Im", "x image kernel", "y", attr("strides", []int{2, 2}), attr("pads", []int{1, 1, 1, 1})),
				[]string{"profile_axes=N:1..2,L:4..16,H:4..8,W:4..8"},
				[]tensor.Map{like(1, 4, 4), like(2, 7, 6)},
			},
		} {
			t.Run(name, func(t *testing.T) { c.check(t, g, 1e-5) })
		}
		t.Run("special floats", func(t *testing.T) {
			x := tensor.Of([]float32{float32(math.NaN()), 1, float32(math.Inf(-1)), 2, 3, 4}, 1, 2, 3)
			path := fold(2).Input("x", f32, x.Shape()).Init("image", tensor.Of([]int64{4}, 1)).Node("Col2Im", "x image kernel", "y").Output("y", f32, nil).File(t)
			y := harness.Must(partitionOpen(t, g, path, "fallback=0").Run(t.Context(), tensor.Map{"x": x}))(t)["y"]
			assert.Equal(t, "[NaN 3 -Inf 4]", fmt.Sprint(harness.Floats(t, y)))
		})
	})
}

func TestLoweredSTFT(t *testing.T) {
	harness.RealOnly(t)
	stft := func(step, length int64, dims ...any) *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, dims...).Init("step", tensor.Of([]int64{step})).
			Init("length", tensor.Of([]int64{length})).Init("window", precisiontest.Random(2, 1, length))
	}
	const profile = "profile_axes=N:1..2,L:300..4000"
	speech := func() *onnxtest.Graph { return stft(160, 512, "N", "L", 1).Node("STFT", "x step window length", "y") }
	signals, twoSided := []tensor.Map{loweringInput(1, 512, 1), loweringInput(2, 3999, 1)}, onnxtest.Attr("onesided", 0)
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		if v := g.Lib.Version(); g.Lib.Has(abi.FeatureInt64) && (v.Line != abi.Line10 || v.Minor >= 5) {
			t.Skip("this parser has an STFT of its own")
		}
		for name, c := range map[string]loweringCase{
			"dynamic sizes": {speech(), []string{profile}, signals},
			"TF32":          {speech(), []string{profile, "tf32=1"}, signals},
			"FP16":          {speech(), []string{profile, "trt_fp16_enable=1"}, signals},
			"two axes":      {stft(3, 15, 2, 64).Node("STFT", "x step _ length", "y", twoSided), nil, []tensor.Map{loweringInput(2, 64)}},
			"complex":       {stft(8, 16, 2, 64, 2).Node("STFT", "x step window", "y", twoSided), nil, []tensor.Map{loweringInput(2, 64, 2)}},
		} {
			t.Run(name, func(t *testing.T) { c.check(t, g, 1e-3) })
		}
		t.Run("a signal shorter than a frame", func(t *testing.T) {
			s := partitionOpen(t, g, speech().Output("y", tensor.TypeFloat32, nil).File(t), profile, "fallback=0")
			_, err := s.Run(t.Context(), loweringInput(1, 511, 1))
			require.ErrorIs(t, err, trt.ErrInput)
		})
	})
}
