package main

import (
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/examples/internal/need"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

func resnet(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(os.Getenv("PURETRT_TEST_MODELS"), "resnet18")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("SKIPPED: needs resnet18: run tests/models/make.py DIR resnet18 and set PURETRT_TEST_MODELS=DIR")
	}
	return dir
}

// reference returns a photograph as make.py preprocessed it, with Pillow.
func reference(t *testing.T, set int) tensor.Tensor {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(resnet(t), fmt.Sprintf("test_data_set_%d", set), "input_0.pb"))
	require.NoError(t, err)
	_, pixels, err := session.ParseTensorProto(data)
	require.NoError(t, err)
	return pixels
}

func floats(t *testing.T, x tensor.Tensor) []float32 {
	t.Helper()
	data, err := tensor.Data[float32](x)
	require.NoError(t, err)
	return data
}

func TestEspresso(t *testing.T) {
	need.Fallback(t)
	guesses, where, err := classify(t.Context(), resnet(t), reference(t, 0))
	require.NoError(t, err)
	t.Log(where, guesses[:2])
	assert.Equal(t, 967, guesses[0].class)
	assert.Greater(t, guesses[0].probability, 0.5)
}

func TestPreprocessingIsTheReference(t *testing.T) {
	resnet(t)
	out, err := exec.Command("python3", "-c", "from importlib.util import find_spec; print(find_spec('skimage').origin)").Output()
	if err != nil {
		t.Skip("SKIPPED: the photographs are in scikit-image, which python3 lacks: install tests/models/requirements.txt")
	}
	photos := filepath.Join(filepath.Dir(strings.TrimSpace(string(out))), "data")
	for set, name := range []string{"coffee.png", "chelsea.png", "motorcycle_left.png", "rocket.jpg", "astronaut.png", "camera.png", "coins.png"} {
		photo, err := readPhoto(filepath.Join(photos, name))
		require.NoError(t, err)
		got, want := floats(t, preprocess(photo)), floats(t, reference(t, set))
		require.Len(t, got, len(want))
		var levels float64 // the mean error, out of 255
		for i := range want {
			levels += math.Abs(float64((got[i]-want[i])*std[i/(side*side)])) * 255 / float64(len(want))
		}
		t.Logf("%s: %.2f levels", name, levels)
		assert.Less(t, levels, 0.6, name)
	}
}

func TestPreprocessingKeepsTheMiddle(t *testing.T) {
	photo := image.NewRGBA(image.Rect(0, 0, 900, 300))
	draw.Draw(photo, image.Rect(300, 0, 600, 300), image.NewUniform(color.RGBA{R: 255, A: 255}), image.Point{}, draw.Src)
	pixels := floats(t, preprocess(photo))
	for c, want := range []float64{2.2489, -2.0357, -1.8044} {
		assert.InDelta(t, want, pixels[c*side*side], 1e-3)
		assert.InDelta(t, want, pixels[(c+1)*side*side-1], 1e-3)
	}
}

func TestFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	names, err := readNames(path)
	require.NoError(t, err)
	assert.Empty(t, names)

	require.NoError(t, os.WriteFile(path, []byte(`{"id2label": {"967": "espresso"}}`), 0o600))
	names, err = readNames(path)
	require.NoError(t, err)
	assert.Equal(t, "espresso", names[967])

	_, err = readPhoto(path)
	assert.ErrorContains(t, err, path+" is not a whole JPEG or PNG file")
}
