package lower

import (
	"math"
	"slices"
)

// An interval holds all the elements of a tensor, or of one of its channels. Its ends may be infinite. They are NaN if an element may be.
type interval struct{ low, high float64 }

var undefined = within(math.NaN())

func within(size float64) interval { return interval{-size, size} }

func exactly(x float64) interval { return interval{x, x} }

// size is the greatest magnitude.
func (a interval) size() float64 { return max(-a.low, a.high) }

func (a interval) hasZero() bool { return a.low < leastNormal && a.high > -leastNormal }

func (a interval) isInfinite() bool { return math.IsInf(a.size(), 1) }

func (a interval) isUndefined() bool { return math.IsNaN(a.size()) }

func (a interval) union(b interval) interval {
	return interval{min(a.low, b.low), max(a.high, b.high)}
}

func (a interval) withZero() interval { return a.union(interval{}) }

func (a interval) negated() interval { return interval{-a.high, -a.low} }

func (a interval) abs() interval { return interval{max(a.low, -a.high, 0), a.size()} }

func (a interval) greater(b interval) interval {
	return interval{max(a.low, b.low), max(a.high, b.high)}
}

func (a interval) lesser(b interval) interval {
	return interval{min(a.low, b.low), min(a.high, b.high)}
}

// rising applies a function that never falls.
func (a interval) rising(f func(float64) float64) interval { return interval{f(a.low), f(a.high)} }

func (a interval) plus(b interval) interval {
	if math.IsNaN(a.low+b.high) || math.IsNaN(a.high+b.low) {
		return undefined
	}
	return interval{a.low + b.low, a.high + b.high}
}

func (a interval) times(b interval) interval {
	if a.isInfinite() && b.hasZero() || b.isInfinite() && a.hasZero() {
		return undefined
	}
	p, q, r, s := a.low*b.low, a.low*b.high, a.high*b.low, a.high*b.high
	return interval{min(p, q, r, s), max(p, q, r, s)}
}

func (a interval) over(b interval) interval {
	if b.hasZero() {
		return undefined
	}
	return a.times(interval{1 / b.high, 1 / b.low})
}

// summed returns a, which holds the partial sums of a layer or a reduction, unless those may overflow and so cancel to a NaN.
func (a interval) summed() interval {
	const headroom = 0x1p8 // for rounding, and for the transforms of Winograd's and FFT kernels
	if a.size()*headroom > math.MaxFloat32 {
		return undefined
	}
	return a
}

// product bounds a sum of that many products.
func product(a, b interval, terms float64) interval {
	return a.summed().times(b.summed()).times(interval{0, terms}).summed()
}

func (a interval) averaged(terms float64) interval { return a.after(a.times(exactly(terms)).summed()) }

// after returns a, unless a step on the way to it may give a NaN.
func (a interval) after(step interval) interval {
	if step.isUndefined() {
		return undefined
	}
	return a
}

// rectified bounds the smooth forms of Relu, such as Gelu and SiLU.
func (a interval) rectified() interval {
	if a.isInfinite() {
		return undefined
	}
	return interval{-1, max(a.high, 0) + 1}
}

// sloped bounds a Relu that has a slope below 0.
func (a interval) sloped(slope interval) interval {
	return a.greater(interval{}).union(a.lesser(interval{}).times(slope))
}

// A bound has one interval for a whole tensor, or one for each channel.
type bound struct {
	channels []interval
	// spatial counts the axes after that of the channels.
	spatial int
}

func (a interval) everywhere() bound { return bound{channels: []interval{a}} }

func (b bound) whole() interval {
	all := b.channels[0]
	for _, a := range b.channels[1:] {
		all = all.union(a)
	}
	return all
}

// along returns an interval for each of that many channels.
func (b bound) along(count, spatial int) []interval {
	if len(b.channels) == count && b.spatial == spatial {
		return b.channels
	}
	return slices.Repeat([]interval{b.whole()}, count)
}

// pooled returns the bound of a result that mixes elements along the last axes.
func (b bound) pooled(axes int) bound {
	if b.spatial != axes {
		return b.whole().everywhere()
	}
	return b
}

func (b bound) each(f func(interval) interval) bound {
	channels := make([]interval, len(b.channels))
	for i, a := range b.channels {
		channels[i] = f(a)
	}
	return bound{channels, b.spatial}
}

// with combines the bounds of two tensors that are broadcast.
func (b bound) with(other bound, f func(a, b interval) interval) bound {
	longer := b
	if len(other.channels) > len(b.channels) {
		longer = other
	}
	count := len(longer.channels)
	channels := slices.Clone(b.along(count, longer.spatial))
	for i, a := range other.along(count, longer.spatial) {
		channels[i] = f(channels[i], a)
	}
	return bound{channels, longer.spatial}
}
