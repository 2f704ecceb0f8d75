//go:build !windows

package loader

import (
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

// loadImage loads an image from memory or, if the host refuses that, from a copy with the name file.
func loadImage(name, file string, image []byte, deepBind bool) (*Library, error) {
	l, err := openMemfd(name, image, deepBind)
	refused, ok := errors.AsType[refusedError](err)
	if !ok {
		return l, err
	}
	l = new(Library)
	l.path, err = cachedCopy(file, image)
	if err == nil {
		l.handle, err = dlopen(l.path, deepBind)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (loading from memory failed too: %w); %s must be writable and allow execution", err, refused.error, envCacheDir)
	}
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
