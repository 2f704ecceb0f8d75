package loader

import (
	"cmp"
	"fmt"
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
	switch c {
	case TensorRT:
		return "TensorRT"
	case CUDARuntime:
		return "CUDA runtime"
	case ONNXRuntime:
		return "ONNX Runtime"
	case NVJPEG:
		return "nvJPEG"
	}
	return fmt.Sprintf("Component(%d)", int(c))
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
	switch s {
	case SourceLibPath:
		return envLibPath
	case SourceJetPack:
		return "JetPack"
	case SourceBundle:
		return "bundle"
	case SourceInstalled:
		return "puretrt install"
	case SourcePython:
		return "Python environment"
	case SourceSystem:
		return "system"
	}
	return fmt.Sprintf("Source(%d)", int(s))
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
	stem      string
	component Component
	flavor    Flavor
	line      string // empty: the major version in the file name
}

// Within a line, the order here is the order of preference.
var kinds = []kind{
	{"nvinfer", TensorRT, Full, ""},
	{"nvinfer_lean", TensorRT, Lean, ""},
	{"nvinfer_dispatch", TensorRT, Dispatch, ""},
	{"tensorrt_rtx", TensorRT, Full, lineRTX},
	{"cudart", CUDARuntime, Full, ""},
	{"onnxruntime", ONNXRuntime, Full, "1"},
	{"nvjpeg", NVJPEG, Full, ""},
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

type candidate struct {
	File
	target  string // Path with links resolved
	kind    int
	version []int
}

// scan lists the libraries of a component in one folder, best first.
func scan(p searchDir, c Component) []candidate {
	var found []candidate
	for _, name := range names(p.dir) {
		stem, version, ok := sharedlib.ParseName(name)
		k := slices.IndexFunc(kinds, func(k kind) bool { return k.stem == stem && k.component == c })
		if k < 0 {
			continue
		}
		path := filepath.Join(p.dir, name)
		if !ok || !usable(path) {
			continue
		}
		target := realPath(path)
		if v := fileVersion(target); len(v) > len(version) {
			version = v
		}
		line := kinds[k].line
		if len(version) == 0 {
			if line == "" {
				continue
			}
			version = []int{0}
		}
		if line == "" {
			line = strconv.Itoa(version[0])
		}
		found = append(found, candidate{File{path, line, kinds[k].flavor, p.source}, target, k, version})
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

// names lists a folder in no order. One that cannot be read counts as empty.
func names(dir string) []string {
	if !isDir(dir) {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	list, _ := f.Readdirnames(-1)
	return list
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
