package main

import (
	"bytes"
	"embed"
	"fmt"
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

// compiler is clang, and a folder that holds a copy of sysinclude.
type compiler struct{ path, tmp string }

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
