// Package native makes typed calls into TensorRT and the CUDA runtime through
// the shim, dispatches their callbacks, and tracks who owns each native object.
//
// A package declares the methods that it calls (see [Method0]) and calls them
// within a [Call], which selects the device and collects TensorRT's log.
package native

import (
	"runtime"
	"unsafe"
)

// Ptr is the address of native memory or of a native object.
type Ptr = uintptr

// Valid reports whether p can be an object. Without a driver, some releases
// return small non-null numbers from their factories.
func Valid(p Ptr) bool { return p >= 64<<10 }

// At returns the native memory at p as a *T.
func At[T any](p Ptr) *T { return *(**T)(unsafe.Pointer(&p)) }

// Slice returns a view of n values of native memory.
func Slice[T any](p Ptr, n int) []T {
	if p == 0 {
		return nil
	}
	return unsafe.Slice(At[T](p), n)
}

// Bytes returns a view of n bytes of native memory.
func Bytes(p Ptr, n int) []byte { return Slice[byte](p, n) }

// Widen returns a copy of a native array of n int32 values.
func Widen(p Ptr, n int) (values []int64) {
	for _, v := range Slice[int32](p, n) {
		values = append(values, int64(v))
	}
	return values
}

// Word reads one entry of a native array of pointers.
func Word(p Ptr, index int) Ptr { return Slice[Ptr](p, index+1)[index] }

// GoString copies a C string. Null gives "".
func GoString(p Ptr) string {
	n := 0
	for p != 0 && *At[byte](p + Ptr(n)) != 0 {
		n++
	}
	return string(Bytes(p, n))
}

// Data returns the start of s, as an argument of a native call.
func Data[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// Pin keeps the memory at p, which may be Go's or native, in place until unpin is called.
func Pin[T any](p *T) (unpin func()) {
	var pinner runtime.Pinner
	pinner.Pin(p)
	return pinner.Unpin
}
