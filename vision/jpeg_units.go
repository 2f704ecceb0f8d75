package vision

import (
	"bytes"
	"slices"
)

// section is a part of a sequential scan, in bits, and the kernels' Section. A reader of Huffman codes that starts at
// the wrong bit soon finds the right ones, and of JPEG's blocks soon the right place in a unit. So the GPU reads each
// section on a thread of its own, from first on, and reports the valid units that begin between start and stop.
type section struct {
	first, start, stop, end uint32
	from, to, units         uint32
	_                       uint32
}

// unitCodes returns the code of each block in a unit. Its tables are made only if the CPU has to read a unit.
func (c *jpegChecker) unitCodes() []*blockCode {
	if c.unit != nil {
		return c.unit
	}
	for i, part := range c.parts {
		// The two chroma components nearly always share their tables.
		same := slices.IndexFunc(c.parts, func(p scanPart) bool { return bytes.Equal(p.dc, part.dc) && bytes.Equal(p.ac, part.ac) })
		if same == i {
			c.codes[i].init(part.dc, part.ac)
		}
		c.unit = append(c.unit, slices.Repeat([]*blockCode{&c.codes[same]}, part.blocks)...)
	}
	return c.unit
}

// skipUnit passes a unit of a sequential scan, and reports whether it is valid.
func (c *jpegChecker) skipUnit() bool {
	for _, code := range c.unitCodes() {
		if !c.skipBlock(code) || c.pos > c.end {
			return false
		}
	}
	return true
}

// skipUnits passes so many units, and reports whether they are valid. A section counts only if
// a unit ends just where the GPU's count began, so the result is that of reading them one by one.
func (c *jpegChecker) skipUnits(units int) bool {
	ok := true
	skipTo := func(pos uint) {
		for ; ok && units > 0 && c.pos < pos; units-- {
			ok = c.skipUnit()
		}
	}
	for ; len(c.sections) > 0 && uint(c.sections[0].end) == c.end; c.sections = c.sections[1:] {
		part := &c.sections[0]
		skipTo(uint(part.from))
		if ok && c.pos == uint(part.from) && int(part.units) <= units {
			c.pos, units = uint(part.to), units-int(part.units)
		}
	}
	skipTo(c.end)
	return ok && units == 0
}

// hasSurplus reports whether more units follow the last, which means that damage has shifted the picture.
// Cameras leave stray bytes there, which are no valid units, and some code whole rows below the picture.
func (c *jpegChecker) hasSurplus() bool {
	if c.onlyPaddingLeft() {
		return false
	}
	surplus := 0
	for ; c.pos+8 <= c.end; surplus++ {
		if !c.skipUnit() {
			return false
		}
	}
	padding := c.end - c.pos
	return c.bits(padding) == 1<<padding-1 && surplus%c.unitsInRow != 0
}
