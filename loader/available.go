//go:build ((linux && (amd64 || arm64)) || (windows && amd64)) && !puretrt_static

package loader

func available() error { return nil }
