package files

import (
	"errors"
	"fmt"
	"io/fs"
)

// ReadFS reads a regular file of fsys. Its errors name the file.
func ReadFS(fsys fs.FS, name string) ([]byte, error) {
	if fsys == nil {
		return nil, fmt.Errorf("%s: the file system is nil", name)
	}
	if !fs.ValidPath(name) {
		return nil, fmt.Errorf("%q is no name in an fs.FS (%w): write it as models/net.onnx, with no leading / or ./", name, fs.ErrInvalid)
	}
	info, err := fs.Stat(fsys, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is not in the fs.FS (%w): with go:embed, the pattern must cover it, and its name includes its folders", name, fs.ErrNotExist)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a folder, a pipe or a device: name a file", name)
	}
	return fs.ReadFile(fsys, name)
}
