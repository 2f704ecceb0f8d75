package ort

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// This file loads the CUDA provider, and gives it to sessions.

// apiForGPU is the first API version that tells where a session has put its nodes, inputs and outputs.
const apiForGPU = 24

// GPUVersion loads an ONNX Runtime with its CUDA provider, and returns its release.
func GPUVersion() (string, error) {
	l, err := loadForGPU()
	if err != nil {
		return "", err
	}
	return l.version, nil
}

// loadForGPU is load for a copy that has the CUDA provider. The process may have one for the CPU too.
func loadForGPU() (*library, error) {
	return loadFirst(&loaded.forGPU, openForGPU, func(search loader.Search, failures []error) error {
		err := search.Err("ONNX Runtime's CUDA provider", failures...)
		if e, ok := errors.AsType[*loader.NotFoundError](err); ok && !errors.Is(err, loader.ErrNotAvailable) {
			e.Cure = "run `puretrt install onnxruntime-gpu`, or add the folders of the provider and of its CUDA libraries to PURETRT_LIB_PATH"
		}
		return err
	})
}

func openForGPU(file loader.File) (*library, error) {
	cudart, err := file.PrepareCUDAProvider()
	if err != nil {
		return nil, err
	}
	// cuDNN's front end looks for a CUDA runtime by itself, and could take that of a TensorRT for another CUDA version.
	const runtimeVariable = "CUDNN_FRONTEND_CUDART_LIB_NAME"
	if err := os.Setenv(runtimeVariable, cmp.Or(os.Getenv(runtimeVariable), cudart)); err != nil {
		return nil, err
	}
	l, err := open(file)
	if err != nil {
		return nil, err
	}
	if l.apiVersion < apiForGPU {
		return nil, fmt.Errorf("%s is release %s, but the fallback on the GPU needs 1.%d or later", file.Path, l.version, apiForGPU)
	}
	c := l.begin("load its CUDA provider")
	defer c.end()
	c.providerOptions(map[string]string{"device_id": "0"}) // This loads the provider, which then looks for a GPU.
	return l, c.err
}

// providerOptions returns an OrtCUDAProviderOptionsV2.
func (c *calls) providerOptions(settings map[string]string) uintptr {
	var keys, values []uintptr
	for key, value := range settings {
		keys, values = append(keys, c.text(key)), append(values, c.text(value))
	}
	options := c.own(releaseCUDAProviderOptions, c.get(createCUDAProviderOptions))
	c.do(updateCUDAProviderOptions, options, pin(c, keys), pin(c, values), uintptr(len(keys)))
	return options
}

// addProvider puts the CUDA provider ahead of the CPU's in a session's options.
func (c *calls) addProvider(options uintptr, o Options) {
	// The provider takes a null stream for none, so the default stream goes by its other handle.
	const defaultStream = 1
	settings := map[string]string{
		"device_id":               strconv.Itoa(int(o.Stream.Device())),
		"has_user_compute_stream": "1",
		"user_compute_stream":     fmt.Sprint(cmp.Or(o.Stream.Handle(), defaultStream)),
		// The default search takes long for each new shape, and can wait for the whole GPU.
		"cudnn_conv_algo_search": "HEURISTIC",
		"use_tf32":               "1",
	}
	if o.NoTF32 {
		settings["use_tf32"] = "0"
	}
	c.useCleanThread(o.Stream)
	c.do(appendCUDAProvider, options, c.providerOptions(settings))
	c.do(addSessionConfigEntry, options, c.text("session.record_ep_graph_assignment_info"), c.text("1"))
}

var cudaGetLastError = native.DeclareCUDA("cudaGetLastError")

// useCleanThread keeps the series on one thread until its end, and clears CUDA's last error there.
// The provider asks for that after each node, and would take some earlier call's failure for its own.
func (c *calls) useCleanThread(stream *cuda.Stream) {
	runtime.LockOSThread()
	c.releases = append(c.releases, runtime.UnlockOSThread)
	_ = native.HandleOf(stream).Scope.Do("clear CUDA's last error", func(call *native.Call) { cudaGetLastError.Call(call) })
}

// provider is the part of a session that runs on the CUDA provider.
type provider struct {
	stream *cuda.Stream
	// lock is held during a run, since all runs share the stream's cuBLAS and cuDNN handles. A waiter can give up on it.
	lock native.Lock
	runs int
	// queued says that the last run returned before its work was done.
	queued bool
	// memory is the OrtMemoryInfo of the GPU. gpuAllocator and pinnedAllocator keep those of the session alive.
	memory, gpuAllocator, pinnedAllocator uintptr
	// onGPU has the inputs that the session takes, and the outputs that it gives, in the GPU's memory.
	onGPU map[string]bool
	// cpuNodes describes the nodes that the provider has left to the CPU.
	cpuNodes []string
}

// newProvider asks a session that has the CUDA provider where things have gone.
func (l *library) newProvider(session uintptr, stream *cuda.Stream) (*provider, error) {
	const deviceAllocator, defaultMemory, pinnedMemory = 0, 0, ^uintptr(0)
	c := l.begin("place the model on the GPU")
	defer c.end()
	p := &provider{stream: stream, lock: make(native.Lock, 1), onGPU: map[string]bool{}}
	c.findOnGPU(p.onGPU, session, sessionGetInputCount, sessionGetInputName, sessionGetMemoryInfoForInputs)
	c.findOnGPU(p.onGPU, session, sessionGetOutputCount, sessionGetOutputName, sessionGetMemoryInfoForOutputs)
	for _, group := range c.list(sessionGetEpGraphAssignmentInfo, session) {
		if native.GoString(c.get(assignedSubgraphGetEpName, group)) != "CPUExecutionProvider" {
			continue
		}
		for _, node := range c.list(assignedSubgraphGetNodes, group) {
			name, op := c.get(assignedNodeGetName, node), c.get(assignedNodeGetOperatorType, node)
			p.cpuNodes = append(p.cpuNodes, fmt.Sprintf("%q (%s)", native.GoString(name), native.GoString(op)))
		}
	}
	p.memory = c.get(createMemoryInfo, c.text("Cuda"), deviceAllocator, uintptr(stream.Device()), defaultMemory)
	p.gpuAllocator = c.get(createAllocator, session, p.memory)
	pinned := c.own(releaseMemoryInfo, c.get(createMemoryInfo, c.text("CudaPinned"), deviceAllocator, uintptr(stream.Device()), pinnedMemory))
	p.pinnedAllocator = c.get(createAllocator, session, pinned)
	return p, c.err
}

// list calls an entry that gives an array of pointers, which object keeps, and its length.
func (c *calls) list(e entry, object uintptr) (items []uintptr) {
	array := make([]uintptr, 1)
	for i := range c.get(e, object, pin(c, array)) {
		items = append(items, native.Word(array[0], int(i)))
	}
	return items
}

// findOnGPU adds to found those of a session's inputs, or of its outputs, that belong in the GPU's memory.
func (c *calls) findOnGPU(found map[string]bool, session uintptr, getCount, getName, getMemory entry) {
	memories := make([]uintptr, c.get(getCount, session))
	if len(memories) == 0 {
		return
	}
	c.do(getMemory, session, pin(c, memories), uintptr(len(memories)))
	for i, memory := range memories {
		name := c.get(getName, session, uintptr(i), c.allocator)
		if c.isOnGPU(memory) {
			found[native.GoString(name)] = true
		}
		c.do(allocatorFree, c.allocator, name)
	}
}

// isOnGPU reports whether an OrtMemoryInfo is of a GPU's own memory, and not of the host's, pinned or not.
func (c *calls) isOnGPU(memory uintptr) bool {
	const gpu, ownMemory = 1, 0
	if c.err != nil || memory == 0 {
		return false
	}
	device := make([]int32, 1)
	c.call(memoryInfoGetDeviceType, memory, pin(c, device))
	return device[0] == gpu && int32(c.call(memoryInfoGetDeviceMemType, memory)) == ownMemory
}

// threadTables is held for reading while any session runs on the CUDA provider, and for writing while one is freed.
// The provider keeps a table for each thread, with no lock, and a session that ends erases its entry from those of all
// threads that it has used. Goroutines share threads, so another session may be using such a table just then.
var threadTables sync.RWMutex

// release frees an OrtSession, and then what p has made. A session that ends gives its pinned buffers back from a
// callback on the stream. If that held the allocator's last reference it would call CUDA, which aborts the process there.
func (p *provider) release(l *library, session uintptr) error {
	err := p.stream.Synchronize()
	// Freeing a cuBLAS handle waits for the whole GPU. The pause also keeps out a session that is being made, which uses a thread's table too.
	defer native.PauseCaptures()()
	threadTables.Lock()
	l.call(releaseSession, session)
	threadTables.Unlock()
	err = cmp.Or(err, p.stream.Synchronize())
	l.call(releaseAllocator, p.pinnedAllocator)
	l.call(releaseAllocator, p.gpuAllocator)
	l.call(releaseMemoryInfo, p.memory)
	return err
}

// OnGPU reports whether the session takes an input, or gives an output, in the GPU's memory. s may be nil.
func (s *Session) OnGPU(name string) bool { return s.HasGPU() && s.gpu.onGPU[name] }

// HasGPU reports whether the session runs on the CUDA provider. s may be nil.
func (s *Session) HasGPU() bool { return s != nil && s.gpu != nil }

// CPUNodes describes the nodes that the CUDA provider leaves to the CPU: those that it has no kernel for, and work on shapes. s may be nil.
func (s *Session) CPUNodes() []string {
	if !s.HasGPU() {
		return nil
	}
	return slices.Clone(s.gpu.cpuNodes)
}
