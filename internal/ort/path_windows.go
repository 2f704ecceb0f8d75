package ort

import "unicode/utf16"

// path returns a string of ORTCHAR_T, in which ONNX Runtime takes the names of files.
func (c *calls) path(s string) uintptr { return pin(c, utf16.Encode([]rune(s+"\x00"))) }
