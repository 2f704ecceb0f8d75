package abi

import (
	"cmp"
	"slices"
)

// Table is the binary interface of one release. Get one from [Resolve].
type Table struct {
	version Version // of the library
	base    Version // the known release that stands for it
	family  *family
	note    string
}

// Version returns the version that was given to [Resolve].
func (t *Table) Version() Version { return t.version }

// Note is empty unless the library runs on the table of another minor
// release, in which case it says which.
func (t *Table) Note() string { return t.note }

// DimsBits returns the width of an entry of Dims: 32 or 64.
func (t *Table) DimsBits() int { return t.family.dimsBits }

// Method is one slot of a vtable.
//
// Result and Params say how values are passed; Params leaves out the receiver.
//
//	void bool i8 i32 u32 i64 u64 f32 f64   scalars; an enum is its underlying integer
//	str                                    char const*
//	ptr                                    any other pointer, reference or CUDA handle
//	dims, &dims                            Dims by value and by reference
//	weights, info                          Weights and InterfaceInfo by value
//	struct:Name                            any other struct by value
type Method struct {
	// Name is the C++ name, which overloads share. The two slots of a
	// destructor are "~complete" and "~delete".
	Name string
	// Slot is its place in the Itanium C++ ABI, which Linux uses.
	Slot int
	// MSVCSlot is its place on Windows. It is -1 for "~complete", since a destructor has one slot there.
	MSVCSlot int
	Result   string
	Params   []string
}

// ClassNames lists the classes that this release has, sorted.
func (t *Table) ClassNames() []string {
	var names []string
	for key := range t.family.body().classes {
		if len(t.slots(key.name)) > 0 {
			names = append(names, key.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Vtable returns the methods that this release has in a class, inherited ones
// included, indexed by Slot. The class is named as in C++ without its
// namespace: "VCudaEngine", "IParser", "ILogger". The result is the caller's to
// keep, and is nil if the release has no such class.
func (t *Table) Vtable(class string) []Method {
	var methods []Method
	for _, s := range t.slots(class) {
		m := s.Method
		m.Params = slices.Clone(m.Params)
		for _, move := range s.msvcMoves {
			if t.reaches(move.since) {
				m.MSVCSlot = move.slot
			}
		}
		methods = append(methods, m)
	}
	return methods
}

func (t *Table) slots(class string) []slot {
	classes := t.family.body().classes
	if variant, ok := classes[classKey{class, t.base}]; ok {
		return variant
	}
	all := classes[classKey{name: class}]
	if i := slices.IndexFunc(all, func(s slot) bool { return !t.reaches(s.since) }); i >= 0 {
		return all[:i]
	}
	return all
}

func (t *Table) reaches(since Version) bool { return t.base.compare(since) >= 0 }

// Enum returns the value of an enumerator, as in Enum("BuilderFlag", "kTF32"),
// and whether this release has it. Enums are named without their scope, and
// the ONNX parser's ErrorCode is "ParserErrorCode".
func (t *Table) Enum(enum, name string) (int, bool) {
	for _, e := range t.family.body().enums[enum] {
		if e.name == name && t.reaches(e.since) {
			return e.value, true
		}
	}
	return 0, false
}

// EnumName is the inverse of [Table.Enum]. Of several names for one value it
// prefers one that is not deprecated.
func (t *Table) EnumName(enum string, value int) (string, bool) {
	name := ""
	for _, e := range t.family.body().enums[enum] {
		if e.value != value || !t.reaches(e.since) {
			continue
		}
		if !e.deprecated {
			return e.name, true
		}
		name = cmp.Or(name, e.name)
	}
	return name, name != ""
}
