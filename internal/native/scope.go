package native

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// NoDevice is the device of objects that need no GPU.
const NoDevice = -1

// TensorRT's severities, which are the same in every release.
const (
	severityError = iota + 1
	severityWarning
	severityInfo
	severityVerbose
)

// Scope is what a runtime or a builder shares with everything made from it: the
// library, the device to select for each call, and where the log goes.
type Scope struct {
	Lib    *Library // nil for plain CUDA calls
	Device int

	setDevice Ptr
	options   LogOptions
	logLevel  int64
	recorder  *Object

	builds      atomic.Int32 // those in progress
	reportCount atomic.Uint64
	reportsMu   sync.Mutex
	reports     []threadReport
}

// LogOptions say where a scope's messages go.
type LogOptions struct {
	// Logger gets TensorRT's information at slog.LevelDebug and its verbose
	// lines 4 below that. Nil sends warnings and errors to slog.Default.
	Logger *slog.Logger
	// Verbose sends both of those at slog.LevelInfo instead.
	Verbose bool
	// OnError is told each error that TensorRT records, from any thread.
	OnError func(code, text string)
}

// threadReport is a log line or a callback's failure from one of TensorRT's own threads, where no operation is known.
type threadReport struct {
	count uint64
	line  LogLine
	code  string
	cause error
}

// NewScope returns a scope on a device, or on NoDevice. It must be closed.
func (l *Library) NewScope(device int, options LogOptions) (*Scope, error) {
	s := &Scope{Lib: l, Device: device, options: options, logLevel: severityWarning}
	if device != NoDevice {
		cuda, err := DeviceScope(device)
		if err != nil {
			return nil, err
		}
		s.setDevice = cuda.setDevice
	}
	for severity := int64(severityInfo); severity <= severityVerbose; severity++ {
		if options.Verbose || options.Logger != nil && options.Logger.Enabled(context.Background(), s.level(severity)) {
			s.logLevel = severity
		}
	}

	// The recorder hands each error on at once, so to TensorRT it is always empty.
	var refs atomic.Int32
	zero := func(Args) uintptr { return 0 }
	var err error
	s.recorder, err = l.NewObject("IErrorRecorder", Methods{
		"getNbErrors": zero, "getErrorCode": zero, "hasOverflowed": zero, "clear": zero,
		"getErrorDesc": func(Args) uintptr { return emptyString() },
		"incRefCount":  func(Args) uintptr { return uintptr(refs.Add(1)) },
		"decRefCount":  func(Args) uintptr { return uintptr(refs.Add(-1)) },
		"reportError":  s.reportError,
	})
	return s, err
}

var emptyString = sync.OnceValue(func() Ptr { return ConstantString("") })

// Recorder returns the scope's IErrorRecorder.
func (s *Scope) Recorder() Ptr { return s.recorder.Ptr() }

// Close ends the scope, once its native objects are gone.
func (s *Scope) Close() { s.Lib.Free(s.recorder) }

// Logger returns where the scope's messages go.
func (s *Scope) Logger() *slog.Logger {
	return cmp.Or(s.options.Logger, slog.Default())
}

// Foreground also sends the scope the lines that TensorRT logs on its own
// threads, until done is called. A build uses it.
func (s *Scope) Foreground() (done func()) {
	s.Lib.foreground.Store(s)
	s.builds.Add(1)
	return func() {
		s.builds.Add(-1)
		s.Lib.foreground.CompareAndSwap(s, nil)
	}
}

func (s *Scope) level(severity int64) slog.Level {
	switch {
	case severity <= severityError:
		return slog.LevelError
	case severity == severityWarning:
		return slog.LevelWarn
	case s.options.Verbose:
		return slog.LevelInfo
	case severity == severityInfo:
		return slog.LevelDebug
	}
	return slog.LevelDebug - 4
}

// log is the library's one ILogger: several releases keep the first that they are given.
func (l *Library) log(a Args) uintptr {
	s := l.Scope
	if c := a.e.call; c != nil {
		s = c.scope
	} else if foreground := l.foreground.Load(); foreground != nil {
		s = foreground
	}
	s.record(a.e.call, "", LogLine{s.level(int64(int32(a.Word(0)))), strings.TrimSpace(a.String(1))})
	return 0
}

func (s *Scope) reportError(a Args) uintptr {
	name, _ := s.Lib.Table.EnumName("ErrorCode", int(int32(a.Word(0))))
	code, text := strings.TrimPrefix(name, "k"), strings.TrimSpace(a.String(1))
	c := a.e.call
	s.record(c, code, LogLine{slog.LevelError, text})
	if s.options.OnError != nil && (c == nil || !c.quiet) {
		s.options.OnError(code, text)
	}
	return 1
}

// record keeps a line for the error of operation c, which may be nil, and logs it.
func (s *Scope) record(c *Call, code string, line LogLine) {
	switch {
	case line.Level < slog.LevelWarn:
	case c == nil:
		s.addReport(threadReport{line: line, code: code})
	default:
		c.code = cmp.Or(c.code, code)
		// Some releases tell an error to the recorder and to the logger.
		if slices.Contains(c.log, line) {
			return
		}
		// Warnings must leave room for the errors that follow them.
		if len(c.log) < maxLogLines/2 || len(c.log) < maxLogLines && line.Level >= slog.LevelError {
			c.log = append(c.log, line)
		}
		if c.quiet {
			line.Level = slog.LevelDebug
		}
	}
	s.Logger().Log(context.Background(), line.Level, line.Text, "source", "TensorRT")
}

func (s *Scope) addReport(r threadReport) {
	s.reportsMu.Lock()
	defer s.reportsMu.Unlock()
	r.count = s.reportCount.Add(1)
	s.reports = append(s.reports[max(0, len(s.reports)-maxLogLines):], r)
}

// collectReports adds to e what was reported since mark, and returns the last cause among it.
func (s *Scope) collectReports(e *Error, mark uint64) (cause error) {
	s.reportsMu.Lock()
	defer s.reportsMu.Unlock()
	for _, r := range s.reports {
		switch {
		case r.count <= mark:
		case r.cause != nil:
			cause = r.cause
		default:
			e.Log, e.Code = append(e.Log, r.line), cmp.Or(e.Code, r.code)
		}
	}
	return cause
}
