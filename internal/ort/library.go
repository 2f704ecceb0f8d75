// Package ort runs models, and infers their types, on the CPU through ONNX
// Runtime's C API. The library is loaded by the first call that needs it.
package ort

import (
	"fmt"
	"os"
	"sync"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// library is the loaded ONNX Runtime, with the objects that live as long as the process.
type library struct {
	table      uintptr
	apiVersion int
	version    string
	env        uintptr
	cpuMemory  uintptr
	allocator  uintptr
}

var loaded struct {
	sync.Mutex
	library *library
}

// Version loads ONNX Runtime and returns its release, such as "1.32.0".
func Version() (string, error) {
	l, err := load()
	if err != nil {
		return "", err
	}
	return l.version, nil
}

// load does not remember a failure, so that a library installed later is found.
func load() (*library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.library != nil {
		return loaded.library, nil
	}
	search := loader.Find(loader.ONNXRuntime)
	var failures []error
	for _, file := range search.Found {
		l, err := open(file)
		if err == nil {
			loaded.library = l
			return l, nil
		}
		failures = append(failures, err)
	}
	return nil, search.Err("ONNX Runtime", failures...)
}

func open(file loader.File) (*library, error) {
	// Creating the environment already reports to Microsoft, before
	// DisableTelemetryEvents can be called. Only this variable prevents that.
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return nil, fmt.Errorf("turning ONNX Runtime's telemetry off: %w", err)
	}
	handle, err := file.Open()
	if err != nil {
		return nil, err
	}
	getAPIBase, err := handle.Symbol("OrtGetApiBase")
	if err != nil {
		return nil, err
	}
	base := native.CallC(getAPIBase)
	l := &library{version: native.GoString(native.CallC(native.Word(base, 1)))}

	// Release 1.N has API version N. Asking for a later one prints to stderr.
	var major, minor int
	if _, err := fmt.Sscanf(l.version, "%d.%d", &major, &minor); err == nil && major == 1 && minor >= apiOldest {
		l.apiVersion = min(minor, apiWithHasShape)
		l.table = native.CallC(native.Word(base, 0), uintptr(l.apiVersion))
	}
	if l.table == 0 {
		return nil, fmt.Errorf("%s is release %s, but the fallback needs 1.%d or a later 1.x", file.Path, l.version, apiOldest)
	}

	c := l.begin("start")
	defer c.end()
	// One pool of threads serves all sessions: a split model can have hundreds.
	// Every error also arrives as a status, so the log on stderr adds nothing.
	threading := c.own(releaseThreadingOptions, c.get(createThreadingOptions))
	l.env = c.get(createEnvWithGlobalThreadPools, logFatal, c.text("puretrt"), threading)
	c.do(disableTelemetryEvents, l.env)
	l.cpuMemory = c.get(createCPUMemoryInfo, 0, 0)
	l.allocator = c.get(getAllocatorWithDefaultOptions)
	return l, c.err
}
