//go:build amd64 && !puretrt_static

package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/tests/harness/cc"
)

// compile builds a DLL that needs no C runtime, and is linked with the given ones.
func compile(t *testing.T, path, source string, imports ...string) string {
	t.Helper()
	args := []string{"-nostdlib"}
	for _, dll := range imports {
		args = append(args, cc.Path(dll))
	}
	image, err := os.ReadFile(cc.Library(t, filepath.Base(path), source+"int DllMainCRTStartup(void) { return 1; }", args...))
	require.NoError(t, err)
	return write(t, filepath.Clean(path), image)
}

func returns(name, value string) string {
	return fmt.Sprintf("__declspec(dllexport) int %s(void) { return %s; }\n", name, value)
}

func call(t *testing.T, open func() (*Library, error), name string) int {
	t.Helper()
	l, err := open()
	require.NoError(t, err)
	fn, err := l.Symbol(name)
	require.NoError(t, err)
	return int(callInt32(fn))
}

func TestOpenFindsDependenciesButNotInTheWorkingDirectoryOrPATH(t *testing.T) {
	root := isolate(t)
	nvidia := root + `\venv\Lib\site-packages\nvidia`
	inner := compile(t, nvidia+`\cublas\bin\inner.dll`, returns("inner", "40"))
	outer := compile(t, root+`\mine\outer.dll`, "int inner(void);"+returns("outer", "inner() + 1"), inner)
	user := compile(t, root+`\mine\user.dll`, "int outer(void);"+returns("value", "outer() + 1"), outer)
	other, err := os.ReadFile(compile(t, root+`\inner.dll`, returns("inner", "0")))
	require.NoError(t, err)
	for _, name := range []string{`work\inner.dll`, `path\inner.dll`, `work\late1.dll`, `path\late2.dll`, `mine\late3.dll`} {
		write(t, filepath.Join(root, name), other)
	}
	t.Chdir(root + `\work`)
	t.Setenv("PATH", root+`\path`)

	_, err = Open(user)
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "inner.dll, which "+outer+" needs")
	t.Setenv("VIRTUAL_ENV", root+`\venv`)
	assert.Equal(t, 42, call(t, File{Path: user}.Open, "value"))

	// This is how TensorRT opens its builder resources.
	for name, found := range map[string]bool{"late1.dll": false, "late2.dll": false, "late3.dll": true} {
		_, err := windows.LoadLibrary(name)
		assert.Equal(t, found, err == nil, "%s: %v", name, err)
	}
}

func TestMissingDependenciesNameTheirCure(t *testing.T) {
	for name, cure := range map[string]string{
		"nvcuda.dll": "NVIDIA's driver", "msvcp140_1.dll": "Visual C++ Redistributable", "cudart64_12.dll": "install cuda==12", "cublaslt64_12.dll": "install 8",
	} {
		assert.Contains(t, dependencyCure(name), cure)
	}
}

func TestTensorRTForCUDA13NeedsItsDriver(t *testing.T) {
	if driverCUDAVersion() >= 13000 {
		t.Skip("SKIPPED: this machine has that driver")
	}
	root := isolate(t)
	const source = `__declspec(dllexport) const struct { char before[1 << 20], name[32]; } runtime = {{1}, "nvcudart_hybrid64.dll"};`
	_, err := Open(compile(t, root+`\nvinfer_lean_77.dll`, source))
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "driver 580 or later")
	_, err = Open(compile(t, root+`\cudart64_77.dll`, source))
	assert.NoError(t, err, "the runtime itself says that there is no driver")
}

func TestOpenRejectsBadFiles(t *testing.T) {
	root := isolate(t)
	_, err := Open(root + `\absent.dll`)
	require.ErrorIs(t, err, ErrNotFound)
	whole, err := os.ReadFile(compile(t, root+`\whole.dll`, "__declspec(dllexport) char big[1 << 18] = {1};"))
	require.NoError(t, err)
	for _, size := range []int{0, 30, 5000, len(whole) / 2} {
		_, err = Open(write(t, fmt.Sprintf(`%s\cut%d.dll`, root, size), whole[:size]))
		assert.ErrorContains(t, err, "truncated")
		_, err = OpenImage("cut", whole[:size])
		assert.ErrorContains(t, err, "truncated")
	}
}

func TestOpenImageLoadsACheckedCopy(t *testing.T) {
	root := isolate(t)
	image, err := os.ReadFile(compile(t, root+`\image.dll`, returns("value", "5")))
	require.NoError(t, err)
	open := func() (*Library, error) {
		clear(images)
		return OpenImage("image", image)
	}
	first, err := open()
	require.NoError(t, err)
	write(t, root+`\two\images\`+filepath.Base(first.Path()), []byte("damaged"))
	t.Setenv(envCacheDir, root+`\two`)
	assert.Equal(t, 5, call(t, open, "value"))

	t.Setenv(envCacheDir, root+`\image.dll\no folder`)
	t.Setenv("TMP", root+`\temp`)
	assert.Equal(t, 5, call(t, open, "value"))
	assert.FileExists(t, root+`\temp\puretrt\`+filepath.Base(first.Path()))
}

func TestABuilderFindsItsParts(t *testing.T) {
	root := isolate(t)
	version := func(n string) string { return returns("getInferLibVersion", n) }
	core := File{Path: compile(t, root+`\a\nvinfer_77.dll`, version("770301")), Line: "77", Flavor: Full}
	err := core.PrepareBuilder()
	require.ErrorIs(t, err, ErrNotFound)
	assert.ErrorContains(t, err, "nvinfer_builder_resource*_77.dll")

	t.Setenv(envLibPath, root+`\resources`)
	compile(t, root+`\resources\nvinfer_builder_resource_sm90_77.dll`, "")
	require.NoError(t, core.PrepareBuilder())
	_, err = windows.LoadLibrary("nvinfer_builder_resource_sm90_77.dll")
	require.NoError(t, err)

	const parser = "int getInferLibVersion(void);\n"
	compile(t, root+`\a\nvonnxparser_77.dll`, parser+returns("sees", "getInferLibVersion()"), core.Path)
	assert.Equal(t, 770301, call(t, core.OpenParser, "sees"))

	second := File{Path: compile(t, root+`\b\nvinfer_77.dll`, version("770400")), Line: "77", Flavor: Full}
	compile(t, root+`\b\nvonnxparser_77.dll`, parser+returns("sees", "getInferLibVersion()"), second.Path)
	assert.Equal(t, 770400, call(t, second.Open, "getInferLibVersion"))
	_, err = second.OpenParser()
	assert.ErrorContains(t, err, core.Path+", which was loaded first")
}

func TestTheCUDAProviderFindsItsLibraries(t *testing.T) {
	root := isolate(t)
	t.Setenv("VIRTUAL_ENV", root)
	site := root + `\Lib\site-packages`
	blas := compile(t, site+`\nvidia\cu13\bin\x86_64\cublas64_13.dll`, returns("blas", "1"))
	compile(t, site+`\onnxruntime\capi\`+cudaProviderFile, "int blas(void);"+returns("run", "blas()"), blas)
	ort := File{Path: write(t, site+`\onnxruntime\capi\onnxruntime.dll`, nil)}
	_, err := ort.PrepareCUDAProvider()
	assert.ErrorContains(t, err, "lacks cudnn64_9.dll, cudart64_13.dll")

	compile(t, site+`\nvidia\cudnn\bin\cudnn64_9.dll`, "")
	compile(t, site+`\nvidia\cu13\bin\x86_64\cudart64_13.dll`, "")
	runtime, err := ort.PrepareCUDAProvider()
	require.NoError(t, err)
	assert.Equal(t, "cudart64_13.dll", runtime)
}
