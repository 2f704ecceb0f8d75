package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// layout is how requests map onto a model's tensors. It does not change once the model serves.
type layout struct {
	inputs, outputs []ioTensor
	constants       []string // inputs that are built in
	lengths         []int    // of the buckets
	sizes           []int    // of batches; the last is the largest
	// ranges has each input's range under each profile. It is empty if the session rebuilds as shapes grow.
	ranges [][]trt.Range
}

// ioTensor is an input or an output of the model, and how it is padded.
type ioTensor struct {
	tensor.Info
	axis int    // the padded one, or 0
	pad  []byte // one element
}

func newLayout(inputs, outputs []tensor.Info, b Buckets) (layout, error) {
	l := layout{lengths: b.Lengths, sizes: []int{1}}
	for _, in := range inputs {
		l.inputs = append(l.inputs, ioTensor{Info: in})
	}
	for _, out := range outputs {
		l.outputs = append(l.outputs, ioTensor{Info: out})
	}
	if len(b.Lengths) > 0 && l.hasStrings() {
		return l, errors.New("pool options: a model that takes or gives strings cannot have Buckets")
	}
	for _, name := range slices.Sorted(maps.Keys(b.Inputs)) {
		p, err := setPaddedAxis(l.inputs, "input", name, b.Inputs[name].Axis)
		if err != nil {
			return l, err
		}
		value, element := b.Inputs[name].Value, tensor.Zeros(p.DataType)
		if err := tensor.Convert(element, tensor.Of([]float64{value})); err != nil {
			return l, fmt.Errorf("pool options: cannot pad the %s input %q with %v: %w", p.DataType, name, value, err)
		}
		p.pad = element.Bytes()
	}
	for _, name := range slices.Sorted(maps.Keys(b.Outputs)) {
		if _, err := setPaddedAxis(l.outputs, "output", name, b.Outputs[name]); err != nil {
			return l, err
		}
	}
	return l, nil
}

// setPaddedAxis finds a tensor by name, and sets the axis that it is padded on.
func setPaddedAxis(tensors []ioTensor, kind, name string, axis int) (*ioTensor, error) {
	i := slices.IndexFunc(tensors, func(p ioTensor) bool { return p.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("pool options: Buckets names the %s %q, and the model has %q", kind, name, names(tensors))
	}
	p := &tensors[i]
	p.axis = cmp.Or(axis, 1)
	switch {
	case p.axis < 0 || p.axis >= len(p.Shape):
		return nil, fmt.Errorf("pool options: Buckets names axis %d of the %s %q, whose shape is %v", p.axis, kind, name, p.Shape)
	case !wholeBytes(p.DataType):
		return nil, fmt.Errorf("pool options: Buckets names the %s %q, whose type %s cannot be padded", kind, name, p.DataType)
	}
	return p, nil
}

func names(tensors []ioTensor) (list []string) {
	for _, p := range tensors {
		list = append(list, p.Name)
	}
	return list
}

func wholeBytes(dt tensor.DataType) bool { return dt.Bits() > 0 && dt.Bits()%8 == 0 }

// hasWholeRows reports whether each row of a tensor starts on a byte.
func hasWholeRows(dt tensor.DataType) bool { return wholeBytes(dt) || dt == tensor.TypeString }

// checkLengths refuses buckets that an axis of fixed size cannot take.
func (l *layout) checkLengths() error {
	for _, in := range l.inputs {
		if in.axis > 0 && in.Shape[in.axis] >= 0 && !slices.Equal(l.lengths, []int{int(in.Shape[in.axis])}) {
			return fmt.Errorf("pool options: the input %q has the shape %v, so Buckets can only have the length %d", in.Name, in.Shape, in.Shape[in.axis])
		}
	}
	return nil
}

// whyUnbatched returns why the declared shapes rule out batching, or "".
// A shape tensor always rules it out, since its own shape is fixed.
func (l *layout) whyUnbatched() string {
	if len(l.inputs) == 0 {
		return "the model has no input"
	}
	for i, p := range slices.Concat(l.inputs, l.outputs) {
		kind := "input"
		if i >= len(l.inputs) {
			kind = "output"
		}
		switch {
		case p.Shape == nil && kind == "output": // The probe finds its shape.
		case len(p.Shape) == 0 || p.Shape[0] >= 0:
			return fmt.Sprintf("the %s %q has the shape %v, whose first axis is not dynamic", kind, p.Name, p.Shape)
		case !hasWholeRows(p.DataType):
			return fmt.Sprintf("the rows of the %s %q, of type %s, need not start on a byte", kind, p.Name, p.DataType)
		}
	}
	return ""
}

// profile returns the profile for every shape that can reach the model, or nil if
// that is not known or every shape is fixed. maxBatch is 0 if requests are not joined.
func (l *layout) profile(maxBatch int) trt.Profile {
	var profile trt.Profile
	for _, in := range l.inputs {
		if in.Shape == nil {
			return nil
		}
		if in.Shape.Len() >= 0 {
			continue
		}
		low, high := slices.Clone(in.Shape), slices.Clone(in.Shape)
		for axis, n := range in.Shape {
			switch {
			case n >= 0:
			case axis == 0 && maxBatch > 0:
				low[axis], high[axis] = 1, int64(maxBatch)
			case axis > 0 && axis == in.axis:
				low[axis], high[axis] = int64(l.lengths[0]), int64(l.lengths[len(l.lengths)-1])
			default:
				return nil
			}
		}
		if profile == nil {
			profile = trt.Profile{}
		}
		profile[in.Name] = trt.Range{Min: low, Opt: slices.Clone(high), Max: high}
	}
	return profile
}

// setProfiles keeps the profiles, in the order of the inputs, and drops the batch sizes that are beyond them all.
func (l *layout) setProfiles(profiles []trt.Profile) {
	most := 0
	for _, profile := range profiles {
		ranges, rows := make([]trt.Range, len(l.inputs)), l.maxBatch()
		for i, in := range l.inputs {
			ranges[i] = in.allowed(profile[in.Name])
			if len(in.Shape) > 0 {
				rows = min(rows, int(ranges[i].Max[0]))
			}
		}
		l.ranges, most = append(l.ranges, ranges), max(most, rows)
	}
	if most > 0 {
		l.sizes = append(slices.DeleteFunc(l.sizes, func(n int) bool { return n >= most }), most)
	}
}

// allowed returns the range of shapes that an input can have. That is r, unless r is empty or
// holds the values of a shape tensor, in which case only the declared shape bounds the input.
func (p *ioTensor) allowed(r trt.Range) trt.Range {
	if rank := len(p.Shape); p.Shape.Len() < 0 && len(r.Min) == rank && len(r.Opt) == rank && len(r.Max) == rank {
		return r
	}
	r = trt.Range{Min: p.Shape, Opt: p.Shape, Max: slices.Clone(p.Shape)}
	for axis, n := range p.Shape {
		if n < 0 {
			r.Max[axis] = math.MaxInt32
		}
	}
	return r
}

// The most shapes that the default sizes make, with and without buckets. Each shape costs every instance a context and its buffers.
const (
	maxShapes         = 16
	maxBucketedShapes = 48
)

// defaultSizes returns the powers of two up to maxBatch and, from the top down while
// there is room, the sizes halfway between, which keep filler under a third of a batch.
func defaultSizes(maxBatch, buckets int) []int {
	room := maxShapes
	if buckets > 1 {
		room = max(min(maxBucketedShapes/buckets, 9), 2)
	}
	sizes := []int{maxBatch}
	for n := 1; n < maxBatch; n *= 2 {
		sizes = append(sizes, n)
	}
	slices.Sort(sizes)
	for len(sizes) > room { // Small batches are cheap whatever their size.
		sizes = slices.Delete(sizes, 1, 2)
	}
	for i := len(sizes) - 1; i > 0 && len(sizes) < room; i-- {
		if n := sizes[i-1] * 3 / 2; n > 8 && n < sizes[i] {
			sizes = slices.Insert(sizes, i, n)
		}
	}
	return sizes
}

func (l *layout) maxBatch() int { return l.sizes[len(l.sizes)-1] }

// length returns a bucket's length, or 0 without buckets.
func (l *layout) length(bucket int) int {
	if len(l.lengths) == 0 {
		return 0
	}
	return l.lengths[bucket]
}

// rowRange returns the numbers of rows that one profile takes of requests with these shapes, padded
// to a bucket. low is above high if there are none.
func (l *layout) rowRange(ranges []trt.Range, shapes []tensor.Shape, bucket int) (low, high int) {
	low, high = 1, math.MaxInt32
	for i, r := range ranges {
		for axis, n := range shapes[i] {
			if axis == 0 {
				low, high = max(low, int(r.Min[0])), min(high, int(r.Max[0]))
				continue
			}
			if axis == l.inputs[i].axis {
				n = int64(l.lengths[bucket])
			}
			if n < r.Min[axis] || n > r.Max[axis] {
				return 1, 0
			}
		}
	}
	return low, high
}

// maxRows returns the most rows that a batch of such requests can have.
func (l *layout) maxRows(shapes []tensor.Shape, bucket int) (rows int) {
	if len(l.ranges) == 0 {
		return l.maxBatch()
	}
	for _, ranges := range l.ranges {
		if low, high := l.rowRange(ranges, shapes, bucket); low <= min(high, l.maxBatch()) {
			rows = max(rows, min(high, l.maxBatch()))
		}
	}
	return rows
}

// takes reports whether the model can run a batch of such requests with exactly this many rows.
func (l *layout) takes(shapes []tensor.Shape, bucket, rows int) bool {
	for _, ranges := range l.ranges {
		if low, high := l.rowRange(ranges, shapes, bucket); low <= rows && rows <= high {
			return true
		}
	}
	return len(l.ranges) == 0 && rows > 0
}

// size returns the number of rows to run for a batch that has rows: the next
// of the sizes that a profile takes, or else the most that one does.
func (l *layout) size(shapes []tensor.Shape, bucket, rows int) int {
	for _, n := range l.sizes {
		if n >= rows && l.takes(shapes, bucket, n) {
			return n
		}
	}
	return max(rows, l.maxRows(shapes, bucket))
}
