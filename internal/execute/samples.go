package execute

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// Beyond these limits no further sample is kept. A later run of such shapes asks for its engine itself.
const maxSamples, maxSampleBytes = 16, 64 << 20

// samples are copies of the inputs of an interim executor's runs, one for each set of shapes. The successor runs them to
// learn what to build for, which takes real data, since the shapes between partitions can depend on it.
type samples struct {
	mu      sync.Mutex
	kept    []*sample // the largest first
	bytes   int64
	stopped bool
}

type sample struct {
	key    string // the shapes, and the values of what may be shape tensors
	inputs tensor.Map
	bytes  int64
}

// wants reports whether there is a use for a sample, and room for it. The caller holds s.mu.
func (s *samples) wants(one *sample) bool {
	hasRoom := len(s.kept) == 0 || len(s.kept) < maxSamples && s.bytes+one.bytes <= maxSampleBytes
	return !s.stopped && hasRoom && !slices.ContainsFunc(s.kept, func(other *sample) bool { return other.key == one.key })
}

// copyIfNew returns a copy of in, in Go memory, or nil if it would not be kept.
func (s *samples) copyIfNew(inputs program.Signature, in tensor.Map) *sample {
	one := &sample{inputs: tensor.Map{}}
	for _, info := range inputs {
		t := in[info.Name]
		size, _ := tensor.ByteSize(t.DataType(), t.Shape()) // The inputs have been checked.
		one.key, one.bytes = one.key+fmt.Sprint(t.Shape()), one.bytes+size
		if mayBeShapeTensor(info) && t.Shape().Len() <= 8 {
			one.key += string(t.Bytes())
		}
	}
	s.mu.Lock()
	wanted := s.wants(one)
	s.mu.Unlock()
	if !wanted {
		return nil
	}
	for name, t := range in {
		d := deviceTensor(t)
		if d == nil {
			copyInto(one.inputs, name, t)
			continue
		}
		copied, err := d.Download()
		if err != nil {
			return nil // The run reports it.
		}
		one.inputs[name] = copied
	}
	return one
}

// add keeps the sample of a run that has succeeded. one may be nil.
func (s *samples) add(one *sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if one != nil && s.wants(one) {
		s.kept, s.bytes = append(s.kept, one), s.bytes+one.bytes
		slices.SortStableFunc(s.kept, func(a, b *sample) int { return cmp.Compare(b.bytes, a.bytes) })
	}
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
