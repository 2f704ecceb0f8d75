package harness

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
	"github.com/puretrt/puretrt/tests"
	"github.com/puretrt/puretrt/tests/harness/cc"
)

// Bytes returns a file of tests/testdata.
func Bytes(t testing.TB, name string) []byte {
	t.Helper()
	return Must(tests.Data.ReadFile("testdata/" + name))(t)
}

// File copies a file of tests/testdata into a new temporary folder, and returns its path.
func File(t testing.TB, name string) string {
	t.Helper()
	return Save(t, name, Bytes(t, name))
}

// Save writes a file in a new temporary folder, and returns its path.
func Save(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(cc.Folder(t), name)
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path
}

// Tensor reads a .npy file of tests/testdata.
func Tensor(t testing.TB, name string) tensor.Tensor {
	t.Helper()
	return Must(npy.Read(bytes.NewReader(Bytes(t, name))))(t)
}

// Sample is a model's inputs, with ONNX Runtime's outputs for them.
type Sample struct{ Inputs, Outputs tensor.Map }

// Model returns the path and samples of a model that tests/models/make.py has put
// in the folder PURETRT_TEST_MODELS. It skips the test if that is not there.
func Model(t testing.TB, name string) (path string, samples []Sample) {
	t.Helper()
	dir := filepath.Join(os.Getenv("PURETRT_TEST_MODELS"), name)
	path = filepath.Join(dir, "model.onnx")
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs %s: run tests/models/make.py DIR and set PURETRT_TEST_MODELS=DIR", name)
	}
	for i := 0; ; i++ {
		set := filepath.Join(dir, fmt.Sprintf("test_data_set_%d", i))
		if _, err := os.Stat(set); err != nil {
			return path, samples
		}
		samples = append(samples, Sample{readTensors(t, set, "input_*.pb"), readTensors(t, set, "output_*.pb")})
	}
}

func readTensors(t testing.TB, dir, pattern string) tensor.Map {
	all := tensor.Map{}
	for _, path := range Must(filepath.Glob(filepath.Join(dir, pattern)))(t) {
		name, value, err := onnx.ParseTensor(Must(os.ReadFile(path))(t))
		require.NoError(t, err)
		all[name] = value
	}
	return all
}

// Floats returns the elements of a tensor of any numeric type.
func Floats(t testing.TB, x tensor.Tensor) []float64 {
	t.Helper()
	wide := tensor.Zeros(tensor.TypeFloat64, x.Shape()...)
	require.NoError(t, tensor.Convert(wide, x))
	return Must(tensor.Data[float64](wide))(t)
}

// Cosine returns the cosine of the angle between two vectors of one length.
func Cosine(a, b []float64) float64 {
	var ab, aa, bb float64
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	return ab / math.Sqrt(aa*bb)
}
