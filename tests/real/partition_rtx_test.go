package real_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt/builder"
)

func partitionWithRTX(t *testing.T, b rtxBuilder, path string) []session.Partition {
	t.Helper()
	o := &session.Options{Library: b.lib, Logger: slog.New(slog.DiscardHandler)}
	o.EngineCache.Mode, o.TimingCache.Mode = session.Off, session.Off
	return harness.Must(session.Partitions(t.Context(), path, o))(t)
}

// partitionChain is a chain in which every 50th node is a Det, with no types given for its inner values.
func partitionChain(nodes int) *onnxtest.Graph {
	g := onnxtest.New().Input("v0", tensor.TypeFloat32, 2, 2)
	for i := range nodes {
		in, out := fmt.Sprint("v", i), fmt.Sprint("v", i+1)
		switch i % 50 {
		case 25:
			g.Node("Det", in, out)
		case 26:
			g.Node("Add", in+" v0", out)
		default:
			g.Node([]string{"Relu", "Neg"}[i%2], in, out)
		}
	}
	return g.Output(fmt.Sprint("v", nodes), tensor.TypeFloat32, 2, 2)
}

func TestPartitionTimeGrowsLinearly(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		measure := func(nodes int) time.Duration {
			path := partitionChain(nodes).File(t)
			began := time.Now()
			parts := partitionWithRTX(t, b, path)
			took := time.Since(began)
			require.Len(t, parts, 2*nodes/50+1)
			for i := 1; i < len(parts); i += 2 {
				assert.Equal(t, session.BackendFallback, parts[i].Backend)
				assert.Len(t, parts[i].Nodes, 1)
			}
			t.Logf("%d nodes: %d partitions in %.2f s", nodes, len(parts), took.Seconds())
			return took
		}
		measure(50) // loads the libraries
		small := measure(1000)
		if testing.Short() {
			t.Skip("SKIPPED: 10,000 nodes take too long for -short")
		}
		// Quadratic growth would give 100. The margin is for a busy machine.
		assert.Less(t, measure(10000), 40*small)
	})
}

func TestPartitionWithTheRealParser(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		parts := partitionWithRTX(t, b, harness.File(t, "unsupported-det.onnx"))
		require.Len(t, parts, 3)
		assert.Equal(t, "det", parts[1].Nodes[0].Name)
		assert.NotEmpty(t, parts[1].Nodes[0].Reason)

		// The parser takes this node, and would drop its seed.
		seeded := onnxtest.New().Input("x", tensor.TypeFloat32, 4).
			Node("RandomUniformLike", "x", "noise", onnxtest.Attr("seed", 1.0)).Node("Add", "x noise", "y").Output("y", tensor.TypeFloat32, 4)
		parts = partitionWithRTX(t, b, seeded.File(t))
		require.Len(t, parts, 2)
		assert.Contains(t, parts[0].Nodes[0].Reason, `"seed"`)
	})
}

func TestPartitionLeavesCommonModelsWhole(t *testing.T) {
	for _, name := range []string{"resnet18", "minilm"} {
		t.Run(name, func(t *testing.T) {
			path, _ := harness.Model(t, name)
			eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
				parts := partitionWithRTX(t, b, path)
				require.Len(t, parts, 1)
				assert.Equal(t, session.BackendTensorRT, parts[0].Backend)
			})
		})
	}
}

// Plans cannot be run without a GPU, and differ from build to build, but their sizes tell the kernels apart.
func TestLoweringWithTheRealParser(t *testing.T) {
	sample := func(opset int64, mode string) *onnxtest.Graph {
		return onnxtest.New().Opset("", opset).Input("x", tensor.TypeFloat32, 1, 2, 5, 5).Input("grid", tensor.TypeFloat32, 1, 4, 4, 2).
			Node("GridSample", "x grid", "y", onnxtest.Attr("mode", mode)).Output("y", tensor.TypeFloat32, 1, 2, 4, 4)
	}
	unary := func(op, inputs string, attrs ...*onnx.AttributeProto) *onnxtest.Graph {
		return onnxtest.New().Opset("", 18).Input("x", tensor.TypeFloat32, 2, 4).Node(op, inputs, "y", attrs...).Output("y", tensor.TypeFloat32, 2, 4)
	}
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		size := func(g *onnxtest.Graph) int {
			m := harness.Must(lower.Model(g.Model(), lower.Target{Version: b.lib.Version(), Has: b.lib.Has}))(t).Model
			for _, n := range m.Graph.Node {
				n.Name = nil
			}
			return len(b.plan(t, harness.Must(m.Marshal())(t), &builder.Config{OptimizationLevel: new(0)}))
		}
		for name, c := range map[string]struct{ model, right, wrong *onnxtest.Graph }{
			"GridSample":      {sample(20, "linear"), sample(16, "bilinear"), sample(16, "nearest")},
			"ReduceSumSquare": {unary("ReduceSumSquare", "x", onnxtest.Attr("noop_with_empty_axes", 1)), unary("Mul", "x x"), unary("Identity", "x")},
			"function": {
				unary("local.Gelu", "x").Function("local.Gelu", "a", "b", onnxtest.New().Node("Neg", "a", "b")),
				unary("Neg", "x"), unary("Gelu", "x").Opset("", 20),
			},
		} {
			got := size(c.model)
			assert.Equal(t, size(c.right), got, name)
			assert.NotEqual(t, size(c.wrong), got, name)
		}
	})
}
