//go:build !windows

package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// load loads l as the dependency of a stub. Each time that glibc misses one of the library's own
// dependencies, it loads that from the searched folders and tries again.
func (l *Library) load(near []string, o openOptions) error {
	l.rpath = rpathDirs(near)
	for {
		err := stub{needed: append(slices.Clone(o.bind), l.path), rpath: near, dlopen: o.dlopen}.load()
		if err == nil {
			l.handle, err = dlopen(l.path, false)
		}
		if err == nil {
			return nil
		}
		name := missingName(err)
		if name == "" || slices.Contains(o.pending, name) {
			return fmt.Errorf("open %s: %w", l.path, err)
		}
		o.pending = append(slices.Clip(o.pending), name)
		if err := openDependency(name, l.path, near, o.pending); err != nil {
			return err
		}
	}
}

// missingName returns the library that glibc says it could not find, if that is what err says.
func missingName(err error) string {
	before, _, ok := strings.Cut(err.Error(), ": cannot open shared object file")
	name := before[strings.LastIndex(before, " ")+1:]
	if !ok || strings.Contains(name, "/") {
		return ""
	}
	return name
}

// finds reports whether l, opening a library by name, looks in dir.
func (l *Library) finds(dir string) bool {
	dirs := l.rpath
	if len(l.runpath) > 0 {
		dirs = l.runpath
	}
	return slices.ContainsFunc(dirs, func(d string) bool { return realPath(d) == realPath(dir) })
}

// addAlias makes every later dlopen of name return l, unless a loaded library has that name already.
// It has glibc search for the name once and find a link to l, after which glibc remembers the name.
// A stub with that soname would not do, because TensorRT reads the file behind the handle that it gets.
func (l *Library) addAlias(name string) error {
	if name == l.soname {
		return nil
	}
	dir := filepath.Dir(l.path)
	if name != filepath.Base(l.path) || strings.Contains(dir, ":") {
		var err error
		dir, err = os.MkdirTemp("", "puretrt-")
		if err != nil {
			return fmt.Errorf("offer %s as %s: %w", l.path, name, err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if err := os.Symlink(l.path, filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("offer %s as %s: %w", l.path, name, err)
		}
	}
	if err := (stub{needed: []string{name}, rpath: []string{dir}}).load(); err != nil {
		return fmt.Errorf("offer %s as %s: %w", l.path, name, err)
	}
	return nil
}

// bind sets what the companion library at path needs in order to use core, and no other release.
func (f File) bind(core *Library, path string, o *openOptions) error {
	// RTX's parser opens its core library by soname, in the middle of parsing. That yields whichever
	// release was loaded first, and releases are not compatible. For a plugin's layer it asks for the
	// name without a version, which the wheel lacks, and aborts the process if that fails.
	if f.Line == lineRTX && core.soname != "" {
		const unversioned = "libtensorrt_rtx.so"
		if first, err := dlopen(core.soname, false); err != nil || first != core.handle {
			o.dlopen, err = redirectedDlopen(core.path, core.soname, unversioned)
			if err != nil {
				return fmt.Errorf("bind %s to %s while another release is loaded: %w", path, core.path, err)
			}
		} else {
			_ = core.addAlias(unversioned) // Most models do not need it, so a read-only host must not stop them.
		}
	}
	return nil
}
