package loader

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

var (
	// ErrNotFound matches every [*NotFoundError].
	ErrNotFound = errors.New("library not found")

	// ErrNotAvailable means that this program cannot load native libraries at all: it was built for
	// a system other than Linux on amd64 or arm64 and Windows on amd64, or with the tag puretrt_static.
	ErrNotAvailable = errors.New("native libraries are not available")
)

// NotFoundError reports a library that is missing, or of which no copy could be used.
type NotFoundError struct {
	What   string   // what was looked for
	Tried  []string // every folder searched
	Causes []error  // why the copies that exist were of no use
	Cure   string   // what to do about it
}

// Error names the library, the causes, the cure and every place tried.
func (e *NotFoundError) Error() string {
	var b strings.Builder
	b.WriteString(e.What + " not found")
	if e.Cure != "" {
		b.WriteString(": " + e.Cure)
	}
	for _, cause := range e.Causes {
		b.WriteString("\n  cause: " + strings.ReplaceAll(cause.Error(), "\n", "\n  "))
	}
	if len(e.Tried) > 0 {
		b.WriteString("\n  looked in:\n    " + strings.Join(e.Tried, "\n    "))
	}
	return b.String()
}

// Is reports whether target is [ErrNotFound].
func (e *NotFoundError) Is(target error) bool { return target == ErrNotFound }

// Unwrap returns the causes.
func (e *NotFoundError) Unwrap() []error { return e.Causes }

// Err returns a [*NotFoundError] saying that the search gave no usable what, such as "TensorRT 10".
// The causes tell why files that were found are of no use; nil ones are dropped.
func (s Search) Err(what string, causes ...error) error {
	e := &NotFoundError{What: cmp.Or(what, s.Component.String()), Tried: s.Tried, Cure: cures[s.Component]}
	e.Causes = slices.DeleteFunc(slices.Clone(causes), func(cause error) bool { return cause == nil })
	// Installing something would not help a program that cannot load it.
	if err := available(); err != nil {
		e.Cure = err.Error()
		if !errors.Is(e, ErrNotAvailable) {
			e.Causes = append(e.Causes, ErrNotAvailable)
		}
	}
	return e
}

var cures = map[Component]string{
	TensorRT:    "run `puretrt install NAME` (8, 10, 11, rtx, 10-lean or 11-lean), or add its folder to " + envLibPath,
	CUDARuntime: cure("cuda"),
	ONNXRuntime: cure("onnxruntime"),
	NVJPEG:      cure("nvjpeg"),
}

func cure(name string) string {
	return "run `puretrt install " + name + "`, or add its folder to " + envLibPath
}
