//go:build !((linux && (amd64 || arm64)) || (windows && amd64)) || puretrt_static

package loader

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

func available() error {
	supported, host := []string{"linux/amd64", "linux/arm64", "windows/amd64"}, runtime.GOOS+"/"+runtime.GOARCH
	if slices.Contains(supported, host) {
		return fmt.Errorf("%w in a program built with the tag puretrt_static; build it without the tag", ErrNotAvailable)
	}
	return fmt.Errorf("%w on %s; puretrt loads them on %s", ErrNotAvailable, host, strings.Join(supported, ", "))
}
