package main

import (
	"image"
	"image/color"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/examples/internal/need"
	"github.com/puretrt/puretrt/examples/internal/vision"
	"github.com/puretrt/puretrt/tensor"
)

func detr(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out DETR")
	}
	return need.Model(t, "detr")
}

func corners(r image.Rectangle) []int { return []int{r.Min.X, r.Min.Y, r.Max.X, r.Max.Y} }

// The objects are those that DetrForObjectDetection of transformers 5.17 finds, on PyTorch.
// The photographs differ in shape, and on a GPU share one engine.
func TestObjects(t *testing.T) {
	need.Backend(t)
	dir := detr(t)
	for _, c := range []struct {
		photo string
		want  []object
	}{
		{"coffee.png", []object{
			{47, "cup", 0.997, image.Rect(172, 18, 411, 287)},
			{67, "dining table", 0.993, image.Rect(0, 1, 600, 396)},
			{50, "spoon", 0.980, image.Rect(325, 65, 426, 328)},
		}},
		{"motorcycle_left.png", []object{{4, "motorcycle", 0.999, image.Rect(100, 62, 685, 456)}}},
	} {
		t.Run(c.photo, func(t *testing.T) {
			in, out := filepath.Join(dir, "photos", c.photo), filepath.Join(t.TempDir(), "boxes.png")
			var report strings.Builder
			objects, where, err := run(t.Context(), &report, dir, in, out, 0.9)
			require.NoError(t, err)
			need.RanOnBest(t, where)
			t.Log("\n" + report.String())

			photo, err := vision.ReadPhoto(in)
			require.NoError(t, err)
			picture, err := vision.ReadPhoto(out)
			require.NoError(t, err)
			require.Equal(t, photo.Bounds(), picture.Bounds())
			require.Len(t, objects, len(c.want))
			for i, got := range objects {
				assert.Equal(t, c.want[i].class, got.class)
				assert.Contains(t, report.String(), c.want[i].name)
				assert.InDelta(t, c.want[i].probability, got.probability, 0.02)
				assert.InDeltaSlice(t, corners(c.want[i].box), corners(got.box), 3)

				middle := got.box.Min.Add(got.box.Max).Div(2)
				assert.Equal(t, got.color(), color.RGBAModel.Convert(picture.At(middle.X, got.box.Max.Y-1)), "the box is drawn")
				assert.Equal(t, color.RGBAModel.Convert(photo.At(middle.X, middle.Y)), color.RGBAModel.Convert(picture.At(middle.X, middle.Y)), "and hollow")
			}
		})
	}
}

func TestPreprocessingIsTheReference(t *testing.T) {
	dir := detr(t)
	for set, name := range []string{"coffee.png", "motorcycle_left.png"} {
		photo, err := vision.ReadPhoto(filepath.Join(dir, "photos", name))
		require.NoError(t, err)
		assert.Less(t, need.PixelError(t, dir, set, preprocess(photo)), 0.6, name)
	}
}

func TestTheSidesStayWithinTheProfile(t *testing.T) {
	assert.Equal(t, tensor.Shape{1, 3, 1333, 133}, preprocess(image.NewGray(image.Rect(0, 0, 10, 100))).Shape())
	assert.Equal(t, tensor.Shape{1, 3, 32, 1333}, preprocess(image.NewGray(image.Rect(0, 0, 4000, 1))).Shape())
}

func TestDecode(t *testing.T) {
	logits := []float32{0, 0, 9, 0, 9, 0} // no object, then class 1
	outputs := tensor.Map{
		"logits":     tensor.Of(logits, 1, 2, 3),
		"pred_boxes": tensor.Of([]float32{0.5, 0.5, 1, 1, 0.9, 0.5, 0.4, 0.2}, 1, 2, 4),
	}
	objects, err := decode(outputs, image.Rect(0, 0, 200, 100), nil, 0.9)
	require.NoError(t, err)
	require.Len(t, objects, 1)
	assert.Equal(t, "class 1", objects[0].name)
	assert.Equal(t, image.Rect(140, 40, 200, 60), objects[0].box, "cut at the edge")

	logits[0] = float32(math.NaN())
	_, err = decode(outputs, image.Rect(0, 0, 200, 100), nil, 0.9)
	assert.ErrorContains(t, err, "NaN")
}

func TestThePhotographIsNotOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "photo.png")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, _, err := run(t.Context(), io.Discard, "", path, path, 0.9)
	assert.ErrorContains(t, err, "another name")
}
