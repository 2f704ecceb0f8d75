//go:build !windows

package loader

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
)

var (
	// memfds stay open for good. If a number were reused, dlopen would take /proc/self/fd/N for the
	// library that had it before.
	memfds []*os.File

	// newMemfd is a variable so that tests can stand in for a host that forbids them.
	newMemfd = memfd
)

func openImage(name string, image []byte, deepBind bool) (*Library, error) {
	sum := sha256.Sum256(image)
	if l := images[sum]; l != nil {
		return l, nil
	}
	l, err := openMemfd(name, image, deepBind)
	if refused := (refusedError{}); errors.As(err, &refused) {
		var path string
		path, err = cachedCopy(fmt.Sprintf("%x-%s", sum[:16], name), image)
		if err == nil {
			l = &Library{path: path}
			l.handle, err = dlopen(path, deepBind)
		}
		if err != nil {
			err = fmt.Errorf("%w (loading from memory failed too: %w); %s must be writable and allow execution",
				err, refused.error, envCacheDir)
		}
	}
	if err != nil {
		return nil, err
	}
	images[sum] = l
	return l, nil
}

// refusedError is a failure of the memfd itself, as opposed to one of the image's dependencies.
type refusedError struct{ error }

func openMemfd(name string, image []byte, deepBind bool) (*Library, error) {
	f, err := newMemfd(name)
	if err != nil {
		return nil, refusedError{err}
	}
	// Other code may have loaded /proc/self/fd/N and closed N since, and dlopen would return that library
	// for the same path. The dot makes this path differ.
	l := &Library{path: fmt.Sprintf("/proc/self/fd/./%d", f.Fd())}
	if _, err := f.Write(image); err != nil {
		_ = f.Close()
		return nil, refusedError{err}
	}
	l.handle, err = dlopen(l.path, deepBind)
	if err != nil {
		_ = f.Close()
		if strings.HasPrefix(err.Error(), l.path) {
			return nil, refusedError{err}
		}
		return nil, err
	}
	memfds = append(memfds, f)
	return l, nil
}
