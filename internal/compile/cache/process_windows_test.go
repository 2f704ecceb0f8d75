package cache

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
)

const killedStatus = "exit status 1"

// os.Open keeps others from replacing a file, as a virus scanner does.
func TestAWriteWaitsForAScanner(t *testing.T) {
	s, key := &Store{Dir: t.TempDir()}, testKey(t, "w")
	put(t, s, key, "first")
	f, err := os.Open(s.Path(key))
	require.NoError(t, err)
	time.AfterFunc(100*time.Millisecond, func() { closeRead(f) })
	put(t, s, key, "second")
	assert.Equal(t, "second", hit(t, s, key))
}

func TestFullFolder(t *testing.T) {
	assert.ErrorContains(t, &WriteError{"", windows.ERROR_DISK_FULL}, "is full")
}
