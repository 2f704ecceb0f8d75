//go:build linux && (amd64 || arm64) && !puretrt_static

package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startEnv is the environment before any test has emptied PATH.
var startEnv = os.Environ()

// alone runs the calling test in a process of its own, since a library keeps its names for good.
// It returns the root from isolate in that process, and "" in the first.
func alone(t *testing.T) string {
	t.Helper()
	const marker = "PURETRT_TEST_ALONE"
	if os.Getenv(marker) != "" {
		return isolate(t)
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1", "LD_LIBRARY_PATH=")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
	return ""
}

// compile builds a library whose soname is its file name, unless flags give another.
func compile(t *testing.T, path, source string, flags ...string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	args := []string{"-c", cmp.Or(os.Getenv("CC"), "cc") + ` "$@"`, "cc", "-shared", "-fPIC", "-Wall", "-Werror",
		"-o", path, "-Wl,-soname," + filepath.Base(path), "-Wl,--no-as-needed", "-xc", "-", "-xnone", "-ldl"}
	cmd := exec.Command("/bin/sh", append(args, flags...)...)
	cmd.Env = startEnv
	cmd.Stdin = strings.NewReader(source)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

func returns(name string, n int) string { return fmt.Sprintf("int %s(void) { return %d; }\n", name, n) }

// later returns a C function that opens file by name and calls its symbol, or returns -1.
func later(name, file, symbol string) string {
	return fmt.Sprintf(`#include <dlfcn.h>
int %s(void) {
	void *h = dlopen(%q, RTLD_LAZY);
	return h ? ((int (*)(void))dlsym(h, %q))() : -1;
}
`, name, file, symbol)
}

func call(t *testing.T, l *Library, name string) int {
	t.Helper()
	fn, err := l.Symbol(name)
	require.NoError(t, err)
	return int(callInt32(fn))
}

func mustOpen(t *testing.T, open func() (*Library, error)) *Library {
	t.Helper()
	l, err := open()
	require.NoError(t, err)
	return l
}

func mapped(t *testing.T, path string) bool {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Contains(string(maps), path)
}

func TestOpenOncePerRealPath(t *testing.T) {
	root := isolate(t)
	path := compile(t, root+"/libonce.so", returns("value", 7))
	require.NoError(t, os.Symlink(path, root+"/link.so"))
	libs := make([]*Library, 16)
	var wg sync.WaitGroup
	for i := range libs {
		wg.Go(func() {
			l, err := Open([]string{path, root + "/link.so"}[i%2])
			if assert.NoError(t, err) {
				name := fmt.Sprintf("absent_%d_", i)
				_, err = l.Symbol(name)
				assert.ErrorContains(t, err, "undefined symbol: "+name)
			}
			libs[i] = l
		})
	}
	wg.Wait()
	for _, l := range libs {
		assert.Same(t, libs[0], l)
	}
	assert.Equal(t, 7, call(t, libs[0], "value"))
	_, err := dlsym(0, "value")
	assert.Error(t, err, "its symbols must stay out of the global scope")
}

func TestOpenRejectsBadFiles(t *testing.T) {
	root := isolate(t)
	_, err := Open(root + "/absent.so")
	require.ErrorIs(t, err, ErrNotFound)

	whole, err := os.ReadFile(compile(t, root+"/libwhole.so", "char big[1 << 18] = {1};"))
	require.NoError(t, err)
	for _, size := range []int{0, 30, 5000, len(whole) / 2} {
		_, err = Open(write(t, fmt.Sprintf("%s/libcut%d.so", root, size), whole[:size]))
		assert.ErrorContains(t, err, "truncated")
		_, err = OpenImage("cut", whole[:size])
		assert.ErrorContains(t, err, "truncated")
	}
	_, err = Open(compile(t, root+"/libunbound.so", "int nowhere(void); int f(void) { return nowhere(); }"))
	assert.ErrorContains(t, err, "undefined symbol: nowhere")
	assert.NoDirExists(t, root+"/cache/images", "a bad library is no reason to give up on memfds")
}

func TestOpenFindsDependencies(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	nvidia := root + "/venv/lib/python3.12/site-packages/nvidia"
	inner := compile(t, nvidia+"/cublas/lib/libinner.so.12", returns("inner", 40))
	outer := compile(t, nvidia+"/cudnn/lib/libouter.so.8", "int inner(void); int outer(void) { return inner() + 1; }", inner)
	user := compile(t, root+"/a:b/libuser.so", "int outer(void); int value(void) { return outer() + 1; }", outer)

	_, err := Open(user)
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "libouter.so.8, which "+user+" needs")
	assert.ErrorContains(t, err, root+"/cache/lib")

	t.Setenv("VIRTUAL_ENV", root+"/venv")
	require.NoError(t, os.Rename(inner, inner+".away"))
	_, err = Open(user)
	assert.ErrorContains(t, err, "libinner.so.12, which "+outer+" needs")

	require.NoError(t, os.Rename(inner+".away", inner))
	assert.Equal(t, 42, call(t, mustOpen(t, File{Path: user}.Open), "value"))
}

func TestOpenImage(t *testing.T) {
	root := isolate(t)
	for n := range 3 {
		image, err := os.ReadFile(compile(t, root+"/libimage.so", returns("value", n)))
		require.NoError(t, err)
		open := func() (*Library, error) { return OpenImage("image", image) }
		l := mustOpen(t, open)
		assert.Equal(t, n, call(t, l, "value"))
		assert.Same(t, l, mustOpen(t, open))
	}
	assert.NoDirExists(t, root+"/cache")
}

func TestWithoutMemfd(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	newMemfd = func(string) (*os.File, error) { return nil, errors.New("forbidden here") }
	path := compile(t, root+"/libimage.so", returns("value", 5))
	image, err := os.ReadFile(path)
	require.NoError(t, err)

	t.Setenv(envCacheDir, path+"/not a folder")
	_, err = OpenImage("image", image)
	assert.ErrorContains(t, err, "forbidden here")
	assert.ErrorContains(t, err, envCacheDir)

	// Learn the copy's name, then plant another library under that name in a second cache.
	t.Setenv(envCacheDir, root+"/one")
	first, err := OpenImage("image", image)
	require.NoError(t, err)
	compile(t, root+"/two/images/"+filepath.Base(first.Path()), returns("value", 6))
	t.Setenv(envCacheDir, root+"/two")
	clear(images)
	second, err := OpenImage("image", image)
	require.NoError(t, err)
	assert.Contains(t, second.Path(), root+"/two")
	assert.Equal(t, 5, call(t, second, "value"))

	assert.Equal(t, 5, call(t, mustOpen(t, File{Path: path}.Open), "value"))
}
