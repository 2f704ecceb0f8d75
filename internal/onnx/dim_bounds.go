package onnx

import (
	"cmp"
	"math"
)

// interval is a range of integers, in which the extremes of int64 stand for no limit.
type interval struct{ low, high int64 }

var unbounded = interval{math.MinInt64, math.MaxInt64}

// Bounds returns limits on d's value. The extremes of int64 stand for no limit. sizes
// gives the limits of an input's axis and, for the zero Axis, of a size that only a run reveals. If it is nil, they are 0 and none.
func (d Dim) Bounds(sizes func(Axis) (low, high int64)) (low, high int64) {
	b := d.bounds(sizes)
	return b.low, b.high
}

func (d Dim) bounds(sizes func(Axis) (low, high int64)) interval {
	if !d.known {
		return unbounded
	}
	total := interval{d.n, d.n}
	for _, t := range d.terms() {
		product := interval{t.scale, t.scale}
		for _, s := range t.factors {
			product = product.corners(s.bounds(sizes), saturatingMul)
		}
		total = total.add(product)
	}
	return total
}

func (s *symbol) bounds(sizes func(Axis) (low, high int64)) interval {
	if s.extreme != nil {
		return *s.extreme.limits
	}
	if s.function == "" && sizes != nil {
		low, high := sizes(*cmp.Or(s.axis, &Axis{}))
		return interval{low, high}
	}
	if s.function == "" {
		return interval{0, math.MaxInt64}
	}
	a := s.args[0].bounds(sizes)
	for _, arg := range s.args[1:] {
		b := arg.bounds(sizes)
		switch s.function {
		case "min":
			a = interval{min(a.low, b.low), min(a.high, b.high)}
		case "max":
			a = interval{max(a.low, b.low), max(a.high, b.high)}
		case "broadcast":
			a = interval{max(min(a.low, b.low), 0), max(a.high, b.high)}
		case "position":
			shifted := a.add(b)
			a = interval{min(shifted.low, max(a.low, 0)), max(a.high, b.high)}
		case "div":
			if b.low < 0 {
				return unbounded
			}
			a = a.corners(interval{max(b.low, 1), max(b.high, 1)}, saturatingDiv)
		}
	}
	return a
}

func (a interval) add(b interval) interval {
	sum := unbounded
	if low := Fixed(a.low).Add(Fixed(b.low)); low.known && min(a.low, b.low) != math.MinInt64 {
		sum.low = low.n
	}
	if high := Fixed(a.high).Add(Fixed(b.high)); high.known && max(a.high, b.high) != math.MaxInt64 {
		sum.high = high.n
	}
	return sum
}

// corners bounds a function that is monotonic in each of its arguments.
func (a interval) corners(b interval, f func(x, y int64) int64) interval {
	p, q, r, s := f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)
	return interval{min(p, q, r, s), max(p, q, r, s)}
}

func isLimitless(n int64) bool { return n == math.MinInt64 || n == math.MaxInt64 }

func saturatingMul(a, b int64) int64 {
	switch p, ok := multiply(a, b); {
	case ok && (p == 0 || !isLimitless(a) && !isLimitless(b)):
		return p
	case (a < 0) != (b < 0):
		return math.MinInt64
	}
	return math.MaxInt64
}

// saturatingDiv takes a positive b.
func saturatingDiv(a, b int64) int64 {
	if isLimitless(a) {
		return a
	}
	return floorDiv(a, b)
}
