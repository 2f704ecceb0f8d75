//go:build !linux

package trt

import (
	"errors"
	"os"
)

func mapFile(*os.File, int64) (data []byte, free func(), err error) {
	return nil, nil, errors.ErrUnsupported
}

func mapMemory(size int64) (data []byte, free func(), err error) {
	return make([]byte, size), func() {}, nil
}
