package gpu_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

// sessionQuick builds fast and exactly. Its engine cache is the suite's, so each model is built once.
func sessionQuick(g *harness.Target) *session.Options {
	o := &session.Options{Library: g.Lib, Logger: slog.New(slog.DiscardHandler), Build: session.BuildOptions{NoTF32: true}}
	if g.Lib.Has(abi.FeatureOptimizationLevel) {
		o.Build.OptimizationLevel = new(0)
	}
	return o
}

// sessionCold is sessionQuick with an empty cache.
func sessionCold(t *testing.T, g *harness.Target) *session.Options {
	o := sessionQuick(g)
	o.EngineCache.Dir = t.TempDir()
	return o
}

func sessionOf(t *testing.T, model []byte, o *session.Options) *session.Session {
	t.Helper()
	return harness.Open(session.OpenBytes(t.Context(), model, o))(t)
}

// sessionScale computes y = factor * x on N rows of 3.
func sessionScale(factor float32) *onnxtest.Graph {
	return onnxtest.New().Input("x", tensor.TypeFloat32, "N", 3).Init("w", tensor.Of([]float32{factor})).
		Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, "N", 3)
}

func sessionRows(low, high int64) trt.Profile {
	return trt.Profile{"x": {Min: []int64{low, 3}, Opt: []int64{high, 3}, Max: []int64{high, 3}}}
}

// sessionDoubler is sessionScale(2) for 0 to 4 rows, and for 16 to 32.
func sessionDoubler(t *testing.T, g *harness.Target) *session.Session {
	o := sessionQuick(g)
	o.Profiles = []trt.Profile{sessionRows(0, 4), sessionRows(16, 32)}
	return sessionOf(t, sessionScale(2).Bytes(), o)
}

func sessionData(rows int64, seed int, factor float32) (x tensor.Map, y []float32) {
	values, y := make([]float32, 3*rows), make([]float32, 3*rows)
	for i := range values {
		values[i] = float32(seed*7 + i)
		y[i] = factor * values[i]
	}
	return tensor.Map{"x": tensor.Of(values, rows, 3)}, y
}

// sessionCheckScale may be called from any goroutine.
func sessionCheckScale(t *testing.T, s *session.Session, rows int64, seed int, factor float32) {
	t.Helper()
	x, want := sessionData(rows, seed, factor)
	out, err := s.Run(t.Context(), x)
	if assert.NoError(t, err, "%+v", err) {
		assert.Equal(t, tensor.Shape{rows, 3}, out["y"].Shape())
		got, err := tensor.Data[float32](out["y"])
		assert.True(t, err == nil && slices.Equal(want, got), "%d rows, seed %d: %v %v", rows, seed, got, err)
	}
}

func sessionCheck[T tensor.Element](t *testing.T, s *session.Session, in tensor.Map, name string, want []T, dims ...int64) {
	t.Helper()
	out, err := s.Run(t.Context(), in)
	if assert.NoError(t, err, "%+v", err) {
		assert.Equal(t, tensor.Shape(dims), out[name].Shape())
		assert.Equal(t, want, append([]T{}, harness.Must(tensor.Data[T](out[name]))(t)...))
	}
}

func sessionCheckMLP(t *testing.T, s *session.Session) {
	t.Helper()
	want := harness.Floats(t, harness.Tensor(t, "mlp-y.npy"))
	for range 4 {
		out := harness.Must(s.Run(t.Context(), tensor.Map{"x": harness.Tensor(t, "mlp-x.npy")}))(t)
		assert.InDeltaSlice(t, want, harness.Floats(t, out["y"]), 1e-5)
	}
}

func TestSessionRunsTheMLP(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		require.NoError(t, session.Available(sessionQuick(g)))
		s := harness.Open(session.Open(t.Context(), harness.File(t, "mlp.onnx"), sessionQuick(g)))(t)
		assert.Equal(t, []tensor.Info{{Name: "x", DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 64}}}, s.Inputs())
		assert.Equal(t, []tensor.Info{{Name: "y", DataType: tensor.TypeFloat32, Shape: tensor.Shape{1, 10}}}, s.Outputs())
		sessionCheckMLP(t, s)

		r := s.Report()
		t.Log(r)
		require.Len(t, r.Partitions, 1)
		assert.Equal(t, 1, r.Builds+r.CacheHits)
		assert.EqualValues(t, 4, r.Partitions[0].Runs)
		assert.NotContains(t, r.Partitions[0].Settings.Flags, "TF32")
		if !g.Lib.Has(abi.FeatureOwnGraphs) {
			assert.Positive(t, r.Replays)
		}
		var back session.Report
		require.NoError(t, json.Unmarshal(harness.Must(json.Marshal(r))(t), &back))
		assert.Equal(t, r.String(), back.String())
	})
}

func TestSessionRunsAPlan(t *testing.T) {
	harness.Each(t, func(t *testing.T, g *harness.Target) {
		const prefix = `{"task":"detect","names":{"0":"cat"}}`
		plan := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(prefix))), []byte(prefix), g.Plan(t, harness.Bytes(t, "mlp.onnx"), nil))
		o := &session.Options{Library: g.Lib, AllowHostCode: !g.Builds()}
		s := harness.Open(session.Open(t.Context(), harness.Save(t, "mlp.engine", plan), o))(t)
		sessionCheckMLP(t, s)
		assert.Equal(t, map[string]string{"task": "detect", "names": `{"0":"cat"}`}, s.Metadata())
		assert.Equal(t, session.KindPlan, s.Report().Kind)

		o.Build.FP16 = true
		_, err := session.OpenBytes(t.Context(), plan, o)
		assert.ErrorContains(t, err, "trt_fp16_enable")
	})
}

func TestSessionRunsTheSmallModels(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		t.Run("colon-names", func(t *testing.T) {
			s := sessionOf(t, harness.Bytes(t, "colon-names.onnx"), sessionQuick(g))
			a, b := tensor.Of([]float32{1, 2}, 1, 2), tensor.Of([]float32{10, 30}, 1, 2)
			sessionCheck(t, s, tensor.Map{"input:1": b, "input:0": a}, "scores/out:0", []float32{9, 28}, 1, 2)
			_, err := s.Run(t.Context(), tensor.Map{"input:1": b, "input:0": tensor.Zeros(tensor.TypeFloat32, 2, 2)})
			assert.ErrorIs(t, err, trt.ErrInput)
			assert.ErrorContains(t, err, `both called "N"`)
		})
		t.Run("nonzero", func(t *testing.T) {
			o := sessionQuick(g)
			o.Fallback = g.Lib.Version().Line == abi.LineRTX
			if o.Fallback {
				orttest.Require(t)
			}
			s := sessionOf(t, harness.Bytes(t, "nonzero.onnx"), o)
			for range 2 {
				sessionCheck(t, s, tensor.Map{"x": tensor.Of([]float32{0, 3, 0, 5}, 4)}, "y", []int64{1, 3}, 1, 2)
				sessionCheck(t, s, tensor.Map{"x": tensor.Zeros(tensor.TypeFloat32, 4)}, "y", []int64{}, 1, 0)
			}
		})
		t.Run("reshape-by-input", func(t *testing.T) {
			s := sessionOf(t, harness.Bytes(t, "reshape-by-input.onnx"), sessionQuick(g))
			x := []float32{0, 1, 2, 3, 4, 5}
			to := func(dims ...int64) tensor.Map { return tensor.Map{"x": tensor.Of(x, 6), "shape": tensor.Of(dims, 2)} }
			for range 3 {
				sessionCheck(t, s, to(2, 3), "y", x, 2, 3)
				sessionCheck(t, s, to(3, 2), "y", x, 3, 2)
			}
			t.Log(s.Report())
			assert.LessOrEqual(t, s.Report().Builds, 2)
			_, err := s.Run(t.Context(), to(2, 2))
			assert.ErrorIs(t, err, trt.ErrInput)
			sessionCheck(t, s, to(2, 3), "y", x, 2, 3)
		})
		t.Run("unsupported-det", func(t *testing.T) {
			o := sessionQuick(g)
			_, err := session.OpenBytes(t.Context(), harness.Bytes(t, "unsupported-det.onnx"), o)
			assert.ErrorContains(t, err, `"det"`)
			orttest.Require(t)
			o.Fallback = true
			s := sessionOf(t, harness.Bytes(t, "unsupported-det.onnx"), o)
			sessionCheck(t, s, tensor.Map{"x": tensor.Of([]float32{1, 0, -2, 2}, 1, 2, 2)}, "y", []float32{36}, 1)
			assert.Len(t, s.Engines(), 2)
		})
		for name, text := range map[string]string{"matmul-without-inputs.onnx": "MatMul", "lfs-pointer.onnx": "git lfs pull"} {
			_, err := session.Open(t.Context(), harness.File(t, name), sessionQuick(g))
			assert.ErrorContains(t, err, text)
			assert.ErrorContains(t, err, name)
		}
	})
}

func TestSessionChecksInputs(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		s := sessionDoubler(t, g)
		good := tensor.Zeros(tensor.TypeFloat32, 1, 3)
		for text, in := range map[string]tensor.Map{
			`"x" is missing`:      {},
			`no input named "z"`:  {"x": good, "z": good},
			`no input named "X"`:  {"X": good},
			"was given float64":   {"x": tensor.Zeros(tensor.TypeFloat64, 1, 3)},
			"takes 2 dimensions":  {"x": tensor.Zeros(tensor.TypeFloat32, 3)},
			"axis 1 of [1 4]":     {"x": tensor.Zeros(tensor.TypeFloat32, 1, 4)},
			`"x"`:                 {"x": tensor.Of([]float32{1, 2}, 1, 3)},
			`axis 0 of "x" is 5,`: {"x": tensor.Zeros(tensor.TypeFloat32, 5, 3)},
		} {
			_, err := s.Run(t.Context(), in)
			assert.ErrorIs(t, err, trt.ErrInput, text)
			assert.ErrorContains(t, err, text)
		}
		assert.Zero(t, s.Report().Partitions[0].Runs, "nothing reached the GPU")
		for seed, rows := range []int64{4, 20, 0, 1, 32} {
			sessionCheckScale(t, s, rows, seed, 2)
		}
		assert.Empty(t, s.Report().Partitions[0].Widenings)

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := s.Run(ctx, tensor.Map{"x": good})
		assert.ErrorIs(t, err, context.Canceled)
	})
}

// sessionGather looks up int64 ids in a table.
func sessionGather() []byte {
	return onnxtest.New().Input("ids", tensor.TypeInt64, 2).Init("table", tensor.Of([]float32{10, 11, 12}, 3)).
		Node("Gather", "table ids", "y").Node("Add", "ids ids", "twice").
		Output("y", tensor.TypeFloat32, 2).Output("twice", tensor.TypeInt64, 2).Bytes()
}

func TestSessionKeepsDeclaredTypes(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		s := sessionOf(t, sessionGather(), sessionQuick(g))
		ids := tensor.Map{"ids": tensor.Of([]int64{2, 0}, 2)}
		sessionCheck(t, s, ids, "y", []float32{12, 10}, 2)
		sessionCheck(t, s, ids, "twice", []int64{4, 0}, 2)
		_, err := s.Run(t.Context(), tensor.Map{"ids": tensor.Of([]int32{2, 0}, 2)})
		assert.ErrorIs(t, err, trt.ErrInput)

		plan, _, err := session.Build(t.Context(), harness.Save(t, "gather.onnx", sessionGather()), sessionQuick(g))
		require.NoError(t, err)
		sessionCheck(t, sessionOf(t, plan, &session.Options{Library: g.Lib}), ids, "y", []float32{12, 10}, 2)
		if g.Lib.Has(abi.FeatureInt64) {
			return
		}
		_, err = s.Run(t.Context(), tensor.Map{"ids": tensor.Of([]int64{math.MaxUint32 + 2, 0}, 2)})
		assert.ErrorIs(t, err, trt.ErrInput)
		wide := onnxtest.New().Input("x", tensor.TypeInt64, 1).Init("big", tensor.Of([]int64{1 << 40}, 1)).
			Node("Add", "x big", "y").Output("y", tensor.TypeInt64, 1)
		_, err = session.OpenBytes(t.Context(), wide.Bytes(), sessionQuick(g))
		assert.ErrorContains(t, err, "32-bit integers")
	})
}

func TestSessionCopiesAnOutputThatIsAnInput(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		s := sessionOf(t, sessionScale(2).Output("x", tensor.TypeFloat32, "N", 3).Bytes(), sessionQuick(g))
		x := []float32{1, 2, 3}
		out := harness.Must(s.Run(t.Context(), tensor.Map{"x": tensor.Of(x, 1, 3)}))(t)
		clear(x)
		assert.Equal(t, []float64{1, 2, 3}, harness.Floats(t, out["x"]))
		assert.Equal(t, []float64{2, 4, 6}, harness.Floats(t, out["y"]))
	})
}

func TestSessionNeverReplaysStaleData(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		s := sessionDoubler(t, g)
		for seed, rows := range []int64{2, 2, 2, 2, 3, 3, 3, 3, 2, 2, 2, 16, 2, 16, 3, 16, 16, 2} {
			sessionCheckScale(t, s, rows, seed, 2)
		}
		if !g.Lib.Has(abi.FeatureOwnGraphs) {
			assert.Positive(t, s.Report().Replays)
		}
	})
}

func TestSessionServesManyGoroutines(t *testing.T) {
	harness.EachBuilder(t, func(t *testing.T, g *harness.Target) {
		s := sessionDoubler(t, g)
		var all sync.WaitGroup
		for i := range 64 {
			all.Go(func() {
				for j := range 10 {
					sessionCheckScale(t, s, []int64{1, 4, 16}[(i+j)%3], 10*i+j, 2)
					s.Report()
				}
			})
		}
		all.Wait()
		r := s.Report()
		assert.EqualValues(t, 640, r.Partitions[0].Runs)
		assert.LessOrEqual(t, r.Lanes, 4)
	})
}
