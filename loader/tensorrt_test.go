//go:build linux && (amd64 || arm64) && !puretrt_static

package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The libraries compiled here copy the linkage of NVIDIA's and nothing else.
const (
	oddSoname = "-Wl,-soname,do_not_link_against_this"
	runpath   = "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
)

var core86 = "int tensorrt_version_8_6_0_12;\n" + returns("getInferLibVersion", 8600) +
	later("resource", "libnvinfer_builder_resource.so.8.6.0", "value") +
	later("lean", "libnvinfer_lean.so.8.6.0", "getInferLibVersion")

func TestResourceBesideLibraryWithoutRunpath(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	f := File{Path: compile(t, root+"/lib/libnvinfer.so.8", core86), Line: "8", Flavor: Full}
	resource := compile(t, root+"/lib/libnvinfer_builder_resource.so.8.6.0", returns("value", 3), oddSoname)
	require.NoError(t, f.PrepareBuilder())
	assert.False(t, mapped(t, resource), "a gigabyte is not loaded until TensorRT asks")
	assert.Equal(t, 3, call(t, mustOpen(t, f.Open), "resource"))
}

func TestResourceMissingThenElsewhere(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	f := File{Path: compile(t, root+"/lib/libnvinfer.so.8", core86, runpath), Line: "8", Flavor: Full}
	compile(t, root+"/lib/libnvinfer_builder_resource.so.8.6.1", returns("value", 1))
	compile(t, root+"/lib/libnvinfer_builder_resource_win.so.8.6.0", returns("value", 2))
	compile(t, root+"/other/libnvinfer_builder_resource.so.8.6.0", returns("value", 3), oddSoname)

	err := f.PrepareBuilder()
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "libnvinfer_builder_resource*.so.8.6.0")
	l := mustOpen(t, f.Open)
	assert.Equal(t, -1, call(t, l, "resource"))

	t.Setenv(envLibPath, root+"/other")
	require.NoError(t, f.PrepareBuilder())
	assert.Equal(t, 3, call(t, l, "resource"))
}

func TestLeanOfSameReleaseUnderItsFullName(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	// TensorRT copies the file behind the handle into the plan.
	source := "#define _GNU_SOURCE\n#include <link.h>\n#include <unistd.h>\n" + core86 + `
int lean_is_readable(void) {
	struct link_map *m;
	dlinfo(dlopen("libnvinfer_lean.so.8.6.0", RTLD_LAZY), RTLD_DI_LINKMAP, &m);
	return m->l_ld && access(m->l_name, R_OK) == 0 && __builtin_strstr(m->l_name, "/right/") != 0;
}`
	f := File{Path: compile(t, root+"/lib/libnvinfer.so.8", source, runpath), Line: "8", Flavor: Full}
	compile(t, root+"/lib/libnvinfer_builder_resource.so.8.6.0", "", oddSoname)
	compile(t, root+"/wrong/libnvinfer_lean.so.8", returns("getInferLibVersion", 8601))
	compile(t, root+"/right/libnvinfer_lean.so.8", returns("getInferLibVersion", 8600))
	l := mustOpen(t, f.Open)

	t.Setenv(envLibPath, root+"/wrong")
	require.NoError(t, f.PrepareBuilder())
	assert.Equal(t, -1, call(t, l, "lean"))

	t.Setenv(envLibPath, root+"/wrong:"+root+"/right")
	require.NoError(t, f.PrepareBuilder())
	require.Equal(t, 8600, call(t, l, "lean"))
	assert.Equal(t, 1, call(t, l, "lean_is_readable"))
}

func TestDispatchFindsLeanAndItsPlugins(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	for line, flags := range map[int][]string{10: nil, 11: {runpath}} {
		name := fmt.Sprint("libnvinfer_lean.so.", line)
		lean := compile(t, root+"/cache/lib/lean/"+name, returns("value", line))
		compile(t, fmt.Sprint(root, "/cache/lib/lean/libnvinfer_vc_plugin.so.", line), returns("value", -line))
		path := compile(t, fmt.Sprint(root, "/dispatch/libnvinfer_dispatch.so.", line), later("lean", name, "value"), flags...)
		f := File{Path: path, Line: fmt.Sprint(line), Flavor: Dispatch}
		l := mustOpen(t, f.Open)
		assert.Equal(t, flags != nil, mapped(t, lean), "loaded early only if nothing else works")
		assert.Equal(t, line, call(t, l, "lean"))
		assert.Equal(t, -line, call(t, mustOpen(t, f.OpenPlugins), "value"))

		_, err := f.OpenParser()
		assert.ErrorIs(t, err, ErrNotFound)
		assert.ErrorIs(t, f.PrepareBuilder(), ErrNotFound)
	}
}

func TestLinkedCompanionsBindToTheirOwnRelease(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	for n := 1; n <= 2; n++ {
		dir := fmt.Sprint(root, "/", n)
		core := compile(t, dir+"/libnvinfer.so.8", returns("core", n))
		plugins := compile(t, dir+"/libnvinfer_plugin.so.8",
			fmt.Sprintf("int core(void); int plugins(void) { return 10*core() + %d; }", n), core)
		compile(t, dir+"/libnvonnxparser.so.8",
			"int core(void), plugins(void); int parser(void) { return 100*core() + plugins(); }", core, plugins)
		f := File{Path: core, Line: "8", Flavor: Full}
		assert.Equal(t, 111*n, call(t, mustOpen(t, f.OpenParser), "parser"))
	}
}

func TestRTXParserOpensItsOwnRelease(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	var parsers []*Library
	for n := range 3 {
		dir := fmt.Sprint(root, "/", n)
		f := File{Path: compile(t, dir+"/libtensorrt_rtx.so.1", returns("core", n)), Line: "rtx", Flavor: Full}
		compile(t, dir+"/libtensorrt_onnxparser_rtx.so.1", later("parser", "libtensorrt_rtx.so.1", "core")+
			later("other", "libc.so.6", "getpid")+later("absent", "libabsent.so", "f"))
		parsers = append(parsers, mustOpen(t, f.OpenParser))
	}
	for n, parser := range parsers {
		assert.Equal(t, n, call(t, parser, "parser"))
		assert.Equal(t, os.Getpid(), call(t, parser, "other"))
		assert.Equal(t, -1, call(t, parser, "absent"))
	}
}

func TestCompanionOfAnotherReleaseIsNotTaken(t *testing.T) {
	root := isolate(t)
	f := File{Path: write(t, root+"/a/libnvinfer.so.10.3.0", nil), Line: "10", Flavor: Full}
	require.NoError(t, os.Symlink(write(t, root+"/a/libnvonnxparser.so.10.9.0", nil), root+"/a/libnvonnxparser.so.10"))
	write(t, root+"/b/libnvinfer.so.10", nil)
	write(t, root+"/b/libnvonnxparser.so.10", nil)
	t.Setenv(envLibPath, root+"/b:"+root+"/c")
	_, err := f.findCompanion("nvonnxparser")
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "belongs to another copy")

	for _, want := range []string{"/c/libnvonnxparser.so.10", "/a/libnvonnxparser.so.10.3.0"} {
		write(t, root+want, nil)
		got, err := f.findCompanion("nvonnxparser")
		require.NoError(t, err)
		assert.Equal(t, root+want, got)
	}
}

func TestRealLibrariesLoadTogether(t *testing.T) {
	var files []File
	for _, f := range Find(TensorRT).Found {
		if f.Source <= SourceInstalled {
			files = append(files, f)
		}
	}
	if len(files) == 0 {
		t.Skip("SKIPPED: no TensorRT in PURETRT_LIB_PATH or the cache folder; run `puretrt install rtx`")
	}
	for _, f := range files {
		t.Run(filepath.Base(filepath.Dir(f.Path))+"/"+filepath.Base(f.Path), func(t *testing.T) {
			assert.Greater(t, call(t, mustOpen(t, f.Open), "getInferLibVersion"), 8000)
			if f.Flavor == Full {
				assert.NotEmpty(t, (&Library{path: f.Path}).release())
				assert.Positive(t, call(t, mustOpen(t, f.OpenParser), "getNvOnnxParserVersion"))
			}
			if f.Line == lineRTX {
				assert.NoError(t, f.PrepareBuilder())
			}
		})
	}
}
