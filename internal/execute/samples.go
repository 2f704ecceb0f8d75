package execute

import (
	"cmp"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// samples are copies of the inputs of an interim executor's runs. The successor runs them to learn what to build for, which
// takes real data, since the shapes between partitions can depend on it. A profile is a range, so only the extremes are kept.
type samples struct {
	mu      sync.Mutex
	kept    []*sample // the largest first
	stopped bool
}

type sample struct {
	inputs tensor.Map
	bytes  int64
	// numbers has each dimension, each value of what may be a shape tensor, and bytes.
	numbers map[position]int64
}

// position is where a number of a sample comes from. The zero value stands for its bytes.
type position struct {
	input string
	value bool
	index int
}

// isExtreme reports whether one of the sample's numbers is below, or above, that of all other samples that are kept. The caller holds s.mu.
func (s *samples) isExtreme(one *sample) bool {
	for at, n := range one.numbers {
		least, greatest := true, true
		for _, other := range s.kept {
			if m, ok := other.numbers[at]; ok && other != one {
				least, greatest = least && n < m, greatest && n > m
			}
		}
		if least || greatest {
			return true
		}
	}
	return false
}

// copyIfNew returns a copy of in, in Go memory, or nil if it would not be kept.
func (s *samples) copyIfNew(inputs program.Signature, in tensor.Map) *sample {
	one := &sample{inputs: tensor.Map{}, numbers: map[position]int64{}}
	for _, info := range inputs {
		t := in[info.Name]
		size, _ := tensor.ByteSize(t.DataType(), t.Shape()) // The inputs have been checked.
		one.bytes += size
		for axis, n := range t.Shape() {
			one.numbers[position{info.Name, false, axis}] = n
		}
		if MayBeShapeTensor(info) && t.Shape().Len() <= 8 {
			values, _ := appendValues(nil, info.Name, t) // A device tensor gives none.
			for i, n := range values {
				one.numbers[position{info.Name, true, i}] = n
			}
		}
	}
	one.numbers[position{}] = one.bytes
	s.mu.Lock()
	wanted := !s.stopped && s.isExtreme(one)
	s.mu.Unlock()
	if !wanted {
		return nil
	}
	for name, t := range in {
		if copyToHost(one.inputs, name, t) != nil {
			return nil // The run reports it.
		}
	}
	return one
}

// add keeps the sample of a run that has succeeded, in place of those that it outdoes. one may be nil.
func (s *samples) add(one *sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if one == nil || s.stopped || !s.isExtreme(one) {
		return
	}
	s.kept = append(s.kept, one)
	for i := len(s.kept) - 1; i >= 0; i-- {
		if !s.isExtreme(s.kept[i]) {
			s.kept = slices.Delete(s.kept, i, i+1)
		}
	}
	slices.SortStableFunc(s.kept, func(a, b *sample) int { return cmp.Compare(b.bytes, a.bytes) })
}

// largest returns the inputs of the largest sample, or nil.
func (s *samples) largest() tensor.Map {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kept) == 0 {
		return nil
	}
	return s.kept[0].inputs
}

// stop gives up the samples, the largest first, and keeps no more.
func (s *samples) stop() (all []tensor.Map) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.kept {
		all = append(all, one.inputs)
	}
	s.kept, s.stopped = nil, true
	return all
}
