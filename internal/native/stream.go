package native

import (
	"errors"
	"sync"
	"unsafe"
)

// The CUDA functions that both cuda and trt call.
var (
	MemcpyAsync       = DeclareCUDA("cudaMemcpyAsync")
	StreamSynchronize = DeclareCUDA("cudaStreamSynchronize")
	StreamIsCapturing = DeclareCUDA("cudaStreamIsCapturing")
	EventRecord       = DeclareCUDA("cudaEventRecord")
	EventSynchronize  = DeclareCUDA("cudaEventSynchronize")
	GraphLaunch       = DeclareCUDA("cudaGraphLaunch")
	GraphExecDestroy  = DeclareCUDA("cudaGraphExecDestroy")

	pointerAttributes = DeclareCUDA("cudaPointerGetAttributes")
	driverEntryPoint  = DeclareCUDA("cudaGetDriverEntryPointByVersion")
)

// The values of cudaMemcpyKind.
const (
	CopyToDevice = 1
	CopyToHost   = 2
	CopyDefault  = 4
)

// PointerAttributes is cudaPointerAttributes. The kind of memory comes first, and the rest grows with CUDA's releases.
type PointerAttributes [64]int32

// Read asks CUDA about an address.
func (a *PointerAttributes) Read(c *Call, p Ptr) { pointerAttributes.Into(c, unsafe.Pointer(a), p) }

// Pinned reports whether the address is in pinned host memory.
func (a *PointerAttributes) Pinned() bool { return a[0] == 1 }

// OnHost reports whether the address is in host memory, pinned or not.
func (a *PointerAttributes) OnHost() bool { return a[0] == 0 || a.Pinned() }

// Synchronize waits for a stream, and lets go of what its work was holding.
func Synchronize(stream *Handle) error {
	held := stream.TakeHeld()
	c := stream.Scope.Begin("wait for a stream")
	defer c.End()
	StreamSynchronize.Call(c, stream.Ptr)
	return errors.Join(c.Err(), ReleaseAll(held))
}

// writeValue is the driver's cuStreamWriteValue32, or 0. Unlike a copy or a
// fill, it is documented to make the stream's earlier writes visible first.
var writeValue = sync.OnceValue(func() Ptr {
	const cuda12 = 12000
	c := (&Scope{Device: NoDevice}).Begin("find cuStreamWriteValue32")
	defer c.End()
	driverEntryPoint.Call(c, constantString("cuStreamWriteValue32"), c.Result(), cuda12, 0, 0)
	if c.Failed() {
		return 0
	}
	return c.Written()
})

// CanRaiseFlag reports whether RaiseFlag works with this runtime and driver.
func CanRaiseFlag() bool { return writeValue() != 0 }

// RaiseFlag returns a step that makes the stream write 1 to a word of mapped memory, at its device address.
func RaiseFlag(stream, flag Ptr) Step {
	return Step{fn: writeValue(), arg: [5]uintptr{stream, flag, 1}}
}

// AwaitFlag returns a step that spins until the flag, at its host address, is
// raised, which notices the end of work sooner than the driver does. Work that
// takes more than a few milliseconds is waited for in the ordinary way.
func AwaitFlag(c *Call, stream, flag Ptr) Step {
	const spins = 100_000
	return Step{fn: shim.await, arg: [5]uintptr{flag, spins, StreamSynchronize.address(c), stream}}
}
