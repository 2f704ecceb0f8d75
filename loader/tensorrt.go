package loader

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/sharedlib"
)

const (
	leanStem     = "nvinfer_lean"
	pluginStem   = "nvinfer_plugin"
	resourceStem = "nvinfer_builder_resource"
)

// Open loads the library, as [Open] does. A dispatch runtime can then open the lean runtime of its
// line by name, if one is installed.
func (f File) Open() (*Library, error) {
	mu.Lock()
	defer mu.Unlock()
	return f.open()
}

func (f File) open() (*Library, error) {
	o := openOptions{rpath: f.packageDirs()}
	var leans []File
	if f.Flavor == Dispatch && opened[realPath(f.Path)] == nil {
		leans = f.leans()
	}
	if len(leans) == 0 {
		return open(f.Path, o)
	}
	o.rpath = append(o.rpath, filepath.Dir(leans[0].Path))
	l, err := open(f.Path, o)
	if err == nil {
		// Most plans carry their own lean runtime, so a broken one on disk must not stop them.
		_ = l.provide(sharedlib.Name(leanStem, f.Line), leans[0].Path)
	}
	return l, err
}

// OpenParser loads f and the ONNX parser that belongs to it. The parser uses f even if another
// release with the same soname was loaded first. The error matches [ErrNotFound] if there is none.
func (f File) OpenParser() (*Library, error) {
	switch {
	case f.Flavor != Full:
		return nil, f.lacks("ONNX parser", "it only runs plans; "+cure(f.Line))
	case f.Line == lineRTX:
		return f.openCompanion("tensorrt_onnxparser_rtx")
	}
	return f.openCompanion("nvonnxparser")
}

// OpenPlugins loads f and the stock plugins that belong to it: the version-compatible ones for a lean
// or dispatch runtime. The error matches [ErrNotFound] if there are none, as always with RTX.
func (f File) OpenPlugins() (*Library, error) {
	switch {
	case f.Line == lineRTX:
		return nil, f.lacks("plugin library", "TensorRT for RTX has none")
	case f.Flavor == Full:
		return f.openCompanion(pluginStem)
	}
	return f.openCompanion("nvinfer_vc_plugin")
}

// lacks returns the error for a part that f's flavor or line does not have.
func (f File) lacks(what, advice string) error {
	if err := available(); err != nil {
		return fmt.Errorf("open %s: %w", f.Path, err)
	}
	return &NotFoundError{What: what + " for " + f.Path, Cure: advice}
}

func (f File) openCompanion(stem string) (*Library, error) {
	mu.Lock()
	defer mu.Unlock()
	core, err := f.open()
	if err != nil {
		return nil, err
	}
	return f.companion(core, stem)
}

// companion loads a library that belongs to a release, such as its parser or plugins, bound to its core library.
func (f File) companion(core *Library, stem string) (*Library, error) {
	path, err := f.findCompanion(stem)
	if err != nil {
		return nil, err
	}
	if l := opened[realPath(path)]; l != nil {
		return l, nil
	}
	o := openOptions{bind: []string{core.path}}

	// Line 8's parser links the plugins, which have to be this release's too. If that fails,
	// opening the parser says why.
	link, _ := readLinkage(path)
	if stem != pluginStem && slices.Contains(link.needed, sharedlib.Name(pluginStem, f.Line)) {
		if plugins, err := f.companion(core, pluginStem); err == nil {
			o.bind = append(o.bind, plugins.path)
		}
	}

	if err := f.bind(core, path, &o); err != nil {
		return nil, err
	}
	return open(path, o)
}

// findCompanion returns the path of the companion library whose version matches f's.
func (f File) findCompanion(stem string) (string, error) {
	version := fileVersion(realPath(f.Path))
	if len(version) == 0 {
		version = fileVersion(f.Path)
	}
	name := f.Line
	if f.Flavor != Full && f.Line != "8" {
		name += "-lean"
	}
	e := &NotFoundError{What: sharedlib.Prefix + stem + " for " + f.Path, Cure: cure(name)}
	near := f.packageDirs()
	for dir := range searchDirsAfter(near) {
		e.Tried = append(e.Tried, dir)
		path := bestMatch(dir, stem, version)
		if path == "" {
			continue
		}
		// A companion that lies beside another copy of TensorRT belongs to that copy.
		if slices.Contains(near, dir) || !slices.ContainsFunc(scan(searchDir{dir: dir}, TensorRT), func(c candidate) bool {
			return c.Line == f.Line && c.Flavor == f.Flavor
		}) {
			return path, nil
		}
		e.Causes = append(e.Causes, fmt.Errorf("%s belongs to another copy of TensorRT", path))
	}
	return "", e
}

// bestMatch returns the library in dir whose name agrees with the most of version and contradicts none.
func bestMatch(dir, stem string, version []int) string {
	best, most := "", -1
	for _, c := range librariesIn(dir, kind{stem: stem}) {
		if n := min(len(c.version), len(version)); n > most && slices.Equal(c.version[:n], version[:n]) {
			best, most = c.Path, n
		}
	}
	return best
}

// PrepareBuilder loads f and lets it find what a builder opens later by name: the builder resources
// and, for version-compatible plans, the lean runtime of the same release if that is installed.
// Call it before creating a builder; running plans does not need it. The error matches [ErrNotFound]
// if the resources are missing.
func (f File) PrepareBuilder() error {
	if f.Flavor != Full {
		return f.lacks("builder", "it only runs plans; "+cure(f.Line))
	}
	mu.Lock()
	defer mu.Unlock()
	core, err := f.open()
	if err != nil || f.Line == lineRTX { // RTX is one file
		return err
	}
	version := core.release()
	if version == "" {
		return nil // the files' names are unknown; those beside the library are found anyway
	}
	if err := f.provideResources(core, version); err != nil {
		return err
	}
	f.provideLean(core, version)
	return nil
}

// provideResources lets core find its builder resources: one for all GPUs or, in later releases, one for each architecture.
func (f File) provideResources(core *Library, version string) error {
	prefix, suffix := sharedlib.Prefix+resourceStem, sharedlib.Suffix(version)
	e := &NotFoundError{
		What: fmt.Sprintf("%s*%s, which %s needs to build plans,", prefix, suffix, f.Path),
		Cure: cure(f.Line),
	}
	for dir := range searchDirsAfter(f.packageDirs()) {
		e.Tried = append(e.Tried, dir)
		var errs []error
		found := false
		for _, name := range matching(dir, prefix+"*"+suffix) {
			if path := filepath.Join(dir, name); usable(path) {
				found = found || !strings.HasPrefix(name, prefix+"_win") // those build for Windows
				errs = append(errs, core.provide(name, path))
			}
		}
		if found {
			return errors.Join(errs...)
		}
	}
	return e
}

// provideLean lets core find the lean runtime of its release. Having none is no error: only a version-compatible
// build needs it, and TensorRT then names the file. Line 8 asks for it by full version, a name that its wheel lacks.
func (f File) provideLean(core *Library, version string) {
	name := sharedlib.Name(leanStem, f.Line)
	if f.Line == "8" {
		name = sharedlib.Name(leanStem, version)
	}
	near := f.packageDirs()
	if slices.ContainsFunc(near, func(dir string) bool { return core.finds(dir) && usable(filepath.Join(dir, name)) }) {
		return
	}
	for _, lean := range f.leans() {
		// Only loading a lean runtime tells its version, and the first one loaded keeps the soname. So try only
		// those that came with this library, whose path has the version, or that are in PURETRT_LIB_PATH.
		if !slices.Contains(near, filepath.Dir(lean.Path)) && lean.Source != SourceLibPath &&
			!strings.Contains(realPath(lean.Path), version) {
			continue
		}
		if l, err := open(lean.Path, openOptions{}); err == nil && l.libVersion() == core.libVersion() {
			_ = l.addAlias(name)
			_ = l.addAlias(sharedlib.Name(leanStem, version))
			return
		}
	}
}

func (l *Library) libVersion() int32 {
	fn, err := l.Symbol("getInferLibVersion")
	if err != nil {
		return 0
	}
	return callInt32(fn)
}

// leans returns the lean runtimes of f's line, those that came with it first.
func (f File) leans() []File {
	var all []File
	for _, dir := range f.packageDirs() {
		for _, c := range scan(searchDir{dir, f.Source}, TensorRT) {
			all = append(all, c.File)
		}
	}
	all = append(all, Find(TensorRT).Found...)
	return slices.DeleteFunc(all, func(c File) bool { return c.Line != f.Line || c.Flavor != Lean })
}

// packageDirs returns the folders of the package that f came in. NVIDIA's wheels put the lean runtime next door.
func (f File) packageDirs() []string {
	path, err := filepath.Abs(f.Path)
	if err != nil {
		path = f.Path
	}
	dir := filepath.Dir(path)
	dirs := slices.Compact([]string{dir, filepath.Dir(realPath(path))})
	if strings.HasPrefix(filepath.Base(dir), "tensorrt") && f.Flavor != Lean {
		dirs = append(dirs, expand(filepath.Dir(dir), "tensorrt_lean_libs", "tensorrt_lean")...)
	}
	return dirs
}
