//go:build (linux || windows) && !puretrt_static

package fake

import (
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/puretrt/puretrt/loader"
)

const loadable = true

var driver = sync.OnceValues(func() (*loader.Library, error) {
	dirs, err := Build()
	if err != nil {
		return nil, err
	}
	return loader.Open(dirs.loadedDriver())
})

// call calls one of the driver's controls. It panics if the fake is not there, which no test can work around.
func call(name string, args ...any) int64 {
	lib, err := driver()
	if err != nil {
		panic(err)
	}
	function, err := lib.Symbol(name)
	if err != nil {
		panic(err)
	}
	return int64(invoke(function, args...))
}

// invoke passes integers as they are, strings as C strings and byte slices by address.
func invoke(function uintptr, args ...any) uintptr {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		if s, ok := arg.(string); ok {
			arg = append([]byte(s), 0)
		}
		switch arg := arg.(type) {
		case []byte:
			pinner.Pin(&arg[0])
			words[i] = uintptr(unsafe.Pointer(&arg[0]))
		case int:
			words[i] = uintptr(arg)
		case int64:
			words[i] = uintptr(arg)
		default:
			words[i] = arg.(uintptr)
		}
	}
	result, _, _ := purego.SyscallN(function, words...)
	return result
}
