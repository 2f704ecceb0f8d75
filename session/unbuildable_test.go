package session_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/tests/harness/fake"
	"github.com/puretrt/puretrt/trt"
)

// negations has nine nodes, of which the fake builds neither the third nor the seventh.
func negations(size any) []byte {
	g := onnxtest.New().Input("x", tensor.TypeFloat32, size)
	for i, from := range strings.Fields("x a b c d e f g h") {
		g.Node("Neg", from, string("abcdefghy"[i]))
		if i == 2 || i == 6 {
			g.Named(fmt.Sprint("unbuildable", i))
		}
	}
	return g.Output("y", tensor.TypeFloat32, size).Bytes()
}

func layoutOf(r session.Report) (layout []string) {
	for _, p := range r.Partitions {
		layout = append(layout, fmt.Sprint(p.Backend, " ", len(p.Nodes)))
	}
	return layout
}

func TestOnlyTheNodesThatDoNotBuildMove(t *testing.T) {
	orttest.Require(t)
	want := []string{"tensorrt 2", "onnxruntime 1", "tensorrt 3", "onnxruntime 1", "tensorrt 2"}
	for name, size := range map[string]any{"in Open": 4, "in the first run": "N"} {
		t.Run(name, func(t *testing.T) {
			harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
				ctx, o := t.Context(), sessionCold(t, g.Lib)
				o.Fallback = true
				s := harness.Open(session.OpenBytes(ctx, negations(size), o))(t)
				for range 3 {
					require.NoError(t, sessionRunNegate(ctx, t, s, 4))
				}
				require.Equal(t, want, layoutOf(s.Report()))
				assert.Contains(t, s.Report().Partitions[1].Nodes[0].Reason, "no engine could be built with it")
				assert.Len(t, s.Engines(), 3)

				builds := fake.Calls("buildSerializedNetwork")
				warm := harness.Open(session.OpenBytes(ctx, negations(size), o))(t)
				require.NoError(t, sessionRunNegate(ctx, t, warm, 4))
				assert.Equal(t, want, layoutOf(warm.Report()))
				assert.Equal(t, builds, fake.Calls("buildSerializedNetwork"), "the nodes are remembered")
			})
		})
	}
}

func TestTheNodeThatDoesNotBuildIsNamed(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		const want = `node "unbuildable2" (Neg) does not build`
		ctx, o := t.Context(), sessionCold(t, g.Lib)
		_, err := session.OpenBytes(ctx, negations(4), o)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "--fallback")
		s := harness.Open(session.OpenBytes(ctx, negations("N"), o))(t)
		assert.ErrorContains(t, sessionRunNegate(ctx, t, s, 4), want)
	})
}

func TestReasonsForMissingOperators(t *testing.T) {
	harness.On(t, abi.Line8, func(t *testing.T, g *harness.Target) {
		open := func(op string, fallback bool) error {
			o := sessionCold(t, g.Lib)
			o.Fallback = fallback
			_, err := session.OpenBytes(t.Context(), onnxtest.New().Input("x", tensor.TypeFloat32, 2, 2).Node(op, "x", "y").Output("y", tensor.TypeFloat32, 2, 2).Bytes(), o)
			require.Error(t, err)
			assert.NotContains(t, err.Error(), "Plugin not found")
			return err
		}
		assert.ErrorContains(t, open("Det", false), "(Det): TensorRT does not support this operator")
		assert.ErrorContains(t, open("Det", false), "--fallback")
		assert.ErrorContains(t, open("Swish", false), "(Swish): the model's opset has no such operator")
		for _, fallback := range []bool{false, true} {
			assert.ErrorContains(t, open("acme.Warp", fallback), "trt_extra_plugin_lib_paths")
			assert.ErrorContains(t, open("Missing_TRT", fallback), "libnvinfer_plugin")
			assert.NotContains(t, open("Missing_TRT", fallback).Error(), "--fallback")
		}
	})
}

func TestAnInputThatIsBuiltIn(t *testing.T) {
	harness.On(t, abi.Line10, func(t *testing.T, g *harness.Target) {
		one := tensor.Of([]float32{1}, 1)
		model := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Input("gain", tensor.TypeFloat32, 1).Init("gain", one).
			Node("Mul", "x gain", "y").Output("y", tensor.TypeFloat32, 1).Bytes()
		s := harness.Open(session.OpenBytes(t.Context(), model, sessionCold(t, g.Lib)))(t)
		_, err := s.Run(t.Context(), tensor.Map{"x": one, "gain": one})
		assert.ErrorIs(t, err, trt.ErrInput)
		assert.ErrorContains(t, err, `"gain" has an initializer, and was built in as a constant`)
		assert.Equal(t, []string{"gain"}, s.Report().ConstantInputs)
	})
}
