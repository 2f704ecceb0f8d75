package trt_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func negationPlan(t *testing.T, g *harness.Target) []byte {
	return g.Plan(t, onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, 1).Bytes(), nil)
}

func negate(t *testing.T, b *trt.Bindings, x float32) error {
	assert.NoError(t, b.Write("x", tensor.Of([]float32{x}, 1)))
	runtime.Gosched()
	if err := b.Run(t.Context()); err != nil {
		return err
	}
	y, err := b.Read("y")
	assert.Equal(t, tensor.Of([]float32{-x}, 1), y)
	return err
}

func TestBindingsOnTwoGPUsFromAnyThread(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		plan := negationPlan(t, g)
		var workers sync.WaitGroup
		for worker := range 16 {
			e := harness.Open(g.Runtime(t, &trt.RuntimeOptions{Device: cuda.Device(worker % 2)}).Load(plan))(t)
			b := g.Bindings(t, e, nil)
			workers.Go(func() {
				for pass := range 20 {
					assert.NoError(t, negate(t, b, float32(100*worker+pass+1)))
				}
				assert.NoError(t, b.Close())
			})
		}
		workers.Wait()
	})
}

func TestBindingsRefuseAnotherGPUsObjects(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t)
		b := g.Bindings(t, e, nil)
		stream := harness.Open(cuda.Device(1).NewStream())(t)
		_, err := b.Use("x", harness.Open(cuda.Device(1).Allocate(4))(t))
		assert.ErrorContains(t, err, "the memory is on GPU 1 and the engine on GPU 0")
		_, err = b.Enqueue(t.Context(), stream, nil)
		assert.ErrorContains(t, err, "the stream is on GPU 1")
		_, err = trt.NewBindings(harness.Open(e.NewExecutionContext(nil))(t), &trt.BindingsOptions{Stream: stream})
		assert.ErrorContains(t, err, "the stream is on GPU 1")
	})
}

func TestBindingsCarryTheNewerTypes(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		g.Need(t, abi.FeatureInt64)
		for _, dt := range []tensor.DataType{tensor.TypeInt8, tensor.TypeInt64, tensor.TypeBFloat16, tensor.TypeFloat8, tensor.TypeInt4, tensor.TypeFloat4, tensor.TypeE8M0} {
			model := onnxtest.New().Input("x", dt, 2, 3).Node("Identity", "x", "y").Output("y", dt, 2, 3)
			b := g.Bindings(t, g.Engine(t, model.Bytes(), nil), nil)
			x := tensor.Zeros(dt, 2, 3)
			for i := range x.Bytes() {
				x.Bytes()[i] = byte(17 * (i + 1))
			}
			require.NoError(t, b.Write("x", x))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, x, harness.Must(b.Read("y"))(t), dt)
		}
	})
}

func TestAFailedRunLeavesNoResult(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		for i, call := range []string{"enqueueV3", "cudaGraphLaunch"} {
			fake.Fail(call, 1, 1)
			require.Error(t, negate(t, b, 1), call)
			_, err := b.Read("y")
			assert.ErrorIs(t, err, trt.ErrNotReady)
			require.NoError(t, negate(t, b, float32(i+2)))
		}
		fake.SetFatal(700)
		assert.ErrorIs(t, negate(t, b, 5), cuda.ErrFatal)
		fake.SetFatal(0)
	})
}

func TestAFailedCaptureFallsBackAndSaysSo(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		e := harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t)
		spoiltOnce, never := g.Bindings(t, e, nil), g.Bindings(t, e, nil)
		for b, nth := range map[*trt.Bindings]int{spoiltOnce: 1, never: 0} {
			fake.Fail("cudaGraphInstantiateWithFlags", nth, 901)
			for pass := range 8 {
				require.NoError(t, negate(t, b, float32(pass+1)))
			}
			fake.Reset()
		}
		assert.Equal(t, trt.Stats{Runs: 8, Captures: 1, Replays: 6}, harness.Must(spoiltOnce.Stats())(t))
		assert.Contains(t, harness.Must(never.Stats())(t).Uncaptured, "capture failed")
	})
}

func TestARunThatBranchesOnTheHostIsNotReplayed(t *testing.T) {
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		fake.SetReadsOnHost()
		e := harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t)
		b := g.Bindings(t, e, nil)
		for pass := range 8 {
			require.NoError(t, negate(t, b, float32(pass+1)))
		}
		stats := harness.Must(b.Stats())(t)
		assert.Zero(t, stats.Replays)
		assert.Contains(t, stats.Uncaptured, "as for an If")

		x := harness.Open(e.NewExecutionContext(&trt.ContextOptions{Graphs: trt.GraphsRequired}))(t)
		assert.ErrorContains(t, negate(t, harness.Open(trt.NewBindings(x, nil))(t), 1), "as for an If")
	})
}

func TestLine10RunsLine8sDataDependentOutputWithoutAnAllocator(t *testing.T) {
	var plan []byte
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		plan = g.Plan(t, harness.Bytes(t, "nonzero.onnx"), &builder.Config{VersionCompatible: true})
	})
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		e := harness.Open(g.Runtime(t, &trt.RuntimeOptions{AllowHostCode: true}).Load(plan))(t)
		b, name := g.Bindings(t, e, nil), e.Outputs()[0].Name
		for x, want := range map[[4]float32][]float64{{0, 3, 0, 5}: {1, 3}, {}: {}, {1, 1, 1, 1}: {0, 1, 2, 3}} {
			require.NoError(t, b.Write("x", tensor.Of(x[:], 4)))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, want, harness.Floats(t, harness.Must(b.Read(name))(t)))
		}
		harness.Must(b.Allocate(name, &trt.BufferOptions{Size: 4}))(t)
		assert.ErrorContains(t, b.Run(t.Context()), "its buffer has 4")
	})
}

func TestAReplayMakesNoOtherCall(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		require.NoError(t, negate(t, b, 1))
		require.NoError(t, negate(t, b, 2))
		fake.Reset()
		require.NoError(t, negate(t, b, 3))
		for call, want := range map[string]int{"cudaSetDevice": 1, "cudaGraphLaunch": 1, "enqueueV3": 0, "setTensorAddress": 0, "setInputShape": 0} {
			assert.Equal(t, want, fake.Calls(call), call)
		}
	})
}

func TestTwoGoroutinesOnOneContextGetAnError(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		fake.SetKernelDelay(500 * time.Millisecond)
		done := make(chan error)
		go func() { done <- negate(t, b, 1) }()
		require.Eventually(t, func() bool { return fake.Calls("enqueueV3") > 0 }, 5*time.Second, time.Millisecond)
		assert.ErrorContains(t, b.Write("x", tensor.Of([]float32{2}, 1)), "in use by another goroutine")
		assert.NoError(t, <-done)
	})
}

// rowsBindings negates N values, up to enough for an upload in chunks.
func rowsBindings(t *testing.T, g *harness.Target) *trt.Bindings {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, "N").Node("Neg", "x", "y").Output("y", tensor.TypeFloat32, "N")
	cfg := &builder.Config{Profiles: []trt.Profile{{"x": {Min: []int64{1}, Opt: []int64{2}, Max: []int64{1 << 20}}}}}
	return g.Bindings(t, g.Engine(t, model.Bytes(), cfg), nil)
}

func captureEnqueue(t *testing.T, b *trt.Bindings, stream *cuda.Stream) *cuda.Graph {
	return harness.Open(stream.Capture(func() error {
		_, err := b.Enqueue(t.Context(), stream, nil)
		return err
	}))(t)
}

func TestEditingAReturnedShapeChangesNothing(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := rowsBindings(t, g)
		require.NoError(t, negate(t, b, 1))
		shape := harness.Must(b.Shape("x"))(t)
		shape[0] = 3
		require.NoError(t, b.Write("x", tensor.Of([]float32{1, 2, 3}, shape...)))
		require.NoError(t, b.Run(t.Context()))
		assert.Equal(t, tensor.Of([]float32{-1, -2, -3}, 3), harness.Must(b.Read("y"))(t))
	})
}

func TestARefusedRunLeavesNoResult(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := rowsBindings(t, g)
		for name, run := range map[string]func() error{
			"Run":     func() error { return b.Run(t.Context()) },
			"Enqueue": func() error { _, err := b.Enqueue(t.Context(), nil, nil); return err },
		} {
			require.NoError(t, negate(t, b, 1))
			require.NoError(t, b.SetInputShape("x", 2))
			require.ErrorIs(t, run(), trt.ErrNotReady)
			_, err := b.Read("y")
			assert.ErrorIs(t, err, trt.ErrNotReady, name)
		}
	})
}

func TestAReportKeepsTheResult(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		b := rowsBindings(t, g)
		require.NoError(t, b.Write("x", tensor.Of([]float32{4}, 1)))
		harness.Must(b.Allocate("y", &trt.BufferOptions{Size: 4}))(t)
		harness.Must(b.Enqueue(t.Context(), nil, &trt.EnqueueOptions{SkipShapeInference: true}))(t)
		harness.Must(b.Report())(t)
		assert.True(t, harness.Must(b.Readiness(true))(t).Inferred)
		assert.Equal(t, tensor.Of([]float32{-4}, 1), harness.Must(b.Read("y"))(t))
	})
}

func TestACapturedEnqueueUploadsALargeInput(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		const n = 1 << 19
		b, stream := rowsBindings(t, g), harness.Open(cuda.Device(0).NewStream())(t)
		require.NoError(t, b.Write("x", tensor.Zeros(tensor.TypeFloat32, n)))
		require.NoError(t, b.Run(t.Context()))
		graph := captureEnqueue(t, b, stream)
		harness.Must(trt.Input[float32](b, "x"))(t).Host()[n-1] = 7
		require.NoError(t, stream.Launch(graph))
		require.NoError(t, stream.Synchronize())
		assert.EqualValues(t, -7, harness.Must(trt.Output[float32](b, "y"))(t).Host()[n-1])
	})
}

func TestACapturedEnqueueIsNotLaunchedAfterAChange(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		stream := harness.Open(cuda.Device(0).NewStream())(t)
		for name, change := range map[string]func(*trt.Bindings) error{
			"shape":  func(b *trt.Bindings) error { return b.Write("x", tensor.Zeros(tensor.TypeFloat32, 2)) },
			"buffer": func(b *trt.Bindings) error { _, err := b.Allocate("x", nil); return err },
			"close":  (*trt.Bindings).Close,
		} {
			b := rowsBindings(t, g)
			require.NoError(t, negate(t, b, 1))
			graph := captureEnqueue(t, b, stream)
			require.NoError(t, negate(t, b, 2))
			require.NoError(t, stream.Launch(graph))
			require.NoError(t, stream.Synchronize())
			require.NoError(t, change(b))
			assert.ErrorContains(t, stream.Launch(graph), "capture it again", name)
			require.NoError(t, stream.Synchronize())
		}
	})
}

func TestMappedMemoryIsUsedOnlyWhereItIsKnownToWork(t *testing.T) {
	for _, gpu := range []string{"discrete", "integrated", "DLA"} {
		t.Run(gpu, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, g *harness.Target) {
				line, options := g.Lib.Version().Line, trt.RuntimeOptions{}
				copies, flags := 2, 0
				switch {
				case gpu == "discrete" && native.SubmitsAtOnce && (line == abi.Line8 || line == abi.Line10):
					copies, flags = 1, 1
				case gpu == "integrated" && line != abi.LineRTX:
					copies = 0
				case gpu == "DLA":
					g.Need(t, abi.FeatureDLA)
					fake.SetDLACores(1)
					options.DLACore = new(0)
				}
				if gpu != "discrete" {
					fake.SetIntegrated()
				}
				b := g.Bindings(t, harness.Open(g.Runtime(t, &options).Load(negationPlan(t, g)))(t), nil)
				fake.Reset()
				require.NoError(t, negate(t, b, 3))
				assert.Equal(t, copies, fake.Calls("cudaMemcpyAsync"))
				assert.Equal(t, flags, fake.Calls("cuStreamWriteValue32"))
				if flags == 0 {
					assert.Equal(t, 1, fake.Calls("cudaStreamSynchronize"))
				}
			})
		})
	}
}

func TestTheCallerCannotCaptureARunThatBranchesOnTheHost(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		fake.SetReadsOnHost()
		b := g.Bindings(t, harness.Open(g.Runtime(t, nil).Load(negationPlan(t, g)))(t), nil)
		require.NoError(t, negate(t, b, 1))
		stream := harness.Open(cuda.Device(0).NewStream())(t)
		_, err := stream.Capture(func() error {
			_, err := b.Enqueue(t.Context(), stream, nil)
			return err
		})
		assert.ErrorContains(t, err, "a graph would repeat one decision")
		assert.NoError(t, negate(t, b, 2))
	})
}

func TestSmallInputsAreUploadedTogether(t *testing.T) {
	model := onnxtest.New().Input("a", tensor.TypeFloat32, "A").Input("b", tensor.TypeFloat32, "B").Input("c", tensor.TypeFloat32, "C").
		Node("Neg", "a", "x").Node("Neg", "b", "y").Node("Neg", "c", "z").
		Output("x", tensor.TypeFloat32, "A").Output("y", tensor.TypeFloat32, "B").Output("z", tensor.TypeFloat32, "C")
	sizes := trt.Range{Min: []int64{1}, Opt: []int64{8}, Max: []int64{2000}}
	cfg := &builder.Config{Profiles: []trt.Profile{{"a": sizes, "b": sizes, "c": sizes}}}
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, g.Engine(t, model.Bytes(), cfg), &trt.BindingsOptions{Grow: true})
		// The inputs grow within their cells, and then b outgrows its own and parts the other two.
		for run, c := range []struct{ a, b, c, uploads int }{{1, 2, 3, 1}, {1024, 5, 1024, 1}, {7, 2000, 1, 3}} {
			in := map[string][]float32{}
			for name, n := range map[string]int{"a": c.a, "b": c.b, "c": c.c} {
				in[name] = slices.Repeat([]float32{float32(int(name[0]) + 10*run)}, n)
				require.NoError(t, b.Write(name, tensor.Of(in[name], int64(n))))
			}
			before := fake.Calls("cudaMemcpyAsync")
			require.NoError(t, b.Run(t.Context()))
			downloads := 3
			if native.SubmitsAtOnce { // The outputs are mapped.
				downloads = 0
			}
			assert.Equal(t, c.uploads+downloads, fake.Calls("cudaMemcpyAsync")-before)
			for output, input := range map[string]string{"x": "a", "y": "b", "z": "c"} {
				want := slices.Repeat([]float64{-float64(in[input][0])}, len(in[input]))
				assert.Equal(t, want, harness.Floats(t, harness.Must(b.Read(output))(t)), output)
			}
		}
	})
}
