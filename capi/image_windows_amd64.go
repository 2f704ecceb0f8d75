//go:build !puretrt_static

package capi

import _ "embed"

//go:embed prebuilt/shim_windows_amd64.dll
var image string
