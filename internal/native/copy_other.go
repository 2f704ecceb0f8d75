//go:build !amd64

package native

// CopyNonTemporal is a plain copy here: see copy_amd64.go.
func CopyNonTemporal(dst, src []byte, _ int) { copy(dst, src) }

// StoreFence has nothing to order here.
func StoreFence() {}
