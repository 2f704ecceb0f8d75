package trt

import (
	"errors"

	"github.com/puretrt/puretrt/internal/native"
)

// Error is a failed TensorRT operation. Its fields are:
//
//	Op   string    // what was being done, such as "load plan"
//	Line abi.Line  // the line of the library that failed
//	Code string    // TensorRT's error code, such as "INVALID_ARGUMENT", if it gave one
//	Log  []LogLine // TensorRT's warnings and errors during the operation
//	Err  error     // the cause, which Unwrap returns; it may be nil
//
// The verb %v prints one line, and %+v adds the log.
type Error = native.Error

// LogLine is one message from TensorRT, with the fields Level (a slog.Level) and Text.
type LogLine = native.LogLine

// UnsupportedError says that the loaded release lacks something. It matches
// [errors.ErrUnsupported]. Its fields are:
//
//	Feature abi.Feature
//	Version abi.Version   // the loaded release
//	Since   []abi.Version // the first release of each line that has the feature
type UnsupportedError = native.UnsupportedError

// These match in [errors.Is].
var (
	// ErrClosed is the use of an object after its Close.
	ErrClosed = native.ErrClosed
	// ErrInput is a tensor whose name, type, shape or values the model does not
	// take. Nothing has reached the GPU, and the next call can succeed.
	ErrInput = errors.New("invalid input")
	// ErrNotReady is a run of bindings that lack something. See [Bindings.Readiness].
	ErrNotReady = errors.New("the bindings are not ready")
)
