package loader

import (
	"bytes"
	"debug/pe"
	"fmt"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

// checkDriver refuses a TensorRT whose CUDA runtime leaves its work to a part of the driver, if the driver is too old to
// have that part. Such a library loads, and even builds, but then crashes as it words its first error.
func (l *Library) checkDriver() error {
	const cuda13 = 13000
	stem, _, _ := sharedlib.ParseName(l.name())
	if indexOfStem(kinds[TensorRT], stem) < 0 || driverCUDAVersion() >= cuda13 || !hasConstant(l.path, "nvcudart_hybrid64.dll") {
		return nil
	}
	return &NotFoundError{
		What: fmt.Sprintf("a driver for CUDA 13, which %s needs,", l.path),
		Cure: "install NVIDIA's driver 580 or later, or for an older one run `puretrt install --cuda 12`",
	}
}

// driverCUDAVersion returns 13000 for a driver that supports CUDA 13.0, and 0 if there is none.
func driverCUDAVersion() (version int32) {
	if get := windows.NewLazySystemDLL(driverFile).NewProc("cuDriverGetVersion"); get.Find() == nil {
		_, _, _ = get.Call(uintptr(unsafe.Pointer(&version)))
	}
	return version
}

// hasConstant reports whether text is among a DLL's constant data.
func hasConstant(path, text string) bool {
	f, err := pe.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	constants := f.Section(".rdata")
	window := make([]byte, 1<<20)
	for at := int64(0); constants != nil && at < int64(constants.Size); at += int64(len(window) - len(text)) {
		n, _ := constants.ReadAt(window, at)
		if bytes.Contains(window[:n], []byte(text)) {
			return true
		}
	}
	return false
}
