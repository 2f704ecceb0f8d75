package native

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
)

// Void is the result of a method that has none.
type Void struct{}

// Int is an integer that has 32 bits on line 8 and 64 on later lines.
type Int int64

// InterfaceKind is the result of getInterfaceInfo.
type InterfaceKind string

// Value is a type that methods take or return. Enums are int32. A Ptr is
// native or pinned memory; an unsafe.Pointer is Go memory that TensorRT does
// not keep after the call. A null string comes back as "".
type Value interface {
	Void | bool | int32 | uint32 | int64 | uint64 | Int | float32 | string | Ptr | unsafe.Pointer | Dims | Weights | InterfaceKind
}

func kinds[T Value]() []string { return tableKinds[reflect.TypeFor[T]()] }

// Method is a virtual method with the signature that its caller expects. A
// release has the method only if its table agrees on name and signature, so a
// changed signature is an error and never a crash.
type Method struct {
	class, name string
	result      []string
	params      [][]string
	index       int // in declared, or undeclared
	// last picks the newest of several overloads that the tables cannot tell apart.
	last bool
}

const undeclared = -1

// declared is complete once every package is initialised.
var declared []*Method

func declare(class, name string, result []string, params ...[]string) *Method {
	m := &Method{class: class, name: name, result: result, params: params, index: len(declared)}
	declared = append(declared, m)
	return m
}

// Declared lists every method that the linked packages can call.
func Declared() []*Method { return declared }

func (m *Method) String() string {
	params := make([]string, len(m.params))
	for i, p := range m.params {
		params[i] = p[0]
	}
	return fmt.Sprintf("%s::%s(%s) %s", m.class, m.name, strings.Join(params, ", "), m.result[0])
}

// binding is a method's place in one library.
type binding struct {
	slot    int // -1 when absent
	impl    int // which word of the public object points to the object that has the slot
	returns returnKind
	params  []string
	called  atomic.Bool
}

func (m *Method) bind(t *abi.Table) *binding {
	vtable := t.Vtable(m.class)
	if m.last {
		slices.Reverse(vtable)
	}
	for _, entry := range vtable {
		if entry.Name == m.name && slices.Contains(m.result, entry.Result) && slices.EqualFunc(m.params, entry.Params, slices.Contains) {
			return &binding{slot: SlotOf(entry), impl: implWord(m.class), returns: returnKinds[entry.Result], params: entry.Params}
		}
	}
	return &binding{slot: -1}
}

// boundaryLayers are the layers at the edge of a loop, a conditional or an attention that have methods of their own.
var boundaryLayers = []string{"VIteratorLayer", "VLoopOutputLayer", "VTripLimitLayer"}

// implWord tells the plain virtual classes from those that forward to an
// implementation. A kind of layer has its own after the one that all layers have,
// and a boundary layer after that of its kind of boundary.
func implWord(class string) int {
	switch {
	case !strings.HasPrefix(class, "V"):
		return 0
	case slices.Contains(boundaryLayers, class):
		return 3
	case class != "VLayer" && strings.HasSuffix(class, "Layer"):
		return 2
	}
	return 1
}

// returnKinds has the results that are not a word.
var returnKinds = map[string]returnKind{"f32": returnFloat, "info": returnInfo, "dims": returnInMemory, "weights": returnInMemory}

func (l *Library) binding(m *Method) *binding {
	if m.index == undeclared {
		return m.bind(l.Table)
	}
	b := l.bindings[m.index].Load()
	if b == nil {
		l.bindings[m.index].CompareAndSwap(nil, m.bind(l.Table))
		b = l.bindings[m.index].Load()
	}
	return b
}

// In reports whether the library has the method.
func (m *Method) In(l *Library) bool { return l.binding(m).slot >= 0 }

// InTable reports whether a release has the method.
func (m *Method) InTable(t *abi.Table) bool { return m.bind(t).slot >= 0 }

// Called reports whether this process has called the method in the library.
func (m *Method) Called(l *Library) bool { return l.binding(m).called.Load() }

// Since returns the first release of each line that has the method.
func (m *Method) Since() (first []abi.Version) {
	for _, v := range abi.Releases() {
		if slices.ContainsFunc(first, func(f abi.Version) bool { return f.Line == v.Line }) {
			continue
		}
		if t, err := abi.Resolve(v, false); err == nil && m.InTable(t) {
			first = append(first, v)
		}
	}
	return first
}

// locate finds the method's code and receiver, or fails the operation.
func (m *Method) locate(c *Call, obj Ptr) (fn, this Ptr, b *binding) {
	l := c.scope.Lib
	b = l.binding(m)
	switch {
	case c.err != nil:
	case b.slot < 0:
		c.err = &UnsupportedError{Feature: abi.Feature(m.name), Version: l.Version, Since: m.Since()}
	case !Valid(obj):
		c.err = fmt.Errorf("TensorRT returned no object to call %s on", m.name)
	default:
		if !b.called.Load() {
			b.called.Store(true)
		}
		if b.impl > 0 {
			obj = Word(obj, b.impl)
		}
		return Word(Word(obj, 0), b.slot), obj, b
	}
	return 0, 0, b
}

func (m *Method) start(c *Call, obj Ptr) {
	fn, this, b := m.locate(c, obj)
	c.start(fn, b.returns)
	c.params = b.params
	c.receiver(m, this)
}

// Step returns the call of a method that answers with a bool as a step for [Call.Run].
func (m *Method) Step(c *Call, obj Ptr, arg uintptr) Step {
	fn, this, _ := m.locate(c, obj)
	return Step{fn: fn, returnsBool: 1, arg: [5]uintptr{this, arg}}
}

// finish makes the call and narrows its result, whose upper bits are undefined.
func finish[T Value](c *Call) (result T) {
	if !c.invoke() {
		if d, ok := any(&result).(*Dims); ok {
			d.Rank = -1
		}
		return result
	}
	w, returned := c.frame.result, unsafe.Pointer(&c.frame.returned)
	switch r := any(&result).(type) {
	case *bool:
		*r = uint8(w) != 0
	case *int32:
		*r = int32(w)
	case *uint32:
		*r = uint32(w)
	case *int64:
		*r = int64(w)
	case *uint64:
		*r = uint64(w)
	case *Int:
		*r = Int(w)
		if c.scope.Lib.dims32 {
			*r = Int(int32(w))
		}
	case *float32:
		*r = math.Float32frombits(uint32(w))
	case *string:
		*r = GoString(w)
	case *Ptr:
		*r = w
	case *Dims:
		*r = c.scope.Lib.readDims(returned)
	case *Weights:
		*r = *(*Weights)(returned)
	case *InterfaceKind:
		*r = InterfaceKind(GoString((*interfaceInfo)(returned).kind))
	}
	return result
}

// tableKinds has the table kinds that each [Value] can stand for.
var tableKinds = map[reflect.Type][]string{
	reflect.TypeFor[Void]():           {"void"},
	reflect.TypeFor[bool]():           {"bool"},
	reflect.TypeFor[int32]():          {"i32"},
	reflect.TypeFor[uint32]():         {"u32"},
	reflect.TypeFor[int64]():          {"i64"},
	reflect.TypeFor[uint64]():         {"u64"},
	reflect.TypeFor[Int]():            {"i64", "i32"},
	reflect.TypeFor[float32]():        {"f32"},
	reflect.TypeFor[string]():         {"str"},
	reflect.TypeFor[Ptr]():            {"ptr", "str"},
	reflect.TypeFor[unsafe.Pointer](): {"ptr", "str"},
	reflect.TypeFor[Dims]():           {"dims", "&dims"},
	reflect.TypeFor[Weights]():        {"weights"},
	reflect.TypeFor[InterfaceKind]():  {"info"},
}
