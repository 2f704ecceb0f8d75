package install

import (
	"path/filepath"
	"unsafe"

	win "golang.org/x/sys/windows"
)

// Python's installer puts only the launcher, py, in PATH unless asked. Where python is the stub that
// offers the Microsoft Store, it fails, and the next command is tried.
var pipCommands = [][]string{{"python", "-m", "pip"}, {"py", "-3", "-m", "pip"}, {"python3", "-m", "pip"}, {"pip"}}

const getPip = "winget install Python.Python.3.13"

// driverMajor returns 580 for NVIDIA's driver 580.97, and 0 without one. The driver's version is the
// last five digits of its files' version, here 32.0.15.8097.
func driverMajor() int {
	system, err := win.GetSystemDirectory()
	if err != nil {
		return 0
	}
	path := filepath.Join(system, "nvcuda.dll")
	size, err := win.GetFileVersionInfoSize(path, nil)
	if err != nil {
		return 0
	}
	block := unsafe.Pointer(&make([]byte, size)[0])
	var info *win.VS_FIXEDFILEINFO
	if win.GetFileVersionInfo(path, 0, size, block) != nil || win.VerQueryValue(block, `\`, unsafe.Pointer(&info), &size) != nil {
		return 0
	}
	return int(info.FileVersionLS>>16%10*100 + info.FileVersionLS&0xffff/100)
}
