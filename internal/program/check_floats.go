package program

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// FloatClass is a set of the classes of floats that are neither normal nor 0. Stored checks hold its bits.
type FloatClass uint8

// The classes.
const (
	NaN FloatClass = 1 << iota
	PlusInf
	MinusInf
	Subnormal

	Infinite  = PlusInf | MinusInf
	NonFinite = NaN | Infinite
)

// FloatFailure says how the named input fails a check of the kind [CheckFloats] if it holds these classes, or returns "".
func (c *Check) FloatFailure(input string, found FloatClass) string {
	switch found &= c.Refused; {
	case found&NaN != 0:
		return fmt.Sprintf("%q holds a NaN, which TensorRT may turn into a number in %s", input, c.Node)
	case found&Infinite != 0 && c.Limit > 0:
		return fmt.Sprintf("%q holds an infinity or a magnitude of %.2g or more, which could overflow into a NaN that TensorRT may turn into a number in %s",
			input, math.Ldexp(1, c.Limit), c.Node)
	case found&Infinite != 0:
		return fmt.Sprintf("%q holds an infinity, which would become a NaN that TensorRT may turn into a number in %s", input, c.Node)
	case found != 0:
		return fmt.Sprintf("%q holds a subnormal float (below 1.2e-38), which this TensorRT may take for 0 in %s", input, c.Node)
	}
	return ""
}

// FloatBits returns the bits of +Inf and of the least normal number, once for each element that fits a word. They are 0 for other types.
func FloatBits(dt tensor.DataType) (infinity, leastNormal uint64) {
	switch dt {
	case tensor.TypeFloat16:
		return 0x7c00_7c00_7c00_7c00, 0x0400_0400_0400_0400
	case tensor.TypeBFloat16:
		return 0x7f80_7f80_7f80_7f80, 0x0080_0080_0080_0080
	case tensor.TypeFloat32:
		return 0x7f800000_7f800000, 0x00800000_00800000
	case tensor.TypeFloat64:
		return 0x7ff00000_00000000, 0x00100000_00000000
	}
	return 0, 0
}

// LimitBits is [FloatBits] for the least magnitude that counts as infinite.
func (c *Check) LimitBits(dt tensor.DataType) uint64 {
	infinity, normal := FloatBits(dt)
	bias := int(infinity / normal / 2)
	if c.Limit <= 0 || c.Limit > bias {
		return infinity
	}
	return uint64(c.Limit+bias) * normal
}

// FindFloats returns those of the refused classes that occur in data.
func (c *Check) FindFloats(dt tensor.DataType, data []byte) FloatClass {
	if !onnx.IsFloat(dt) {
		return 0
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/8)
	var rest [8]byte
	copy(rest[:], data[8*len(words):])
	limit := c.LimitBits(dt)
	if c.Refused&Subnormal == 0 {
		words = skipBelow(dt, words, limit)
	}
	return c.Refused & (classify(dt, words, limit) | classify(dt, []uint64{binary.NativeEndian.Uint64(rest[:])}, limit))
}

// classify compares the magnitudes of all the elements of a word with a bound at once. It adds so much that the bound carries into the sign bit.
func classify(dt tensor.DataType, words []uint64, limit uint64) (found FloatClass) {
	infinity, normal := FloatBits(dt)
	signs := infinity + normal
	ones := signs >> (dt.Bits() - 1)
	var nan, plus, minus, subnormal uint64
	for _, w := range words {
		size := w &^ signs
		subnormal |= (size + (signs - ones)) &^ (size + infinity)
		if nonFinite := (size + (signs - limit)) & signs; nonFinite != 0 {
			isNaN := size + (normal - ones)
			nan, plus, minus = nan|isNaN, plus|nonFinite&^isNaN&^w, minus|nonFinite&^isNaN&w
		}
	}
	for i, bits := range [...]uint64{nan, plus, minus, subnormal} {
		if bits&signs != 0 {
			found |= 1 << i
		}
	}
	return found
}

// skipBelow drops whole cache lines from the start of words for as long as they hold only magnitudes below the limit. It runs at the speed of memory.
func skipBelow(dt tensor.DataType, words []uint64, limit uint64) []uint64 {
	infinity, normal := FloatBits(dt)
	carry := infinity + normal - limit
	for ; len(words) >= 8; words = words[8:] {
		w := words[:8]
		low := (w[0]&infinity + carry) | (w[1]&infinity + carry) | (w[2]&infinity + carry) | (w[3]&infinity + carry)
		high := (w[4]&infinity + carry) | (w[5]&infinity + carry) | (w[6]&infinity + carry) | (w[7]&infinity + carry)
		if (low|high)&(infinity+normal) != 0 {
			break
		}
	}
	return words
}
