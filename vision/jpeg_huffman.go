package vision

import "encoding/binary"

// huffmanTable is a table as a JPEG holds it: the number of codes of each length, and then their symbols.
type huffmanTable []byte

const maxCodeLength = 16

// bitStream reads one restart interval of [codedData]. It may pass the end by up to a block.
type bitStream struct {
	stream   []byte
	pos, end uint // in bits
}

// window returns at least 57 bits from pos on, the first of them highest.
func window(data []byte, pos uint) uint64 {
	at := pos >> 3
	return binary.BigEndian.Uint64(data[at:at+8]) << (pos & 7)
}

func (s *bitStream) bits(n uint) int {
	value := window(s.stream, s.pos) >> (64 - n)
	s.pos += n
	return int(value)
}

// symbol reads one code. Its symbol is a run of zero coefficients and the size in bits of the value that follows.
func (s *bitStream) symbol(t huffmanTable) (run, size uint, ok bool) {
	next, first, index := window(s.stream, s.pos), uint64(0), uint64(maxCodeLength)
	for i, n := range t[:maxCodeLength] {
		if nth := next>>(63-i&63) - first; nth < uint64(n) {
			s.pos += uint(i) + 1
			return uint(t[index+nth] >> 4), uint(t[index+nth] & 15), true
		}
		first, index = (first+uint64(n))<<1, index+uint64(n)
	}
	return 0, 0, false
}

// skipDC passes a block's first coefficient.
func (s *bitStream) skipDC(t huffmanTable) bool {
	run, size, ok := s.symbol(t)
	s.pos += size
	return ok && run == 0
}

const (
	blockLength = 64
	zeroRun     = 15 // with a size of 0, the run that stands for 16 zeros

	// skipBits is how many bits a skipTable looks at. With more, the tables of a picture outgrow the first-level cache.
	skipBits = 12
)

// skip is as many codes and values as the next bits decide. Its low byte is their
// length, and its high byte the number of coefficients that they pass, plus endOfBlock.
type skip uint16

const (
	endOfBlock = 2 * blockLength
	// noSkip is for a code that is too long for the table, or invalid.
	noSkip skip = blockLength << 8
)

// skipTable has the skip for the next n bits at 1<<n + bits, for each n up to skipBits. The shorter ones serve to fill the longer.
type skipTable [2 << skipBits]skip

// fill makes the entries for n bits that start with a code of t and go on with the codes of rest.
func (table *skipTable) fill(n uint, t huffmanTable, isDC bool, rest *skipTable) {
	entries, symbols := table[1<<n:2<<n], t[maxCodeLength:]
	for length := uint(1); length <= n; length++ {
		for _, symbol := range symbols[:t[length-1]] {
			run, size := skip(symbol>>4), uint(symbol&15)
			first, mine := (run+1)<<8|skip(length+size), entries[:1<<(n-length)]
			switch {
			case isDC && run != 0, size == 0 && run != 0 && run != zeroRun:
				fill(mine, noSkip)
			case !isDC && symbol == 0:
				fill(mine, endOfBlock<<8|skip(length))
			case length+size >= n:
				fill(mine, first)
			default:
				after := 1 << (n - length - size)
				for i, next := range rest[after : 2*after] {
					mine[i] = first
					if (first>>8)+(next>>8)%endOfBlock < blockLength {
						mine[i] += next
					}
				}
				// The value's bits make no difference.
				for ; after < len(mine); after *= 2 {
					copy(mine[after:], mine[:after])
				}
			}
			entries = entries[len(mine):]
		}
		symbols = symbols[t[length-1]:]
	}
	fill(entries, noSkip)
}

func fill(entries []skip, with skip) {
	for i := range entries {
		entries[i] = with
	}
}

// blockCode is the tables for the blocks of one component.
type blockCode struct {
	dc, ac       huffmanTable
	first, later skipTable
}

func (c *blockCode) init(dc, ac huffmanTable) {
	c.dc, c.ac = dc, ac
	for n := range uint(skipBits + 1) {
		c.later.fill(n, ac, false, &c.later)
	}
	c.first.fill(skipBits, dc, true, &c.later)
}

// skipBlock passes a block of a sequential scan, and reports whether its codes are valid.
func (s *bitStream) skipBlock(c *blockCode) bool {
	const shift = 64 - skipBits
	data, table, k := s.stream, &c.first, uint(0)
	for k < blockLength {
		pos := s.pos
		next := window(data, pos)
		e := uint(table[1<<skipBits+next>>shift])
		for k += e >> 8; k < blockLength; k += e >> 8 {
			// The next lookup uses the window that is loaded already, so that it does not wait for memory twice.
			index := next << (e & 63) >> shift
			pos += e & 63
			e = uint(c.later[1<<skipBits+index])
			next = window(data, pos)
		}
		if k-endOfBlock < blockLength {
			s.pos = pos + e&63
			return true
		}
		// The code is long, or the block ends within the skip, so one code is read by itself.
		s.pos, k, table = pos, k-e>>8, &c.later
		if k == 0 {
			if !s.skipDC(c.dc) {
				return false
			}
			k++
			continue
		}
		run, size, ok := s.symbol(c.ac)
		if !ok || size == 0 && run != zeroRun {
			return ok && run == 0
		}
		s.pos, k = s.pos+size, k+run+1
		if size != 0 && k > blockLength {
			return false
		}
	}
	return true
}
