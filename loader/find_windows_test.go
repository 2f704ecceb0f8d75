package loader

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tests/harness/cc"
)

// isolate hides this machine's libraries, and returns a folder that stands for its drive.
func isolate(t *testing.T) string {
	t.Helper()
	root := filepath.Join(realPath(cc.Folder(t)), "模型 é[1]")
	for _, name := range []string{envLibPath, "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONUSERBASE", "CUDA_HOME", "CUDA_PATH", "PATH"} {
		t.Setenv(name, "")
	}
	for name, dir := range map[string]string{"APPDATA": "Roaming", "LOCALAPPDATA": "Local", "ProgramFiles": "Program Files", envCacheDir: "cache"} {
		t.Setenv(name, filepath.Join(root, dir))
	}
	return root
}

func TestFindOrdersSources(t *testing.T) {
	root := isolate(t)
	want := map[Component][]File{
		TensorRT: {
			{"first/nvinfer_lean_11.dll", "11", Lean, SourceLibPath},
			{"first/NvInfer_10.DLL", "10", Full, SourceLibPath},
			{"first/nvinfer_dispatch_10.dll", "10", Dispatch, SourceLibPath},
			{"first/nvinfer.dll", "8", Full, SourceLibPath},
			{"first/tensorrt_rtx_1_10.dll", "rtx", Full, SourceLibPath},
			{"first/tensorrt_rtx_1_7.dll", "rtx", Full, SourceLibPath},
			{"zip/bin/nvinfer_11.dll", "11", Full, SourceLibPath},
			{"zip/lib/nvinfer_10.dll", "10", Full, SourceLibPath},
			{"cache/lib/rtx-1.7.1/tensorrt_rtx_1_7.dll", "rtx", Full, SourceInstalled},
			{"venv/Lib/site-packages/tensorrt_libs/nvinfer_10.dll", "10", Full, SourcePython},
			{"Roaming/Python/Python312/site-packages/tensorrt_lean_libs/nvinfer_lean_10.dll", "10", Lean, SourcePython},
			{"onpath/Lib/site-packages/tensorrt_rtx_libs/tensorrt_rtx_1_4.dll", "rtx", Full, SourcePython},
			{"Program Files/TensorRT-8.6.1.6/lib/nvinfer_lean.dll", "8", Lean, SourceSystem},
		},
		CUDARuntime: {
			{"venv/Lib/site-packages/nvidia/cuda_runtime/bin/cudart64_12.dll", "12", Full, SourcePython},
			{"venv/Lib/site-packages/nvidia/cu13/bin/x86_64/cudart64_13.dll", "13", Full, SourcePython},
			{"cuda/bin/cudart64_110.dll", "11", Full, SourceSystem},
			{"Program Files/NVIDIA GPU Computing Toolkit/CUDA/v13.0/bin/x64/cudart64_13.dll", "13", Full, SourceSystem},
		},
		NVJPEG:      {{"cuda/bin/nvjpeg64_11.dll", "11", Full, SourceSystem}},
		ONNXRuntime: {{"Local/Programs/Python/Python313/Lib/site-packages/onnxruntime/capi/onnxruntime.dll", "1", Full, SourcePython}},
	}
	for _, files := range want {
		for i := range files {
			files[i].Path = write(t, filepath.Join(root, files[i].Path), nil)
		}
	}
	for _, name := range []string{
		"first/nvinfer_plugin_10.dll", "first/nvinfer_10.lib", "first/libnvinfer.so.10", "first/onnxruntime_providers_shared.dll",
		"onpath/python.exe", "onpath/nvinfer_10.dll", "work/nvinfer_10.dll",
	} {
		write(t, filepath.Join(root, name), nil)
	}
	t.Chdir(filepath.Join(root, "work"))
	t.Setenv(envLibPath, root+`\first;;"`+root+`/zip"`)
	t.Setenv("VIRTUAL_ENV", root+`\venv`)
	t.Setenv("PATH", root+`\onpath;.`)
	t.Setenv("CUDA_PATH", root+`\cuda`)
	for c, files := range want {
		assert.Equal(t, files, Find(c).Found)
	}
}

func TestCacheDirNeedsNoVariable(t *testing.T) {
	t.Setenv(envCacheDir, "")
	want, err := CacheDir()
	require.NoError(t, err)
	t.Setenv("LOCALAPPDATA", "")
	got, err := CacheDir()
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
