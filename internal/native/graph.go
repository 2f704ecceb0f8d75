package native

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

var (
	beginCapture     = DeclareCUDA("cudaStreamBeginCapture")
	endCapture       = DeclareCUDA("cudaStreamEndCapture")
	graphInstantiate = DeclareCUDA("cudaGraphInstantiateWithFlags")
	graphUpdate      = DeclareCUDA("cudaGraphExecUpdate")
	graphDestroy     = DeclareCUDA("cudaGraphDestroy")
	graphNodes       = DeclareCUDA("cudaGraphGetNodes")
	nodeType         = DeclareCUDA("cudaGraphNodeGetType")
	nodeCopy         = DeclareCUDA("cudaGraphMemcpyNodeGetParams")
)

var errInterrupted = errors.New("the capture was interrupted")

// Capture is [Record], and returns an executable graph. check can refuse what was recorded.
func Capture(s *Scope, stream Ptr, record func() error, check func(c *Call, recorded Ptr) error) (graph Ptr, err error) {
	err = Record(s, stream, record, func(c *Call, recorded Ptr) error {
		if err := check(c, recorded); err != nil {
			return err
		}
		graph = graphInstantiate.Make(c, recorded, 0)
		return c.Err()
	})
	return graph, err
}

// UpdateGraph returns an executable graph of what was recorded: exec if CUDA can update that, and otherwise a new one in its place. exec may be 0.
func UpdateGraph(c *Call, exec, recorded Ptr) Ptr {
	if exec != 0 {
		// CUDA 12 writes 24 bytes of reasons through the third argument, and CUDA 11 a word through that and the fourth.
		if int32(c.Func(graphUpdate.address(c), exec, recorded, c.Result(), c.Result()+32)) == 0 {
			return exec
		}
		GraphExecDestroy.Call(c, exec)
	}
	return graphInstantiate.Make(c, recorded, 0)
}

// captures is held for reading during each capture. pauses counts those who hold it for writing, or wait to.
var (
	captures sync.RWMutex
	pauses   atomic.Int32
)

// PauseCaptures waits for the captures in progress, and holds back others until resume is called. It
// is for other libraries' calls that wait for a whole GPU, which fail, and spoil the graph, during any capture.
func PauseCaptures() (resume func()) {
	pauses.Add(1)
	captures.Lock()
	return func() {
		captures.Unlock()
		pauses.Add(-1)
	}
}

// BeginForeignCapture waits for any pause to end, and holds back the next until [EndForeignCapture].
// It is for a call in which another library may capture a graph.
func BeginForeignCapture() { captures.RLock() }

// EndForeignCapture ends what [BeginForeignCapture] began.
func EndForeignCapture() { captures.RUnlock() }

// CapturesPaused reports whether a capture would have to wait.
func CapturesPaused() bool { return pauses.Load() > 0 }

// Record records what record queues on the stream, without running it, and lends the result to use. A capture
// belongs to a thread, and in thread-local mode it forbids nothing to the process's other threads.
func Record(s *Scope, stream Ptr, record func() error, use func(c *Call, recorded Ptr) error) (err error) {
	const threadLocalMode = 1
	captures.RLock()
	defer captures.RUnlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := s.Begin("capture a CUDA graph")
	defer c.End()
	beginCapture.Call(c, stream, threadLocalMode)
	if c.Failed() {
		return c.Err()
	}
	// Deferred, so that a panic in record does not leave the stream capturing.
	err = errInterrupted
	defer func() {
		endCapture.Call(c, stream, c.Result())
		recorded := c.Written()
		err = cmp.Or(err, c.Err())
		if err == nil {
			err = use(c, recorded)
		}
		if recorded != 0 {
			c.Reset()
			graphDestroy.Call(c, recorded)
		}
	}()
	return record()
}

// GraphReader reads recorded graphs. It keeps its memory, so that capturing again allocates nothing.
type GraphReader struct {
	nodes, targets []Ptr
	count          uintptr
	copy           struct { // cudaMemcpy3DParms
		_  [12]uint64
		to Ptr
		_  [7]uint64
	}
	attributes PointerAttributes
}

var errReadsOnHost = errors.New("the engine decides on the CPU what to run next, as for an If, and a graph would repeat one decision")

// CheckReplayable refuses a graph that copies into host memory which is not known, and so is TensorRT's own.
// TensorRT reads a condition that way, and line 8 lets the capture succeed, with the branch of the run before.
func (r *GraphReader) CheckReplayable(c *Call, recorded Ptr, known func(Ptr) bool) error {
	for _, target := range r.hostTargets(c, recorded) {
		if !known(target) {
			return errReadsOnHost
		}
	}
	return c.Err()
}

// Nodes returns the size of the graph that was checked last.
func (r *GraphReader) Nodes() int { return int(r.count) }

const capturedRun = "captured run"

// NewCapturedRun returns a handle that stands for the state of an execution context in the user's
// graphs. It owns nothing, and is marked by [Handle.Outdate] when that state changes.
func NewCapturedRun() *Handle { return NewHandle(capturedRun, 0, nil, nil) }

// IsCapturedRun reports whether h is from [NewCapturedRun].
func (h *Handle) IsCapturedRun() bool { return h.kind == capturedRun }

// hostTargets returns the addresses in host memory, pinned or not, that a graph copies to. They are valid until the next call.
func (r *GraphReader) hostTargets(c *Call, recorded Ptr) []Ptr {
	const copyNode = 1
	r.count, r.targets = 0, r.targets[:0]
	graphNodes.Of(c, recorded, nil, unsafe.Pointer(&r.count))
	if c.Failed() || r.count == 0 {
		return nil
	}
	r.nodes = slices.Grow(r.nodes[:0], int(r.count))[:r.count]
	graphNodes.Of(c, recorded, Data(r.nodes), unsafe.Pointer(&r.count))
	for _, node := range r.nodes {
		if c.Failed() {
			return nil
		}
		// The runtime need not know a kind of node that only the driver makes, and no such node is a copy.
		if int32(c.Func(nodeType.address(c), node, c.Result())) != 0 || int32(c.Written()) != copyNode {
			continue
		}
		nodeCopy.Of(c, node, unsafe.Pointer(&r.copy))
		r.attributes.Read(c, r.copy.to)
		if r.attributes.OnHost() {
			r.targets = append(r.targets, r.copy.to)
		}
	}
	return r.targets
}
