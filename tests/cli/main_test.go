// The suite that drives the puretrt command as a user does: on the fake libraries, on the
// real ones that need no GPU, and on none.
package cli_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
)

var (
	executable string
	lines      = []string{"8", "10", "11", "rtx"}
	fakeDirs   = sync.OnceValues(fake.Build)
)

func TestMain(m *testing.M) { os.Exit(runSuite(m)) }

func runSuite(m *testing.M) int {
	dir, err := os.MkdirTemp("", "puretrt-cli-")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(dir) //nolint:errcheck // A temporary folder.
	executable, err = harness.Program("PURETRT_TEST_COMMAND", "../../cmd/puretrt", dir)
	if err != nil {
		fmt.Println(err)
		return 1
	}
	if err := exec.Command(executable, "version").Run(); errors.Is(err, syscall.ENOEXEC) || errors.Is(err, syscall.ENOENT) {
		fmt.Println("SKIPPED: every test of the command, which is built for another CPU:", err)
		return 0
	}
	return m.Run()
}

// TestSources makes go test's cache notice a change in the command, which this package does not import.
func TestSources(t *testing.T) {
	require.NoError(t, filepath.WalkDir("../..", func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() && path != "../.." && e.Name()[0] == '.' {
			return filepath.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	}))
}

// machine is a folder to work in, with a copy of tests/testdata, and the command's whole environment.
type machine struct {
	t   *testing.T
	dir string
	env []string
}

// newMachine has the libraries in the given folders. Its paths are not ASCII, and hold a space.
func newMachine(t *testing.T, libraries ...string) *machine {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "模型 é")
	require.NoError(t, os.CopyFS(dir, os.DirFS("../testdata")))
	var links []string
	for i, folder := range libraries {
		links = append(links, filepath.Join(dir, fmt.Sprintf(".lib %d", i)))
		if harness.TrySymlink(folder, links[i]) != nil {
			links[i] = folder
		}
	}
	return &machine{t, dir, []string{
		"HOME=" + dir, "USERPROFILE=" + dir, "PATH=", "TERM=xterm",
		"PURETRT_CACHE_DIR=" + filepath.Join(dir, "缓存"),
		"PURETRT_LIB_PATH=" + strings.Join(links, string(filepath.ListSeparator)),
	}}
}

// bare has no libraries but the given ones, and no GPU.
func bare(t *testing.T, libraries ...string) *machine {
	t.Helper()
	var d diagnosis
	newMachine(t).run("doctor", "--json").decode(&d)
	if len(d.TensorRT.Found)+len(d.GPUs)+len(d.ONNXRuntime.Found) > 0 {
		t.Skip("SKIPPED: needs a machine whose system folders hold no TensorRT, GPU driver or ONNX Runtime")
	}
	return newMachine(t, libraries...)
}

// onFake has the fake GPU, every fake line and the given folders, and uses one line.
func onFake(t *testing.T, line string, libraries ...string) *machine {
	t.Helper()
	dirs, err := fakeDirs()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("SKIPPED: the fake libraries cannot be loaded here:", err)
	}
	require.NoError(t, err)
	return newMachine(t, append(dirs.All(), libraries...)...).with("PURETRT_LINE=" + line)
}

// realLibrary returns the folder of an installed library of a line, or of any if that is empty.
func realLibrary(t *testing.T, c loader.Component, line string) string {
	t.Helper()
	for _, file := range loader.Find(c).Found {
		if line == "" || file.Line == line {
			return filepath.Dir(file.Path)
		}
	}
	t.Skipf("SKIPPED: needs the real %s %s, which the task test installs", c, line)
	return ""
}

func eachLine(t *testing.T, body func(t *testing.T, m *machine, line string)) {
	for _, line := range lines {
		t.Run(line, func(t *testing.T) { body(t, onFake(t, line), line) })
	}
}

func (m *machine) with(variables ...string) *machine {
	return &machine{m.t, m.dir, slices.Concat(m.env, variables)}
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(m.t.Context(), executable, args...)
	cmd.Dir, cmd.Env = m.dir, m.env
	return cmd
}

type result struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

func (m *machine) run(args ...string) result {
	m.t.Helper()
	return m.finish(m.command(args...), args)
}

// finish runs cmd, which gives the command args.
func (m *machine) finish(cmd *exec.Cmd, args []string) result {
	m.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.NotNil(m.t, cmd.ProcessState, "%v", err)
	r := result{m.t, args, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	// A panic exits with the status of wrong usage.
	for _, sign := range []string{fake.ViolationPrefix, "goroutine ", "\x1b"} {
		assert.NotContains(m.t, r.stdout+r.stderr, sign, r)
	}
	return r
}

func (r result) String() string {
	return fmt.Sprintf("puretrt %q: status %d\nstdout:\n%s\nstderr:\n%s", r.args, r.status, r.stdout, r.stderr)
}

// ok runs a command that must succeed.
func (m *machine) ok(args ...string) result {
	m.t.Helper()
	r := m.run(args...)
	require.Zero(m.t, r.status, r)
	return r
}

// prints checks for texts on standard output.
func (r result) prints(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		assert.Contains(r.t, r.stdout, text, r)
	}
	return r
}

// fails checks the exit status, and for texts on standard error.
func (r result) fails(status int, texts ...string) result {
	r.t.Helper()
	assert.Equal(r.t, status, r.status, r)
	for _, text := range texts {
		assert.Contains(r.t, r.stderr, text, r)
	}
	return r
}

func (r result) decode(v any) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.stdout), v), r)
}

func (m *machine) write(name string, data []byte) string {
	m.t.Helper()
	require.NoError(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o777))
	require.NoError(m.t, os.WriteFile(m.path(name), data, 0o666))
	return name
}

func (m *machine) read(name string) []byte { return harness.Must(os.ReadFile(m.path(name)))(m.t) }

func (m *machine) saveArray(name string, x tensor.Tensor) string {
	var file bytes.Buffer
	require.NoError(m.t, npy.Write(&file, x))
	return m.write(name, file.Bytes())
}

func (m *machine) saveArchive(name string, arrays tensor.Map) string {
	var file bytes.Buffer
	require.NoError(m.t, npy.WriteNPZ(&file, arrays))
	return m.write(name, file.Bytes())
}

// holds checks the shape and values of a .npy file, and removes it so that it cannot pass a later check.
func (m *machine) holds(name string, shape tensor.Shape, values ...float64) {
	m.t.Helper()
	got := harness.Must(npy.ReadFile(m.path(name)))(m.t)
	require.Equal(m.t, shape.String(), got.Shape().String())
	if len(values) > 0 {
		assert.InDeltaSlice(m.t, values, harness.Floats(m.t, got), 1e-3)
	}
	require.NoError(m.t, os.Remove(m.path(name)))
}

func (m *machine) holdsMLPResult(name string) {
	m.t.Helper()
	want := harness.Tensor(m.t, "mlp-y.npy")
	m.holds(name, want.Shape(), harness.Floats(m.t, want)...)
}

func (m *machine) list(dir string) (names []string) {
	for _, entry := range harness.Must(os.ReadDir(m.path(dir)))(m.t) {
		names = append(names, entry.Name())
	}
	return names
}
