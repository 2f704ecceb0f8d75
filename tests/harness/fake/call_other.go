//go:build !(linux || windows) || puretrt_static

package fake

const loadable = false

func call(string, ...any) int64 { panic("fake: the fake GPU cannot be loaded in this build") }
