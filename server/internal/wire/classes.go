package wire

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/puretrt/puretrt/tensor"
)

// maxClasses is the most elements that a row may have to be classified, as in Triton.
const maxClasses = 1_000_000

// Classify makes the response of the classification extension for out: the out.Classes largest elements of each row, as
// "VALUE:INDEX" or "VALUE:INDEX:LABEL". If batched is false the whole tensor is one row. reserve is as [Request.Reserve].
func (r *Response) Classify(out Output, batched bool, labels []string, reserve func(int64) error) error {
	t := r.Tensors[out.Name]
	dt, row := t.DataType(), t.Shape()
	if dt == tensor.TypeBool || dt == tensor.TypeString {
		return malformed("output %q is %s, and classification needs numbers", out.Name, TypeName(dt))
	}
	var shape tensor.Shape
	if batched && len(row) > 0 {
		row, shape = row[1:], tensor.Shape{row[0]}
	}
	if row.Len() > maxClasses {
		return malformed("output %q has %d elements in a row, and classification takes at most %d", out.Name, row.Len(), maxClasses)
	}
	k := min(out.Classes, row.Len())
	const candidateSize = 16
	if err := reserve(2 * k * candidateSize); err != nil {
		return err
	}
	var data, text []byte
	top, size := make([]candidate, 0, 2*k), dt.Bits()/8
	for elements := range slices.Chunk(t.Bytes(), max(int(row.Len())*size, 1)) {
		before := cap(data)
		for _, c := range largest(top, dt, elements, int(k)) {
			text = appendScore(text[:0], dt, bitsAt(elements[c.index*size:][:size]))
			text = strconv.AppendInt(append(text, ':'), int64(c.index), 10)
			if c.index < len(labels) && labels[c.index] != "" {
				text = append(append(text, ':'), labels[c.index]...)
			}
			data = tensor.AppendString(data, text)
		}
		if err := reserve(int64(cap(data) - before)); err != nil {
			return err
		}
	}
	if r.classes == nil {
		r.classes = tensor.Map{}
	}
	r.classes[out.Name] = tensor.FromBytes(tensor.TypeString, data, append(shape, k)...)
	return nil
}

// candidate is an element of a row, with a key that sorts as its value does.
type candidate struct {
	key   uint64
	index int
}

// largest returns the k largest elements, largest first, and equal ones by index. It works in top, which has room for 2k.
func largest(top []candidate, dt tensor.DataType, elements []byte, k int) []candidate {
	keepBest := func() {
		slices.SortFunc(top, func(a, b candidate) int { return cmp.Or(cmp.Compare(b.key, a.key), a.index-b.index) })
		top = top[:k]
	}
	size, pruned := dt.Bits()/8, false
	for i := range len(elements) / size {
		key := sortKey(dt, bitsAt(elements[i*size:][:size]))
		if pruned && key <= top[k-1].key {
			continue
		}
		top = append(top, candidate{key, i})
		if len(top) == 2*k {
			keepBest()
			pruned = true
		}
	}
	keepBest()
	return top
}

// sortKey maps an element to an integer of the same order. NaN is below everything.
func sortKey(dt tensor.DataType, v uint64) uint64 {
	const sign = 1 << 63
	switch {
	case signed(dt):
		return uint64(signExtend(v, dt.Bits())) ^ sign
	case !floating(dt):
		return v
	}
	switch f := floatOf(dt, v); {
	case math.IsNaN(f):
		return 0
	case f < 0:
		return ^math.Float64bits(f)
	default:
		return math.Float64bits(f) | sign
	}
}

// appendScore appends an element as Triton prints it, which for floating point is C's %f.
func appendScore(b []byte, dt tensor.DataType, v uint64) []byte {
	switch {
	case signed(dt):
		return strconv.AppendInt(b, signExtend(v, dt.Bits()), 10)
	case !floating(dt):
		return strconv.AppendUint(b, v, 10)
	}
	text := strconv.FormatFloat(floatOf(dt, v), 'f', 6, 64)
	return append(b, strings.ToLower(strings.TrimPrefix(text, "+"))...) // "+Inf" is "inf"
}
