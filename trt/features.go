package trt

import "github.com/puretrt/puretrt/abi"

// Features lists what [Library.Has] is true for.
func (l *Library) Features() []abi.Feature { return l.native.Table.Features() }

// Note is empty unless the release is newer than those that puretrt was tested
// with, in which case it says which release it is treated as.
func (l *Library) Note() string { return l.native.Table.Note() }
