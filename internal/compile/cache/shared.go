package cache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/puretrt/puretrt/internal/files"
)

// TimingName returns ONNX Runtime's name for the timing cache of a compute capability such as "90".
func TimingName(sm string) string { return "TensorrtExecutionProvider_cache_sm" + sm + ".timing" }

// auxiliaryPattern matches partition and kernel files. Each belongs to one model or engine, so they are pruned like entries.
var auxiliaryPattern = regexp.MustCompile(`^(.+_[0-9a-f]{32}\.partitions|puretrt_[0-9a-f]{32}_sm[0-9]+\.kernels)$`)

// ReadShared returns the content of a file that UpdateShared keeps, or nil if
// there is none. It takes no lock, since the file is replaced whole.
func ReadShared(path string) ([]byte, error) {
	f, err := files.Open(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closeRead(f)
	if auxiliaryPattern.MatchString(filepath.Base(path)) {
		markUsed(path)
	}
	return io.ReadAll(f)
}

// UpdateShared replaces a file with what merge makes of its current content
// (nil if there is none), under a lock, so that no writer's addition is lost.
// The file holds exactly those bytes, so merge must cope with garbage, and must
// not modify its argument. If it fails or returns nothing, the file stays as it is.
func UpdateShared(ctx context.Context, path string, merge func(current []byte) ([]byte, error)) error {
	l, err := lock(ctx, path, nil)
	if err != nil {
		return err
	}
	defer unlock(l)
	current, err := ReadShared(path)
	if err != nil {
		return err
	}
	merged, err := merge(current)
	if err != nil || len(merged) == 0 || bytes.Equal(merged, current) {
		return err
	}
	return replace(path, path, bytes.NewReader(merged))
}
