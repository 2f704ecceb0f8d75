package partition_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/tensor"
)

func TestEnginesMustPayForTheirCuts(t *testing.T) {
	orttest.Require(t)
	options := refusing("Sin").options()
	options.WeighCuts = true
	for ops, want := range map[string]string{
		"Neg":                                     "TensorRT[Neg]",
		"Neg Abs Neg Abs Sin Neg":                 "TensorRT[Neg Abs Neg Abs] fallback[Sin Neg]",
		"Neg Identity Identity Identity Sin":      "fallback[Neg Identity Identity Identity Sin]",
		"Sin Neg Abs Neg Abs Sin":                 "fallback[Sin Neg Abs Neg Abs Sin]",
		"Sin Neg Abs Neg Abs Neg Abs Neg Abs Sin": "fallback[Sin] TensorRT[Neg Abs Neg Abs Neg Abs Neg Abs] fallback[Sin]",
	} {
		assert.Equal(t, want, layout(splitAndCompare(t, chain(strings.Fields(ops)...), options, tensor.Map{"x": ramp(3, 2)})))
	}
	for size, want := range map[int64]string{2: "fallback[Sin MatMul Sin]", 256: "fallback[Sin] TensorRT[MatMul] fallback[Sin]"} {
		model := onnxtest.New().Input("x", tensor.TypeFloat32, 1, size).Init("w", tensor.Zeros(tensor.TypeFloat32, size, size)).
			Node("Sin", "x", "a").Node("MatMul", "a w", "b").Node("Sin", "b", "y").Output("y", tensor.TypeFloat32, 1, size).Model()
		assert.Equal(t, want, layout(splitAndCompare(t, model, options, tensor.Map{"x": ramp(1, size)})))
	}
}
