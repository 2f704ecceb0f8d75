package loader

import (
	"slices"
	"strings"
)

// The files of ONNX Runtime's CUDA provider, and of the libraries that it opens by name when it first needs them.
const (
	cudaProviderFile = "onnxruntime_providers_cuda.dll"
	driverFile       = "nvcuda.dll"
	cudnnFile        = "cudnn64_9.dll"
)

// optionalFiles gives, by the file of a CUDA runtime, the libraries that only some operators use: NVRTC and cuFFT.
var optionalFiles = map[string][]string{
	"cudart64_12.dll": {"nvrtc64_120_0.dll", "cufft64_11.dll"},
	"cudart64_13.dll": {"nvrtc64_130_0.dll", "cufft64_12.dll"},
}

// providerNeeds returns the libraries that a provider with these imports cannot do without. It has
// a CUDA runtime built in, so only its cuBLAS tells which one cuDNN is to use.
func providerNeeds(imports []string) []string {
	needs := append(slices.Clone(imports), cudnnFile)
	for _, name := range imports {
		if version, ok := strings.CutPrefix(name, "cublas64_"); ok {
			needs = append(needs, "cudart64_"+version)
		}
	}
	return needs
}
