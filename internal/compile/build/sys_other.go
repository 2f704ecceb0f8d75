//go:build !linux && !windows

package build

import (
	"errors"
	"os"
	"os/exec"
)

// No library loads on these systems, so no child is ever started.

func startChild(*exec.Cmd, *os.File, *os.File) (func(), error) { return nil, errors.ErrUnsupported }

func becomeChild() (requests, events *os.File) { return nil, nil }

func describeExit(state *os.ProcessState, _ string) (string, bool) { return state.String(), false }
