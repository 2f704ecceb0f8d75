package native

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
)

// Args are the arguments of a callback, after the receiver. They are valid until it returns.
type Args struct{ e *event }

// Word returns argument i, not counting a float. The caller narrows it to its C width.
func (a Args) Word(i int) uintptr { return a.e.arg[i] }

// String returns argument i, a C string.
func (a Args) String(i int) string { return GoString(a.e.arg[i]) }

// Float returns the one argument that is a float.
func (a Args) Float() float32 { return a.e.real }

// Dims returns argument i, a reference to a shape of library l.
func (a Args) Dims(l *Library, i int) Dims { return l.readDims(unsafe.Pointer(At[byte](a.e.arg[i]))) }

// Return sets the result of a method that returns Dims, or DimsExprs, whose entries are addresses.
func (a Args) Return(d Dims) { a.e.returned = d }

// SetCause records why the callback refuses, for the error of the operation that
// fails as a result. On TensorRT's own threads that operation is one of scope s.
func (a Args) SetCause(s *Scope, cause error) {
	if c := a.e.call; c != nil {
		c.cause = cause
	} else if s != nil {
		s.addReport(threadReport{cause: cause})
	}
}

// Abort makes the operation in progress fail with err, whatever TensorRT does next. On TensorRT's own threads it logs err.
func (a Args) Abort(err error) {
	if a.e.call == nil {
		slog.Error("puretrt: a callback failed", "error", err)
		return
	}
	a.e.call.Abort(err)
}

// Building reports whether the callback is part of a build by library l.
func (a Args) Building(l *Library) bool {
	if c := a.e.call; c != nil {
		return c.scope.builds.Load() > 0
	}
	return l.foreground.Load() != nil
}

// ForbidCapture tells the operation in progress why the engine that it loads must not be captured into a graph.
func (a Args) ForbidCapture(reason string) {
	if c := a.e.call; c != nil {
		c.uncapturable = reason
	}
}

// RefusalsDeferred reports whether the operation has asked for [Call.DeferRefusals].
func (a Args) RefusalsDeferred() bool { return a.e.call != nil && a.e.call.defersRefusals }

// Methods implements a C++ interface by method name. One of several overloads is named with
// its parameters, as in "enqueue(i32,ptr,ptr,ptr,ptr)". It may name more methods than a release has.
// Destructors and the version queries are supplied.
type Methods map[string]func(Args) uintptr

// Object is a C++ object whose methods are written in Go.
type Object struct {
	native  *object
	class   *class
	methods [thunkFloat + 1]func(Args) uintptr
	handle  uintptr
}

// class is the vtable of one interface in one library.
type class struct {
	vtable Ptr
	kind   Ptr
	// Freed objects are reused and never unpinned, so a library that calls one
	// too late reaches the dispatcher and not freed memory.
	free []*object
}

var (
	objects    sync.Map // handle to *Object
	lastHandle atomic.Uintptr

	foreverMu sync.Mutex
	forever   runtime.Pinner
)

// pinForever returns the address of Go memory that native code may keep for good.
func pinForever[T any](p *T) Ptr {
	foreverMu.Lock()
	defer foreverMu.Unlock()
	forever.Pin(p)
	return Ptr(unsafe.Pointer(p))
}

// ConstantString returns a C string that is never freed.
func ConstantString(s string) Ptr { return pinForever(&append([]byte(s), 0)[0]) }

// thunksFor picks the shim's thunk for each slot of a vtable, or reports that one has none.
func (l *Library) thunksFor(vtable []abi.Method) (thunks []int, ok bool) {
	wide := thunkWide
	for _, m := range vtable {
		thunk := m.Slot
		switch {
		case m.Slot >= thunkWide || !callbackTakes(m.Params):
			return nil, false
		case m.Name == "log":
			thunk = thunkLog
		case floatsByPosition && slices.Contains(m.Params, "f32"):
			if len(m.Params) != 2 || m.Params[1] != "f32" || m.Result != "void" || slices.Contains(thunks, thunkFloat) {
				return nil, false
			}
			thunk = thunkFloat
		case m.Result == "info":
			thunk = thunkInfo
		case m.Result == "dims" && l.dims32 && !slices.Contains(thunks, thunkNarrow):
			thunk = thunkNarrow
		case (m.Result == "dims" && !l.dims32 || m.Result == "struct:DimsExprs") && wide < thunkNarrow:
			thunk = wide
			wide++
		case m.Result != "void" && !isWord(m.Result):
			return nil, false
		}
		thunks = append(thunks, thunk)
	}
	return thunks, len(thunks) > 0
}

// callbackTakes reports whether a thunk passes on all the parameters. No callback of TensorRT's takes a struct by value.
func callbackTakes(params []string) bool {
	others := slices.DeleteFunc(slices.Clone(params), isWord)
	return len(params)-len(others) <= maxCallbackWords && (len(others) == 0 || slices.Equal(others, []string{"f32"}))
}

func isWord(kind string) bool {
	return slices.Contains([]string{"bool", "i8", "i32", "u32", "i64", "u64", "str", "ptr", "&dims"}, kind)
}

// NewObject implements the interface of the given name, such as "IProfiler".
func (l *Library) NewObject(name string, methods Methods) (*Object, error) {
	vtable := l.Table.Vtable(name)
	thunks, ok := l.thunksFor(vtable)
	if !ok {
		return nil, fmt.Errorf("cannot implement %s for %s", name, Describe(l.Version))
	}
	o := &Object{handle: lastHandle.Add(1)}
	for i, m := range vtable {
		fn := methods[m.Name+"("+strings.Join(m.Params, ",")+")"]
		if fn == nil {
			fn = methods[m.Name]
		}
		if fn == nil && !strings.HasPrefix(m.Name, "~") && m.Name != "getAPILanguage" && m.Name != "getInterfaceInfo" {
			return nil, fmt.Errorf("%s::%s of %s is not implemented", name, m.Name, Describe(l.Version))
		}
		o.methods[thunks[i]] = fn
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.classes[name] == nil {
		l.classes[name] = l.newClass(name, thunks)
	}
	o.class = l.classes[name]
	if free := o.class.free; len(free) > 0 {
		o.native, o.class.free = free[0], free[1:]
	} else {
		o.native = &object{vtable: o.class.vtable, dispatcher: shim.dispatcher, info: interfaceInfo{o.class.kind, 1, 0}}
		pinForever(o.native)
	}
	o.native.handle = o.handle
	objects.Store(o.handle, o)
	return o, nil
}

func (l *Library) newClass(name string, thunks []int) *class {
	words := vtablePrefix(l, slices.Concat([]string{"puretrt::" + name}, pluginInterfaces[name].bases))
	before := len(words)
	words = append(words, make([]Ptr, len(thunks))...)
	for i, m := range l.Table.Vtable(name) {
		if slot := SlotOf(m); slot >= 0 {
			words[before+slot] = Word(shim.thunks, thunks[i])
		}
	}
	return &class{vtable: pinForever(&words[before]), kind: ConstantString(cmp.Or(string(pluginInterfaces[name].kind), name))}
}

// Ptr returns the object's address, to give to TensorRT.
func (o *Object) Ptr() Ptr { return Ptr(unsafe.Pointer(o.native)) }

// Free ends an object, which may be nil, that TensorRT no longer uses.
func (l *Library) Free(o *Object) {
	if o == nil {
		return
	}
	if _, live := objects.LoadAndDelete(o.handle); live {
		l.mu.Lock()
		defer l.mu.Unlock()
		o.class.free = append(o.class.free, o.native)
	}
}

// dispatch is the process's only callback. A panic must stop here: it would
// skip C++ frames, or end the process on one of TensorRT's threads.
func dispatch(e *event) {
	defer func() {
		switch r := recover(); {
		case r == nil:
		case e.call != nil:
			e.call.Abort(fmt.Errorf("panic in a callback: %v", r))
		default:
			slog.Error("puretrt: panic in a callback", "panic", r)
		}
	}()
	// A callback, such as a plugin's Enqueue, may use the stream of the run.
	if e.call != nil && e.call.locked != nil {
		e.call.locked.Unlock()
		defer e.call.locked.Lock()
	}
	if o, ok := objects.Load(e.handle); ok {
		if fn := o.(*Object).methods[e.thunk]; fn != nil {
			e.result = fn(Args{e})
		}
	}
}
