package onnx

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Dim is an integer that is known before the model runs, as a number or as a formula:
// a size, or an element of a tensor that is computed from sizes. A formula is a sum of
// products of symbols, kept in one canonical form so that it can be compared.
// The zero Dim is unknown, and so is any result that it takes part in or that overflows.
type Dim struct {
	known bool
	n     int64    // the constant term
	sum   *formula // the other terms, or nil
}

// Axis is an axis of one of the model's inputs. Axes that the file gives one name are all the first of them.
type Axis struct {
	Input string
	Index int
}

type formula struct {
	terms []term // sorted by key
	key   string
}

type term struct {
	scale   int64
	factors []*symbol // sorted by key
	key     string    // of the factors
}

// symbol is an input's axis, a size that only a run reveals, or a function of other Dims.
type symbol struct {
	key      string
	axis     *Axis
	function string // one of those that combine knows, or ""
	args     []Dim
	extreme  *extreme // set if the symbol is an input's least or greatest element
}

// maxFormula bounds the text of a formula, and so the time that any operation takes.
const maxFormula = 400

// Fixed returns the Dim that is always n.
func Fixed(n int64) Dim { return Dim{known: true, n: n} }

func (s *symbol) dim() Dim { return newDim(0, []term{{1, []*symbol{s}, s.key}}) }

func axisDim(a Axis, number int) Dim {
	return (&symbol{key: "in" + strconv.Itoa(number) + "." + strconv.Itoa(a.Index), axis: &a}).dim()
}

func call(function string, args ...Dim) Dim {
	texts := make([]string, len(args))
	for i, d := range args {
		if !d.known {
			return Dim{}
		}
		texts[i] = d.String()
	}
	return (&symbol{key: function + "(" + strings.Join(texts, ",") + ")", function: function, args: args}).dim()
}

// newDim puts terms, which it takes over, in canonical form.
func newDim(n int64, terms []term) Dim {
	slices.SortFunc(terms, func(a, b term) int { return cmp.Compare(a.key, b.key) })
	merged := terms[:0]
	for _, t := range terms {
		last := len(merged) - 1
		if last < 0 || merged[last].key != t.key {
			merged = append(merged, t)
			continue
		}
		scale := Fixed(merged[last].scale).Add(Fixed(t.scale))
		if !scale.known {
			return Dim{}
		}
		merged[last].scale = scale.n
	}
	merged = slices.DeleteFunc(merged, func(t term) bool { return t.scale == 0 })
	if len(merged) == 0 {
		return Fixed(n)
	}
	var key []byte
	for i, t := range merged {
		if i > 0 && t.scale > 0 {
			key = append(key, '+')
		}
		if t.scale != 1 {
			key = append(strconv.AppendInt(key, t.scale, 10), '*')
		}
		key = append(key, t.key...)
	}
	if len(key) > maxFormula {
		return Dim{}
	}
	return Dim{true, n, &formula{merged, string(key)}}
}

func newTerm(scale int64, factors []*symbol) term {
	slices.SortFunc(factors, func(a, b *symbol) int { return cmp.Compare(a.key, b.key) })
	keys := make([]string, len(factors))
	for i, s := range factors {
		keys[i] = s.key
	}
	return term{scale, factors, strings.Join(keys, "*")}
}

func (d Dim) terms() []term {
	if d.sum == nil {
		return nil
	}
	return d.sum.terms
}

// allTerms includes the constant one, unless that is 0.
func (d Dim) allTerms() []term {
	if d.n == 0 {
		return d.terms()
	}
	return append(slices.Clip(d.terms()), term{scale: d.n})
}

// lone returns the symbol that d is, or nil if it is anything more or less.
func (d Dim) lone() *symbol {
	if t := d.terms(); d.n == 0 && len(t) == 1 && t[0].scale == 1 && len(t[0].factors) == 1 {
		return t[0].factors[0]
	}
	return nil
}

// Known reports whether d is a number or a formula.
func (d Dim) Known() bool { return d.known }

// Int returns the number that d is, if it is the same in every run.
func (d Dim) Int() (int64, bool) { return d.n, d.known && d.sum == nil }

// Is reports whether d is n in every run.
func (d Dim) Is(n int64) bool { return d.known && d.sum == nil && d.n == n }

// Equal reports whether d and e, of one indexed model, are known to be the same in every run.
func (d Dim) Equal(e Dim) bool {
	return d.known && e.known && d.n == e.n && (d.sum == e.sum || d.sum != nil && e.sum != nil && d.sum.key == e.sum.key)
}

// String gives the formula. "in0.1" is axis 1 of the first input, and "n7" a size that only a run reveals.
func (d Dim) String() string {
	switch {
	case !d.known:
		return "?"
	case d.sum == nil:
		return strconv.FormatInt(d.n, 10)
	case d.n == 0:
		return d.sum.key
	}
	return fmt.Sprintf("%s%+d", d.sum.key, d.n)
}

// Add returns d + e.
func (d Dim) Add(e Dim) Dim {
	n := d.n + e.n
	switch {
	case !d.known || !e.known || (n > d.n) != (e.n > 0):
		return Dim{}
	case d.sum == nil || e.sum == nil:
		return Dim{true, n, cmp.Or(d.sum, e.sum)}
	}
	return newDim(n, slices.Concat(d.terms(), e.terms()))
}

// Sub returns d - e.
func (d Dim) Sub(e Dim) Dim {
	if d.Equal(e) {
		return Fixed(0)
	}
	return d.Add(e.Mul(Fixed(-1)))
}

func multiply(a, b int64) (int64, bool) {
	p := a * b
	return p, a == 0 || p/a == b && (a != -1 || b != math.MinInt64)
}

// Mul returns d * e.
func (d Dim) Mul(e Dim) Dim {
	n, ok := multiply(d.n, e.n)
	switch {
	case !d.known || !e.known || !ok:
		return Dim{}
	case d.sum == nil && e.sum == nil:
		return Fixed(n)
	case d.Is(1):
		return e
	case e.Is(1):
		return d
	}
	var terms []term
	for _, a := range d.allTerms() {
		for _, b := range e.allTerms() {
			scale, ok := multiply(a.scale, b.scale)
			if !ok {
				return Dim{}
			}
			if factors := slices.Concat(a.factors, b.factors); len(factors) > 0 {
				terms = append(terms, newTerm(scale, factors))
			}
		}
	}
	return newDim(n, terms)
}

// Product multiplies sizes, as for the number of elements of a shape.
func Product(dims []Dim) Dim {
	p := Fixed(1)
	for _, d := range dims {
		p = p.Mul(d)
	}
	return p
}

// FloorDiv returns d / e, rounded down, for the runs in which e is not 0.
func (d Dim) FloorDiv(e Dim) Dim {
	switch {
	case !d.known || !e.known || e.Is(0):
		return Dim{}
	case e.Is(-1):
		return d.Mul(e)
	case d.sum == nil && e.sum == nil:
		return Fixed(floorDiv(d.n, e.n))
	case d.Equal(e):
		return Fixed(1)
	}
	divisor := e.allTerms()
	if len(divisor) > 1 {
		return call("div", d, e)
	}
	// The terms that divide exactly come out of the rounding.
	whole, rest := Fixed(0), Fixed(0)
	for _, t := range d.allTerms() {
		if q, ok := t.divide(divisor[0]); ok {
			whole = whole.Add(q.dim())
		} else {
			rest = rest.Add(t.dim())
		}
	}
	if rest.sum == nil && e.sum == nil {
		return whole.Add(rest.FloorDiv(e))
	}
	if rest.Is(0) {
		return whole
	}
	if e.sum != nil || e.n < 0 {
		return whole.Add(call("div", rest, e))
	}
	carried := floorDiv(rest.n, e.n)
	whole, rest.n = whole.Add(Fixed(carried)), rest.n-carried*e.n
	// Two divisions by positive numbers are one, which keeps the sizes behind many strides short.
	if s := (Dim{true, 0, rest.sum}).lone(); s != nil && s.function == "div" && s.args[1].sum == nil && s.args[1].n > 0 {
		return whole.Add(s.args[0].Add(Fixed(rest.n).Mul(s.args[1])).FloorDiv(s.args[1].Mul(e)))
	}
	return whole.Add(call("div", rest, e))
}

func floorDiv(a, b int64) int64 {
	if a%b != 0 && (a < 0) != (b < 0) {
		return a/b - 1
	}
	return a / b
}

func (d Dim) ceilDiv(e Dim) Dim { return d.Add(e).Sub(Fixed(1)).FloorDiv(e) }

func (t term) dim() Dim {
	if len(t.factors) == 0 {
		return Fixed(t.scale)
	}
	return newDim(0, []term{t})
}

func (t term) divide(by term) (term, bool) {
	factors := slices.Clone(t.factors)
	for _, s := range by.factors {
		i := slices.IndexFunc(factors, func(f *symbol) bool { return f.key == s.key })
		if i < 0 {
			return term{}, false
		}
		factors = slices.Delete(factors, i, i+1)
	}
	return newTerm(t.scale/by.scale, factors), t.scale%by.scale == 0
}

// AtMost reports whether d <= e is known to hold in every run.
func (d Dim) AtMost(e Dim) bool {
	if d.known && e.known && d.sum == nil && e.sum == nil {
		return d.n <= e.n
	}
	if low, _ := e.Sub(d).Bounds(nil); low >= 0 {
		return true
	}
	if s := d.lone(); s != nil && s.function == "min" {
		return s.args[0].Equal(e) || s.args[1].Equal(e)
	}
	s := e.lone()
	return s != nil && s.function == "max" && (s.args[0].Equal(d) || s.args[1].Equal(d))
}

// Min returns the lesser of d and e.
func (d Dim) Min(e Dim) Dim {
	switch {
	case d.AtMost(e):
		return d
	case e.AtMost(d):
		return e
	}
	return call("min", canonical(d, e)...)
}

// Max returns the greater of d and e.
func (d Dim) Max(e Dim) Dim {
	switch {
	case d.AtMost(e):
		return e
	case e.AtMost(d):
		return d
	}
	return call("max", canonical(d, e)...)
}

// canonical sorts the arguments of a function whose order does not matter, and drops repeated ones.
func canonical(args ...Dim) []Dim {
	slices.SortFunc(args, func(a, b Dim) int { return cmp.Compare(a.String(), b.String()) })
	return slices.CompactFunc(args, Dim.Equal)
}

// broadcast returns the size that two sizes broadcast to, in the runs in which they do.
func (d Dim) broadcast(e Dim) Dim {
	switch {
	case e.Is(1) || d.Equal(e):
		return d
	case d.Is(1):
		return e
	case d.known && d.sum == nil:
		return d
	case e.known && e.sum == nil, d.clamps(e):
		return e
	case e.clamps(d):
		return d
	}
	var args []Dim
	for _, x := range []Dim{d, e} {
		if s := x.lone(); s != nil && s.function == "broadcast" {
			args = append(args, s.args...)
		} else {
			args = append(args, x)
		}
	}
	return call("broadcast", canonical(args...)...)
}

// clamps reports whether d is e with a positive upper limit, and so is 1 whenever e is.
// The rows taken from a table of positions have such a size.
func (d Dim) clamps(e Dim) bool {
	s := d.lone()
	return s != nil && s.function == "min" && slices.ContainsFunc(s.args, e.Equal) && slices.ContainsFunc(s.args, Fixed(1).AtMost)
}

// position returns the index d into an axis of the given size, counted from the start even if d is negative.
func (d Dim) position(size Dim) Dim {
	switch {
	case Fixed(0).AtMost(d):
		return d
	case d.AtMost(Fixed(-1)):
		return d.Add(size)
	}
	return call("position", d, size)
}
