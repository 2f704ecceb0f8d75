package gpu_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

func int64s(values ...int64) tensor.Tensor { return tensor.Of(values, int64(len(values))) }

// checksEmbedding looks up ids, less an offset, in a table of 10, 20 and 30.
func checksEmbedding(offset int64) *onnxtest.Graph {
	return onnxtest.New().Input("ids", tensor.TypeInt64, "N").Init("table", tensor.Of([]float32{10, 20, 30}, 3)).Init("offset", int64s(offset)).
		Node("Sub", "ids offset", "rows").Node("Gather", "table rows", "y").Named("embed").Output("y", tensor.TypeFloat32, "N")
}

// checksRunners run a model of one input and the output y in each way that a session has.
func checksRunners(t *testing.T, s *session.Session) map[string]func(tensor.Tensor) (tensor.Tensor, error) {
	ctx, name, out := context.Background(), s.Inputs()[0].Name, tensor.Map{}
	return map[string]func(tensor.Tensor) (tensor.Tensor, error){
		"RunInto": func(x tensor.Tensor) (tensor.Tensor, error) {
			err := s.RunInto(ctx, tensor.Map{name: x}, out)
			return out["y"], err
		},
		"device": func(x tensor.Tensor) (tensor.Tensor, error) {
			out, err := s.Run(ctx, tensor.Map{name: harness.Open(cuda.Device(0).Upload(x))(t).Ref()})
			return out["y"], err
		},
		"Call": func(x tensor.Tensor) (tensor.Tensor, error) {
			c := harness.Must(s.Prepare(ctx, map[string]tensor.Shape{name: x.Shape()}))(t)
			defer c.Release()
			require.NoError(t, tensor.Convert(tensor.FromBytes(s.Inputs()[0].DataType, harness.Must(c.Input(name))(t), x.Shape()...), x))
			if err := c.Run(ctx); err != nil {
				return tensor.Tensor{}, err
			}
			data, shape, err := c.Output("y")
			y := tensor.Zeros(s.Outputs()[0].DataType, shape...)
			copy(y.Bytes(), data)
			return y, err
		},
	}
}

var checksProfile = []string{"fallback=0", "trt_profile_min_shapes=ids:1", "trt_profile_opt_shapes=ids:2", "trt_profile_max_shapes=ids:4"}

func TestChecksFindAnIDOutsideItsTable(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		dir := t.TempDir()
		s := partitionOpen(t, g, checksEmbedding(0).File(t), append(checksProfile, "trt_dump_ep_context_model=1", "trt_ep_context_file_path="+dir)...)
		assert.Empty(t, s.Report().Lowered, "the engine keeps its cache key")
		stored := partitionOpen(t, g, filepath.Join(dir, "model_ctx.onnx"))
		assert.Empty(t, stored.Metadata())
		plan, _, err := session.Build(t.Context(), checksEmbedding(0).File(t), partitionOptions(t, g, checksProfile...))
		require.NoError(t, err)
		bare := harness.Open(session.OpenBytes(t.Context(), plan, &session.Options{Library: g.Lib}))(t)
		assert.Len(t, bare.Engines()[0].Outputs(), 1, "other programs bind only the model's own tensors")
		for _, s := range []*session.Session{s, stored, bare} {
			for way, run := range checksRunners(t, s) {
				for _, id := range []int64{3, -4, 1 << 32} {
					if id > math.MaxInt32 && way == "Call" && s.Inputs()[0].DataType == tensor.TypeInt32 {
						continue // A plan of line 8 has no room for it.
					}
					_, err := run(int64s(0, id))
					assert.ErrorIs(t, err, trt.ErrInput, way)
					assert.ErrorContains(t, err, `"ids" holds`, way)
					assert.ErrorContains(t, err, `node "embed" (Gather) gets the index`, way)
				}
				assert.Equal(t, []float64{30, 10}, harness.Floats(t, harness.Must(run(int64s(-1, 0)))(t)), way)
			}
		}

		in, out, shapes, result := tensor.Map{"ids": int64s(2, 1)}, tensor.Map{}, map[string]tensor.Shape{"ids": {2}}, make([]byte, 8)
		run := func() {
			err = errors.Join(err, s.RunInto(context.Background(), in, out), sessionCall(s, shapes, "ids", in["ids"].Bytes(), "y", result))
		}
		// The graph is captured in the background, which allocates.
		harness.CountsAllocations(t)
		assert.Eventually(t, func() bool { return testing.AllocsPerRun(100, run) == 0 }, time.Minute, 10*time.Millisecond)
		assert.NoError(t, err)
	})
}

// The model has written out what the compiler would add, since the fakes lack the operators for that.
func TestChecksReadFlags(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		index, limit := program.FlagName(0, program.CheckIndex, "x is above 2"), program.FlagName(1, program.CheckLimit, "x is below -2")
		m := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Init("two", tensor.Of([]float32{2}, 1)).
			Node("Sub", "x two", "index").Node("Neg", "x", "y").Node("Sub", "y two", "limit").
			Output("y", tensor.TypeFloat32, 1).Output(index, tensor.TypeFloat32, 1).Output(limit, tensor.TypeFloat32, 1).Model()
		m.Graph.Node[0].Output[0], m.Graph.Node[2].Output[0] = index, limit
		s := partitionOpen(t, g, harness.Save(t, "model.onnx", harness.Must(m.Marshal())(t)))
		assert.Len(t, s.Outputs(), 1)
		x := func(value float32) tensor.Tensor { return tensor.Of([]float32{value}, 1) }
		for way, run := range checksRunners(t, s) {
			_, err := run(x(3))
			assert.ErrorIs(t, err, trt.ErrInput, way)
			assert.ErrorContains(t, err, "x is above 2", way)
			assert.Equal(t, []float64{3}, harness.Floats(t, harness.Must(run(x(-3)))(t)), way)
			assert.Equal(t, []float64{-1}, harness.Floats(t, harness.Must(run(x(1)))(t)), way)
		}
		assert.EqualValues(t, 3, s.Report().Partitions[0].FallbackRuns)

		in, out := tensor.Map{"x": x(1)}, tensor.Map{}
		assertNoAllocations(t, func() { _ = s.RunInto(context.Background(), in, out) })
		assert.Equal(t, tensor.Map{"y": x(-1)}, out)
	})
}

func TestChecksFailOneRequestOfAPool(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		// With this offset, the zeros that a pool warms up with are no valid ids.
		model := checksEmbedding(100).File(t)
		plan, _, err := session.Build(t.Context(), model, partitionOptions(t, g, checksProfile...))
		require.NoError(t, err)
		for path, options := range map[string]*pool.Options{
			model:                               {Session: poolSession(g), MaxBatch: 8},
			harness.Save(t, "model.plan", plan): {Session: session.Options{Library: g.Lib}, MaxBatch: 4},
		} {
			p := harness.Open(pool.Open(t.Context(), path, options))(t)
			poolCallers(32, func(caller int) {
				out, err := p.Run(t.Context(), tensor.Map{"ids": int64s(100 + int64(caller%4))})
				if caller%4 == 3 {
					assert.ErrorIs(t, err, trt.ErrInput)
					assert.ErrorContains(t, err, `"ids"`)
				} else if assert.NoError(t, err) {
					assert.Equal(t, []float64{float64(10 + 10*(caller%4))}, harness.Floats(t, out["y"]))
				}
			})
			assert.Empty(t, p.Stats().Unbatched)
		}
	})
}

func TestChecksFitTheLongestName(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		b := harness.Open(builder.New(g.Lib, nil))(t)
		n, name := harness.Open(b.ParseFile(harness.File(t, "mlp.onnx"), nil))(t), strings.Repeat("+", 4095)
		assert.Equal(t, name, builderLoad(t, g, b, n, builder.Config{Name: name}).Name())
	})
}

func TestChecksGiveAnOverflowToTheFallback(t *testing.T) {
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		graph := onnxtest.New().Input("x", tensor.TypeInt64, 2).Init("prime", int64s(1000003)).Output("y", tensor.TypeInt64, 2)
		want := []float64{7000021, 50000150000}
		if harness.Real() { // The fake has no Mod.
			graph.Init("buckets", int64s(9973)).Node("Mul", "x prime", "product").Node("Mod", "product buckets", "y")
			want = []float64{8948, 5877}
		} else {
			graph.Node("Mul", "x prime", "y")
		}
		narrow := !g.Lib.Has(abi.FeatureInt64)
		for _, fallback := range []string{"0", "1"} {
			s := partitionOpen(t, g, graph.File(t), "fallback="+fallback)
			for way, run := range checksRunners(t, s) {
				y, err := run(int64s(7, 50000))
				if narrow && fallback == "0" {
					assert.ErrorIs(t, err, trt.ErrInput, way)
					assert.ErrorContains(t, err, `"x" holds 7 to 50000`, way)
					assert.ErrorContains(t, err, "--fallback", way)
				} else if assert.NoError(t, err, way) {
					assert.Equal(t, want, harness.Floats(t, y), way)
				}
				assert.Equal(t, []float64{want[0], 0}, harness.Floats(t, harness.Must(run(int64s(7, 0)))(t)), way)
			}
			if part := s.Report().Partitions[0]; narrow && fallback == "1" {
				assert.EqualValues(t, 3, part.FallbackRuns)
				assert.EqualValues(t, 3, part.Runs)
			}
		}

		wide := onnxtest.New().Input("x", tensor.TypeInt64, 1).Node("Identity", "x", "y").Output("y", tensor.TypeInt64, 1)
		for way, run := range checksRunners(t, partitionOpen(t, g, wide.File(t))) {
			assert.Equal(t, []float64{1 << 40}, harness.Floats(t, harness.Must(run(int64s(1<<40)))(t)), way)
		}
	})
}

// exactCase is a model, with inputs that it must get right and inputs that must fail without the fallback.
type exactCase struct {
	graph       *onnxtest.Graph
	right, fail tensor.Map
	// text is in the error. limit says that ONNX has a result for the failing inputs.
	text  string
	limit bool
}

// runExactCases compares each case with ONNX Runtime, to within delta. The fakes have too few operators for them.
func runExactCases(t *testing.T, delta float64, cases map[string]exactCase) {
	if !harness.Real() {
		t.Skip("needs a real TensorRT")
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				path := c.graph.File(t)
				s := partitionOpen(t, g, path, "fallback=0")
				t.Log(s.Report().Lowered)
				assert.Len(t, s.Outputs(), len(c.graph.Model().Outputs()))
				partitionCompare(t, s, path, c.right, delta)
				if c.fail == nil || c.limit && g.Lib.Has(abi.FeatureInt64) && !strings.HasPrefix(name, "Scatter") {
					return
				}
				_, err := s.Run(t.Context(), c.fail)
				assert.ErrorIs(t, err, trt.ErrInput)
				assert.ErrorContains(t, err, c.text)
				partitionCompare(t, s, path, c.right, delta)
				if c.limit {
					partitionCompare(t, partitionOpen(t, g, path), path, c.fail, delta)
				}
			})
		}
	})
}

func TestChecksExactIntegers(t *testing.T) {
	on := func(op, operands string) *onnxtest.Graph {
		g := onnxtest.New().Input("x", tensor.TypeInt64, 3, 1).Init("two", int64s(2)).Init("zero", tensor.Of([]int64{0})).Output("y", tensor.TypeInt64, nil)
		return g.Node(op, operands, "y")
	}
	x := func(values ...int64) tensor.Map { return tensor.Map{"x": tensor.Of(values, 3, 1)} }
	floats := func(values ...float32) tensor.Map { return tensor.Map{"x": tensor.Of(values, 2)} }
	computed := onnxtest.New().Input("x", tensor.TypeFloat32, 2).Init("prime", int64s(1000003)).Output("y", tensor.TypeInt64, 2).
		Node("Cast", "x", "whole", onnxtest.Attr("to", int(tensor.TypeInt64))).Node("Mul", "whole prime", "product").Node("Add", "product whole", "y")
	runExactCases(t, 0, map[string]exactCase{
		"ArgMax":    {graph: on("ArgMax", "x"), right: x(20000000, 20000001, 3)},
		"ReduceMin": {graph: on("ReduceMin", "x"), right: x(-20000000, -20000001, 3)},
		"ReduceSum": {on("ReduceSum", "x"), x(16777217, 2, 4), x(math.MaxInt32, 2, 4), `"x"`, true},
		"Pow":       {on("Pow", "x two"), x(3, -5, 4099), x(3, 5, 50000), `"x"`, true},
		"CumSum":    {on("CumSum", "x zero"), x(16777217, 2, 4), x(math.MaxInt32, 2, 4), `"x"`, true},
		"computed":  {computed, floats(7.5, -2147), floats(7, 50000), `"x"`, true},
	})
}

func TestChecksSizesAndDivisors(t *testing.T) {
	start := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeInt64, "N").Init("big", int64s(1<<29)).Init("zero", int64s(0)).Init("one", int64s(1)).
			Output("y", tensor.TypeInt64, nil)
	}
	root := start().Node("Shape", "x", "n").Node("Cast", "n", "f", onnxtest.Attr("to", int(tensor.TypeFloat32))).Node("Sqrt", "f", "root").
		Node("Cast", "root", "side", onnxtest.Attr("to", int(tensor.TypeInt64))).Node("Mul", "side side", "area").Node("Mul", "area big", "huge").
		Node("Div", "huge big", "end").Node("Slice", "x zero end", "y")
	x := func(values ...int64) tensor.Map { return tensor.Map{"x": int64s(values...)} }
	runExactCases(t, 0, map[string]exactCase{
		"a size from a root": {root, x(1, 2, 3), x(1, 2, 3, 4), `computed from "x"`, true},
		"by an input":        {start().Node("Mod", "big x", "y"), x(7, -3), x(7, 0), `divisor 0, computed from "x"`, false},
		"by a size less":     {start().Node("Shape", "x", "n").Node("Sub", "n one", "m").Node("Div", "x m", "y"), x(7, 8), x(7), `"x" has the shape [1]`, false},
	})
}

func TestChecksExtremeFloats(t *testing.T) {
	start := func(result tensor.DataType) *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, 3).Init("k", int64s(2)).Output("y", result, nil)
	}
	inf := float32(math.Inf(1))
	x := func(values ...float32) tensor.Map { return tensor.Map{"x": tensor.Of(values, 3)} }
	runExactCases(t, 0, map[string]exactCase{
		"ArgMax": {graph: start(tensor.TypeInt64).Node("ArgMax", "x", "y"), right: x(-inf, -inf, -inf)},
		"TopK":   {graph: start(tensor.TypeInt64).Node("TopK", "x k", "best y"), right: x(-inf, 1, -inf)},
	})
}

func TestChecksExactIndices(t *testing.T) {
	data := tensor.Of([]float32{1, 2, 3, 4, 5, 6}, 3, 2)
	start := func() *onnxtest.Graph {
		return onnxtest.New().Input("x", tensor.TypeFloat32, "rows", 2).Output("y", tensor.TypeFloat32, nil)
	}
	rounded := func() *onnxtest.Graph {
		return start().Input("at", tensor.TypeFloat32, 2, 1).Node("Cast", "at", "i", onnxtest.Attr("to", int(tensor.TypeInt32))).
			Node("Cast", "i", "wide", onnxtest.Attr("to", int(tensor.TypeInt64)))
	}
	at := func(a, b float32) tensor.Map { return tensor.Map{"x": data, "at": tensor.Of([]float32{a, b}, 2, 1)} }
	scatter := func() *onnxtest.Graph {
		return rounded().Init("u", tensor.Of([]float32{10, 20, 30, 40}, 2, 2)).Node("ScatterND", "x wide u", "y")
	}
	body := onnxtest.New().Input("trip", tensor.TypeInt64).Input("on", tensor.TypeBool).Input("total", tensor.TypeFloat32, 2, 1, 2).
		Node("Identity", "on", "still").Node("Gather", "x i", "rows").Node("Add", "total rows", "next").
		Output("still", tensor.TypeBool).Output("next", tensor.TypeFloat32, 2, 1, 2)
	loop := rounded().Init("trips", tensor.Of([]int64{2})).Init("yes", tensor.Of([]bool{true})).Init("none", tensor.Zeros(tensor.TypeFloat32, 2, 1, 2)).
		Node("Loop", "trips yes none", "y", onnxtest.Attr("body", body))
	// The outputs are not in the order in which they are computed.
	branch := func(op string) *onnxtest.Graph {
		return onnxtest.New().Node("Gather", "x i", op+"rows").Node(op, op+"rows", op+"first").Node("Add", op+"rows "+op+"rows", op+"second").
			Output(op+"second", tensor.TypeFloat32, 2, 1, 2).Output(op+"first", tensor.TypeFloat32, 2, 1, 2)
	}
	choice := rounded().Init("none", tensor.Of([]float32{0})).Node("ReduceMin", "at", "least", onnxtest.Attr("keepdims", 0)).Node("Less", "least none", "taken").
		Node("If", "taken", "y z", onnxtest.Attr("then_branch", branch("Neg")), onnxtest.Attr("else_branch", branch("Abs"))).Output("z", tensor.TypeFloat32, nil)
	updates := func(i ...int64) tensor.Map {
		return tensor.Map{"x": data, "i": tensor.Of(i, 2, 2), "u": tensor.Of([]float32{10, 20, 30, 40}, 2, 2)}
	}
	sentence := func(length int64) tensor.Map { return tensor.Map{"x": tensor.Zeros(tensor.TypeFloat32, length, 2)} }
	runExactCases(t, 0, map[string]exactCase{
		"last row": {graph: start().Init("i", tensor.Of([]int64{-1})).Node("Gather", "x i", "y"), right: tensor.Map{"x": data}},
		"positions": {
			start().Init("table", data).Init("zero", int64s(0)).Node("Shape", "x", "shape").Node("Gather", "shape zero", "length").
				Node("Slice", "table zero length", "used").Node("Add", "x used", "y"),
			sentence(3), sentence(4), `"x" has the shape [4 2]`, false,
		},
		"Gather":           {rounded().Node("Gather", "x i", "y"), at(-1, 1), at(0, 3), `computed from "at"`, false},
		"GatherND":         {rounded().Node("GatherND", "x wide", "y"), at(-3, 2), at(-4, 0), `computed from "at"`, false},
		"If":               {choice, at(-1, 1), at(0, 3), `computed from "at"`, false},
		"Loop":             {loop, at(-1, 1), at(0, 3), `computed from "at"`, false},
		"Scatter outside":  {scatter(), at(-1, 0), at(0, 1e6), "outside its axis", false},
		"Scatter repeated": {graph: scatter(), right: at(2, -1)},
		"Scatter of any length": {
			start().Input("i", tensor.TypeInt64, "count", 2).Input("u", tensor.TypeFloat32, "count", 2).Node("ScatterElements", "x i u", "y"),
			updates(0, 1, 2, -1), updates(0, 2, 1, -1), "repeated indices", true,
		},
		"OneHot": {
			graph: rounded().Init("depth", int64s(3)).Init("values", tensor.Of([]float32{0, 1}, 2)).Node("OneHot", "wide depth values", "y"),
			right: at(-1, -4),
		},
	})
}

func TestChecksInTheGraphOfAPlan(t *testing.T) {
	if !harness.Real() {
		t.Skip("needs a real TensorRT")
	}
	partitionEach(t, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("at", tensor.TypeFloat32, 1).Init("table", tensor.Of([]float32{10, 20, 30}, 3)).Output("y", tensor.TypeFloat32, 1).
			Node("Cast", "at", "i", onnxtest.Attr("to", int(tensor.TypeInt32))).Node("Gather", "table i", "y").File(t)
		options := partitionOptions(t, g, "fallback=0")
		plan, report, err := session.Build(t.Context(), path, options)
		require.NoError(t, err)
		assert.Contains(t, strings.Join(report.Notes, "\n"), "further outputs")
		s := harness.Open(session.OpenBytes(t.Context(), plan, &session.Options{Library: g.Lib}))(t)
		assert.Len(t, s.Outputs(), 1)
		for way, run := range checksRunners(t, s) {
			_, err := run(tensor.Of([]float32{3}, 1))
			assert.ErrorIs(t, err, trt.ErrInput, way)
			assert.ErrorContains(t, err, `"at"`, way)
			assert.Equal(t, []float64{30}, harness.Floats(t, harness.Must(run(tensor.Of([]float32{2}, 1)))(t)), way)
		}
	})
}
