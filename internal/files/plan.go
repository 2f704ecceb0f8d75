package files

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A plan starts with its magic, has its whole length at byte 16 and its release
// at byte 24. Before 8.6 only the magic is known to hold.
const (
	magicPlan      = "ftrt"
	magicRTX       = "vtrt"
	magicOld       = "ptrt"
	planHeaderSize = 28
)

// maxMetadata bounds the JSON before a plan. The names of 20,000 classes take
// under 1 MiB.
const maxMetadata = 16 << 20

const cureCorrupt = "copy it again, in binary mode, or rebuild it from the ONNX model"

// hasPlanMagic reports whether b starts like a plan, even if it ends within the magic.
func hasPlanMagic(b []byte) bool {
	b = b[:min(len(b), len(magicPlan))]
	return slices.Contains([]string{magicPlan[:len(b)], magicRTX[:len(b)], magicOld[:len(b)]}, string(b))
}

// metadataEnd returns where the plan should start if head begins like
// Ultralytics' prefix, a 32-bit length and that much JSON, or else 0.
func metadataEnd(head []byte) int64 {
	if len(head) < 5 || head[4] != '{' {
		return 0
	}
	if n := binary.LittleEndian.Uint32(head); n >= 2 && n <= maxMetadata {
		return 4 + int64(n)
	}
	return 0
}

// headerSize returns how many bytes planInfo needs.
func headerSize(head []byte) int64 { return metadataEnd(head) + planHeaderSize }

// planInfo reads the header of a plan that starts at offset.
func planInfo(head []byte, offset int64) (Info, error) {
	h := head[min(offset, int64(len(head))):]
	if !hasPlanMagic(h) {
		return Info{}, fmt.Errorf("%w: it starts with %d bytes of metadata, as Ultralytics writes, but no plan follows: export it again", ErrCorrupt, offset)
	}
	if len(h) < planHeaderSize {
		return Info{}, fmt.Errorf("%w: it ends after %d bytes, within a plan's header: %s", ErrCorrupt, len(head), cureCorrupt)
	}
	info := Info{Kind: Plan, Offset: offset, Size: -1, RTX: string(h[:4]) == magicRTX}
	if offset > 0 {
		info.Metadata = bytes.Clone(head[4:offset])
	}
	if string(h[:4]) == magicOld {
		return info, nil
	}
	info.Size = int64(binary.LittleEndian.Uint64(h[16:]))
	if info.Size < planHeaderSize {
		return Info{}, fmt.Errorf("%w: the plan's header gives the impossible length %d: %s", ErrCorrupt, info.Size, cureCorrupt)
	}
	info.HasVersion = true
	info.Major, info.Minor, info.Patch, info.Build = int(h[24]), int(h[25]), int(h[26]), int(h[27])
	return info, nil
}

func lengthError(have, want int64) error {
	cause := "so it was cut short"
	if have > want {
		cause = "so something was added to it"
	}
	return fmt.Errorf("%w: the plan has %d bytes and its header says %d, %s: %s", ErrCorrupt, have, want, cause, cureCorrupt)
}

// planReader fails if a stream is shorter or longer than the plan's header says.
type planReader struct {
	r          io.Reader
	size, read int64
}

func (p *planReader) Read(b []byte) (int, error) {
	n, err := p.r.Read(b)
	p.read += int64(n)
	switch {
	case p.read > p.size:
		extra := int(min(p.read-p.size, int64(n)))
		return n - extra, fmt.Errorf("%w: the plan goes on past the %d bytes that its header says: %s", ErrCorrupt, p.size, cureCorrupt)
	case p.read < p.size && errors.Is(err, io.EOF):
		return n, lengthError(p.read, p.size)
	}
	return n, err
}
