// Package sharedlib knows how this system names shared libraries, what one imports, and how it takes a path.
package sharedlib

import "strconv"

// Name returns the file name of one of NVIDIA's libraries: for "nvinfer" and "10", libnvinfer.so.10 or nvinfer_10.dll.
func Name(stem, version string) string { return Prefix + stem + Suffix(version) }

// numbers parses the parts of a version.
func numbers(parts []string) (version []int, ok bool) {
	for _, part := range parts {
		n, err := strconv.Atoi(part)
		if err != nil {
			return nil, false
		}
		version = append(version, n)
	}
	return version, true
}
