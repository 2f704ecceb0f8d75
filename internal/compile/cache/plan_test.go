package cache

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChecksumInSharesEqualsTheWhole(t *testing.T) {
	data := make([]byte, 100_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, size := range []int{0, 1, 15, 4096, len(data)} {
		for _, shares := range []int{1, 2, 3, 16} {
			read := make([]byte, size)
			got, err := readInShares(bytes.NewReader(data), read, shares)
			assert.NoError(t, err)
			assert.Equal(t, data[:size], read)
			assert.Equal(t, checksumOf(data[:size]), got, "%d bytes in %d shares", size, shares)
		}
	}
}

func TestEntryDoesNotDependOnItsFile(t *testing.T) {
	s, key, plan := &Store{Dir: t.TempDir()}, testKey(t, "w"), strings.Repeat("plan", 3<<20)
	put(t, s, key, plan)
	e, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	for _, size := range []int{len(plan), 0} {
		write(t, s.Path(key), make([]byte, size))
		assert.True(t, string(e.Plan) == plan)
	}
	assert.NoError(t, e.Close())
}
