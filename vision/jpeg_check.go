package vision

import (
	"bytes"
	"math/bits"
	"slices"
	"sync"
)

var errCodedData = badPicture("the JPEG is damaged: its coded data does not fit the picture")

// longestBlock is the most bytes that reading a block can touch.
const longestBlock = blockLength*(maxCodeLength+15)/8 + 16

// codedData is a scan's data without its stuffed bytes and restart markers, followed by longestBlock zeros.
type codedData struct {
	data     []byte
	ends     []uint    // of each restart interval, in bits, as far as they are sound
	sections []section // what the GPU has found, if it has read the data
}

// unstuff sets the data and its ends, in the memory that they have.
func (d *codedData) unstuff(s *jpegScan) {
	d.data, d.ends = d.data[:0], d.ends[:0]
	for rest := s.data; len(d.ends) < s.intervals(); {
		before, after, _ := bytes.Cut(rest, []byte{0xff})
		if len(after) > 0 && after[0] == 0 {
			d.data, rest = append(d.data, rest[:len(before)+1]...), after[1:]
			continue
		}
		// Any number of bytes 0xff may come before a marker, but not before a stuffed byte.
		marker := slices.IndexFunc(after, func(b byte) bool { return b != 0xff })
		if marker >= 0 && after[marker] == 0 {
			break
		}
		d.data = append(d.data, before...)
		d.ends, rest = append(d.ends, 8*uint(len(d.data))), after[marker+1:]
	}
	d.data = append(d.data, make([]byte, longestBlock)...)
}

// jpegChecker reads a JPEG's coded data without computing a pixel. It finds invalid codes, coefficients beyond
// a block, and too few or too many blocks. nvJPEG finds none of those, and Go's decoder only some.
type jpegChecker struct {
	scanReader
	unstuffed codedData
	codes     [maxComponents]blockCode
	// nonzero has, for each block of each component of a progressive JPEG, a bit for each coefficient that has a value so far.
	nonzero [maxComponents][]uint64
}

// scanReader is a checker's place in a scan.
type scanReader struct {
	*jpegScan
	bitStream
	sections []section // those still to come
	unit     []*blockCode
	// finished is the number of blocks, from the present one on, that have no new coefficient in this scan.
	finished int
}

var jpegCheckers = sync.Pool{New: func() any { return new(jpegChecker) }}

func (c *jpegChecker) release() {
	c.scanReader, c.nonzero = scanReader{}, [maxComponents][]uint64{}
	jpegCheckers.Put(c)
}

// check returns an error if the coded data is damaged. For a picture that is no JPEG it does nothing.
func (f *jpegInfo) check() error {
	if len(f.scans) == 0 {
		return nil
	}
	c := jpegCheckers.Get().(*jpegChecker)
	defer c.release()
	for i := range f.scans {
		c.unstuffed.unstuff(&f.scans[i])
		if err := c.scan(&f.scans[i], &c.unstuffed, f.progressive); err != nil {
			return err
		}
	}
	return nil
}

func (c *jpegChecker) scan(s *jpegScan, d *codedData, progressive bool) error {
	if len(d.ends) < s.intervals() {
		return errCodedData
	}
	c.scanReader = scanReader{jpegScan: s, bitStream: bitStream{stream: d.data}, sections: d.sections}
	if component := s.parts[0].component; s.first > 0 && c.nonzero[component] == nil {
		c.nonzero[component] = make([]uint64, s.units)
	}
	for i, end := range d.ends {
		c.pos, c.end = c.end, end
		var ok bool
		if units := min(s.interval, s.units-i*s.interval); progressive {
			ok = c.progressiveUnits(s, i*s.interval, units) && c.finished == 0 && c.onlyPaddingLeft()
		} else {
			ok = c.skipUnits(units) && !c.hasSurplus()
		}
		if !ok {
			return errCodedData
		}
	}
	return nil
}

func (c *jpegChecker) onlyPaddingLeft() bool {
	return len(bytes.TrimLeft(c.stream[(c.pos+7)/8:c.end/8], "\x00")) == 0
}

func (c *jpegChecker) progressiveUnits(s *jpegScan, first, units int) bool {
	for i := first; i < first+units; i++ {
		for p := range s.parts {
			part := &s.parts[p]
			for range part.blocks {
				ok := true
				switch {
				case s.first > 0:
					ok = c.skipBand(s, part.ac, &c.nonzero[part.component][i])
				case s.refines:
					c.pos++
				default:
					ok = c.skipDC(part.dc)
				}
				if !ok || c.pos > c.end {
					return false
				}
			}
		}
	}
	return true
}

// skipBand passes a block's coefficients in a progressive scan. In a scan that refines,
// a run counts only those that are still zero, and each other one that it passes has one bit.
func (c *jpegChecker) skipBand(s *jpegScan, t huffmanTable, nonzero *uint64) bool {
	// These have a bit for each coefficient that is still to come.
	zeros := ^uint64(0) >> (blockLength - 1 - s.last) >> s.first << s.first
	var refined uint64
	if s.refines {
		zeros, refined = zeros&^*nonzero, zeros&*nonzero
	}
	for c.finished == 0 && zeros|refined != 0 {
		run, size, ok := c.symbol(t)
		if !ok || s.refines && size > 1 {
			return false
		}
		if size == 0 && run != zeroRun {
			c.finished = 1<<run + c.bits(run)
			break
		}
		for range run {
			zeros &= zeros - 1
		}
		target := zeros & -zeros
		if size != 0 {
			if target == 0 {
				return false
			}
			*nonzero |= target
		}
		passed := refined & (target - 1)
		c.pos += size + uint(bits.OnesCount64(passed))
		zeros, refined = zeros&^target, refined&^passed
	}
	c.pos += uint(bits.OnesCount64(refined))
	c.finished = max(c.finished-1, 0)
	return true
}
