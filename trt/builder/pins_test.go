package builder

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	must "github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// eachRTX lets RTX, which needs no GPU, stand in for calls that only other lines are sent.
func eachRTX(t *testing.T, body func(t *testing.T, b *Builder)) {
	found := false
	for _, file := range loader.Find(loader.TensorRT).Found {
		if file.Line != string(abi.LineRTX) || native.Available() != nil {
			continue
		}
		lib, err := trt.OpenFile(file)
		if errors.Is(err, loader.ErrNotFound) { // On Windows it may need a driver.
			continue
		}
		must.NoError(t, err)
		found = true
		t.Run(lib.Version().String(), func(t *testing.T) {
			b, err := New(lib, nil)
			must.NoError(t, err)
			defer func() { assert.NoError(t, b.Close()) }()
			body(t, b)
		})
	}
	if !found {
		t.Skip("SKIPPED: needs TensorRT for RTX: run `puretrt install rtx`")
	}
}

func TestLayersOfARealNetwork(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 2).
		Init("two", tensor.Of([]float32{2})).Init("w", tensor.Of([]float32{3, -7}, 1, 2)).
		Node("Pow", "x two", "squares").Named("power").
		Node("Pow", "x w", "z").Named("unrelated").
		Node("ReduceMean", "squares", "y").Named("mean").
		Output("y", tensor.TypeFloat32, 1, 1).Output("z", tensor.TypeFloat32, 1, 2).Bytes()
	eachRTX(t, func(t *testing.T, b *Builder) {
		n, err := b.Parse(model, nil)
		must.NoError(t, err)
		defer func() { assert.NoError(t, n.Close()) }()
		must.NoError(t, b.withConfig(t.Context(), "test", n, nil, func(j *job) error {
			layers, chosen := j.graph(), map[native.Ptr]bool{}
			j.findLayerNorms(layers, chosen)
			var names []string
			var largest []float32
			for _, l := range layers {
				if chosen[l.ptr] {
					names = append(names, layerGetName.Call(j.c, l.ptr))
				}
				if l.is("CONSTANT") {
					largest = append(largest, j.largestWeight(l))
				}
			}
			assert.Equal(t, []string{"power", "mean"}, names)
			assert.ElementsMatch(t, []float32{2, 7}, largest)
			return j.c.Err()
		}))
	})
}

func TestBothQuestionsGetOneAnswer(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).
		Node("Relu", "x", "a").Node("Neg", "a", "b").Node("Det", "b", "c").Node("Relu", "c", "y").Output("y", tensor.TypeFloat32).Bytes()
	eachRTX(t, func(t *testing.T, b *Builder) {
		if !parserSupports.In(b.lib) {
			t.Skip("this release has no supportsModel")
		}
		want, err := b.Supports(model, nil)
		must.NoError(t, err)
		assert.Equal(t, [][]int{{0, 1}, {3}}, want.Groups)
		got, err := b.supports(model, ParseOptions{}, askWithVector)
		must.NoError(t, err)
		assert.Equal(t, want, got)
	})
}
