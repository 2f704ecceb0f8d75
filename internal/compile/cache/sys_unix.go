//go:build unix

package cache

import (
	"os"

	"github.com/gofrs/flock"
)

func tryLockFile(l *flock.Flock) (bool, error) { return l.TryLock() }

// unlock releases a lock. It removes the file first, while nobody else can hold it.
func unlock(l *flock.Flock) {
	_ = os.Remove(l.Path())
	_ = l.Unlock()
}
