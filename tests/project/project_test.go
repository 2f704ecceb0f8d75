// Package project_test checks what holds for the module as a whole: its layers, its dependencies,
// and what people get who import or install it.
package project_test

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/puretrt/puretrt"
	root   = "../.."
)

// run runs a command without cgo and returns its standard output.
func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the tests that run the go command")
	}
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", strings.Join(command, " "), out, &stderr)
	return strings.TrimSpace(string(out))
}

// watchSources looks at every file. go test caches results by those, and cannot see what the go command reads.
func watchSources(t *testing.T) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() && path != root && e.Name()[0] == '.' {
			return filepath.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	}))
}

// within reports whether path is the package dir or lies below it.
func within(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
