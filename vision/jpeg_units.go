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
	done            sync.WaitGroup
}

const (
	// A stream is divided into sections of at least sectionBits.
	sectionBits, maxSections = 8 * 48 << 10, 8
	// alignmentBits is how much a reader passes before it trusts that it has found the start of a unit.
	alignmentBits = 8 << 11
)

// read fills in the section, reading from anywhere in the stream up to stop. A reader of Huffman codes that
// starts at the wrong bit soon finds the right ones, and of JPEG's blocks soon the right place in a unit.
// It counts on its own stack, since readers that write to one cache line are no faster than one.
func (part *section) read(data []byte, end, stop uint, unit []*blockCode) {
	s := bitStream{data, part.start, end}
	for s.pos < part.start+alignmentBits {
		if !s.skipUnit(unit) {
			s.pos++
		}
	}
	from, to, units := s.pos, s.pos, 0
	for s.pos < stop && s.skipUnit(unit) {
		to, units = s.pos, units+1
	}
	part.from, part.to, part.units = from, to, units
}

// startSections gives the later parts of a long stream to the CPUs that are idle.
func (s *bitStream) startSections(unit []*blockCode) (started []*section) {
	data, end, n := s.data, s.end, min(s.end/sectionBits, maxSections)
	for i := uint(1); i < n; i++ {
		select {
		case checksAtOnce <- struct{}{}:
		default:
			return started
		}
		part, stop := &section{start: end / n * i}, end/n*(i+1)
		part.done.Go(func() {
			part.read(data, end, stop, unit)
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
		part.done.Wait()
		skipTo(part.from)
		if ok && s.pos == part.from && part.units <= units {
			s.pos, units = part.to, units-part.units
		}
	}
	skipTo(s.end)
	return ok && units == 0
}
