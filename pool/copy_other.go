//go:build !amd64

package pool

// copyNonTemporal is a plain copy here: see copy_amd64.go.
func copyNonTemporal(dst, src []byte) { copy(dst, src) }
