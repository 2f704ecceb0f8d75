package native

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyNonTemporalAtEveryAlignment(t *testing.T) {
	src := make([]byte, 400)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for start := range 70 {
		for n := range 300 {
			got, want := bytes.Repeat([]byte{0xee}, 512), bytes.Repeat([]byte{0xee}, 512)
			CopyNonTemporal(got[start:], src[n%7:][:n], 4096)
			StoreFence()
			copy(want[start:], src[n%7:][:n])
			require.Equal(t, want, got, "%d bytes at %d", n, start)
		}
	}
}
