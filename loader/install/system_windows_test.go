package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const envWheel = "PURETRT_TEST_WHEEL"

// TestMain lets a copy of this binary stand in for Python's launcher, whose pip downloads one wheel for Windows.
func TestMain(m *testing.M) {
	if len(os.Args) < 4 || !slices.Equal(os.Args[1:4], []string{"-3", "-m", "pip"}) {
		os.Exit(m.Run())
	}
	for _, arg := range os.Args {
		if dest, ok := strings.CutPrefix(arg, "--dest="); ok && slices.Contains(os.Args, "--platform=win_amd64") {
			wheel := os.Getenv(envWheel)
			if err := os.Rename(wheel, filepath.Join(dest, filepath.Base(wheel))); err != nil {
				panic(err)
			}
		}
	}
}

func TestPipThroughTheLauncher(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the tests that start a process")
	}
	cache, bin := withoutPython(t), t.TempDir()
	self, err := os.ReadFile(os.Args[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "py.exe"), self, 0o755))
	t.Setenv("PATH", bin)
	t.Setenv(envWheel, rtxWheel("1.7.1", windows).write(t, t.TempDir()))

	got, err := Install(t.Context(), []string{"rtx"}, &Options{CUDA: 13})
	require.NoError(t, err)
	assert.Equal(t, []Package{{"rtx", "1.7.1", filepath.Join(cache, "lib", "rtx-1.7.1-cu13"), false}}, got)
}
