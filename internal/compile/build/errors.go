package build

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// sentinels are the errors for which errors.Is still works after an error has left the child.
var sentinels = []error{
	errors.ErrUnsupported, context.Canceled, context.DeadlineExceeded, fs.ErrNotExist, fs.ErrPermission,
	loader.ErrNotFound, loader.ErrNotAvailable, cuda.ErrNoGPU, cuda.ErrOutOfMemory, cuda.ErrFatal,
	trt.ErrClosed, trt.ErrInput, builder.ErrNoProfile, builder.ErrTimingCache, onnx.ErrInvalid,
	files.ErrCorrupt, files.ErrNotModel, files.ErrWantONNX,
}

// wireError is an error, with all that it wraps, as plain data.
type wireError struct {
	Text    string
	Matches []int // indices into sentinels
	Causes  []*wireError

	// At most one of these is set, for a type that callers look for. What it wraps is in Causes.
	TensorRT    *trt.Error
	Unsupported *trt.UnsupportedError
	CUDA        *native.CUDAError
	Parse       *builder.ParseError
	NotFound    *loader.NotFoundError
	Path        *fs.PathError
	Errno       syscall.Errno
}

func encodeError(err error) *wireError {
	if err == nil {
		return nil
	}
	w := &wireError{Text: err.Error()}
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			w.Matches = append(w.Matches, i)
		}
	}
	var causes []error
	switch e := err.(type) {
	case interface{ Unwrap() error }:
		causes = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	}
	for _, cause := range causes {
		if cause != nil {
			w.Causes = append(w.Causes, encodeError(cause))
		}
	}
	switch e := err.(type) {
	case *trt.Error:
		w.TensorRT = &trt.Error{Op: e.Op, Line: e.Line, Code: e.Code, Log: e.Log}
	case *trt.UnsupportedError:
		w.Unsupported = e
	case *native.CUDAError:
		w.CUDA = e
	case *builder.ParseError:
		w.Parse = e
	case *loader.NotFoundError:
		w.NotFound = &loader.NotFoundError{What: e.What, Cure: e.Cure, Tried: e.Tried}
	case *fs.PathError:
		w.Path = &fs.PathError{Op: e.Op, Path: e.Path}
	case syscall.Errno:
		w.Errno = e
	}
	return w
}

// decode undoes encodeError. w may be nil.
func (w *wireError) decode() error {
	if w == nil {
		return nil
	}
	var causes []error
	for _, c := range w.Causes {
		causes = append(causes, c.decode())
	}
	cause := cmp.Or(causes...)
	switch {
	case w.TensorRT != nil:
		return &trt.Error{Op: w.TensorRT.Op, Line: w.TensorRT.Line, Code: w.TensorRT.Code, Log: w.TensorRT.Log, Err: cause}
	case w.Unsupported != nil:
		return w.Unsupported
	case w.CUDA != nil:
		return w.CUDA
	case w.Parse != nil:
		return w.Parse
	case w.NotFound != nil:
		return &loader.NotFoundError{What: w.NotFound.What, Cure: w.NotFound.Cure, Tried: w.NotFound.Tried, Causes: causes}
	case w.Path != nil:
		return &fs.PathError{Op: w.Path.Op, Path: w.Path.Path, Err: cause}
	case w.Errno != 0:
		return w.Errno
	}
	return &remoteError{w.Text, w.Matches, causes}
}

// remoteError stands for an error of any other type.
type remoteError struct {
	text    string
	matches []int
	causes  []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.causes }

func (e *remoteError) Is(target error) bool {
	return slices.Contains(e.matches, slices.Index(sentinels, target))
}
