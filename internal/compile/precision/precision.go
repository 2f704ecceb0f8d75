// Package precision changes the precision of an ONNX graph, for the TensorRT
// lines that take precision from the graph alone, and exposes inner tensors
// for calibration. README.md says which nodes stay in FP32, and why.
//
// Every function is deterministic and leaves its input untouched. A result
// shares the bytes of unchanged weights with the input, so neither may be
// modified in place afterwards.
package precision

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/onnx"
)

// Version is in the cache key of every engine, so raising it makes them all miss.
// The key must change whenever the same input can give a different result: a weight-stripped
// engine is refitted from the rewrite and must find the same weights.
const Version = 1

// Precision is the type that a graph's float32 arithmetic is changed to.
type Precision int

// The precisions. FP32 changes nothing.
const (
	FP32 Precision = iota
	FP16
	BF16
)

// String returns "fp32", "fp16" or "bf16".
func (p Precision) String() string { return [...]string{FP32: "fp32", FP16: "fp16", BF16: "bf16"}[p] }

// Options says what Apply does.
type Options struct {
	// Precision is the type of everything that is neither quantized nor at
	// risk in 16 bits.
	Precision Precision
	// Ranges, if not nil, is a calibration table: the largest magnitude of
	// each tensor, by name. It turns on INT8.
	Ranges map[string]float32
	// LayerNormFP32 mirrors trt_layer_norm_fp32_fallback. The statistics of a
	// normalization stay in FP32 regardless; around a decomposed one this
	// adds the residual sum before it and the scale and shift after it.
	LayerNormFP32 bool
}

// Stats describes one rewrite.
type Stats struct {
	// Converted counts the nodes that now compute in 16 bits.
	Converted int
	// Casts counts the Cast nodes added.
	Casts int
	// Weights counts the constants stored in 16 bits.
	Weights int
	// Masks counts the attention masks clamped to fit 16 bits.
	Masks int
	// Kept names the nodes held in FP32 on purpose. A weakly typed network
	// honours that only if their layers are pinned.
	Kept []string
	// Quantized counts the Conv, ConvTranspose, Gemm and MatMul nodes whose
	// operands now pass through INT8.
	Quantized int
	// Unlisted counts the operands of such nodes that the table gives no
	// range for, or a range of zero. Their nodes stay float.
	Unlisted int
}

// Errors of Apply with a table.
var (
	// ErrNoMatch means that the table lets no node be quantized. The Stats
	// that come with it are valid, for a caller that has other partitions.
	ErrNoMatch = errors.New("the calibration table covers no Conv, ConvTranspose, Gemm or MatMul of the model")
	// ErrHasQDQ means that the model already carries its own scales.
	ErrHasQDQ = errors.New("the model already has QuantizeLinear or DequantizeLinear nodes: use it without a calibration table")
)

// Apply returns m at the precision that o asks for, with the same input and
// output types. Local functions are inlined, and initializers are no longer
// listed as inputs, since TensorRT treats them as constants.
func Apply(m *onnx.Model, o Options) (*onnx.Model, Stats, error) {
	var stats Stats
	e, err := newEditor(m)
	if err != nil {
		return nil, stats, fmt.Errorf("rewrite: %w", err)
	}
	e.dropInitializerInputs()
	if o.Ranges != nil {
		if err := e.quantize(o.Ranges, &stats); err != nil {
			return nil, stats, fmt.Errorf("rewrite to int8: %w", err)
		}
	}
	if o.Precision != FP32 {
		if err := e.halve(o, &stats); err != nil {
			return nil, stats, fmt.Errorf("rewrite to %v: %w", o.Precision, err)
		}
	}
	if size := proto.Size(e.model.ModelProto); size > onnx.MaxFileSize {
		return nil, stats, fmt.Errorf("rewrite: the result has %d bytes, over protobuf's 2 GiB limit: save the model with external weights", size)
	}
	return e.model, stats, nil
}

// HasQDQ reports whether m quantizes or dequantizes anywhere, control flow
// bodies and local functions included.
func HasQDQ(m *onnx.Model) bool {
	return m.HasNode(func(n *onnx.NodeProto) bool { return isQDQ(n.GetOpType()) })
}
