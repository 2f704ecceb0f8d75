//go:build !windows

package native

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/abi"
)

// This file has the Itanium C++ ABI, and the calling conventions of Linux. Both amd64 and arm64 put integers and
// pointers in registers and then on the stack. They differ over structs of more than 16 bytes, as all of TensorRT's
// by-value parameters are: amd64 copies one onto the stack, and arm64 passes a pointer to a copy.
const (
	structsOnStack   = runtime.GOARCH == "amd64"
	floatsByPosition = false
	destructorSlot   = 1
)

// SlotOf returns a method's place in its vtable on this system, or -1 if it has none.
func SlotOf(m abi.Method) int { return m.Slot }

// integerRegisters returns how many of a frame's words go in registers. The rest are the stack.
func integerRegisters(returns returnKind) int {
	switch {
	case runtime.GOARCH != "amd64":
		return 8
	case returns == returnInMemory:
		return 5 // The hidden pointer takes the first.
	}
	return 6
}

// receiver adds the arguments that come before a method's own.
func (c *Call) receiver(_ *Method, this Ptr) { c.word(this) }

func (c *Call) float(f float32) {
	c.frame.real[c.floats] = f
	c.floats++
}

// vtablePrefix returns the words before a vtable: the offset to the top, and the type information, without
// which a dynamic_cast on the object would crash. classes are the qualified names of the class and its bases.
func vtablePrefix(l *Library, classes []string) []Ptr {
	var typeInfo Ptr
	typeInfoClass := "_ZTVN10__cxxabiv117__class_type_infoE"
	for _, class := range slices.Backward(classes) {
		mangled := "N"
		for part := range strings.SplitSeq(class, "::") {
			mangled += fmt.Sprint(len(part)) + part
		}
		if vtable, err := l.Symbol(typeInfoClass); err == nil {
			typeInfo = pinForever(&[3]Ptr{vtable + 2*unsafe.Sizeof(vtable), ConstantString(mangled + "E"), typeInfo})
		}
		typeInfoClass = "_ZTVN10__cxxabiv120__si_class_type_infoE" // a class with one base
	}
	return []Ptr{0, typeInfo}
}

// ParserVectorFree returns what frees the storage of a std::vector that the ONNX parser has filled. A parser
// with a C++ library of its own built in does not export its operator delete, which only calls free.
func (l *Library) ParserVectorFree() (func(begin, capacity Ptr), error) {
	parser, err := l.File.OpenParser()
	if err != nil {
		return nil, err
	}
	free, err := parser.Symbol("_ZdlPv")
	if err != nil {
		free, err = parser.Symbol("free")
	}
	return func(begin, _ Ptr) { CallC(free, begin) }, err
}
