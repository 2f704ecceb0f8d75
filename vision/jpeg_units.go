package vision

import "sync"

// skipUnit passes a unit of a sequential scan, which has a block for each code, and reports whether it is valid.
func (s *bitStream) skipUnit(unit []*blockCode) bool {
	for _, code := range unit {
		if !s.skipBlock(code) || s.pos > s.end {
			return false
		}
	}
	return true
}

// section is a part of a stream that holds so many valid units, if one starts at from.
type section struct {
	start, from, to uint
	units           int
	read            sync.WaitGroup
}

const (
	// A stream is divided into sections of at least sectionBits.
	sectionBits, maxSections = 8 * 96 << 10, 4
	// alignmentBits is how much a reader passes before it trusts that it has found the start of a unit.
	alignmentBits = 8 << 11
)

// readSection reads from anywhere in the stream up to stop. A reader of Huffman codes that starts
// at the wrong bit soon finds the right ones, and of JPEG's blocks soon the right place in a unit.
func (s *bitStream) readSection(part *section, unit []*blockCode, stop uint) {
	for s.pos = part.start; s.pos < part.start+alignmentBits; {
		if !s.skipUnit(unit) {
			s.pos++
		}
	}
	part.from, part.to = s.pos, s.pos
	for s.pos < stop && s.skipUnit(unit) {
		part.to, part.units = s.pos, part.units+1
	}
}

// startSections gives the later parts of a long stream to the CPUs that are idle.
func (s *bitStream) startSections(unit []*blockCode) (started []*section) {
	n := min(s.end/sectionBits, maxSections)
	for i := uint(1); i < n; i++ {
		select {
		case checksAtOnce <- struct{}{}:
		default:
			return started
		}
		stream, part, stop := *s, &section{start: s.end / n * i}, s.end/n*(i+1)
		part.read.Go(func() {
			stream.readSection(part, unit, stop)
			<-checksAtOnce
		})
		started = append(started, part)
	}
	return started
}

// skipUnits passes so many units, and reports whether they are valid. A section counts only
// if a unit ends just where its reader began, so the result is that of reading them one by one.
func (s *bitStream) skipUnits(unit []*blockCode, units int) bool {
	ok := true
	skipTo := func(pos uint) {
		for ; ok && units > 0 && s.pos < pos; units-- {
			ok = s.skipUnit(unit)
		}
	}
	for _, part := range s.startSections(unit) {
		skipTo(part.start)
		part.read.Wait()
		skipTo(part.from)
		if ok && s.pos == part.from && part.units <= units {
			s.pos, units = part.to, units-part.units
		}
	}
	skipTo(s.end)
	return ok && units == 0
}
