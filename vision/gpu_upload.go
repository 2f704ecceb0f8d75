package vision

import "github.com/puretrt/puretrt/internal/native"

// uploadPiece is how much is staged before its upload starts, so that the two overlap.
const uploadPiece = 512 << 10

// upload is host memory that goes to an offset of scratch.
type upload struct {
	data   []byte
	offset int
	read   rowsRead
}

// rowsRead says which rows of a plane have any weight. Staging is most of a frame's time, and the
// bilinear filter passes over many rows of one that it shrinks. The zero value stands for all.
type rowsRead struct {
	taps   *taps
	stride int
	shift  int32
}

func (j *job) rowsRead(c channel) rowsRead {
	if j.passes != onePass || j.transpose != 0 || j.flipY != 0 || j.placement.Picture.Y <= 2*j.placement.Scaled.Dy() {
		return rowsRead{}
	}
	if c.plane == 0 {
		return rowsRead{j.y, c.stride, 0}
	}
	return rowsRead{j.y, c.stride, j.shiftY}
}

// part is a range of an upload's data. What will be read after it lies ahead bytes further on.
type part struct{ start, end, ahead int }

// parts yields the parts of the data that are to be staged, in order.
func (u *upload) parts(yield func(part) bool) {
	const page = 4096
	r := u.read
	if r.taps == nil {
		for start := 0; start < len(u.data); start += uploadPiece {
			if !yield(part{start, min(start+uploadPiece, len(u.data)), page}) {
				return
			}
		}
		return
	}
	rowBefore := func(row, next int) part {
		return part{row * r.stride, min((row+1)*r.stride, len(u.data)), (next - row) * r.stride}
	}
	last := -1
	for position := range r.taps.count {
		first, weights := r.taps.at(position)
		for k, weight := range weights {
			row := int((first + int32(k)) >> r.shift)
			if weight == 0 || row == last {
				continue
			}
			if last >= 0 && !yield(rowBefore(last, row)) {
				return
			}
			last = row
		}
	}
	if last >= 0 {
		yield(rowBefore(last, last))
	}
}

// upload copies g.uploads into staging, and sends its first size bytes.
func (g *gpu) upload(size int) error {
	staging, sent := g.staging.Host(), 0
	for i := range g.uploads {
		u := &g.uploads[i]
		for p := range u.parts {
			native.CopyNonTemporal(staging[u.offset+p.start:], u.data[p.start:p.end], p.ahead)
			if staged := u.offset + p.end; staged-sent >= uploadPiece && size-staged >= uploadPiece/2 {
				if err := g.send(sent, staged); err != nil {
					return err
				}
				sent = staged
			}
		}
	}
	return g.send(sent, size)
}
