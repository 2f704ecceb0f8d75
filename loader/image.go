package loader

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"
)

var images = map[[sha256.Size]byte]*Library{}

// OpenImage loads a shared library held in memory; name labels it in errors and in /proc.
// On Windows, and where a host forbids that, it loads a copy in [CacheDir] whose content it has checked.
// Equal images give the same Library.
func OpenImage(name string, image []byte) (*Library, error) {
	if err := cmp.Or(available(), checkImage(bytes.NewReader(image), int64(len(image)))); err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	mu.Lock()
	defer mu.Unlock()
	l, err := openImage(filepath.Base(name), image, false)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	return l, nil
}

// openImage loads an image once. The caller holds mu.
func openImage(name string, image []byte, deepBind bool) (l *Library, err error) {
	sum := sha256.Sum256(image)
	if images[sum] == nil {
		images[sum], err = loadImage(name, fmt.Sprintf("%x-%s", sum[:16], name), image, deepBind)
	}
	return images[sum], err
}

// cachedCopy returns the path of a file in the cache folder that holds image.
func cachedCopy(name string, image []byte) (string, error) {
	dir, err := CacheDir()
	if err != nil {
		return "", err
	}
	return copyIn(filepath.Join(dir, "images"), name, image)
}

func copyIn(dir, name string, image []byte) (string, error) {
	path := filepath.Join(dir, name)
	intact := func() bool {
		have, err := os.ReadFile(path)
		return err == nil && bytes.Equal(have, image)
	}
	if intact() {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	// Windows refuses to replace the copy that another process has just written and loaded.
	if err := atomic.WriteFile(path, bytes.NewReader(image)); err != nil && !intact() {
		return "", err
	}
	return path, nil
}
