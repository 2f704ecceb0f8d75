package trt

import (
	"errors"
	"slices"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

// An upload costs the GPU about 5 µs however small it is, and a text model has three tiny inputs. So the
// first few inputs are staged side by side, in cells of one block, and neighbours are uploaded together.
const (
	cellSize = 4 << 10
	maxCells = 8
)

// packing is the pinned block and the device block that have the cells. A tensor's cell is its index in the bindings.
type packing struct{ host, device *cuda.Memory }

func (p *packing) close() error { return errors.Join(p.host.Close(), p.device.Close()) }

// cellOf returns the cell for an input that needs capacity bytes, or -1 if it has none or would have no neighbour.
func (b *bindings) cellOf(s *tensorState, capacity int64) int {
	packable := func(i int) bool {
		if i < 0 || i >= min(len(b.tensors), maxCells) {
			return false
		}
		t := b.tensors[i]
		return t.Input && !t.readOnHost() && t.updatedBy == nil
	}
	i := slices.Index(b.tensors, s)
	if b.mapsAll || capacity > cellSize || !packable(i) || !packable(i-1) && !packable(i+1) {
		return -1
	}
	return i
}

// newRegion returns memory for one of a tensor's regions, in its cell if it has one.
func (b *bindings) newRegion(s *tensorState, pinned bool, capacity int64) (r region, err error) {
	block, allocate := &b.packing.device, b.engine.Device().Allocate
	if pinned {
		block, allocate = &b.packing.host, b.engine.Device().AllocatePinned
	}
	cell := b.cellOf(s, capacity)
	if cell < 0 {
		return ownRegion(allocate(capacity))
	}
	if *block == nil {
		*block, err = allocate(int64(min(len(b.tensors), maxCells)) * cellSize)
		if err != nil {
			return region{}, err
		}
		clear((*block).Host())
	}
	r, err = ownRegion((*block).Slice(int64(cell)*cellSize, capacity))
	r.inCell = err == nil
	return r, err
}

// packed reports whether a run uploads the input from one cell to the other.
func (s *tensorState) packed() bool {
	return s.staged && s.size > 0 && s.host.inCell && s.device.inCell
}

// uploadPacked appends one upload for each series of packed inputs.
func (b *bindings) uploadPacked(c *native.Call, steps []native.Step, stream native.Ptr) []native.Step {
	var first *tensorState
	for i, s := range b.tensors {
		if !s.packed() {
			continue
		}
		if first == nil {
			first = s
		}
		if i+1 == len(b.tensors) || !b.tensors[i+1].packed() {
			to := first.device.handle.Ptr
			size := s.device.handle.Ptr - to + uintptr(s.size)
			steps = append(steps, native.MemcpyAsync.Step(c, to, first.host.hostAddress(), size, native.CopyToDevice, stream))
			first = nil
		}
	}
	return steps
}
