package gpu_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// affineRows is the most rows of the affine engine's profile 1: enough for an upload in chunks.
const affineRows = 300_000

// affinePlan computes y = 2x + 1 on N rows of 3. Profile 0 takes 0 to 64 rows, and profile 1 more.
func affinePlan(t testing.TB, g *harness.Target) []byte {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, "N", 3).
		Init("two", tensor.Of([]float32{2})).Init("one", tensor.Of([]float32{1})).
		Node("Mul", "x two", "m").Node("Add", "m one", "y").
		Output("y", tensor.TypeFloat32, "N", 3)
	rows := func(lo, opt, hi int64) trt.Profile {
		return trt.Profile{"x": {Min: []int64{lo, 3}, Opt: []int64{opt, 3}, Max: []int64{hi, 3}}}
	}
	return g.Plan(t, model.Bytes(), &builder.Config{Profiles: []trt.Profile{rows(0, 4, 64), rows(65, 100, affineRows)}})
}

func affineEngine(t testing.TB, g *harness.Target) *trt.Engine {
	return harness.Open(g.Runtime(t, nil).Load(affinePlan(t, g)))(t)
}

// affineData returns an input that depends on seed, and its exact result.
func affineData(rows int64, seed int) (x, y []float32) {
	x, y = make([]float32, rows*3), make([]float32, rows*3)
	for i := range x {
		x[i] = float32((seed*31 + i) % 100_003)
		y[i] = 2*x[i] + 1
	}
	return x, y
}

func outputOf[T tensor.Element](t require.TestingT, b *trt.Bindings, name string) []T {
	out, err := b.Read(name)
	require.NoError(t, err)
	values, err := tensor.Data[T](out)
	require.NoError(t, err)
	return values
}

func checkAffine(t require.TestingT, b *trt.Bindings, rows int64, seed int) {
	x, y := affineData(rows, seed)
	require.NoError(t, b.Write("x", tensor.Of(x, rows, 3)))
	require.NoError(t, b.Run(context.Background()))
	// require.Equal takes seconds over a million elements, under the race detector or an emulator.
	if got := outputOf[float32](t, b, "y"); !slices.Equal(y, got) {
		require.Equal(t, y, got, "%d rows, seed %d", rows, seed)
	}
}

func TestBindingsRunTheMLP(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, harness.Bytes(t, "mlp.onnx"), nil)
		for _, opts := range []*trt.BindingsOptions{nil, {Sleep: true}} {
			b := g.Bindings(t, e, opts)
			for range 3 {
				require.NoError(t, b.Write("x", harness.Tensor(t, "mlp-x.npy")))
				require.NoError(t, b.Run(t.Context()))
				assert.InDeltaSlice(t, harness.Floats(t, harness.Tensor(t, "mlp-y.npy")), harness.Floats(t, harness.Must(b.Read("y"))(t)), 1e-5)
			}
		}
	})
}

func TestBindingsGoByName(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		one := trt.Range{Min: []int64{1, 2}, Opt: []int64{1, 2}, Max: []int64{4, 2}}
		cfg := &builder.Config{Profiles: []trt.Profile{{"input:0": one, "input:1": one}}}
		b := g.Bindings(t, g.Engine(t, harness.Bytes(t, "colon-names.onnx"), cfg), nil)
		require.NoError(t, b.Write("input:1", tensor.Of([]float32{10, 30}, 1, 2)))
		assert.ErrorContains(t, b.Run(t.Context()), `input "input:0" has no shape`)
		require.NoError(t, b.Write("input:0", tensor.Of([]float32{1, 2}, 1, 2)))
		require.NoError(t, b.Run(t.Context()))
		assert.Equal(t, []float32{9, 28}, outputOf[float32](t, b, "scores/out:0"))

		// Each is within the profile, but they do not agree.
		require.NoError(t, b.Write("input:0", tensor.Zeros(tensor.TypeFloat32, 2, 2)))
		require.NoError(t, b.Write("input:1", tensor.Zeros(tensor.TypeFloat32, 3, 2)))
		assert.ErrorIs(t, b.Run(t.Context()), trt.ErrInput)
	})
}

func TestBindingsRefuseBadInputAndGoOn(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, affineEngine(t, g), nil)
		assert.ErrorIs(t, b.Run(t.Context()), trt.ErrNotReady)
		_, err := b.Read("y")
		assert.ErrorIs(t, err, trt.ErrNotReady)
		for want, err := range map[string]error{
			`axis 0 of "x" is 65, outside the range 0 to 64`: b.Write("x", tensor.Zeros(tensor.TypeFloat32, 65, 3)),
			`takes 2 dimensions`:                             b.Write("x", tensor.Zeros(tensor.TypeFloat32, 3)),
			`axis 1 of [2 4] does not fit`:                   b.SetInputShape("x", 2, 4),
			`takes float32, and was given float64`:           b.Write("x", tensor.Zeros(tensor.TypeFloat64, 1, 3)),
			`needs 6 elements, but the data has 5`:           b.Write("x", tensor.Of(make([]float32, 5), 2, 3)),
			`no input named "X", only "x"`:                   b.Write("X", tensor.Zeros(tensor.TypeFloat32, 1, 3)),
			`no input named "y"`:                             b.SetInputShape("y", 1, 3),
		} {
			assert.ErrorIs(t, err, trt.ErrInput)
			assert.ErrorContains(t, err, want)
		}
		_, err = trt.Input[int32](b, "x")
		assert.ErrorContains(t, err, `"x" is float32`)
		checkAffine(t, b, 2, 1)

		// Data for one shape must not pass for data of the next.
		require.NoError(t, b.SetInputShape("x", 3, 3))
		assert.ErrorIs(t, b.Run(t.Context()), trt.ErrNotReady)
		assert.ErrorContains(t, b.WriteBytes("x", make([]byte, 35)), "has 36 bytes, and was given 35")

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, b.Run(cancelled), context.Canceled)
	})
}

func TestBindingsNarrowInt64WithARangeCheck(t *testing.T) {
	model := onnxtest.New().Input("ids", tensor.TypeInt64, 2).Init("table", tensor.Of([]float32{10, 11, 12, 13}, 4)).
		Node("Gather", "table ids", "y").Output("y", tensor.TypeFloat32, 2)
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, model.Bytes(), nil)
		b := g.Bindings(t, e, nil)
		require.NoError(t, b.Write("ids", tensor.Of([]int64{3, 1}, 2)))
		require.NoError(t, b.Run(t.Context()))
		assert.Equal(t, []float32{13, 11}, outputOf[float32](t, b, "y"))
		if e.Inputs()[0].DataType == tensor.TypeInt64 {
			assert.ErrorIs(t, b.Write("ids", tensor.Of([]int32{3, 1}, 2)), trt.ErrInput)
			return
		}
		err := b.Write("ids", tensor.Of([]int64{1, math.MaxInt32 + 2}, 2))
		assert.ErrorIs(t, err, trt.ErrInput)
		assert.ErrorContains(t, err, "2147483649")
		assert.ErrorIs(t, b.Run(t.Context()), trt.ErrNotReady)
	})
}

func TestBindingsScalarsAndTypes(t *testing.T) {
	inputs := tensor.Map{
		"scalar": tensor.Of([]float32{2.5}),
		"half":   tensor.Of([]tensor.Float16{tensor.NewFloat16(1.5), tensor.NewFloat16(-3)}, 2),
		"int":    tensor.Of([]int32{-7, 9}, 2),
		"flag":   tensor.Of([]bool{true, false, true}, 3),
		"byte":   tensor.Of([]uint8{0, 200, 255}, 3),
	}
	// Each type goes to float32 and back, since not every release computes in all of them.
	model := onnxtest.New()
	for _, name := range []string{"scalar", "half", "int", "flag", "byte"} {
		in := inputs[name]
		model.Input(name, in.DataType(), in.Shape()).
			Node("Cast", name, name+"-float", onnxtest.Attr("to", int(tensor.TypeFloat32))).
			Node("Neg", name+"-float", name+"-neg").Output(name+"-neg", tensor.TypeFloat32, in.Shape()).
			Node("Neg", name+"-neg", name+"-again").
			Node("Cast", name+"-again", name+"-back", onnxtest.Attr("to", int(in.DataType()))).Output(name+"-back", in.DataType(), in.Shape())
	}
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, g.Engine(t, model.Bytes(), nil), nil)
		for name, in := range inputs {
			require.NoError(t, b.Write(name, in))
		}
		require.NoError(t, b.Run(t.Context()))
		for name, in := range inputs {
			back := harness.Must(b.Read(name + "-back"))(t)
			assert.Equal(t, in.String(), back.String())
			assert.Equal(t, in.Bytes(), harness.Must(b.ReadBytes(name+"-back"))(t), name)
			for i, v := range harness.Floats(t, harness.Must(b.Read(name+"-neg"))(t)) {
				assert.InDelta(t, -harness.Floats(t, in)[i], v, 0, name)
			}
		}
	})
}

func TestBindingsEmptyTensorsAndProfiles(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := affineEngine(t, g)
		require.Equal(t, 2, e.Profiles())
		small, large := g.Bindings(t, e, nil), g.Bindings(t, e, &trt.BindingsOptions{Profile: 1, Grow: true})
		for seed, rows := range []int64{0, 3, 0, 0, 0, 64} {
			checkAffine(t, small, rows, seed)
			assert.Equal(t, tensor.Shape{rows, 3}, harness.Must(small.Shape("y"))(t))
		}
		// These sizes take every way in: in place, copied, and sent in chunks.
		for seed, rows := range []int64{65, 20_000, 20_000, 20_000, affineRows, affineRows, affineRows, 100} {
			checkAffine(t, large, rows, seed)
		}
		assert.ErrorContains(t, large.SetInputShape("x", 64, 3), "range 65 to 300000 of profile 1")
		_, err := trt.NewBindings(harness.Open(e.NewExecutionContext(nil))(t), &trt.BindingsOptions{Profile: 2})
		assert.ErrorContains(t, err, "no profile 2")
	})
}

func TestBindingsShapeTensor(t *testing.T) {
	model := onnxtest.New().Input("x", tensor.TypeFloat32, 6).Input("shape", tensor.TypeInt64, 2).
		Node("Reshape", "x shape", "y").Output("y", tensor.TypeFloat32, "A", "B")
	// TensorRT checks the graph at each corner of a profile, and -1 keeps it valid there.
	profile := trt.Profile{"shape": {Min: []int64{1, -1}, Opt: []int64{2, -1}, Max: []int64{6, -1}}}
	x := []float32{0, 1, 2, 3, 4, 5}
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		b := g.Bindings(t, g.Engine(t, model.Bytes(), &builder.Config{Profiles: []trt.Profile{profile}}), nil)
		require.NoError(t, b.Write("x", tensor.Of(x, 6)))
		assert.ErrorContains(t, b.Run(t.Context()), `shape tensor "shape" has no values`)
		for _, rows := range []int64{2, 2, 2, 3, 3, 3, 2, 6, 1} {
			require.NoError(t, b.Write("shape", tensor.Of([]int64{rows, -1}, 2)))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, tensor.Shape{rows, 6 / rows}, harness.Must(b.Shape("y"))(t))
			assert.Equal(t, x, outputOf[float32](t, b, "y"))
		}
		for _, rows := range []int64{7, 4} {
			require.NoError(t, b.Write("shape", tensor.Of([]int64{rows, -1}, 2)))
			assert.ErrorIs(t, b.Run(t.Context()), trt.ErrInput, "%d rows", rows)
		}
		_, err := b.Allocate("shape", nil)
		assert.ErrorContains(t, err, "lives in host memory")
		shape, _ := harness.Must(b.Report())(t).Tensor("shape")
		if g.Maker().Version().Line == g.Lib.Version().Line {
			assert.Equal(t, new(profile["shape"]), shape.Values, shape.Diagnostics)
		} else {
			assert.Len(t, shape.Diagnostics, 1, "line 10 cannot ask a line 8 plan for its values")
		}
	})
}

func TestBindingsReshapeByInput(t *testing.T) {
	profile := trt.Profile{"shape": {Min: []int64{2, 3}, Opt: []int64{2, 3}, Max: []int64{2, 3}}}
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		e := g.Engine(t, harness.Bytes(t, "reshape-by-input.onnx"), &builder.Config{Profiles: []trt.Profile{profile}})
		b := g.Bindings(t, e, nil)
		require.NoError(t, b.Write("x", tensor.Of([]float32{0, 1, 2, 3, 4, 5}, 6)))
		require.NoError(t, b.Write("shape", tensor.Of([]int64{2, 3}, 2)))
		require.NoError(t, b.Run(t.Context()))
		assert.Equal(t, tensor.Of([]float32{0, 1, 2, 3, 4, 5}, 2, 3), harness.Must(b.Read(e.Outputs()[0].Name))(t))
	})
}

func TestBindingsDataDependentOutput(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		if g.Lib.Version().Line == abi.LineRTX {
			t.Skip("RTX does not parse NonZero")
		}
		e := g.Engine(t, harness.Bytes(t, "nonzero.onnx"), nil)
		name := e.Outputs()[0].Name
		cases := []struct {
			x    []float32
			want []float64
		}{{[]float32{0, 3, 0, 5}, []float64{1, 3}}, {[]float32{0, 0, 0, 0}, []float64{}}, {[]float32{1, 1, 1, 1}, []float64{0, 1, 2, 3}}, {[]float32{0, 0, 7, 0}, []float64{2}}}
		staged, explicit := g.Bindings(t, e, nil), g.Bindings(t, e, nil)
		harness.Must(explicit.Allocate(name, nil))(t)
		for i := range 3 * len(cases) {
			c := cases[i%len(cases)]
			for _, b := range []*trt.Bindings{staged, explicit} {
				require.NoError(t, b.Write("x", tensor.Of(c.x, 4)))
				if i%3 == 0 {
					harness.Must(b.Enqueue(t.Context(), nil, nil))(t)
				} else {
					require.NoError(t, b.Run(t.Context()))
				}
				y := harness.Must(b.Read(name))(t)
				assert.Equal(t, tensor.Shape{1, int64(len(c.want))}, y.Shape())
				assert.Equal(t, c.want, harness.Floats(t, y))
			}
		}
		assert.Contains(t, harness.Must(staged.Stats())(t).Uncaptured, "depends on the data")

		// Later bindings of a context do not take its last result's shape for fixed.
		used := harness.Open(e.NewExecutionContext(nil))(t)
		for _, c := range cases {
			b := harness.Must(trt.NewBindings(used, nil))(t)
			require.NoError(t, b.Write("x", tensor.Of(c.x, 4)))
			require.NoError(t, b.Run(t.Context()))
			assert.Equal(t, c.want, harness.Floats(t, harness.Must(b.Read(name))(t)))
			require.NoError(t, b.Close())
		}

		tight := g.Bindings(t, e, nil)
		harness.Must(tight.Allocate(name, &trt.BufferOptions{Size: 4}))(t)
		require.NoError(t, tight.Write("x", tensor.Of(cases[2].x, 4)))
		assert.ErrorContains(t, tight.Run(t.Context()), "its buffer has 4")

		required := harness.Open(trt.NewBindings(harness.Open(e.NewExecutionContext(&trt.ContextOptions{Graphs: trt.GraphsRequired}))(t), nil))(t)
		require.NoError(t, required.Write("x", tensor.Of(cases[0].x, 4)))
		assert.ErrorContains(t, required.Run(t.Context()), "cannot be captured")
	})
}

func TestBindingsVectorizedFormats(t *testing.T) {
	halves := func(n int, at func(i int) float32) []tensor.Float16 {
		values := make([]tensor.Float16, n)
		for i := range values {
			values[i] = tensor.NewFloat16(at(i))
		}
		return values
	}
	// A bias for each channel shows whether channels were put in their places.
	const channels, pixels = 3, 10
	model := onnxtest.New().Input("x", tensor.TypeFloat16, 2, channels, 2, 5).
		Init("bias", tensor.Of(halves(channels, func(c int) float32 { return 100 * float32(c+1) }), 1, channels, 1, 1)).
		Node("Add", "x bias", "y").Output("y", tensor.TypeFloat16, 2, channels, 2, 5)
	x := halves(2*channels*pixels, func(i int) float32 { return float32(i) })
	want := halves(len(x), func(i int) float32 { return float32(i + 100*(i/pixels%channels+1)) })
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		cfg := &builder.Config{Formats: map[string]builder.Format{"x": {Layout: "CHW4"}, "y": {Layout: "HWC8"}}}
		cfg.FP16 = g.Lib.Has(abi.FeatureWeakTyping)
		b := g.Bindings(t, g.Engine(t, model.Bytes(), cfg), nil)
		require.NoError(t, b.Write("x", tensor.Of(x, 2, channels, 2, 5)))
		require.NoError(t, b.Run(t.Context()))
		assert.Equal(t, want, outputOf[tensor.Float16](t, b, "y"))

		buffers := harness.Must(b.Buffers())(t)
		assert.EqualValues(t, 2*4*pixels*2, buffers["x"].Size, "channels are padded to 4")
		assert.EqualValues(t, 2*8*pixels*2, buffers["y"].Size, "channels are padded to 8")
		in, _ := harness.Must(b.Report())(t).Tensor("x")
		assert.Equal(t, []any{"CHW4", 1, 4, 2}, []any{in.Format, in.VectorizedDim, in.ComponentsPerElement, in.BytesPerComponent})
	})
}
