//go:build !windows

package native

import (
	"cmp"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// cxxCompiler returns $CXX, or the g++ of the test's architecture.
func cxxCompiler(t *testing.T) []string {
	compiler := cmp.Or(os.Getenv("CXX"), map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]+"-linux-gnu-g++")
	if _, err := exec.LookPath(compiler); err != nil {
		t.Skip("SKIPPED: needs a C++ compiler in CXX:", err)
	}
	return []string{compiler, "-fPIC"}
}
