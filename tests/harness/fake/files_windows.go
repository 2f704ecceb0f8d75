package fake

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/puretrt/puretrt/abi"
)

func cudaFile(stem string) string { return stem + "64_13.dll" }

// offerDriver copies the driver to where each library finds it. All of them get the copy that is loaded first.
func offerDriver(d Dirs) error {
	image, err := os.ReadFile(d.driver)
	for _, dir := range d.All() {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, driverFile), image, 0o644))
	}
	return err
}

// loadedDriver returns the path of the copy in use, since loading another by its path would give a second fake GPU.
func (d Dirs) loadedDriver() string {
	var module windows.Handle
	if windows.GetModuleHandleEx(0, windows.StringToUTF16Ptr(driverFile), &module) != nil {
		return d.driver
	}
	path := make([]uint16, windows.MAX_LONG_PATH)
	_, _ = windows.GetModuleFileName(module, &path[0], uint32(len(path)))
	return windows.UTF16ToString(path)
}

func sonameVersion(v abi.Version) string { return v.String() }
