package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"sync"
)

const (
	minShare   = 4 << 20 // the fewest bytes that are worth a goroutine
	maxWorkers = 16
)

// Read returns the first size bytes of r. It reads a large file in parallel parts, for speed.
func Read(r io.ReaderAt, size int64) ([]byte, error) {
	data := make([]byte, size)
	workers := max(1, min(size/minShare, int64(runtime.GOMAXPROCS(0)), maxWorkers))
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		from, to := size*w/workers, size*(w+1)/workers
		wg.Go(func() { _, errs[w] = io.ReadFull(io.NewSectionReader(r, from, to-from), data[from:to]) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return data, nil
}

// ReadChecked reads a file or a pipe of at most limit bytes, if check accepts its first
// HeadSize bytes. The caller adds the file's name to an error.
func ReadChecked(path string, limit int64, check func(head []byte) error) ([]byte, error) {
	f, err := Open(path)
	if pe, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pe.Err
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	st, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case st.IsDir():
		return nil, errors.New("it is a folder: give the path of a file in it")
	case st.Mode()&fs.ModeDevice != 0:
		return nil, errors.New("it is a device: give a file or a pipe")
	}
	head, err := io.ReadAll(io.LimitReader(f, HeadSize))
	if err == nil {
		err = check(head)
	}
	if err != nil {
		return nil, err
	}
	tooLarge := fmt.Errorf("it has more than %d bytes, which is the limit: check that it is the right file", limit)
	if st.Size() > limit {
		return nil, tooLarge
	}
	if st.Mode().IsRegular() {
		return Read(f, st.Size())
	}
	data, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(head), f), limit+1))
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	return data, err
}
