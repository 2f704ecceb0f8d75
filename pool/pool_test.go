package pool

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

func TestBadRequestDoesNotFailItsBatch(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 8, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		for i := range 8 {
			send(rows(1, 3, int32(10*i)))
		}
		_, err := p.Run(t.Context(), rows(1, 3, poison))
		assert.ErrorIs(t, err, trt.ErrInput)
		assert.NoError(t, p.Err())
	})
}

func TestInvalidRequests(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 4, Buckets: buckets(4, 8)}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		for want, inputs := range map[string]tensor.Map{
			`"x" is missing`:      nil,
			`no input "z"`:        {"x": rows(1, 3, 0)["x"], "z": {}},
			"takes int32":         {"x": tensor.Of([]float32{1}, 1, 1)},
			"takes shape":         {"x": tensor.Of([]int32{1}, 1)},
			`"x": `:               {"x": tensor.Of([]int32{1}, 1, 2)},
			"has 5 rows":          rows(5, 3, 0),
			"has 0 rows":          rows(0, 3, 0),
			"longest bucket is 8": rows(1, 9, 0),
		} {
			_, err := p.Run(t.Context(), inputs)
			assert.ErrorIs(t, err, trt.ErrInput)
			assert.ErrorContains(t, err, want)
		}
		assert.ErrorIs(t, p.RunInto(t.Context(), rows(1, 3, 0), nil), trt.ErrInput)
		assert.Empty(t, s.runs())
		assert.EqualValues(t, 9, p.Stats().Failed)
	})
}

func TestCanceledRequestIsLeftAlone(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 2, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0))
		send(rows(1, 3, 10))
		ctx, cancel := context.WithTimeout(t.Context(), 15*ms) // while its batch is on the GPU
		defer cancel()
		start, y := time.Now(), []int32{7, 7, 7}
		assert.ErrorIs(t, p.RunInto(ctx, rows(1, 3, 20), tensor.Map{"y": tensor.Of(y, 1, 3)}), context.DeadlineExceeded)
		assert.Equal(t, 15*ms, time.Since(start))
		mustRun(t, p, rows(1, 3, 30))
		assert.Equal(t, 30*ms, time.Since(start), "the instance was busy until the GPU was done")
		assert.Equal(t, []int32{7, 7, 7}, y)
	})
}

func TestRunStopsWhenItsLastCallerLeaves(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 2, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0)) // While it runs, the next two make a batch.
		start := time.Now()
		for _, patience := range []time.Duration{50 * ms, 100 * ms} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, err := p.Run(ctx, tensor.Map{"x": tensor.Of([]int32{endless, 0, 0}, 1, 3)})
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}()
		}
		synctest.Wait()
		mustRun(t, p, rows(1, 3, 30))
		assert.Equal(t, 110*ms, time.Since(start), "the run went on for the second caller, and no longer")
	})
}

func TestRunIntoReusesMemory(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 2}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		y := make([]int32, 8)
		require.NoError(t, p.RunInto(t.Context(), rows(1, 3, 1), tensor.Map{"y": tensor.Of(y, 8)}))
		assert.Equal(t, []int32{2, 4, 6, 0, 0, 0, 0, 0}, y)
	})
}

func TestLargeBatchesAreCopiedWhole(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 16, Instances: 1}, func(_ *testing.T, _ *Pool, send func(tensor.Map)) {
		for i := range 10 {
			send(rows(1, bytesPerCopier/8, int32(i)))
		}
	})
}

func TestPadValue(t *testing.T) {
	b := Buckets{Lengths: []int{7}, Inputs: map[string]Padding{"x": {Value: 5}}}
	bubble(t, &stub{}, Options{Buckets: b}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		out, err := p.Run(t.Context(), rows(2, 2, 1))
		require.NoError(t, err)
		assert.Equal(t, []int32{2, 4, 10, 10, 10, 10, 10, 6, 8, 10, 10, 10, 10, 10}, values(out["y"]))
	})
}

func TestTransposedOutputRunsUnbatched(t *testing.T) {
	for _, cold := range []bool{false, true} {
		s := &stub{reshape: func(y tensor.Shape) tensor.Shape { return tensor.Shape{y[1], y[0]} }}
		bubble(t, s, Options{MaxBatch: 3, Instances: 1, NoWarmUp: cold}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
			var wg sync.WaitGroup
			for range 4 { // Three of them would make a square, which splits without complaint.
				wg.Go(func() {
					out, err := p.Run(t.Context(), rows(1, 3, 0))
					assert.NoError(t, err)
					assert.Equal(t, tensor.Shape{3, 1}, out["y"].Shape())
				})
			}
			wg.Wait()
			assert.Contains(t, p.Stats().Unbatched, `"y"`)
			assert.Equal(t, 1, p.Stats().MaxBatch)
		})
	}
}

func TestOutputThatCannotBeSplitIsAnError(t *testing.T) {
	s := &stub{reshape: func(y tensor.Shape) tensor.Shape {
		if y[1] == 4 {
			return tensor.Shape{2 * y[0], 2}
		}
		return y
	}}
	bubble(t, s, Options{MaxBatch: 4}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		_, err := p.Run(t.Context(), rows(2, 4, 0))
		assert.ErrorContains(t, err, "cannot be split")
	})
	bubble(t, s, Options{Buckets: buckets(4)}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		_, err := p.Run(t.Context(), rows(2, 3, 0))
		assert.ErrorContains(t, err, "cannot be cut back")
	})
}

func TestFatalError(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 2, Instances: 1}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		send(rows(1, 3, 0))
		var wg sync.WaitGroup
		for _, first := range []int32{lethal, 0, 0, 0} {
			wg.Go(func() {
				_, err := p.Run(t.Context(), rows(1, 3, first))
				assert.ErrorIs(t, err, cuda.ErrFatal)
			})
			synctest.Wait()
		}
		wg.Wait()
		assert.Len(t, s.runs(), 2, "nothing is tried again")
		assert.ErrorIs(t, p.Err(), cuda.ErrFatal)
		assert.ErrorIs(t, p.Swap(t.Context(), "3", nil), cuda.ErrFatal)
	})
}

func TestSwap(t *testing.T) {
	s := &stub{}
	bubble(t, s, Options{MaxBatch: 4, Instances: 2}, func(t *testing.T, p *Pool, _ func(tensor.Map)) {
		var wg sync.WaitGroup
		for caller := range 20 {
			wg.Go(func() {
				for inputs := rows(1, 3, int32(caller)); ; {
					out, err := p.Run(t.Context(), inputs)
					if !assert.NoError(t, err) || same(out, expected(inputs, 3)) || !assert.True(t, same(out, expected(inputs, 2))) {
						return
					}
				}
			})
		}
		assert.ErrorIs(t, p.Swap(t.Context(), "missing", nil), errNoSuchModel)
		assert.NoError(t, p.Swap(t.Context(), "3", nil))
		assert.Equal(t, 1, s.count(0), "the old model is closed")
		wg.Wait()
		assert.NoError(t, p.Swap(t.Context(), "2", &Options{MaxBatch: 9}))
		assert.Equal(t, []int{2, 9}, []int{int(p.Stats().Swaps), p.Stats().MaxBatch})
	})
}

func TestCloseDrains(t *testing.T) {
	bubble(t, &stub{}, Options{MaxBatch: 4, MaxDelay: time.Hour}, func(t *testing.T, p *Pool, send func(tensor.Map)) {
		go func() { assert.ErrorIs(t, p.Swap(t.Context(), "slow", nil), trt.ErrClosed) }()
		for i := range 3 {
			send(rows(1, 3, int32(i)))
		}
		start := time.Now()
		require.NoError(t, p.Close())
		assert.Equal(t, 10*ms, time.Since(start))
		_, err := p.Run(t.Context(), rows(1, 3, 0))
		assert.ErrorIs(t, err, trt.ErrClosed)
		assert.ErrorIs(t, p.Swap(t.Context(), "3", nil), trt.ErrClosed)
	})
}

func TestWarmUpRunsEachShapeTwiceOnEachLane(t *testing.T) {
	s := &stub{}
	s.pool(t, Options{MaxBatch: 6, BatchSizes: []int{2}, Instances: 2, Devices: []cuda.Device{0, 1}, Buckets: buckets(4, 8)})
	counts := map[string]int{}
	for _, shape := range s.runs()[2:] { // after the probe
		counts[shape.String()]++
	}
	assert.Equal(t, map[string]int{"[2 4]": 8, "[6 4]": 8, "[2 8]": 8, "[6 8]": 8}, counts)
}

func TestSessionWithOneLane(t *testing.T) {
	bubble(t, &stub{lanes: 1}, Options{MaxBatch: 2}, func(_ *testing.T, _ *Pool, send func(tensor.Map)) {
		for i := range 9 {
			send(rows(1, 3, int32(10*i)))
		}
	})
}

func TestBadOptions(t *testing.T) {
	pad := func(name string, p Padding) Options {
		return Options{Buckets: Buckets{Lengths: []int{4}, Inputs: map[string]Padding{name: p}}}
	}
	for want, o := range map[string]Options{
		"negative":            {MaxBatch: -1},
		"only one of Inst":    {Instances: 1, Session: session.Options{Concurrency: 2}},
		"twice":               {Devices: []cuda.Device{1, 0, 1}},
		"BatchSizes":          {MaxBatch: 4, BatchSizes: []int{8}},
		"positive and rise":   {Buckets: buckets(8, 4)},
		"both Lengths":        {Buckets: buckets()},
		`the model has ["x"]`: pad("z", Padding{}),
		"axis 2":              pad("x", Padding{Axis: 2}),
		"cannot pad":          pad("x", Padding{Value: 1e12}),
		"request 0 of WarmUp": {WarmUp: []tensor.Map{{}}},
	} {
		s := &stub{}
		_, err := open(t.Context(), diskFile("2"), &o, s.load)
		assert.ErrorContains(t, err, want)
		assert.Zero(t, s.count(0))
	}
}

func TestDefaultSizes(t *testing.T) {
	assert.Equal(t, []int{1, 2, 4, 8, 12, 16, 24, 32, 48, 64}, defaultSizes(64, 0))
	assert.Equal(t, []int{1, 2, 4, 8, 16, 24, 32, 48, 64}, defaultSizes(64, 4))
	for _, maxBatch := range []int{2, 3, 13, 100, 128, 1 << 20} {
		for buckets := range 30 {
			sizes := defaultSizes(maxBatch, buckets)
			assert.True(t, rising(sizes) && sizes[0] == 1 && slices.Max(sizes) == maxBatch, sizes)
			assert.LessOrEqual(t, len(sizes)*buckets, max(maxBucketedShapes, 2*buckets))
		}
	}
}

func TestDerivedProfile(t *testing.T) {
	l, err := newLayout(stubInputs, stubOutputs, buckets(4, 16))
	require.NoError(t, err)
	assert.Equal(t, trt.Profile{"x": {Min: []int64{1, 4}, Opt: []int64{8, 16}, Max: []int64{8, 16}}}, l.profile(8))
	assert.Nil(t, l.profile(0), "the rows are not bounded")
	l, err = newLayout(stubInputs, stubOutputs, Buckets{})
	require.NoError(t, err)
	assert.Nil(t, l.profile(8), "the length is not bounded")
}
