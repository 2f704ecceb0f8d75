//go:build !windows

package loader

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
)

// A stub is a shared object with no code, generated in memory. Loading libraries as its dependencies sets their
// search path and symbol order, which dlopen alone cannot. Unlike LD_LIBRARY_PATH, that works after start-up.
type stub struct {
	// needed is loaded in order, and symbols resolve in that order even if another file has taken
	// a soname. A bare name becomes a name of the file that it finds, whatever that file's soname.
	needed []string

	// rpath is inherited by the libraries, for their dependencies and for what they open later by
	// name. One that has a DT_RUNPATH of its own inherits nothing.
	rpath []string

	// dlopen, if set, is the function that the libraries get in place of the system's.
	dlopen uintptr
}

func (s stub) load() error {
	_, err := openImage("puretrt-stub", s.image(), s.dlopen != 0)
	return err
}

// rpathDirs drops the folders with a colon in their name, which an rpath has no way to quote.
func rpathDirs(dirs []string) []string {
	return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return strings.Contains(dir, ":") })
}

// image returns the stub as an ELF file.
func (s stub) image() []byte {
	type layout struct {
		Header elf.Header64
		Progs  [3]elf.Prog64
		Hash   [6]uint32
		Syms   [2]elf.Sym64
	}
	var l layout
	dynAt := uint64(binary.Size(l))
	symAt := dynAt - uint64(binary.Size(l.Syms))
	hashAt := symAt - uint64(binary.Size(l.Hash))

	var dyn []elf.Dyn64
	entry := func(tag elf.DynTag, value uint64) { dyn = append(dyn, elf.Dyn64{Tag: int64(tag), Val: value}) }
	strs := []byte{0}
	text := func(tag elf.DynTag, s string) {
		entry(tag, uint64(len(strs)))
		strs = append(append(strs, s...), 0)
	}
	for _, name := range s.needed {
		text(elf.DT_NEEDED, name)
	}
	if rpath := rpathDirs(s.rpath); len(rpath) > 0 {
		text(elf.DT_RPATH, strings.Join(rpath, ":"))
	}
	l.Hash = [6]uint32{1, uint32(len(l.Syms))} // one bucket, empty so far
	if s.dlopen != 0 {
		l.Hash[2] = 1
		l.Syms[1] = elf.Sym64{
			Name: uint32(len(strs)), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC),
			Shndx: uint16(elf.SHN_ABS), Value: uint64(s.dlopen),
		}
		strs = append(strs, "dlopen\x00"...)
	}
	entry(elf.DT_HASH, hashAt)
	entry(elf.DT_SYMTAB, symAt)
	entry(elf.DT_SYMENT, elf.Sym64Size)
	entry(elf.DT_STRSZ, uint64(len(strs)))
	dynSize := uint64((len(dyn) + 2) * binary.Size(elf.Dyn64{}))
	entry(elf.DT_STRTAB, dynAt+dynSize)
	entry(elf.DT_NULL, 0)

	size := dynAt + dynSize + uint64(len(strs))
	headerSize := uint16(binary.Size(l.Header))
	l.Header = elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_DYN), Machine: uint16(hostMachine()), Version: uint32(elf.EV_CURRENT),
		Ehsize: headerSize, Phoff: uint64(headerSize),
		Phentsize: uint16(binary.Size(l.Progs[0])), Phnum: uint16(len(l.Progs)),
	}
	const rw = uint32(elf.PF_R | elf.PF_W)
	l.Progs = [...]elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Flags: rw, Filesz: size, Memsz: size, Align: 1 << 16},
		{Type: uint32(elf.PT_DYNAMIC), Flags: rw, Off: dynAt, Vaddr: dynAt, Filesz: dynSize, Memsz: dynSize, Align: 8},
		{Type: uint32(elf.PT_GNU_STACK), Flags: rw}, // without it, glibc would make every stack executable
	}

	// Appending values of fixed size cannot fail.
	image, _ := binary.Append(nil, binary.LittleEndian, l)
	image, _ = binary.Append(image, binary.LittleEndian, dyn)
	return append(image, strs...)
}
