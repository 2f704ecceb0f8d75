// Package lease lends a bounded number of costly items to goroutines.
package lease

import (
	"context"
	"sync"
)

// Pool makes items on demand and lends the most recently used first, so that
// a light load keeps few of them warm. In the steady state it allocates nothing.
type Pool[T any] struct {
	create func() T
	// lent has an element for each item that is out. A channel serves waiters in order.
	lent  chan struct{}
	users sync.WaitGroup

	mu        sync.Mutex
	all, idle []T
	closed    bool
}

// New returns a pool of at most limit items. create must be quick.
func New[T any](limit int, create func() T) *Pool[T] {
	return &Pool[T]{create: create, lent: make(chan struct{}, limit)}
}

// Limit returns the most items that are lent at once.
func (p *Pool[T]) Limit() int { return cap(p.lent) }

// Enter admits a user, unless the pool is closed. Until its Leave, the user may Get and Put.
func (p *Pool[T]) Enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.users.Add(1)
	}
	return !p.closed
}

// Leave ends what Enter began.
func (p *Pool[T]) Leave() { p.users.Done() }

// Get waits for an item. The only error is ctx's.
func (p *Pool[T]) Get(ctx context.Context) (item T, err error) {
	if err := ctx.Err(); err != nil {
		return item, err
	}
	select {
	case p.lent <- struct{}{}: // much cheaper than the select below
	default:
		select {
		case p.lent <- struct{}{}:
		case <-ctx.Done():
			return item, ctx.Err()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		item, p.idle = p.idle[last], p.idle[:last]
		return item, nil
	}
	item = p.create()
	p.all = append(p.all, item)
	return item, nil
}

// Put gives an item back.
func (p *Pool[T]) Put(item T) {
	p.mu.Lock()
	p.idle = append(p.idle, item)
	p.mu.Unlock()
	<-p.lent
}

// EachIdle calls fn with every item that is not lent. The pool stands still meanwhile.
func (p *Pool[T]) EachIdle(fn func(T)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.idle {
		fn(item)
	}
}

// All returns every item made so far, lent or not.
func (p *Pool[T]) All() []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.all[:len(p.all):len(p.all)]
}

// Close admits no more users, and waits for those that have entered.
func (p *Pool[T]) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.users.Wait()
}
