package compile

import (
	"fmt"
	"unsafe"

	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
)

// Cipher stores plans encrypted.
type Cipher = cache.Cipher

// OpenCipherLibrary loads a C library with ONNX Runtime's decrypt and encrypt functions.
func OpenCipherLibrary(path string) (*Cipher, error) {
	lib, err := loader.Open(path)
	if err != nil {
		return nil, fmt.Errorf("trt_engine_decryption_lib_path: %w", err)
	}
	decrypt, err := lib.Symbol("decrypt")
	if err != nil {
		return nil, fmt.Errorf("trt_engine_decryption_lib_path: the library must export a C function decrypt: %w", err)
	}
	c := &Cipher{Decrypt: func(path string) ([]byte, error) { return callDecrypt(decrypt, path) }}
	if encrypt, err := lib.Symbol("encrypt"); err == nil {
		c.Encrypt = func(path string, plan []byte) error { return callEncrypt(encrypt, path, plan) }
	}
	return c, nil
}

func cPath(path string) (*byte, error) {
	converted, err := sharedlib.CPath(path)
	return &append([]byte(converted), 0)[0], err
}

// callDecrypt asks for the size, and then for the plan. Both functions return zero for failure.
func callDecrypt(fn uintptr, path string) ([]byte, error) {
	name, err := cPath(path)
	if err != nil {
		return nil, err
	}
	size := new(uintptr)
	call := func(out *byte) bool {
		return int32(native.CallC(fn, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(out)), uintptr(unsafe.Pointer(size)))) != 0
	}
	// No plan comes near this, and a larger size would end the process in make.
	const limit = 1 << 40
	if !call(nil) || *size == 0 || *size > limit {
		return nil, fmt.Errorf("the library's decrypt gave no size for %s", path)
	}
	plan := make([]byte, *size)
	if !call(&plan[0]) || *size > uintptr(len(plan)) {
		return nil, fmt.Errorf("the library's decrypt failed on %s", path)
	}
	return plan[:*size], nil
}

func callEncrypt(fn uintptr, path string, plan []byte) error {
	name, err := cPath(path)
	if err != nil {
		return err
	}
	// The C function takes a char*, and may well encrypt in place.
	scratch := append(make([]byte, 0, len(plan)+1), plan...)
	if int32(native.CallC(fn, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(unsafe.SliceData(scratch))), uintptr(len(plan)))) == 0 {
		return fmt.Errorf("the library's encrypt failed on %s", path)
	}
	return nil
}
