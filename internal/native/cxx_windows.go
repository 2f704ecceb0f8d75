package native

import (
	"math"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/abi"
)

// This file has MSVC's C++ ABI on amd64. Every argument takes one word, a float too, and a struct goes as a pointer to a copy.
const (
	structsOnStack   = false
	floatsByPosition = true
	destructorSlot   = 0
)

// SlotOf returns a method's place in its vtable on this system, or -1 if it has none.
func SlotOf(m abi.Method) int { return m.MSVCSlot }

// integerRegisters covers the whole frame, since arguments stay in their order.
func integerRegisters(returnKind) int { return maxWords }

// receiver adds the arguments that come before a method's own.
func (c *Call) receiver(m *Method, this Ptr) {
	c.word(this)
	switch {
	case c.frame.returns == returnInfo, c.frame.returns == returnInMemory:
		c.word(uintptr(unsafe.Pointer(&c.frame.returned)))
	case m.name == "~delete":
		c.word(deleteFlag)
	}
}

func (c *Call) float(f float32) { c.word(uintptr(math.Float32bits(f))) }

// typeInfo is MSVC's run-time type information for a class with a single chain of bases. Its parts
// refer to each other by offsets from the start of their module, which here is the start of the struct.
type typeInfo struct {
	_         uint32 // An offset of 0 means null.
	locator   struct{ signature, offset, constructorOffset, descriptor, hierarchy, self uint32 }
	hierarchy struct{ signature, attributes, count, array uint32 }
	array     [maxBases]uint32
	bases     [maxBases]baseClass
	types     [maxBases]typeDescriptor
}

const maxBases = 8

type baseClass struct {
	descriptor, contained               uint32
	member, virtualTable, virtualOffset int32
	attributes                          uint32
}

type typeDescriptor struct {
	_, _ Ptr // type_info's vtable and a cache, which dynamic_cast does not read
	name [96]byte
}

// vtablePrefix returns the word before a vtable: the type information, without which a dynamic_cast
// on the object would crash. classes are the qualified names of the class and its bases.
func vtablePrefix(_ *Library, classes []string) []Ptr {
	t := new(typeInfo)
	start := pinForever(t)
	offset := func(p unsafe.Pointer) uint32 { return uint32(uintptr(p) - start) }
	for i, class := range classes {
		parts := strings.Split(class, "::")
		slices.Reverse(parts)
		copy(t.types[i].name[:], ".?AV"+strings.Join(parts, "@")+"@@")
		t.bases[i] = baseClass{descriptor: offset(unsafe.Pointer(&t.types[i])), contained: uint32(len(classes) - 1 - i), virtualTable: -1}
		t.array[i] = offset(unsafe.Pointer(&t.bases[i]))
	}
	t.hierarchy.count, t.hierarchy.array = uint32(len(classes)), offset(unsafe.Pointer(&t.array))
	t.locator.signature = 1 // The module's start is found through self.
	t.locator.descriptor, t.locator.hierarchy = t.bases[0].descriptor, offset(unsafe.Pointer(&t.hierarchy))
	t.locator.self = offset(unsafe.Pointer(&t.locator))
	return []Ptr{Ptr(unsafe.Pointer(&t.locator))}
}

// free serves every C runtime since Visual C++ 2012, as they all allocate from the process's heap.
var free = windows.NewLazySystemDLL("ucrtbase.dll").NewProc("free")

// ParserVectorFree returns what frees the storage of a std::vector that the ONNX parser has filled.
func (l *Library) ParserVectorFree() (func(begin, capacity Ptr), error) {
	return func(begin, capacity Ptr) {
		// MSVC aligns a large block itself, and keeps the address that it got in the word before.
		if capacity-begin >= 4096 {
			begin = Word(begin-unsafe.Sizeof(begin), 0)
		}
		CallC(free.Addr(), begin)
	}, free.Find()
}
