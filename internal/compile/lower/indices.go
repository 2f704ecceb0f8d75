package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// TensorRT gathers zeros from outside a table, where ONNX has an error. It leaves undefined a
// negative index, but for gathering from a fixed axis, and a scatter that writes one element twice.

var (
	indexers     = onnx.Ops("Gather GatherElements GatherND OneHot " + scatters)
	scatterers   = onnx.Ops(scatters)
	broadcasters = onnx.Ops("Add And Div Max Min Mul Or Sub Sum Where")
)

// mostAxes is the highest rank of a tensor in TensorRT.
const mostAxes = 8

// indexedAxis is an axis of a node's data, and the range of the indices into it.
type indexedAxis struct {
	number int64
	size   onnx.Dim
	onnx.Range
}

// takesCoordinates reports whether the last axis of the node's indices has a coordinate for each of several axes.
func (n node) takesCoordinates() bool { return n.Op() == "GatherND" || n.Op() == "ScatterND" }

// indexedAxes returns the axes that a Gather or Scatter indexes, or nil if their number is unknown.
func (s *guarded) indexedAxes() (axes []indexedAxis) {
	data, indices, ranges := s.Operand(0), s.Operand(1), s.guard.ranges
	if !s.takesCoordinates() {
		number := s.AttrInt("axis", 0)
		return []indexedAxis{{number, data.Dim(int(number)), ranges.Of(indices)}}
	}
	count := s.dim(1, -1)
	if count < 0 && s.Op() == "ScatterND" && min(s.rank(0), s.rank(1)-1, s.rank(2)) >= 0 {
		count = int64(s.rank(0) + s.rank(1) - 1 - s.rank(2))
	}
	for i := range min(count, mostAxes) {
		number := s.AttrInt("batch_dims", 0) + i
		axes = append(axes, indexedAxis{number, data.Dim(int(number)), ranges.Along(indices, -1, i)})
	}
	return axes
}

// checkIndices proves or checks on the host what it can of a node's indices, and reports whether that is all.
func (s *guarded) checkIndices() (complete bool) {
	if !indexers[s.Op()] || s.Op() == "OneHot" {
		return true
	}
	ranges, axes := s.guard.ranges, s.indexedAxes()
	_, constant := s.Operand(1).Folded()
	complete = axes != nil
	for _, a := range axes {
		switch {
		case a.Within(a.size):
		// A body may not run at all.
		case a.Tight && s.Graph.Parent == nil && s.checkOnHost(program.CheckIndex, a.Low, a.High, a.size):
			ranges.Assume(a.Range, a.size)
		// A loose range would fail valid runs, but none that a profile admits.
		case s.target.keepsWithin(a) && s.checkOnHost(program.CheckIndex, a.Low, a.High, a.size):
		// A constant was written for the shapes that the model has, unless those depend on data.
		case constant && !ranges.DataShaped(s.Operand(0)):
		default:
			complete = false
		}
	}
	return complete
}

// keepsWithin reports whether the indices lie within their axis at all the shapes that the user's profiles admit.
func (t Target) keepsWithin(a indexedAxis) bool {
	sizes := func(axis onnx.Axis) (low, high int64) { return 0, at(t.Largest[axis.Input], axis.Index, math.MaxInt64) }
	above, _ := a.size.Sub(a.High).Bounds(sizes)
	below, _ := a.size.Add(a.Low).Bounds(sizes)
	return above > 0 && below >= 0
}

func (s *guarded) guardIndices() {
	if s.Op() == "OneHot" {
		s.guardOneHot()
		return
	}
	e, c, scatters, axes := s.e, s.Copy(), scatterers[s.Op()], s.indexedAxes()
	if len(c.Input) < 2 || scatters && len(c.Input) < 3 {
		s.keep()
		return
	}
	checked := s.checkIndices()
	undefined := axes == nil || slices.ContainsFunc(axes, func(a indexedAxis) bool {
		_, fixed := a.size.Int()
		return !a.NonNegative() && (scatters || !fixed)
	})
	// A scatter would write outside its tensor, and the CUDA provider's GatherND would read there.
	strays := scatters || !checked && s.Op() == "GatherND" && s.guard.target.FallbackOnGPU
	if undefined || !checked {
		// TensorRT takes int32 indices wherever it takes int64, but ONNX does not.
		indices, sizes, zero := s.int64Operand(1), s.sizes(axes), e.int(0)
		inside := indices
		if !slices.ContainsFunc(axes, func(a indexedAxis) bool { return !a.High.AtMost(onnx.Fixed(-1)) }) && axes != nil {
			inside = e.add(indices, sizes)
		} else if undefined {
			inside = e.where(e.op("Less", indices, zero), e.add(indices, sizes), indices)
		}
		if !checked {
			fails := e.outside(indices, e.sub(zero, sizes), e.sub(sizes, e.int(1)))
			s.checkInGraph(program.CheckIndex, fails, 1, "gets an index outside its axis")
			if strays {
				inside = e.where(fails, zero, inside)
			}
		}
		if undefined {
			s.guard.counts[negativeIndex]++
		}
		if undefined || strays {
			c.Input[1] = inside
		}
	}
	conflicts := scatters && s.opset() >= 11 && s.AttrString("reduction", "none") == "none" && s.mayConflict(axes)
	if conflicts {
		if updates := s.lastUpdates(c.Input[1], axes); updates != "" {
			c.Input[2], conflicts = updates, false
			s.guard.counts[repeatedIndex]++
		}
	}
	e.nodes = append(e.nodes, c)
	if conflicts {
		s.checkConflicts(c, axes)
	}
}

func (s *guarded) int64Operand(i int) string {
	return s.e.convert(s.input(i), s.dataType(i), tensor.TypeInt64)
}

// sizes emits the sizes of the indexed axes, in a shape that broadcasts with the indices.
func (s *guarded) sizes(axes []indexedAxis) string {
	e := s.e
	var numbers, fixed []int64
	for _, a := range axes {
		numbers = append(numbers, a.number)
		if size, ok := a.size.Int(); ok {
			fixed = append(fixed, size)
		}
	}
	switch {
	case axes == nil:
		count := e.gather(e.op("Shape", s.input(1)), e.int(-1), 0)
		return e.gather(e.op("Shape", s.input(0)), e.add(e.iota(count), e.int(s.AttrInt("batch_dims", 0))), 0)
	case s.takesCoordinates() && len(fixed) == len(axes):
		return e.ints(fixed...)
	case s.takesCoordinates():
		return e.dims(s.input(0), numbers...)
	case len(fixed) == 1:
		return e.int(fixed[0])
	case numbers[0] < 0 && s.rank(0) > 0:
		return e.dim(s.input(0), numbers[0]+int64(s.rank(0)))
	}
	return e.dim(s.input(0), numbers[0])
}

// guardOneHot counts negative indices from the end. Those outside the depth select nothing, and are no error.
func (s *guarded) guardOneHot() {
	if len(s.In) < 2 || s.guard.ranges.Of(s.Operand(0)).NonNegative() {
		s.keep()
		return
	}
	e, c := s.e, s.Copy()
	indices, depth, zero := s.int64Operand(0), s.int64Operand(1), e.int(0)
	if s.rank(1) != 0 && s.rank(0) < 1 { // A vector would broadcast a scalar index.
		depth = e.op("Reshape", depth, e.ints())
	}
	if s.opset() >= 11 { // Before, a negative index is outside too.
		indices = e.where(e.op("Less", indices, zero), e.add(indices, depth), indices)
	}
	// ONNX Runtime has OneHot only for some mixes of types, so the indices keep theirs.
	c.Input[0] = e.where(e.op("Less", indices, zero), depth, indices)
	if t := s.dataType(0); t != tensor.TypeUndefined {
		c.Input[0] = e.convert(c.Input[0], tensor.TypeInt64, t)
	}
	e.nodes = append(e.nodes, c)
	s.guard.counts[negativeIndex]++
}

// checkPositions checks the rows that a RotaryEmbedding reads from its caches, or a TensorScatter writes to, where TensorRT has those operators.
func (s *guarded) checkPositions() {
	operand, cache, along := 3, 1, int64(0)
	writes := s.Op() == "TensorScatter" && s.AttrString("mode", "linear") == "linear"
	if writes {
		operand, cache, along = 2, 0, s.AttrInt("axis", -2)
	}
	if !writes && s.Op() != "RotaryEmbedding" || !s.given(operand) {
		return
	}
	r, size := s.guard.ranges.Of(s.Operand(operand)), s.Operand(cache).Dim(int(along))
	if writes { // Each position is that of the first of several rows.
		r.High = r.High.Add(s.Operand(1).Dim(int(along))).Sub(onnx.Fixed(1))
	}
	if r.NonNegative() && r.Within(size) || r.Tight && s.Graph.Parent == nil && s.checkOnHost(program.CheckPosition, r.Low, r.High, size) {
		return
	}
	e := s.e
	rows := e.int(1)
	if writes {
		rows = e.dim(s.input(1), along)
	}
	fails := e.outside(s.int64Operand(operand), e.int(0), e.sub(e.dim(s.input(cache), along), rows))
	s.checkInGraph(program.CheckIndex, fails, operand, "gets a position outside its cache")
}

// checkSizes finds a sequence that is longer than its table of positions. Exporters slice that table to the
// sequence's length, which gives too few rows and no error, and then broadcast it with the sequence.
func (s *guarded) checkSizes() {
	if !broadcasters[s.Op()] || s.Graph.Parent != nil {
		return
	}
	for i, a := range s.In {
		for _, b := range s.In[:i] {
			for axis := -min(a.Rank(), b.Rank()); axis < 0; axis++ {
				m, n := a.Dim(axis), b.Dim(axis)
				if !m.Equal(n) && !m.Is(1) && !n.Is(1) && (s.isClamped(m) || s.isClamped(n)) {
					s.checkOnHost(program.CheckSizes, m, n, onnx.Fixed(0))
				}
			}
		}
	}
}

func (s *guarded) isClamped(size onnx.Dim) bool {
	f, ok := size.Formula(s.guard.inputs)
	return ok && f.Uses(func(part onnx.Formula) bool { return part.Op == "min" })
}
