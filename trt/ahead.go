package trt

import "github.com/puretrt/puretrt/internal/native"

// This file lets a caller do ahead of time, or on another goroutine, the slow parts of a first run.

// Reserve allocates the staging memory that a run at the present shapes would, unless that is more than
// limit bytes. It returns the bytes, pinned and device together, in either case. Every input needs its
// shape, and a shape tensor its values. Outputs whose shape depends on the data are left out.
func (b *Bindings) Reserve(limit int64) (size int64, err error) {
	err = b.do("reserve staging memory", func(c *native.Call) error {
		if problems := b.shapeProblems(); problems != nil {
			return notReady(problems)
		}
		if err := b.inferOutputs(c, true); err != nil {
			return err
		}
		_ = b.eachStagingRegion(func(s *tensorState, _ *region) error {
			size += s.size
			return nil
		})
		if size > limit {
			return nil
		}
		return b.eachStagingRegion(func(s *tensorState, r *region) error { return b.reserve(s, r, s.size) })
	})
	return size, err
}

// eachStagingRegion calls fn for the regions that staging the tensors takes, until it fails.
func (b *bindings) eachStagingRegion(fn func(*tensorState, *region) error) error {
	for _, s := range b.tensors {
		if s.explicit || s.dataDependent {
			continue
		}
		err := fn(s, &s.host)
		if err == nil && !s.readOnHost() && !b.maps(s) {
			err = fn(s, &s.device)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Capture records the CUDA graph that the next [Bindings.Run] would record, if there is one, so that
// the run need not. It runs nothing, and so contexts that share the scratch memory may run meanwhile.
func (b *Bindings) Capture() error {
	return b.running("capture a run", func(c *native.Call) error {
		if !b.steps.valid || !b.capturesNow() {
			return nil
		}
		return b.capture(c)
	})
}
