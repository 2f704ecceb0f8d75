package native

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/puretrt/puretrt/abi"
)

// ErrClosed is what any use of an object returns after its Close.
var ErrClosed = errors.New("use of a closed object")

// LogLine is one message from TensorRT.
type LogLine struct {
	Level slog.Level
	Text  string
}

// Error is a failed TensorRT operation.
type Error struct {
	Op   string    // what was being done, such as "load plan"
	Line abi.Line  // the line of the library that failed
	Code string    // TensorRT's error code, such as "INVALID_ARGUMENT", when it gave one
	Log  []LogLine // the warnings and errors that TensorRT gave during the operation
	Err  error     // the cause, when more is known than the log says
}

// Error gives the operation, the cause and TensorRT's first complaint on one line.
func (e *Error) Error() string {
	var reasons []string
	if e.Err != nil {
		reasons = append(reasons, e.Err.Error())
	}
	for _, line := range e.Log {
		if line.Level >= slog.LevelError {
			reasons = append(reasons, "TensorRT says: "+strings.Join(strings.Fields(line.Text), " "))
			break
		}
	}
	if reasons == nil {
		reasons = []string{"TensorRT gave no reason"}
	}
	return e.Op + ": " + strings.Join(reasons, "; ")
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Format adds the whole log for %+v.
func (e *Error) Format(f fmt.State, verb rune) {
	if verb != 'v' || !f.Flag('+') {
		_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), e.Error())
		return
	}
	_, _ = io.WriteString(f, e.Error())
	for _, line := range e.Log {
		_, _ = fmt.Fprintf(f, "\n\t%s %s", line.Level, line.Text)
	}
}

// UnsupportedError says that the loaded release lacks something.
type UnsupportedError struct {
	Feature abi.Feature
	Version abi.Version   // the loaded release
	Since   []abi.Version // the first release of each line that has the feature
}

func (e *UnsupportedError) Error() string {
	text := fmt.Sprintf("%s does not support %s", Describe(e.Version), e.Feature)
	var others []string
	for _, v := range e.Since {
		others = append(others, fmt.Sprintf("line %s from %d.%d", v.Line, v.Major, v.Minor))
	}
	if others != nil {
		text += " (available on " + strings.Join(others, ", ") + "; PURETRT_LINE picks the line)"
	}
	return text
}

// Is matches [errors.ErrUnsupported].
func (e *UnsupportedError) Is(target error) bool { return target == errors.ErrUnsupported }

// Describe names a release as users know it.
func Describe(v abi.Version) string {
	if v.Line == abi.LineRTX {
		return "TensorRT-RTX " + v.String()
	}
	return "TensorRT " + v.String()
}
