package cache

import (
	"hash/crc32"
	"io"

	"github.com/puretrt/puretrt/internal/files"
)

// readPlain reads and verifies the unencrypted entry at path. It copies the plan: through a
// mapping, a later write to the file would change the verified bytes, or raise SIGBUS.
func readPlain(path, digest string) (*Entry, error) {
	f, h, err := openEntry(path, digest)
	if err != nil {
		return nil, err
	}
	defer closeRead(f)
	plan, release, err := files.Allocate(h.plan.Size)
	if err != nil {
		return nil, err
	}
	e := &Entry{Plan: plan, Meta: h.Meta, Path: path, release: release}
	sum, err := readInShares(io.NewSectionReader(f, h.offset, h.plan.Size), plan, int(files.Shares(h.plan.Size)))
	if err == nil {
		err = sum.verify(h.plan)
	}
	if err != nil {
		_ = e.Close()
		return nil, err
	}
	return e, nil
}

// readInShares fills data from r and returns its checksum. It divides the work among
// goroutines, because most of the time goes into page faults.
func readInShares(r io.ReaderAt, data []byte, shares int) (whole checksum, err error) {
	sums := make([]checksum, shares)
	err = files.InShares(int64(len(data)), int64(shares), func(i, from, to int64) error {
		err := readStart(io.NewSectionReader(r, from, to-from), data[from:to])
		sums[i] = checksumOf(data[from:to])
		return err
	})
	for _, sum := range sums {
		whole = whole.followedBy(sum)
	}
	return whole, err
}

// followedBy combines the checksums of two adjacent runs of bytes. Each byte of
// the second run multiplies the first one's CRC by x^8.
func (c checksum) followedBy(next checksum) checksum {
	crc, power := c.CRC, uint32(1)<<(31-8)
	for n := next.Size; n > 0; n >>= 1 {
		if n&1 != 0 {
			crc = multiply(crc, power)
		}
		power = multiply(power, power)
	}
	return checksum{c.Size + next.Size, crc ^ next.CRC}
}

// multiply returns the product of two polynomials modulo the CRC's polynomial. The highest bit stands for x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
