//go:build !((linux && (amd64 || arm64)) || (windows && amd64)) || puretrt_static

package native

// CallC is never reached in this build, where the loader opens no library.
func CallC(uintptr, ...uintptr) uintptr { panic("puretrt: native call in a build without native code") }

func newDispatcher() uintptr {
	_ = dispatch
	return 0
}
