package loader

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

// Component is a product that [Find] can look for.
type Component int

// The components.
const (
	TensorRT Component = iota
	CUDARuntime
	ONNXRuntime
	NVJPEG
)

// String returns the product's name.
func (c Component) String() string {
	return nameOf("Component", int(c), "TensorRT", "CUDA runtime", "ONNX Runtime", "nvJPEG")
}

// nameOf returns the name of a constant of a type, given those of all in order.
func nameOf(typ string, value int, names ...string) string {
	if value < 0 || value >= len(names) {
		return fmt.Sprintf("%s(%d)", typ, value)
	}
	return names[value]
}

// Flavor tells TensorRT's three runtimes apart. The other components are always [Full].
type Flavor string

// The flavors.
const (
	Full     Flavor = "full"     // builds and runs plans
	Lean     Flavor = "lean"     // runs version-compatible plans
	Dispatch Flavor = "dispatch" // hands version-compatible plans to a lean runtime
)

// Source is the kind of place where a file was found. A lower one wins.
type Source int

// The sources, in the order searched.
const (
	SourceLibPath   Source = iota // a folder in PURETRT_LIB_PATH
	SourceJetPack                 // the places of SourceSystem on a Jetson, where only JetPack's builds work
	SourceBundle                  // in the [BundleFolder] beside the program
	SourceInstalled               // put in [InstallDir] by `puretrt install`
	SourcePython                  // a Python or conda environment
	SourceSystem                  // LD_LIBRARY_PATH, ld.so.conf, CUDA_PATH or a usual system folder
)

// String describes the source.
func (s Source) String() string {
	return nameOf("Source", int(s), envLibPath, "JetPack", "bundle", "puretrt install", "Python environment", "system")
}

// File is a library on disk.
type File struct {
	Path   string
	Line   string // "rtx", or the major version: "8", "10", "11" for TensorRT, "11", "12", "13" for CUDA
	Flavor Flavor
	Source Source
}

// Search is the result of [Find].
type Search struct {
	Component Component
	Found     []File   // best first
	Tried     []string // every folder searched, in order
}

const lineRTX = "rtx"

// A kind is one library, named without the system's prefix, version and extension.
type kind struct {
	stem   string
	flavor Flavor
	line   string // empty: the major version in the file name
}

// Within a line, the order here is the order of preference.
var kinds = map[Component][]kind{
	TensorRT:    {{"nvinfer", Full, ""}, {leanStem, Lean, ""}, {"nvinfer_dispatch", Dispatch, ""}, {"tensorrt_rtx", Full, lineRTX}},
	CUDARuntime: {{"cudart", Full, ""}},
	ONNXRuntime: {{"onnxruntime", Full, "1"}},
	NVJPEG:      {{"nvjpeg", Full, ""}},
}

func indexOfStem(kinds []kind, stem string) int {
	return slices.IndexFunc(kinds, func(k kind) bool { return k.stem == stem })
}

// Find lists the installed copies of c. It loads nothing and reads the environment on each call.
//
// Files come in the order of their [Source], then of their folder. Within a folder the newest line
// is first, with RTX last, and within a line full comes before lean and dispatch, and newer before
// older. A file reachable by several paths is listed once; one built for another CPU is left out.
func Find(c Component) Search {
	s := Search{Component: c}
	seen := map[string]bool{}
	for _, p := range searchDirs() {
		s.Tried = append(s.Tried, p.dir)
		for _, f := range scan(p, c) {
			if !seen[f.target] {
				seen[f.target] = true
				s.Found = append(s.Found, f.File)
			}
		}
	}
	return s
}

// candidate is a library that has been found in a folder.
type candidate struct {
	File
	target  string // Path with links resolved
	kind    int    // its index among the kinds looked for
	version []int  // from its name or its target's, whichever says more
}

// librariesIn lists the usable libraries of some kinds in dir, by name.
func librariesIn(dir string, kinds ...kind) (found []candidate) {
	for _, name := range matching(dir, "*") {
		stem, version, ok := sharedlib.ParseName(name)
		k := indexOfStem(kinds, stem)
		if !ok || k < 0 || !usable(filepath.Join(dir, name)) {
			continue
		}
		file := File{Path: filepath.Join(dir, name), Line: kinds[k].line, Flavor: kinds[k].flavor}
		target := realPath(file.Path)
		if v := fileVersion(target); len(v) > len(version) {
			version = v
		}
		found = append(found, candidate{file, target, k, version})
	}
	return found
}

// scan lists the libraries of a component in one folder, best first.
func scan(p searchDir, component Component) (found []candidate) {
	for _, c := range librariesIn(p.dir, kinds[component]...) {
		if len(c.version) == 0 {
			if c.Line == "" {
				continue
			}
			c.version = []int{0}
		}
		c.Line, c.Source = cmp.Or(c.Line, strconv.Itoa(c.version[0])), p.source
		found = append(found, c)
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(b.version[0], a.version[0]),
			cmp.Compare(a.kind, b.kind),
			slices.Compare(b.version, a.version),
			cmp.Compare(len(b.Path), len(a.Path)), // of the links to one file, the name with the fullest version
		)
	})
	return found
}

// fileVersion returns the version in the name of the file at path, if it has one.
func fileVersion(path string) []int {
	_, version, _ := sharedlib.ParseName(filepath.Base(path))
	return version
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
	return !forAnotherCPU(f)
}

// matching returns the names in dir that match a pattern, in order. A folder that cannot be read counts as empty.
// Unlike filepath.Glob it takes dir literally, whatever characters it holds.
func matching(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	return names
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
