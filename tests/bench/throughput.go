package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"time"

	"github.com/puretrt/puretrt/tensor"
)

// peak is the native program's throughput in one configuration.
type peak struct {
	Workload  string  `json:"workload"`
	Batch     int     `json:"batch"`
	Streams   int     `json:"streams"`
	PerSecond float64 `json:"per_second"`
}

// traffic is what a throughput row sends.
type traffic struct {
	// requests each have one image, or one sentence at its own length.
	requests []sample
	// padded are the same at one shape, for the native program.
	padded []sample
}

// stack makes a batch of n samples, going round them as often as it takes.
func stack(samples []sample, n int) sample {
	batch := samples[0]
	batch.inputs, batch.want = tensor.Map{}, nil
	for name, first := range samples[0].inputs {
		var data []byte
		for i := range n {
			data = append(data, samples[i%len(samples)].inputs[name].Bytes()...)
		}
		batch.inputs[name] = tensor.FromBytes(first.DataType(), data, append([]int64{int64(n)}, first.Shape()[1:]...)...)
	}
	for i := range n {
		batch.want = append(batch.want, samples[i%len(samples)].want...)
	}
	return batch
}

func images(folder string) (t traffic, err error) {
	for set := range 7 {
		s, err := readSample(folder, set)
		if err != nil {
			return t, err
		}
		t.requests = append(t.requests, s)
	}
	t.padded = t.requests
	return t, nil
}

// sentences cuts the first sentence of a data set to every length. The references come from the native
// program, and the one for the whole sentence is checked against the data set's.
func (b *bench) sentences(native *child, set sample, inputs []tensor.Info) (t traffic, err error) {
	shape := set.inputs[inputs[0].Name].Shape()
	tokens := int(shape[1])
	width := len(set.want) / int(shape[0]) / tokens
	for length := shortestSentence; length <= tokens; length++ {
		cut, padded := set, set
		cut.inputs, padded.inputs, padded.want = tensor.Map{}, tensor.Map{}, make([]float32, tokens*width)
		for name, whole := range set.inputs {
			values, err := tensor.Data[int64](whole)
			if err != nil {
				return t, err
			}
			row := make([]int64, tokens) // Zero is the padding token, and masks it.
			copy(row, values[:length])
			cut.inputs[name], padded.inputs[name] = tensor.Of(row[:length], 1, int64(length)), tensor.Of(row, 1, int64(tokens))
		}
		cut.want = padded.want[:length*width]
		t.requests, t.padded = append(t.requests, cut), append(t.padded, padded)
	}
	for chunk := range slices.Chunk(t.padded, b.MaxBatch) {
		if err := native.setup(1, stack(chunk, len(chunk)), inputs); err != nil {
			return t, err
		}
		if _, err := native.ask("plain", 0, 1); err != nil {
			return t, err
		}
		all, err := native.outputs()
		if err != nil {
			return t, err
		}
		for i, s := range chunk {
			copy(s.want, all[i*len(s.want):])
		}
	}
	set.want = set.want[:tokens*width]
	return t, set.check(t.padded[len(t.padded)-1].want)
}

// perSecond keeps the lanes of the last setup busy, and returns the samples done in a second.
func (c *child) perSecond(config peak, batch sample, d time.Duration) (float64, error) {
	answer, err := c.ask("peak", d.Nanoseconds())
	if err != nil {
		return 0, err
	}
	return float64(answer[0]) * float64(config.Batch) / time.Duration(answer[1]).Seconds(), c.verify(config.Streams, batch)
}

// sweep finds the native program's best batch size and number of streams.
func (b *bench) sweep(workload string, native *child, t traffic, inputs []tensor.Info) (peak, error) {
	var tried []peak
	for size := b.MaxBatch; size >= max(1, b.MaxBatch/8); size /= 2 {
		batch := stack(t.padded, size)
		for _, streams := range []int{2, 4} {
			config := peak{Workload: workload, Batch: size, Streams: streams}
			err := native.setup(streams, batch, inputs)
			if err == nil {
				config.PerSecond, err = native.perSecond(config, batch, b.Duration/2)
			}
			if err != nil {
				return config, err
			}
			log.Printf("native, batch %d on %d streams: %.0f a second", size, streams, config.PerSecond)
			tried = append(tried, config)
		}
	}
	b.report.Sweep = append(b.report.Sweep, tried...)
	return slices.MaxFunc(tried, func(a, b peak) int { return cmp.Compare(a.PerSecond, b.PerSecond) }), nil
}

func (b *bench) throughput(ctx context.Context, p *plan) (err error) {
	var open closers
	defer open.close(&err)
	engine, err := b.load(p, &open)
	if err != nil {
		return err
	}
	native, err := b.startNative(p.lib, p)
	if err != nil {
		return err
	}
	open.add(native)
	var t traffic
	if p.sentences {
		t, err = b.sentences(native, p.sample, engine.Inputs())
	} else {
		t, err = images(filepath.Dir(p.model))
	}
	if err != nil {
		return err
	}
	best, err := b.sweep(p.title, native, t, engine.Inputs())
	if err != nil {
		return err
	}
	batch := stack(t.padded, best.Batch)
	if err := native.setup(best.Streams, batch, engine.Inputs()); err != nil {
		return err
	}
	return b.poolRows(ctx, p, t.requests, fmt.Sprintf("native peak, batch %d on %d streams", best.Batch, best.Streams),
		func() (float64, error) { return native.perSecond(best, batch, b.Duration) })
}
