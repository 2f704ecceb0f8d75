// Package need gives the examples' tests what they need, or skips them and says how to get it.
package need

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/puretrt/puretrt/session"
)

// MiniLM returns the folder into which the tasks test and demo download all-MiniLM-L6-v2.
func MiniLM(t *testing.T) string {
	t.Helper()
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Join(filepath.Dir(file), "..", "..", "..", ".tools", "demo")
	for _, name := range []string{"model.onnx", "tokenizer.json"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			t.Skip("SKIPPED: all-MiniLM-L6-v2 is not here. The tasks test and demo download it:", err)
		}
	}
	return dir
}

// Fallback skips the test without ONNX Runtime.
func Fallback(t *testing.T) {
	t.Helper()
	if _, err := session.FallbackVersion(); err != nil {
		t.Skip("SKIPPED: needs ONNX Runtime:", err)
	}
}
