package measure

import (
	"context"
	"errors"

	"github.com/puretrt/puretrt/cuda"
)

// The parts of a run, in order.
const (
	upload = iota
	compute
	download
	parts
)

// timedContext is an execution context with the streams and events that time the parts of its runs.
type timedContext struct {
	boundContext
	graph *cuda.Graph
	// A part that is left out has no stream.
	streams [parts]*cuda.Stream
	copies  [parts][]transfer
	// queue is a ring buffer with an entry for each run that may be in flight. next is its oldest entry.
	queue []queuedRun
	next  int

	// origin and start are time zero, on the GPU and on the host.
	origin  *cuda.Event
	start   stopwatch
	samples []Sample
	warmUps int
}

type transfer struct {
	to, from *cuda.Memory
	size     int64
}

// queuedRun holds the events of one run. last is the final one recorded, and nil while the entry is free.
type queuedRun struct {
	begin, end [parts]*cuda.Event
	last       *cuda.Event
	enqueue    Span
	counts     bool
}

// prepareTiming creates the events and, for transfers, the streams and host buffers.
func (t *timedContext) prepareTiming(o TimerOptions) (err error) {
	t.streams[compute], t.queue = t.stream, make([]queuedRun, 1)
	if o.Overlap {
		t.queue = make([]queuedRun, 2)
	}
	if o.Transfers {
		if err := t.planCopies(o.Overlap); err != nil {
			return err
		}
	}
	for i := range t.queue {
		for part := range parts {
			for _, e := range []**cuda.Event{&t.queue[i].begin[part], &t.queue[i].end[part]} {
				*e, err = t.stream.Device().NewEvent(&cuda.EventOptions{Timing: true, Sleep: !o.Spin})
				if err != nil {
					return err
				}
				t.Closers = append(t.Closers, *e)
			}
		}
	}
	return nil
}

// planCopies gives each tensor a buffer in pinned host memory. The copies may overlap with other runs:
// an upload writes the bytes that the GPU already has, and nothing reads what a download writes.
func (t *timedContext) planCopies(ownStreams bool) (err error) {
	device := t.stream.Device()
	for _, part := range []int{upload, download} {
		t.streams[part] = t.stream
		if ownStreams {
			t.streams[part], err = device.NewStream()
			if err != nil {
				return err
			}
			t.Closers = append(t.Closers, t.streams[part])
		}
	}
	buffers, err := t.bindings.Buffers()
	if err != nil {
		return err
	}
	for _, info := range t.tensors {
		b := buffers[info.Name]
		if b.Memory == nil || b.Size <= 0 {
			continue
		}
		pinned, err := device.AllocatePinned(b.Size)
		if err != nil {
			return err
		}
		t.Closers = append(t.Closers, pinned)
		if !info.Input {
			t.copies[download] = append(t.copies[download], transfer{pinned, b.Memory, b.Size})
			continue
		}
		if _, err := b.Memory.ReadAt(pinned.Host()[:b.Size], 0); err != nil {
			return err
		}
		t.copies[upload] = append(t.copies[upload], transfer{b.Memory, pinned, b.Size})
	}
	return nil
}

// capture records one run as a CUDA graph, which later runs replay.
func (t *timedContext) capture(ctx context.Context) error {
	graph, err := t.stream.Capture(func() error { return t.enqueue(ctx) })
	if err == nil {
		t.graph, t.Closers = graph, append(t.Closers, graph)
	}
	return err
}

// submit queues a run. counts is false during the warm-up.
func (t *timedContext) submit(ctx context.Context, counts bool) error {
	f := &t.queue[t.next]
	t.next = (t.next + 1) % len(t.queue)
	var before *cuda.Event
	for part, stream := range t.streams {
		if stream == nil {
			continue
		}
		if before != nil && stream != t.streams[part-1] {
			if err := stream.Wait(before); err != nil {
				return err
			}
		}
		err := stream.Record(f.begin[part])
		for _, c := range t.copies[part] {
			err = errors.Join(err, stream.Copy(c.to, c.from, c.size))
		}
		if part == compute && err == nil {
			f.enqueue.Start = t.start.elapsed()
			if t.graph != nil {
				err = stream.Launch(t.graph)
			} else {
				err = t.enqueue(ctx)
			}
			f.enqueue.Length = t.start.elapsed() - f.enqueue.Start
		}
		err = errors.Join(err, stream.Record(f.end[part]))
		if err != nil {
			return err
		}
		before = f.end[part]
	}
	f.last, f.counts = before, counts
	return nil
}

// finishOldest waits for the oldest queued run, if there is one, records its times and frees its entry.
func (t *timedContext) finishOldest() error {
	f := &t.queue[t.next]
	last := f.last
	f.last = nil
	if last == nil {
		return nil
	}
	if err := last.Synchronize(); err != nil {
		return err
	}
	if !f.counts {
		t.warmUps++
		return nil
	}
	var spans [parts]Span
	for part, stream := range t.streams {
		if stream == nil {
			continue
		}
		// CUDA gives times as float32, so a length is measured directly, and not as a difference of times since the origin.
		start, err1 := f.begin[part].Since(t.origin)
		length, err2 := f.end[part].Since(f.begin[part])
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		spans[part] = Span{start, length}
	}
	if t.streams[upload] == nil {
		spans[upload].Start, spans[download].Start = spans[compute].Start, spans[compute].End()
	}
	t.samples = append(t.samples, Sample{f.enqueue, spans[upload], spans[compute], spans[download]})
	return nil
}

// drain waits for every queued run.
func (t *timedContext) drain() (err error) {
	for range t.queue {
		err = errors.Join(err, t.finishOldest())
		t.next = (t.next + 1) % len(t.queue)
	}
	return err
}
