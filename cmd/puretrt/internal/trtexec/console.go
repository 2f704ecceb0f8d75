package trtexec

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// console prints in trtexec's form, which scripts search. It is safe for concurrent use.
type console struct {
	mu       sync.Mutex
	out, err io.Writer
	verbose  bool
	// failed is the first error in writing a result.
	failed error
}

func (c *console) print(w io.Writer, tag, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var lines strings.Builder
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		if tag != "" {
			lines.WriteString(time.Now().Format("[01/02/2006-15:04:05] ") + tag + " ")
		}
		lines.WriteString(line + "\n")
	}
	if _, err := io.WriteString(w, lines.String()); c.failed == nil {
		c.failed = err
	}
}

func (c *console) info(format string, args ...any) {
	c.print(c.out, "[I]", fmt.Sprintf(format, args...))
}

func (c *console) note(text string) { c.info("Note: %s", text) }

func (c *console) warn(format string, args ...any) {
	c.print(c.err, "[W]", fmt.Sprintf(format, args...))
}

// The console is also the slog.Handler for TensorRT's log, whose INFO lines arrive at slog's debug level.

func (c *console) Enabled(_ context.Context, level slog.Level) bool {
	return c.verbose || level >= slog.LevelDebug
}

func (c *console) Handle(_ context.Context, r slog.Record) error {
	switch {
	case r.Level >= slog.LevelError:
		c.print(c.err, "[E] [TRT]", r.Message)
	case r.Level >= slog.LevelWarn:
		c.print(c.err, "[W] [TRT]", r.Message)
	case r.Level >= slog.LevelDebug:
		c.print(c.out, "[I] [TRT]", r.Message)
	default:
		c.print(c.out, "[V] [TRT]", r.Message)
	}
	return nil
}

func (c *console) WithAttrs([]slog.Attr) slog.Handler { return c }
func (c *console) WithGroup(string) slog.Handler      { return c }
