package builder

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// routine are warnings that most models cause and that nobody can act on.
var routine = []string{
	"Your ONNX model has been generated with INT64 weights",
	"Tensor DataType is determined at build time",
	"Make sure input", // ... has Int64 binding
	"Make sure output",
}

// perTensor is a warning that comes once for each tensor, with its name in it.
const perTensor = "Missing scale and zero-point for tensor"

// logFilter keeps the user's log readable: an operation gives each warning
// once, and its repeats at slog.LevelDebug.
type logFilter struct {
	options Options

	mu            sync.Mutex
	seen          map[string]bool
	errorsDemoted bool
}

func newLogFilter(o Options) *logFilter { return &logFilter{options: o, seen: map[string]bool{}} }

func (f *logFilter) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.seen)
	f.errorsDemoted = false
}

// demoteErrors logs the rest of the operation's errors at slog.LevelDebug.
func (f *logFilter) demoteErrors() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.errorsDemoted = true
}

func (f *logFilter) target() slog.Handler { return cmp.Or(f.options.Logger, slog.Default()).Handler() }

func (f *logFilter) Enabled(ctx context.Context, level slog.Level) bool {
	wanted := f.options.Logger != nil || f.options.Verbose || level >= slog.LevelWarn
	return wanted && f.target().Enabled(ctx, level)
}

func (f *logFilter) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn && f.isNoise(r) {
		r.Level = slog.LevelDebug
		if !f.Enabled(ctx, r.Level) {
			return nil
		}
	}
	return f.target().Handle(ctx, r)
}

func (f *logFilter) isNoise(r slog.Record) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.Level >= slog.LevelError {
		return f.errorsDemoted
	}
	if slices.ContainsFunc(routine, func(phrase string) bool { return strings.Contains(r.Message, phrase) }) {
		return true
	}
	key := r.Message
	if strings.Contains(key, perTensor) {
		key = perTensor
	}
	repeat := f.seen[key]
	f.seen[key] = true
	return repeat
}

func (f *logFilter) WithAttrs(attrs []slog.Attr) slog.Handler { return f.target().WithAttrs(attrs) }

func (f *logFilter) WithGroup(name string) slog.Handler { return f.target().WithGroup(name) }
