//go:build !windows

package cc

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Compiler returns the command that compiles C.
func Compiler() []string { return strings.Fields(cmp.Or(os.Getenv("CC"), "gcc")) }

// Identity returns a text that changes with whatever this package adds to a build.
func Identity() string { return fmt.Sprint(Compiler()) }

// Path returns an absolute path as the compiler knows it.
func Path(path string) string { return path }

func systemFlags(_, out string) ([]string, error) {
	return []string{"-D_GNU_SOURCE", "-pthread", "-fPIC", "-Wl,-Bsymbolic", "-Wl,-soname," + filepath.Base(out), "-Wl,--no-as-needed", "-ldl", "-lm"}, nil
}

// SearchPath returns the arguments with which a library finds those that it is linked with in dir.
func SearchPath(dir string) []string { return []string{"-Wl,-rpath," + dir} }

// Run runs a compiler in dir.
func Run(dir string, command []string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s (set CC to choose the compiler): %w\n%s", cmd, err, out)
	}
	return nil
}
