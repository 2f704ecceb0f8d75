package real_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/precision"
	"github.com/puretrt/puretrt/internal/compile/precision/precisiontest"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// needINT8 skips a release that fails on even the smallest hand-made Q/DQ graph.
func needINT8(t *testing.T, lib *trt.Library) {
	t.Helper()
	if lib.Version().Minor <= 4 {
		t.Skip("SKIPPED: RTX 1.4 builds no INT8 graph without a GPU")
	}
}

func TestRewritesBuild(t *testing.T) {
	harness.NothingToRace(t, "it builds one graph after another")
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		for _, c := range precisiontest.Cases() {
			model := c.Graph.Model()
			variants := map[string]precision.Options{
				"fp32": {}, "fp16": {Precision: precision.FP16}, "bf16": {Precision: precision.BF16},
				"fp16 with fp32 norms": {Precision: precision.FP16, LayerNormFP32: true},
			}
			if c.INT8 {
				ranges := map[string]float32{}
				for _, name := range harness.Must(precision.Activations(model))(t) {
					ranges[name] = 4
				}
				variants["int8"] = precision.Options{Ranges: ranges}
				variants["int8 and fp16"] = precision.Options{Ranges: ranges, Precision: precision.FP16}
			}
			for name, options := range variants {
				t.Run(c.Name+"/"+name, func(t *testing.T) {
					if options.Ranges != nil {
						needINT8(t, b.lib)
					}
					rewritten, _, err := precision.Apply(model, options)
					require.NoError(t, err)
					// A session checks only the original, so a rewrite must bring in nothing to refuse.
					target := lower.Target{Version: b.lib.Version(), Has: b.lib.Has}
					assert.LessOrEqual(t, len(lower.Refusals(rewritten, target)), len(lower.Refusals(model, target)))
					b.plan(t, harness.Must(rewritten.Marshal())(t), &builder.Config{OptimizationLevel: new(0)})
				})
			}
		}
	})
}
