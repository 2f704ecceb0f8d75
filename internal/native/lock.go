package native

import "context"

// Lock is a mutex that a context can stop waiting for. Its capacity is the number of holders that it admits.
type Lock chan struct{}

// Acquire takes the lock, unless ctx ends first.
func (l Lock) Acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release ends what Acquire began.
func (l Lock) Release() { <-l }
