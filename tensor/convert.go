package tensor

import (
	"fmt"
	"math"
)

// Convert writes the elements of src into dst's memory, in dst's type, without
// allocating. Both must have the same number of elements and must not overlap.
// The types must be the same, or both be among those of [Element].
//
// A value that does not fit an integer type, NaN included, is an error that
// gives its index, and leaves dst partly written. Fractions are cut toward zero.
// Floating-point types round to nearest even and overflow to infinity. Any value
// but zero is true, and true is 1.
func Convert(dst, src Tensor) error {
	if err := src.Validate(); err != nil {
		return fmt.Errorf("convert: source: %w", err)
	}
	if err := dst.Validate(); err != nil {
		return fmt.Errorf("convert: destination: %w", err)
	}
	if dst.shape.Len() != src.shape.Len() {
		return fmt.Errorf("cannot convert %s into %s: the numbers of elements differ", src, dst)
	}
	if dst.dtype == TypeString || src.dtype == TypeString {
		return fmt.Errorf("cannot convert %s into %s: strings have no fixed size", src, dst)
	}
	if dst.dtype == src.dtype {
		copy(dst.data, src.data)
		return nil
	}
	if !isElement(dst.dtype) || !isElement(src.dtype) {
		return fmt.Errorf("cannot convert %s to %s: 8-bit floats and packed types travel only as bytes", src.dtype, dst.dtype)
	}
	switch src.dtype {
	case TypeFloat32:
		return store(dst, view[float32](src.data), 0)
	case TypeFloat64:
		return store(dst, view[float64](src.data), 0)
	case TypeInt8:
		return store(dst, view[int8](src.data), 0)
	case TypeInt16:
		return store(dst, view[int16](src.data), 0)
	case TypeInt32:
		return store(dst, view[int32](src.data), 0)
	case TypeInt64:
		return store(dst, view[int64](src.data), 0)
	case TypeUint8:
		return store(dst, src.data, 0)
	case TypeUint16:
		return store(dst, view[uint16](src.data), 0)
	case TypeUint32:
		return store(dst, view[uint32](src.data), 0)
	case TypeUint64:
		return store(dst, view[uint64](src.data), 0)
	}
	return viaFloat32(dst, src)
}

type (
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	float  interface{ float32 | float64 }
	number interface{ integer | float }
)

func isElement(dt DataType) bool {
	return dt >= TypeFloat32 && dt <= TypeUint64 && dt.Bits() > 0 || dt == TypeBFloat16
}

// viaFloat32 converts halves and bools, which float32 holds exactly.
func viaFloat32(dst, src Tensor) error {
	if dst.dtype == TypeFloat32 {
		widen(view[float32](dst.data), src, 0)
		return nil
	}
	var buf [512]float32
	for at, n := 0, int(src.shape.Len()); at < n; at += len(buf) {
		part := buf[:min(len(buf), n-at)]
		widen(part, src, at)
		if err := store(dst, part, at); err != nil {
			return err
		}
	}
	return nil
}

func widen(dst []float32, src Tensor, at int) {
	switch src.dtype {
	case TypeFloat16:
		for i, v := range view[Float16](src.data)[at:][:len(dst)] {
			// Normal numbers only need their exponent's bias changed.
			if e := v & 0x7c00; e != 0 && e != 0x7c00 {
				dst[i] = math.Float32frombits(uint32(v&0x8000)<<16 | (uint32(v&0x7fff)<<13 + 112<<23))
			} else {
				dst[i] = v.Float32()
			}
		}
	case TypeBFloat16:
		for i, v := range view[BFloat16](src.data)[at:][:len(dst)] {
			dst[i] = v.Float32()
		}
	default:
		for i, v := range src.data[at:][:len(dst)] {
			dst[i] = float32(min(v, 1))
		}
	}
}

// store writes src to dst, starting at element at.
func store[S number](dst Tensor, src []S, at int) error {
	switch dst.dtype {
	case TypeFloat32:
		cast(view[float32](dst.data)[at:], src)
	case TypeFloat64:
		cast(view[float64](dst.data)[at:], src)
	case TypeFloat16:
		out := view[Float16](dst.data)[at:][:len(src)]
		for i, v := range src {
			f := roundToOdd(v)
			b := math.Float32bits(f)
			// Results that are normal numbers need only rounding and a new bias.
			if a := b & 0x7fffffff; a >= 113<<23 && a < 143<<23 {
				out[i] = Float16(b>>16&0x8000 | (a-112<<23+0xfff+a>>13&1)>>13)
			} else {
				out[i] = NewFloat16(f)
			}
		}
	case TypeBFloat16:
		out := view[BFloat16](dst.data)[at:][:len(src)]
		for i, v := range src {
			out[i] = NewBFloat16(roundToOdd(float64(v)))
		}
	case TypeBool:
		out := view[bool](dst.data)[at:][:len(src)]
		for i, v := range src {
			out[i] = v != 0
		}
	case TypeInt8:
		return truncate[int8](dst, src, at, -1<<7, 1<<7)
	case TypeInt16:
		return truncate[int16](dst, src, at, -1<<15, 1<<15)
	case TypeInt32:
		return truncate[int32](dst, src, at, -1<<31, 1<<31)
	case TypeInt64:
		return truncate[int64](dst, src, at, -1<<63, 1<<63)
	case TypeUint8:
		return truncate[uint8](dst, src, at, 0, 1<<8)
	case TypeUint16:
		return truncate[uint16](dst, src, at, 0, 1<<16)
	case TypeUint32:
		return truncate[uint32](dst, src, at, 0, 1<<32)
	case TypeUint64:
		return truncate[uint64](dst, src, at, 0, 1<<64)
	}
	return nil
}

func cast[D float, S number](dst []D, src []S) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] = D(v)
	}
}

func narrow[D integer, S number](dst []D, src []S) error {
	dst = dst[:len(src)]
	for i, v := range src {
		d := D(v)
		if S(d) != v || (d < 0) != (v < 0) {
			return rangeError(i, v, TypeOf[D]())
		}
		dst[i] = d
	}
	return nil
}

// truncate accepts whole parts from lo up to, but not including, hi.
func truncate[D integer, S number](dst Tensor, src []S, at int, lo, hi float64) error {
	out := view[D](dst.data)[at:][:len(src)]
	if S(1)/2 == 0 { // S is an integer, which a float64 may not hold
		return narrow(out, src)
	}
	for i, v := range src {
		f := math.Trunc(float64(v))
		if math.IsNaN(f) || f < lo || f >= hi {
			return rangeError(at+i, v, dst.dtype)
		}
		out[i] = D(f)
	}
	return nil
}

func rangeError[S number](index int, value S, dt DataType) error {
	return fmt.Errorf("element %d is %v, which does not fit %s", index, value, dt)
}

// roundToOdd narrows v so that a second rounding, to a half, gives the same
// result as rounding v directly. Nearest-even twice can be one step off.
func roundToOdd[S number](v S) float32 {
	f := float32(v)
	if S(f) == v {
		return f
	}
	return oddNeighbour(f, float64(v))
}

func oddNeighbour(f float32, v float64) float32 {
	b := math.Float32bits(f)
	if math.Abs(float64(f)) > math.Abs(v) {
		b--
	}
	return math.Float32frombits(b | 1)
}
