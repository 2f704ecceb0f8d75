//go:build linux && (amd64 || arm64) && !puretrt_static

package loader

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCUDAProviderGetsItsLibraries(t *testing.T) {
	root := alone(t)
	if root == "" {
		return
	}
	file := File{Path: compile(t, root+"/ort/libonnxruntime.so.1", returns("ort", 1))}
	_, err := file.PrepareCUDAProvider()
	assert.ErrorContains(t, err, "for the CPU alone")

	cublas := compile(t, root+"/cuda/libcublas.so.13", returns("cublas", 2))
	cudart := compile(t, root+"/cuda/libcudart.so.13", returns("cudart", 3))
	provider := compile(t, root+"/ort/libonnxruntime_providers_cuda.so", later("viaCuDNN", "libcudnn.so.9", "cudnn"), cublas, cudart)
	_, err = file.PrepareCUDAProvider()
	assert.ErrorContains(t, err, "lacks libcublas.so.13, libcudart.so.13, libcudnn.so.9")

	compile(t, root+"/cudnn/libcudnn.so.9", returns("cudnn", 9))
	t.Setenv(envLibPath, root+"/cuda:"+root+"/cudnn")
	runtime, err := file.PrepareCUDAProvider()
	require.NoError(t, err)
	assert.Equal(t, "libcudart.so.13", runtime)
	// ONNX Runtime opens the provider with a plain dlopen.
	handle, err := dlopen(provider, false)
	require.NoError(t, err)
	assert.Equal(t, 9, call(t, &Library{handle: handle}, "viaCuDNN"))
}
