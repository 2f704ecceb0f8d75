package loader

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

func hostMachine() elf.Machine {
	if runtime.GOARCH == "arm64" {
		return elf.EM_AARCH64
	}
	return elf.EM_X86_64
}

// usable reports whether path is a file and not one for another CPU. A damaged file counts,
// so that opening it tells the user what is wrong with it.
func usable(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return true
	}
	defer func() { _ = f.Close() }()
	var h elf.Header64
	if binary.Read(f, binary.LittleEndian, &h) != nil || !bytes.HasPrefix(h.Ident[:], []byte(elf.ELFMAG)) {
		return true
	}
	return elf.Machine(h.Machine) == hostMachine()
}

// linkage is what a library's dynamic section tells the system's loader.
type linkage struct {
	soname  string
	needed  []string
	runpath []string // DT_RUNPATH, with $ORIGIN expanded. Having one turns off inherited DT_RPATHs
}

// readLinkage also rejects a truncated file, on which dlopen would die of SIGBUS.
func readLinkage(path string) (linkage, error) {
	info, err := os.Stat(path)
	if err != nil {
		return linkage{}, err
	}
	if !info.Mode().IsRegular() {
		return linkage{}, errors.New("not a file")
	}
	r, err := os.Open(path)
	if err != nil {
		return linkage{}, err
	}
	defer func() { _ = r.Close() }()
	f, err := parseELF(r, info.Size())
	if err != nil {
		return linkage{}, err
	}
	// A file without section headers yields no strings, and still loads.
	var l linkage
	l.needed, _ = f.DynString(elf.DT_NEEDED)
	if soname, _ := f.DynString(elf.DT_SONAME); len(soname) > 0 {
		l.soname = soname[0]
	}
	runpaths, _ := f.DynString(elf.DT_RUNPATH)
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
	for _, list := range runpaths {
		for dir := range strings.SplitSeq(list, ":") {
			l.runpath = append(l.runpath, origin.Replace(dir))
		}
	}
	return l, nil
}

func parseELF(r io.ReaderAt, size int64) (*elf.File, error) {
	f, err := elf.NewFile(r)
	if err != nil {
		return nil, fmt.Errorf("truncated or not a shared library (%d bytes: %w); install it again", size, err)
	}
	if f.Machine != hostMachine() {
		return nil, fmt.Errorf("built for %v, but this program runs on %v", f.Machine, hostMachine())
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Off+p.Filesz > uint64(size) {
			return nil, fmt.Errorf("truncated at %d bytes; install it again", size)
		}
	}
	return f, nil
}

// stubImage returns a shared object without code that needs the given libraries and has rpath as
// its DT_RPATH. Loading libraries through one steers glibc in three ways that dlopen alone cannot:
//
//   - They inherit rpath, for their dependencies and for what they open later by name.
//   - Their symbols resolve in the order of needed, even if another file has taken a soname.
//   - A bare name in needed becomes a name of the file that it finds, whatever that file's soname.
func stubImage(rpath, needed []string) []byte {
	type layout struct {
		Header elf.Header64
		Progs  [3]elf.Prog64
		Hash   [4]uint32
		Null   elf.Sym64
	}
	var l layout
	dynAt := uint64(binary.Size(l))
	symAt := dynAt - elf.Sym64Size
	hashAt := symAt - uint64(binary.Size(l.Hash))

	var dyn []elf.Dyn64
	entry := func(tag elf.DynTag, value uint64) { dyn = append(dyn, elf.Dyn64{Tag: int64(tag), Val: value}) }
	strs := []byte{0}
	text := func(tag elf.DynTag, s string) {
		entry(tag, uint64(len(strs)))
		strs = append(append(strs, s...), 0)
	}
	for _, name := range needed {
		text(elf.DT_NEEDED, name)
	}
	// The list has no way to quote a colon.
	rpath = slices.DeleteFunc(slices.Clone(rpath), func(dir string) bool { return strings.Contains(dir, ":") })
	if len(rpath) > 0 {
		text(elf.DT_RPATH, strings.Join(rpath, ":"))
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
	l.Hash = [...]uint32{1, 1, 0, 0} // one empty bucket

	// Appending values of fixed size cannot fail.
	image, _ := binary.Append(nil, binary.LittleEndian, l)
	image, _ = binary.Append(image, binary.LittleEndian, dyn)
	return append(image, strs...)
}
