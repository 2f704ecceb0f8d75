package native

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// maxLogLines bounds what one operation keeps of a library that complains without end.
const maxLogLines = 64

// Call is one operation: any number of native calls by one goroutine, with the
// log that they caused. After a call that could not be made, further ones do
// nothing and return zero, so a sequence needs one check of [Call.Err] at its end.
type Call struct {
	frame frame // first, because callbacks come back with its address
	entry [1]uintptr

	scope          *Scope
	op             string
	quiet          bool
	defersRefusals bool   // see DeferRefusals
	uncapturable   string // see Args.ForbidCapture
	mark           uint64 // the scope's reportCount when the operation began

	locked *streamLock // held during [Call.RunOn]

	err   error // why a call could not be made
	cause error // what a callback knows, should the operation fail
	code  string
	log   []LogLine

	arguments
}

// Calls live on the heap, where nothing moves, so native code may hold their address during a call.
var calls = sync.Pool{New: func() any {
	c := &Call{arguments: arguments{text: make([]byte, 0, 256)}}
	c.entry[0] = uintptr(unsafe.Pointer(&c.frame))
	return c
}}

// Begin starts an operation, which op names in errors. It must be ended with [Call.End].
func (s *Scope) Begin(op string) *Call {
	c := calls.Get().(*Call)
	c.scope, c.op, c.mark = s, op, s.reportCount.Load()
	c.frame.setDevice, c.frame.device, c.frame.logLevel = s.setDevice, int64(s.Device), s.logLevel
	return c
}

// End finishes the operation.
func (c *Call) End() {
	c.Reset()
	c.scope, c.quiet, c.defersRefusals, c.uncapturable = nil, false, false, ""
	calls.Put(c)
}

// Do runs a whole operation, and returns its error.
func (s *Scope) Do(op string, fn func(*Call)) error {
	c := s.Begin(op)
	defer c.End()
	fn(c)
	return c.Err()
}

// Quiet keeps the operation's warnings and errors out of the user's log, for a
// failure that is expected or reported another way.
func (c *Call) Quiet() *Call {
	c.quiet = true
	return c
}

// DeferRefusals tells callbacks that TensorRT would not survive a refusal during
// this operation. They record the cause and comply, and the caller checks [Call.Refused].
func (c *Call) DeferRefusals() { c.defersRefusals = true }

// Refused reports whether a callback has made a deferred refusal.
func (c *Call) Refused() bool { return c.defersRefusals && c.cause != nil }

// Uncapturable returns the reason that a callback gave to [Args.ForbidCapture], or "".
func (c *Call) Uncapturable() string { return c.uncapturable }

// Try makes calls quietly and returns their error, which the operation then
// forgets. It is for what may fail without failing the operation.
func (c *Call) Try(calls func()) error {
	quiet, err, cause, code, log := c.quiet, c.err, c.cause, c.code, c.log
	defer func() { c.quiet, c.err, c.cause, c.code, c.log = quiet, err, cause, code, log }()
	c.Quiet().Reset()
	calls()
	return c.Err()
}

// Reset forgets the failures so far, so that another way can be tried.
func (c *Call) Reset() { c.err, c.cause, c.code, c.log = nil, nil, "", nil }

// Lib returns the library being called.
func (c *Call) Lib() *Library { return c.scope.Lib }

// Abort makes the operation fail with err, unless that is nil or it has failed already.
func (c *Call) Abort(err error) {
	if c.err == nil {
		c.err = err
	}
}

// Failed reports whether a call could not be made or TensorRT reported an error.
func (c *Call) Failed() bool {
	return c.err != nil || slices.ContainsFunc(c.log, func(l LogLine) bool { return l.Level >= slog.LevelError })
}

// Err returns nil unless the operation [Call.Failed].
func (c *Call) Err() error {
	if !c.Failed() {
		return nil
	}
	return c.Fail(nil)
}

// Check returns nil if a call that answers with a bool or a pointer succeeded.
func (c *Call) Check(ok bool) error {
	if ok && c.err == nil {
		return nil
	}
	return c.Fail(nil)
}

// Fail returns the operation's error, with an optional cause.
func (c *Call) Fail(cause error) error {
	if c.scope.Lib == nil {
		return fmt.Errorf("%s: %w", c.op, oneLine(c.err, cause))
	}
	e := &Error{Op: c.op, Line: c.scope.Lib.Version.Line, Code: c.code, Log: slices.Clone(c.log)}
	reported := c.scope.collectReports(e, c.mark)
	e.Err = cmp.Or(oneLine(c.err, cmp.Or(c.cause, reported), cause), cudaCause(e.Log))
	return e
}

// Log returns the warnings and errors so far.
func (c *Call) Log() []LogLine { return c.log }

func oneLine(errs ...error) (all error) {
	for _, err := range errs {
		switch {
		case err == nil || errors.Is(all, err):
		case all == nil:
			all = err
		default:
			all = fmt.Errorf("%w: %w", all, err)
		}
	}
	return all
}

// cudaCause recognises running out of memory, which TensorRT reports in words alone.
func cudaCause(log []LogLine) error {
	for _, line := range log {
		text := strings.ToLower(line.Text)
		if line.Level >= slog.LevelError && (strings.Contains(text, "out of memory") || strings.Contains(text, "outofmemory")) {
			return ErrOutOfMemory
		}
	}
	return nil
}

// invoke makes the prepared call, and reports whether it did.
func (c *Call) invoke() bool {
	if c.err == nil {
		if status := int32(CallC(shim.call, c.entry[:]...)); status != 0 {
			c.err = fmt.Errorf("select GPU %d: %w", c.scope.Device, cudaError(status))
		}
	}
	clear(c.keep[:])
	return c.err == nil
}

// Func calls a C function of integers and native pointers.
func (c *Call) Func(fn Ptr, args ...uintptr) uintptr {
	c.start(fn, returnWord)
	copy(c.frame.arg[:], args)
	if !c.invoke() {
		return 0
	}
	return c.frame.result
}

// Run makes the steps in one native call. They have failed too if TensorRT reports
// an error and yet returns true, as it does for some failed launches.
func (c *Call) Run(steps []Step) error {
	c.start(shim.steps, returnWord)
	c.pointer(Data(steps))
	c.word(uintptr(len(steps)))
	if c.invoke() && int32(c.frame.result) > 0 {
		c.status(c.frame.result)
	}
	return c.Check(int32(c.frame.result) == 0 && !c.Failed())
}

// deleteFlag tells MSVC's one destructor to free the object too. Other destructors ignore it.
const deleteFlag = 1

// Destroy runs the deleting destructor of a public object that is not a parser.
func (c *Call) Destroy(obj Ptr) { c.Func(Word(Word(obj, 0), destructorSlot), obj, deleteFlag) }
