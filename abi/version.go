// Package abi describes the binary interface of each TensorRT release: the
// slot and signature of every virtual method that puretrt uses, the values of
// enums, and the features on offer. It is the only package that compares
// versions, and it calls no native code.
//
// The tables under tables/ are written by tools/abigen and parsed on first
// use. Everything here is safe for concurrent use.
package abi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Line is a TensorRT product line. Each has its own library names.
type Line string

// The lines that puretrt supports.
const (
	Line8   Line = "8"
	Line10  Line = "10"
	Line11  Line = "11"
	LineRTX Line = "rtx"
)

var lines = []Line{Line8, Line10, Line11, LineRTX}

// ParseLine returns the line that s names, ignoring case and surrounding space.
func ParseLine(s string) (Line, error) {
	if l := Line(strings.ToLower(strings.TrimSpace(s))); slices.Contains(lines, l) {
		return l, nil
	}
	return "", fmt.Errorf("unknown TensorRT line %q: use 8, 10, 11 or rtx", s)
}

// Version is a release of TensorRT or of TensorRT for RTX.
type Version struct {
	Line                Line
	Major, Minor, Patch int
}

// String returns the numbers alone, such as "10.16.1".
func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// DecodeVersion unpacks the result of a library's getInferLibVersion. rtx says
// whether the library is TensorRT for RTX, which the number does not tell. A
// major version that this package does not know is given a Line of its own,
// such as "12", which [Resolve] refuses.
func DecodeVersion(rtx bool, n int) Version {
	unit := 10000
	if !rtx && n < 10000 {
		unit = 1000 // Before 10.0 the minor version had one digit.
	}
	v := Version{Line: LineRTX, Major: n / unit, Minor: n % unit / 100, Patch: n % 100}
	if !rtx {
		v.Line = Line(fmt.Sprint(v.Major))
	}
	return v
}

// product names the release for a person.
func (v Version) product() string {
	if v.Line == LineRTX {
		return "TensorRT for RTX " + v.String()
	}
	return "TensorRT " + v.String()
}

func (v Version) compare(w Version) int {
	return cmp.Or(v.compareMinor(w), cmp.Compare(v.Patch, w.Patch))
}

func (v Version) compareMinor(w Version) int {
	return cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor))
}
