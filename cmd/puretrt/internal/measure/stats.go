// Package measure times engines and sessions, for the commands bench and trtexec.
//
// A [Timer] times the copies and the computation with CUDA events, and [Layers] times each layer.
// [Bench] does both, and times whole calls from the host, for each batch size and number of callers.
package measure

import (
	"math"
	"time"
)

// Times is a set of durations in milliseconds, in ascending order. Its figures are 0 if it is empty.
type Times []float64

// Ms converts to milliseconds.
func Ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Percentile returns the shortest time that p percent of the times do not exceed. It never interpolates.
func (t Times) Percentile(p float64) float64 {
	if len(t) == 0 {
		return 0
	}
	// Without the margin, floating-point error would make 0.1% of 1000 times 0 and not 1.
	above := int((100-p)*float64(len(t))/100 + 1e-9)
	return t[max(len(t)-1-above, 0)]
}

// Median returns the middle time, or the mean of the middle two.
func (t Times) Median() float64 {
	if len(t) == 0 {
		return 0
	}
	return (t[(len(t)-1)/2] + t[len(t)/2]) / 2
}

// Sum adds the times up.
func (t Times) Sum() (sum float64) {
	for _, v := range t {
		sum += v
	}
	return sum
}

// Mean returns the average.
func (t Times) Mean() float64 { return t.Sum() / float64(max(len(t), 1)) }

// Variation returns the standard deviation as a percentage of the mean.
func (t Times) Variation() float64 {
	mean, squares := t.Mean(), 0.0
	if mean == 0 {
		return 0
	}
	for _, v := range t {
		squares += (v - mean) * (v - mean)
	}
	return 100 * math.Sqrt(squares/float64(len(t))) / mean
}

// Summary is what a report keeps of a set of times.
type Summary struct {
	Min    float64 `json:"min"`
	Mean   float64 `json:"mean"`
	Median float64 `json:"median"`
	P90    float64 `json:"p90"`
	P95    float64 `json:"p95"`
	P99    float64 `json:"p99"`
	Max    float64 `json:"max"`
}

// Summary returns the usual figures.
func (t Times) Summary() Summary {
	return Summary{t.Percentile(0), t.Mean(), t.Median(), t.Percentile(90), t.Percentile(95), t.Percentile(99), t.Percentile(100)}
}
