package server

import (
	"context"
	"fmt"
)

// build runs fn, which may build engines, within the build timeout. It first waits until fewer than parallelBuilds are running.
func (s *Server) build(fn func(context.Context) error) error {
	select {
	case s.builds <- struct{}{}:
		defer func() { <-s.builds }()
	case <-s.lifetime.Done():
		return errStopping
	}
	ctx, cancel := context.WithTimeout(s.lifetime, s.options.BuildTimeout)
	defer cancel()
	err := fn(ctx)
	switch {
	case err != nil && s.lifetime.Err() != nil:
		return errStopping
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the build was stopped after %v: raise --build-timeout", s.options.BuildTimeout)
	}
	return err
}
