package compare

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// Difference says how a tensor differs from its reference. The errors and the cosine cover the
// elements that are finite on both sides, and are zero if the shapes or types differ.
type Difference struct {
	Name string `json:"name"`
	// Problem says why the tensor is wrong, and is empty if it is within the tolerance.
	Problem   string  `json:"problem,omitempty"`
	Session   Summary `json:"session"`
	Reference Summary `json:"reference"`

	MaxAbsolute float64 `json:"max_absolute"`
	// MaxRelative leaves out the elements whose reference is zero.
	MaxRelative float64 `json:"max_relative"`
	// Cosine is 1 if both sides are all zeros, and 0 if one is or if no element is finite on both.
	Cosine float64 `json:"cosine"`
	// Mismatches counts the elements beyond the tolerance, NaNs and infinities included.
	Mismatches int64 `json:"mismatches"`
}

// Summary describes one side's tensor.
type Summary struct {
	DataType   tensor.DataType `json:"data_type"`
	Shape      tensor.Shape    `json:"shape"`
	NaNs       int64           `json:"nans"`
	Infinities int64           `json:"infinities"`
	// Peak is the largest finite magnitude.
	Peak float64 `json:"peak"`
}

func (d Difference) wrong() bool { return d.Problem != "" }

// overflows reports whether the session has NaNs or infinities that the reference lacks.
func (d Difference) overflows() bool {
	return d.Session.NaNs > d.Reference.NaNs || d.Session.Infinities > d.Reference.Infinities
}

// differ compares two tensors. inner marks one that is not an output of the model. Users cannot choose a
// tolerance for each of those, so the relative part is a share of the reference's peak. NaNs that both
// sides have are accepted there too, since the model may discard them.
func differ(name string, got, want tensor.Tensor, limit Tolerance, inner bool) (d Difference, err error) {
	d.Name = name
	if err := errors.Join(d.Session.fill(got), d.Reference.fill(want)); err != nil {
		return d, fmt.Errorf("cannot compare %q: %w", name, err)
	}
	if got.DataType() != want.DataType() || !got.Shape().Equal(want.Shape()) {
		d.Problem = fmt.Sprintf("it is %s, and the reference is %s", got, want)
		return d, nil
	}
	float, width := onnx.IsFloat(got.DataType()), got.DataType().Bits()/8
	if !float {
		limit.Relative, limit.Cosine = 0, 0
	}
	var dot, gotSquares, wantSquares float64
	var finite, nans, infinities int64
	err = eachPair(got, want, func(i int, g, w float64) {
		switch {
		case math.IsNaN(g) || math.IsNaN(w):
			if !inner || math.IsNaN(g) != math.IsNaN(w) {
				nans++
			}
			return
		case math.IsInf(g, 0) || math.IsInf(w, 0):
			if g != w {
				infinities++
			}
			return
		}
		finite++
		off, scale := min(math.Abs(g-w), math.MaxFloat64), math.Abs(w)
		if !float && off == 0 && !bytes.Equal(got.Bytes()[i*width:][:width], want.Bytes()[i*width:][:width]) {
			off = 1 // at least: a float64 cannot tell all 64-bit integers apart
		}
		d.MaxAbsolute = max(d.MaxAbsolute, off)
		if w != 0 {
			d.MaxRelative = max(d.MaxRelative, min(off/scale, math.MaxFloat64))
		}
		if inner {
			scale = d.Reference.Peak
		}
		if off > limit.Absolute+limit.Relative*scale {
			d.Mismatches++
		}
		// Dividing by the peaks keeps the squares from overflowing.
		g, w = g/max(d.Session.Peak, math.SmallestNonzeroFloat64), w/max(d.Reference.Peak, math.SmallestNonzeroFloat64)
		dot, gotSquares, wantSquares = dot+g*w, gotSquares+g*g, wantSquares+w*w
	})
	total := got.Shape().Len()
	if norms := math.Sqrt(gotSquares * wantSquares); d.MaxAbsolute == 0 && (finite > 0 || nans+infinities == 0) {
		d.Cosine = 1
	} else if norms > 0 {
		d.Cosine = max(-1, min(dot/norms, 1))
	}
	d.Mismatches += nans + infinities
	switch {
	case nans > 0:
		d.Problem = fmt.Sprintf("NaN in %d of %d elements, and in %d of the reference", d.Session.NaNs, total, d.Reference.NaNs)
	case infinities > 0:
		d.Problem = fmt.Sprintf("an infinity that the other side lacks in %d of %d elements", infinities, total)
	case d.Mismatches > 0:
		d.Problem = fmt.Sprintf("beyond the tolerance in %d of %d elements", d.Mismatches, total)
	case limit.Cosine > 0 && d.Cosine < limit.Cosine:
		d.Problem = fmt.Sprintf("the cosine is below %g", limit.Cosine)
	}
	return d, err
}

func (s *Summary) fill(t tensor.Tensor) error {
	if err := t.Validate(); err != nil {
		return err
	}
	s.DataType, s.Shape = t.DataType(), append(tensor.Shape{}, t.Shape()...)
	return eachPair(t, t, func(_ int, v, _ float64) {
		switch {
		case math.IsNaN(v):
			s.NaNs++
		case math.IsInf(v, 0):
			s.Infinities++
		default:
			s.Peak = max(s.Peak, math.Abs(v))
		}
	})
}

// eachPair visits the elements of two tensors of one type and shape. It widens them a piece at a time, to save memory.
func eachPair(a, b tensor.Tensor, visit func(i int, a, b float64)) error {
	const piece = 4096
	dt, total := a.DataType(), int(a.Shape().Len())
	width := dt.Bits() / 8
	if width == 0 {
		return fmt.Errorf("%s has no values that Go can read: cast it in the model", dt)
	}
	var values [2][piece]float64
	for at := 0; at < total; at += piece {
		n := min(piece, total-at)
		for side, t := range []tensor.Tensor{a, b} {
			if err := tensor.Convert(tensor.Of(values[side][:n], int64(n)), tensor.FromBytes(dt, t.Bytes()[at*width:][:n*width], int64(n))); err != nil {
				return err
			}
		}
		for i := range n {
			visit(at+i, values[0][i], values[1][i])
		}
	}
	return nil
}
