package build

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// The tests that start children are in tests/gpu and tests/cli.

// roundTrip sends a message through the codec, and checks that no part of it passes for the whole.
func roundTrip[T any](t *testing.T, message *T) *T {
	t.Helper()
	var wire bytes.Buffer
	require.NoError(t, send(bufio.NewWriter(&wire), message))
	for n := range wire.Len() {
		_, err := receive[T](&decoder{r: bufio.NewReader(bytes.NewReader(wire.Bytes()[:n]))})
		require.Error(t, err, "cut to %d bytes", n)
	}
	got, err := receive[T](&decoder{r: bufio.NewReader(&wire)})
	require.NoError(t, err)
	return got
}

func TestMessagesArriveExactly(t *testing.T) {
	r := &request{Op: opBuild, Parse: &builder.ParseOptions{Dir: "caf\xe9"}, Data: []byte{}, Config: &builder.Config{
		OptimizationLevel: new(0), Workspace: math.MaxInt64, DLA: &builder.DLA{}, Calibrator: &builder.Calibrator{},
		Profiles:    []trt.Profile{{}, {"\xff": {Min: []int64{-1}, Opt: []int64{}}}},
		Ranges:      map[string]float32{"a": float32(math.Inf(1)), "b": 0.1},
		Formats:     map[string]builder.Format{"x": {DataType: tensor.TypeFloat16}},
		TimingCache: &builder.TimingCache{Data: []byte{0, 1}},
	}}
	assert.Equal(t, r, roundTrip(t, r))
	e := &event{Result: &result{
		Inputs:   []builder.TensorInfo{{Info: tensor.Info{Shape: tensor.Shape{}}}, {ShapeTensor: true}},
		Settings: builder.Settings{Flags: []string{}, DLACore: new(0), AuxStreams: new(-1)}, PlanSize: 5 << 30,
	}}
	assert.Equal(t, e, roundTrip(t, e))
}

func sameError[E error](t *testing.T, want, got error) {
	t.Helper()
	a, _ := errors.AsType[E](want)
	b, ok := errors.AsType[E](got)
	require.True(t, ok, "%T", a)
	assert.Equal(t, fmt.Sprintf("%+v", a), fmt.Sprintf("%+v", b))
}

func TestErrorsKeepTheirTypes(t *testing.T) {
	_, absent := os.Open(filepath.Join(t.TempDir(), "absent"))
	want := fmt.Errorf("outer: %w", errors.Join(
		&trt.Error{
			Op: "parse", Line: abi.Line10, Code: "INVALID", Log: []trt.LogLine{{Level: slog.LevelError, Text: "no"}},
			Err: &builder.ParseError{Errors: []builder.NodeError{{Index: 3, Op: "Det"}}},
		},
		&trt.UnsupportedError{Feature: abi.FeatureDLA, Since: abi.FeatureDLA.Since()},
		&loader.NotFoundError{What: "parser", Causes: []error{absent}},
		&native.CUDAError{Code: 2}, builder.ErrTimingCache,
	))
	got := roundTrip(t, encodeError(want)).decode()
	assert.EqualError(t, got, want.Error())
	for _, target := range []error{errors.ErrUnsupported, loader.ErrNotFound, fs.ErrNotExist, cuda.ErrOutOfMemory, builder.ErrTimingCache} {
		assert.ErrorIs(t, got, target)
	}
	for _, target := range []error{cuda.ErrFatal, builder.ErrNoProfile, ErrCrashed} {
		assert.NotErrorIs(t, got, target)
	}
	sameError[*trt.Error](t, want, got)
	sameError[*builder.ParseError](t, want, got)
	sameError[*trt.UnsupportedError](t, want, got)
	sameError[*loader.NotFoundError](t, want, got)
	sameError[*native.CUDAError](t, want, got)
	sameError[*fs.PathError](t, want, got)
}
