package vision

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"image"
	"image/jpeg"
	"slices"
	"sync"
)

// The markers of a JPEG's segments, each of which follows a byte 0xff.
const (
	markerBaseline, markerProgressive = 0xc0, 0xc2
	markerDHT, markerLastFrame        = 0xc4, 0xcf
	markerRST0, markerSOI, markerEOI  = 0xd0, 0xd8, 0xd9
	markerSOS, markerDQT, markerDRI   = 0xda, 0xdb, 0xdd
	markerEXIF, markerAdobe           = 0xe1, 0xee
	markerFirstApp, markerLastApp     = 0xe0, 0xef
	markerComment                     = 0xfe
)

const (
	// maxScans bounds the passes over a progressive JPEG. Encoders write about ten.
	maxScans = 100
	// A JPEG has up to four components, and as many tables of each kind.
	maxComponents, maxTables = 4, 4
)

// jpegInfo is what a JPEG's segments say.
type jpegInfo struct {
	width, height, orientation int
	forGPU                     bool // it is grey or YCbCr, which nvJPEG converts as Go does
	simple                     bool // see nvjpeg.Image
	progressive                bool
	scans                      []jpegScan
}

// jpegScan is one pass over the picture, in units that hold some blocks of each part.
type jpegScan struct {
	parts             []scanPart
	units, unitsInRow int
	interval          int // the units between restart markers
	// A progressive scan has the coefficients from first to last, or one more bit of each if it refines.
	first, last byte
	refines     bool
	data        []byte
}

func (s *jpegScan) intervals() int { return (s.units + s.interval - 1) / s.interval }

// scanPart is a component in a scan.
type scanPart struct {
	component, blocks int
	dc, ac            huffmanTable
}

// jpegComponent is a colour channel, with the blocks across and down that it has in a unit.
type jpegComponent struct {
	id, quantization byte
	across, down     int
	scanned          bool
}

// jpegParser reads and checks a JPEG's segments. nvJPEG's faster
// backends do not check them, and would give half a picture for half a file.
type jpegParser struct {
	jpegInfo
	kind         byte // the frame's marker
	components   []jpegComponent
	quantization [maxTables]bool
	dc, ac       [maxTables]huffmanTable
	interval     int
	adobeRGB     bool
	// A frame of Motion JPEG has no Huffman tables, and means the standard ones.
	hasHuffman, impliesHuffman bool
}

var (
	errCutShort = badPicture("the JPEG is cut short")
	errDamaged  = badPicture("the JPEG is damaged")
)

// parseJPEG returns the JPEG without whatever follows its end, as a video does in a phone's photograph.
func parseJPEG(file []byte) ([]byte, jpegInfo, error) {
	var s jpegParser
	for at := 2; ; {
		// Any encoder may pad with 0xff, and some leave stray bytes among the headers. Between scans those are a scan that has lost its marker.
		for at+1 < len(file) && (file[at] != 0xff || file[at+1] == 0xff || file[at+1] == 0 && file[at-1] != 0xff) {
			if len(s.scans) > 0 && file[at] != 0xff && file[at] != 0 {
				return nil, jpegInfo{}, errDamaged
			}
			at++
		}
		if at+1 < len(file) && file[at+1] == markerEOI {
			return s.finish(file[:at+2])
		}
		if at+4 > len(file) {
			return nil, jpegInfo{}, errCutShort
		}
		marker, end := file[at+1], at+2+int(binary.BigEndian.Uint16(file[at+2:]))
		if marker < markerBaseline || marker >= markerRST0 && marker <= markerSOI || end < at+4 {
			return nil, jpegInfo{}, errDamaged
		}
		if end > len(file) {
			return nil, jpegInfo{}, errCutShort
		}
		err := s.segment(marker, file[at+4:end])
		if err == nil && marker == markerSOS {
			end, err = s.scan(file, end, file[at+4:end])
		}
		if err != nil {
			return nil, jpegInfo{}, err
		}
		at = end
	}
}

func (s *jpegParser) segment(marker byte, body []byte) error {
	switch {
	case marker == markerEXIF && bytes.HasPrefix(body, []byte(exifPrefix)):
		s.orientation = cmp.Or(s.orientation, exifOrientation(body[len(exifPrefix):]))
	case marker == markerAdobe && len(body) >= 12 && bytes.HasPrefix(body, []byte("Adobe")):
		s.adobeRGB = body[11] == 0
	case marker >= markerFirstApp && marker <= markerLastApp, marker == markerComment, marker == markerSOS:
	case marker == markerDRI && len(body) == 2:
		s.interval = int(binary.BigEndian.Uint16(body))
	case marker == markerDHT:
		return s.huffmanTables(body)
	case marker == markerDQT:
		return s.quantizationTables(body)
	case marker <= markerLastFrame:
		return s.frame(marker, body)
	default:
		return errDamaged
	}
	return nil
}

func (s *jpegParser) frame(marker byte, body []byte) error {
	if s.kind != 0 || len(body) < 9 || len(body) != 6+3*int(body[5]) || body[5] > maxComponents {
		return errDamaged
	}
	if marker > markerProgressive || body[0] != 8 {
		return badPicture("the JPEG is lossless, arithmetic-coded or not of 8 bits: save it as a baseline or progressive one")
	}
	s.kind, s.progressive = marker, marker == markerProgressive
	s.height, s.width = int(binary.BigEndian.Uint16(body[1:])), int(binary.BigEndian.Uint16(body[3:]))
	for b := range slices.Chunk(body[6:], 3) {
		c := jpegComponent{id: b[0], across: int(b[1] >> 4), down: int(b[1] & 15), quantization: b[2]}
		if min(c.across, c.down) < 1 || max(c.across, c.down) > 4 || c.quantization >= maxTables || s.component(c.id) >= 0 {
			return errDamaged
		}
		s.components = append(s.components, c)
	}
	return nil
}

func (s *jpegParser) component(id byte) int {
	return slices.IndexFunc(s.components, func(c jpegComponent) bool { return c.id == id })
}

// quantizationTables reads tables that are each an id and 64 values of one or two bytes.
func (s *jpegParser) quantizationTables(body []byte) error {
	for len(body) > 0 {
		wide, id := int(body[0]>>4), body[0]&15
		size := 1 + blockLength<<wide
		if wide > 1 || id >= maxTables || len(body) < size {
			return errDamaged
		}
		s.quantization[id], body = true, body[size:]
	}
	return nil
}

// huffmanTables reads tables that each follow an id, and refuses one that is no prefix code.
func (s *jpegParser) huffmanTables(body []byte) error {
	s.hasHuffman = true
	for len(body) > 0 {
		isAC, id, table := body[0]>>4, body[0]&15, body[1:]
		if isAC > 1 || id >= maxTables || len(table) < maxCodeLength {
			return errDamaged
		}
		codes, free := 0, 1
		for _, n := range table[:maxCodeLength] {
			codes, free = codes+int(n), 2*free-int(n)
		}
		if free < 0 || codes == 0 || codes > 256 || len(table) < maxCodeLength+codes {
			return errDamaged
		}
		table, body = table[:maxCodeLength+codes], table[maxCodeLength+codes:]
		if isAC == 1 {
			s.ac[id] = table
		} else {
			s.dc[id] = table
		}
	}
	return nil
}

// scan reads a scan's header, and returns the end of its coded data, which begins at start.
func (s *jpegParser) scan(file []byte, start int, header []byte) (end int, err error) {
	if len(s.scans) == maxScans {
		return 0, badPicture("the JPEG has more than %d scans", maxScans)
	}
	if !s.hasHuffman {
		s.impliesHuffman = true
		_ = s.huffmanTables(standardHuffmanTables()[4:]) // They are valid.
	}
	scan, ok := s.scanHeader(header)
	if !ok {
		return 0, errDamaged
	}
	restarts := 0
	for end = start; ; end++ {
		n := bytes.IndexByte(file[end:], 0xff)
		if n < 0 || end+n+1 == len(file) {
			return 0, errCutShort
		}
		end += n
		if next := file[end+1]; next == markerRST0+byte(restarts%8) && s.interval > 0 {
			restarts++
		} else if next != 0 && next != 0xff {
			break
		}
	}
	scan.data = file[start:end]
	// A sequential scan has two bits or more for each block.
	if !s.progressive && 4*len(scan.data) < scan.units*scan.parts[0].blocks || s.interval > 0 && restarts < (scan.units-1)/s.interval {
		return 0, errDamaged
	}
	s.scans = append(s.scans, scan)
	return end, nil
}

// scanHeader reads the number of components, an id and two tables for each, and the band and bits of the coefficients.
func (s *jpegParser) scanHeader(header []byte) (scan jpegScan, ok bool) {
	if len(header) < 6 || len(header) != 4+2*int(header[0]) {
		return scan, false
	}
	selectors, band := header[1:len(header)-3], header[len(header)-3:]
	scan.last = blockLength - 1
	if s.progressive {
		before, now := band[2]>>4, band[2]&15
		scan.first, scan.last, scan.refines = band[0], band[1], before != 0
		if scan.first > scan.last || scan.last >= blockLength || scan.first == 0 && scan.last != 0 ||
			scan.first > 0 && len(selectors) > 2 || scan.refines && before != now+1 {
			return scan, false
		}
	}
	for b := range slices.Chunk(selectors, 2) {
		i, dc, ac := s.component(b[0]), b[1]>>4, b[1]&15
		if i < 0 || max(dc, ac) >= maxTables || slices.ContainsFunc(scan.parts, func(p scanPart) bool { return p.component == i }) {
			return scan, false
		}
		c := &s.components[i]
		part := scanPart{component: i, blocks: c.across * c.down, dc: s.dc[dc], ac: s.ac[ac]}
		if !s.quantization[c.quantization] || part.dc == nil && scan.first == 0 && !scan.refines || part.ac == nil && scan.last > 0 {
			return scan, false
		}
		c.scanned = c.scanned || scan.first == 0 && !scan.refines
		scan.parts = append(scan.parts, part)
	}
	s.countUnits(&scan)
	return scan, true
}

// countUnits completes a scan that has its parts. In a scan of one component, a unit is one block.
func (s *jpegParser) countUnits(scan *jpegScan) {
	width, height, unitWidth, unitHeight := s.width, s.height, 8, 8
	for _, c := range s.components {
		unitWidth, unitHeight = max(unitWidth, 8*c.across), max(unitHeight, 8*c.down)
	}
	if len(scan.parts) == 1 {
		c := s.components[scan.parts[0].component]
		width, height, scan.parts[0].blocks = width*c.across, height*c.down, 1
	}
	scan.unitsInRow = (width + unitWidth - 1) / unitWidth
	scan.units = scan.unitsInRow * ((height + unitHeight - 1) / unitHeight)
	scan.interval = cmp.Or(s.interval, scan.units)
}

func (s *jpegParser) finish(file []byte) ([]byte, jpegInfo, error) {
	c := s.components
	if len(s.scans) == 0 || slices.ContainsFunc(c, func(c jpegComponent) bool { return !c.scanned }) {
		return nil, jpegInfo{}, errDamaged
	}
	if s.impliesHuffman {
		file = slices.Concat(file[:2], standardHuffmanTables(), file[2:])
	}
	grey := len(c) == 1
	s.forGPU = grey || len(c) == 3 && !s.adobeRGB && c[0].id != 'R' && c[0].across != 3 && c[0].down <= 2 &&
		max(c[1].across, c[1].down, c[2].across, c[2].down) == 1
	s.simple = s.forGPU && s.kind == markerBaseline && len(s.scans) == 1 && max(c[0].across, c[0].down) <= 2
	return file, s.jpegInfo, nil
}

// standardHuffmanTables is the segment that the frames of Motion JPEG leave out. Go's encoder writes it.
var standardHuffmanTables = sync.OnceValue(func() []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // A buffer does not fail.
	segment := file.Bytes()[bytes.Index(file.Bytes(), []byte{0xff, markerDHT}):]
	return segment[:2+binary.BigEndian.Uint16(segment[2:])]
})
