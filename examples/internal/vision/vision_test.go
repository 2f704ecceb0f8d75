package vision

import (
	"bytes"
	"image"
	"image/jpeg"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "写真 1")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestReadPhoto(t *testing.T) {
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, image.NewGray(image.Rect(0, 0, 40, 20)), nil))
	plain := file.Bytes()
	photo, err := ReadPhoto(write(t, plain))
	require.NoError(t, err)
	assert.Equal(t, image.Pt(40, 20), photo.Bounds().Size())

	const turned = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08" + // EXIF, with one tag:
		"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00" // orientation 6
	photo, err = ReadPhoto(write(t, slices.Concat(plain[:2], []byte(turned), plain[2:])))
	require.NoError(t, err)
	assert.Equal(t, image.Pt(20, 40), photo.Bounds().Size())

	for problem, data := range map[string][]byte{" is not a JPEG or PNG": []byte("<html>"), " is damaged": plain[:len(plain)-8]} {
		path := write(t, data)
		_, err = ReadPhoto(path)
		assert.ErrorContains(t, err, path+problem)
	}
}

func TestNames(t *testing.T) {
	names, err := ReadNames(filepath.Join(t.TempDir(), "config.json"))
	require.NoError(t, err)
	assert.Equal(t, "class 967", names.Of(967))

	names, err = ReadNames(write(t, []byte(`{"id2label": {"967": "espresso"}}`)))
	require.NoError(t, err)
	assert.Equal(t, "espresso", names.Of(967))
}

func TestSoftmaxOfLargeLogits(t *testing.T) {
	assert.InDeltaSlice(t, []float64{0.2689, 0.7311, 0}, Softmax([]float32{1000, 1001, 0}), 1e-4)
}
