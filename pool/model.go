package pool

import (
	"context"
	"errors"

	"github.com/puretrt/puretrt/tensor"
)

var errRetired = errors.New("the model takes no more requests")

type port struct{ tensor.Info }

type model struct {
	options         Options
	inputs, outputs []port
}

func load(context.Context, string, Options, *tally) (*model, error) {
	return nil, errors.New("pool: not implemented yet")
}
func (*model) run(context.Context, tensor.Map, tensor.Map) error { return errRetired }
func (*model) describe(*Stats)                                   {}
func (*model) close() error                                      { return nil }
