package main

import (
	"bytes"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// sysinclude stands in for the C++ library and the CUDA toolkit, so that the
// output depends on nothing installed on the maintainer's machine.
//
//go:embed sysinclude
var sysinclude embed.FS

const (
	itanium = "x86_64-linux-gnu"
	msvc    = "x86_64-pc-windows-msvc"
)

type compiler struct{ path, tmp string }

func newCompiler(clang string) (*compiler, error) {
	path, err := exec.LookPath(clang)
	if err != nil {
		return nil, fmt.Errorf("install clang or name it with -clang: %w", err)
	}
	tmp, err := os.MkdirTemp("", "abigen")
	if err != nil {
		return nil, err
	}
	c := &compiler{path, tmp}
	if err := os.CopyFS(tmp, sysinclude); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *compiler) close() { _ = os.RemoveAll(c.tmp) }

// run compiles source against the headers in dir and returns what clang prints.
func (c *compiler) run(target, dir, source string, args ...string) ([]byte, error) {
	cmd := exec.Command(c.path, append([]string{
		"--target=" + target, "-std=c++17", "-w", "-fno-access-control", "-nostdinc",
		"-isystem", filepath.Join(c.tmp, "sysinclude"), "-I", dir, "-x", "c++", "-",
	}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(source), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("clang: %w\n%s", err, &stderr)
	}
	return out, nil
}
