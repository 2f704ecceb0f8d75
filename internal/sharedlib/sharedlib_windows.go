package sharedlib

import (
	"debug/pe"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Prefix is what a library's file name starts with.
const Prefix = ""

// Suffix returns what follows the stem in the name of a TensorRT library of the given version, such as "10" or "10.3.0".
// Line 8 has no version in its names, RTX has two numbers, and the other lines have one.
func Suffix(version string) string {
	parts := strings.Split(version, ".")
	switch parts[0] {
	case "8":
		return ".dll"
	case "1":
		return "_" + strings.Join(parts[:min(len(parts), 2)], "_") + ".dll"
	}
	return "_" + parts[0] + ".dll"
}

var dllName = regexp.MustCompile(`^(.+?)(?:(?:64)?_([0-9_]+))?\.dll$`)

// ParseName returns "tensorrt_rtx" and 1, 7 for "tensorrt_rtx_1_7.dll", and "cudart" and 12 for "cudart64_12.dll".
// What is no DLL is not ok.
func ParseName(name string) (stem string, version []int, ok bool) {
	m := dllName.FindStringSubmatch(strings.ToLower(name))
	switch {
	case m == nil:
		return "", nil, false
	case m[2] == "" && (strings.HasPrefix(m[1], "nvinfer") || m[1] == "nvonnxparser"):
		return m[1], []int{8}, true
	case m[2] == "":
		return m[1], nil, true
	case m[1] == "cudart" && len(m[2]) == 3: // Up to CUDA 11, the last digit is the minor version.
		m[2] = m[2][:2] + "_" + m[2][2:]
	}
	version, ok = numbers(strings.Split(m[2], "_"))
	return m[1], version, ok
}

// Imports returns the names of the libraries that the one at path is linked with.
func Imports(path string) ([]string, error) {
	f, err := pe.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	symbols, err := f.ImportedSymbols()
	for i, symbol := range symbols {
		symbols[i] = strings.ToLower(symbol[strings.LastIndex(symbol, ":")+1:])
	}
	return slices.Compact(symbols), err
}

var wideCharToMultiByte = windows.NewLazySystemDLL("kernel32.dll").NewProc("WideCharToMultiByte")

// CPath returns path in the form in which a C library takes it as a char*: in the ANSI code page, and shorter than
// MAX_PATH. For other than plain ASCII it uses the short names that Windows keeps for the files and folders that exist.
func CPath(path string) (string, error) {
	if len(path) < windows.MAX_PATH && !strings.ContainsFunc(path, func(r rune) bool { return r > unicode.MaxASCII }) {
		return path, nil
	}
	wide := utf16.Encode([]rune(shortPath(path) + "\x00"))
	const ansiCodePage = 0
	narrow := make([]byte, windows.MAX_PATH)
	n, _, _ := wideCharToMultiByte.Call(ansiCodePage, 0, uintptr(unsafe.Pointer(&wide[0])), uintptr(len(wide)),
		uintptr(unsafe.Pointer(&narrow[0])), uintptr(len(narrow)), 0, 0)
	// A character that the code page lacks becomes another, which would name another file.
	back := make([]uint16, len(wide))
	_, err := windows.MultiByteToWideChar(ansiCodePage, 0, &narrow[0], int32(n), &back[0], int32(len(back)))
	if err != nil || !slices.Equal(wide, back) {
		return "", fmt.Errorf("%s cannot be given to a C library, since it is too long or outside code page %d and its drive keeps no short names: "+
			"use a path of fewer than %d ASCII characters", path, windows.GetACP(), windows.MAX_PATH)
	}
	return string(narrow[:n-1]), nil
}

// shortPath puts 8.3 names in the part of path that exists.
func shortPath(path string) string {
	long, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return path
	}
	short := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetShortPathName(long, &short[0], uint32(len(short))); err == nil {
		return windows.UTF16ToString(short)
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(shortPath(dir), filepath.Base(path))
	}
	return path
}
