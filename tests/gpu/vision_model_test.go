package gpu_test

import (
	"bytes"
	"context"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/vision"
)

func visionSessionOptions(g *harness.Target) session.Options {
	return session.Options{Library: g.Lib, Build: session.BuildOptions{OptimizationLevel: new(0)}}
}

// levelsModel gives a picture's levels as the scores of 3*4*4 classes.
func levelsModel(t *testing.T, batch any) string {
	return onnxtest.New().Input("x", tensor.TypeFloat32, batch, 3, 4, 4).Node("Flatten", "x", "y").Output("y", tensor.TypeFloat32, batch, 48).File(t)
}

func plainJPEG(t *testing.T, c color.Color, width, height int) []byte {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	draw.Draw(m, m.Rect, image.NewUniform(c), image.Point{}, draw.Src)
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, m, &jpeg.Options{Quality: 100}))
	return fake.JPEG(t, file.Bytes())
}

func TestVisionClassifies(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		o := visionSessionOptions(g)
		s := harness.Open(session.Open(t.Context(), levelsModel(t, 2), &o))(t) // The second row is filler.
		m := harness.Open(vision.NewModel(s, &vision.Options{Scale: 1}))(t)
		picture := image.NewNRGBA(image.Rect(0, 0, 4, 4))
		picture.SetNRGBA(1, 0, color.NRGBA{B: 3})
		picture.SetNRGBA(2, 1, color.NRGBA{R: 2, G: 2})
		sum := math.Exp(3) + 2*math.Exp(2) + 45

		classes := harness.Must(m.Classify(t.Context(), vision.FromImage(picture), 4))(t)
		require.Len(t, classes, 4)
		for i, want := range []vision.Class{{Index: 33, Score: 3}, {Index: 6, Score: 2}, {Index: 22, Score: 2}, {}} {
			assert.InDelta(t, math.Exp(float64(want.Score))/sum, classes[i].Probability, 1e-5)
			want.Probability = classes[i].Probability
			assert.Equal(t, want, classes[i])
		}
		assert.Len(t, harness.Must(m.Classify(t.Context(), vision.FromImage(picture), 1000))(t), 48)
		_, err := m.Detect(t.Context(), vision.FromImage(picture), vision.DetectOptions{Layout: vision.DETR})
		assert.ErrorContains(t, err, "DETR has outputs of")
	})
}

// constantDetector returns a model with an input of 64x64, whose outputs are the given ones.
func constantDetector(t *testing.T, g *harness.Target, outputs ...tensor.Tensor) *vision.Model {
	graph := onnxtest.New().Input("x", tensor.TypeFloat32, 1, 3, 64, 64).Init("shape", tensor.Of([]int64{1, 1, -1}, 3)).
		Node("Reshape", "x shape", "flat").Node("ReduceMax", "flat", "black")
	for i, out := range outputs {
		name := string(rune('a' + i))
		wide := tensor.Zeros(tensor.TypeFloat32, out.Shape()...)
		require.NoError(t, tensor.Convert(wide, out))
		graph.Init(name+"0", wide).Node("Add", "black "+name+"0", name+"1").
			Node("Cast", name+"1", name, onnxtest.Attr("to", map[tensor.DataType]int{tensor.TypeFloat32: 1, tensor.TypeFloat16: 10}[out.DataType()])).
			Output(name, out.DataType(), out.Shape())
	}
	o := visionSessionOptions(g)
	o.Build.FP16 = outputs[0].DataType() == tensor.TypeFloat16
	s := harness.Open(session.Open(t.Context(), graph.File(t), &o))(t)
	return harness.Open(vision.NewModel(s, &vision.Options{Resize: vision.Letterbox, Padding: color.Black}))(t)
}

func black(width, height int) vision.Picture {
	return vision.FromImage(image.NewGray(image.Rect(0, 0, width, height)))
}

func TestVisionKeepsTorchvisionsBoxes(t *testing.T) {
	arrays := harness.Arrays(t, "pictures/suppressed.npz")
	output := harness.Must(tensor.Data[float32](arrays["output"]))(t)
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		m := constantDetector(t, g, arrays["output"])
		for name, o := range map[string]vision.DetectOptions{
			"by class":       {Layout: vision.YOLOv8},
			"across classes": {Layout: vision.YOLOv8, MaxOverlap: 0.3, AcrossClasses: true},
		} {
			var want []vision.Box
			for _, i := range harness.Must(tensor.Data[int64](arrays[name]))(t) {
				at := func(row int64) float32 { return output[600*row+i] }
				scores := []float32{at(4), at(5), at(6)}
				want = append(want, vision.Box{Class: slices.Index(scores, slices.Max(scores)), Score: slices.Max(scores),
					Left: at(0) - at(2)/2, Top: at(1) - at(3)/2, Right: at(0) + at(2)/2, Bottom: at(1) + at(3)/2})
			}
			assert.Equal(t, want, harness.Must(m.Detect(t.Context(), black(64, 64), o))(t), name)
			o.MaxBoxes = 3
			assert.Equal(t, want[:3], harness.Must(m.Detect(t.Context(), black(64, 64), o))(t), name)
		}
		_, err := m.Detect(t.Context(), black(64, 64), vision.DetectOptions{Layout: vision.YOLOv5})
		assert.ErrorContains(t, err, "check DetectOptions.Layout")
	})
}

func TestVisionLayouts(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		half := floatsOf(t, tensor.TypeFloat16, []float32{
			32, 32, 16, 8, 0.5, 0.25, 0.75, 99,
			33, 32, 16, 8, 0.5, 0.25, 0.625, 99, // overlaps the first
			60, 16, 16, 8, 1, 0.5, -0.25, 99, // reaches beyond the picture
		}, 1, 3, 8)
		boxes := harness.Must(constantDetector(t, g, half).Detect(t.Context(), black(256, 128), vision.DetectOptions{Layout: vision.YOLOv5, Classes: 2}))(t)
		assert.Equal(t, []vision.Box{
			{Class: 0, Score: 0.5, Left: 208, Right: 256, Bottom: 16},
			{Class: 1, Score: 0.375, Left: 96, Top: 48, Right: 160, Bottom: 80},
		}, boxes)

		// The first query has no object.
		logits, shares := tensor.Of([]float32{0, 0, 9, 0, 9, 0}, 1, 2, 3), tensor.Of([]float32{0.5, 0.5, 1, 1, 0.9, 0.5, 0.4, 0.2}, 1, 2, 4)
		boxes = harness.Must(constantDetector(t, g, logits, shares).Detect(t.Context(), black(200, 100), vision.DetectOptions{Layout: vision.DETR}))(t)
		require.Len(t, boxes, 1)
		assert.Equal(t, []any{1, image.Rect(140, 30, 200, 70)}, []any{boxes[0].Class, boxes[0].Rect()})
		assert.InDelta(t, 1/(1+2*math.Exp(-9)), boxes[0].Score, 1e-6)
	})
}

func TestVisionPoolGivesEachItsOwnAnswer(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		o := pool.Options{Session: visionSessionOptions(g), MaxBatch: 8, Instances: 2, Devices: harness.Must(cuda.Devices())(t)}
		path := levelsModel(t, "n")
		p := harness.Open(pool.Open(t.Context(), path, &o))(t)
		m := harness.Open(vision.NewModel(p, &vision.Options{Scale: 1}))(t)
		if !harness.Real() { // Only a busy GPU's requests are joined.
			fake.SetKernelDelay(20 * time.Millisecond)
		}
		var wg sync.WaitGroup
		for client := range 30 {
			level := 40 + 7*client
			file := plainJPEG(t, color.RGBA{G: uint8(level), A: 255}, 64+client, 100-client)
			wg.Go(func() {
				for round := range 8 {
					ctx, cancel := context.WithCancel(t.Context())
					if round == client%8 {
						go cancel()
						_, err := m.Classify(ctx, vision.FromBytes(file[:len(file)-9]), 1)
						assert.Error(t, err)
					}
					if round == (client+1)%8 { // The end of the file is there, and its last blocks are not.
						_, err := m.Classify(ctx, vision.FromBytes(slices.Concat(file[:len(file)-9], file[len(file)-2:])), 1)
						assert.ErrorIs(t, err, vision.ErrPicture)
					}
					classes, err := m.Classify(ctx, vision.FromBytes(file), 1+client%3)
					cancel()
					if err != nil && round == client%8 {
						assert.ErrorIs(t, err, context.Canceled)
					} else if assert.NoError(t, err) && assert.Len(t, classes, 1+client%3) {
						assert.Equal(t, 1, classes[0].Index/16, "green")
						assert.InDelta(t, level, classes[0].Score, 4)
					}
				}
			})
		}
		// Tensors share the queue, and a swap drops nothing.
		out := harness.Must(p.Run(t.Context(), tensor.Map{"x": tensor.Of(slices.Repeat([]float32{7}, 48), 1, 3, 4, 4)}))(t)
		assert.Equal(t, slices.Repeat([]float64{7}, 48), harness.Floats(t, out["y"]))
		assert.NoError(t, p.Swap(t.Context(), path, nil))
		wg.Wait()
		assert.Zero(t, p.Stats().Failed)
		assert.Less(t, p.Stats().Batches, p.Stats().Succeeded)
	})
}
