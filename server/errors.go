package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/trt"
)

// outcome is how a request ended, for each transport and for the metrics.
type outcome struct {
	label string
	http  int
	grpc  codes.Code
}

var (
	succeeded       = outcome{"ok", http.StatusOK, codes.OK}
	invalid         = outcome{"invalid", http.StatusBadRequest, codes.InvalidArgument}
	unauthenticated = outcome{"unauthenticated", http.StatusUnauthorized, codes.Unauthenticated}
	forbidden       = outcome{"forbidden", http.StatusForbidden, codes.PermissionDenied}
	notFound        = outcome{"not_found", http.StatusNotFound, codes.NotFound}
	tooLarge        = outcome{"too_large", http.StatusRequestEntityTooLarge, codes.ResourceExhausted}
	overloaded      = outcome{"overloaded", http.StatusTooManyRequests, codes.ResourceExhausted}
	unavailable     = outcome{"unavailable", http.StatusServiceUnavailable, codes.Unavailable}
	timedOut        = outcome{"timeout", http.StatusServiceUnavailable, codes.DeadlineExceeded}
	canceled        = outcome{"canceled", http.StatusServiceUnavailable, codes.Canceled}
	unsupported     = outcome{"unsupported", http.StatusNotImplemented, codes.Unimplemented}
	failed          = outcome{"failed", http.StatusInternalServerError, codes.Internal}
)

// refusal is an error with the outcome to report it as.
type refusal struct {
	error
	outcome outcome
}

func (r refusal) Unwrap() error { return r.error }

func refuse(o outcome, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), o}
}

var errStopping = refuse(unavailable, "the server is stopping")

func outcomeOf(err error) outcome {
	if err == nil {
		return succeeded
	}
	if r, ok := errors.AsType[refusal](err); ok {
		return r.outcome
	}
	switch {
	case errors.Is(err, cuda.ErrFatal), errors.Is(err, cuda.ErrOutOfMemory), errors.Is(err, trt.ErrClosed):
		return unavailable
	case errors.Is(err, trt.ErrInput), errors.Is(err, wire.ErrMalformed):
		return invalid
	case errors.Is(err, wire.ErrTooLarge):
		return tooLarge
	case errors.Is(err, pool.ErrOverloaded):
		return overloaded
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return timedOut
	case errors.Is(err, context.Canceled):
		return canceled
	}
	return failed
}

func grpcError(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(outcomeOf(err).grpc, err.Error())
}
