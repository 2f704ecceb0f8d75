//go:build unix

package cache

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const killedStatus = "killed"

func TestReadOnlyFolder(t *testing.T) {
	key := testKey(t, "w")
	if os.Getenv(childDir) != "" {
		require.NoError(t, os.Chdir(os.Getenv(childDir))) // since its parents are private
		if os.Getuid() == 0 {                             // whom permissions do not stop
			require.NoError(t, syscall.Setuid(65534))
		}
		for _, s := range []*Store{{Dir: "."}, {Dir: ".", Cipher: xorBytes(7)}} {
			assert.Equal(t, "plan", hit(t, s, key))
			_, _, err := s.GetOrLock(t.Context(), testKey(t, "other"), nil)
			assert.ErrorContains(t, err, "is read-only")
			assert.ErrorContains(t, err, "weights differ")
		}
		assert.ErrorIs(t, tryPut(t, &Store{Dir: ".", Cipher: bytesCipher(nil, xor(7))}, key, "x"), ErrNoEncrypt)
		return
	}
	defer syscall.Umask(syscall.Umask(0o022))
	dir := t.TempDir()
	put(t, &Store{Dir: dir}, key, "plan")
	put(t, &Store{Dir: dir, Cipher: xorBytes(7)}, key, "plan")
	require.NoError(t, os.Chmod(dir, 0o555))
	defer func() { require.NoError(t, os.Chmod(dir, 0o755)) }()
	out, err := child(t, dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestFullFolder(t *testing.T) {
	s, key := &Store{Dir: os.Getenv(childDir)}, testKey(t, "w")
	if s.Dir != "" {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
		err := tryPut(t, s, key, strings.Repeat("x", 2<<20))
		assert.ErrorContains(t, err, "is full")
		assert.ErrorContains(t, err, "puretrt cache prune")
		return
	}
	s.Dir = t.TempDir()
	out, err := child(t, s.Dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Empty(t, names(t, s.Dir))
	assert.ErrorContains(t, &WriteError{s.Dir, syscall.ENOSPC}, "is full")
}
