package native

import (
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Args are the arguments of a callback, after the receiver. They are valid until it returns.
type Args struct{ e *event }

// Word returns argument i. The caller narrows it to its C width.
func (a Args) Word(i int) uintptr { return a.e.arg[i] }

// String returns argument i, a C string.
func (a Args) String(i int) string { return GoString(a.e.arg[i]) }

// Float returns the time that reportLayerTime is given.
func (a Args) Float(i int) float32 { return math.Float32frombits(uint32(a.e.arg[i])) }

// Dims returns argument i, a reference to a shape of library l.
func (a Args) Dims(l *Library, i int) Dims { return l.readDims(unsafe.Pointer(At[byte](a.e.arg[i]))) }

// Blame records why the callback refuses, for the error of the operation that
// fails as a result. On TensorRT's own threads that operation is one of scope s.
func (a Args) Blame(s *Scope, cause error) {
	if c := a.e.call; c != nil {
		c.cause = cause
	} else if s != nil {
		s.addStray(stray{cause: cause})
	}
}

// RefusalsDeferred reports whether the operation has asked for [Call.DeferRefusals].
func (a Args) RefusalsDeferred() bool { return a.e.call != nil && a.e.call.lenient }

// Methods implements a C++ interface by method name. It may name more methods
// than a release has. Destructors and the version queries are supplied.
type Methods map[string]func(Args) uintptr

// Object is a C++ object whose methods are written in Go.
type Object struct {
	native  *object
	class   *class
	methods [thunkInfo]func(Args) uintptr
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

func constantString(s string) Ptr { return pinForever(&append([]byte(s), 0)[0]) }

func thunkFor(method string, slot int) int {
	switch method {
	case "log":
		return thunkLog
	case "reportLayerTime":
		return thunkLayerTime
	case "getInterfaceInfo":
		return thunkInfo
	}
	return slot
}

// NewObject implements the interface of the given name, such as "IProfiler".
func (l *Library) NewObject(name string, methods Methods) (*Object, error) {
	slots := l.Table.Vtable(name)
	if len(slots) == 0 || len(slots) > numberedThunks {
		return nil, fmt.Errorf("cannot implement %s for %s", name, Describe(l.Version))
	}
	o := &Object{handle: lastHandle.Add(1)}
	for _, m := range slots {
		switch fn := methods[m.Name]; {
		case fn != nil:
			o.methods[thunkFor(m.Name, m.Slot)] = fn
		case !strings.HasPrefix(m.Name, "~") && m.Name != "getAPILanguage" && m.Name != "getInterfaceInfo":
			return nil, fmt.Errorf("%s::%s of %s is not implemented", name, m.Name, Describe(l.Version))
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.classes[name] == nil {
		l.classes[name] = l.newClass(name)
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

func (l *Library) newClass(name string) *class {
	// An Itanium vtable is preceded by the offset to the top and the type
	// information, without which a dynamic_cast on the object would crash.
	const wordSize, before = unsafe.Sizeof(Ptr(0)), 2
	words := make([]Ptr, before)
	if typeInfoVtable, err := l.Symbol("_ZTVN10__cxxabiv117__class_type_infoE"); err == nil {
		mangled := fmt.Sprintf("N7puretrt%d%sE", len(name), name)
		words[1] = pinForever(&[2]Ptr{typeInfoVtable + before*wordSize, constantString(mangled)})
	}
	for _, m := range l.Table.Vtable(name) {
		words = append(words, Word(shim.thunks, thunkFor(m.Name, m.Slot)))
	}
	return &class{vtable: pinForever(&words[0]) + before*wordSize, kind: constantString(name)}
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
	if o, ok := objects.Load(e.handle); ok {
		if fn := o.(*Object).methods[e.method]; fn != nil {
			e.result = fn(Args{e})
		}
	}
}
