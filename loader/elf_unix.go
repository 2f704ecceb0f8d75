//go:build !windows

package loader

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

func hostMachine() elf.Machine {
	if runtime.GOARCH == "arm64" {
		return elf.EM_AARCH64
	}
	return elf.EM_X86_64
}

func forAnotherCPU(f *os.File) bool {
	var h elf.Header64
	return binary.Read(f, binary.LittleEndian, &h) == nil && bytes.HasPrefix(h.Ident[:], []byte(elf.ELFMAG)) &&
		elf.Machine(h.Machine) != hostMachine()
}

// linkage is what a library's dynamic section tells the system's loader.
type linkage struct {
	soname  string
	needed  []string
	runpath []string // DT_RUNPATH, with $ORIGIN expanded. Having one turns off inherited DT_RPATHs
}

func parseLinkage(r *os.File, size int64) (linkage, error) {
	f, err := parseELF(r, size)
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
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(r.Name()), "${ORIGIN}", filepath.Dir(r.Name()))
	for _, list := range runpaths {
		for dir := range strings.SplitSeq(list, ":") {
			l.runpath = append(l.runpath, origin.Replace(dir))
		}
	}
	return l, nil
}

func checkImage(r io.ReaderAt, size int64) error {
	_, err := parseELF(r, size)
	return err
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

// release returns the "10.16.1" that a full TensorRT library spells out in the name of a symbol,
// or "" if there is no such symbol.
func (l *Library) release() string {
	f, err := elf.Open(l.path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	symbols, _ := f.DynamicSymbols()
	for _, s := range symbols {
		if rest, ok := strings.CutPrefix(s.Name, "tensorrt_version_"); ok {
			if parts := strings.Split(rest, "_"); len(parts) >= 3 {
				return strings.Join(parts[:3], ".")
			}
		}
	}
	return ""
}
