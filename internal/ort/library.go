// Package ort runs models, on the CPU or with the CUDA provider, and infers their types,
// through ONNX Runtime's C API. The library is loaded by the first call that needs it.
package ort

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// library is the loaded ONNX Runtime, with the objects that live as long as the process.
type library struct {
	handle     *loader.Library
	table      uintptr
	apiVersion int
	version    string
	env        uintptr
	cpuMemory  uintptr
	allocator  uintptr
	threads    int // in the pool that sessions share
}

var loaded struct {
	sync.Mutex
	forCPU, forGPU *library
	// all has each copy once, since a second environment would share the first one's threads.
	all []*library
}

// Version loads ONNX Runtime and returns its release, such as "1.32.0".
func Version() (string, error) {
	l, err := load()
	if err != nil {
		return "", err
	}
	return l.version, nil
}

func load() (*library, error) {
	return loadFirst(&loaded.forCPU, open, func(search loader.Search, failures []error) error {
		return search.Err("ONNX Runtime", failures...)
	})
}

// loadFirst sets *l, once, to the first copy that opens. It does not remember a failure, so that a library installed later is found.
func loadFirst(l **library, open func(loader.File) (*library, error), describe func(loader.Search, []error) error) (*library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if *l != nil {
		return *l, nil
	}
	search := loader.Find(loader.ONNXRuntime)
	var failures []error
	for _, file := range search.Found {
		opened, err := open(file)
		if err == nil {
			*l = opened
			return opened, nil
		}
		failures = append(failures, err)
	}
	return nil, describe(search, failures)
}

// open loads one copy. The caller holds the lock of loaded.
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
	for _, l := range loaded.all {
		if l.handle == handle {
			return l, nil
		}
	}
	getAPIBase, err := handle.Symbol("OrtGetApiBase")
	if err != nil {
		return nil, err
	}
	base := native.CallC(getAPIBase)
	l := &library{handle: handle, threads: runtime.GOMAXPROCS(0), version: native.GoString(native.CallC(native.Word(base, 1)))}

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
	// ONNX Runtime would count the machine's cores, whatever share of them a container has.
	c.do(setGlobalIntraOpNumThreads, threading, uintptr(l.threads))
	c.do(setGlobalInterOpNumThreads, threading, 1) // Nodes run one after another.
	l.env = c.get(createEnvWithGlobalThreadPools, logFatal, c.text("puretrt"), threading)
	c.do(disableTelemetryEvents, l.env)
	l.cpuMemory = c.get(createCPUMemoryInfo, 0, 0)
	l.allocator = c.get(getAllocatorWithDefaultOptions)
	if c.err == nil {
		loaded.all = append(loaded.all, l)
	}
	return l, c.err
}
