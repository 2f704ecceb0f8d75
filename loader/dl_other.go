//go:build !linux || !(amd64 || arm64) || puretrt_static

package loader

import (
	"fmt"
	"os"
	"runtime"
)

func available() error {
	if runtime.GOOS == "linux" && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64") {
		return fmt.Errorf("%w in a program built with the tag puretrt_static; build it without the tag", ErrNotAvailable)
	}
	return fmt.Errorf("%w on %s/%s; puretrt loads them on linux/amd64 and linux/arm64", ErrNotAvailable, runtime.GOOS, runtime.GOARCH)
}

func dlopen(string, bool) (uintptr, error) { return 0, available() }

func callInt32(uintptr) int32 { return 0 }

func redirectedDlopen(string, ...string) (uintptr, error) { return 0, available() }

func dlsym(uintptr, string) (uintptr, error) { return 0, available() }

func memfd(string) (*os.File, error) { return nil, available() }
