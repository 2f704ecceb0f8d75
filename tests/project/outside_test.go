package project_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// publish commits the working tree to a new repository. It returns the commit, and an environment
// in which the go command gets the module from there and leaves the user's module cache alone.
func publish(t *testing.T) (commit string, env []string) {
	t.Helper()
	tree, err := filepath.Abs(root)
	require.NoError(t, err)
	repo := t.TempDir()
	env = []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	git := func(args ...string) string {
		return run(t, tree, env, append([]string{
			"git", "--git-dir=" + repo + "/.git", "--work-tree=" + tree, "-c", "user.name=test", "-c", "user.email=test@example.invalid",
		}, args...)...)
	}
	run(t, repo, env, "git", "init", "--quiet")
	git("-c", "core.excludesFile="+filepath.Join(tree, ".git", "info", "exclude"), "add", ".") // what this checkout alone ignores
	git("commit", "--quiet", "--message=Snapshot")

	downloaded := filepath.Join(run(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	return git("rev-parse", "HEAD"), append(env,
		"GOPRIVATE=github.com/puretrt", "GONOPROXY=github.com/puretrt", "GOSUMDB=off",
		"GOPROXY=file://"+downloaded+","+run(t, root, nil, "go", "env", "GOPROXY"),
		"GOMODCACHE="+t.TempDir(),
		// Every module is compiled again at its new path, and that is faster with no inlining or debug information.
		`GOFLAGS=-modcacherw -buildvcs=false -ldflags=-w `+
			`'-gcflags=github.com/...=-N -l -dwarf=false' '-gcflags=google.golang.org/...=-N -l -dwarf=false' '-gcflags=golang.org/...=-N -l -dwarf=false'`,
	)
}

func TestFromOutside(t *testing.T) {
	slow(t)
	commit, env := publish(t)

	core := append([]string{"golang.org/x/sys"}, coreModules...) // which they link only on Windows
	for name, allowed := range map[string][]string{"loader": core, "trt": core, "session": libraryModules} {
		t.Run("import "+name, func(t *testing.T) {
			dir := t.TempDir()
			source := fmt.Sprintf("package main\n\nimport _ %q\n\nfunc main() {}\n", module+"/"+name)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o644))
			run(t, dir, env, "go", "mod", "init", "example.invalid/app")
			run(t, dir, env, "go", "get", module+"@"+commit)
			run(t, dir, env, "go", "mod", "tidy")
			run(t, dir, env, "go", "run", ".")

			var linked []string
			for _, system := range []string{"GOOS=linux", "GOOS=windows"} {
				linked = append(linked, strings.Fields(run(t, dir, append(env, system), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "."))...)
			}
			text, err := os.ReadFile(filepath.Join(dir, "go.mod"))
			require.NoError(t, err)
			require.Contains(t, string(text), module+" v")
			for line := range strings.Lines(string(text)) {
				if strings.Contains(line, "// indirect") {
					path := strings.Fields(strings.TrimPrefix(line, "require"))[0]
					assert.Contains(t, allowed, path)
					assert.Contains(t, linked, path, "required but not used")
				}
			}
		})
	}

	t.Run("import server", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, env, "go", "mod", "init", "example.invalid/app")
		run(t, dir, env, "go", "get", module+"@"+commit, module+"/server@"+commit)
		assert.Contains(t, run(t, dir, env, "go", "list", "-deps", module+"/server"), module+"/session")
		assert.Contains(t, run(t, dir, env, "go", "list", "-deps", module+"/server/cmd/puretrt-server"), module+"/server\n")
	})

	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		run(t, bin, append(env, "GOBIN="+bin), "go", "install", module+"/cmd/puretrt@"+commit)
		assert.Contains(t, run(t, bin, nil, filepath.Join(bin, "puretrt"), "--help"), "doctor")
	})
}
