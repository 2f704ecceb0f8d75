package execute

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
	"github.com/puretrt/puretrt/trt"
)

func TestHandoverFreesTheFallbackWhileACallIsHeld(t *testing.T) {
	orttest.Require(t)
	open := func(op string, h *Handover) *Executor {
		m := onnxtest.New().Input("x", tensor.TypeFloat32, 1).Node(op, "x", "y").Output("y", tensor.TypeFloat32, 1).Model()
		step := program.Step{Backend: program.Fallback, Inputs: m.Inputs(), Outputs: m.Outputs(), Model: m}
		p := &program.Program{Inputs: step.Inputs, Outputs: step.Outputs, Steps: []program.Step{step}}
		return harness.Open(New(t.Context(), p, nil, Options{Concurrency: 1, Log: &program.Log{}, Handover: h}))(t)
	}
	interim := open("Neg", nil)
	h := NewHandover(interim, nil)
	defer h.Stop()
	successor, loaded := open("Relu", h), make(chan struct{})
	h.Start(t.Context(), func(context.Context) (*Executor, error) {
		<-loaded
		return successor, nil
	})

	c := harness.Must(interim.Prepare(t.Context(), map[string]tensor.Shape{"x": {1}}))(t)
	defer c.Release()
	harness.Must(Input[float32](c, "x"))(t)[0] = 3
	run := func() []float32 {
		require.NoError(t, c.Run(t.Context()))
		y, _, err := Output[float32](c, "y")
		require.NoError(t, err)
		return y
	}
	assert.Equal(t, []float32{-3}, run())
	close(loaded)
	require.NoError(t, h.Wait(t.Context()))
	assert.Equal(t, []float32{3}, run())

	_, err := interim.steps[0].fallback.Load().Run(t.Context(), nil)
	assert.ErrorIs(t, err, trt.ErrClosed)
	assert.Nil(t, h.samples.largest())
}
