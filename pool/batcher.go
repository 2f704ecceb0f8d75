package pool

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// Batcher sends a pool requests that are not tensors yet, such as JPEGs, so that they are turned
// into the model's inputs in batches and on the GPU that runs them. It is safe for concurrent use.
type Batcher[T any] struct {
	pool *Pool
	id   uint64
	run  func(ctx context.Context, s *session.Session, items []T, rows int) error
}

var batchers atomic.Uint64

// NewBatcher returns a batcher whose batches go to run, from several goroutines. run makes inputs that
// have so many rows, runs them on s, and leaves each item its result. Rows beyond the items' are
// filler. If run fails, it is called again with halves of the items, to find those that cause it.
func NewBatcher[T any](p *Pool, run func(ctx context.Context, s *session.Session, items []T, rows int) error) *Batcher[T] {
	return &Batcher[T]{pool: p, id: batchers.Add(1), run: run}
}

// Do queues an item that makes inputs of these shapes, and waits for its batch. Errors are those of [Pool.Run].
// When ctx ends, Do waits only if the batch has begun, so that the item is not used once it has returned.
func (b *Batcher[T]) Do(ctx context.Context, shapes map[string]tensor.Shape, item T) error {
	err := b.pool.send(ctx, func(m *model) error { return m.runItem(ctx, shapes, &queuedItem[T]{batcher: b, value: item}) })
	b.pool.count(ctx, err)
	return err
}

// item is the part of a request that comes from a Batcher. Only items of one batcher share a batch.
type item interface {
	sync.Locker // held while its batch runs
	appendKey(key []byte) []byte
	runBatch(ctx context.Context, s *session.Session, b batch, rows int) error
}

type queuedItem[T any] struct {
	sync.Mutex
	batcher *Batcher[T]
	value   T
}

func (q *queuedItem[T]) appendKey(key []byte) []byte {
	return binary.AppendUvarint(append(key, 1), q.batcher.id)
}

func (q *queuedItem[T]) runBatch(ctx context.Context, s *session.Session, b batch, rows int) error {
	values := make([]T, 0, len(b))
	for _, r := range b {
		r.item.Lock()
		defer r.item.Unlock()
		if !r.hasLeft() {
			values = append(values, r.item.(*queuedItem[T]).value)
		}
	}
	if len(values) == 0 {
		return nil
	}
	return q.batcher.run(ctx, s, values, rows)
}

func (m *model) runItem(ctx context.Context, shapes map[string]tensor.Shape, it item) error {
	if len(m.inputs) == 0 || len(m.lengths) > 0 {
		return errors.New("a Batcher needs a model with inputs, and a pool without Buckets")
	}
	r := &request{item: it, length: -1, done: make(chan error, 1)}
	for i := range m.inputs {
		in := &m.inputs[i]
		shape := shapes[in.Name]
		if len(shape) == 0 || len(shapes) != len(m.inputs) {
			return invalid("a Batcher needs a shape with a batch axis for each of the inputs %q, and was given %v", names(m.inputs), shapes)
		}
		if err := in.acceptShape(shape); err != nil {
			return err
		}
		r.shapes = append(r.shapes, append(tensor.Shape{}, shape...))
	}
	if m.joining() {
		if err := m.countRows(r); err != nil {
			return err
		}
	}
	err := m.await(ctx, r)
	it.Lock() // A batch that has begun may still use the item of a caller who has left.
	defer it.Unlock()
	return err
}

// runItems runs a batch of a Batcher's items, with the shapes that have been set.
func (x *instance) runItems(ctx context.Context, b batch) error {
	return b[0].item.runBatch(ctx, x.backend.(sessionBackend).session, b, int(x.shapes[x.model.inputs[0].Name][0]))
}
