package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/windows"
)

// byName has the first library loaded under each file name, in lower case. Windows gives that one to whoever asks by name.
var byName = map[string]*Library{}

// restrictSearch takes the working directory and PATH out of the search for the DLLs that NVIDIA's libraries
// open later by name. Windows has this setting only for a whole process.
var restrictSearch = sync.OnceValue(func() error {
	return windows.SetDefaultDllDirectories(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
})

// load loads l's missing dependencies from the searched folders, and then l. The folders in near stay in the
// process's search path, for what l opens later.
func (l *Library) load(near []string, o openOptions) error {
	if err := restrictSearch(); err != nil {
		return fmt.Errorf("open %s: %w", l.path, err)
	}
	if err := l.checkDriver(); err != nil {
		return err
	}
	for _, name := range l.needed {
		if slices.Contains(o.pending, name) || systemFinds(name, near[0]) {
			continue
		}
		if err := openDependency(name, l.path, near, append(slices.Clip(o.pending), name)); err != nil {
			return err
		}
	}
	var err error
	l.handle, err = dlopen(l.path)
	if errors.Is(err, windows.ERROR_PROC_NOT_FOUND) {
		return fmt.Errorf("open %s: one of %s is too old for it: %w", l.path, strings.Join(l.needed, ", "), err)
	} else if err != nil {
		return fmt.Errorf("open %s: %w", l.path, err)
	}
	if byName[l.name()] == nil {
		byName[l.name()] = l
	}
	for _, dir := range slices.Compact(slices.Clone(near)) {
		if wide, err := windows.UTF16PtrFromString(dir); err == nil {
			if _, err := windows.AddDllDirectory(wide); err == nil {
				l.rpath = append(l.rpath, dir)
			}
		}
	}
	return nil
}

func (l *Library) name() string { return strings.ToLower(filepath.Base(l.path)) }

// systemFinds reports whether Windows has a DLL for name, which a library in dir imports. One that lies in dir comes first.
func systemFinds(name, dir string) bool {
	wide, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return false
	}
	var loaded windows.Handle
	if windows.GetModuleHandleEx(0, wide, &loaded) == nil {
		return true
	}
	if usable(filepath.Join(dir, name)) {
		return false
	}
	_, err = windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_APPLICATION_DIR|windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return err == nil
}

// finds reports whether l, opening a library by name, looks in dir.
func (l *Library) finds(dir string) bool { return slices.Contains(l.rpath, dir) }

// addAlias checks that a later search for name gives l. A DLL answers to its file name alone.
func (l *Library) addAlias(name string) error {
	if !strings.EqualFold(name, l.name()) {
		return fmt.Errorf("%s is wanted under the name %s: rename it", l.path, name)
	}
	return nil
}

// bind checks that the companion library at path will get core, which it asks for by name. Another release would crash it.
func (f File) bind(core *Library, path string, _ *openOptions) error {
	if first := byName[core.name()]; first != core {
		return fmt.Errorf("%s would use %s, which was loaded first, in place of %s: a process on Windows can build with only one library of a name",
			path, first.path, core.path)
	}
	return nil
}

// loadImage loads a copy, since Windows loads DLLs only from files. A service or a read-only cache folder may leave only the temporary one.
func loadImage(_, file string, image []byte, _ bool) (*Library, error) {
	path, err := cachedCopy(file+".dll", image)
	if err != nil {
		var tempErr error
		path, tempErr = copyIn(filepath.Join(os.TempDir(), "puretrt"), file+".dll", image)
		if tempErr != nil {
			return nil, fmt.Errorf("%w; %w; set %s to a folder that can be written to", err, tempErr, envCacheDir)
		}
	}
	handle, err := windows.LoadLibraryEx(path, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Library{path: path, handle: uintptr(handle)}, nil
}
