package pool

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// errRetired is the answer of a queue that is draining. Callers never see it.
var errRetired = errors.New("the model takes no more requests")

// queue holds the requests that wait, and decides when which of them go to which instance.
//
// A request stays here until an instance is free, so batches grow with the load. A free instance
// takes a batch only if that is full, or overdue, or its GPU has nothing to do. Otherwise
// each instance would take the first request that it saw, and all batches would be small.
type queue struct {
	layout   *layout
	maxDelay time.Duration
	limit    int

	mu       sync.Mutex
	families map[string]*family
	gpus     []*gpu
	waiting  int
	running  int
	timer    *time.Timer
	alarm    time.Time // when the timer fires; zero if it is not set
	draining bool
	drained  chan struct{}
}

// family is the waiting requests that could share a batch, oldest first.
type family struct {
	key      string
	requests []*request
	rows     int
}

// gpu is the instances on one device.
type gpu struct {
	free      []*slot
	computing int // batches in flight that still need the GPU
}

// slot is the queue's side of an instance.
type slot struct {
	gpu       *gpu
	work      chan batch // buffered, and closed when the queue has drained
	computing bool
}

// batch is requests that run together.
type batch []*request

// bucket returns the one that all are padded to.
func (b batch) bucket() (longest int) {
	for _, r := range b {
		longest = max(longest, r.bucket)
	}
	return longest
}

// newQueue returns a queue and its slots, by device.
func newQueue(l *layout, o *Options) (*queue, [][]*slot) {
	q := &queue{layout: l, maxDelay: o.MaxDelay, limit: o.QueueLength, families: map[string]*family{}, drained: make(chan struct{})}
	var slots [][]*slot
	for range o.Devices {
		g := &gpu{}
		for range o.Instances {
			g.free = append(g.free, &slot{gpu: g, work: make(chan batch, 1)})
		}
		q.gpus, slots = append(q.gpus, g), append(slots, slices.Clone(g.free))
	}
	return q, slots
}

func (q *queue) add(r *request) error {
	var buffer [64]byte
	key := q.layout.appendKey(buffer[:0], r)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.draining {
		return errRetired
	}
	if q.waiting >= q.limit {
		return fmt.Errorf("%w: %d requests are waiting: try again later, or raise QueueLength", ErrOverloaded, q.waiting)
	}
	f := q.families[string(key)]
	if f == nil {
		f = &family{key: string(key)}
		q.families[f.key] = f
	}
	r.family, r.arrived = f, time.Now()
	f.requests, f.rows = append(f.requests, r), f.rows+r.rows
	q.waiting++
	q.dispatch()
	return nil
}

// remove takes a request out, if it still waits.
func (q *queue) remove(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f := r.family; f != nil {
		r.family = nil
		q.sweep(f)
		q.dispatch()
	}
}

// sweep drops the requests that no longer belong to f.
func (q *queue) sweep(f *family) {
	f.requests = slices.DeleteFunc(f.requests, func(r *request) bool {
		if r.family == nil {
			f.rows -= r.rows
			q.waiting--
		}
		return r.family == nil
	})
	if len(f.requests) == 0 {
		delete(q.families, f.key)
	}
}

// computed notes that a slot's batch has only its results to copy out, so that the GPU can start another meanwhile.
func (q *queue) computed(s *slot) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s.leaveGPU()
	q.dispatch()
}

func (s *slot) leaveGPU() {
	if s.computing {
		s.computing = false
		s.gpu.computing--
	}
}

// finish gives back a slot whose batch is done.
func (q *queue) finish(s *slot) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s.gpu.free = append(s.gpu.free, s)
	s.leaveGPU()
	q.running--
	q.dispatch()
}

// drain refuses further requests, and waits until the others are answered.
func (q *queue) drain() {
	q.mu.Lock()
	q.draining = true
	q.dispatch()
	q.mu.Unlock()
	<-q.drained
}

func (q *queue) load() (waiting, running int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting, q.running
}

// dispatch starts every batch that should start now. It runs, under the lock, after each change.
func (q *queue) dispatch() {
	for q.waiting > 0 {
		g := q.leastBusy()
		if g == nil {
			return
		}
		f := q.next(g.computing == 0 || q.draining || q.waiting >= q.limit)
		if f == nil {
			return
		}
		s := g.free[len(g.free)-1]
		g.free = g.free[:len(g.free)-1]
		s.work <- q.take(f)
		s.computing = true
		g.computing++
		q.running++
	}
	if q.draining && q.running == 0 && q.gpus != nil {
		if q.timer != nil {
			q.timer.Stop()
		}
		for _, g := range q.gpus {
			for _, s := range g.free {
				close(s.work)
			}
		}
		q.gpus = nil
		close(q.drained)
	}
}

// leastBusy returns the GPU with the fewest batches to compute, or nil if no instance is free.
func (q *queue) leastBusy() (best *gpu) {
	for _, g := range q.gpus {
		if len(g.free) > 0 && (best == nil || g.computing < best.computing) {
			best = g
		}
	}
	return best
}

// next returns the family to take a batch from. If none is ready, it sets the timer for when one will be.
func (q *queue) next(now bool) *family {
	var oldest, full *family
	older := func(f, than *family) bool {
		return than == nil || f.requests[0].arrived.Before(than.requests[0].arrived)
	}
	for _, f := range q.families {
		if older(f, oldest) {
			oldest = f
		}
		if first := f.requests[0]; older(f, full) && (first.rows == 0 || f.rows >= q.layout.room(first.shapes, first.bucket)) {
			full = f
		}
	}
	due := oldest.requests[0].arrived.Add(q.maxDelay)
	wait := time.Until(due)
	switch {
	case now || wait <= 0:
		return oldest
	case full != nil:
		return full
	case !q.alarm.IsZero(): // It was set for an older request, so it is early enough.
	case q.timer == nil:
		q.alarm, q.timer = due, time.AfterFunc(wait, q.ring)
	default:
		q.alarm = due
		q.timer.Reset(wait)
	}
	return nil
}

func (q *queue) ring() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.alarm = time.Time{}
	q.dispatch()
}

// take removes a batch from f. It always has the oldest request, so none starves.
func (q *queue) take(f *family) batch {
	defer q.sweep(f)
	l, first := q.layout, f.requests[0]
	first.family = nil
	b := append(make(batch, 0, min(len(f.requests), l.maxBatch())), first)
	if first.rows == 0 {
		return b
	}
	rows, top, room := first.rows, first.bucket, l.room(first.shapes, first.bucket)
	gather := func(bucket, limit int) (found bool) {
		for _, r := range f.requests {
			if rows >= limit {
				break
			}
			if r.family != nil && r.bucket == bucket && rows+r.rows <= limit {
				r.family, found = nil, true
				b, rows = append(b, r), rows+r.rows
			}
		}
		return found
	}
	gather(top, room)

	// Below half a batch, more padding costs less than another run: take from the nearest buckets.
	for bucket := first.bucket - 1; bucket >= 0 && 2*rows < room; bucket-- {
		gather(bucket, room)
	}
	for bucket := first.bucket + 1; bucket < len(l.lengths) && 2*rows < room; bucket++ {
		if longer := l.room(first.shapes, bucket); gather(bucket, longer) {
			top, room = bucket, longer
		}
	}
	// Shorter requests ride free in the place of filler.
	size := l.size(first.shapes, top, rows)
	for bucket := top - 1; bucket >= 0; bucket-- {
		gather(bucket, size)
	}

	// A few requests wait for the next batch, so that the GPU does not compute much filler.
	// So many rows gather only under load, when that batch follows soon.
	if i, _ := slices.BinarySearch(l.sizes, rows); i > 0 && 8*(size-rows) > size {
		if lower := l.sizes[i-1]; lower >= max(room/4, 8, first.rows) && 2*lower > rows {
			for rows > lower {
				last := b[len(b)-1]
				b, rows, last.family = b[:len(b)-1], rows-last.rows, f
			}
		}
	}
	return b
}
