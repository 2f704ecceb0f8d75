package native

import (
	"errors"
	"runtime"
	"sync"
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

	beginCapture     = DeclareCUDA("cudaStreamBeginCapture")
	endCapture       = DeclareCUDA("cudaStreamEndCapture")
	graphInstantiate = DeclareCUDA("cudaGraphInstantiateWithFlags")
	graphDestroy     = DeclareCUDA("cudaGraphDestroy")
	driverEntryPoint = DeclareCUDA("cudaGetDriverEntryPointByVersion")
)

// The values of cudaMemcpyKind.
const (
	CopyToDevice = 1
	CopyToHost   = 2
	CopyDefault  = 4
)

var errInterrupted = errors.New("the capture was interrupted")

// Capture records what record queues on the stream, without running it, and
// returns an executable graph. Capture belongs to a thread, and in thread-local
// mode it forbids nothing to the process's other threads.
func Capture(s *Scope, stream Ptr, record func() error) (graph Ptr, err error) {
	const threadLocalMode = 1
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := s.Begin("capture a CUDA graph")
	defer c.End()
	if beginCapture.Call(c, stream, threadLocalMode); c.Failed() {
		return 0, c.Err()
	}
	// Deferred, so that a panic in record does not leave the stream capturing.
	err = errInterrupted
	defer func() {
		endCapture.Call(c, stream, c.Result())
		recorded := c.Written()
		if err == nil {
			graph = graphInstantiate.Make(c, recorded, 0)
			err = c.Err()
		}
		if recorded != 0 {
			c.Reset()
			graphDestroy.Call(c, recorded)
		}
	}()
	return 0, record()
}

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
