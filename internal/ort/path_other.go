//go:build !windows

package ort

// path returns a string of ORTCHAR_T, in which ONNX Runtime takes the names of files.
func (c *calls) path(s string) uintptr { return c.text(s) }
