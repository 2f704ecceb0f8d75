package gpu_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

var nan32, inf32 = float32(math.NaN()), float32(math.Inf(1))

func row(values ...float32) tensor.Tensor { return tensor.Of(values, 1, int64(len(values))) }

// layerAndRelu gives "y", which is the Relu of the sum and the difference of a pair.
func layerAndRelu(g *onnxtest.Graph, operand string) *onnxtest.Graph {
	return g.Init("w", tensor.Of([]float32{1, 1, 1, -1}, 2, 2)).Node("MatMul", operand+" w", "product").Node("Relu", "product", "y").Named("act").
		Output("y", tensor.TypeFloat32, nil)
}

func rowsOfTwo(rows any) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, rows, 2)
}

func TestChecksFindANaNInAnInput(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		dir, path := t.TempDir(), layerAndRelu(rowsOfTwo(1), "x").File(t)
		options := []string{"fallback=0", "trt_engine_cache_enable=1", "trt_engine_cache_path=" + t.TempDir()}
		cold, warm := partitionOpen(t, g, path, options...), partitionOpen(t, g, path, options...)
		assert.Empty(t, cold.Report().Lowered, "the engine keeps its cache key")
		assert.Zero(t, warm.Report().Builds)
		partitionOpen(t, g, path, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+dir)
		plan, _, err := session.Build(t.Context(), path, partitionOptions(t, g, options...))
		require.NoError(t, err)
		bare := harness.Open(session.OpenBytes(t.Context(), plan, &session.Options{Library: g.Lib}))(t)
		for _, s := range []*session.Session{cold, warm, partitionOpen(t, g, filepath.Join(dir, "model_ctx.onnx")), bare} {
			for way, run := range checksRunners(t, s) {
				for range 4 { // The last ones replay a graph.
					assert.Equal(t, []float64{3, 0}, harness.Floats(t, harness.Must(run(row(1, 2)))(t)), way)
				}
				for _, x := range []float32{nan32, inf32, -inf32} {
					_, err := run(row(1, x))
					assert.ErrorIs(t, err, trt.ErrInput, way)
					assert.ErrorContains(t, err, `"x" holds a`, way)
					assert.ErrorContains(t, err, `node "act" (Relu)`, way)
				}
				assert.Equal(t, []float64{3, 1}, harness.Floats(t, harness.Must(run(row(2, 1)))(t)), way)
			}
		}
		for _, x := range []tensor.Tensor{row(1, 2), harness.Open(cuda.Device(0).Upload(row(1, 2)))(t).Ref()} {
			in, out := tensor.Map{"x": x}, tensor.Map{}
			assertNoAllocations(t, func() { err = errors.Join(err, cold.RunInto(context.Background(), in, out)) })
		}
		assert.NoError(t, err)
	})
}

func TestChecksReadEveryElementOfAnInput(t *testing.T) {
	const rows = 300_001 // It is uploaded in pieces, and fills no whole block of threads.
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for _, dt := range []tensor.DataType{tensor.TypeFloat32, tensor.TypeFloat16} {
			graph := onnxtest.New().Input("x", dt, rows, 2).Node("Cast", "x", "a", onnxtest.Attr("to", int(tensor.TypeFloat32)))
			for way, run := range checksRunners(t, partitionOpen(t, g, layerAndRelu(graph, "a").File(t), "fallback=0")) {
				for _, last := range []float32{65504, nan32, -inf32, -1e-7} {
					_, err := run(floatsOf(t, dt, append(make([]float32, 2*rows-1), last), rows, 2))
					assert.Equal(t, last != last || last == -inf32, errors.Is(err, trt.ErrInput), "%s, %s, %v: %v", dt, way, last, err)
				}
			}
		}
	})
}

func TestChecksFindASubnormalDivisor(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		path := rowsOfTwo(1).Node("Div", "x x", "y").Output("y", tensor.TypeFloat32, nil).File(t)
		for way, run := range checksRunners(t, partitionOpen(t, g, path, "fallback=0")) {
			assert.InDeltaSlice(t, []float64{1, 1}, harness.Floats(t, harness.Must(run(row(0x1p-126, -3)))(t)), 1e-6, way)
			if y, err := run(row(1, -1e-40)); g.Lib.Has(abi.FeatureInt64) {
				assert.InDeltaSlice(t, []float64{1, 1}, harness.Floats(t, y), 1e-6, way)
			} else {
				assert.ErrorIs(t, err, trt.ErrInput, way)
				assert.ErrorContains(t, err, `"x" holds a subnormal`, way)
			}
		}
	})
}

func TestChecksFailOneRequestWithANaN(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		p := harness.Open(pool.Open(t.Context(), layerAndRelu(rowsOfTwo("N"), "x").File(t), &pool.Options{Session: poolSession(g), MaxBatch: 8}))(t)
		var inputs []tensor.Tensor
		for _, x := range []tensor.Tensor{row(2, 1), row(2, 1), row(2, nan32)} {
			inputs = append(inputs, x, harness.Open(cuda.Device(0).Upload(x))(t).Ref())
		}
		poolCallers(48, func(caller int) {
			out, err := p.Run(t.Context(), tensor.Map{"x": inputs[caller%6]})
			if caller%6 >= 4 {
				assert.ErrorIs(t, err, trt.ErrInput)
				assert.ErrorContains(t, err, `"x" holds a NaN`)
			} else if assert.NoError(t, err) {
				assert.Equal(t, []float64{3, 1}, harness.Floats(t, out["y"]))
			}
		})
		assert.Empty(t, p.Stats().Unbatched)
	})
}

func TestChecksFindANaNInAPoolsPadding(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		path := layerAndRelu(onnxtest.New().Input("x", tensor.TypeFloat32, "N", "L", 2), "x").File(t)
		for value, refused := range map[float64]bool{-1: false, math.Inf(-1): true, 3e38: true} {
			buckets := pool.Buckets{Lengths: []int{4}, Inputs: map[string]pool.Padding{"x": {Value: value}}}
			p, err := pool.Open(t.Context(), path, &pool.Options{Session: poolSession(g), MaxBatch: 2, Buckets: buckets})
			if refused {
				assert.ErrorContains(t, err, `cannot pad with the Value in Buckets: invalid input: "x" holds an infinity`)
			} else if assert.NoError(t, err) {
				assert.NoError(t, p.Close())
			}
		}
	})
}

func TestChecksFindANaNInAState(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		// Only a later run takes x through the Relu.
		recurrent := onnxtest.New().Input("past", tensor.TypeFloat32, 1, 2).Node("Add", "past x", "present").Output("present", tensor.TypeFloat32, 1, 2)
		cache := onnxtest.New().Input("past", tensor.TypeFloat32, "P", 2).Node("Concat", "past x", "present", onnxtest.Attr("axis", 0)).
			Output("present", tensor.TypeFloat32, "T", 2)
		for graph, options := range map[*onnxtest.Graph][]string{recurrent: nil, cache: {"profile_axes=P:0..8"}} {
			s := partitionOpen(t, g, layerAndRelu(graph.Input("x", tensor.TypeFloat32, 1, 2), "past").File(t), append(options, "fallback=0")...)
			state := harness.Open(s.NewState(map[string]string{"present": "past"}, nil))(t)
			run := func(x float32) error {
				_, err := state.Run(t.Context(), tensor.Map{"x": row(x, 1)})
				return err
			}
			assert.ErrorIs(t, state.Write(tensor.Map{"past": row(nan32, 1)}), trt.ErrInput)
			require.NoError(t, state.Write(tensor.Map{"past": row(1, 1)}))
			require.NoError(t, run(1))
			assert.ErrorIs(t, errors.Join(run(nan32), run(1)), trt.ErrInput)
			require.NoError(t, state.Write(tensor.Map{"past": row(1, 1)}))
			assert.NoError(t, run(1))
		}
	})
}

func TestChecksFindANaNBeforeTheEnginesTakeOver(t *testing.T) {
	backgroundEach(t, func(t *testing.T, o *session.Options, gate *buildGate) {
		s := sessionOf(t, layerAndRelu(rowsOfTwo(1), "x").Bytes(), o)
		_, before := s.Run(t.Context(), tensor.Map{"x": row(nan32, 1)})
		require.ErrorIs(t, before, trt.ErrInput)
		gate.release()
		require.NoError(t, s.WaitForEngines(t.Context()))
		_, after := s.Run(t.Context(), tensor.Map{"x": row(nan32, 1)})
		assert.EqualError(t, after, before.Error())
	})
}

func TestChecksFindANaNThatTheGraphMakes(t *testing.T) {
	on := func(op, operands string) *onnxtest.Graph {
		return layerAndRelu(rowsOfTwo(1).Node(op, operands, "a"), "a")
	}
	x := func(a, b float32) tensor.Map { return tensor.Map{"x": row(a, b)} }
	zero := tensor.Of([]float32{0})
	cleaned := rowsOfTwo(1).Init("zero", zero).Node("IsNaN", "x", "bad").Node("Where", "bad zero x", "a")
	selected := rowsOfTwo(1).Init("zero", zero).Node("Greater", "x zero", "good").Node("Where", "good x zero", "a")
	attention := rowsOfTwo(1).Input("mask", tensor.TypeFloat32, 1, 2).Node("Add", "x mask", "scores").Node("Softmax", "scores", "a")
	masked := func(a, b float32) tensor.Map { return tensor.Map{"x": row(1, 2), "mask": row(a, b)} }
	angle := rowsOfTwo(1).Init("unit", tensor.Of([]float32{1, 0, 0, 1}, 2, 2)).Node("MatMul", "x unit", "a").Node("Sin", "a", "y").Output("y", tensor.TypeFloat32, nil)
	quantized := rowsOfTwo(1).Init("scale", tensor.Of([]float32{1})).Init("point", tensor.Of([]int8{0})).Node("Sqrt", "x", "a").Node("Relu", "a", "y").
		Node("QuantizeLinear", "y scale point", "q").Node("DequantizeLinear", "q scale point", "z").Output("y", tensor.TypeFloat32, nil).Output("z", tensor.TypeFloat32, nil)
	const inGraph = `computed from "x"`
	cases := map[string]exactCase{
		"Sqrt":                        {graph: on("Sqrt", "x"), right: x(4, 0), fail: x(4, -1), text: inGraph},
		"Log":                         {graph: on("Log", "x"), right: x(1, 1), fail: x(0, 0), text: inGraph},
		"Div":                         {graph: on("Div", "x x"), right: x(4, -2), fail: x(4, 0), text: inGraph},
		"Exp":                         {graph: on("Exp", "x"), right: x(0, -200), fail: x(100, 100), text: inGraph},
		"cleaned":                     {graph: layerAndRelu(cleaned, "a"), right: x(nan32, -2), fail: x(inf32, inf32), text: `"x" holds an infinity`},
		"selected":                    {graph: layerAndRelu(selected, "a"), right: x(nan32, -inf32), fail: x(inf32, inf32), text: inGraph},
		"masked":                      {graph: layerAndRelu(attention, "a"), right: masked(0, -inf32)},
		"an output that is quantized": {graph: quantized, right: x(4, 0), fail: x(4, -1), text: inGraph},
		"an angle from a layer":       {angle, x(0, 0), x(0, 0x1p40), "beyond 2^33", true},
	}
	runExactCases(t, 1e-6, cases)
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for path, in := range map[string]tensor.Map{cases["Sqrt"].graph.File(t): x(4, -1), cases["masked"].graph.File(t): masked(-inf32, -inf32)} {
			y := harness.Floats(t, harness.Must(partitionOpen(t, g, path).Run(t.Context(), in))(t)["y"])
			assert.False(t, slices.ContainsFunc(y, func(v float64) bool { return !math.IsNaN(v) }), "%v", y)
		}
	})
}
