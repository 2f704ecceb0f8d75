package native

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/tests/harness/cc"
)

// cxxCompiler returns clang for MSVC's ABI.
func cxxCompiler(*testing.T) []string {
	return []string{cc.Zig(), "cc", "-target", "x86_64-windows-msvc", "-nostdlib", "-ffreestanding", "-g0",
		"-fno-sanitize=all", "-fno-stack-protector", "-fno-threadsafe-statics"}
}

func TestDynamicCastOnOurObjects(t *testing.T) {
	l := testScope(t, abi.Line10, 10, 16).Lib
	name := func(Args) uintptr { return 0 }
	o, err := l.NewObject("IPluginV3OneCore", Methods{"getPluginName": name, "getPluginVersion": name, "getPluginNamespace": name})
	require.NoError(t, err)
	defer l.Free(o)
	dynamicCast := windows.NewLazySystemDLL("vcruntime140.dll").NewProc("__RTDynamicCast")
	cast := func(target string) uintptr {
		var from, to typeDescriptor
		copy(from.name[:], ".?AVIPluginCapability@v_1_0@nvinfer1@@")
		copy(to.name[:], target)
		result, _, _ := dynamicCast.Call(o.Ptr(), 0, uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&to)), 0)
		return result
	}
	assert.Equal(t, o.Ptr(), cast(".?AVIPluginV3OneCore@v_1_0@nvinfer1@@"))
	assert.Zero(t, cast(".?AVIPluginV3OneBuild@v_1_0@nvinfer1@@"))
}
