package build

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCrashNamesTheSignal(t *testing.T) {
	for printed, want := range map[string]string{
		"old\nterminate called\n  what(): bad\nSIGABRT: abort\nPC=0x1 m=0\ngoroutine 1":              "(SIGABRT: abort; terminate called; what(): bad)",
		"fatal error: unexpected signal\n[signal SIGSEGV: segmentation violation code=0x1 addr=0]\n": "(SIGSEGV: segmentation violation; fatal error: unexpected signal)",
	} {
		var o output
		var log bytes.Buffer
		o.read(strings.NewReader(printed), slog.New(slog.NewTextHandler(&log, nil)))
		crash := o.crash(nil, "parsing m.onnx")
		assert.ErrorContains(t, crash, "parsing m.onnx "+want)
		assert.True(t, crash.Fault)
		assert.NotContains(t, log.String(), "goroutine")
	}
}
