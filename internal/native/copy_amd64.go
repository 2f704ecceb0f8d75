package native

import "unsafe"

const cacheLine = 64

// CopyNonTemporal copies src to the start of dst, with stores that bypass the CPU's caches. For what only the GPU
// will read, that is up to three times as fast as copy. Meanwhile it prefetches the bytes that lie ahead bytes after
// those it reads. [StoreFence] must come before the upload, which could otherwise overtake the stores.
func CopyNonTemporal(dst, src []byte, ahead int) {
	dst = dst[:len(src)]
	toAligned := int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst))) % cacheLine)
	done := copy(dst[:min(toAligned, len(dst))], src)
	if lines := (len(src) - done) / cacheLine; lines > 0 {
		streamLines(&dst[done], &src[done], lines, ahead)
		done += lines * cacheLine
	}
	copy(dst[done:], src[done:])
}

// StoreFence orders the non-temporal stores so far before any later store.
func StoreFence()

// streamLines copies one or more cache lines to an aligned dst. It needs only SSE2.
//
//go:noescape
func streamLines(dst, src *byte, lines, ahead int)
