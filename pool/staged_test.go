package pool_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

func TestDeviceTensorsAreJoinedOnTheirGPU(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		p := openNegating(t, g, 2, pool.Options{MaxBatch: 8, Instances: 2, NoWarmUp: true, Devices: []cuda.Device{0, 1}})
		fake.SetKernelDelay(2 * time.Millisecond)
		var callers sync.WaitGroup
		for caller := range 24 {
			device, rows := cuda.Device(caller%2), 1+caller%3
			x, y := harness.Open(device.NewTensor(tensor.TypeFloat32, 0))(t), harness.Open(device.NewTensor(tensor.TypeFloat32, 0))(t)
			callers.Go(func() {
				for i := range 12 {
					var values []float32
					var want []float64
					for n := range 2 * rows {
						v := 1000*caller + 10*i + n
						values, want = append(values, float32(v)), append(want, float64(-v))
					}
					in, out := tensor.Map{"x": tensor.Of(values, int64(rows), 2)}, tensor.Map{}
					if i%3 != 0 {
						assert.NoError(t, x.Upload(in["x"]))
						in["x"] = x.Ref()
					}
					if i%3 != 1 {
						out["y"] = y.Ref()
					}
					ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
					_ = p.RunInto(ctx, in, out) // A caller who leaves must spoil no result, not even its own next one.
					cancel()
					timing, err := p.RunTimed(t.Context(), in, out)
					if !assert.NoError(t, err) {
						return
					}
					assert.Equal(t, device, timing.Device)
					if i%3 != 1 {
						out["y"], err = y.Download()
						assert.NoError(t, err)
					}
					assert.Equal(t, tensor.Shape{int64(rows), 2}, out["y"].Shape())
					assert.Equal(t, want, harness.Floats(t, out["y"]))
				}
			})
		}
		callers.Wait()
		stats := p.Stats()
		assert.Greater(t, stats.Rows, 2*stats.Batches)
		assert.Positive(t, stats.FillerRows)
	})
}

func TestUnfitDeviceTensors(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		p := openNegating(t, g, 2, pool.Options{MaxBatch: 2})
		on := func(d cuda.Device) *cuda.Tensor { return harness.Open(d.NewTensor(tensor.TypeFloat32, 1, 2))(t) }
		closed := on(0)
		require.NoError(t, closed.Close())
		for name, c := range map[string][2]*cuda.Tensor{
			"other GPU": {on(1), on(1)}, "two GPUs": {on(0), on(1)}, "closed input": {closed, on(0)}, "closed output": {on(0), closed}, "nil input": {nil, on(0)}, "nil output": {on(0), nil},
		} {
			err := p.RunInto(t.Context(), tensor.Map{"x": c[0].Ref()}, tensor.Map{"y": c[1].Ref()})
			assert.ErrorIs(t, err, trt.ErrInput, name)
			assert.NotErrorIs(t, err, trt.ErrClosed, name)
		}
		assert.NoError(t, negate(t.Context(), t, p, 1))
	})
}

func TestStringsAreJoined(t *testing.T) {
	orttest.Require(t)
	model := onnxtest.New().Input("x", tensor.TypeString, "N", 2).Node("Concat", "x x", "y", onnxtest.Attr("axis", 1)).Output("y", tensor.TypeString, "N", 4)
	p := harness.Open(pool.Open(t.Context(), model.File(t), &pool.Options{
		MaxBatch: 8, Instances: 1, Session: session.Options{Fallback: true}, OnBatch: func(pool.Batch) { time.Sleep(time.Millisecond) },
	}))(t)
	var callers sync.WaitGroup
	for caller := range 12 {
		callers.Go(func() {
			var values, want []string
			for row := range 1 + caller%3 {
				a, b := strings.Repeat("x", caller*row), fmt.Sprint(caller, row)
				values, want = append(values, a, b), append(want, a, b, a, b)
			}
			for range 5 {
				out, err := p.Run(t.Context(), tensor.Map{"x": tensor.OfStrings(values, int64(len(values)/2), 2)})
				assert.NoError(t, err)
				assert.Equal(t, tensor.OfStrings(want, int64(len(values)/2), 4), out["y"])
			}
		})
	}
	callers.Wait()
	assert.Less(t, p.Stats().Batches, int64(60))
}
