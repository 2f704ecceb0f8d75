package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// service is one way to call the pool.
type service struct {
	name string
	// serve may put its results in out, which is the client's own.
	serve func(in, out tensor.Map) (tensor.Map, error)
	// outputs has each client's.
	outputs   []tensor.Map
	rates     []float64
	latencies []time.Duration
}

func (b *bench) poolOptions(p *plan) *pool.Options {
	opts := &pool.Options{
		Session:  session.Options{Library: p.lib},
		MaxBatch: b.PoolBatch, Instances: b.PoolInstances, MaxDelay: b.PoolDelay, QueueLength: b.Clients,
	}
	if !p.sentences {
		return opts
	}
	opts.Buckets = pool.Buckets{Inputs: map[string]pool.Padding{}, Outputs: map[string]int{p.sample.output: 1}}
	longest := 0
	for name, t := range p.sample.inputs {
		opts.Buckets.Inputs[name], longest = pool.Padding{}, int(t.Shape()[1])
	}
	for n := b.PoolBucket; n < longest; n += b.PoolBucket {
		if n >= shortestSentence {
			opts.Buckets.Lengths = append(opts.Buckets.Lengths, n)
		}
	}
	opts.Buckets.Lengths = append(opts.Buckets.Lengths, longest)
	return opts
}

// poolRows lets the pool and the native program take turns.
func (b *bench) poolRows(ctx context.Context, p *plan, requests []sample, native string, nativeRate func() (float64, error)) (err error) {
	served, err := pool.Open(ctx, p.path, b.poolOptions(p))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, served.Close()) }()
	// Like the native program, the clients have their inputs in the plan's own types.
	for _, request := range requests {
		for _, info := range served.Inputs() {
			request.inputs[info.Name], err = request.input(info)
			if err != nil {
				return err
			}
		}
	}
	services := []*service{
		{name: "Pool.Run", serve: func(in, _ tensor.Map) (tensor.Map, error) { return served.Run(ctx, in) }},
		{name: "Pool.RunInto", serve: func(in, out tensor.Map) (tensor.Map, error) { return out, served.RunInto(ctx, in, out) }},
	}
	for _, s := range services {
		for range b.Clients {
			s.outputs = append(s.outputs, tensor.Map{})
		}
		if err := b.drive(s, requests, true); err != nil {
			return err
		}
	}
	var theirs []float64
	for range b.Rounds {
		rate, err := nativeRate()
		if err != nil {
			return err
		}
		theirs = append(theirs, rate)
		for _, s := range services {
			if err := b.drive(s, requests, false); err != nil {
				return err
			}
		}
	}
	for _, s := range services {
		b.report.add(ratioRow(p.title, "a second",
			figure{fmt.Sprintf("%s, %d goroutines", s.name, b.Clients), percentile(s.rates, 0.5), percentile(s.latencies, 0.99)},
			figure{Caller: native, Value: percentile(theirs, 0.5)}).atLeast(0.90))
	}
	stats := served.Stats()
	per := func(n int64) float64 { return float64(n) / float64(stats.Batches) }
	b.report.note("%s: the pool's batches of at most %d had on average %.1f requests and %.1f rows of filler, and took %.2f ms.",
		p.title, stats.MaxBatch, per(stats.Rows), per(stats.FillerRows), per(stats.ComputeTime.Microseconds())/1000)
	return nil
}

// drive has each client send one request after another for a turn. A warm-up checks
// every value of every result, and records no figure.
func (b *bench) drive(s *service, requests []sample, warmUp bool) error {
	times, errs := make([][]time.Duration, b.Clients), make([]error, b.Clients)
	var wg sync.WaitGroup
	start := time.Now()
	for client := range b.Clients {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), uint64(len(s.rates))))
			for first := true; errs[client] == nil && (first || time.Since(start) < b.Duration); first = false {
				request := requests[random.IntN(len(requests))]
				before := time.Now()
				outputs, err := s.serve(request.inputs, s.outputs[client])
				times[client] = append(times[client], time.Since(before))
				if err == nil {
					err = request.checkMap(outputs, !warmUp)
				}
				errs[client] = err
			}
		})
	}
	wg.Wait()
	elapsed, all := time.Since(start), slices.Concat(times...)
	if err := cmp.Or(errs...); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	if !warmUp {
		s.rates, s.latencies = append(s.rates, float64(len(all))/elapsed.Seconds()), append(s.latencies, all...)
	}
	return nil
}
