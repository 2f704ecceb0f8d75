package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Symlink makes a symbolic link, or skips the test where there are none: on Windows without developer mode,
// and under Wine, which reports success and makes nothing.
func Symlink(t testing.TB, target, link string) {
	t.Helper()
	if err := TrySymlink(target, link); err != nil {
		if Unix {
			t.Fatal(err)
		}
		t.Skip("SKIPPED: needs symbolic links:", err)
	}
}

// TrySymlink is os.Symlink that also fails if no link appears.
func TrySymlink(target, link string) error {
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	_, err := os.Lstat(link)
	return err
}

// NeedUnix skips the test on Windows. what says what it uses, such as "SIGTERM".
func NeedUnix(t testing.TB, what string) {
	t.Helper()
	if !Unix {
		t.Skip("SKIPPED: Windows has no", what)
	}
}

// Program returns the path in the variable or, if that is unset, builds the main package in the folder source into dir.
func Program(variable, source, dir string) (string, error) {
	if path := os.Getenv(variable); path != "" {
		return filepath.Abs(path)
	}
	path := filepath.Join(dir, filepath.Base(source)+exeSuffix)
	build := exec.Command("go", "build", "-o", path, ".")
	build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s (without Go, set %s): %w\n%s", source, variable, err, output)
	}
	return path, nil
}
