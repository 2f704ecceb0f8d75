//go:build !windows

package sharedlib

import (
	"debug/elf"
	"strings"
)

// Prefix is what a library's file name starts with.
const Prefix = "lib"

// Suffix returns what follows the stem in the name of a library of the given version, such as "10" or "10.3.0".
func Suffix(version string) string { return ".so." + version }

// ParseName returns "x" and 10, 3 for "libx.so.10.3", and no version for "libx.so". Other forms are not ok.
func ParseName(name string) (stem string, version []int, ok bool) {
	name, ok = strings.CutPrefix(name, Prefix)
	parts := strings.Split(name, ".")
	if !ok || len(parts) < 2 || parts[1] != "so" {
		return "", nil, false
	}
	version, ok = numbers(parts[2:])
	return parts[0], version, ok
}

// Imports returns the names of the libraries that the one at path is linked with.
func Imports(path string) ([]string, error) {
	f, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return f.ImportedLibraries()
}

// CPath returns path in the form in which a C library takes it as a char*.
func CPath(path string) (string, error) { return path, nil }
