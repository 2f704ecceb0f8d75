// Package orttest helps tests that need the real ONNX Runtime.
package orttest

import (
	"errors"
	"testing"

	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/loader"
)

// Require skips the test if ONNX Runtime is not installed, and fails it if an
// installed copy does not load.
func Require(t testing.TB) {
	t.Helper()
	_, err := ort.Version()
	switch {
	case err == nil:
	case len(loader.Find(loader.ONNXRuntime).Found) == 0, errors.Is(err, loader.ErrNotAvailable):
		t.Skipf("SKIPPED: this test needs the real ONNX Runtime (`puretrt install onnxruntime`): %v", err)
	default:
		t.Fatal(err)
	}
}
