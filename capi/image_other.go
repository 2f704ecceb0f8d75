//go:build !linux || !(amd64 || arm64) || puretrt_static

package capi

const image = ""
