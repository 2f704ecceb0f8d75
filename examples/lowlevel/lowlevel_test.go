package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/examples/internal/need"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
	"github.com/puretrt/puretrt/tests"
	"github.com/puretrt/puretrt/trt"
)

// file returns the path of a copy of a file of tests/testdata, which the test's binary holds.
func file(t *testing.T, name string) string {
	t.Helper()
	data, err := tests.Data.ReadFile("testdata/" + name)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func read(t *testing.T, name string) tensor.Tensor {
	t.Helper()
	x, err := npy.ReadFile(file(t, name))
	require.NoError(t, err)
	return x
}

func TestResult(t *testing.T) {
	says := "Memory:"
	if session.Available(nil) != nil {
		need.Backend(t)
		says = "Ran without bindings"
	}
	var report strings.Builder
	outputs, err := run(t.Context(), &report, file(t, "mlp.onnx"), read(t, "mlp-x.npy"), 1<<30)
	require.NoError(t, err)
	t.Log(report.String())
	assert.Contains(t, report.String(), says)

	got, err := tensor.Data[float32](outputs["y"])
	require.NoError(t, err)
	want, err := tensor.Data[float32](read(t, "mlp-y.npy"))
	require.NoError(t, err)
	assert.InDeltaSlice(t, want, got, 1e-2) // TF32 is on
}

// TensorRT for RTX builds without a GPU.
func TestBuild(t *testing.T) {
	lib, err := trt.Open(&trt.Options{Build: true})
	if err != nil {
		t.Skip("SKIPPED: needs a TensorRT that can build here:", err)
	}
	plan, err := build(t.Context(), lib, file(t, "mlp.onnx"), read(t, "mlp-x.npy").Shape())
	if errors.Is(err, cuda.ErrNoGPU) {
		t.Skip("SKIPPED: needs a GPU, or TensorRT for RTX:", err)
	}
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "mlp.plan")
	require.NoError(t, os.WriteFile(path, plan, 0o600))
	info, err := trt.ReadPlanInfo(path)
	require.NoError(t, err)
	assert.Equal(t, lib.Version().Line, info.Version.Line)
}

func TestBudgetIsKept(t *testing.T) {
	if err := session.Available(nil); err != nil {
		t.Skip("SKIPPED: needs TensorRT and a GPU:", err)
	}
	_, err := run(t.Context(), io.Discard, file(t, "mlp.onnx"), read(t, "mlp-x.npy"), 16)
	assert.ErrorIs(t, err, trt.ErrAllocatorBudget)
}
