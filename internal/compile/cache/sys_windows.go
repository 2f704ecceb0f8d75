package cache

import (
	"errors"
	"os"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/windows"
)

// tryLockFile allows for the moment in which the last holder is removing the file. Opening it then fails,
// with a sharing violation or with the same error as in a read-only folder.
func tryLockFile(l *flock.Flock) (bool, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		ok, err := l.TryLock()
		switch {
		case errors.Is(err, windows.ERROR_SHARING_VIOLATION):
			return false, nil
		case !errors.Is(err, windows.ERROR_ACCESS_DENIED) && !errors.Is(err, windows.ERROR_DELETE_PENDING), pause > 100*time.Millisecond:
			return ok, err
		}
		time.Sleep(pause)
	}
}

// unlock releases a lock. Windows refuses to remove the file if another process has opened it since.
func unlock(l *flock.Flock) {
	_ = l.Unlock()
	_ = os.Remove(l.Path())
}
