package native

import (
	"errors"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// The CUDA functions that both cuda and trt call.
var (
	Malloc            = DeclareCUDA("cudaMalloc")
	Free              = DeclareCUDA("cudaFree")
	EventCreate       = DeclareCUDA("cudaEventCreateWithFlags")
	EventDestroy      = DeclareCUDA("cudaEventDestroy")
	EventQuery        = DeclareCUDA("cudaEventQuery")
	MemcpyAsync       = DeclareCUDA("cudaMemcpyAsync")
	StreamSynchronize = DeclareCUDA("cudaStreamSynchronize")
	StreamQuery       = DeclareCUDA("cudaStreamQuery")
	EventRecord       = DeclareCUDA("cudaEventRecord")
	EventSynchronize  = DeclareCUDA("cudaEventSynchronize")
	GraphUpload       = DeclareCUDA("cudaGraphUpload")
	GraphLaunch       = DeclareCUDA("cudaGraphLaunch")
	GraphExecDestroy  = DeclareCUDA("cudaGraphExecDestroy")

	streamWaitEvent   = DeclareCUDA("cudaStreamWaitEvent")
	streamIsCapturing = DeclareCUDA("cudaStreamIsCapturing")
	pointerAttributes = DeclareCUDA("cudaPointerGetAttributes")
	driverEntryPoint  = DeclareCUDA("cudaGetDriverEntryPointByVersion")
)

// The values of cudaMemcpyKind.
const (
	CopyToDevice = 1
	CopyDefault  = 4
)

// PointerAttributes is cudaPointerAttributes. The kind of memory comes first, and the rest grows with CUDA's releases.
type PointerAttributes [64]int32

// Read asks CUDA about an address.
func (a *PointerAttributes) Read(c *Call, p Ptr) { pointerAttributes.Into(c, unsafe.Pointer(a), p) }

// Pinned reports whether the address is in pinned host memory.
func (a *PointerAttributes) Pinned() bool { return a[0] == 1 }

// Device returns the GPU that the memory was allocated on.
func (a *PointerAttributes) Device() int { return int(a[1]) }

// OnHost reports whether the address is in host memory, pinned or not.
func (a *PointerAttributes) OnHost() bool { return a[0] == 0 || a.Pinned() }

// Hold retains what work queued on the stream h uses, until the stream is seen to be idle.
func (h *Handle) Hold(used ...*Handle) {
	h.mu.Lock()
	first := h.held == nil
	if first {
		h.held = map[*Handle]uint64{}
	}
	h.holds++
	for _, u := range used {
		if u == nil {
			continue
		}
		if h.held[u] == 0 {
			u.Retain()
		}
		h.held[u] = h.holds
	}
	h.mu.Unlock()
	if first {
		streamsMu.Lock()
		defer streamsMu.Unlock()
		streams[h] = true
	}
}

// TakeHeld hands the references made by Hold to the caller.
func (h *Handle) TakeHeld() []*Handle { return h.takeHeld(nil, math.MaxUint64) }

// takeHeld appends to held, and leaves alone what was held again after the given number of Holds.
func (h *Handle) takeHeld(held []*Handle, holds uint64) []*Handle {
	h.mu.Lock()
	defer h.mu.Unlock()
	for u, last := range h.held {
		if last <= holds {
			held = append(held, u)
			delete(h.held, u)
		}
	}
	return held
}

// Synchronize waits for a stream, and releases what its work was using.
func Synchronize(stream *Handle) error {
	stream.mu.Lock()
	holds := stream.holds
	stream.mu.Unlock()
	err := stream.Scope.Do("wait for a stream", func(c *Call) { StreamSynchronize.Call(c, stream.Ptr) })
	var few [8]*Handle
	return errors.Join(err, ReleaseAll(stream.takeHeld(few[:0], holds)))
}

// Transfer uploads data, which is not empty, to an address on the GPU, or downloads it from there, and waits for the stream.
func Transfer(c *Call, stream Ptr, data []byte, address Ptr, upload bool) {
	var pinner runtime.Pinner
	pinner.Pin(&data[0])
	defer pinner.Unpin()
	to, from := Ptr(Data(data)), address
	if upload {
		to, from = from, to
	}
	MemcpyAsync.Call(c, to, from, uintptr(len(data)), CopyDefault, stream)
	StreamSynchronize.Call(c, stream)
}

// Capturing reports whether the stream's work is being recorded into a graph.
func Capturing(c *Call, stream Ptr) bool {
	streamIsCapturing.Call(c, stream, c.Result())
	return int32(c.Written()) != 0
}

// streams are the live streams that have ever held something.
var (
	streamsMu sync.Mutex
	streams   = map[*Handle]bool{}
)

func forgetStream(h *Handle) {
	streamsMu.Lock()
	defer streamsMu.Unlock()
	delete(streams, h)
}

// inFlight reports whether a stream that was given work on the object has not yet finished.
func inFlight(c *Call, object *Handle) bool {
	streamsMu.Lock()
	defer streamsMu.Unlock()
	for stream := range streams {
		// A query would spoil a capture.
		if stream.uses(object) && (Capturing(c, stream.Ptr) || !StreamQuery.Query(c, stream.Ptr)) {
			return true
		}
	}
	return false
}

// uses reports whether h is the object, or keeps it alive as a parent or for queued work.
func (h *Handle) uses(object *Handle) bool {
	h.mu.Lock()
	kept := slices.AppendSeq(slices.Clone(h.parents), maps.Keys(h.held))
	h.mu.Unlock()
	return h == object || slices.ContainsFunc(kept, func(k *Handle) bool { return k.uses(object) })
}

// CanRaiseFlag reports whether RaiseFlag works with this runtime and driver.
func CanRaiseFlag() bool { return driverEntryPoint.Available() && writeValue.address() != 0 }

// writeValue, unlike a copy or a fill, is documented to make the stream's earlier writes visible first.
var writeValue = DeclareDriver("cuStreamWriteValue32")

// RaiseFlag returns a step that makes the stream write 1 to a word of mapped memory, at its device address.
func RaiseFlag(stream, flag Ptr) Step {
	return Step{fn: writeValue.address(), arg: [5]uintptr{stream, flag, 1}}
}

// AwaitFlag returns a step that spins until the flag, at its host address, is
// raised, which notices the end of work sooner than the driver does. Work that
// takes more than a few milliseconds is waited for in the ordinary way.
func AwaitFlag(c *Call, stream, flag Ptr) Step {
	const spins = 100_000
	return Step{fn: shim.await, arg: [5]uintptr{flag, spins, StreamSynchronize.address(c), stream}}
}
