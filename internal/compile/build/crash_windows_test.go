package build

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCrashNamesTheException(t *testing.T) {
	var o output
	var log bytes.Buffer
	o.read(strings.NewReader("bad\r\nException 0xc0000005 0x0 0x8 0x7ff6\nPC=0x7ff6\ngoroutine 1"), slog.New(slog.NewTextHandler(&log, nil)))
	crash := o.crash(nil, "parsing m.onnx")
	assert.ErrorContains(t, crash, "parsing m.onnx (0xc0000005: access violation; bad)")
	assert.True(t, crash.Fault)
	assert.NotContains(t, log.String(), "goroutine")
}
