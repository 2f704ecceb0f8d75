//go:build !windows && (!linux || !(amd64 || arm64) || puretrt_static)

package loader

import "os"

func dlopen(string, bool) (uintptr, error) { return 0, available() }

func callInt32(uintptr) int32 { return 0 }

func redirectedDlopen(string, ...string) (uintptr, error) { return 0, available() }

func dlsym(uintptr, string) (uintptr, error) { return 0, available() }

func memfd(string) (*os.File, error) { return nil, available() }
