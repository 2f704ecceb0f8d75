package loader

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// isolate hides this machine's libraries, and returns a folder that stands for its root.
func isolate(t *testing.T) string {
	t.Helper()
	root := filepath.Join(realPath(t.TempDir()), "模型 é[1]")
	for _, name := range []string{
		envLibPath, "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "PATH",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", filepath.Join(root, "home"))
	t.Setenv(envCacheDir, filepath.Join(root, "cache"))
	systemRoot = root
	t.Cleanup(func() { systemRoot = "/" })
	return root
}

func TestFindOrdersSources(t *testing.T) {
	root := isolate(t)
	want := []File{
		{"first/libnvinfer.so.8", "8", Full, SourceLibPath},
		{"tarball/lib/libnvinfer.so.12", "12", Full, SourceLibPath},
		{"cache/lib/10-lean-10.16.1/libnvinfer_lean.so.10", "10", Lean, SourceInstalled},
		{"cache/lib/10-lean-10.9.0/libnvinfer_lean.so.10", "10", Lean, SourceInstalled},
		{"cache/lib/rtx-1.7.1/libtensorrt_rtx.so.1", "rtx", Full, SourceInstalled},
		{"venv/lib/python3.12/site-packages/tensorrt_libs/libnvinfer.so.10", "10", Full, SourcePython},
		{"home/.local/lib/python3.9/site-packages/tensorrt_dispatch_libs/libnvinfer_dispatch.so.10", "10", Dispatch, SourcePython},
		{"onpath/lib/python3.10/site-packages/tensorrt/libnvinfer.so.8", "8", Full, SourcePython},
		{"usr/lib/python3/dist-packages/tensorrt_rtx_libs/libtensorrt_rtx.so.1", "rtx", Full, SourcePython},
		{"ld/libnvinfer.so.11", "11", Full, SourceSystem},
		{"conf/libnvinfer.so.11", "11", Full, SourceSystem},
		{"usr/lib64/libnvinfer.so.10", "10", Full, SourceSystem},
		{"opt/TensorRT-10.3.0.26/lib/libnvinfer.so.10.3.0", "10", Full, SourceSystem},
	}
	for i := range want {
		want[i].Path = write(t, filepath.Join(root, want[i].Path), nil)
	}
	write(t, root+"/cache/lib/.partial-rtx/libtensorrt_rtx.so.1", nil)
	write(t, root+"/onpath/bin/python3", nil)
	write(t, root+"/etc/ld.so.conf", []byte("include ld.so.conf.d/*.conf # more\ninclude /etc/ld.so.conf\n"))
	write(t, root+"/etc/ld.so.conf.d/trt.conf", []byte("# comment\n/conf\n"))
	t.Setenv(envLibPath, root+"/first::"+root+"/tarball:"+root+"/absent")
	t.Setenv("VIRTUAL_ENV", root+"/venv")
	t.Setenv("PATH", root+"/onpath/bin")
	t.Setenv("LD_LIBRARY_PATH", root+"/ld:"+root+"/first")

	s := Find(TensorRT)
	assert.Equal(t, want, s.Found)
	assert.Contains(t, s.Tried, root+"/absent")
}

func TestJetPackComesFirstOnAJetson(t *testing.T) {
	for sign, content := range map[string]string{"etc/nv_tegra_release": "# R36 (release)", "sys/devices/soc0/family": "Tegra\n"} {
		root := isolate(t)
		t.Setenv(envLibPath, root+"/mine")
		mine := File{write(t, root+"/mine/libnvinfer.so.10", nil), "10", Full, SourceLibPath}
		installed := File{write(t, root+"/cache/lib/10-10.16.1/libnvinfer.so.10", nil), "10", Full, SourceInstalled}
		system := File{write(t, root+"/usr/lib/libnvinfer.so.8", nil), "8", Full, SourceSystem}
		write(t, root+"/cache/lib/cuda-13.0/libcudart.so.13", nil)
		cuda := write(t, root+"/usr/local/cuda/lib64/libcudart.so.12", nil)
		write(t, root+"/sys/devices/soc0/family", []byte("Snapdragon\n"))
		assert.Equal(t, []File{mine, installed, system}, Find(TensorRT).Found)

		write(t, root+"/"+sign, []byte(content))
		system.Source = SourceJetPack
		assert.Equal(t, []File{mine, system, installed}, Find(TensorRT).Found, sign)
		assert.Equal(t, cuda, Find(CUDARuntime).Found[0].Path, sign)
	}
}

func TestFindWithinFolder(t *testing.T) {
	dir := isolate(t)
	t.Setenv(envLibPath, dir)
	want := []string{
		"libnvinfer_lean.so.11", "libnvinfer.so.10.16.1", "libnvinfer.so.10.9.0", "libnvinfer_lean.so.10",
		"libnvinfer_dispatch.so.10", "libnvinfer.so.8", "libtensorrt_rtx.so.1",
	}
	for _, name := range append([]string{"libnvinfer_plugin.so.10", "libnvinfer.a", "libnvinfer.so.10.bak"}, want...) {
		write(t, filepath.Join(dir, name), nil)
	}
	require.NoError(t, os.Symlink("libnvinfer.so.10.16.1", dir+"/libnvinfer.so.10"))
	require.NoError(t, os.Symlink("libnvinfer.so.10", dir+"/libnvinfer.so"))
	require.NoError(t, os.Symlink("gone", dir+"/libnvinfer.so.9"))
	foreign := stub{}.image()
	binary.LittleEndian.PutUint16(foreign[18:], uint16(elf.EM_RISCV))
	write(t, dir+"/libnvinfer.so.13", foreign)

	var got []string
	for _, f := range Find(TensorRT).Found {
		got = append(got, filepath.Base(f.Path))
	}
	assert.Equal(t, want, got)
}

func TestFindOtherComponents(t *testing.T) {
	root := isolate(t)
	site := root + "/usr/local/lib/python3.11/dist-packages"
	assert.Equal(t, []File{
		{write(t, site+"/nvidia/cu13/lib/libcudart.so.13", nil), "13", Full, SourcePython},
		{write(t, site+"/nvidia/cuda_runtime/lib/libcudart.so.12", nil), "12", Full, SourcePython},
		{write(t, root+"/usr/local/cuda/lib64/libcudart.so.11.0", nil), "11", Full, SourceSystem},
	}, Find(CUDARuntime).Found)

	write(t, site+"/onnxruntime/capi/libonnxruntime_providers_shared.so", nil)
	assert.Equal(t, []File{
		{write(t, site+"/onnxruntime/capi/libonnxruntime.so.1.32.0", nil), "1", Full, SourcePython},
		{write(t, root+"/usr/local/lib/libonnxruntime.so", nil), "1", Full, SourceSystem},
	}, Find(ONNXRuntime).Found)
}

func TestErrTellsPlacesCausesAndCure(t *testing.T) {
	root := isolate(t)
	t.Setenv(envLibPath, root+"/a:"+root+"/b")
	cause := errors.New("too old")
	s := Find(CUDARuntime)
	err := s.Err("CUDA runtime 12", nil, cause)

	require.ErrorIs(t, err, ErrNotFound)
	require.ErrorIs(t, err, cause)
	assert.ErrorContains(t, err, "CUDA runtime 12 not found")
	assert.ErrorContains(t, err, "too old")
	assert.ErrorContains(t, err, strings.Join(s.Tried, "\n    "))
	if available() == nil {
		assert.ErrorContains(t, err, "`puretrt install cuda`")
	} else {
		assert.ErrorIs(t, err, ErrNotAvailable)
	}
}

func TestCacheDir(t *testing.T) {
	root := isolate(t)
	t.Setenv(envCacheDir, "")
	t.Setenv("XDG_CACHE_HOME", "")
	dir, err := CacheDir()
	require.NoError(t, err)
	assert.Equal(t, root+"/home/.cache/puretrt", dir)

	t.Setenv("HOME", "")
	_, err = CacheDir()
	assert.ErrorContains(t, err, envCacheDir)
}
