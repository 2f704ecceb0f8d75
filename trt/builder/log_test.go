package builder

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLogGivesEachWarningOnce(t *testing.T) {
	var out bytes.Buffer
	filter := newLogFilter(Options{Logger: slog.New(slog.NewTextHandler(&out, nil))})
	log := slog.New(filter)
	for _, name := range []string{"a", "b", "c"} {
		log.Warn("onnx2trt_utils.cpp:374: Your ONNX model has been generated with INT64 weights, while TensorRT does not natively support INT64.")
		log.Warn("One or more weights outside the range of INT32 was clamped")
		log.Warn("Missing scale and zero-point for tensor " + name)
		log.Error("failed")
	}
	for text, want := range map[string]int{"INT64": 0, "clamped": 1, "Missing scale": 1, "failed": 3} {
		assert.Equal(t, want, strings.Count(out.String(), text), text)
	}
	filter.reset()
	log.Warn("One or more weights outside the range of INT32 was clamped")
	assert.Equal(t, 2, strings.Count(out.String(), "clamped"), "each operation gives it again")
}
