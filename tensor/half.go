package tensor

import (
	"math"
	"strconv"

	"github.com/x448/float16"
)

// Float16 holds the bits of an IEEE 754 half-precision number. Make one with
// [NewFloat16]: the conversion Float16(1) sets the bits, not the value.
type Float16 uint16

// NewFloat16 rounds f to the nearest Float16, ties to even. Values too large
// for it become infinite.
func NewFloat16(f float32) Float16 { return Float16(float16.Fromfloat32(f)) }

// Float32 returns the value, which is always exact.
func (h Float16) Float32() float32 { return float16.Float16(h).Float32() }

// String formats the value in decimal.
func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// BFloat16 holds the upper 16 bits of a float32. Make one with [NewBFloat16].
type BFloat16 uint16

// NewBFloat16 rounds f to the nearest BFloat16, ties to even.
func NewBFloat16(f float32) BFloat16 {
	b := math.Float32bits(f)
	if b&0x7fffffff > 0x7f800000 {
		// Rounding could turn a NaN into an infinity or a zero.
		return BFloat16(b>>16 | 0x40)
	}
	return BFloat16((b + 0x7fff + b>>16&1) >> 16)
}

// Float32 returns the value, which is always exact.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

// String formats the value in decimal.
func (h BFloat16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }
