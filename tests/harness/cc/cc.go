// Package cc compiles the shared libraries that tests load: with $CC or gcc, and on Windows with zig.
package cc

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Shared compiles and links the library out. It and all other paths in args are relative to dir and have slashes, or come from [Path].
func Shared(dir, out string, args ...string) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, out)), 0o755); err != nil {
		return err
	}
	flags, err := systemFlags(dir, out)
	if err != nil {
		return err
	}
	return Run(dir, slices.Concat(Compiler(), []string{"-Wall", "-Wextra", "-Werror", "-shared", "-o", out}, flags, args))
}

// Library compiles C source into a library with the given file name, in a folder of its own, and returns its path.
func Library(t testing.TB, name, source string, args ...string) string {
	t.Helper()
	dir := Folder(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "source.c"), []byte(source), 0o600))
	require.NoError(t, Shared(dir, name, append([]string{"source.c"}, args...)...))
	return filepath.Join(dir, name)
}

// Folder is t.TempDir for files that will be loaded, which Windows does not let a process remove.
func Folder(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "puretrt-cc-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
