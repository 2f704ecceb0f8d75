package real_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt/builder"
)

func TestAPlanHoldsItsName(t *testing.T) {
	eachRTXBuilder(t, func(t *testing.T, b rtxBuilder) {
		g := onnxtest.New().Input("ids", tensor.TypeInt64, 2).Init("table", tensor.Of([]float32{10, 20}, 2)).
			Node("Gather", "table ids", "y").Output("y", tensor.TypeFloat32, 2)
		longest := strings.Repeat("+", 4095)
		assert.True(t, bytes.Contains(b.plan(t, harness.Must(g.Model().Marshal())(t), &builder.Config{Name: longest}), []byte(longest)))

		o := &session.Options{Library: b.lib, Logger: slog.New(slog.DiscardHandler)}
		o.EngineCache.Mode, o.TimingCache.Mode = session.Off, session.Off
		plan, _, err := session.Build(t.Context(), g.File(t), o)
		require.NoError(t, err)
		assert.True(t, bytes.Contains(plan, []byte("puretrt.checks:")))
	})
}
