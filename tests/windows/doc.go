// Package windows holds the tests of what is particular to Windows, on the real TensorRT for RTX and ONNX Runtime.
// They need no GPU and no C compiler.
package windows
