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
	err := InShares(size, Shares(size), func(_, from, to int64) error {
		_, err := io.ReadFull(io.NewSectionReader(r, from, to-from), data[from:to])
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// Shares returns among how many goroutines the work on size bytes is worth dividing.
func Shares(size int64) int64 {
	return max(1, min(size/minShare, int64(runtime.GOMAXPROCS(0)), maxWorkers))
}

// InShares divides size things into even shares, and works on all of them at once.
func InShares(size, shares int64, work func(share, from, to int64) error) error {
	errs := make([]error, shares)
	var wg sync.WaitGroup
	for i := range shares {
		wg.Go(func() { errs[i] = work(i, size*i/shares, size*(i+1)/shares) })
	}
	wg.Wait()
	return errors.Join(errs...)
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
