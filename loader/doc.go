// Package loader finds and opens TensorRT, the CUDA runtime, nvJPEG and ONNX Runtime.
//
// [Find] lists what is installed without loading anything. [File.Open] and [Open] load a library
// privately (RTLD_LOCAL), so several TensorRT lines can share a process. LD_LIBRARY_PATH is never
// needed, not even for the libraries that TensorRT opens later by name. Nothing is ever unloaded,
// because these libraries start threads and register exit handlers.
//
// On Windows, loading the first library takes the working directory and PATH out of the search for
// DLLs, for the whole process (SetDefaultDllDirectories).
//
// Everything here is safe for concurrent use. Importing the package loads nothing.
package loader
