//go:build !((linux && (amd64 || arm64)) || (windows && amd64)) || puretrt_static

package loader

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNothingIsAvailable(t *testing.T) {
	for _, f := range []File{
		{Path: "libnvinfer.so.10", Line: "10", Flavor: Full},
		{Path: "libnvinfer_dispatch.so.10", Line: "10", Flavor: Dispatch},
		{Path: "libtensorrt_rtx.so.1", Line: "rtx", Flavor: Full},
	} {
		for _, open := range []func() (*Library, error){f.Open, f.OpenParser, f.OpenPlugins} {
			_, err := open()
			assert.ErrorIs(t, err, ErrNotAvailable)
		}
		assert.ErrorIs(t, f.PrepareBuilder(), ErrNotAvailable)
	}
	_, err := OpenImage("shim", nil)
	assert.ErrorIs(t, err, ErrNotAvailable)
}
