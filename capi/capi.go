// Package capi holds the C shim through which puretrt calls TensorRT and CUDA,
// and its prebuilt copy for the platform being compiled for, and the CUDA kernels
// of package vision. Their entry points are private to this module and change with it.
//
// The shim turns every virtual call of a logger, allocator or the like into one Go callback. purego
// has 2,000 callbacks and never frees them, so objects are told apart by a handle. An inference is
// a list of steps that the shim runs in one trip, and that is rebuilt only when something changes.
//
// The kernels are in src/*.cu. The task "kernels" compiles them with a pinned NVRTC to PTX 7.0
// for compute capability 3.5, which every driver from CUDA 11.0 on loads, and "kernels:check"
// compares the result. Each has a twin in Go that tests hold it to.
package capi

// Image returns the shim as a shared library, or nil on a platform that has none.
func Image() []byte {
	if image == "" {
		return nil
	}
	return []byte(image)
}
