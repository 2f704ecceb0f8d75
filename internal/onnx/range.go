package onnx

import (
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/tensor"
)

// Range bounds the elements of an integer tensor, as they would be if nothing overflowed. The bounds are formulas
// of the inputs' sizes and of their least and greatest elements. The zero Range says nothing.
type Range struct {
	Low, High Dim
	// Tight says that the tensor holds both bounds, unless it is empty. A bound outside some limit then proves an element to be.
	Tight bool
}

// extreme is the least or the greatest element of an input.
type extreme struct {
	input, which string
	limits       *interval // shared by the two
}

func between(low, high int64) Range { return Range{Low: Fixed(low), High: Fixed(high)} }

func point(d Dim) Range { return Range{d, d, d.Known()} }

// positions is the range of an index into an axis.
func positions(size Dim) Range { return Range{Low: Fixed(0), High: size.Sub(Fixed(1))} }

// IsPoint reports whether all elements are the same.
func (r Range) IsPoint() bool { return r.Low.Equal(r.High) }

// NonNegative reports whether no element is below 0, in any run.
func (r Range) NonNegative() bool { return Fixed(0).AtMost(r.Low) }

// Within reports whether the elements lie in [-size, size), in every run.
func (r Range) Within(size Dim) bool {
	return r.High.AtMost(size.Sub(Fixed(1))) && (r.NonNegative() || negate(size).AtMost(r.Low))
}

// Magnitude bounds the absolute values.
func (r Range) Magnitude() Dim {
	if r.NonNegative() {
		return r.High
	}
	return negate(r.Low).Max(r.High)
}

// Scaled returns the range of a sum of count elements.
func (r Range) Scaled(count Dim) Range {
	return Range{Low: r.Low.Min(Fixed(0)).Mul(count), High: r.High.Max(Fixed(0)).Mul(count)}
}

func (r Range) loose() Range { return Range{Low: r.Low, High: r.High} }

func (r Range) negated() Range { return Range{negate(r.High), negate(r.Low), r.Tight} }

func (r Range) union(s Range) Range {
	return Range{r.Low.Min(s.Low), r.High.Max(s.High), r.Tight && s.Tight}
}

func negate(d Dim) Dim { return d.Mul(Fixed(-1)) }

// Ranges finds the ranges of a model's integer tensors on demand, each once.
type Ranges struct {
	known map[*Value]Range
	// magnitudes caches the bounds of floats.
	magnitudes map[*Value]Dim
	// counts has, by the key of its symbol, a bound on the number of results of each NonZero and NonMaxSuppression.
	counts map[string]Dim
	// trips has, for the iteration number of each Loop, its trip count or nil.
	trips map[*Value]*Value
	// origins has, by value ID, what each value is computed from.
	origins []origin
}

type origin uint8

const (
	fromData      origin = 1 << iota // the elements of an input, or random numbers
	fromDataShape                    // a size that depends on such data
	dataShaped                       // its own shape may depend on data
)

var (
	shapeReaders   = Ops("Shape Size")
	dataShapers    = Ops("Compress NonMaxSuppression NonZero Unique")
	randomSources  = Ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
	shapedByValues = Ops("Expand Pad Reshape Slice Tile TopK")
)

// Ranges starts the analysis of a main graph.
func (g *Graph) Ranges() *Ranges {
	r := &Ranges{known: map[*Value]Range{}, magnitudes: map[*Value]Dim{}, counts: map[string]Dim{}, trips: map[*Value]*Value{}, origins: make([]origin, g.ValueCount())}
	r.trace(g)
	return r
}

func (r *Ranges) trace(g *Graph) {
	for _, v := range g.Inputs {
		if v.Constant == nil {
			r.origins[v.ID] = fromData
		}
	}
	for _, n := range g.Nodes {
		var o origin
		for i, v := range n.In {
			if v == nil {
				continue
			}
			o |= r.origins[v.ID]
			if r.origins[v.ID]&fromData != 0 && (i > 0 && shapedByValues[n.Op()] || n.Op() == "Range") {
				o |= dataShaped
			}
		}
		switch n.Op() {
		case "NonZero":
			r.boundCount(n.Result(0).Dim(1), n.Operand(0))
		case "NonMaxSuppression":
			r.boundCount(n.Result(0).Dim(0), n.Operand(1))
		}
		for _, body := range n.Bodies {
			if n.Op() == "Loop" && len(body.Inputs) > 0 {
				r.trips[body.Inputs[0]] = n.Operand(0)
			}
			r.trace(body)
			o |= fromData
		}
		switch {
		case shapeReaders[n.Op()] && o&dataShaped != 0:
			o = fromDataShape
		case shapeReaders[n.Op()]:
			o = 0
		case randomSources[n.Op()]:
			o |= fromData
		case dataShapers[n.Op()] && o&fromData != 0, o&fromDataShape != 0:
			o |= dataShaped
		}
		for _, v := range n.Out {
			if v != nil {
				r.origins[v.ID] = o
			}
		}
	}
}

// boundCount notes that a count is at most the number of v's elements.
func (r *Ranges) boundCount(count Dim, v *Value) {
	if s := count.lone(); s != nil && v.Rank() >= 0 {
		r.counts[s.key] = r.ceiling(Product(v.Dims))
	}
}

// WithoutCounts returns a wider range, which holds whatever a NonZero or NonMaxSuppression finds.
func (r *Ranges) WithoutCounts(narrow Range) Range {
	most := r.ceiling(narrow.Magnitude())
	return Range{Low: negate(most), High: most}
}

// ceiling bounds the magnitude of a formula of sizes, with each count at its greatest.
func (r *Ranges) ceiling(d Dim) Dim {
	total := Dim{known: d.known}
	for _, t := range d.allTerms() {
		product := Fixed(max(t.scale, -t.scale))
		for _, s := range t.factors {
			factor, counted := r.counts[s.key]
			switch {
			case counted:
			case s.extreme != nil:
				return Dim{}
			case s.function == "":
				factor = s.dim()
			default: // No function exceeds the sum of its arguments' magnitudes.
				factor = Fixed(0)
				for _, arg := range s.args {
					factor = factor.Add(r.ceiling(arg))
				}
			}
			product = product.Mul(factor)
		}
		total = total.Add(product)
	}
	return total
}

// FromShapes reports whether v is computed from sizes and constants alone.
func (r *Ranges) FromShapes(v *Value) bool { return r.origins[v.ID]&fromData == 0 }

// FromDataShapes reports whether v is computed from a size that may depend on data.
func (r *Ranges) FromDataShapes(v *Value) bool {
	return r.origins[v.ID]&(fromDataShape|dataShaped) != 0
}

// DataShaped reports whether the shape of v may depend on data, as that of NonZero's result does.
func (r *Ranges) DataShaped(v *Value) bool { return r.origins[v.ID]&dataShaped != 0 }

// Assume narrows the range of an input, whose elements have been checked to lie in [-size, size).
// It does nothing unless checked is the range of an input and size is fixed.
func (r *Ranges) Assume(checked Range, size Dim) {
	low, high := checked.Low.lone(), checked.High.lone()
	n, fixed := size.Int()
	if fixed && low != nil && high != nil && low.extreme != nil && high.extreme != nil && low.extreme.limits == high.extreme.limits {
		limits := low.extreme.limits
		*limits = interval{max(limits.low, -n), min(limits.high, n-1)}
	}
}

// Of returns the range of v, which may be nil.
func (r *Ranges) Of(v *Value) Range {
	if v == nil {
		return Range{}
	}
	found, ok := r.known[v]
	if !ok {
		found = r.find(v)
		r.known[v] = found
	}
	return found
}

func (r *Ranges) find(v *Value) Range {
	t := v.Type.DataType()
	limits, isInteger := wholeRanges[t]
	if !isInteger {
		return Range{}
	}
	if ints, ok := v.Ints(); ok {
		return rangeOfInts(ints)
	}
	if elements := v.Elements(); len(elements) > 0 {
		all := point(elements[0])
		for _, e := range elements[1:] {
			all = all.union(point(e))
		}
		if all.Low.Known() && all.High.Known() {
			return all
		}
	}
	if trips, ok := r.trips[v]; ok {
		return positions(r.Of(trips).High)
	}
	var found Range
	switch {
	case v.IsInput && (t == tensor.TypeInt32 || t == tensor.TypeInt64):
		bound := func(which string) Dim {
			return (&symbol{key: which + strconv.Itoa(v.ID), extreme: &extreme{v.Name, which, &limits}}).dim()
		}
		return Range{bound("least"), bound("greatest"), true}
	case v.Producer != nil:
		found = r.result(v.Producer, slices.Index(v.Producer.Out, v))
	}
	// Unlike int32 and int64, the other types are often meant to wrap around.
	switch {
	case t == tensor.TypeInt32 || t == tensor.TypeInt64, Fixed(limits.low).AtMost(found.Low) && found.High.AtMost(Fixed(limits.high)):
		return found
	case t == tensor.TypeUint32 || t == tensor.TypeUint64:
		return Range{}
	}
	return between(limits.low, limits.high)
}

func rangeOfInts(ints []int64) Range {
	if len(ints) == 0 {
		return between(0, -1)
	}
	return Range{Fixed(slices.Min(ints)), Fixed(slices.Max(ints)), true}
}

// Along returns the range of the elements of v that are at position i of an axis, which may count from the end.
func (r *Ranges) Along(v *Value, axis int, i int64) Range {
	if axis < 0 {
		axis += v.Rank()
	}
	if axis < 0 || v.Dim(axis).Is(1) {
		whole := r.Of(v)
		whole.Tight = whole.Tight && axis >= 0
		return whole
	}
	if size, _ := v.Dim(axis).Int(); axis == v.Rank()-1 && i < size {
		if ints, ok := v.Ints(); ok {
			var column []int64
			for row := range slices.Chunk(ints, int(size)) {
				column = append(column, row[i])
			}
			return rangeOfInts(column)
		}
		if elements := v.Elements(); int64(len(elements)) == size && elements[i].Known() {
			return point(elements[i])
		}
	}
	n := v.Producer
	switch v.From() {
	case "Identity", "Cast":
		if t := v.Type.DataType(); t == tensor.TypeInt32 || t == tensor.TypeInt64 {
			return r.Along(n.Operand(0), axis, i)
		}
	case "Transpose":
		if perm := n.AttrInts("perm"); axis < len(perm) {
			return r.Along(n.Operand(0), int(perm[axis]), i)
		}
		return r.Along(n.Operand(0), -1-axis, i)
	case "Concat":
		if along := int(n.AttrInt("axis", 0)); along != axis && along != axis-v.Rank() {
			break
		}
		for _, part := range n.In {
			size, fixed := part.Dim(axis).Int()
			if !fixed {
				break
			}
			if i < size {
				return r.Along(part, axis, i)
			}
			i -= size
		}
	case "NonZero":
		if axis == 0 {
			return positions(n.Operand(0).Dim(int(i)))
		}
	case "NonMaxSuppression":
		if axis == 1 { // batch item, class and box are the axes of the scores
			return positions(n.Operand(1).Dim(int(i)))
		}
	}
	return r.Of(v).loose()
}
