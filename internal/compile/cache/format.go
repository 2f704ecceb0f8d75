package cache

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

// formatVersion is the version of the entry format that this package writes, and the
// newest that it reads. tests/formats/testdata/README.md has the layout.
const formatVersion = 1

const (
	magic     = "PTRTENG\n"
	fixedSize = 32
	// planAlign is the alignment that CUDA's allocators give, and so more than
	// TensorRT can ask of a plan.
	planAlign = 256
	maxHeader = 16 << 20
	// maxMeta is the most metadata that an entry can hold.
	maxMeta = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the length and CRC of the bytes that have been written to it.
type checksum struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc32c"`
}

func (c *checksum) Write(p []byte) (int, error) {
	c.Size += int64(len(p))
	c.CRC = crc32.Update(c.CRC, castagnoli, p)
	return len(p), nil
}

func checksumOf(p []byte) checksum {
	return checksum{int64(len(p)), crc32.Checksum(p, castagnoli)}
}

func (c checksum) verify(want checksum) error {
	switch {
	case c.Size != want.Size:
		return damaged("its plan has %d bytes, not %d", c.Size, want.Size)
	case c.CRC != want.CRC:
		return damaged("its plan fails the checksum")
	}
	return nil
}

// header is the part of an entry that comes before the plan.
type header struct {
	Key     string    `json:"key"`
	Model   string    `json:"model"`
	Created time.Time `json:"created"`
	Fields  []Field   `json:"fields"`
	Meta    []byte    `json:"meta,omitempty"`
	// Encrypted describes the file beside this one that holds the plan. A size
	// of zero marks a write that has begun.
	Encrypted *checksum `json:"encrypted,omitempty"`

	plan   checksum
	offset int64 // of the plan
}

// encode returns the bytes before the plan.
func (h *header) encode() ([]byte, error) {
	text, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	size := (fixedSize + len(text) + planAlign - 1) / planAlign * planAlign
	if size > maxHeader {
		return nil, fmt.Errorf("the cache key's %d fields take %d bytes, and the limit is %d", len(h.Fields), size, maxHeader)
	}
	b := bytes.Repeat([]byte{' '}, size)
	copy(b, magic)
	binary.LittleEndian.PutUint32(b[8:], formatVersion)
	binary.LittleEndian.PutUint32(b[16:], uint32(size))
	binary.LittleEndian.PutUint32(b[20:], h.plan.CRC)
	binary.LittleEndian.PutUint64(b[24:], uint64(h.plan.Size))
	copy(b[fixedSize:], text)
	binary.LittleEndian.PutUint32(b[12:], crc32.Checksum(b[16:], castagnoli))
	return b, nil
}

// readHeader checks the header and the length of a file of the given size.
// What is wrong with the content comes back as a *Miss.
func readHeader(r io.ReaderAt, size int64) (*header, error) {
	b := make([]byte, min(size, fixedSize))
	if err := readStart(r, b); err != nil {
		return nil, err
	}
	// A power cut can leave a file short or zeroed.
	start := b[:min(len(b), len(magic))]
	if !bytes.HasPrefix([]byte(magic), start) {
		m := damaged("it does not start as an entry does")
		m.foreign = len(bytes.Trim(start, "\x00")) > 0
		return nil, m
	}
	if len(b) >= 12 {
		if v := binary.LittleEndian.Uint32(b[8:]); v > formatVersion {
			return nil, &Miss{Kind: Newer, Reason: fmt.Sprintf(
				"the entry has format %d, from a newer puretrt; this one reads format %d", v, formatVersion)}
		} else if v == 0 {
			return nil, damaged("its format number is 0")
		}
	}
	if len(b) < fixedSize {
		return nil, damaged("it has only %d bytes", size)
	}
	offset := int64(binary.LittleEndian.Uint32(b[16:]))
	if offset < fixedSize || offset > min(size, maxHeader) {
		return nil, damaged("it has %d bytes, and claims a header of %d", size, offset)
	}
	b = make([]byte, offset)
	if err := readStart(r, b); err != nil {
		return nil, err
	}
	if crc32.Checksum(b[16:], castagnoli) != binary.LittleEndian.Uint32(b[12:]) {
		return nil, damaged("its header fails the checksum")
	}
	h := &header{offset: offset, plan: checksum{
		Size: int64(binary.LittleEndian.Uint64(b[24:])), CRC: binary.LittleEndian.Uint32(b[20:]),
	}}
	if err := json.Unmarshal(b[fixedSize:], h); err != nil {
		return nil, damaged("its header is malformed: %v", err)
	}
	want := h.plan.Size
	if h.Encrypted != nil {
		if h.Encrypted.Size == 0 {
			return nil, damaged("its writer did not finish")
		}
		want = 0
	}
	if h.plan.Size <= 0 || size-offset != want {
		return nil, damaged("its plan has %d bytes, not %d", size-offset, h.plan.Size)
	}
	return h, nil
}

func readStart(r io.ReaderAt, b []byte) error {
	_, err := io.ReadFull(io.NewSectionReader(r, 0, int64(len(b))), b)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("it shrank while it was read")
	}
	return err
}
