package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/puretrt/puretrt/internal/files"
)

// sumChunk is the size of the pieces that are hashed in parallel. Changing it changes every cache key.
const sumChunk = 1 << 20

// Sum returns a digest of data: the SHA-256 of its length and of the SHA-256 of
// each mebibyte. Every warm open hashes a whole model, and this form lets all
// cores share the work.
func Sum(data []byte) [sha256.Size]byte {
	sum, _ := sumChunks(int64(len(data)), func(_ *[]byte, off, n int64) ([]byte, error) {
		return data[off : off+n], nil
	})
	return sum
}

// SumReaderAt returns what Sum gives for the first size bytes of r.
func SumReaderAt(r io.ReaderAt, size int64) ([sha256.Size]byte, error) {
	return sumChunks(size, func(buf *[]byte, off, n int64) ([]byte, error) {
		if *buf == nil {
			*buf = make([]byte, min(size, sumChunk))
		}
		_, err := io.ReadFull(io.NewSectionReader(r, off, n), (*buf)[:n])
		return (*buf)[:n], err
	})
}

// SumFile returns what Sum gives for a file's content.
func SumFile(path string) ([sha256.Size]byte, error) {
	f, size, err := openRegular(path)
	if err != nil {
		return [sha256.Size]byte{}, err
	}
	defer closeRead(f)
	return SumReaderAt(f, size)
}

func sumChunks(size int64, chunk func(buf *[]byte, off, n int64) ([]byte, error)) ([sha256.Size]byte, error) {
	count := (size + sumChunk - 1) / sumChunk
	sums := make([]byte, count*sha256.Size, count*sha256.Size+8)
	err := files.InShares(count, min(count, int64(runtime.GOMAXPROCS(0)), 16), func(_, from, to int64) error {
		var buf []byte
		for i := from; i < to; i++ {
			data, err := chunk(&buf, i*sumChunk, min(sumChunk, size-i*sumChunk))
			if err != nil {
				return err
			}
			sum := sha256.Sum256(data)
			copy(sums[i*sha256.Size:], sum[:])
		}
		return nil
	})
	return sha256.Sum256(binary.LittleEndian.AppendUint64(sums, uint64(size))), err
}

// openRegular opens a file and returns its size. It refuses pipes and devices, whose size says nothing of their content.
func openRegular(path string) (*os.File, int64, error) {
	st, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !st.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := files.Open(path)
	if err != nil {
		return nil, 0, err
	}
	// The file may have been replaced since the first look.
	st, err = f.Stat()
	if err != nil {
		closeRead(f)
		return nil, 0, err
	}
	return f, st.Size(), nil
}

// closeRead closes a file that was only read, where a failure loses nothing.
func closeRead(f *os.File) { _ = f.Close() }
