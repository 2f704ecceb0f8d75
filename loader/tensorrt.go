package loader

import (
	"path/filepath"
	"strings"
)

// Open loads the library, as [Open] does.
func (f File) Open() (*Library, error) { return Open(f.Path) }

// OpenParser loads the ONNX parser that belongs to f.
func (f File) OpenParser() (*Library, error) {
	if f.Line == lineRTX {
		return f.companion("libtensorrt_onnxparser_rtx")
	}
	return f.companion("libnvonnxparser")
}

// OpenPlugins loads the stock plugins that belong to f.
func (f File) OpenPlugins() (*Library, error) {
	switch {
	case f.Line == lineRTX:
		return f.companion("libtensorrt_plugin_rtx")
	case f.Flavor == Full:
		return f.companion("libnvinfer_plugin")
	}
	return f.companion("libnvinfer_vc_plugin")
}

// PrepareBuilder makes the libraries that a builder opens later findable.
func (f File) PrepareBuilder() error {
	_, err := f.Open()
	return err
}

func (f File) companion(stem string) (*Library, error) {
	mu.Lock()
	defer mu.Unlock()
	core, err := open(f.Path, openOptions{})
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(f.Path)
	for _, name := range names(dir) {
		if strings.HasPrefix(name, stem+".so."+strings.Replace(f.Line, lineRTX, "1", 1)) {
			return open(filepath.Join(dir, name), openOptions{bind: []string{core.path}})
		}
	}
	return nil, &NotFoundError{What: stem, Tried: []string{dir}, Cure: cure(f.Line)}
}
