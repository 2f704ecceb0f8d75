package compile

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision/calibtable"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// ErrNoSamples is the error for a calibration without samples.
var ErrNoSamples = errors.New("there are no samples: give at least one set of inputs")

// Calibrate builds an INT8 plan for the sake of the calibration table that TensorRT makes on the way.
//
// The build needs a profile, which comes from the first sample. So this goroutine ranges
// over the samples, starts the build at the first, and lends each to it in turn.
func (c *Compiler) Calibrate(ctx context.Context, samples iter.Seq2[tensor.Map, error], minMax bool) (_ map[string]float32, err error) {
	lowered, err := lower.Model(c.source.Model, c.lowerTarget())
	if err != nil {
		return nil, err
	}
	b, err := c.needBuilder()
	if err != nil {
		return nil, err
	}
	m := lowered.Model
	network, err := b.Parse(ctx, m, &builder.ParseOptions{Dir: m.Dir})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, network.Close()) }()

	lent, returned := make(chan tensor.Map), make(chan struct{}, 1)
	cfg := c.config(m)
	cfg.INT8 = true
	cfg.Calibrator = &builder.Calibrator{MinMax: minMax, Batches: func(yield func(tensor.Map, error) bool) {
		for sample := range lent {
			if !yield(sample, nil) {
				return
			}
			returned <- struct{}{}
		}
	}}
	ctx, cancel := context.WithCancel(ctx)
	var first trt.Profile
	var ended chan struct{} // nil until the build starts
	var buildErr error
	build := func() {
		defer close(ended)
		_, buildErr = network.Build(ctx, cfg)
	}
	finish := func() {
		if ended != nil {
			close(lent)
			<-ended
			ended = nil
		}
	}
	defer finish()
	defer cancel()

	count := 0
	for sample, err := range samples {
		var shapes trt.Profile
		if err == nil {
			shapes, err = sampleProfile(network.Inputs(), sample, first)
		}
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", count, err)
		}
		count++
		if count == 1 {
			first, cfg.Profiles, ended = shapes, []trt.Profile{shapes}, make(chan struct{})
			go build()
		}
		if !lend(sample, lent, returned, ended) {
			break
		}
	}
	if count == 0 {
		return nil, ErrNoSamples
	}
	finish()
	if buildErr != nil {
		return nil, withOptionKey(buildErr)
	}
	table, _, err := calibtable.Parse("TensorRT's table", cfg.Calibrator.Table)
	return table, err
}

// lend reports whether the build has taken the sample and is done with it.
func lend(sample tensor.Map, lent chan<- tensor.Map, returned, ended <-chan struct{}) bool {
	select {
	case lent <- sample:
	case <-ended:
		return false
	}
	select {
	case <-returned:
		return true
	case <-ended:
		return false
	}
}

// sampleProfile returns the profile that takes just this sample. It must be the same as first, unless that is nil.
func sampleProfile(inputs []builder.TensorInfo, sample tensor.Map, first trt.Profile) (trt.Profile, error) {
	profile := trt.Profile{}
	for _, in := range inputs {
		t, ok := sample[in.Name]
		if !ok {
			return nil, fmt.Errorf("%w: input %q is missing", trt.ErrInput, in.Name)
		}
		err := t.Validate()
		numbers := slices.Clone([]int64(t.Shape()))
		if err == nil {
			err = tensor.Info{Name: in.Name, Shape: in.Shape}.CheckShape(t.Shape())
		}
		if err == nil && in.ShapeTensor {
			numbers = make([]int64, t.Shape().Len())
			err = tensor.Convert(tensor.Of(numbers, t.Shape()...), t)
		}
		if was := first[in.Name].Opt; err == nil && first != nil && !slices.Equal(was, numbers) {
			err = fmt.Errorf("it has %v where the first sample had %v, and TensorRT's calibrator works at one shape: use the method outputs", numbers, was)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %q: %w", trt.ErrInput, in.Name, err)
		}
		profile[in.Name] = trt.Range{Min: numbers, Opt: numbers, Max: numbers}
	}
	return profile, nil
}
