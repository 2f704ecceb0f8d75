package capi

import _ "embed"

var (
	//go:embed ptx/vision.ptx
	visionPTX string
	//go:embed src/vision.cu
	visionSource string
	//go:embed ptx/floats.ptx
	floatsPTX string
	//go:embed src/floats.cu
	floatsSource string
)

// VisionPTX returns the kernels of package vision.
func VisionPTX() string { return visionPTX }

// VisionSource returns the CUDA C that [VisionPTX] is compiled from.
func VisionSource() string { return visionSource }

// FloatsPTX returns the kernel with which a session scans a float input on the GPU.
func FloatsPTX() string { return floatsPTX }

// FloatsSource returns the CUDA C that [FloatsPTX] is compiled from.
func FloatsSource() string { return floatsSource }
