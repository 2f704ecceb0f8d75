//go:build !puretrt_static

package capi

import _ "embed"

//go:embed prebuilt/shim_linux_amd64.so
var image string
