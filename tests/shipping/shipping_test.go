// A program with an embedded model and a bundle of the real libraries, on a machine that has nothing else.
// The program is a copy of this test binary, so the test needs no compiler, and also runs under Wine.
package shipping_test

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/loader/install"
	"github.com/puretrt/puretrt/session"
)

func TestMain(m *testing.M) {
	session.BuildMain()
	if !slices.Contains(os.Args, "shipped") {
		os.Exit(m.Run())
	}
	if err := program(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// copyInstalled copies to cache the first package of `puretrt install` that holds the component, of the line if one is given.
func copyInstalled(t *testing.T, cache string, c loader.Component, line string) {
	for _, f := range loader.Find(c).Found {
		dir := filepath.Dir(f.Path)
		if _, err := os.Stat(filepath.Join(dir, "manifest.json")); err == nil && (line == "" || f.Line == line) {
			require.NoError(t, os.CopyFS(filepath.Join(cache, "lib", filepath.Base(dir)), os.DirFS(dir)))
			return
		}
	}
	t.Skipf("SKIPPED: no %s; run `puretrt install rtx cuda onnxruntime`", c)
}

// runShipped runs a program with no variables, in an empty working directory.
func runShipped(t *testing.T, program string) (r result) {
	cmd := exec.CommandContext(t.Context(), program, "shipped")
	cmd.Env, cmd.Dir, cmd.Stderr = []string{}, t.TempDir(), t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(out, &r), "%s", out)
	assert.Equal(t, []float32{31, 42}, r.Session)
	assert.Equal(t, []float32{31, 42}, r.Pool)
	assert.Len(t, r.Libraries, 3)
	for _, path := range r.Libraries {
		assert.True(t, strings.HasPrefix(path, filepath.Join(filepath.Dir(program), loader.BundleFolder)), path)
	}
	return r
}

func TestAShippedProgram(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the tests that start a process")
	}
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	cache, dist, moved := filepath.Join(root, "cache"), filepath.Join(root, "dist"), filepath.Join(root, "Zoë's 模型")
	copyInstalled(t, cache, loader.TensorRT, "rtx")
	copyInstalled(t, cache, loader.CUDARuntime, "")
	copyInstalled(t, cache, loader.ONNXRuntime, "")
	t.Setenv("PURETRT_CACHE_DIR", cache)
	t.Setenv("PATH", "")

	_, err = install.Bundle(t.Context(), dist, nil, nil)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	binary, err := os.ReadFile(self)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dist, "app.exe"), binary, 0o755))
	require.NoError(t, os.Rename(dist, moved))

	r := runShipped(t, filepath.Join(moved, "app.exe"))
	assert.Empty(t, r.BuildError)
	assert.Positive(t, r.PlanSize)

	_, err = install.Bundle(t.Context(), moved, []string{"rtx"}, &install.BundleOptions{RunOnly: true})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(cache))
	r = runShipped(t, filepath.Join(moved, "app.exe"))
	if r.PlanSize == 0 { // unless the machine has a parser of its own
		assert.Contains(t, r.BuildError, "onnxparser")
	}
}
