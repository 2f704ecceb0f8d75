// Package api_test holds the promise that a program written against a release works with every later one.
//
// promised.txt has a line for each public name, flag, option key and variable. A line that is no longer
// true fails the test. So does something public that has no line: go test ./tests/api -add lists it, for good.
package api_test

import (
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/puretrt/puretrt/"
	list   = "promised.txt"
)

var add = flag.Bool("add", false, "add what is newly public to "+list)

func TestNothingPromisedChanges(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: it builds both commands, and does not depend on the build mode")
	}
	offered := slices.Concat(declarations(t, root), declarations(t, root+"/server"), commands(t), keys(), variables(t))
	data, err := os.ReadFile(list)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })

	assert.Empty(t, strings.Join(missing(promised, offered), "\n"), "these were promised, and have changed or gone")
	fresh := missing(offered, promised)
	if !*add {
		assert.Empty(t, strings.Join(fresh, "\n"), "these are new: unexport them, or promise them with go test ./tests/api -add")
		return
	}
	all := slices.Compact(slices.Sorted(slices.Values(append(promised, fresh...))))
	require.NoError(t, os.WriteFile(list, []byte(strings.Join(all, "\n")+"\n"), 0o600))
}

// missing returns the lines that from lacks.
func missing(lines, from []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(from, line) })
}

// output runs a program in dir, and returns what it wrote to standard output.
func output(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "CGO_ENABLED=0"), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s %v: %s", name, args, &stderr)
	return string(out)
}
