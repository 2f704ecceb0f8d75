package pool

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

const ms = time.Millisecond

// bubble runs body on a fake clock, with a warm pool whose runs take 10 ms. send starts a
// request that must succeed, and returns when it is queued or running.
func bubble(t *testing.T, s *stub, o Options, body func(t *testing.T, p *Pool, send func(tensor.Map))) {
	synctest.Test(t, func(t *testing.T) {
		s.delay = 10 * ms
		p := s.pool(t, o)
		s.runs()
		var wg sync.WaitGroup
		defer wg.Wait()
		body(t, p, func(inputs tensor.Map) {
			wg.Go(func() { mustRun(t, p, inputs) })
			synctest.Wait()
		})
	})
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLoneRequestDoesNotWait(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 8, MaxDelay: time.Hour}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		start := time.Now()
		for i := range 3 {
			mustRun(t, p, rows(1, 3, int32(i)))
		}
		assert.Equal(t, 30*ms, time.Since(start))
	})
}

func TestBusyGPUTakesFullOrOverdueBatches(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 4, MaxDelay: 3 * ms}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		for i := range 8 {
			send(rows(1, 3, int32(10*i)))
		}
		assert.Equal(t, []tensor.Shape{{1, 3}, {4, 3}}, s.runs())
		sleep(3*ms - 1)
		assert.Empty(t, s.runs())
		assert.Equal(t, 3, p.Stats().Queued)
		sleep(1)
		assert.Equal(t, []tensor.Shape{{4, 3}}, s.runs(), "three rows and one of filler")
		sleep(10 * ms)
		assert.Equal(t, Stats{
			Succeeded: 8, Batches: 3, Rows: 8, FillerRows: 1, QueueTime: 9 * ms, ComputeTime: 30 * ms,
			BatchSizes: map[int]int64{1: 1, 3: 1, 4: 1}, MaxBatch: 4,
		}, p.Stats())
	})
}

func TestFewRowsWaitRatherThanMuchFiller(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 64, MaxDelay: time.Hour}, func(t *testing.T, _ *Pool, send func(tensor.Map)) {
		for i := range 1 + 34 {
			send(rows(1, 3, int32(10*i)))
		}
		sleep(30 * ms)
		assert.Equal(t, []tensor.Shape{{1, 3}, {32, 3}, {2, 3}}, s.runs(), "34 rows would be filled up to 48")
	})
}

func TestNextBatchStartsWhileResultsAreHandedOut(t *testing.T) {
	s := &stub{}
	o := Options{MaxBatch: 8, MaxDelay: time.Hour, OnBatch: func(Batch) { time.Sleep(5 * ms) }}
	bubble(t, s, o, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		for i := range 3 {
			send(rows(1, 3, int32(10*i)))
		}
		sleep(10 * ms)
		assert.Equal(t, []tensor.Shape{{1, 3}, {2, 3}}, s.runs())
		assert.Equal(t, 2, p.Stats().Running)
		send(rows(1, 3, 30))
		sleep(10*ms - 1)
		assert.Empty(t, s.runs(), "the first instance is free again, but the GPU is busy")
		sleep(1)
		assert.Equal(t, []tensor.Shape{{1, 3}}, s.runs())
	})
}

func TestIdleGPUsComeFirst(t *testing.T) {
	var mu sync.Mutex
	used := map[cuda.Device]int{}
	o := Options{MaxBatch: 8, MaxDelay: time.Hour, Devices: []cuda.Device{3, 5}, OnBatch: func(b Batch) {
		mu.Lock()
		defer mu.Unlock()
		used[b.Device] += b.Rows
	}}
	bubble(t, &stub{}, o, func(t *testing.T, _ *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0))
		send(rows(2, 3, 9))
		sleep(10 * ms)
		assert.Equal(t, map[cuda.Device]int{3: 1, 5: 2}, used)
	})
}

func TestOnlyEqualShapesShareABatch(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 8, Instances: 1}, func(t *testing.T, _ *Pool, send func(tensor.Map)) {
		for i, length := range []int{3, 5, 3, 5, 3} {
			send(rows(2, length, int32(100*i)))
			sleep(1)
		}
		sleep(30 * ms)
		assert.Equal(t, []tensor.Shape{{2, 3}, {4, 5}, {4, 3}}, s.runs())
	})
}

func TestBucketsMergeOnlyWhenSmall(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 8, Instances: 1, Buckets: buckets(4, 8, 16)}, func(t *testing.T, _ *Pool, send func(tensor.Map)) {
		for i, length := range []int{1, 7, 2, 15} {
			send(rows(1, length, int32(100*i)))
		}
		sleep(20 * ms)
		assert.Equal(t, []tensor.Shape{{1, 4}, {4, 16}}, s.runs())
		for i, length := range []int{1, 3, 16, 4, 9, 0, 12, 2, 13} {
			send(rows(1, length, int32(100*i)))
		}
		sleep(30 * ms)
		assert.Equal(t, []tensor.Shape{{1, 4}, {4, 4}, {4, 16}}, s.runs())
	})
}

func TestBatchesStayWithinProfiles(t *testing.T) {
	s := &stub{profiles: []trt.Profile{
		{"x": {Min: []int64{2, 1}, Opt: []int64{6, 4}, Max: []int64{6, 4}}},
		{"x": {Min: []int64{1, 5}, Opt: []int64{1, 9}, Max: []int64{3, 9}}},
	}}
	bubble(t, s, Options{MaxBatch: 8, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		for i, length := range []int{4, 4, 4, 4, 4, 4, 4, 4, 9, 9, 9, 9} {
			send(rows(1, length, int32(100*i)))
			sleep(1)
		}
		sleep(50 * ms)
		assert.Equal(t, []tensor.Shape{{2, 4}, {6, 4}, {2, 4}, {3, 9}, {1, 9}}, s.runs())
		_, err := p.Run(t.Context(), rows(4, 9, 0))
		assert.ErrorContains(t, err, "outside the profiles")
	})
}

func TestBatchesFillUnderLoad(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		mean    float64
	}{
		"one shape":       {Options{MaxBatch: 64}, 60},
		"two batches":     {Options{MaxBatch: 128, MaxDelay: 5 * ms}, 100},
		"buckets":         {Options{MaxBatch: 64, Buckets: buckets(32, 64, 96, 128)}, 40},
		"many buckets":    {Options{MaxBatch: 64, Buckets: buckets(16, 32, 48, 64, 80, 96, 112, 128)}, 32},
		"too few callers": {Options{MaxBatch: 256}, 64},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Instances = 3 // too few for all the callers, so that requests wait
			bubble(t, &stub{}, c.options, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
				var wg sync.WaitGroup
				end := time.Now().Add(500 * ms)
				for caller := range 256 {
					wg.Go(func() {
						random := rand.New(rand.NewPCG(1, uint64(caller)))
						for time.Now().Before(end) {
							length := 3
							if c.options.Buckets.Lengths != nil {
								length = 8 + random.IntN(121)
							}
							time.Sleep(time.Duration(random.Int64N(int64(ms))))
							mustRun(t, p, rows(1, length, int32(caller)))
						}
					})
				}
				wg.Wait()
				s := p.Stats()
				mean, filler := float64(s.Rows)/float64(s.Batches), float64(s.FillerRows)/float64(s.Rows)
				t.Logf("%.1f rows a batch, %.1f%% filler", mean, 100*filler)
				assert.Greater(t, mean, c.mean)
				assert.Less(t, filler, 0.1)
			})
		})
	}
}

func TestOverload(t *testing.T) {
	bubble(t, &stub{}, Options{Instances: 1, QueueLength: 2}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0))
		send(rows(1, 3, 10))
		ctx, cancel := context.WithCancel(t.Context())
		go p.Run(ctx, rows(1, 3, 20)) //nolint:errcheck // Counted below.
		synctest.Wait()
		_, err := p.Run(t.Context(), rows(1, 3, 30))
		assert.ErrorIs(t, err, ErrOverloaded)
		cancel()
		synctest.Wait()
		send(rows(1, 3, 40)) // in the place that became free
		sleep(30 * ms)
		s := p.Stats()
		assert.Equal(t, []int64{3, 1, 1, 3}, []int64{s.Succeeded, s.Rejected, s.Canceled, s.Batches})
	})
}

// Whatever the options and the traffic, each request gets its own answer, its own error, or its deadline on time.
func TestAnyTraffic(t *testing.T) {
	type arrival struct {
		rows, length   int
		after, timeout time.Duration
		bad            bool
	}
	rapid.Check(t, func(rt *rapid.T) {
		o := Options{
			MaxBatch:  rapid.IntRange(1, 40).Draw(rt, "batch"),
			Instances: rapid.IntRange(1, 3).Draw(rt, "instances"),
			Devices:   []cuda.Device{0, 1}[:rapid.IntRange(1, 2).Draw(rt, "devices")],
			MaxDelay:  time.Duration(rapid.IntRange(-1, 20).Draw(rt, "delay")) * ms,
			NoWarmUp:  rapid.Bool().Draw(rt, "cold"),
			Buckets:   rapid.SampledFrom([]Buckets{{}, buckets(6), buckets(1, 3, 6)}).Draw(rt, "buckets"),
		}
		o.OnBatch = func(b Batch) { assert.LessOrEqual(t, b.Rows+b.FillerRows, o.MaxBatch) }
		arrivals := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) arrival {
			return arrival{
				rapid.IntRange(1, o.MaxBatch).Draw(rt, "rows"), rapid.IntRange(0, 6).Draw(rt, "length"),
				time.Duration(rapid.IntRange(0, 30).Draw(rt, "after")) * ms,
				rapid.SampledFrom([]time.Duration{time.Hour, time.Hour, 5 * ms, 15 * ms}).Draw(rt, "timeout"),
				rapid.IntRange(0, 9).Draw(rt, "bad") == 9,
			}
		}), 20, 100).Draw(rt, "arrivals")
		bubble(t, &stub{}, o, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
			var wg sync.WaitGroup
			for i, a := range arrivals {
				wg.Go(func() {
					time.Sleep(a.after)
					inputs, bad := rows(a.rows, a.length, int32(1000*i)), a.bad && a.length > 0
					if bad {
						values(inputs["x"])[0] = poison
					}
					ctx, cancel := context.WithTimeout(t.Context(), a.timeout)
					defer cancel()
					start := time.Now()
					switch out, err := p.Run(ctx, inputs); {
					case errors.Is(err, context.DeadlineExceeded):
						assert.Equal(t, a.timeout, time.Since(start))
						assert.NotEqual(t, time.Hour, a.timeout, "the request starved")
					case bad:
						assert.ErrorIs(t, err, trt.ErrInput)
					default:
						assert.NoError(t, err)
						assert.True(t, same(expected(inputs, 2), out))
					}
				})
			}
			wg.Wait()
			require.Zero(t, p.Stats().Queued)
		})
	})
}
