package session_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

func TestRunIntoTensorsThatShareMemory(t *testing.T) {
	const f32 = tensor.TypeFloat32
	orttest.Require(t)
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		// y = -x, z = |y| + x, and x itself. Abs is left to the fallback, so x is read by the last of three steps.
		model := onnxtest.New().Input("x", f32, 2).Node("Neg", "x", "y").Node("Abs", "y", "a").Node("Add", "a x", "z").
			Output("y", f32, 2).Output("z", f32, 2).Output("x", f32, 2)
		o := sessionCold(t, g.Lib)
		o.Fallback, o.Partition.ExcludeOps = true, []string{"Abs"}
		s := harness.Open(session.OpenBytes(t.Context(), model.Bytes(), o))(t)
		require.Len(t, s.Report().Partitions, 3)

		for name, outputs := range map[string]func(x tensor.Tensor) tensor.Map{
			"an output is the input": func(x tensor.Tensor) tensor.Map { return tensor.Map{"y": x} },
			"all are one tensor":     func(x tensor.Tensor) tensor.Map { return tensor.Map{"y": x, "z": x, "x": x} },
			"two overlap": func(tensor.Tensor) tensor.Map {
				memory := make([]float32, 3)
				return tensor.Map{"y": tensor.Of(memory[:2], 2), "z": tensor.Of(memory[1:], 2)}
			},
		} {
			x := tensor.Of([]float32{1, 2}, 2)
			out := outputs(x)
			require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": x}, out), name)
			assert.Equal(t, []float64{-1, -2}, harness.Floats(t, out["y"]), name)
			assert.Equal(t, []float64{2, 4}, harness.Floats(t, out["z"]), name)
			assert.Equal(t, []float64{1, 2}, harness.Floats(t, out["x"]), name)
		}
	})
}

func TestFloat64NeedsTheFallbackOrAnOption(t *testing.T) {
	const f64 = tensor.TypeFloat64
	model := onnxtest.New().Input("x", f64, 1).Node("Add", "x x", "y").Output("y", f64, 1).Bytes()
	in := tensor.Map{"x": tensor.Of([]float64{0.1}, 1)}
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		o := sessionCold(t, g.Lib)
		o.Build.AllowFloat64AsFloat32 = true
		s := harness.Open(session.OpenBytes(t.Context(), model, o))(t)
		assert.Equal(t, []float64{float64(float32(0.2))}, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]))

		o.Build.AllowFloat64AsFloat32 = false
		_, err := session.OpenBytes(t.Context(), model, o)
		assert.ErrorContains(t, err, "allow_float64_as_float32", "although its engine is cached")

		orttest.Require(t)
		o.Fallback = true
		s = harness.Open(session.OpenBytes(t.Context(), model, o))(t)
		assert.Equal(t, []float64{0.2}, harness.Floats(t, harness.Must(s.Run(t.Context(), in))(t)["y"]))
	})
}

func TestDumpsKeepOffWhatTheSessionReads(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		path := onnxtest.New().Input("x", tensor.TypeFloat32, 1).External("w", tensor.Of([]float32{-1}, 1), "w.bin").
			Node("Mul", "x w", "y").Output("y", tensor.TypeFloat32, 1).File(t)
		dir, weights := filepath.Dir(path), filepath.Join(filepath.Dir(path), "w.bin")
		before := harness.Must(os.ReadFile(weights))(t)
		harness.Symlink(t, weights, filepath.Join(dir, "model_partition_0.onnx"))
		for _, o := range []session.Options{
			{Library: g.Lib, ContextModel: session.ContextModelOptions{Dump: true, Path: weights}},
			{Library: g.Lib, Partition: session.PartitionOptions{Dump: true, DumpDir: dir}},
		} {
			_, err := session.Open(t.Context(), path, &o)
			assert.ErrorContains(t, err, "w.bin, which the session reads")
			assert.Equal(t, before, harness.Must(os.ReadFile(weights))(t))
		}
	})
}

func TestRunIntoItsOwnInputs(t *testing.T) {
	const f32 = tensor.TypeFloat32
	orttest.Require(t)
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		// y = -x, z = |y| + x, and w, which no node reads.
		model := onnxtest.New().Input("x", f32, 2).Input("w", f32, 2).Node("Neg", "x", "y").Node("Abs", "y", "a").Node("Add", "a x", "z").
			Output("y", f32, 2).Output("z", f32, 2).Output("w", f32, 2)
		for name, excluded := range map[string][]string{"one engine": nil, "three steps": {"Abs"}, "the fallback alone": {"Neg", "Abs", "Add"}} {
			o := sessionCold(t, g.Lib)
			o.Fallback, o.Partition.ExcludeOps = true, excluded
			s := harness.Open(session.OpenBytes(t.Context(), model.Bytes(), o))(t)
			x, w := tensor.Of([]float32{1, 2}, 2), tensor.Of([]float32{7, 8}, 2)
			out := tensor.Map{"y": x}
			require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": x, "w": w}, out), name)
			assert.Equal(t, []float64{-1, -2}, harness.Floats(t, out["y"]), name)
			assert.Equal(t, []float64{2, 4}, harness.Floats(t, out["z"]), name)
			assert.Equal(t, []float64{7, 8}, harness.Floats(t, out["w"]), name)

			// The last run's outputs come back as inputs, and are overwritten.
			require.NoError(t, s.RunInto(t.Context(), tensor.Map{"x": out["z"], "w": out["y"]}, out), name)
			assert.Equal(t, []float64{-2, -4}, harness.Floats(t, out["y"]), name)
			assert.Equal(t, []float64{4, 8}, harness.Floats(t, out["z"]), name)
			assert.Equal(t, []float64{-1, -2}, harness.Floats(t, out["w"]), name)
		}
	})
}
