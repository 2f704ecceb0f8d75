//go:build !windows

package loader

// The files of ONNX Runtime's CUDA provider, and of the libraries that it opens by name when it first needs them.
const (
	cudaProviderFile = "libonnxruntime_providers_cuda.so"
	driverFile       = "libcuda.so.1"
	cudnnFile        = "libcudnn.so.9"
)

// optionalFiles gives, by the file of a CUDA runtime, the libraries that only some operators use: NVRTC and cuFFT.
var optionalFiles = map[string][]string{
	"libcudart.so.12": {"libnvrtc.so.12", "libcufft.so.11"},
	"libcudart.so.13": {"libnvrtc.so.13", "libcufft.so.12"},
}

// providerNeeds returns the libraries that a provider with these imports cannot do without.
func providerNeeds(imports []string) []string { return append(imports, cudnnFile) }
