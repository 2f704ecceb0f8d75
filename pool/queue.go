package pool

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/cuda"
)

// errRetired is returned by the queue of a model that is being closed. The pool then tries the current model, so callers never see it.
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
	groups   map[string]*group
	gpus     []*gpu
	waiting  int
	running  int
	timer    *time.Timer
	timerDue time.Time // when the timer fires; zero if it is not set
	draining bool
	drained  chan struct{}
}

// group is the waiting requests that could share a batch, oldest first.
type group struct {
	key      string
	requests []*request
	rows     int
}

// gpu is the instances on one device.
type gpu struct {
	device    cuda.Device
	free      []*worker
	computing int // batches in flight that still need the GPU
}

// worker is an instance as the queue sees it.
type worker struct {
	gpu       *gpu
	work      chan batch // buffered, and closed when the queue has drained
	computing bool
}

// batch is requests that run together.
type batch []*request

// bucket returns the bucket that the batch is padded to, which is its longest request's.
func (b batch) bucket() (longest int) {
	for _, r := range b {
		longest = max(longest, r.bucket)
	}
	return longest
}

// newQueue returns a queue and its workers, by device.
func newQueue(l *layout, o *Options) (*queue, [][]*worker) {
	q := &queue{layout: l, maxDelay: o.MaxDelay, limit: o.QueueLength, groups: map[string]*group{}, drained: make(chan struct{})}
	var workers [][]*worker
	for _, device := range o.Devices {
		g := &gpu{device: device}
		for range o.Instances {
			g.free = append(g.free, &worker{gpu: g, work: make(chan batch, 1)})
		}
		q.gpus, workers = append(q.gpus, g), append(workers, slices.Clone(g.free))
	}
	return q, workers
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
	grp := q.groups[string(key)]
	if grp == nil {
		grp = &group{key: string(key)}
		q.groups[grp.key] = grp
	}
	r.group, r.arrived = grp, time.Now()
	grp.requests, grp.rows = append(grp.requests, r), grp.rows+r.rows
	q.waiting++
	q.dispatch()
	return nil
}

// remove takes a request out, if it still waits.
func (q *queue) remove(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if grp := r.group; grp != nil {
		r.group = nil
		q.sweep(grp)
		q.dispatch()
	}
}

// sweep removes from grp the requests that have been taken or canceled, which have no group.
func (q *queue) sweep(grp *group) {
	grp.requests = slices.DeleteFunc(grp.requests, func(r *request) bool {
		if r.group == nil {
			grp.rows -= r.rows
			q.waiting--
		}
		return r.group == nil
	})
	if len(grp.requests) == 0 {
		delete(q.groups, grp.key)
	}
}

// computed notes that a worker's batch has only its results to copy out, so that the GPU can start another meanwhile.
// It reports whether one started.
func (q *queue) computed(w *worker) (started bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.leaveGPU()
	before := q.running
	q.dispatch()
	return q.running > before
}

func (w *worker) leaveGPU() {
	if w.computing {
		w.computing = false
		w.gpu.computing--
	}
}

// finish gives back a worker whose batch is done.
func (q *queue) finish(w *worker) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.gpu.free = append(w.gpu.free, w)
	w.leaveGPU()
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
		g, grp := q.choose()
		if grp == nil {
			return
		}
		w := g.free[len(g.free)-1]
		g.free = g.free[:len(g.free)-1]
		w.work <- q.take(grp)
		w.computing = true
		g.computing++
		q.running++
	}
	if q.draining && q.running == 0 && q.gpus != nil {
		if q.timer != nil {
			q.timer.Stop()
		}
		for _, g := range q.gpus {
			for _, w := range g.free {
				close(w.work)
			}
		}
		q.gpus = nil
		close(q.drained)
	}
}

// choose returns the group to take a batch from, and the GPU with a free instance and the fewest batches to compute that is ready for one.
func (q *queue) choose() (best *gpu, from *group) {
	for _, g := range q.gpus {
		if len(g.free) == 0 || best != nil && g.computing >= best.computing {
			continue
		}
		if grp := q.next(g, g.computing == 0 || q.draining || q.waiting >= q.limit); grp != nil {
			best, from = g, grp
		}
	}
	return best, from
}

// next returns the group for g to take a batch from; with now, any will do. If none is ready, it sets the timer for when one will be.
func (q *queue) next(g *gpu, now bool) *group {
	var oldest, full *group
	older := func(grp, than *group) bool {
		return than == nil || grp.requests[0].arrived.Before(than.requests[0].arrived)
	}
	for _, grp := range q.groups {
		if p := grp.requests[0].placement; p != nil && p.device != g.device {
			continue
		}
		if older(grp, oldest) {
			oldest = grp
		}
		if first := grp.requests[0]; older(grp, full) && (first.rows == 0 || grp.rows >= q.layout.maxRows(first.shapes, first.bucket)) {
			full = grp
		}
	}
	if oldest == nil {
		return nil
	}
	due := oldest.requests[0].arrived.Add(q.maxDelay)
	wait := time.Until(due)
	switch {
	case now || wait <= 0:
		return oldest
	case full != nil:
		return full
	case !q.timerDue.IsZero() && !q.timerDue.After(due): // It is set early enough.
	case q.timer == nil:
		q.timerDue, q.timer = due, time.AfterFunc(wait, q.onTimer)
	default:
		q.timerDue = due
		q.timer.Reset(wait)
	}
	return nil
}

func (q *queue) onTimer() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.timerDue = time.Time{}
	q.dispatch()
}

// take removes a batch from grp. The batch always includes the oldest request, so that none starves.
func (q *queue) take(grp *group) batch {
	defer q.sweep(grp)
	l, first := q.layout, grp.requests[0]
	first.group = nil
	b := append(make(batch, 0, min(len(grp.requests), l.maxBatch())), first)
	if first.rows == 0 {
		return b
	}
	rows, top, room := first.rows, first.bucket, l.maxRows(first.shapes, first.bucket)
	gather := func(bucket, limit int) (found bool) {
		for _, r := range grp.requests {
			if rows >= limit {
				break
			}
			if r.group != nil && r.bucket == bucket && rows+r.rows <= limit {
				r.group, found = nil, true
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
		if longer := l.maxRows(first.shapes, bucket); gather(bucket, longer) {
			top, room = bucket, longer
		}
	}
	// Shorter requests can replace filler rows at no cost.
	size := l.size(first.shapes, top, rows)
	for bucket := top - 1; bucket >= 0; bucket-- {
		gather(bucket, size)
	}

	// Where a large batch would be much filler, its last requests go back to wait for the next.
	// Batches are large only under load, so that one follows soon.
	if i, _ := slices.BinarySearch(l.sizes, rows); i > 0 && 8*(size-rows) > size {
		if lower := l.sizes[i-1]; lower >= max(room/4, 8, first.rows) && 2*lower > rows {
			for rows > lower {
				last := b[len(b)-1]
				b, rows, last.group = b[:len(b)-1], rows-last.rows, grp
			}
		}
	}
	return b
}
