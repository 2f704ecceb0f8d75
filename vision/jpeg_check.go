package vision

import (
	"bytes"
	"math/bits"
	"runtime"
	"slices"
	"sync"
)

var errCodedData = badPicture("the JPEG is damaged: its coded data does not fit the picture")

// jpegChecker reads a JPEG's coded data without computing a pixel. It finds invalid codes, coefficients beyond
// a block, and too few or too many blocks. nvJPEG finds none of those, and Go's decoder only some.
type jpegChecker struct {
	bitStream
	codes [maxComponents]blockCode
	// nonzero has, for each block of each component of a progressive JPEG, a bit for each coefficient that has a value so far.
	nonzero [maxComponents][]uint64
	// finished is the number of blocks, from the present one on, that have no new coefficient in this scan.
	finished int
}

var jpegCheckers = sync.Pool{New: func() any { return new(jpegChecker) }}

// checksAtOnce has an element for each goroutine that is checking. It leaves some CPUs to those that feed the GPU.
var checksAtOnce = make(chan struct{}, runtime.GOMAXPROCS(0)-runtime.GOMAXPROCS(0)/8)

// startCheck runs check on another goroutine. It is done by the time that the GPU has decoded the picture and run a model.
func (f *jpegInfo) startCheck() <-chan error {
	result := make(chan error, 1)
	go func() {
		checksAtOnce <- struct{}{}
		err := f.check()
		<-checksAtOnce
		result <- err
	}()
	// The scheduler keeps the newest goroutine for this thread, and another takes it only after a sleep,
	// which lasts a millisecond in some sandboxes. This one takes that place.
	go func() {}()
	return result
}

// check returns an error if the coded data is damaged. For a picture that is no JPEG it does nothing.
func (f *jpegInfo) check() error {
	if len(f.scans) == 0 {
		return nil
	}
	c := jpegCheckers.Get().(*jpegChecker)
	defer jpegCheckers.Put(c)
	defer func() { c.nonzero = [maxComponents][]uint64{} }()
	for i := range f.scans {
		if !c.scan(&f.scans[i], f.progressive) {
			return errCodedData
		}
	}
	return nil
}

func (c *jpegChecker) scan(s *jpegScan, progressive bool) bool {
	var unit []*blockCode
	for i, part := range s.parts {
		if !progressive {
			// The two chroma components nearly always share their tables.
			same := slices.IndexFunc(s.parts, func(p scanPart) bool { return bytes.Equal(p.dc, part.dc) && bytes.Equal(p.ac, part.ac) })
			if same == i {
				c.codes[i].init(part.dc, part.ac)
			}
			unit = append(unit, slices.Repeat([]*blockCode{&c.codes[same]}, part.blocks)...)
		} else if s.first > 0 && c.nonzero[part.component] == nil {
			c.nonzero[part.component] = make([]uint64, s.units)
		}
	}
	data := s.data
	for done := 0; done < s.units; done += s.interval {
		var ok bool
		data, ok = c.unstuff(data)
		units := min(s.interval, s.units-done)
		if progressive {
			ok = ok && c.progressiveUnits(s, done, units) && c.finished == 0 && c.onlyPaddingLeft()
		} else {
			ok = ok && c.skipUnits(unit, units) && !c.hasSurplus(unit, s.unitsInRow)
		}
		if !ok {
			return false
		}
	}
	return true
}

// unstuff makes the stream of the data up to a restart marker, and returns what follows that.
func (c *jpegChecker) unstuff(data []byte) (rest []byte, ok bool) {
	const longestBlock = blockLength*(maxCodeLength+15)/8 + 16
	c.data, ok = c.data[:0], true
	for {
		n := bytes.IndexByte(data, 0xff)
		if n < 0 {
			c.data = append(c.data, data...)
			break
		}
		if n+1 < len(data) && data[n+1] == 0 {
			c.data, data = append(c.data, data[:n+1]...), data[n+2:]
			continue
		}
		c.data = append(c.data, data[:n]...)
		// Any number of bytes 0xff may come before a marker, but not before a stuffed byte.
		if i := slices.IndexFunc(data[n:], func(b byte) bool { return b != 0xff }); i >= 0 {
			rest, ok = data[n+i+1:], data[n+i] != 0
		}
		break
	}
	c.pos, c.end, c.finished = 0, 8*uint(len(c.data)), 0
	c.data = append(c.data, make([]byte, longestBlock)...)
	return rest, ok
}

func (c *jpegChecker) onlyPaddingLeft() bool {
	return len(bytes.TrimLeft(c.data[(c.pos+7)/8:c.end/8], "\x00")) == 0
}

// hasSurplus reports whether more units follow the last, which means that damage has shifted the picture.
// Cameras leave stray bytes there, which are no valid units, and some code whole rows below the picture.
func (c *jpegChecker) hasSurplus(unit []*blockCode, unitsInRow int) bool {
	if c.onlyPaddingLeft() {
		return false
	}
	surplus := 0
	for ; c.pos+8 <= c.end; surplus++ {
		if !c.skipUnit(unit) {
			return false
		}
	}
	padding := c.end - c.pos
	return c.bits(padding) == 1<<padding-1 && surplus%unitsInRow != 0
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
