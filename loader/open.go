package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

var (
	mu     sync.Mutex              // held for every load; guards the package's maps
	opened = map[string]*Library{} // by real path
)

// Library is a loaded shared library. It stays loaded until the process ends.
type Library struct {
	path   string
	handle uintptr
	rpath  []string // the folders where it finds others by name
	linkage
}

// Path returns the file that the library was loaded from.
func (l *Library) Path() string { return l.path }

// Symbol returns the address of a function or variable of the library or of its dependencies.
func (l *Library) Symbol(name string) (uintptr, error) {
	addr, err := dlsym(l.handle, name)
	if err != nil {
		return 0, fmt.Errorf("%s has no symbol %s: %w", l.path, name, err)
	}
	return addr, nil
}

// Open loads the shared library at path, once for each real path. A dependency that the system's
// loader cannot find is looked for in the folders of [Find], and else named in a [*NotFoundError].
func Open(path string) (*Library, error) {
	mu.Lock()
	defer mu.Unlock()
	return open(path, openOptions{})
}

type openOptions struct {
	bind    []string // loaded libraries whose symbols take precedence over those of another file with their soname
	rpath   []string // folders, besides its own, where the library finds others by name
	dlopen  uintptr  // on Linux, the function that it gets in place of the system's
	pending []string // dependencies already being looked for
}

// open loads a library and its dependencies. The caller holds mu.
func open(path string, o openOptions) (*Library, error) {
	if err := available(); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	target := realPath(path)
	if l := opened[target]; l != nil {
		return l, nil
	}
	l := &Library{path: path}
	l.linkage, err = readLinkage(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &NotFoundError{What: path, Causes: []error{err}}
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	near := append([]string{filepath.Dir(path), filepath.Dir(target)}, o.rpath...)
	if err := l.load(near, o); err != nil {
		return nil, err
	}
	opened[target] = l
	return l, nil
}

// readLinkage also rejects a truncated file, on which dlopen would die of SIGBUS, and a pipe, whose opening could block.
func readLinkage(path string) (linkage, error) {
	info, err := os.Stat(path)
	if err != nil {
		return linkage{}, err
	}
	if !info.Mode().IsRegular() {
		return linkage{}, errors.New("not a file")
	}
	f, err := os.Open(path)
	if err != nil {
		return linkage{}, err
	}
	defer func() { _ = f.Close() }()
	return parseLinkage(f, info.Size())
}

// openDependency finds and loads the library name, which the library at the path user needs.
func openDependency(name, user string, near, pending []string) error {
	e := &NotFoundError{What: fmt.Sprintf("%s, which %s needs,", name, user), Cure: dependencyCure(name)}
	for dir := range searchDirsAfter(near) {
		e.Tried = append(e.Tried, dir)
		if path := filepath.Join(dir, name); usable(path) {
			l, err := open(path, openOptions{pending: pending})
			if err == nil {
				return l.addAlias(name)
			}
			e.Causes = append(e.Causes, err)
		}
	}
	return e
}

func dependencyCure(name string) string {
	stem, version, _ := sharedlib.ParseName(name)
	major := fmt.Sprint(append(version, 0)[0])
	switch {
	case strings.EqualFold(stem, "cublas") && major == "12", strings.EqualFold(stem, "cublasLt") && major == "12", stem == "cudnn" && major == "8":
		return cure("8")
	case stem == "cudart" && version != nil:
		return cure("cuda==" + major)
	case stem == "cudart":
		return cure("cuda")
	case stem == "cuda", stem == "nvcuda":
		return "install NVIDIA's driver"
	case strings.HasPrefix(stem, "msvcp"), strings.HasPrefix(stem, "vcruntime"):
		return "install Microsoft's Visual C++ Redistributable for x64, or put its DLLs beside the program"
	}
	return "install the package that has it, or add its folder to " + envLibPath
}

// provide makes l get the file at path when it opens name. That file is loaded now only if l would not find it.
func (l *Library) provide(name, path string) error {
	if dir := filepath.Dir(path); l.finds(dir) && realPath(filepath.Join(dir, name)) == realPath(path) {
		return nil
	}
	other, err := open(path, openOptions{})
	if err != nil {
		return err
	}
	return other.addAlias(name)
}
