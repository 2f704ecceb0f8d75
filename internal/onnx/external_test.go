package onnx_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

var weight = tensor.Of([]float32{2, 3}, 2)

func external(location string) *onnxtest.Graph {
	return xy().External("first", tensor.Zeros(tensor.TypeInt8), location).External("w", weight, location).Node("Mul", "x w", "y")
}

func load(t *testing.T, path string) *onnx.Model {
	t.Helper()
	m, err := onnx.Load(path)
	require.NoError(t, err)
	return m
}

func requireWeight(t *testing.T, m *onnx.Model) {
	t.Helper()
	require.NoError(t, m.Check())
	got, err := m.Tensor(m.Graph.Initializer[1])
	require.NoError(t, err)
	require.Equal(t, weight, got)
}

func link(t *testing.T, target, path string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Symlink(t, target, path)
}

func TestExternalData(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "模型 é")
	external("data/w.bin").Save(t, filepath.Join(dir, "m.onnx"))
	t.Chdir(dir)
	m := load(t, "m.onnx")
	t.Chdir(t.TempDir())
	requireWeight(t, m)
	assert.Equal(t, []string{"data/w.bin"}, m.ExternalFiles())

	file := filepath.Join(dir, "data", "w.bin")
	require.NoError(t, os.Truncate(file, 8))
	assert.Regexp(t, `w.bin" is incomplete: it has 8 bytes, and tensor "w"`, m.Check())
	require.NoError(t, os.Remove(file))
	assert.Regexp(t, `w.bin" is missing`, m.Check())
	_, _, err := m.OpenExternal("data/w.bin")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.NoError(t, m.CheckStructure())

	assert.ErrorContains(t, external("w.bin").Model().Check(), "no folder")
}

func TestExternalDataInSubgraph(t *testing.T) {
	inner := onnxtest.New().External("w", weight, "inner.bin").Output("w", f32)
	assert.Regexp(t, `inner.bin" is missing`, load(t, withIf(xy(), inner, "y").File(t)).Check())
}

func TestExternalDataStaysInFolder(t *testing.T) {
	root := t.TempDir()
	dir, outside := filepath.Join(root, "model"), filepath.Join(root, "outside.bin")
	require.NoError(t, os.WriteFile(outside, make([]byte, 9), 0o644))
	link(t, "../outside.bin", filepath.Join(dir, "link"))
	link(t, "..", filepath.Join(dir, "up"))
	for _, location := range []string{"../outside.bin", outside, "link", "up/outside.bin", "up/../outside.bin"} {
		m, err := onnx.Parse(external(location).Bytes(), dir)
		require.NoError(t, err)
		assert.ErrorContains(t, m.Check(), "outside the model's folder", location)
	}

	m := external("w.bin").Model()
	w := m.Graph.Initializer[0]
	w.ExternalData = append(w.ExternalData, &onnx.StringStringEntryProto{Key: new("location"), Value: &outside})
	assert.ErrorContains(t, m.Check(), `two values for "location"`)
}

func TestHuggingFaceCache(t *testing.T) {
	repo := t.TempDir()
	g := external("m.onnx_data")
	g.Save(t, filepath.Join(repo, "blobs", "aaa"))
	require.NoError(t, os.Rename(filepath.Join(repo, "blobs", "m.onnx_data"), filepath.Join(repo, "blobs", "bbb")))
	dir := filepath.Join(repo, "snapshots", "main", "onnx")
	weights := filepath.Join(dir, "m.onnx_data")
	link(t, "../../../blobs/aaa", filepath.Join(dir, "m.onnx"))
	link(t, "../../../blobs/bbb", weights)

	m := load(t, filepath.Join(dir, "m.onnx"))
	requireWeight(t, m)
	fromBytes, err := onnx.Parse(g.Bytes(), dir)
	require.NoError(t, err)
	requireWeight(t, fromBytes)

	require.NoError(t, os.Rename(filepath.Join(repo, "blobs", "bbb"), filepath.Join(repo, "elsewhere")))
	require.NoError(t, os.Remove(weights))
	link(t, "../../../elsewhere", weights)
	assert.ErrorContains(t, m.Check(), "outside the model's folder")
}

func TestLinkedModelAndWeights(t *testing.T) {
	path, dir := external("w.bin").File(t), t.TempDir()
	link(t, path, filepath.Join(dir, "m.onnx"))
	link(t, filepath.Join(filepath.Dir(path), "w.bin"), filepath.Join(dir, "w.bin"))
	requireWeight(t, load(t, filepath.Join(dir, "m.onnx")))
}
