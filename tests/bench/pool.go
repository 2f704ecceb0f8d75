package main

import (
	"context"
	"errors"
)

func (b *bench) openPool(context.Context, *plan, *closers) (serveFunc, error) {
	return nil, errors.ErrUnsupported
}
